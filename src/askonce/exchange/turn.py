"""One API request as an errand of the engine."""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from askonce.core.entry import Head
from askonce.core.errors import CutStream
from askonce.core.outcome import Outcome, Reason, Result
from askonce.engine.ask import Draft
from askonce.engine.errand import Errand
from askonce.engine.flight import NO_FINDINGS, Ending, Flight
from askonce.exchange.broadcast import Broadcast, Follower, Listener
from askonce.exchange.call import Call
from askonce.exchange.calling import Calling
from askonce.exchange.messages import Reply, Request, Upstream, whole_body
from askonce.exchange.plan import Plan
from askonce.exchange.stored import SHARED_HEADERS, View, draft_of, unpack, view_of
from askonce.protocols import body as bodies
from askonce.protocols.base import Answer, Api, Json
from askonce.stores.local import Copy

if TYPE_CHECKING:
    from askonce.exchange.exchange import Exchange

_HOLDS = threading.Lock()


class Turn(Errand[Reply]):
    # Class-level defaults, so that a hit sets only what it needs.
    solitary = False
    withheld: Reason | None = None
    """Set in shadow mode or past a red line: the request goes upstream whatever the cache holds."""
    copy: Copy | None = None
    """The entry that was served, or that would have been but for `withheld`."""
    head: Head | None = None
    """Of the entry that was served, shared or stored."""
    heads: Sequence[Head] = ()
    """Of every cached input that a batch used."""
    flight: Flight | None = None
    """The flight that this turn led or followed."""
    answer: Answer | None = None
    """What the upstream or a shared flight answered, once it is finished."""
    flaw: Reason | None = None
    findings = NO_FINDINGS
    semantic: Any = None
    """The semantic tier's own notes on this turn."""
    _holds = 1

    def __init__(
        self,
        exchange: "Exchange",
        request: Request,
        plan: Plan,
        body: Json | None,
        upstream: Upstream,
        began: float,
    ) -> None:
        self.exchange = exchange
        self.engine = exchange.engine
        self.request = request
        self.plan = plan
        self.upstream = upstream
        self.began = began
        self._body = body
        self.outcome = Outcome(
            Result.MISS if plan.bypass is None else Result.BYPASS,
            plan.bypass,
            plan.api.name if plan.api else "",
            plan.reading.model,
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
        """Parsed on demand. None if the path is passed through, or the body has no single meaning."""
        if self._body is None and self.plan.bypass not in (Reason.PATH, Reason.AMBIGUOUS):
            self._body = bodies.parse(self.request.body)
        return self._body

    def outgoing(self) -> bytes:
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
        self.outcome.seconds = time.perf_counter() - self.began
        self.exchange.emit(self.outcome, self)

    def serve(self, copy: Copy, result: Result, now: float) -> Reply | None:
        form = self.plan.reading.form
        view: View | None = copy.views.get(form)
        if view is None:
            view = view_of(unpack(copy.payload), self.api, form)
            if view is None:
                return None
            self.engine.copies.attach(copy, form, view, sum(map(len, view.pieces)) + 500)
        outcome, head = self.outcome, copy.head
        self.copy, self.head = copy, head
        outcome.age = now - head.started if now > head.started else 0.0
        if self.withheld is not None:
            outcome.reason = self.withheld
            return None
        outcome.result, outcome.reason, outcome.entry, outcome.usage = (
            result,
            None,
            head.key,
            head.about.usage,
        )
        return self._reply(view)

    def _reply(self, view: View) -> Reply:
        pieces = view.pieces
        if len(pieces) == 1:
            body = pieces[0]
        else:
            body = (view.id.encode() if self.plan.reading.keeps_id else self.api.fresh_id(view.id)).join(
                pieces
            )
        return Reply(view.status, [*view.headers, (b"content-length", b"%d" % len(body))], body)

    async def missed(self) -> Reply | None:
        neighbours = self.exchange.neighbours
        if neighbours is not None and self.copy is None and (reply := await neighbours.consult(self)):
            return reply
        if self.copy is not None or self.exchange.offline or self.plan.caller.only_if_cached:
            return await self.alone()
        return None

    async def alone(self) -> Reply:
        return await Calling(self).alone()

    async def lead(self, flight: Flight) -> Reply:
        self.flight = flight
        return await Calling(self, flight).lead()

    def twin(self) -> Self:
        twin = type(self)(
            self.exchange, self.request, self.plan, self._body, self.upstream, time.perf_counter()
        )
        twin.ask = self.ask
        twin.outcome.background, twin.outcome.reason, twin.outcome.entry = (
            True,
            Reason.EXPIRED,
            self.outcome.entry,
        )
        return twin

    def refreshed(self, reply: Reply) -> None:
        self.outcome.status = reply.status
        if reply.rest is not None:
            reply.rest.close()
        self.release()

    def drafts(self, call: Call) -> list[Draft] | None:
        """What to store of a call whose answer has no flaw."""
        assert call.verdict is not None and call.verdict.answer is not None
        return [draft_of(self.plan, call.stored(call.verdict.answer))]

    async def follow(self, flight: Flight) -> Reply | Ending:
        broadcast: Broadcast = flight.result
        reading, call = self.plan.reading, broadcast.call
        same_form = broadcast.form == reading.form
        if (
            flight.ending is None
            and same_form
            and call.streamed
            and call.status == 200
            and not reading.offers_tools
        ):
            self.hold()
            fresh_id = None if reading.keeps_id else self.api.fresh_id
            live = Follower(
                broadcast,
                flight,
                fresh_id,
                lambda: self._followed(flight, call, release=True),
                self.request.patience,
            )
            return self._shared(flight, Reply(200, _listed(call), b"", live))
        began = time.perf_counter()
        await flight.done.wait(self.ask.patience)
        self.outcome.waited += time.perf_counter() - began
        if flight.ending is not Ending.TAKE or (verdict := call.verdict) is None:
            return flight.ending or Ending.ALONE
        if verdict.flaw is Reason.TOOL_CALL or (verdict.flaw is not None and reading.offers_tools):
            return Ending.ALONE
        if verdict.answer is not None:
            view = view_of(call.stored(verdict.answer), self.api, reading.form)
            if view is None:
                self.outcome.reason = Reason.FORM
                return Ending.AGAIN
            return self._shared(flight, self._reply(view))
        if call.status < 400 or not same_form or verdict.flaw is Reason.CUT:
            return Ending.ALONE
        try:
            body = await whole_body(Reply(call.status, [], b"", Listener(broadcast, flight)))
        except CutStream:
            return Ending.ALONE
        headers = [*_listed(call), (b"content-length", b"%d" % len(body))]
        return self._shared(flight, Reply(call.status, headers, body, None, call.error))

    def _shared(self, flight: Flight, reply: Reply) -> Reply:
        self.flight, self.findings = flight, flight.findings
        self.outcome.result, self.outcome.reason = Result.SHARED, None
        self.outcome.age = max(self.engine.runtime.now() - flight.started, 0)
        self._followed(flight, flight.result.call)
        return reply

    def _followed(self, flight: Flight, call: Call, *, release: bool = False) -> None:
        if (verdict := call.verdict) is not None:
            self.outcome.usage, self.answer, self.flaw = verdict.usage, verdict.answer, verdict.flaw
        self.head = flight.head
        if release:
            self.release()


def _listed(call: Call) -> list[tuple[bytes, bytes]]:
    return [pair for pair in call.headers if pair[0] in SHARED_HEADERS]
