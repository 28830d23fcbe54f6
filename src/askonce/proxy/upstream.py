"""What the proxy needs from the HTTP client with which the gateway or the library calls the model."""

from collections.abc import Callable
from typing import Protocol

from askonce.core.outcome import Outcome, Reason
from askonce.protocols.base import Json
from askonce.proxy.http import Body, Request, Response, content_type
from askonce.proxy.plan import Plan


class UpstreamRequest:
    """One call to make to the service that the plan names."""

    __slots__ = ("data", "outcome", "plan", "request")

    def __init__(self, request: Request, plan: Plan, outcome: Outcome, data: bytes) -> None:
        self.request = request
        self.plan = plan
        self.outcome = outcome
        """The client only reads it. It holds the token counts by the time that the response is closed."""
        self.data = data
        """The bytes to send. They differ from the caller's where a part of a batch was cached."""

    @property
    def body(self) -> Json | None:
        return parsed_body(self.request, self.plan)


class Relaying:
    """A body that can hand over its pieces from inside the callback in which they arrive.

    A stream passes through several layers, and waking a task in each of them for every token would cost more
    than all else. So while a `read` is waiting, each piece is first offered to `relay`. If that returns True,
    the piece has been passed on. If not, `read` returns it as usual.
    """

    # With hundreds of streams, no object is still in the processor's cache when its next piece comes. So all
    # that a piece touches has slots, which are quicker to reach than ordinary attributes.
    __slots__ = ("relay",)
    relay: Callable[[bytes], bool] | None

    @property
    def is_spent(self) -> bool:
        """Whether it is known that `read` has given the last piece, and would now return b""."""
        return False


def is_spent(body: Body | None) -> bool:
    return isinstance(body, Relaying) and body.is_spent


class Upstream(Protocol):
    async def send(self, call: UpstreamRequest) -> Response:
        """Raises RequestError if no response can be had."""


def parsed_body(request: Request, plan: Plan) -> Json | None:
    """The caller's body. None if the path is passed through, or the body has no single meaning."""
    if plan.api is None or plan.bypass is Reason.AMBIGUOUS:
        return None
    if request.parsed is None:
        request.parsed = plan.api.parse(request.body, content_type(request.headers))
    return request.parsed
