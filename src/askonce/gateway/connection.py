"""One caller's HTTP/1.1 connection: its requests are read, and answered in order.

The parsing is llhttp's. There is no ASGI server in between, because its task and messages cost more than a
hit does, and more than relaying a token does.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator
from http import HTTPStatus
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url

from askonce.core.errors import CutStream, RequestError
from askonce.gateway.app import Gateway
from askonce.gateway.upload import Upload
from askonce.proxy.http import Body, Header, Reply, Request, header
from askonce.proxy.upstream import Relaying, is_spent
from askonce.settings.base import MEGABYTE

log = logging.getLogger("askonce")

IDLE_CHECK_SECONDS = 5
"""All connections are checked together, which costs less than a timer for each."""
_IDLE_CHECKS = 15
"""They outlast the 60 s of common load balancers, which would otherwise send into a closing connection."""
_MOST_HEADER_BYTES = MEGABYTE
_MOST_UNREAD = MEGABYTE // 2
"""Beyond this many bytes that nobody has read, the caller has to wait."""
_QUICK_TO_COPY = 32 * 1024
_BODILESS = (204, 304)
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_STATUS_LINES = {code: b"HTTP/1.1 %d %b" % (code, _PHRASES.get(code, b"")) for code in range(100, 600)}
_END = b"0\r\n\r\n"
_CLOSE: Header = (b"connection", b"close")


class _Pending:
    """A request that could not be answered on the spot."""

    task: "asyncio.Task[None] | None" = None

    def __init__(self, request: Request, upload: Upload, keep_alive: bool, version: str) -> None:
        self.request, self.upload = request, upload
        self.takes_chunks = version == "1.1"
        self.keep_alive = keep_alive and self.takes_chunks
        self.expects_continue = (
            not upload.complete and header(request.headers, b"expect").lower() == b"100-continue"
        )


class Connections:
    """The callers of one server."""

    def __init__(self) -> None:
        self.open: set[CallerConnection] = set()
        self._held: list[Iterator[bool]] = []

    async def drop_idle(self) -> None:
        for connection in list(self.open):
            connection.check_idle()

    def answer_soon(self, steps: Iterator[bool]) -> None:
        """The steps are taken once the other requests that have already arrived are read.

        All those requests take one step before any takes the next, so that its code stays in the processor's
        caches. Under load that saves about a quarter of a hit's CPU time.
        """
        if not self._held:
            asyncio.get_running_loop().call_soon(self._answer_all)
        self._held.append(steps)

    def _answer_all(self) -> None:
        held, self._held = self._held, []
        while held:
            held = [steps for steps in held if next(steps, False)]


class CallerConnection(asyncio.Protocol):
    __slots__ = (
        "_chunked",
        "_chunks",
        "_closing",
        "_connections",
        "_gateway",
        "_header_bytes",
        "_headers",
        "_held",
        "_idle_checks",
        "_loop",
        "_parser",
        "_queue",
        "_reading",
        "_request",
        "_transport",
        "_unsent",
        "_upload",
        "_url",
        "_version",
        "_writable",
    )
    _transport: asyncio.Transport

    def __init__(self, gateway: Gateway, connections: Connections) -> None:
        self._writable: asyncio.Future[None] | None = None
        """Set while the caller does not take what it is sent."""
        self._held: Iterator[bool] | None = None
        """What is left to do for a request that may be a hit. It comes before all else on this connection."""
        self._chunked = self._closing = False
        self._reading = True
        self._request: Request | None = None
        """The request whose body is arriving."""
        self._upload: Upload | None = None
        """Its body, once it has been queued. Until then the body gathers in `_chunks`."""
        self._header_bytes: int | None = 0
        """The size so far of headers or trailers that have not ended, on which the parser puts no limit."""
        self._version = ""
        """That of the first request. The parser is slow to tell it, and a client does not change it."""
        self._unsent = 0
        """How many bytes the caller had not taken when its time last ran out."""
        self._idle_checks = 0
        """How many checks have passed since the caller sent something, or its reply ended."""
        self._gateway = gateway
        self._connections = connections
        self._loop = asyncio.get_running_loop()
        self._parser = HttpRequestParser(self)
        self._queue: deque[_Pending] = deque()
        self._url = b""
        self._headers: list[Header] = []
        self._chunks: list[bytes] = []

    @property
    def is_idle(self) -> bool:
        return not (self._queue or self._held or self._request or self._url)

    def close_when_idle(self) -> None:
        self._closing = True
        self._finish_held()
        if self.is_idle:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def check_idle(self) -> None:
        """Drop a caller who sends nothing that is due, or who takes nothing of its reply."""
        self._idle_checks += 1
        if self._idle_checks <= _IDLE_CHECKS:
            return
        earlier, self._unsent = self._unsent, self._transport.get_write_buffer_size()
        waits_for_caller = self._reading and len(self._queue) == 1 and self._upload is not None
        self._idle_checks = 0
        if self._unsent and self._unsent == earlier:
            # A polite close would wait for ever for these bytes to be sent.
            self._transport.abort()
        elif not self._unsent and (not self._queue or waits_for_caller):
            self._transport.close()

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._connections.open.add(self)

    def eof_received(self) -> None:
        self._finish_held()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.open.discard(self)
        self._closing = True
        if self._queue:
            first = self._queue[0]
            first.upload.end(cut=True)
            # The model stops working for a caller who has left, but an operator's change is carried through.
            if first.task is not None and not self._gateway.is_admin(first.request):
                first.task.cancel()
        self.resume_writing()
        del self._parser  # It refers back to this object.

    def pause_writing(self) -> None:
        self._writable = self._loop.create_future()

    def resume_writing(self) -> None:
        writable, self._writable, self._unsent = self._writable, None, 0
        if writable is not None and not writable.done():
            writable.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._idle_checks = 0
        if self._header_bytes is not None:
            if self._header_bytes > _MOST_HEADER_BYTES:
                return self._refuse("the request's headers are larger than 1 MB")
            self._header_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            return self._refuse("the request is not valid HTTP")
        if (
            self._request is not None
            and self._upload is None
            and not self._is_worth_waiting_for(self._request)
        ):
            self._upload = self._enqueue(self._request, complete=False)
        if self._queue and (len(self._queue) > 1 or (self._upload and self._upload.unread > _MOST_UNREAD)):
            self._pause_reading()
        return None

    def _is_worth_waiting_for(self, request: Request) -> bool:
        """Clients often send the headers and a small body apart. Once it is whole, a hit needs no task."""
        length, expects = header(request.headers, b"content-length"), header(request.headers, b"expect")
        return (
            length.isdigit()
            and int(length) <= _MOST_UNREAD
            and not expects
            and self._gateway.is_cached(request)
        )

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and `curl --http2` offer h2c. The parser stops after such headers, and would lose the body."""
        method, url, headers = self._parser.get_method(), self._url, self._headers
        if method == b"CONNECT":
            return self._refuse("this is not a forward proxy")
        lines = [b": ".join(pair) for pair in headers if pair[0] != b"upgrade"]
        self._url, self._headers = b"", []
        self._parser = HttpRequestParser(self)
        return self.data_received(b"\r\n".join([b"%b %b HTTP/1.1" % (method, url), *lines, b"", rest]))

    def _refuse(self, why: str) -> None:
        """Nothing more can be read. Requests that had arrived whole are still answered."""
        self._finish_held()
        self._pause_reading()
        self._request, self._closing = None, True
        if self._upload is not None:
            self._upload.end(cut=True)
        if not self._queue:
            self._write_whole(self._gateway.error_reply(RequestError(400, "bad_http", why)), closing=True)
            self._transport.close()

    def _pause_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._transport.pause_reading()

    def _resume_reading(self) -> None:
        if not (self._reading or self._transport.is_closing()):
            self._reading = True
            self._idle_checks = 0
            self._transport.resume_reading()

    # What the parser calls

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        parser, url = self._parser, self._url
        if parser.should_upgrade():
            return
        if url[:1] == b"/" or url == b"*":
            path, _, query = url.partition(b"?")
        else:
            whole = parse_url(url)
            path, query = whole.path or b"/", whole.query or b""
        self._request = Request(
            parser.get_method().decode(), path.decode("latin-1"), query, self._headers, b""
        )
        # Trailers go to a list that nobody reads. As headers, they would slip past a front proxy's filter.
        self._url, self._headers, self._header_bytes = b"", [], None

    def on_chunk_header(self) -> None:
        self._header_bytes = 0

    def on_body(self, chunk: bytes) -> None:
        self._header_bytes = None
        if self._upload is None:
            self._chunks.append(chunk)
        else:
            self._upload.add(chunk)

    def on_message_complete(self) -> None:
        request, upload = self._request, self._upload
        if request is None:
            return
        self._request, self._upload, self._headers, self._header_bytes = None, None, [], 0
        if upload is not None:
            upload.end()
            return
        self._version = self._version or self._parser.get_http_version()
        keep_alive = self._parser.should_keep_alive()
        if self._held is not None:
            self._finish_held()
        if keep_alive and self._version == "1.1" and not (self._queue or self._writable or self._closing):
            request.body, self._chunks = b"".join(self._chunks), []
            self._held = self._answer_from_memory(request)
            self._connections.answer_soon(self._held)
        else:
            self._enqueue(request, complete=True)

    # Answering

    def _answer_from_memory(self, request: Request) -> Iterator[bool]:
        """It yields between its steps. A request that turns out to need more is queued."""
        self._gateway.plan_at_once(request)
        yield True
        hit = self._gateway.answer_from_memory(request)
        yield True
        if hit is not None:
            hit[1].emit()
            yield True
        self._held = None
        if self._transport.is_closing():
            return
        if hit is not None:
            self._write_whole(hit[0])
        else:
            upload = Upload([request.body] if request.body else [], self._want_more, complete=True)
            self._add(_Pending(request, upload, True, "1.1"))

    def _finish_held(self) -> None:
        for _ in self._held or ():
            pass

    def _enqueue(self, request: Request, complete: bool) -> Upload:
        self._finish_held()
        upload, self._chunks = Upload(self._chunks, self._want_more, complete), []
        self._add(
            _Pending(request, upload, self._parser.should_keep_alive(), self._parser.get_http_version())
        )
        return upload

    def _add(self, pending: _Pending) -> None:
        self._queue.append(pending)
        if len(self._queue) == 1:
            self._start_next()

    def _start_next(self) -> None:
        pending = self._queue[0]
        pending.task = self._loop.create_task(self._answer(pending))

    def _want_more(self) -> None:
        pending = self._queue[0]
        if pending.expects_continue and not self._transport.is_closing():
            pending.expects_continue = False
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._resume_reading()

    async def _answer(self, pending: _Pending) -> None:
        goes_on = False
        try:
            if self._writable is not None:
                await self._writable
            reply = await self._gateway.answer(pending.request, pending.upload)
            goes_on = await self._send(reply, pending)
        except CutStream:
            # Closing the connection before the body's end is how the caller learns of it.
            pass
        except Exception:
            log.exception("a reply could not be sent")
        finally:
            pending.upload.close()
            self._queue.popleft()
            if not goes_on or (self._closing and not self._queue) or self._transport.is_closing():
                self._queue.clear()
                self._transport.close()
            else:
                self._idle_checks = 0
                if self._queue:
                    self._start_next()
                if len(self._queue) <= 1:
                    self._resume_reading()

    async def _send(self, reply: Reply, pending: _Pending) -> bool:
        """Returns whether the connection can carry another request."""
        rest, length = reply.rest, header(reply.headers, b"content-length")
        # A caller that was not told to continue may still send its body, so where it ends is unknown.
        goes_on = (
            pending.keep_alive
            and not pending.expects_continue
            and not (self._closing and len(self._queue) == 1)
        )
        try:
            if self._transport.is_closing():
                return False
            if reply.status in _BODILESS or pending.request.method == "HEAD":
                self._write_whole(Reply(reply.status, reply.headers, b""), not goes_on)
            elif rest is None:
                if not length:
                    reply.headers.append((b"content-length", b"%d" % len(reply.body)))
                self._write_whole(reply, not goes_on)
            else:
                self._chunked = not length and pending.takes_chunks
                if self._chunked:
                    reply.headers.append((b"transfer-encoding", b"chunked"))
                self._write_whole(reply, not goes_on)
                await self._stream(rest)
            return goes_on
        finally:
            if rest is not None:
                rest.close()

    def _write_whole(self, reply: Reply, closing: bool = False) -> None:
        headers = [*reply.headers, _CLOSE] if closing else reply.headers
        head = b"\r\n".join([_STATUS_LINES[reply.status], *map(b": ".join, headers), b"\r\n"])
        if len(reply.body) < _QUICK_TO_COPY:
            self._transport.write(head + reply.body)
        else:
            self._transport.writelines((head, reply.body))

    async def _stream(self, body: Body) -> None:
        if isinstance(body, Relaying):
            body.relay = self._write_piece
        while chunk := await body.read():
            # A write of its own for the end would cost as much as a token does.
            is_last = is_spent(body)
            while not self._write_piece(chunk, _END if is_last else b""):
                if self._writable is None:
                    raise CutStream("the caller has left")
                await self._writable
            if is_last:
                return
        if self._chunked and not self._transport.is_closing():
            self._transport.write(_END)

    def _write_piece(self, chunk: bytes, end: bytes = b"") -> bool:
        """False if the caller cannot take it now."""
        transport = self._transport
        if self._writable is not None or transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n%b" % (len(chunk), chunk, end) if self._chunked else chunk)
        return True
