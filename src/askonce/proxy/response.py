"""The upstream's response, which is checked for completeness as its bytes pass through."""

from collections.abc import Awaitable, Callable
from functools import partial

from askonce.core.errors import CutStream, RequestError
from askonce.core.outcome import Reason
from askonce.protocols.base import Answer, Api, Verdict
from askonce.protocols.generating import EventAccumulator
from askonce.proxy.http import Header, Reply, Response
from askonce.proxy.response_headers import OWN_HEADERS, read_directives, vary_names
from askonce.proxy.stored import STORED_HEADERS, StoredResponse, varying
from askonce.proxy.upstream import Relaying, UpstreamRequest, is_spent
from askonce.runtime.base import LARGE_BYTES, Compute, Runtime
from askonce.settings.policy import Rules

DETERMINISTIC_REFUSALS = (400, 404, 413, 422)


class ErrorResponse:
    """One of askonce's own errors in the place of a response, so that waiters share it like any other."""

    arrived = True

    def __init__(self, reply: Reply) -> None:
        self.status, self.headers, self._body = reply.status, reply.headers, reply.body

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def close(self) -> None:
        return None


_CLOSED = ErrorResponse(Reply(0, [], b""))


class CheckedResponse(Relaying):
    """It awaits `finished`, which stores the answer, before it passes on the bytes that complete that.

    A client may act on those bytes at once, and its next request must then find the entry.
    """

    __slots__ = (
        "_accumulator",
        "_checked",
        "_chunks",
        "_closed",
        "_compute",
        "_content_type",
        "_finished",
        "_length",
        "_limit",
        "_response",
        "_runtime",
        "directives",
        "error",
        "headers",
        "only_counts",
        "plan",
        "received",
        "refuses_key",
        "sets_cookies",
        "status",
        "streamed",
        "vary",
        "verdict",
    )

    def __init__(
        self,
        response: Response,
        call: UpstreamRequest,
        limit: int,
        runtime: Runtime,
        compute: Compute,
        finished: Callable[["CheckedResponse"], Awaitable[None]],
        closed: Callable[["CheckedResponse"], None],
        error: RequestError | None = None,
    ) -> None:
        self.relay = None
        self._checked: bool | None = None
        """Whether the piece that `read` is about to get is the last, if the relay has checked it already."""
        plan = self.plan = call.plan
        self.status = response.status
        headers, named = response.headers, dict(response.headers)
        if not OWN_HEADERS.isdisjoint(named):
            headers = [pair for pair in headers if pair[0] not in OWN_HEADERS]
        self.headers: list[Header] = headers
        self.sets_cookies = b"set-cookie" in named
        self.error = error
        self.directives = read_directives(self.headers, plan.service.settings.obey_cache_control)
        self.verdict: Verdict | None = None
        self.received = 0
        self._response = response
        self._limit = limit
        self._runtime = runtime
        self._compute = compute
        self._finished = finished
        self._closed: Callable[[CheckedResponse], None] | None = closed
        self._chunks: list[bytes] = []
        length = named.get(b"content-length", b"")
        self._length = int(length) if length.isdigit() else None
        self.vary = varying(vary_names(self.headers), call.request.headers) if b"vary" in named else []
        self.only_counts = False
        """Nobody will read the answer in its verdict, so its model and token counts are enough."""
        self.refuses_key = False
        """Its body says that the credential is bad, though its status is not 401."""
        self._content_type = named.get(b"content-type", b"").decode("latin-1")
        api, form = plan.api, plan.traits.form
        self.streamed = api is not None and self.status == 200 and api.is_stream(form, self._content_type)
        self._accumulator = api.accumulator(form) if api and self.streamed else None

    @property
    def arrived(self) -> bool:
        return self._response.arrived

    @property
    def is_spent(self) -> bool:
        return self.verdict is not None and is_spent(self._response)

    @property
    def oversized(self) -> bool:
        return self.received > self._limit

    def stored(self, answer: Answer, question: str = "") -> StoredResponse:
        own = self.plan.api.kept_headers if self.plan.api else ()
        headers = [pair for pair in self.headers if pair[0] in STORED_HEADERS or pair[0] in own]
        return StoredResponse(answer, self.status, headers, vary=self.vary, question=question)

    async def read(self) -> bytes:
        if self._closed is None and self.verdict is None:
            raise CutStream("the answer was closed before its end")
        if self.relay is not None and isinstance(self._response, Relaying):
            self._response.relay = self._pass_on
        try:
            chunk = await self._response.read()
        except CutStream:
            await self._finish(Verdict(None, Reason.CUT))
            raise
        is_last, self._checked = self._check(chunk) if self._checked is None else self._checked, None
        if is_last:
            await self._finish(Verdict(None, Reason.TOO_LARGE) if self.oversized else await self._judge())
        return chunk

    def _pass_on(self, chunk: bytes) -> bool:
        """The last piece waits for `read`, which stores the answer first."""
        is_last, relay = self._check(chunk), self.relay
        if not is_last and relay is not None and relay(chunk):
            return True
        self._checked = is_last
        return False

    def _check(self, chunk: bytes) -> bool:
        """Take in a piece, and say whether the answer can now be judged."""
        received = self.received = self.received + len(chunk)
        if self.verdict is not None:
            return False
        if self._accumulator is not None:
            return (
                received > self._limit
                or not chunk
                or self._accumulator.feed(chunk)
                or received == self._length
            )
        if self.plan.api is None:
            self.verdict = Verdict(None, Reason.PATH)
            return False
        self._chunks.append(chunk)
        return received > self._limit or not chunk or received == self._length

    async def _judge(self) -> Verdict:
        plan = self.plan
        assert plan.api is not None
        if self.status != 200:
            body = b"".join(self._chunks)
            self.refuses_key = self.error is None and plan.api.refuses_key(self.status, body)
            is_final = self.status in DETERMINISTIC_REFUSALS and not self.refuses_key
            if (
                plan.policy.negative_ttl
                and is_final
                and not self._content_type.startswith("text/event-stream")
            ):
                return Verdict(Answer(body, form=plan.traits.form), None)
            return Verdict(None, Reason.ERROR)
        if self.streamed != plan.traits.form.stream:
            return Verdict(None, Reason.MALFORMED)
        rules, limit, size, accumulator = plan.policy, plan.traits.limit, self.received, self._accumulator
        may_skim = self.only_counts and size <= LARGE_BYTES
        if may_skim and isinstance(accumulator, EventAccumulator) and (skimmed := accumulator.skim()):
            return skimmed
        # Answers that arrive together take each step together, while its code is in the processor's caches.
        await self._runtime.sleep(0)
        if accumulator is None:
            work = partial(_judged, plan.api, self._chunks, rules, limit, self._content_type)
        else:
            # Most streams shrink to a few events, which are not worth sending to another process.
            size = size if size > LARGE_BYTES else accumulator.shorten()
            await self._runtime.sleep(0)
            work = partial(accumulator.verdict, rules, limit)
        verdict = await self._compute(work, plan.traits.form.effort(size))
        await self._runtime.sleep(0)
        return verdict

    async def _finish(self, verdict: Verdict) -> None:
        if self.verdict is None and self._closed is not None:
            self.verdict, self._accumulator, self._chunks = verdict, None, []
            await self._finished(self)

    def close(self) -> None:
        closed, self._closed = self._closed, None
        if closed is not None:
            self._response.close()
            closed(self)
            # Both lead back to the request, whose body would then wait for the cycle collector.
            self._response, self.relay = _CLOSED, None
            del self._finished


def _judged(api: Api, chunks: list[bytes], rules: Rules, limit: int | None, content_type: str) -> Verdict:
    return api.judge(b"".join(chunks), rules, limit, content_type)
