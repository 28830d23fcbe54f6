"""One cached Python call on its way through the engine, written once for threads and tasks."""

import logging
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context, copy_context
from copy import copy as shallow_copy
from time import perf_counter
from typing import Any, NamedTuple, Protocol, Self

from msgspec.structs import replace

from askonce.core.entry import EntryMeta, age_of
from askonce.core.errors import StoreError
from askonce.core.outcome import HIT, Outcome, Reason, Result
from askonce.engine.flight import NO_LEDGER, Ending, Flight
from askonce.engine.read_through import ReadThrough
from askonce.engine.request import CacheRequest, PendingEntry
from askonce.library import values
from askonce.library.definitions import MemoMark
from askonce.library.errors import NotCached, UnstoredWarning
from askonce.library.lineage import (
    NEVER,
    Basis,
    Inheritance,
    Lineage,
    Reach,
    basis_of,
    enclosing,
    latest,
    with_outer,
)
from askonce.library.options import API, FunctionDigest, MemoOptions
from askonce.library.questions import Consultation, MarkedQuestion, question_of
from askonce.library.results import flaw_shown_by, is_empty
from askonce.library.scopes import Scope
from askonce.library.session import Session
from askonce.library.value_types import Unsupported
from askonce.runtime.blocking import run
from askonce.stores.local import LocalCopy

log = logging.getLogger("askonce")

_NOT_AWAITED = (
    "it returns something to await: use an `async def` that awaits it, or AsyncCache.get_or_compute"
)
_IN_PROCESSES = (
    "it may declare dependencies in another process, where they would be lost. If it does not, name the pool "
    "or its class in ignore_globals"
)

Boxed = tuple[Any]
"""A result in a tuple, because the engine takes None to mean that there is no answer."""


class _SharedResult(NamedTuple):
    payload: bytes
    basis: EntryMeta | Basis


