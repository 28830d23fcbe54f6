"""The bookkeeping behind invalidation.

A marker is a named integer that only rises. An entry's guards say how high each of its markers may
stand. Invalidating sets a marker to the ledger's next counter, which is above the stamp of every
computation that has begun; a revision floor is a marker whose value is the revision.
"""

from collections.abc import Mapping

from msgspec import Struct

from askonce.core.entry import Head

EVERYTHING = "all"
"""The marker that guards every entry."""


class Ledger(Struct, frozen=True):
    """A store hands out the same object for as long as nothing changes, so `is` tells that at no cost."""

    epoch: str
    """Random, and replaced whenever bookkeeping may have been lost. Entries of another epoch are dead."""
    counter: int
    """Rises with every change."""
    notes: bytes = b""
    """Version labels and model snapshots. Opaque to the store, and lost only together with the epoch."""


class Change(Struct, frozen=True):
    """One atomic step: the counter rises by one, and the markers with it."""

    marks: tuple[str, ...] = ()
    """Set to the new counter."""
    floors: dict[str, int] = {}
    """Raised to these values, never lowered."""
    notes: bytes | None = None
    replaces: bytes = b""
    """With `notes`: the change is refused whole unless these are the current notes."""


class Markers(Struct, frozen=True):
    epoch: str
    values: Mapping[str, int]
    """Markers that were never set are left out."""


def within(epoch: str, guards: Mapping[str, int], markers: Markers) -> bool:
    """The fence: whether an answer with these guards is still current."""
    if epoch != markers.epoch:
        return False
    values = markers.values
    return not values or all(values.get(name, 0) <= limit for name, limit in guards.items())


def survives(head: Head, markers: Markers) -> bool:
    return within(head.epoch, head.guards, markers)
