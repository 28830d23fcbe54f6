"""Making one upstream call, and storing, sharing and recording what comes back."""

import time
from collections.abc import Callable
from typing import Protocol

from askonce.core.errors import CutStream, RequestError
from askonce.core.invalidation import marker
from askonce.core.outcome import Reason, Result
from askonce.core.versions import alias_of
from askonce.engine.engine import Engine
from askonce.engine.flight import Ending, Flight
from askonce.engine.request import PendingEntry
from askonce.protocols.registry import CHAT
from askonce.proxy.admission import Admission
from askonce.proxy.broadcast import Broadcast, Listener
from askonce.proxy.http import Reply, Response
from askonce.proxy.response import CheckedResponse, ErrorResponse
from askonce.proxy.response_headers import error_reply
from askonce.proxy.upstream import Upstream, UpstreamRequest
from askonce.runtime.base import Compute
from askonce.settings.base import MEGABYTE

_REFUSAL_SECONDS = 1
"""A 401 waits this long at most for the store, which can need ten seconds after losing a replica."""


class FetchOwner(Protocol):
    """The request that a fetch works for."""

    def hold(self) -> bool:
        """Keep the outcome from being emitted until `release`. False if it already was."""

    def release(self) -> None: ...

    async def responded(self, response: CheckedResponse) -> None:
        """The response's status and headers have arrived."""

    async def pending_entries(self, response: CheckedResponse) -> list[PendingEntry] | None:
        """What to store of an answer that has no flaw."""

    def finished(self, response: CheckedResponse) -> None:
        """The answer has been judged, and stored if it could be."""


