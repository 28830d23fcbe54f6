"""One HTTP/1.1 connection to an upstream, and the response that arrives on it.

The parsing is llhttp's. The rest is written here because a general client wakes a task for every piece of a
stream, which costs more than a compiled gateway spends on a token in all.
"""

import asyncio
import re
import time
from collections.abc import Callable
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from askonce.core.errors import CutStream
from askonce.proxy.http import Header, end_to_end
from askonce.proxy.upstream import Relaying
from askonce.runtime.aio import Deadline

_MOST_HEADER_BYTES = 256 * 1024
_MOST_UNREAD = 256 * 1024
"""Beyond this many bytes that nobody has read, the upstream has to wait."""
_BODILESS = (204, 304)
_control_byte = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]").search


class InvalidResponse(ConnectionError):
    """What the upstream sent is not HTTP."""


class UpstreamResponse(Relaying):
    __slots__ = ("_connection", "chunks", "ended", "failure", "headers", "status", "unread", "waiter")
    headers: list[Header]

    def __init__(self, connection: "UpstreamConnection") -> None:
        self.relay = None
        self.status = 0
        self.ended = False
        self.failure: Exception | None = None
        self.waiter: asyncio.Future[bytes] | None = None
        """Gets the next chunk, or b"" when the headers have arrived or the state has changed."""
        self.unread = 0
        self.chunks: list[bytes] = []
        self._connection = connection

    @property
    def arrived(self) -> bool:
        return self.ended

    @property
    def is_spent(self) -> bool:
        return self.ended and not self.chunks

    def wake(self, chunk: bytes = b"") -> bool:
        """False if nobody was waiting."""
        waiter, self.waiter = self.waiter, None
        if waiter is None or waiter.done():
            return False
        waiter.set_result(chunk)
        return True

    async def wait_for_headers(self) -> None:
        """Raises OSError, which is a TimeoutError after too long a silence."""
        while not self.status:
            if self.failure is not None:
                raise self.failure
            await self._connection.wait()

    async def read(self) -> bytes:
        while not self.chunks:
            if self.ended:
                return b""
            if isinstance(self.failure, TimeoutError):
                raise CutStream("the upstream fell silent within its answer") from self.failure
            if self.failure is not None:
                raise CutStream("the upstream's answer broke off") from self.failure
            if chunk := await self._connection.wait():
                return chunk
        chunks, self.chunks, self.unread = self.chunks, [], 0
        return b"".join(chunks)

    def close(self) -> None:
        self.relay = None
        if self._connection.response is self:
            self._connection.abort(ConnectionAbortedError())


