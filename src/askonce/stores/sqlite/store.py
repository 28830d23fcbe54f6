"""The store interface on SQLite, shared by every process that opens the same data folder."""

import math
import shutil
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from askonce.core.entry import Entry
from askonce.core.errors import StoreError
from askonce.core.invalidation import Change, Ledger, Markers
from askonce.runtime.base import LARGE_BYTES, Runtime
from askonce.settings.base import MEGABYTE
from askonce.settings.store import StoreLimits, StoreSettings
from askonce.stores import base
from askonce.stores.base import Candidate, CandidateFilter, Claim, Lease, Page, StoreUsage, WordsOf
from askonce.stores.checksum import seal
from askonce.stores.hits import PendingHits
from askonce.stores.limits import EntryLimits
from askonce.stores.sqlite import entries as rows
from askonce.stores.sqlite import index, records, schema
from askonce.stores.sqlite.clock import SteadyClock
from askonce.stores.sqlite.files import Busy, DatabaseFiles, DiskFull, SqliteConnection, log, verify
from askonce.stores.sqlite.ledger import (
    apply_change,
    discard_if_spent,
    position_of,
    prune_some,
    read_ledger,
    read_markers,
    renew_if_behind,
)
from askonce.stores.sqlite.reserve import LEFT_FOR_OTHERS
from askonce.stores.sqlite.writer import Writer

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_BATCH = 250
"""The most rows in one transaction of routine work, since requests cannot write while it runs."""
_LONG_LOG_PAGES = 2000
_WRITERS = 256
"""Each process fills only this fraction of the free room before it measures again."""
_CLOCK_NOTE_SECONDS = 10


