"""What the APIs share in folding a stream into a document."""

from collections.abc import Callable

from msgspec import Struct

from askonce.protocols.base import Json

PADDING = "obfuscation"
"""Random characters that hide the length of a delta; no part of the answer."""
SEQUENCE = "sequence_number"


class Fold(Struct):
    document: Json
    """Good enough to judge the answer by, even if not whole."""
    whole: bool = True
    """The document holds all that the stream said."""
    ordinary: bool = True
    """A stream made from the document would read like this one, so the events need not be kept."""


TextPlace = Callable[[Json], tuple[Json, str] | None]


def join_deltas(events: list[Json], place_of: TextPlace) -> list[Json]:
    """Merge neighbours that differ in nothing but their piece of text. Uses the events up."""
    joined: list[Json] = []
    runs: list[tuple[Json, str, list[str]]] = []
    open_run = False
    for event in events:
        event.pop(PADDING, None)
        place = place_of(event)
        if place is not None:
            holder, name = place
            piece, holder[name] = holder[name], ""
            if open_run and event == joined[-1]:
                runs[-1][2].append(piece)
                continue
            runs.append((holder, name, [piece]))
        open_run = place is not None
        joined.append(event)
    for holder, name, pieces in runs:
        holder[name] = "".join(pieces)
    return joined
