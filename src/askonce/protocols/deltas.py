"""Join the events of a stream that differ only in their piece of text, without decoding them one by one.

Most of a stream is such a run of events, and decoding each would cost more than all else that is done for a
token. So only the first event of a run is decoded. That shows which of its bytes are the text, and which are
padding or a sequence number. It is then the template for the rest: a regular expression cuts those places
out of the events that follow, and the template filled with them must give the same bytes again.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import lru_cache

import msgspec

from askonce.protocols import sse
from askonce.protocols.completeness import UNREADABLE, decode
from askonce.protocols.folding import PADDING, SEQUENCE, TextPlace

_TEXT, _SPACES = "text", "spaces"
_FILLINGS = {
    _TEXT: rb'[^"\\\n]*+(?:(?=")|(?:\\[^\n][^"\\\n]*+)*)',
    PADDING: rb"[ !#-\[\]-~]*+",
    SEQUENCE: rb"[1-9]\d{0,14}",
    _SPACES: rb" *+",
}
_MARK = 907_856_341_290_785
_SHORTEST = 4
"""The length of a run, in events."""
_SHORT_LOOK, _LONG_LOOK = 8, 512
"""About this many events are compared at once. Most streams are one long run, and some many short ones."""
_EVENTS_A_MATCH = 8
"""Starting a match costs a third as much as cutting an event."""
_WORTH_A_TRY = 12
"""Making a template costs about as much as decoding this many events."""

_decode_text = msgspec.json.Decoder(str).decode


class DeltaJoiner:
    def __init__(self, text_fields: Collection[str], numbered: bool, place_of: TextPlace) -> None:
        """`numbered` says that the events' sequence numbers are no part of the answer."""
        opening = b'"(?:%b)": ?"' % "|".join(sorted(text_fields)).encode()
        places = {_TEXT: opening, PADDING: b'"%b": ?"' % PADDING.encode()}
        if numbered:
            places[SEQUENCE] = b'"%b": ?' % SEQUENCE.encode()
        self._next_text = re.compile(opening).search
        self._places = re.compile(
            b"|".join(b"%b(?P<%b>%b)" % (key, name.encode(), _FILLINGS[name]) for name, key in places.items())
        ).finditer
        self._place_of = place_of

    def join(self, stream: bytes) -> bytes:
        """Each run becomes two events: its first, and one for all the others.

        With only one, folding could not see that an unknown field had been repeated.
        """
        parts, copied, position, failures = list[bytes](), 0, 0, 0
        while (found := self._next_text(stream, position)) and (gap := stream.find(b"\n\n", found.end())) > 0:
            before = stream.rfind(b"\n\n", 0, found.start())
            start, position = max(before + 2 if before >= 0 else 0, copied), gap + 2
            if len(stream) - start < _WORTH_A_TRY * (position - start):
                continue
            look = _SHORT_LOOK if parts or failures > 1 else _LONG_LOOK
            if run := self._run(stream, start, position, look):
                parts += [stream[copied:position], run[0]]
                copied = position = run[1]
                failures = 0
            else:
                # Skip further ahead after each failure, so that a stream without runs stays cheap.
                position += (position - start) * ((1 << failures) >> 2)
                failures += 1
        return b"".join([*parts, stream[copied:]])

    def _run(self, stream: bytes, start: int, end: int, look: int) -> tuple[bytes, int] | None:
        """One event for those that follow this one and are like it, and where they end."""
        fixed, names = self._template(stream[start:end])
        if not stream.startswith(fixed[0], end) or not self._holds_only_text(fixed, names):
            return None
        pieces: list[bytes] = []
        position = end
        while stream.startswith(fixed[0], position):
            last = max(stream.rfind(fixed[0], position, position + look * (end - start)), position)
            texts, length = _leading(fixed, names, stream[position : stream.find(b"\n\n", last) + 2])
            if not texts:
                break
            pieces += texts
            position, look = position + length, _LONG_LOOK
        if len(pieces) < _SHORTEST - 1:
            return None
        try:
            # Pieces that are broken alone, such as half a character, would look sound without the spaces.
            _decode_text(b'"%b"' % b" ".join(pieces))
        except UNREADABLE:
            return None
        return _filled(fixed, names, b"".join(pieces)), position

    def _template(self, block: bytes) -> tuple[list[bytes], list[str]]:
        """The bytes that must stay the same, and the names of the places between them."""
        fixed, names, position = [], [], 0
        for place in self._places(block):
            name = str(place.lastgroup)
            fixed.append(block[position : place.start(name)])
            names.append(name)
            position = place.end(name)
        rest = block[position:]
        if rest.endswith(b" }\n\n"):
            # Anthropic pads with spaces.
            return [*fixed, rest[:-3].rstrip(b" "), rest[-3:]], [*names, _SPACES]
        return [*fixed, rest], names

    def _holds_only_text(self, fixed: list[bytes], names: list[str]) -> bool:
        """Check the template: put a mark in each place, decode it, and see that the right fields have it."""
        if _TEXT not in names or len(set(names)) < len(names):
            return False
        try:
            [(_, data)] = sse.parse(_filled(fixed, names, b"%d" % _MARK))
            event = decode(data)
            place = self._place_of(event)
        except UNREADABLE:
            return False
        return (
            place is not None
            and place[0][place[1]] == str(_MARK)
            and all(event.get(name) in (_MARK, str(_MARK)) for name in names if name in (PADDING, SEQUENCE))
            and data.count(b"%d" % _MARK) == len(names) - (_SPACES in names)
        )


def _filled(fixed: list[bytes], names: list[str], text: bytes) -> bytes:
    fillings = [text if name == _TEXT else b"" if name == _SPACES else b"%d" % _MARK for name in names]
    return b"".join(map(bytes.__add__, fixed, [*fillings, b""]))


def _leading(fixed: list[bytes], names: list[str], events: bytes) -> tuple[list[bytes], int]:
    """The texts of the first events that fit the template, and the length of those events."""
    width = len(names)
    fillings = _cutter(tuple(map(len, fixed)), tuple(names))(events)
    # Each match gives an empty gap, and then its events' places. Those that it did not reach are None.
    del fillings[:: _EVENTS_A_MATCH * width + 1]
    while fillings and fillings[-1] is None:
        fillings.pop()
    form, count = b"%b".join([part.replace(b"%", b"%%") for part in fixed]), len(fillings) // width

    def rebuild(some: int) -> bytes:
        return form * some % tuple(fillings[: some * width])

    if not events.startswith(rebuilt := rebuild(count)):
        count = bisect_left(range(1, count), True, key=lambda some: not events.startswith(rebuild(some)))
        rebuilt = rebuild(count)
    return fillings[names.index(_TEXT) : count * width : width], len(rebuilt)


@lru_cache(maxsize=256)
def _cutter(lengths: tuple[int, ...], names: tuple[str, ...]) -> Callable[[bytes], list[bytes]]:
    """It skips the fixed parts by their lengths, which is quick and lets it fit other responses too."""
    places = (b".{%d}+(%b)" % (length, _FILLINGS[name]) for length, name in zip(lengths, names, strict=False))
    event = rb"%b.{%d}+\n\n" % (b"".join(places), lengths[-1] - 2)
    more = (b"(?:%b" % event) * (_EVENTS_A_MATCH - 1) + b"|)" * (_EVENTS_A_MATCH - 1)
    return re.compile(b"%b%b|.+" % (event, more), re.DOTALL).split
