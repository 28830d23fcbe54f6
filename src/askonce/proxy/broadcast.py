"""One upstream response, read by its own caller and by every waiter at their own pace."""

import threading
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from askonce.core.errors import CutStream
from askonce.core.outcome import Reason
from askonce.engine.engine import Engine
from askonce.engine.flight import Flight
from askonce.protocols.base import Api, Form
from askonce.proxy.response import CheckedResponse
from askonce.proxy.upstream import Relaying
from askonce.runtime.base import LARGE_BYTES, Signal

_MOST_CHUNKS = 1024


def _first_of(chunks: list[bytes]) -> list[bytes]:
    """A reader who is far behind catches up in steps, because joining all at once would hold up others."""
    return (
        chunks[: bisect_left(list(accumulate(map(len, chunks))), LARGE_BYTES) + 1] if chunks[1:] else chunks
    )


class Broadcast:
    __slots__ = (
        "_flight",
        "_lock",
        "_more",
        "chunks",
        "cut",
        "ended",
        "engine",
        "first",
        "form",
        "handed_over",
        "is_followed",
        "response",
    )
    response: CheckedResponse
    """Set once the upstream has answered."""

    def __init__(self, form: Form, flight: Flight, engine: Engine) -> None:
        self.first: Listener | None = None
        """The caller who led the flight, until it leaves."""
        self.is_followed = self.ended = self.cut = False
        self.handed_over = False
        """It is private or outgrew the limit, so its own caller reads the rest straight from the response."""
        self._more: Signal | None = None
        self.form = form
        self._flight: Flight | None = flight
        self.engine = engine
        self.chunks: list[bytes] = []
        self._lock = threading.Lock()

    def add(self, chunk: bytes) -> bool:
        """It has the signature of `Relaying.relay`, and always takes the chunk."""
        first, chunks = self.first, self.chunks
        if self._flight is not None:
            self._flight.stalled = False
        if (
            first
            and first.waiting
            and first.position == len(chunks)
            and (relay := first.relay)
            and relay(chunk)
        ):
            first.position += 1
            chunks.append(chunk)
            if not self.is_followed:
                return True
        else:
            chunks.append(chunk)
        self._wake()
        return True

    def end(self, *, cut: bool = False, handed_over: bool = False) -> None:
        if not self.ended:
            self.cut, self.handed_over, self.ended = cut, handed_over, True
            # The flight refers back to this object, whose chunks would wait for the cycle collector.
            self._flight = None
            self._wake()

    def _wake(self) -> None:
        with self._lock:
            more, self._more = self._more, None
        if more is not None:
            more.set()

    async def unread_by(self, listener: "Listener", patience: float | None) -> list[bytes]:
        """Waits for at least one chunk, and returns none at the end."""
        while True:
            with self._lock:
                if len(self.chunks) > listener.position or self.ended:
                    return _first_of(self.chunks[listener.position : listener.position + _MOST_CHUNKS])
                more = self._more = self._more or self.engine.runtime.signal()
            if not await more.wait(patience):
                raise CutStream("the shared answer stalled") from TimeoutError()


class Listener(Relaying):
    """One caller's view of a broadcast, as a body with the upstream's bytes unchanged."""

    __slots__ = ("_broadcast", "_flight", "_patience", "closed", "position", "waiting")

    def __init__(
        self,
        broadcast: Broadcast,
        flight: Flight,
        patience: float | None = None,
        *,
        first: bool = False,
    ) -> None:
        self.relay = None
        self.position = 0
        """How many of the chunks it has had."""
        self.waiting = self.closed = False
        self._patience = patience
        self._broadcast = broadcast
        self._flight = flight
        flight.enter(self)
        if first:
            broadcast.first = self
        else:
            broadcast.is_followed = True

    async def _next(self) -> bytes:
        self.waiting = True
        chunks = await self._broadcast.unread_by(self, self._patience)
        self.waiting = False
        self.position += len(chunks)
        if not chunks and self._broadcast.cut:
            raise CutStream("the upstream's answer broke off")
        return b"".join(chunks)

    async def read(self) -> bytes:
        chunk = await self._next()
        return await self._broadcast.response.read() if not chunk and self._broadcast.handed_over else chunk

    def _leave(self) -> None:
        broadcast, self.relay = self._broadcast, None
        if broadcast.first is self:
            broadcast.first = None
        self._flight.leave(self)
        if self.waiting:
            broadcast.engine.give_up_on(self._flight)

    def close(self) -> None:
        self.closed = True
        self._leave()
        if self._broadcast.handed_over:
            self._broadcast.response.close()


class Follower(Listener):
    """A waiter's live copy of a stream, with its own id. It ends cleanly only if the answer is whole."""

    def __init__(
        self,
        broadcast: Broadcast,
        flight: Flight,
        api: Api,
        fresh_id: Callable[[str], bytes] | None,
        ended: Callable[[], None],
        patience: float | None,
    ) -> None:
        super().__init__(broadcast, flight, patience)
        self._api = api
        self._fresh_id = fresh_id if api.id_pattern else None
        self._ended = ended
        self._ids: tuple[bytes, bytes] | None = None
        self._unfinished_line = b""

    async def read(self) -> bytes:
        while chunk := await self._next():
            if self._fresh_id is None:
                return chunk
            lines = (self._unfinished_line + chunk).splitlines(keepends=True)
            self._unfinished_line = b"" if lines[-1].endswith((b"\n", b"\r")) else lines.pop()
            if lines:
                return b"".join(map(self._renamed, lines))
        verdict = self._broadcast.response.verdict
        # Some servers end a finished stream without its terminal event.
        whole = verdict is not None and (
            verdict.flaw is not Reason.CUT or self._api.looks_finished(self._tail())
        )
        if self._broadcast.handed_over or not whole:
            raise CutStream("the shared answer broke off")
        last, self._unfinished_line = self._unfinished_line, b""
        return self._renamed(last)

    def _tail(self) -> bytes:
        return b"".join(self._broadcast.chunks)[-4096:]

    def _renamed(self, line: bytes) -> bytes:
        pattern = self._api.id_pattern
        if self._fresh_id is None or pattern is None or (found := pattern.search(line)) is None:
            return line
        original, fresh = self._ids = self._ids or (found[1], self._fresh_id(found[1].decode()))
        return line[: found.start(1)] + fresh + line[found.end(1) :] if found[1] == original else line

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._leave()
            self._ended()
