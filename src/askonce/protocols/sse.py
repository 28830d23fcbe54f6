"""Server-sent events: find them in bytes cut anywhere, and write them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

DONE = b"[DONE]"
_BOM = b"\xef\xbb\xbf"


class Event(NamedTuple):
    name: bytes
    data: bytes


class EventReader:
    """Collects a stream, and notices its last event.

    `feed` runs before each chunk is passed on, so it only searches for the words of the last event, and
    parses no event that lacks them.
    """

    __slots__ = ("_chunks", "_is_terminal", "_may_be_ending", "_unfinished", "_words", "finished")

    def __init__(self, words: tuple[bytes, ...], is_terminal: Callable[[bytes], bool]) -> None:
        self._words = words
        self._is_terminal = is_terminal
        self._chunks: list[bytes] = []
        self._unfinished: bytearray | None = None
        """The block that has begun and not ended, with its line ends as LF."""
        self._may_be_ending = False
        """That block holds one of the words."""
        self.finished = False

    def feed(self, chunk: bytes) -> bool:
        if self.finished:
            return True
        self._chunks.append(chunk)
        if self._unfinished is None and chunk[-2:] == b"\n\n":
            for word in self._words:
                if chunk.rfind(word) >= 0:
                    break
            else:
                return False
            # Nearly every stream ends with its terminal event in one piece, which needs no copy.
            last = read_event(chunk[chunk.rfind(b"\n\n", 0, -2) + 1 : -2].lstrip(b"\n"))
            self.finished = last is not None and self._is_terminal(last.data)
        self.finished = self.finished or self._ends_with(chunk)
        return self.finished

    def _ends_with(self, chunk: bytes) -> bool:
        # The chunk before may have ended in the first half of a CRLF.
        if chunk.startswith(b"\n") and len(self._chunks) > 1 and self._chunks[-2].endswith(b"\r"):
            chunk = chunk[1:]
        chunk, unread = _with_line_feeds(chunk), self._unfinished or bytearray()
        start = max(len(unread) - 1, 0)
        unread += chunk
        self._may_be_ending = self._may_be_ending or self._mentions_end(unread, start)
        # Some clients act on a data line without waiting for its end, or for the blank one after it.
        may_act = chunk.find(b"\n") >= 0 or chunk.rstrip().endswith((b"}", b"]"))
        if self._may_be_ending and may_act and self._holds_terminal(unread):
            return True
        if (gap := unread.rfind(b"\n\n", start)) >= 0:
            del unread[: gap + 2]
            self._may_be_ending = self._mentions_end(unread, 0)
        self._unfinished = unread or None
        return False

    def _mentions_end(self, blocks: bytearray, start: int) -> bool:
        return any(blocks.rfind(word, max(start - len(word), 0)) >= 0 for word in self._words)

    def _holds_terminal(self, blocks: bytearray) -> bool:
        for word in self._words:
            start = len(blocks)
            while (found := blocks.rfind(word, 0, start)) >= 0:
                start, end = blocks.rfind(b"\n\n", 0, found) + 1, blocks.find(b"\n\n", found)
                event = read_event(bytes(blocks[start : end if end >= 0 else None]).lstrip(b"\n"))
                if event and self._is_terminal(event.data):
                    return True
        return False

    def stream(self) -> bytes:
        """All that has been fed, with its line ends as LF."""
        return _with_line_feeds(b"".join(self._chunks))

    def ends(self, last: int) -> list[Event]:
        """The first event, and those of the last few blocks."""
        stream = self.stream()
        start = len(stream)
        for _ in range(last + 1):
            start = max(stream.rfind(b"\n\n", 0, start), 0)
        return parse(stream[: min(stream.find(b"\n\n", stream.find(b"data:")), start)] + stream[start:])


def until_terminal(stream: bytes, is_terminal: Callable[[bytes], bool]) -> tuple[list[Event], bool]:
    """The events up to and including the terminal one, and whether there is one."""
    blocks, events = stream.split(b"\n\n"), list[Event]()
    for number, block in enumerate(blocks, 1):
        if event := read_event(block):
            if is_terminal(event.data):
                return [*events, event], True
            if number < len(blocks):
                events.append(event)
    return events, False


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if data.find(b"\r") >= 0 else data


def read_event(block: bytes) -> Event | None:
    if block.startswith(b"data: ") and b"\n" not in block:
        return Event(b"", block[6:]) if len(block) > 6 else None
    name, lines = b"", []
    for line in block.removeprefix(_BOM).split(b"\n"):
        label, _, value = line.partition(b":")
        if label == b"data":
            lines.append(value.removeprefix(b" "))
        elif label == b"event":
            name = value.removeprefix(b" ")
        elif label == b"error":  # llama.cpp has reported errors in this way.
            return Event(b"error", value)
    data = b"\n".join(lines)
    return Event(name, data) if data or name == b"error" else None


def parse(stream: bytes) -> list[Event]:
    """The events of a stream whose line ends are LF."""
    return [event for block in stream.split(b"\n\n") if (event := read_event(block))]


def write(events: Iterable[Event]) -> bytes:
    return b"".join(
        b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data for name, data in events
    )
