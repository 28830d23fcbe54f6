"""Answering a repeat straight from uvicorn's parser.

A task, a request cycle and two ASGI messages cost more than the hit itself. Every request that cannot be
answered without waiting goes on to uvicorn and the ASGI application as usual.
"""

import time

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from askonce.exchange.messages import Request, header
from askonce.exchange.planner import CACHED
from askonce.gateway.app import READ_REQUEST, Gateway
from askonce.settings.base import MEGABYTE

_PATHS = {path.encode(): path for path in CACHED}
_MOST_BYTES = 4 * MEGABYTE


class ExpressProtocol(HttpToolsProtocol):
    app: Gateway
    _held: list[bytes] | None = None
    """The body so far of a request that uvicorn has not been told of."""

    def on_headers_complete(self) -> None:
        parser, cycle = self.parser, self.cycle
        if (
            self.url.partition(b"?")[0] in _PATHS
            and parser.get_method() == b"POST"
            and (cycle is None or cycle.response_complete)
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not (self.expect_100_continue or self.flow.write_paused or parser.should_upgrade())
            and time.monotonic() < self.deadline
        ):
            self._held = []
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held.append(body)

    def on_message_complete(self) -> None:
        if self._held is not None:
            path, _, query = self.url.partition(b"?")
            request = Request("POST", _PATHS[path], query, self.headers, b"".join(self._held))
            self._held = None
            gateway = self.app
            fits = len(request.body) <= gateway.request_limit
            if fits and (reply := gateway.exchange.at_once(request, gateway.upstream)):
                head = b"\r\n".join(map(b": ".join, reply.headers))
                self.transport.write(b"".join((STATUS_LINE[reply.status], head, b"\r\n\r\n", reply.body)))
                return self.on_response_complete()
            self.scope[READ_REQUEST] = request  # type: ignore[literal-required]
            super().on_headers_complete()
        return super().on_message_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._held is not None:
            # A request of the same read that was answered here has set the idle timer.
            self._unset_keepalive_if_required()
            length = header(self.headers, b"content-length")
            if not length.isdigit() or int(length) > min(_MOST_BYTES, self.app.request_limit):
                self._hand_over()

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def _hand_over(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            super().on_headers_complete()
            super().on_body(b"".join(held))
