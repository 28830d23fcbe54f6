"""The proxy: what the gateway, the SDK transport and the offline tools all hand their requests to."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from askonce.core.errors import AskonceError, RequestError, StoreError
from askonce.core.invalidation import Change, marker
from askonce.core.outcome import HIT, Outcome, Reason, Result
from askonce.core.recent import Recent
from askonce.engine.engine import Engine
from askonce.engine.request import CacheRequest
from askonce.protocols.base import Api
from askonce.protocols.registry import CHAT, MESSAGES, deleted_id, match
from askonce.proxy.admission import Admission
from askonce.proxy.batch import Batch
from askonce.proxy.context import ProxyState, RequestContext
from askonce.proxy.http import Reply, Request
from askonce.proxy.plan import Plan
from askonce.proxy.planner import Planner, SlowToPlan
from askonce.proxy.response_headers import error_reply, outcome_headers
from askonce.proxy.upstream import Upstream
from askonce.settings.model import Settings

CALLER_LEFT = 499

MemoryHit = tuple[Reply, RequestContext]
"""Whoever takes it calls the context's `emit`."""


class Proxy(ProxyState):
    def __init__(self, engine: Engine, settings: Settings, environ: Mapping[str, str]) -> None:
        super().__init__(engine, Admission(engine, settings.limits, settings.workers))
        self._pool_draws: Recent[str, int] = Recent(100_000)
        self.configure(settings, environ)

    def configure(self, settings: Settings, environ: Mapping[str, str]) -> None:
        """Requests under way keep the plan that they have."""
        self.planner = Planner(settings, environ, self.cookies)
        self.offline = settings.offline
        self.engine.credentials.window = (
            float("inf") if settings.offline else settings.store.credential_seconds
        )
        self.admission.limits = settings.limits

    async def handle(self, request: Request, upstream: Upstream) -> Reply:
        began = time.perf_counter()
        try:
            context = self.open(request, upstream, await self.plan(request))
        except RequestError as error:
            return self.reject(request, error)
        context.began = began
        return await self.respond(context)

    async def plan(self, request: Request) -> Plan:
        """`handle` is this, `open` and `respond`. The library calls them one by one. Raises RequestError."""
        plan = request.plan if isinstance(request.plan, Plan) else await self._plan(request)
        is_keyed_by_cookies = plan.caller.has_cookies and plan.api is not None and request.origin is None
        if is_keyed_by_cookies and await self.cookies.look_up(request.headers):
            return await self._plan(request)
        return plan

    async def _plan(self, request: Request) -> Plan:
        try:
            return self.planner.plan_quickly(request)
        except SlowToPlan:
            pass
        return await self.planner.plan_slowly(request, self.engine.runtime, self.compute)

    def open(self, request: Request, upstream: Upstream, plan: Plan) -> RequestContext:
        return (Batch if plan.batch else RequestContext)(self, request, plan, upstream, time.perf_counter())

    async def respond(self, context: RequestContext) -> Reply:
        request, plan = context.request, context.plan
        try:
            if plan.bypass is not None:
                reply = await self._bypass(context)
            else:
                await self._prepare(context)
                reply = await context.get_or_load()
                if reply.status >= 500:
                    reply = await self._stale_instead(context, reply)
        except RequestError as error:
            reply = error_reply(error, api_of(request))
        except BaseException:
            context.outcome.status = CALLER_LEFT
            context.release()
            raise
        _label(reply, context.outcome)
        context.release()
        return reply

    async def _prepare(self, context: RequestContext) -> None:
        """Choose the request's entry, and whether that may be served."""
        plan, patience = context.plan, context.request.patience
        wanted = plan.cache_requests[0] if plan.batch or len(plan.cache_requests) == 1 else self._draw(plan)
        context.cache_request = wanted if patience is None else replace(wanted, patience=patience)
        if self.halted or plan.policy.shadow:
            context.withheld = Reason.RED_LINE if self.halted else Reason.SHADOW
        elif plan.redraws and not self.offline:
            lookup = await context.begin()
            if lookup.ledger is not None and await context.has_had(lookup.key):
                context.withheld = Reason.ASKED_AGAIN
        context.solitary = context.withheld is not None

    def plan_at_once(self, request: Request) -> None:
        """The step before `serve_from_memory`. A plan that is slow or fails is left for `handle`."""
        request.began = time.perf_counter()
        try:
            request.plan = self.planner.plan_quickly(request)
        except AskonceError:
            return

    def serve_from_memory(self, request: Request, upstream: Upstream) -> MemoryHit | None:
        """None if the answer is not in memory, so that the request is one for `handle`."""
        plan, engine = request.plan, self.engine
        if not isinstance(plan, Plan):
            return None
        if len(plan.cache_requests) != 1 or self.halted or plan.policy.shadow or plan.redraws:
            return None
        try:
            ledger = engine.store.known_ledger()
            lookup = None if ledger is None else engine.reader.peek(plan.cache_requests[0], ledger)
        except AskonceError:
            return None
        if lookup is None or lookup.copy is None:
            return None
        context = RequestContext(self, request, plan, upstream, request.began)
        if context.is_slow_to_serve(lookup.copy):
            return None
        context.cache_request, context.lookup = plan.cache_requests[0], lookup
        if (reply := context.deliver(lookup.copy, HIT, lookup.now)) is None:
            return None
        _label(reply, context.outcome)
        return reply, context

    def reject(self, request: Request, error: RequestError) -> Reply:
        api = api_of(request)
        outcome = Outcome(Result.BYPASS, Reason.REJECTED, api.name, status=error.status)
        reply = error_reply(error, api)
        reply.headers += outcome_headers(outcome)
        self.emit(outcome, None)
        return reply

    def _draw(self, plan: Plan) -> CacheRequest:
        """A pool's answers are used in rotation, so that it fills at once and repeats as late as it can."""
        drawn = self._pool_draws.get(plan.cache_requests[0].key) or 0
        self._pool_draws.put(plan.cache_requests[0].key, drawn + 1)
        return plan.cache_requests[drawn % len(plan.cache_requests)]

    async def _stale_instead(self, context: RequestContext, failure: Reply) -> Reply:
        if not (context.outcome.called or context.outcome.result is Result.SHARED):
            return failure
        try:
            stale = await context.find_stale()
        except BaseException:
            _discard(failure)
            raise
        if stale is None:
            return failure
        _discard(failure)
        return stale

    async def _bypass(self, context: RequestContext) -> Reply:
        reply, request = await context.alone(), context.request
        if reply.status < 300 and (response_id := deleted_id(request.method, request.path)):
            deleted = marker("response", response_id)
            try:
                await self.engine.invalidator.record(Change(marks=(deleted,)))
            except StoreError as error:
                _discard(reply)
                message = "the upstream deleted the response, but the cache could not record that"
                raise RequestError(503, "store_unavailable", message) from error
        return reply


def _label(reply: Reply, outcome: Outcome) -> None:
    outcome.status = reply.status
    reply.headers += outcome_headers(outcome)


def _discard(reply: Reply) -> None:
    if reply.rest is not None:
        reply.rest.close()


def api_of(request: Request) -> Api:
    """The API whose shape an error should have, also on a path that is passed through."""
    if (route := match("POST", request.path, request.query)) is not None:
        return route.api
    anthropic = request.path.startswith("/v1/messages") or any(
        name == b"anthropic-version" for name, _ in request.headers
    )
    return MESSAGES if anthropic else CHAT
