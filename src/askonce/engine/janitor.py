"""The engine's background work: keeping leases alive, and erasing what may no longer be served."""

import time
from collections.abc import Awaitable, Callable

import msgspec

from askonce.core.invalidation import survives
from askonce.core.versions import reclaimed
from askonce.engine.engine import Engine
from askonce.engine.faults import log
from askonce.engine.writer import marker_life
from askonce.runtime.base import Signal
from askonce.stores.clock import CLOCK_TOLERANCE
from askonce.stores.search import EntrySearch

_SWEEPS_PER_PROMISE = 3
_LOCAL_BATCH = 200
_FIRST_PAUSE = 2
_STOP_SECONDS = 2
_LONGEST_IN_STEP = 1

Chore = Callable[[], Awaitable[None]]


class Janitor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stopped = engine.runtime.signal()
        self._ended: list[Signal] = []
        self._created = time.monotonic()
        self._clock_offset = engine.runtime.now() - self._created

    def start(self) -> None:
        # Each runs by itself, so that a long sweep cannot let a lease lapse.
        self.repeat(self.renew, min(self._engine.settings.lease_seconds / 3, 1))
        self.repeat(self.tidy, 1)
        self.repeat(self.sweep, self.sweep_seconds)

    def sweep_seconds(self) -> float:
        """How often to sweep, so that content is gone within the store's `erase_seconds`."""
        return self._engine.store.limits.erase_seconds / _SWEEPS_PER_PROMISE

    def keep_indexed(self, search: EntrySearch) -> None:
        async def index() -> None:
            if await self._engine.store.unindexed():
                async with self._engine.exclusively("index") as won:
                    if won:
                        await search.index(self._stopped)

        self.repeat(index, 1)

    def repeat(self, chore: Chore, seconds: float | Callable[[], float]) -> None:
        """Run a chore this often until the janitor stops. One that fails is tried again next time."""
        ended = self._engine.runtime.signal()
        self._ended.append(ended)
        self._engine.runtime.spawn(
            self._repeat(chore, seconds if callable(seconds) else lambda: seconds, ended)
        )

    async def stop(self) -> None:
        """Lets chores under way finish, so that none touches a closed store."""
        self._stopped.set()
        for ended in self._ended:
            await ended.wait(_STOP_SECONDS)

    async def _repeat(self, chore: Chore, seconds: Callable[[], float], ended: Signal) -> None:
        # The first run comes soon, so that a short-lived program does its share.
        pause = min(seconds(), _FIRST_PAUSE)
        try:
            while not await self._stopped.wait(pause):
                try:
                    with self._engine.faults:
                        await chore()
                except Exception:
                    log.exception("routine work failed")
                pause = self._pause(seconds())
        finally:
            ended.set()

    def _pause(self, period: float) -> float:
        """Frequent chores keep in step, since waking an idle process costs more than most of them do."""
        if period > _LONGEST_IN_STEP:
            return period
        return period * 1.5 - (time.monotonic() - self._created + period / 2) % period

    async def renew(self) -> None:
        engine = self._engine
        leases = [flight.lease for flight in list(engine.flights.running) if flight.leased]
        leases += list(engine.job_leases)
        if leases:
            await engine.store.renew(leases, engine.settings.lease_seconds)

    async def tidy(self) -> None:
        engine = self._engine
        offset = engine.runtime.now() - time.monotonic()
        if offset < self._clock_offset - CLOCK_TOLERANCE:
            # The clock went back, so copies look younger than they are. The store knows their real age.
            for copy in engine.copies.all():
                engine.copies.drop(copy.meta.key)
        self._clock_offset = offset
        # A store that is too full for these must still get to the work that frees space.
        with engine.faults:
            for credential_id in list(engine.credentials.unrecorded):
                await engine.credentials.refuse(credential_id)
        await engine.store.tidy()
        engine.invalidator.notice(await engine.store.ledger())

    async def sweep(self) -> None:
        """Each process sweeps its own copies; one of them sweeps the store."""
        await self._sweep_copies()
        async with self._engine.exclusively("sweep") as won:
            if won:
                await self._sweep_store()

    async def _sweep_copies(self) -> None:
        engine = self._engine
        copies = engine.copies.all()
        for start in range(0, len(copies), _LOCAL_BATCH):
            batch = copies[start : start + _LOCAL_BATCH]
            for copy in batch:
                if copy.meta.keep_until <= engine.runtime.now():
                    engine.copies.drop(copy.meta.key)
            await engine.reader.invalidated(batch, await engine.store.ledger())
            await engine.runtime.sleep(0)

    async def _sweep_store(self) -> None:
        engine = self._engine
        store, limits, now = engine.store, await engine.store.read_limits(), engine.runtime.now()
        notes = await engine.invalidator.amend(lambda notes: reclaimed(notes, now - limits.version_seconds))
        await store.prune(now - marker_life(notes.longest_life) - limits.marker_seconds)
        ledger = await store.ledger()
        # Each state of the ledger is swept twice, since a write that raced it may land behind the first pass.
        once, twice = (msgspec.msgpack.encode((ledger.epoch, ledger.counter, n)) for n in (1, 2))
        last = await store.kv_get("swept")
        if last != twice and await self._erase_dead():
            await store.kv_set("swept", twice if last == once else once, limits.marker_seconds)
        await store.scrub()

    async def _erase_dead(self) -> bool:
        """False if the janitor was stopped on the way."""
        store, cursor = self._engine.store, ""
        while not await self._stopped.wait(0.001):
            page = await store.scan(cursor)
            markers = await store.markers(
                {name for meta in page.metas.values() if meta for name in meta.marker_limits}
            )
            if dead := [key for key, meta in page.metas.items() if not meta or not survives(meta, markers)]:
                await store.erase(dead, page)
            if not (cursor := page.cursor):
                return True
        return False