class SqliteStore:
    shared = False

    def __init__(self, folder: Path, settings: StoreSettings, runtime: Runtime) -> None:
        self._runtime = runtime
        self._limits = EntryLimits(self, settings)
        self._files = DatabaseFiles(folder / f"{settings.namespace or 'default'}.sqlite3", self._prepare)
        self._quick = SqliteConnection(self._files, wait=0, durable=False)
        # An acknowledged invalidation must outlast a power cut; a lost entry is only a miss.
        self._durable = SqliteConnection(self._files, wait=3, durable=True)
        self._routine = SqliteConnection(self._files, wait=0.1, durable=False)
        self._searching = SqliteConnection(self._files, wait=1, durable=False)
        self._bulky = SqliteConnection(self._files, wait=1, durable=False, cache_mb=1)
        self._connections = (self._bulky, self._searching, self._routine, self._durable, self._quick)
        self._writer = Writer(self._quick, runtime)
        self._clock = SteadyClock()
        self._clock_noted = -float("inf")
        self._seen: tuple[bytes | bytearray, Ledger] = b"", Ledger("", 0)
        self._hits = PendingHits(runtime.now)
        self.touch = self._hits.add
        self._evictions = 0
        self._unmeasured_room = 0
        self._disk_room: int | None = None
        """While the disk is full, the size to which the store keeps in place of its limit."""
        self._carried_over: Change | None = None
        """The floors and labels of a file that was discarded, until the new one has them."""

    @property
    def limits(self) -> StoreLimits:
        return self._limits.current

    async def read_limits(self) -> StoreLimits:
        return await self._limits.refresh()

    @property
    def _capacity(self) -> int:
        return min(self.limits.capacity, self.limits.capacity if self._disk_room is None else self._disk_room)

    def _prepare(self, db: sqlite3.Connection, path: Path) -> None:
        schema.prepare(db, path)
        if renew_if_behind(db, self._files.reached):
            self._files.signal_change()
            log.error("%s has lost its last changes: all entries were invalidated", path)
        if self._clock.resume(db, self._runtime.now()):
            self._files.signal_change()
            log.warning("the clock went back, so the age of entries is unknown: all were invalidated")

    async def verify(self) -> None:
        await self._runtime.offload(lambda: verify(self._durable))
        with suppress(StoreError):
            await self._limits.refresh()
            self._files.reserve.refill()

    async def _read(self, work: Work[T]) -> T:
        """Readers meet a lock only while the file is being created or recovered."""
        deadline = time.monotonic() + base.STORE_TIMEOUT
        while True:
            try:
                return self._quick.run(work)
            except Busy:
                if time.monotonic() > deadline:
                    raise
                await self._runtime.sleep(0.002)

    async def _write(self, work: Work[T], size: int = 0) -> T:
        write = self._writer.write if size <= LARGE_BYTES else partial(self._in_thread, writes=True)
        try:
            return await write(work)
        except DiskFull:
            await self._runtime.offload(self._shrink_to_fit_disk)
            return await write(work)

    async def _in_thread(self, work: Work[T], writes: bool = False) -> T:
        """Large entries are read and written on a connection of their own, while other requests go on."""

        def run() -> T:
            self._bulky.follow()
            return self._bulky.transact(work) if writes else self._bulky.run(work)

        return await self._runtime.offload(run)

    async def ledger(self) -> Ledger:
        return self.known_ledger() or await self._reread_ledger()

    def known_ledger(self) -> Ledger | None:
        signal, ledger = self._seen
        return ledger if signal == self._files.signal[:] else None

    async def _reread_ledger(self) -> Ledger:
        # The signal is read first, so that a change or a new file that comes after it is noticed next time.
        signal = self._files.signal[:]
        self._quick.follow()
        ledger, (_, known) = await self._read(read_ledger), self._seen
        if known.epoch not in ("", ledger.epoch):
            log.warning("%s was replaced: revision floors and version labels are lost", self._files.database)
        seen = self._seen = signal, known if ledger == known else ledger
        return seen[1]

    async def markers(self, names: Collection[str]) -> Markers:
        return await self._read(lambda db: read_markers(db, names))

    def _change_ledger(self, work: Work[T]) -> T:
        self._durable.follow()
        try:
            result = self._durable.transact(work)
        except DiskFull:
            self._shrink_to_fit_disk()
            result = self._durable.transact(work)
        if self._durable.follow():
            raise StoreError(f"{self._files.database} was replaced during the write")
        if isinstance(result, Ledger):
            self._files.reached = position_of(result)
        if result:
            self._files.signal_change()
        return result

    async def record(self, change: Change, confirm: bool = True) -> Ledger | None:
        apply = partial(apply_change, change=change, now=self._runtime.now())
        return await self._runtime.offload(lambda: self._change_ledger(apply))

    async def prune(self, before: float) -> None:
        prune = partial(prune_some, before=before, most=base.MOST_MARKERS, now=self._runtime.now())
        while await self._runtime.offload(lambda: self._change_ledger(prune)):
            await self._runtime.sleep(0.01)

    async def get(self, keys: Collection[str]) -> dict[str, Entry]:
        now = self._runtime.now()

        def read(db: sqlite3.Connection, largest: float = LARGE_BYTES) -> dict[str, Entry] | None:
            return rows.read_entries(db, keys, now, self._clock.drift(now), largest)

        if (found := await self._read(read)) is None:
            found = await self._in_thread(partial(read, largest=math.inf))
        return found or {}

    async def put(self, entries: Collection[Entry], lease: Lease | None = None) -> bool:
        if not self._limits.is_known:
            await self._limits.refresh()
        sealed = {entry.meta.key: (entry, seal(entry)) for entry in entries}
        sized = [(entry, meta, len(meta) + len(entry.payload)) for entry, meta in sealed.values()]

        def put(db: sqlite3.Connection) -> bool:
            if lease is not None and not records.release(db, lease):
                return False
            if any(size > self.limits.room(entry.meta.owner) for entry, _, size in sized):
                return False
            rows.erase_entries(db, sealed)
            for entry, meta, size in sized:
                self._make_room(db, entry.meta.owner, size)
                # An entry that began after "now" was dated before the clock went back.
                drift = self._clock.drift(max(self._runtime.now(), entry.meta.started))
                rows.insert_entry(db, entry, meta, drift)
                self._files.reserve.expect_row(size)
            return True

        return await self._write(put, sum([size for _, _, size in sized]))

    def _make_room(self, db: sqlite3.Connection, owner: str, size: int) -> None:
        quota = self.limits.quota(owner) if size else None
        while quota is not None and rows.owner_bytes(db, owner) + size > quota and self._evict(db, owner):
            pass
        self._unmeasured_room -= size
        if self._unmeasured_room > 0 and size:
            return
        # The work is bounded, so that a lowered limit is reached by the routine work and not by one request.
        for _ in range(_BATCH + size // 256):
            room = self._capacity - rows.bytes_in_use(db) - size
            if room >= 0 or not self._evict(db, None):
                self._unmeasured_room = room // _WRITERS
                break

    def _evict(self, db: sqlite3.Connection, owner: str | None) -> bool:
        self._write_hits(db)
        if rows.erase_expired(db, self._runtime.now(), 1):
            return True
        evicted = rows.evict_one(db, owner)
        self._evictions += evicted
        return evicted

    def _shrink_to_fit_disk(self) -> None:
        """From now on entries replace each other within the file, where some pages stay free for markers."""
        with self._routine.lock:
            room = self._routine.run(self._measure_disk_room)
            if self._disk_room is None and room < self.limits.capacity:
                log.warning("the disk that holds %s is full: old entries make room", self._files.database)
            self._disk_room, self._unmeasured_room = room, 0
            # Each transaction evicts only one entry, since the write-ahead log has little room.
            while self._routine.run(rows.bytes_in_use) > room:
                if not self._routine.transact(lambda db: self._evict(db, None)):
                    break

    def _measure_disk_room(self, db: sqlite3.Connection) -> int:
        allocated, free = rows.bytes_allocated(db), shutil.disk_usage(self._files.database).free
        kept_free = min(max(allocated // 16, MEGABYTE // 16), 4 * MEGABYTE)
        return max(allocated - kept_free, 0) + max(free - 2 * LEFT_FOR_OTHERS - kept_free, 0)

    def _write_hits(self, db: sqlite3.Connection) -> bool:
        if counts := self._hits.take(_BATCH):
            rows.add_hits(db, counts, self._runtime.now())
        return bool(counts)

    async def _write_all_hits(self) -> None:
        self._hits.make_all_due()
        with suppress(StoreError):
            while counts := self._hits.take(_BATCH):
                await self._write(partial(rows.add_hits, counts=counts, now=self._runtime.now()))

    async def erase(self, keys: Collection[str], seen: Page | None = None) -> None:
        try:
            await self._writer.write(lambda db: rows.erase_entries(db, keys, seen))
        except DiskFull:
            for key in keys:
                await self._write(partial(rows.erase_entries, keys=[key], seen=seen))

    async def scan(self, cursor: str = "") -> Page:
        return await self._read(lambda db: rows.scan_entries(db, cursor))

    async def candidates(self, wanted: CandidateFilter, cursor: str) -> tuple[list[Candidate], str]:
        def find() -> tuple[list[Candidate], str]:
            self._searching.follow()
            return self._searching.run(lambda db: index.find_candidates(db, wanted, cursor))

        if not cursor:
            await self._write_all_hits()
        return await self._runtime.offload(find)

    async def unindexed(self) -> bool:
        return await self._read(index.has_unindexed)

    async def index_some(self, words_of: WordsOf) -> bool:
        if not self._limits.is_known:
            await self._limits.refresh()
        unindexed = await self._in_thread(index.read_unindexed)
        hashed = [
            (each, index.hash_terms(each.entry, await words_of(each.entry) if each.entry else ()))
            for each in unindexed
        ]

        def write(db: sqlite3.Connection) -> None:
            index.write_terms(db, hashed)
            self._make_room(db, "", 0)

        if hashed:
            await self._write(write)
        return bool(hashed)

    async def claim(self, lease: Lease, seconds: float, outranks: int = 0) -> Claim:
        return await self._write(lambda db: records.claim(db, lease, self._runtime.now(), seconds, outranks))

    async def renew(self, leases: Collection[Lease], seconds: float) -> None:
        await self._write(lambda db: records.renew(db, leases, self._runtime.now() + seconds))

    async def release(self, lease: Lease) -> None:
        await self._write(lambda db: records.release(db, lease))

    async def kv_get(self, name: str) -> bytes | None:
        return (await self.kv_get_all(name)).get("")

    async def kv_get_all(self, group: str) -> dict[str, bytes]:
        return await self._read(lambda db: records.kv_get(db, group, self._runtime.now()))

    async def kv_set(self, name: str, value: bytes, seconds: float, member: str = "") -> None:
        await self._write(lambda db: records.kv_set(db, name, member, value, self._runtime.now() + seconds))

    async def count(self, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        return await self._write(lambda db: records.count(db, amounts, self._runtime.now(), seconds))

    async def tidy(self) -> None:
        try:
            await self._tidy()
        except DiskFull:
            self._carried_over = self._carried_over or await self._runtime.offload(
                lambda: discard_if_spent(self._files, self._runtime.now())
            )
            if self._carried_over is None:
                raise
            await self._tidy()

    async def _tidy(self) -> None:
        # A file that was deleted takes up its space for as long as any connection has it open.
        await self._runtime.offload(self._follow_files)
        if self._carried_over is not None:
            await self.record(self._carried_over)
            self._carried_over = None
        # This notices a change whose writer died before it could signal it.
        await self._reread_ledger()
        await self._limits.refresh()
        write, batch = self._writer.write, _BATCH
        while True:
            try:
                if not await write(partial(self._tidy_some, batch=batch)):
                    break
            except DiskFull:
                if batch == 1:
                    raise
                write, batch = self._write, 1
            await self._runtime.sleep(0.002 if batch > 1 else 0)
        await self._runtime.offload(self._shorten_log)

    def _follow_files(self) -> None:
        for connection in self._connections:
            connection.follow()

    def _tidy_some(self, db: sqlite3.Connection, batch: int) -> bool:
        """True if there may be more to do."""
        now, evictions = self._runtime.now(), self._evictions
        if abs(now - self._clock_noted) > _CLOCK_NOTE_SECONDS:
            self._clock.note(db, now)
            self._clock_noted = now
        more = max(rows.erase_expired(db, now, batch), records.expire(db, now, batch)) == batch
        more |= self._write_hits(db)
        if batch == 1:
            return more or (rows.bytes_in_use(db) > self._capacity and self._evict(db, None))
        self._make_room(db, "", 0)
        return more or self._evictions - evictions >= batch

    def _checkpoint(self, mode: str) -> int:
        """Returns the length of the log in pages."""
        self._routine.follow()
        return int(
            self._routine.run(lambda db: db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()[0][1])
        )

    def _shorten_log(self) -> None:
        # The first pass does the bulk without blocking writers, so the one that must block is brief.
        if self._checkpoint("PASSIVE") > _LONG_LOG_PAGES:
            self._checkpoint("RESTART")
        if self._disk_room is not None or not self._files.reserve.is_whole:
            self._routine.empty_log()
        if self._disk_room is not None:
            room = self._routine.run(self._measure_disk_room)
            self._disk_room = room if room < self.limits.capacity else None

    def _find_overdue(self) -> list[str]:
        now = self._runtime.now()
        self._routine.follow()
        return self._routine.run(lambda db: rows.find_overdue(db, now, self._clock.drift(now), _BATCH))

    async def scrub(self) -> None:
        while overdue := await self._runtime.offload(self._find_overdue):
            await self.erase(overdue)
        await self._runtime.offload(lambda: self._checkpoint("PASSIVE"))
        for _ in range(10):
            if await self._runtime.offload(self._routine.empty_log):
                return
            await self._runtime.sleep(0.05)
        raise Busy(f"{self._files.database} is too busy to empty its write-ahead log")

    async def usage(self) -> StoreUsage:
        def measure(db: sqlite3.Connection) -> StoreUsage:
            entries, size = db.execute("SELECT entries, bytes FROM totals").fetchone()
            # The first few entries fit into pages that an empty store has too.
            return StoreUsage(entries, max(size, rows.bytes_in_use(db)), self._evictions)

        return await self._read(measure)

    async def close(self) -> None:
        if not self._quick.follow():
            await self._write_all_hits()
        for connection in self._connections:
            connection.close()
