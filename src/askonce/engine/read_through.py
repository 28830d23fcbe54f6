"""One request's way through the engine: find its entry, wait for another's computation, or lead one."""

import time
from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

from msgspec.structs import replace

from askonce.core.entry import age_of, fresh_until
from askonce.core.errors import StoreError
from askonce.core.invalidation import LARGEST_REVISION, Ledger, marker
from askonce.core.outcome import Outcome, Reason, Result
from askonce.engine.engine import Engine
from askonce.engine.flight import NO_LEDGER, Ending, Flight
from askonce.engine.request import CacheRequest, LookupResult
from askonce.stores.base import Claim
from askonce.stores.local import LocalCopy

T = TypeVar("T")

_FIRST_POLL, _SLOWEST_POLL = 0.005, 0.1
_ANY_HOLDER = LARGEST_REVISION
"""A claim that outranks this takes the lease from whoever holds it."""
_GATHER_SECONDS = 0.5
"""While the store is down, the longest time between two calls for the same request."""


class ReadThrough(ABC, Generic[T]):
    """A subclass says how to serve an entry and how to compute. T is its result, and is never None."""

    engine: Engine
    cache_request: CacheRequest
    outcome: Outcome
    lookup: LookupResult
    """The first lookup, which `get_or_load` sets."""
    solitary: bool
    """True if this request never waits for another caller, and never takes its answer."""
    fills_own_key = True
    """False where the flight's key stands for several entries."""
    declined = Reason.FORM
    """Why `serve` last returned None."""
    _arrived = float("inf")
    _seeks_lease = False
    """It may be waiting for another process's call."""

    @abstractmethod
    def serve(self, copy: LocalCopy, result: Result, now: float) -> T | None:
        """None if the entry cannot supply what this caller wants. Call `deliver`, which calls this."""

    @abstractmethod
    async def lead(self, flight: Flight) -> T:
        """Compute. Announce the directives, then call `engine.fill` and `engine.end`, now or later.

        If this raises, the flight ends as AGAIN, unless the work goes on and `flight.on_abandoned` is set.
        """

    @abstractmethod
    async def follow(self, flight: Flight) -> T | Ending:
        """Share a flight that is announced and current, or say what to do instead."""

    @abstractmethod
    async def alone(self) -> T:
        """Compute without sharing or storing."""

    @abstractmethod
    def background_copy(self) -> Self:
        """The same request with a new, background outcome, to refresh a stale entry."""

    def refreshed(self, result: T) -> None:
        """Receives what a background copy's `lead` returned, which no caller takes."""
        return

    async def missed(self) -> T | None:
        """Called after an exact miss. A result, such as a semantic hit, saves the computation."""
        return None

    async def prepare(self, copy: LocalCopy) -> None:
        """Do ahead of `serve` what would take it long enough to hold up other requests."""
        return

    async def _prepare_and_deliver(self, copy: LocalCopy, result: Result, now: float) -> T | None:
        await self.prepare(copy)
        return self.deliver(copy, result, now)

    def deliver(self, copy: LocalCopy, result: Result, now: float) -> T | None:
        """Serve an entry, and say so in the outcome."""
        served = self.serve(copy, result, now)
        if served is not None:
            outcome, meta = self.outcome, copy.meta
            outcome.result, outcome.reason, outcome.entry = result, None, meta.key
            outcome.age = age_of(meta, now)
        return served

    async def begin(self) -> LookupResult:
        self._arrived = time.monotonic()
        self.lookup = await self.engine.begin(self.cache_request)
        return self.lookup

    async def get_or_load(self) -> T:
        lookup = await self.begin()
        self.outcome.entry = lookup.key
        if (
            lookup.copy is not None
            and (served := await self._prepare_and_deliver(lookup.copy, Result.HIT, lookup.now)) is not None
        ):
            return served
        if lookup.ledger is None or self.cache_request.refresh:
            self.outcome.reason = lookup.reason or Reason.NO_CACHE
        elif (served := await self.find()) is not None:
            return served
        # Misses that arrive together go on together, while that code is in the processor's caches.
        await self.engine.runtime.sleep(0)
        served = await self.missed()
        return await self.compute() if served is None else served

    async def find(self, *, again: bool = False) -> T | None:
        """Serve from the store. Only the first look says why a request missed."""
        lifetime = self.cache_request.lifetime
        grace = 0 if again else lifetime.stale_while_revalidate
        [found] = await self.engine.get([self.cache_request], self.lookup, grace=grace, again=again)
        if isinstance(found, LocalCopy):
            now = self.engine.runtime.now()
            # Without a window it was fresh when it was read, however long the checks took since.
            stale = grace > 0 and now >= fresh_until(found.meta, lifetime.ttl)
            served = await self._prepare_and_deliver(found, Result.STALE if stale else Result.HIT, now)
            if served is not None:
                if stale:
                    self.revalidate()
                return served
            found = self.declined
        if not again and self.outcome.reason is None:
            self.outcome.reason = found
        return None

    @property
    def stale_if_error(self) -> float:
        if self.lookup.ledger is None or self.cache_request.refresh:
            return 0
        return self.cache_request.lifetime.stale_if_error

    async def find_stale(self) -> T | None:
        """Serve the entry after the computation has failed, if it is within its stale-if-error window."""
        if not (grace := self.stale_if_error):
            return None
        requests = [self.cache_request]
        [found] = await self.engine.get(
            requests, self.lookup, grace=grace, again=True, check_credential=False
        )
        if not isinstance(found, LocalCopy):
            return None
        return await self._prepare_and_deliver(found, Result.STALE, self.engine.runtime.now())

    async def compute(self) -> T:
        """Lead a flight, or wait for the one that is under way and try again if that gives no answer."""
        request, ledger = self.cache_request, self.lookup.ledger
        deadline = time.monotonic() + request.patience
        if ledger is None or self.outcome.reason is Reason.STORE_ERROR:
            return await self._compute_without_store(deadline)
        obsolete = None
        while True:
            flight = Flight(request, self.lookup, ledger, self.engine.runtime)
            ahead = self.engine.flights.join(flight, obsolete)
            if ahead is flight:
                return await self._take_lead(flight, deadline, obsolete)
            step = Ending.ALONE if self.solitary else await self._wait_for(ahead, ledger, deadline)
            if not isinstance(step, Ending):
                return step
            if step is Ending.ALONE:
                return await self._go_alone()
            if ahead.ending is not None and (served := await self.find(again=True)) is not None:
                self.outcome.result = Result.SHARED
                return served
            obsolete = ahead

    async def _compute_without_store(self, deadline: float) -> T:
        """Share a call within this process, but only one that begins after this request arrived.

        Another replica may still reach the store and record an invalidation, of which this one would not
        hear. So the requests that arrive during a call gather, and share the next one.
        """
        if self.solitary or self.cache_request.refresh:
            return await self.alone()
        flights, lookup = self.engine.flights, replace(self.lookup, key=f"unstored:{self.lookup.key}")
        flight = Flight(self.cache_request, lookup, NO_LEDGER, self.engine.runtime)
        earlier, ahead = None, flights.join(flight)
        while ahead is not flight and ahead.called_at < self._arrived:
            earlier, ahead = ahead, flights.join(flight, ahead)
        if ahead is not flight:
            step = await self._wait_for(ahead, NO_LEDGER, deadline)
            return await self.alone() if isinstance(step, Ending) else step
        flight.enter(self)
        try:
            if earlier is not None:
                await earlier.done.wait(max(earlier.called_at + _GATHER_SECONDS - time.monotonic(), 0))
            flight.called_at = time.monotonic()
            return await self.lead(flight)
        except BaseException:
            self._left_as_leader(flight)
            raise
        finally:
            flight.leave(self)

    async def _go_alone(self) -> T:
        if self.outcome.reason is not Reason.STORE_ERROR and not self.solitary:
            self.outcome.reason = Reason.UNSHARED
        return await self.alone()

    async def _wait_for(self, flight: Flight, ledger: Ledger, deadline: float) -> T | Ending:
        began, request = time.monotonic(), self.cache_request
        # Another key's call says nothing about this key, which the upstream might refuse.
        of_another_key = request.credential_id != flight.cache_request.credential_id
        if (
            request.crosses_credentials
            and of_another_key
            and not await self.engine.reader.is_accepted(request)
        ):
            return Ending.ALONE
        flight.enter(self)
        try:
            if not await self._may_take(flight, ledger):
                return Ending.AGAIN
            if not await flight.announced.wait(deadline - began):
                self.engine.give_up_on(flight)
                return Ending.ALONE
            # Checked again, now that the dependencies which only the response names are known.
            if flight.ending is Ending.AGAIN or not await self._may_take(flight, ledger):
                return Ending.AGAIN
            self.outcome.waited += time.monotonic() - began
            return Ending.ALONE if flight.ending is Ending.ALONE else await self.follow(flight)
        except StoreError as error:
            self.engine.faults.note(error)
            self.outcome.reason = Reason.STORE_ERROR
            return Ending.ALONE
        except BaseException:
            self.engine.give_up_on(flight)
            raise
        finally:
            flight.leave(self)

    async def _may_take(self, flight: Flight, ledger: Ledger) -> bool:
        """An answer that was already too old when this request arrived is no better for being in flight."""
        limits = (self.cache_request.lifetime.ttl, self.cache_request.max_age, flight.directives.ttl or None)
        if self.lookup.now - flight.started > min(limit for limit in limits if limit is not None):
            return False
        return await self.engine.is_current(flight, ledger)

    async def _take_lead(self, flight: Flight, deadline: float, obsolete: Flight | None) -> T:
        flight.replaces = self.outcome.reason in (Reason.NO_CACHE, Reason.MAX_AGE)
        flight.enter(self)
        try:
            outranks = obsolete.ledger.counter + 1 if obsolete is not None and obsolete.leased else 0
            if self.cache_request.refresh:
                outranks = _ANY_HOLDER
            elif flight.takes_over:
                outranks = await self._take_over(flight)
            self._seeks_lease = True
            step = await self._win_lease(flight, deadline, outranks)
            self._seeks_lease = False
            if step is None:
                return await self.lead(flight)
        except BaseException:
            self._left_as_leader(flight)
            raise
        finally:
            flight.leave(self)
        if isinstance(step, Ending):
            self.engine.end(flight, step)
            return await self._go_alone()
        self.engine.end(flight, Ending.AGAIN)
        return step

    def _left_as_leader(self, flight: Flight) -> None:
        work_goes_on = flight.on_abandoned is not None
        if work_goes_on or self._seeks_lease:
            self.engine.give_up_on(flight)
        if not work_goes_on:
            self.engine.end(flight, Ending.AGAIN)

    async def _take_over(self, flight: Flight) -> int:
        """Call anew in place of a call that somebody gave up on. Later requests join this one."""
        for stalled in flight.takes_over:
            if stalled.is_empty:
                self.engine.cancel_stalled(stalled)
        with self.engine.faults:
            await self.engine.store.kv_set(marker("stalled", flight.key), b"", 1)
        return _ANY_HOLDER

    async def _win_lease(self, flight: Flight, deadline: float, outranks: int) -> T | Ending | None:
        """Returns None once this caller is to compute, or the answer if another process delivers it first.

        The lease is taken from a holder whose stamp is below `outranks`.
        """
        engine, began, pause = self.engine, time.monotonic(), 0.0
        try:
            while True:
                claim = await self._claim(flight, outranks)
                if self.solitary:
                    return None if flight.leased else Ending.ALONE
                if pause:
                    self.outcome.waited = time.monotonic() - began
                if claim is Claim.VACANT and self.fills_own_key:
                    return None
                # Look again even after winning, because the last holder may have finished just before.
                if not self.cache_request.refresh and (served := await self.find(again=True)) is not None:
                    self.outcome.result = Result.SHARED if pause else self.outcome.result
                    return served
                if flight.leased:
                    return None
                if self.outcome.background:
                    return Ending.ALONE
                if time.monotonic() > deadline:
                    engine.give_up_on(flight)
                    return Ending.ALONE
                if not pause:
                    outranks = max(outranks, await self._holders_to_outrank(flight))
                    await engine.store.kv_set(marker("wanted", flight.key), b"1", self.cache_request.patience)
                pause = min(max(pause * 1.5, _FIRST_POLL), _SLOWEST_POLL)
                await engine.runtime.sleep(pause)
        except StoreError as error:
            engine.faults.note(error)
            self.outcome.reason = Reason.STORE_ERROR
            return None

    async def _claim(self, flight: Flight, outranks: int) -> Claim:
        try:
            claim = await self.engine.store.claim(flight.lease, self.engine.settings.lease_seconds, outranks)
        except BaseException as error:
            # The claim of a caller who left may still land, and must then be given up.
            flight.leased = not isinstance(error, StoreError)
            raise
        flight.leased = bool(claim)
        return claim

    async def _holders_to_outrank(self, flight: Flight) -> int:
        """A holder is not worth waiting for if it may hang, or if it began before an invalidation."""
        store, counter = self.engine.store, flight.ledger.counter
        if await store.kv_get(marker("stalled", flight.key)):
            return await self._take_over(flight)
        names = [name for name, limit in flight.marker_limits().items() if limit == counter]
        return min(max((await store.markers(names)).values.values(), default=0), counter)

    def revalidate(self) -> None:
        """Refresh the entry in the background, unless someone already does."""
        engine, ledger = self.engine, self.lookup.ledger
        if ledger is None or self.lookup.key in engine.flights.joinable:
            return
        refresher = self.background_copy()
        refresher.lookup = self.lookup
        flight = Flight(refresher.cache_request, self.lookup, ledger, engine.runtime)
        if engine.flights.join(flight) is flight:
            engine.runtime.spawn(refresher._refresh(flight))

    async def _refresh(self, flight: Flight) -> None:
        # It registers as a waiter, or the refresh would be cancelled for having no readers.
        flight.enter(self)
        led = False
        try:
            if await self._win_lease(flight, 0, 0) is None and flight.leased:
                self.refreshed(await self.lead(flight))
                led = True
        finally:
            if not led:
                self.engine.end(flight, Ending.AGAIN)