class UpstreamConnection(asyncio.Protocol):
    """It carries one request at a time, and calls `released` whenever it is free for another or gone."""

    __slots__ = (
        "_deadline",
        "_has_no_body",
        "_header_bytes",
        "_headers",
        "_is_framed",
        "_loop",
        "_parser",
        "_pieces",
        "_reading",
        "_released",
        "_silence",
        "_writable",
        "closed",
        "heard",
        "on_body",
        "response",
        "transport",
        "uploading",
    )

    transport: asyncio.Transport

    def __init__(self, released: Callable[["UpstreamConnection"], None]) -> None:
        self.response: UpstreamResponse | None = None
        self.heard = 0.0
        """When the upstream last sent anything, on the monotonic clock."""
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        """The parser calls it."""
        self.closed = False
        self.uploading = False
        """The request's body has not all been sent, so the connection cannot be used again."""
        self._writable: asyncio.Future[None] | None = None
        self._reading = True
        self._released = released
        self._loop = asyncio.get_running_loop()
        self._deadline = Deadline(self._timed_out)
        self._parser = HttpResponseParser(self)
        # A header that holds a control byte is dropped below, which is better than failing the answer.
        self._parser.set_dangerous_leniencies(lenient_headers=True)
        self._headers: list[Header] = []

    def send(self, request_head: bytes, body: bytes, silence: float) -> UpstreamResponse:
        """`silence` is the longest that the upstream may send nothing while somebody waits for it."""
        response = self.response = UpstreamResponse(self)
        self._silence, self._header_bytes = silence, 0
        self._has_no_body = request_head.startswith(b"HEAD ")
        self.transport.writelines((request_head, body))
        return response

    async def write(self, data: bytes) -> None:
        """Send more of the request's body, no faster than the upstream takes it."""
        if not self.closed:
            self._deadline.set(self._silence)
            self.transport.write(data)
        await (self._writable or asyncio.sleep(0))

    def wait(self) -> "asyncio.Future[bytes]":
        assert self.response is not None
        self._resume_reading()
        self._deadline.set(self._silence)
        waiter = self.response.waiter = self._loop.create_future()
        return waiter

    def _resume_reading(self) -> None:
        if not self._reading:
            self._reading = True
            self.transport.resume_reading()

    def abort(self, failure: Exception) -> None:
        """Safe to call twice."""
        if self.closed:
            return
        response, self.response, self.closed = self.response, None, True
        self._deadline.cancel()
        self.transport.abort()
        self.resume_writing()
        if response is not None:
            response.failure = failure
            response.wake()
        self._released(self)

    def _timed_out(self) -> None:
        if self.response is None:
            return
        if (left := self.heard + self._silence - time.monotonic()) > 0 and self.response.status:
            # Pieces that are relayed do not move the deadline themselves.
            self._deadline.set(left)
        elif self.response.waiter is not None:
            self.abort(TimeoutError())

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)

    def connection_lost(self, error: Exception | None) -> None:
        if error is None and self.response is not None and self.response.status and not self._is_framed:
            self._end(reusable=False)
        self.abort(error or ConnectionResetError())
        del self._parser  # It refers back to this object.

    def pause_writing(self) -> None:
        self._writable = self._loop.create_future()

    def resume_writing(self) -> None:
        writable, self._writable = self._writable, None
        if writable is not None and not writable.done():
            writable.set_result(None)

    def data_received(self, data: bytes) -> None:
        response = self.response
        if response is None:
            return self.abort(InvalidResponse())
        valid = True
        self.heard = time.monotonic()
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            valid = False
        if pieces := self._pieces:
            chunk, relay = b"".join(pieces), response.relay
            pieces.clear()
            is_awaited = response.waiter is not None and not response.ended
            if not ((is_awaited and relay is not None and relay(chunk)) or response.wake(chunk)):
                self._keep(response, chunk)
        elif not response.status:
            self._header_bytes += len(data)
            valid = valid and self._header_bytes <= _MOST_HEADER_BYTES
        if not valid:
            self.abort(InvalidResponse())
        if response.ended:
            response.wake()
        return None

    def _keep(self, response: UpstreamResponse, chunk: bytes) -> None:
        response.chunks.append(chunk)
        response.unread += len(chunk)
        if response.unread > _MOST_UNREAD and self.response is response and self._reading:
            self._reading = False
            self.transport.pause_reading()

    # What the parser calls

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        headers, self._headers = self._headers, []
        status, response = self._parser.get_status_code(), self.response
        if response is None:
            raise InvalidResponse
        if status < 200:
            return
        named = dict(headers)
        self._is_framed = b"content-length" in named or b"transfer-encoding" in named
        if _control_byte(b"".join([value for _, value in headers])):
            headers = [pair for pair in headers if not _control_byte(pair[1])]
        if status in _BODILESS:
            headers = [pair for pair in headers if pair[0] != b"content-length"]
        response.status, response.headers = status, end_to_end(headers)
        response.wake()
        if self._has_no_body:
            self._end(reusable=False)

    def on_message_complete(self) -> None:
        self._headers = []  # Trailers are dropped.
        if self.response is not None and self.response.status:
            self._end(self._parser.should_keep_alive() and not self.uploading)

    def _end(self, reusable: bool) -> None:
        assert self.response is not None
        response, self.response = self.response, None
        response.ended = True
        if not self._pieces:
            response.wake()
        if reusable and self._writable is None:
            self._resume_reading()
            self._released(self)
        else:
            self.abort(ConnectionAbortedError())
