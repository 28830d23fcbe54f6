"""The exchange: what the gateway, the SDK transport and the offline tools all hand their requests to."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Protocol
from urllib.parse import unquote

from msgspec.structs import replace

from askonce.core.errors import AskonceError, RequestError, StoreError
from askonce.core.ledger import Change
from askonce.core.markers import marker
from askonce.core.outcome import Outcome, Reason, Result
from askonce.core.recent import Recent
from askonce.engine.ask import Ask
from askonce.engine.engine import Engine
from askonce.exchange.admission import Admission
from askonce.exchange.batch import Batch
from askonce.exchange.labels import labels, refusal
from askonce.exchange.messages import Reply, Request, Upstream
from askonce.exchange.plan import Plan
from askonce.exchange.planner import CACHED, Planner
from askonce.exchange.turn import Turn
from askonce.protocols.base import Api
from askonce.protocols.registry import CHAT, MESSAGES
from askonce.settings.model import Settings

log = logging.getLogger("askonce")

CALLER_LEFT = 499
_STORED_RESPONSES = "/v1/responses/"

Observer = Callable[[Outcome, Turn | None], None]
"""Hears each request's outcome exactly once, at its end. There is no turn if the request was rejected."""


class Neighbours(Protocol):
    async def consult(self, turn: Turn) -> Reply | None:
        """After an exact miss: serve a valid entry with `turn.serve`, or put why not in the outcome."""


class Exchange:
    def __init__(self, engine: Engine, settings: Settings, environ: Mapping[str, str]) -> None:
        self.engine = engine
        self.admission = Admission(engine, settings.limits, settings.workers)
        self.observers: list[Observer] = []
        self.neighbours: Neighbours | None = None
        self.halted = False
        """Past a red line: nothing is served from the cache."""
        self._pool_turns: Recent[str, int] = Recent(100_000)
        self.configure(settings, environ)

    def configure(self, settings: Settings, environ: Mapping[str, str]) -> None:
        """Requests under way keep the plan that they have."""
        self.planner = Planner(settings, environ)
        self.offline = settings.offline
        self.engine.vouchers.window = float("inf") if settings.offline else settings.store.credential_seconds
        self.admission.limits = settings.limits

    async def handle(self, request: Request, upstream: Upstream) -> Reply:
        began = time.perf_counter()
        try:
            plan, body = self.planner.plan(request)
        except RequestError as error:
            return self.reject(request, error)
        turn = (Batch if plan.batch else Turn)(self, request, plan, body, upstream, began)
        try:
            if plan.bypass is not None:
                reply = await self._bypass(turn)
            else:
                turn.ask = plan.asks[0] if plan.batch or len(plan.asks) == 1 else self._draw(plan)
                if request.patience is not None:
                    turn.ask = replace(turn.ask, patience=request.patience)
                if self.halted or plan.policy.shadow:
                    turn.withheld, turn.solitary = Reason.RED_LINE if self.halted else Reason.SHADOW, True
                reply = await turn.obtain()
                if reply.status >= 500:
                    reply = await self._stale_instead(turn, reply)
        except RequestError as error:
            reply = refusal(error, api_of(request))
        except BaseException:
            turn.outcome.status = CALLER_LEFT
            turn.release()
            raise
        return _labelled(reply, turn)

    def at_once(self, request: Request, upstream: Upstream) -> Reply | None:
        """The reply to a repeat whose answer is in memory; None if the request is one for `handle`."""
        began, engine = time.perf_counter(), self.engine
        try:
            plan = self.planner.recall(request)
            if plan is None or len(plan.asks) != 1 or self.halted or plan.policy.shadow:
                return None
            ledger = engine.store.known_ledger()
            look = None if ledger is None else engine.lookup.peek(plan.asks[0], ledger)
        except AskonceError:
            return None
        if look is None or look.copy is None:
            return None
        turn = Turn(self, request, plan, None, upstream, began)
        turn.ask, turn.look = plan.asks[0], look
        reply = turn.serve(look.copy, Result.HIT, look.now)
        return reply and _labelled(reply, turn)

    def reject(self, request: Request, error: RequestError) -> Reply:
        api = api_of(request)
        outcome = Outcome(Result.BYPASS, Reason.REJECTED, api.name, status=error.status)
        reply = refusal(error, api)
        reply.headers += labels(outcome)
        self.emit(outcome, None)
        return reply

    def emit(self, outcome: Outcome, turn: Turn | None) -> None:
        for observer in self.observers:
            try:
                observer(outcome, turn)
            except Exception:
                log.exception("an observer of outcomes failed")

    def _draw(self, plan: Plan) -> Ask:
        """A pool's answers take turns, so that it fills at once and repeats as late as it can."""
        drawn = self._pool_turns.get(plan.asks[0].key) or 0
        self._pool_turns.put(plan.asks[0].key, drawn + 1)
        return plan.asks[drawn % len(plan.asks)]

    async def _stale_instead(self, turn: Turn, failure: Reply) -> Reply:
        if not (turn.outcome.called or turn.outcome.result is Result.SHARED):
            return failure
        try:
            stale = await turn.find_stale()
        except BaseException:
            _discard(failure)
            raise
        if stale is None:
            return failure
        _discard(failure)
        return stale

    async def _bypass(self, turn: Turn) -> Reply:
        reply, request = await turn.alone(), turn.request
        if request.method == "DELETE" and request.path.startswith(_STORED_RESPONSES) and reply.status < 300:
            deleted = marker("response", unquote(request.path.removeprefix(_STORED_RESPONSES)))
            try:
                await self.engine.books.record(Change(marks=(deleted,)))
            except StoreError as error:
                _discard(reply)
                message = "the upstream deleted the response, but the cache could not record that"
                raise RequestError(503, "store_unavailable", message) from error
        return reply


def _labelled(reply: Reply, turn: Turn) -> Reply:
    turn.outcome.status = reply.status
    reply.headers += labels(turn.outcome)
    turn.release()
    return reply


def _discard(reply: Reply) -> None:
    if reply.rest is not None:
        reply.rest.close()


def api_of(request: Request) -> Api:
    """Whose shape an error should have, also on a path that is passed through."""
    if (api := CACHED.get(request.path)) is not None:
        return api
    anthropic = request.path.startswith("/v1/messages") or any(
        name == b"anthropic-version" for name, _ in request.headers
    )
    return MESSAGES if anthropic else CHAT
