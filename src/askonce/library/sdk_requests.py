"""One SDK request's way through the proxy, and what an enclosing computation inherits from it."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter

import httpx2
from msgspec.structs import replace

from askonce.core.digest import digest
from askonce.core.entry import EntryMeta
from askonce.core.errors import RequestError
from askonce.core.invalidation import selectable
from askonce.core.outcome import Outcome, Reason, Result
from askonce.core.versions import alias_of, snapshot_marker
from askonce.library.lineage import INCOMPLETE, Basis, basis_of, enclosing, is_inside_computation, latest
from askonce.library.lost_scopes import fields_named_by
from askonce.library.scopes import current_scope
from askonce.library.sdk_messages import Open, SdkRequest, outcome_of
from askonce.library.session import Session
from askonce.protocols import registry
from askonce.proxy.context import RequestContext
from askonce.proxy.first_run import FirstRunWarnings
from askonce.proxy.http import Header, Reply, Request, Response
from askonce.proxy.plan import blank_request, users_of
from askonce.proxy.upstream import UpstreamRequest


class ProxiedRequest(SdkRequest):
    """It hands the request to the proxy, and is also the upstream that the proxy calls for it."""

    context: RequestContext | None = None
    _groups: Header | None = None

    def __init__(self, session: Session, request: httpx2.Request, open: Open) -> None:
        super().__init__(session.runtime, request, open)
        self._session = session
        self._outer = enclosing()
        self._is_outer_guessed = not is_inside_computation()

    async def handle(self, content: bytes | None) -> Reply:
        session, scope, request = self._session, current_scope.get(), self.read(content)
        if route := registry.match(request.method, request.path, request.query):
            # The service is the SDK's base URL, and the path is the rest, as a gateway would see it.
            request.origin, request.path = f"{request.origin}{route.base}", route.path
        if not session.has_proxy:
            await session.prepare_proxy(partial(_observe, session, FirstRunWarnings(library=True)))
        is_lost = bool(session.may_withhold or session.scopes.fields) and await session.may_have_lost(
            scope, fields_named_by(self.given.headers.raw)
        )
        for outer in self._outer:
            outer.requests.append(self._bases)
        if not is_lost:
            session.proxy.plan_at_once(request)
        if hit := session.proxy.serve_from_memory(request, self):
            reply, context = hit
            context.emit()
        else:
            reply = await self._respond(request, is_lost)
        if self._groups is not None:
            reply.headers = [pair for pair in reply.headers if pair is not self._groups]
        latest.set(self.context.outcome if self.context is not None else outcome_of(reply))
        # The SDK knows what to do about the original error, such as a timeout.
        if reply.error is not None and isinstance(cause := reply.error.__cause__, self.package.RequestError):
            if reply.rest is not None:
                reply.rest.close()
            raise cause
        return reply

    async def _respond(self, request: Request, is_lost: bool) -> Reply:
        proxy = self._session.proxy
        try:
            plan = await proxy.plan(request)
        except RequestError as error:
            return proxy.reject(request, error)
        if is_lost and plan.bypass is None:
            plan = replace(plan, bypass=Reason.LOST_SCOPE, cache_requests=(), batch=False)
        self.context = proxy.open(request, self, plan)
        return await proxy.respond(self.context)

    async def send(self, call: UpstreamRequest) -> Response:
        try:
            if self.context is not None and not call.outcome.background and _has_waited_out(self.context):
                raise self.package.ReadTimeout("timed out waiting for an identical call", request=self.given)
            incoming = await self.call_upstream(call.data)
        except self.package.RequestError as error:
            status = 504 if isinstance(error, self.package.TimeoutException) else 502
            message = f"the upstream failed: {type(error).__name__}"
            raise RequestError(status, "upstream_failed", message) from error
        depends = {name for outer in self._outer for name in outer.read_so_far()}
        if depends and not call.plan.caller.depends:
            # The prompt was made from what the enclosing call has read so far, so the answer depends on that.
            self._groups = (b"cache-groups", ", ".join(map(_quoted, depends)).encode())
            incoming.headers.append(self._groups)
        return incoming

    def _bases(self) -> Sequence[EntryMeta | Basis]:
        """What an enclosing computation inherits from this request."""
        context = self.context
        if self._is_outer_guessed and not (context and context.outcome.seconds):
            # The computation has ended without waiting for this request, so the request was not its own.
            return []
        if context is None:
            return [Basis(flaw=Reason.REJECTED)]
        bases: list[EntryMeta | Basis] = [*context.metas]
        if context.meta is not None and context.withheld is None:
            bases.append(context.meta)
        if context.flight is not None:
            bases.append(basis_of(context.flight))
        caller, directives = context.plan.caller, context.directives
        ttls = [ttl for ttl in (caller.ttl, directives.ttl) if ttl is not None]
        own = Basis(
            depends=(*caller.depends, *directives.depends),
            fresh_until=context.engine.runtime.now() - context.outcome.seconds + min(ttls) if ttls else None,
            markers=_markers_of(context) if context.outcome.called else (),
            flaw=_flaw_of(context),
            request=digest(context.request.path.encode() + context.request.body),
        )
        return [*bases, own]


def _markers_of(context: RequestContext) -> list[str]:
    """The markers that the answer would have had as an entry. A request that bypassed has none."""
    plan = context.plan
    if plan.api is None:
        return []
    users = users_of(plan.caller, context.body or {})
    markers = [*blank_request(plan).markers, *selectable("user", users, plan.caller.tenant)]
    if context.answer is not None and context.answer.model:
        markers.append(snapshot_marker(alias_of(plan.service.id, plan.traits.model), context.answer.model))
    return markers


def _flaw_of(context: RequestContext) -> Reason | None:
    outcome = context.outcome
    if context.directives.ttl == 0:
        return Reason.PRIVATE
    if context.plan.api is None:
        return Reason.ERROR if outcome.status >= 500 else None
    if outcome.status >= 400:
        return Reason.ERROR
    if outcome.result in (Result.MISS, Result.BYPASS, Result.SHARED) and context.meta is None:
        is_unfinished = context.answer is None and context.flaw is None and not context.metas
        return Reason.CUT if is_unfinished else context.flaw if context.flaw in INCOMPLETE else None
    return context.flaw if context.flaw in INCOMPLETE else None


def _has_waited_out(context: RequestContext) -> bool:
    """Whether the SDK's timeout passed during the wait for an identical call.

    A stream's timeout applies to each piece, so a stream that has waited for a whole answer may still call.
    """
    patience = context.request.patience
    if patience is None or context.outcome.reason is not Reason.UNSHARED or context.plan.traits.form.stream:
        return False
    return perf_counter() - context.began >= patience


def _observe(
    session: Session, hints: FirstRunWarnings, outcome: Outcome, context: RequestContext | None
) -> None:
    if context is not None and not outcome.background and isinstance(context.upstream, ProxiedRequest):
        context.upstream.context = context
    hints(outcome, context)
    session.report(outcome)


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