class UpstreamFetch:
    """`lead` shares and stores the answer, and `alone` only passes it through."""

    _flight: Flight | None = None
    _admitted = False
    _holding = False
    _cancel: Callable[[], object] | None = None

    def __init__(
        self,
        engine: Engine,
        admission: Admission,
        compute: Compute,
        upstream: Upstream | RequestError,
        call: UpstreamRequest,
        owner: FetchOwner,
    ) -> None:
        """An error in place of the upstream is the answer to a request that may not reach the model."""
        self._engine = engine
        self._admission = admission
        self._compute = compute
        self._upstream = upstream
        self._call = call
        self._plan = call.plan
        self._outcome = call.outcome
        self._owner = owner

    async def alone(self) -> Reply:
        response = await self._open()
        return Reply(response.status, response.headers.copy(), b"", response, response.error)

    async def lead(self, flight: Flight) -> Reply:
        """The call runs in a task of its own, because its caller may leave while others wait."""
        self._flight, runtime = flight, self._engine.runtime
        broadcast = flight.result = Broadcast(self._plan.traits.form, flight, self._engine)
        listener = Listener(broadcast, flight, first=True)
        try:
            if runtime.blocking and not broadcast.form.stream:
                await self._pump(flight, broadcast, listener)
            else:
                flight.on_abandoned = lambda: runtime.spawn(self._abandon(flight))
                self._cancel = runtime.spawn(self._pump(flight, broadcast, listener))
            await flight.announced.wait()
            if not hasattr(broadcast, "response"):
                raise RequestError(502, "upstream_failed", "the call to the upstream was broken off")
        except BaseException:
            flight.cancel = self._cancel
            listener.close()
            raise
        response = broadcast.response
        headers = response.headers.copy()
        if broadcast.ended and not (broadcast.cut or broadcast.handed_over):
            listener.close()
            return Reply(response.status, headers, b"".join(broadcast.chunks), None, response.error)
        return Reply(response.status, headers, b"", listener, response.error)

    async def _pump(self, flight: Flight, broadcast: Broadcast, listener: Listener) -> None:
        """Make the call, and read the response into the broadcast until it ends or may not be shared."""
        engine, response = self._engine, None
        try:
            response = broadcast.response = await self._open()
            flight.directives, flight.stalled, flight.cancel = response.directives, False, None
            private = flight.directives.ttl == 0
            if not (private or response.arrived):
                flight.announced.set()
            response.relay = None if private else broadcast.add
            while not (private or response.oversized):
                chunk = await response.read()
                if not chunk or (flight.ending is Ending.AGAIN):
                    broadcast.end(cut=bool(chunk))
                    return
                broadcast.add(chunk)
                if response.verdict is not None and flight.is_empty and not response.arrived:
                    broadcast.end()
                    return
            self._outcome.unstored = Reason.PRIVATE if private else Reason.TOO_LARGE
            response.relay = None
            broadcast.end(handed_over=True)
            engine.end(flight, Ending.ALONE)
        except CutStream:
            pass
        finally:
            broadcast.end(cut=True)
            engine.end(flight, Ending.AGAIN)
            if response is not None and (listener.closed or not broadcast.handed_over):
                response.close()

    async def _abandon(self, flight: Flight) -> None:
        """Stop a stream that nobody reads. A plain answer may finish, for the retry that tends to follow."""
        engine = self._engine
        if self._outcome.called and not self._plan.traits.form.stream:
            return
        with engine.faults:
            if await engine.store.kv_get(marker("wanted", flight.key)):
                return
        if flight.is_abandoned:
            engine.end(flight, Ending.AGAIN)
            assert self._cancel is not None
            self._cancel()

    async def _open(self) -> CheckedResponse:
        plan, error = self._plan, None
        self._holding = self._owner.hold()
        try:
            try:
                raw = await self._send()
            except RequestError as refused:
                error, raw = _without_frames(refused), ErrorResponse(error_reply(refused, plan.api or CHAT))
            limit = int(self._admission.limits.answer_mb * MEGABYTE)
            response = CheckedResponse(
                raw,
                self._call,
                limit,
                self._engine.runtime,
                self._compute,
                self._finished,
                self._closed,
                error,
            )
        except BaseException:
            self._closed(None)
            raise
        try:
            await self._owner.responded(response)
            if response.status == 401 and error is None:
                await self._record_refusal()
        except BaseException:
            response.close()
            raise
        return response

    async def _send(self) -> Response:
        if isinstance(self._upstream, RequestError):
            raise self._upstream
        if self._plan.api is not None:
            caller = self._plan.caller
            await self._admission.enter(caller.tenant or "".join(caller.fingerprints[:1]))
            self._admitted = True
        self._outcome.called = True
        self._sent = self._engine.runtime.now()
        return await self._upstream.send(self._call)

    async def _finished(self, response: CheckedResponse) -> None:
        outcome, flight, verdict = self._outcome, self._flight, response.verdict
        assert verdict is not None
        if not response.oversized:
            self._leave_admission()
        if outcome.result in (Result.MISS, Result.BYPASS):
            outcome.usage = verdict.usage
        if response.refuses_key:
            await self._record_refusal()
        store_is_up = (
            response.status != 200
            # A site may answer any unknown path with a page and 200, which says nothing about the key.
            or verdict.flaw is Reason.MALFORMED
            or outcome.reason is Reason.STORE_ERROR
            or await self._record_success(response)
        )
        if flight is not None and flight.ending is None:
            began = time.perf_counter()
            pending = await self._owner.pending_entries(response) if verdict.flaw is None else None
            if pending and store_is_up:
                outcome.unstored = await self._engine.fill(flight, pending)
            else:
                outcome.unstored = verdict.flaw or (Reason.STORE_ERROR if pending else Reason.MALFORMED)
            outcome.stored = outcome.unstored is None
            outcome.write_seconds = time.perf_counter() - began
            self._engine.end(flight, Ending.ALONE if verdict.flaw is Reason.TOO_LARGE else Ending.TAKE)
        self._owner.finished(response)
        self._release_owner()

    async def _record_refusal(self) -> None:
        """Invalidate the refused credential's entries. This takes effect before it is confirmed."""
        engine, credential_id = self._engine, self._plan.credential_id
        confirmed = engine.runtime.signal()

        async def refuse() -> None:
            with engine.faults:
                await engine.credentials.refuse(credential_id)
            confirmed.set()

        engine.runtime.spawn(refuse())
        await confirmed.wait(_REFUSAL_SECONDS)

    async def _record_success(self, response: CheckedResponse) -> bool:
        """A 200 shows that the credential is good and which snapshot answers, even if it is not stored.

        Returns False if the store could not be told.
        """
        engine, plan = self._engine, self._plan
        ledger = self._flight.ledger if self._flight else engine.invalidator.salted[0]
        with engine.faults:
            ledger = ledger or await engine.store.ledger()
            await engine.credentials.accept(plan.credential_id, self._sent, ledger)
            if response.verdict and (answer := response.verdict.answer) and answer.model:
                alias = alias_of(plan.service.id, plan.traits.model)
                await engine.invalidator.sight(alias, answer.model, ledger)
            return True
        return False

    def _leave_admission(self) -> None:
        if self._admitted:
            self._admitted = False
            self._admission.leave()

    def _closed(self, response: CheckedResponse | None) -> None:
        self._leave_admission()
        if self._holding and self._flight is not None and self._outcome.unstored is None:
            self._outcome.unstored = Reason.CUT
        self._release_owner()

    def _release_owner(self) -> None:
        if self._holding:
            self._holding = False
            self._owner.release()


def _without_frames(error: RequestError) -> RequestError:
    """The error outlives the request's frames, and must not keep its body alive through them."""
    cause: BaseException | None = error
    while cause is not None:
        cause = cause.with_traceback(None).__cause__ or cause.__context__
    return error
