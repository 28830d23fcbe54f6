"""Requests and replies as plain data, and the I/O that a front injects."""

from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from askonce.core.errors import RequestError

if TYPE_CHECKING:
    from askonce.exchange.turn import Turn

Header = tuple[bytes, bytes]
"""The name is in lower case."""

JSON_TYPE: Header = (b"content-type", b"application/json")


class Body(Protocol):
    async def read(self) -> bytes:
        """The next bytes as they arrive, and b"" at the end. Raises CutStream if the rest is lost."""

    def close(self) -> None:
        """Safe to call twice."""


class Request(Struct, gc=False):
    method: str
    path: str
    """Still percent-encoded, as the caller sent it."""
    query: bytes
    headers: list[Header]
    body: bytes
    rest: Body | None = None
    """More of a large upload, on a path that is passed through."""
    origin: str | None = None
    """The upstream's base URL, where the request names its own service as an SDK's does."""
    patience: float | None = None
    """How long the caller waits for another's call, and for each piece of it."""
    digest: str = ""
    """Of the body, once the planner has needed it."""


class Response(Body, Protocol):
    """From the upstream, without hop-by-hop headers or content coding."""

    status: int
    headers: list[Header]

    @property
    def arrived(self) -> bool:
        """True if no read has to wait any more."""


class Upstream(Protocol):
    async def send(self, turn: "Turn", body: bytes) -> Response:
        """Send `turn.request` with this body, to `turn.plan.service`. Raises RequestError if that fails."""


class Reply(Struct):
    status: int
    headers: list[Header]
    body: bytes
    rest: Body | None = None
    """In place of `body` while that is still arriving. Whoever takes the reply closes it."""
    error: RequestError | None = None
    """Set if the reply is askonce's own refusal."""


def header(headers: list[Header], name: bytes) -> bytes:
    """Repeated headers are joined, as HTTP defines."""
    return b", ".join([value for found, value in headers if found == name])


async def whole_body(reply: Reply) -> bytes:
    chunks = [reply.body]
    if reply.rest is not None:
        try:
            while chunk := await reply.rest.read():
                chunks.append(chunk)
        finally:
            reply.rest.close()
    return b"".join(chunks)
