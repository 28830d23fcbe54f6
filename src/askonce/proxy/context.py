"""One API request on its way through the engine: how it is served, fetched or shared."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, Self

from askonce.core.entry import EntryMeta
from askonce.core.errors import CutStream, RequestError
from askonce.core.invalidation import marker
from askonce.core.outcome import MISS, NO_USAGE, Outcome, Reason, Result
from askonce.engine.engine import Engine
from askonce.engine.flight import Ending, Flight
from askonce.engine.read_through import ReadThrough
from askonce.engine.request import NO_DIRECTIVES, PendingEntry
from askonce.protocols import ids
from askonce.protocols.base import Answer, Api, Json
from askonce.proxy.admission import Admission
from askonce.proxy.broadcast import Broadcast, Follower, Listener
from askonce.proxy.cookies import ProviderCookies
from askonce.proxy.fetch import UpstreamFetch
from askonce.proxy.http import Reply, Request, whole_body
from askonce.proxy.plan import Plan
from askonce.proxy.response import CheckedResponse
from askonce.proxy.stored import (
    SHARED_HEADERS,
    RenderedResponse,
    is_admitted,
    is_same_variant,
    kept_question,
    pending_entry_of,
    rendered_for,
    unpack,
    view_of,
)
from askonce.proxy.upstream import Upstream, UpstreamRequest, parsed_body
from askonce.runtime.base import LARGE_BYTES, Compute, compute_inline
from askonce.stores.local import LocalCopy

log = logging.getLogger("askonce")

_HOLDS = threading.Lock()

Observer = Callable[[Outcome, "RequestContext | None"], None]
"""It is called once at the end of each request. There is no context if the request was rejected."""


class SemanticHook(Protocol):
    async def consult(self, context: "RequestContext") -> Reply | None:
        """Called after an exact miss. It serves an entry through the context, or records why it has none."""


class ProxyState:
    """What all the requests of one proxy share."""

    offline = False
    reads_bypassed_answers = True
    """Whether an observer needs `answer` and `flaw` of a request that bypassed the cache."""
    halted = False
    """True while too many audited hits were wrong (the red line). Nothing is then served from the cache."""

    def __init__(self, engine: Engine, admission: Admission) -> None:
        self.engine = engine
        self.admission = admission
        self.observers: list[Observer] = []
        self.compute: Compute = compute_inline
        """Does the work on large bodies. The gateway puts a helper process here."""
        self.cookies = ProviderCookies(engine)
        self.neighbours: SemanticHook | None = None

    def emit(self, outcome: Outcome, context: "RequestContext | None") -> None:
        own = context.observers if context else ()
        for observer in (*self.observers, *own) if own else self.observers:
            try:
                observer(outcome, context)
            except Exception:
                log.exception("an observer of outcomes failed")


class RequestContext(ReadThrough[Reply]):
    # The defaults are on the class, so that a hit sets only what it needs.
    solitary = False
    withheld: Reason | None = None
    """Why the request goes upstream whatever the cache holds, as in shadow mode or past a red line."""
    copy: LocalCopy | None = None
    """The entry that was served, or that would have been but for `withheld`."""
    meta: EntryMeta | None = None
    """The metadata of the entry that was served, shared or stored."""
    metas: Sequence[EntryMeta] = ()
    """The metadata of every cached input that a batch used."""
    flight: Flight | None = None
    """The flight that this request led or followed."""
    answer: Answer | None = None
    """What the upstream or a shared flight answered, once it is finished."""
    flaw: Reason | None = None
    """Why that answer may not be stored."""
    directives = NO_DIRECTIVES
    observers: tuple[Observer, ...] = ()
    """Those that hear of this request alone, after the proxy's."""
    _holds = 1
    _prepared: tuple[LocalCopy, RenderedResponse | Reason] | None = None

    def __init__(
        self,
        proxy: ProxyState,
        request: Request,
        plan: Plan,
        upstream: Upstream,
        began: float,
    ) -> None:
        self.proxy = proxy
        self.engine = proxy.engine
        self.request = request
        self.plan = plan
        self.upstream = upstream
        self.began = began
        self.outcome = Outcome(
            MISS if plan.bypass is None else Result.BYPASS,
            plan.bypass,
            plan.api.name if plan.api else "",
            plan.traits.model,
            plan.policy_name,
            plan.service.name,
            plan.caller.tenant,
        )

    @property
    def api(self) -> Api:
        assert self.plan.api is not None
        return self.plan.api

    @property
    def body(self) -> Json | None:
        """It is parsed on demand. None if the path is passed through, or the body has no single meaning."""
        return parsed_body(self.request, self.plan)

    async def outgoing(self) -> bytes:
        """The body to send upstream."""
        return self.request.body

    def hold(self) -> bool:
        """Keep the outcome from being emitted until `release`. False if it already was."""
        with _HOLDS:
            self._holds += self._holds > 0
            return self._holds > 0

    def release(self) -> None:
        with _HOLDS:
            self._holds -= 1
            if self._holds:
                return
        self.emit()

    def emit(self) -> None:
        """End the request. Where anything may have called `hold`, use `release`."""
        self.outcome.seconds = time.perf_counter() - self.began
        self.proxy.emit(self.outcome, self)

    def is_slow_to_serve(self, copy: LocalCopy) -> bool:
        form = self.plan.traits.form
        return (
            form.effort(len(copy.payload)) > LARGE_BYTES and (form, self.plan.rules.digest) not in copy.views
        )

    async def prepare(self, copy: LocalCopy) -> None:
        if self.is_slow_to_serve(copy):
            work = partial(_rendered, copy.payload, self.plan)
            self._prepared = (
                copy,
                await self.proxy.compute(work, self.plan.traits.form.effort(len(copy.payload))),
            )

    def serve(self, copy: LocalCopy, result: Result, now: float) -> Reply | None:
        plan, meta = self.plan, copy.meta
        name = plan.traits.form, plan.rules.digest
        view: RenderedResponse | None = copy.views.get(name)
        if view is None:
            prepared = self._prepared
            rendered = prepared[1] if prepared and prepared[0] is copy else _rendered(copy.payload, plan)
            if isinstance(rendered, Reason):
                self.declined = rendered
                return None
            view = rendered
            self.engine.copies.attach(copy, name, view, sum(map(len, view.pieces)) + 500)
        if view.vary and not is_same_variant(view.vary, self.request.headers):
            self.declined = Reason.VARY
            return None
        if view.status != 200 and now - meta.started >= plan.policy.negative_ttl:
            self.declined = Reason.EXPIRED
            return None
        self.copy, self.meta = copy, meta
        if self.withheld is not None:
            self.outcome.reason, self.outcome.age = self.withheld, max(now - meta.started, 0.0)
            return None
        self.outcome.usage = meta.provenance.usage
        return self._reply(view, meta.key)

    def _reply(self, view: RenderedResponse, entry: str) -> Reply:
        pieces = view.pieces
        if len(pieces) == 1:
            body = pieces[0]
        elif self.plan.traits.keeps_id:
            body = view.id.encode().join(pieces)
        else:
            body = ids.fresh(view.id, entry).join(pieces)
        return Reply(view.status, [*view.headers, (b"content-length", b"%d" % len(body))], body)

    async def has_had(self, entry: str) -> bool:
        """Record that the end user gets this entry's answer, and say whether they have had it before."""
        name = marker("given", f"{self.plan.user}:{entry}")
        with self.engine.faults:
            return (await self.engine.store.count({name: 1}, self.plan.policy.ttl))[name] > 1
        return True

    async def missed(self) -> Reply | None:
        neighbours = self.proxy.neighbours
        if neighbours is not None and self.copy is None and (reply := await neighbours.consult(self)):
            if not (self.plan.redraws and self.meta and await self.has_had(self.meta.key)):
                return reply
            # The user has had this answer under another wording.
            self.outcome.result, self.outcome.reason = Result.MISS, Reason.ASKED_AGAIN
            self.outcome.entry, self.outcome.usage, self.copy, self.meta = (
                self.lookup.key,
                NO_USAGE,
                None,
                None,
            )
        if self.copy is not None or self.proxy.offline or self.plan.caller.only_if_cached:
            return await self.alone()
        return None

    async def alone(self) -> Reply:
        return await self._fetch(await self.outgoing()).alone()

    async def lead(self, flight: Flight) -> Reply:
        self.flight = flight
        return await self._fetch(await self.outgoing()).lead(flight)

    def _fetch(self, data: bytes) -> UpstreamFetch:
        proxy, outcome = self.proxy, self.outcome
        upstream: Upstream | RequestError = self.upstream
        if proxy.offline or (self.plan.caller.only_if_cached and not outcome.background):
            why = "the cache is offline" if proxy.offline else "the request says only-if-cached"
            upstream = RequestError(504, "not_cached", f"no stored answer fits ({outcome.reason}), and {why}")
        call = UpstreamRequest(self.request, self.plan, outcome, data)
        return UpstreamFetch(self.engine, proxy.admission, proxy.compute, upstream, call, self)

    async def responded(self, response: CheckedResponse) -> None:
        self.directives = response.directives
        response.only_counts = self.plan.bypass is not None and not self.proxy.reads_bypassed_answers
        if response.sets_cookies:
            is_model_call = self.plan.api is not None
            await self.proxy.cookies.remember(self.request, is_model_call, response.status, response.headers)

    def finished(self, response: CheckedResponse) -> None:
        is_own = self.outcome.result in (Result.MISS, Result.BYPASS)
        if response.verdict is not None and is_own and not response.only_counts:
            self.answer, self.flaw = response.verdict.answer, response.verdict.flaw
        if self.outcome.stored and self.flight is not None:
            self.meta = self.flight.meta

    def background_copy(self) -> Self:
        other = type(self)(self.proxy, self.request, self.plan, self.upstream, time.perf_counter())
        other.cache_request, outcome = self.cache_request, other.outcome
        outcome.background, outcome.reason, outcome.entry = True, Reason.EXPIRED, self.outcome.entry
        return other

    def refreshed(self, reply: Reply) -> None:
        self.outcome.status = reply.status
        if reply.rest is not None:
            reply.rest.close()
        self.release()

    async def pending_entries(self, response: CheckedResponse) -> list[PendingEntry] | None:
        """What to store of a call whose answer has no flaw."""
        assert response.verdict is not None and response.verdict.answer is not None
        question = ""
        if self.plan.policy.keep_questions:
            work = partial(_question_to_keep, self.request, self.plan)
            question = await self.proxy.compute(work, len(self.request.body))
        return [pending_entry_of(self.plan, response.stored(response.verdict.answer, question))]

    async def follow(self, flight: Flight) -> Reply | Ending:
        """A stream is followed live. Anything else is awaited whole, and then checked for this caller."""
        broadcast = flight.result
        assert isinstance(broadcast, Broadcast)
        traits, response = self.plan.traits, broadcast.response
        if not self._may_share(response):
            return Ending.ALONE
        same_form = broadcast.form == traits.form
        is_live = flight.ending is None and same_form and response.streamed and response.status == 200
        if is_live and not (traits.offers_tools or self.plan.policy.zero_usage):
            self.hold()
            fresh_id = None if traits.keeps_id else partial(ids.fresh, entry=self.outcome.entry)
            ended = partial(self._followed, flight, response, release=True)
            live = Follower(broadcast, flight, self.api, fresh_id, ended, self.request.patience)
            return self._shared(flight, response, Reply(200, _shareable_headers(response), b"", live))
        began = time.perf_counter()
        if not await flight.done.wait(self.cache_request.patience):
            self.engine.give_up_on(flight)
        self.outcome.waited += time.perf_counter() - began
        if flight.ending is not Ending.TAKE or (verdict := response.verdict) is None:
            return flight.ending or Ending.ALONE
        if verdict.flaw is Reason.TOOL_CALL or (verdict.flaw is not None and traits.offers_tools):
            return Ending.ALONE
        if verdict.answer is not None:
            stored = response.stored(verdict.answer)
            if (
                traits.offers_tools
                and response.plan.rules != self.plan.rules
                and not is_admitted(stored, self.plan)
            ):
                return Ending.ALONE
            work = partial(view_of, stored, self.api, traits.form, self.plan.policy.zero_usage)
            size = len(verdict.answer.document or b"") + len(verdict.answer.stream or b"")
            if (view := await self.proxy.compute(work, traits.form.effort(size))) is None:
                self.outcome.reason = Reason.FORM
                return Ending.AGAIN
            return self._shared(flight, response, self._reply(view, self.outcome.entry))
        if response.status < 400 or not same_form or verdict.flaw is Reason.CUT:
            return Ending.ALONE
        try:
            body = await whole_body(Reply(response.status, [], b"", Listener(broadcast, flight)))
        except CutStream:
            return Ending.ALONE
        headers = [*_shareable_headers(response), (b"content-length", b"%d" % len(body))]
        return self._shared(flight, response, Reply(response.status, headers, body, None, response.error))

    def _may_share(self, response: CheckedResponse) -> bool:
        """Requests with one key may still differ in their policy, their credential and unkeyed headers."""
        leader = response.plan
        return (
            self.plan.rules.ignoring.issuperset(leader.ignored)
            and is_same_variant(response.vary, self.request.headers)
            and (response.status == 200 or leader.credential_id == self.plan.credential_id)
        )

    def _shared(self, flight: Flight, response: CheckedResponse, reply: Reply) -> Reply:
        self.flight, self.directives = flight, flight.directives
        self.outcome.result, self.outcome.reason = Result.SHARED, None
        self.outcome.age = max(self.engine.runtime.now() - flight.started, 0)
        self._followed(flight, response)
        return reply

    def _followed(self, flight: Flight, response: CheckedResponse, *, release: bool = False) -> None:
        if (verdict := response.verdict) is not None:
            self.outcome.usage, self.answer, self.flaw = verdict.usage, verdict.answer, verdict.flaw
        self.meta = flight.meta
        if release:
            self.release()


def _rendered(payload: bytes, plan: Plan) -> RenderedResponse | Reason:
    return rendered_for(unpack(payload), plan)


def _question_to_keep(request: Request, plan: Plan) -> str:
    return kept_question(plan, parsed_body(request, plan))


def _shareable_headers(response: CheckedResponse) -> list[tuple[bytes, bytes]]:
    """The headers of another caller's response that a waiter may have."""
    own = response.plan.api.kept_headers if response.plan.api else ()
    return [pair for pair in response.headers if pair[0] in SHARED_HEADERS or pair[0] in own]
