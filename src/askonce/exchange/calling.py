"""Going to the upstream for one turn, and drawing the consequences of what comes back."""

import time
from typing import TYPE_CHECKING

from askonce.core.errors import CutStream, RequestError
from askonce.core.markers import marker
from askonce.core.notes import alias_of
from askonce.core.outcome import Reason, Result
from askonce.engine.flight import Ending, Flight
from askonce.exchange.broadcast import Broadcast, Listener
from askonce.exchange.call import Call, Refused
from askonce.exchange.labels import refusal
from askonce.exchange.messages import Reply, Response
from askonce.exchange.terms import read_terms
from askonce.protocols.registry import CHAT
from askonce.settings.base import MEGABYTE

if TYPE_CHECKING:
    from askonce.exchange.turn import Turn


class Calling:
    """With a flight, the answer is shared and stored; without, it only passes through."""

    def __init__(self, turn: "Turn", flight: Flight | None = None) -> None:
        self._turn = turn
        self._flight = flight
        self._admitted = False
        self._holding = False

    async def alone(self) -> Reply:
        call = await self._open()
        return Reply(call.status, call.headers.copy(), b"", call, call.error)

    async def lead(self) -> Reply:
        """The call runs apart from its caller, who may leave while others wait."""
        turn, flight, runtime = self._turn, self._flight, self._turn.engine.runtime
        assert flight is not None
        broadcast = flight.result = Broadcast(turn.plan.reading.form, runtime)
        listener = Listener(broadcast, flight)
        try:
            if runtime.blocking and not broadcast.form.stream:
                await self._pump(flight, broadcast, listener)
            else:
                flight.deserted = lambda: runtime.spawn(self._abandon(flight))
                self._cancel = runtime.spawn(self._pump(flight, broadcast, listener))
            await flight.announced.wait()
            if not hasattr(broadcast, "call"):
                raise RequestError(502, "upstream_failed", "the call to the upstream was broken off")
        except BaseException:
            listener.close()
            raise
        call = broadcast.call
        if broadcast.ended and not (broadcast.cut or broadcast.handed_over):
            listener.close()
            return Reply(call.status, call.headers.copy(), b"".join(broadcast.chunks), None, call.error)
        return Reply(call.status, call.headers.copy(), b"", listener, call.error)

    async def _pump(self, flight: Flight, broadcast: Broadcast, listener: Listener) -> None:
        engine, call = self._turn.engine, None
        try:
            call = broadcast.call = await self._open()
            flight.findings = self._turn.findings
            private = flight.findings.ttl == 0
            if not (private or call.arrived):
                flight.announced.set()
            while not (private or call.oversized):
                chunk = await call.read()
                if not chunk or (flight.ending is Ending.AGAIN):
                    broadcast.end(cut=bool(chunk))
                    return
                broadcast.add(chunk)
                if call.verdict is not None and flight.is_empty and not call.arrived:
                    broadcast.end()
                    return
            self._turn.outcome.unstored = Reason.PRIVATE if private else Reason.TOO_LARGE
            broadcast.end(handed_over=True)
            engine.end(flight, Ending.ALONE)
        except CutStream:
            pass
        finally:
            broadcast.end(cut=True)
            engine.end(flight, Ending.AGAIN)
            if call is not None and (listener.closed or not broadcast.handed_over):
                call.close()

    async def _abandon(self, flight: Flight) -> None:
        """Stop a stream that nobody reads. A plain answer may finish, for the retry that tends to follow."""
        turn = self._turn
        if turn.outcome.called and not turn.plan.reading.form.stream:
            return
        with turn.engine.faults:
            if await turn.engine.store.recall(marker("wanted", flight.key)):
                return
        if flight.is_deserted:
            turn.engine.end(flight, Ending.AGAIN)
            self._cancel()

    async def _open(self) -> Call:
        turn, error = self._turn, None
        plan, exchange = turn.plan, turn.exchange
        self._holding = turn.hold()
        try:
            try:
                response = await self._send()
            except RequestError as refused:
                error, response = _without_frames(refused), Refused(refusal(refused, plan.api or CHAT))
            limit = int(exchange.admission.limits.answer_mb * MEGABYTE)
            call = Call(response, plan, limit, self._finished, self._closed, error)
        except BaseException:
            self._closed(None)
            raise
        try:
            turn.findings = read_terms(call.headers, plan.service.settings.obey_cache_control)
            if call.status == 401 and error is None:
                with turn.engine.faults:
                    await turn.engine.vouchers.refuse(plan.voucher)
        except BaseException:
            call.close()
            raise
        return call

    async def _send(self) -> Response:
        turn = self._turn
        caller = turn.plan.caller
        if turn.exchange.offline or (caller.only_if_cached and not turn.outcome.background):
            why = "the cache is offline" if turn.exchange.offline else "the request says only-if-cached"
            raise RequestError(504, "not_cached", f"no stored answer fits ({turn.outcome.reason}), and {why}")
        if turn.plan.api is not None:
            await turn.exchange.admission.enter(caller.tenant or "".join(caller.fingerprints[:1]))
            self._admitted = True
        turn.outcome.called = True
        self._sent = turn.engine.runtime.now()
        return await turn.upstream.send(turn, turn.outgoing())

    async def _finished(self, call: Call) -> None:
        turn, flight, verdict = self._turn, self._flight, call.verdict
        assert verdict is not None
        outcome = turn.outcome
        if not call.oversized:
            self._give_back_place()
        if outcome.result in (Result.MISS, Result.BYPASS):
            outcome.usage, turn.answer, turn.flaw = verdict.usage, verdict.answer, verdict.flaw
        noted = call.status != 200 or outcome.reason is Reason.STORE_ERROR or await self._take_note(call)
        if flight is not None and flight.ending is None:
            began = time.perf_counter()
            drafts = turn.drafts(call) if verdict.flaw is None else None
            if drafts and noted:
                outcome.unstored = await turn.engine.fill(flight, drafts)
            else:
                outcome.unstored = verdict.flaw or (Reason.STORE_ERROR if drafts else Reason.MALFORMED)
            outcome.stored, turn.head = outcome.unstored is None, flight.head
            outcome.write_seconds = time.perf_counter() - began
            turn.engine.end(flight, Ending.ALONE if verdict.flaw is Reason.TOO_LARGE else Ending.TAKE)
        self._let_go()

    async def _take_note(self, call: Call) -> bool:
        """A 200 vouches for the credential and shows which snapshot answers, whether or not it is stored."""
        turn = self._turn
        engine, plan = turn.engine, turn.plan
        ledger = self._flight.ledger if self._flight else engine.books.salted[0]
        with engine.faults:
            ledger = ledger or await engine.store.ledger()
            await engine.vouchers.accept(plan.voucher, self._sent, ledger)
            if call.verdict and (answer := call.verdict.answer) and answer.model:
                await engine.books.sight(alias_of(plan.service.id, plan.reading.model), answer.model, ledger)
            return True
        return False

    def _give_back_place(self) -> None:
        if self._admitted:
            self._admitted = False
            self._turn.exchange.admission.leave()

    def _closed(self, call: Call | None) -> None:
        self._give_back_place()
        if self._holding and self._flight is not None and self._turn.outcome.unstored is None:
            self._turn.outcome.unstored = Reason.CUT
        self._let_go()

    def _let_go(self) -> None:
        if self._holding:
            self._holding = False
            self._turn.release()


def _without_frames(error: RequestError) -> RequestError:
    """The error outlives the request's frames, and must not keep its body alive through them."""
    cause: BaseException | None = error
    while cause is not None:
        cause = cause.with_traceback(None).__cause__ or cause.__context__
    return error