class Job(Protocol):
    """A function as it stands at one call."""

    function: Callable[..., Any]
    options: MemoOptions
    digests: FunctionDigest
    mark: MemoMark | None

    def reach(self) -> Reach: ...

    def running(self) -> AbstractContextManager[None]:
        """Entered around each real call of the function."""

    def is_current(self) -> bool:
        """Whether all that the function reads is still as `digests` describes it."""

    def key_for(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str: ...

    def question(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> MarkedQuestion | None: ...


def from_memory(session: Session, scope: Scope, job: Job, cache_request: CacheRequest) -> Boxed | None:
    """The result if it needs no I/O. Most hits end here, and save the cost of a whole `Computation`."""
    if session.may_withhold or (session.scopes.fields and session.scopes.may_be_lost(scope)):
        return None
    began, engine = perf_counter(), session.engine
    try:
        ledger = engine.store.known_ledger()
        lookup = None if ledger is None else engine.reader.peek(cache_request, ledger)
    except StoreError:
        return None
    if lookup is None or (copy := lookup.copy) is None:
        return None
    if served := _unpack(copy, enclosing(job.mark)):
        outcome = Outcome(HIT, None, API, job.options.title, "", "", scope.tenant, copy.meta.key)
        outcome.age = age_of(copy.meta, lookup.now)
        _report(session, outcome, began)
    return served


def _unpack(copy: LocalCopy, outers: Sequence[Lineage]) -> Boxed | None:
    try:
        value = values.decode(copy.payload)
    except Exception:
        # The value's class has changed, or this process has not imported it.
        return None
    for outer in outers:
        outer.inherit(copy.meta)
    return (value,)


def _report(session: Session, outcome: Outcome, began: float) -> None:
    outcome.seconds = perf_counter() - began
    latest.set(outcome)
    if session.observer is not None:
        session.report(outcome)


class Computation(ReadThrough[Boxed]):
    solitary = False
    _context: Context | None = None
    """For a refresh in the background, the context of the caller who set it off."""
    _stop: StopIteration | None = None
    _consultation: Consultation | None = None

    def __init__(
        self,
        session: Session,
        scope: Scope,
        job: Job,
        cache_request: CacheRequest,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.session = session
        self.engine = session.engine
        self.scope = scope
        self.job = job
        self.cache_request = cache_request
        self.args = args
        self.kwargs = kwargs
        self.outcome = Outcome(Result.MISS, None, API, job.options.title, "", "", scope.tenant)
        self._outer: Sequence[Lineage] = enclosing(job.mark)
        self._began = perf_counter()

    def wait(self) -> Any:
        """The result, for a thread."""
        try:
            return run(self.result())
        except RuntimeError:
            # Python turns a StopIteration into a RuntimeError when it leaves a coroutine.
            if self._stop is None:
                raise
        raise self._stop

    async def result(self) -> Any:
        outcome = self.outcome
        try:
            if reason := await self.session.reason_to_withhold(self.scope):
                return await self._without_cache(reason)
            return (await self.get_or_load())[0]
        except Exception:
            may_be_stale = outcome.called and outcome.result is Result.MISS and hasattr(self, "lookup")
            if may_be_stale and (stale := await self.find_stale()):
                return stale[0]
            outcome.status = 500
            raise
        finally:
            if consultation := self._take_consultation():
                consultation.failed()
            _report(self.session, outcome, self._began)

    async def _without_cache(self, reason: Reason) -> Any:
        self.outcome.result = Result.MISS if reason is Reason.RED_LINE else Result.BYPASS
        self.outcome.reason = reason
        if reason is not Reason.POLICY:
            self._refuse_if_offline()
        return await self._call(None)

    def _refuse_if_offline(self) -> None:
        if self.session.settings.offline:
            title = self.job.options.title
            raise NotCached(f"the cache is offline and has no result of {title} for this call")

    def serve(self, copy: LocalCopy, result: Result, now: float) -> Boxed | None:
        return _unpack(copy, self._outer)

    async def missed(self) -> Boxed | None:
        if self.session.settings.semantic.mode != "off" and (neighbour := await self._consult()):
            return neighbour
        self._refuse_if_offline()
        # A function that calls itself under the same key would wait for itself.
        self.solitary = any(outer.key == self.cache_request.key for outer in with_outer(self._outer))
        return None

    async def _consult(self) -> Boxed | None:
        job, settings = self.job, self.session.settings
        if (asked := job.question(self.args, self.kwargs)) is None:
            return None
        question = question_of(
            asked, job.digests, job.options, self.scope, settings.defaults, self.lookup.salt
        )
        advisor = await self.session.advisor()
        served, lookup = await advisor.consult(self, question, audit=not settings.offline)
        self._consultation = None if lookup is None else Consultation(advisor, lookup)
        return served

    async def alone(self) -> Boxed:
        flight = Flight(self.cache_request, self.lookup, self.lookup.ledger or NO_LEDGER, self.engine.runtime)
        return await self._compute(flight, shared=False)

    async def lead(self, flight: Flight) -> Boxed:
        if self.outcome.background:
            return await self._refresh_entry(flight)
        return await (self._compute(flight) if self.engine.runtime.blocking else self._lead_in_task(flight))

    async def _lead_in_task(self, flight: Flight) -> Boxed:
        """The work has a task of its own, so that it goes on for others if this caller is cancelled."""
        endings: list[Boxed | BaseException] = []

        async def work() -> None:
            try:
                endings.append(await self._compute(flight))
            except BaseException as error:
                endings.append(error)
            self.engine.end(flight, Ending.AGAIN)

        def abandon() -> None:
            self.engine.end(flight, Ending.AGAIN)
            cancel()

        cancel = self.engine.runtime.spawn(work())
        flight.on_abandoned = abandon
        await flight.done.wait()
        if isinstance(ending := endings.pop(), BaseException):
            raise ending
        return ending

    async def follow(self, flight: Flight) -> Boxed | Ending:
        await flight.done.wait()
        if flight.ending is not Ending.TAKE:
            return flight.ending or Ending.AGAIN
        shared = flight.result
        assert isinstance(shared, _SharedResult)
        try:
            value = values.decode(shared.payload)
        except Exception:
            return Ending.ALONE
        self._pass_outward(shared.basis)
        self.outcome.result, self.outcome.reason = Result.SHARED, None
        return (value,)

    def background_copy(self) -> Self:
        other = shallow_copy(self)
        other.outcome = replace(
            self.outcome, result=Result.MISS, reason=Reason.EXPIRED, age=0.0, background=True
        )
        other._outer, other._context = (), copy_context()
        return other

    async def _refresh_entry(self, flight: Flight) -> Boxed:
        try:
            if not self._has_its_arguments():
                return (None,)
            if self._context is not None and self.engine.runtime.blocking:
                self._context.copy().run(run, self._compute(flight))
            else:
                await self._compute(flight)
        except Exception as error:
            self.outcome.status = 500
            log.warning("a refresh of %s failed with %s", self.job.options.title, type(error).__name__)
        finally:
            self.engine.end(flight, Ending.AGAIN)
            self.session.report(self.outcome)
        return (None,)

    def _has_its_arguments(self) -> bool:
        """A caller that has its stale result may go on to change what it passed."""
        if self._context is None:
            return True
        key = self._context.copy().run(self.job.key_for, self.scope, self.args, self.kwargs)
        return key == self.cache_request.key

    async def _call(self, lineage: Lineage | None) -> Any:
        self.outcome.called = True
        with self.job.running(), lineage.collecting() if lineage else nullcontext():
            try:
                value = self.job.function(*self.args, **self.kwargs)
            except StopIteration as stop:
                self._stop = stop
                raise
            return await value if not self.engine.runtime.blocking and isinstance(value, Awaitable) else value

    async def _compute(self, flight: Flight, shared: bool = True) -> Boxed:
        lineage = Lineage(self.cache_request.key, self._outer, self.job.reach())
        try:
            value = await self._call(lineage)
        finally:
            # This is done after a failure too: the caller may catch it, and answer from what was read.
            inheritance = lineage.inheritance(flight.ledger)
            flight.directives = inheritance.directives
            self._pass_outward(basis_of(flight))
        if is_empty(value):
            flight.directives = replace(flight.directives, ttl=self.job.options.empty_ttl)
        if (flaw := self._flaw(value, lineage, inheritance)) is not None:
            self.outcome.unstored, flight.directives = flaw, replace(flight.directives, until=NEVER)
            self._pass_outward(Basis(flaw=flaw))
        payload = None if flaw else self._encode(value)
        if payload is not None and shared:
            flight.announced.set()
            self.outcome.unstored = await self.engine.fill(flight, [PendingEntry(payload)])
            self.outcome.stored = self.outcome.unstored is None
        if consultation := self._take_consultation():
            consultation.finished(value, flight.meta, self.outcome.unstored)
        basis = flight.meta or basis_of(flight)
        self._pass_outward(basis)
        if shared:
            flight.result = payload and _SharedResult(payload, basis)
            self.engine.end(flight, Ending.ALONE if payload is None else Ending.TAKE)
        return (value,)

    def _flaw(self, value: Any, lineage: Lineage, inheritance: Inheritance) -> Reason | None:
        """Why the result is for its own caller only."""
        accept = self.job.options.accept
        if accept is not None and not accept(value):
            return Reason.UNACCEPTED
        if not (self.job.is_current() and self._has_its_arguments()):
            return Reason.CHANGED
        if inheritance.is_foreign:
            self._warn("it uses a result from another store, whose invalidations would not reach it")
        if inheritance.directives.until == NEVER:
            return inheritance.flaw or Reason.EXPIRED
        if lineage.reach.may_lose_dependencies:
            self._warn(_IN_PROCESSES)
            return Reason.LOST_SCOPE
        # The answers that came through the cache have been judged already, by their own policies.
        return None if lineage.requests else flaw_shown_by(value)

    def _encode(self, value: Any) -> bytes | None:
        try:
            return values.encode(value)
        except Unsupported as error:
            self.outcome.unstored = Reason.MALFORMED
            is_awaitable = isinstance(value, Awaitable)
            self._warn(_NOT_AWAITED if is_awaitable else f"a value of type {error} cannot be stored")
            return None

    def _take_consultation(self) -> Consultation | None:
        consultation, self._consultation = self._consultation, None
        return consultation

    def _warn(self, why: str) -> None:
        warnings.warn(f"{self.job.options.title} is not cached: {why}", UnstoredWarning, stacklevel=1)

    def _pass_outward(self, basis: EntryMeta | Basis) -> None:
        for outer in self._outer:
            outer.inherit(basis)
