"""A request's body while it is still arriving."""

import asyncio
from collections.abc import Callable

from askonce.core.errors import CutStream, RequestError
from askonce.settings.base import MEGABYTE


class Upload:
    """The connection adds what arrives, and whoever handles the request reads it."""

    closed = False
    """Nobody wants the rest, so it is dropped as it arrives."""
    _cut = False
    _waiter: "asyncio.Future[None] | None" = None

    def __init__(self, chunks: list[bytes], wanted: Callable[[], None], complete: bool) -> None:
        """`wanted` is called when the reader has taken everything and waits for more."""
        self._chunks, self._wanted = chunks, wanted
        self.complete = complete
        """The caller has sent all of it."""
        self.unread = sum(map(len, chunks))

    @property
    def more(self) -> bool:
        return bool(self._chunks) or not self.complete

    def add(self, chunk: bytes) -> None:
        if not self.closed:
            self._chunks.append(chunk)
            self.unread += len(chunk)
            self._wake()

    def end(self, *, cut: bool = False) -> None:
        if not self.complete:
            self.complete, self._cut = not cut, cut
            self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def read(self) -> bytes:
        while not (self._chunks or self.complete):
            if self._cut or self.closed:
                raise CutStream("the caller left during its request")
            self._wanted()
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        chunks, self._chunks, self.unread = self._chunks, [], 0
        return b"".join(chunks)

    async def read_past(self, first: bytes, limit: int) -> bytes:
        """All of the body, or just more than `limit` bytes of it."""
        chunks, size = [first], len(first)
        while size <= limit and (chunk := await self.read()):
            chunks.append(chunk)
            size += len(chunk)
        # Joining many megabytes takes long enough to hold up other requests, and needs no lock.
        return await asyncio.to_thread(b"".join, chunks) if size > 4 * MEGABYTE else b"".join(chunks)

    def close(self) -> None:
        self.closed, self._chunks, self.unread = True, [], 0
        self._wake()


def too_large(limit: int) -> RequestError:
    return RequestError(413, "request_too_large", f"the request body is larger than {limit / MEGABYTE:g} MB")
