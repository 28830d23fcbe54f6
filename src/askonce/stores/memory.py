"""A store inside one process, with least-recently-used eviction. Replay runs on it."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Mapping
from heapq import heapify, heappop, heappush, nsmallest
from itertools import starmap
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from askonce.core.entry import Entry, EntryMeta, decode_meta, encode_meta
from askonce.core.invalidation import EVERYTHING, Change, Ledger, Markers
from askonce.settings.store import StoreLimits, StoreSettings
from askonce.stores import base
from askonce.stores.base import Candidate, CandidateFilter, Claim, Lease, Page, StoreUsage, WordsOf, new_epoch

T = TypeVar("T")


class _Marker(NamedTuple):
    value: int
    raised_at: float
    counter: int
    is_floor: bool


class MemoryLedger:
    def __init__(self, epoch: str) -> None:
        self.current = Ledger(epoch, 0)
        self._markers: dict[str, _Marker] = {}

    def markers(self, names: Collection[str]) -> Markers:
        known = self._markers
        return Markers(self.current.epoch, {name: known[name].value for name in names if name in known})

    def record(self, change: Change, now: float) -> Ledger | None:
        if change.notes is not None and change.replaces != self.current.notes:
            return None
        counter = self.current.counter + 1
        for name in change.marks:
            self._markers[name] = _Marker(counter, now, counter, is_floor=False)
        for name, floor in change.floors.items():
            earlier = self._markers[name].value if name in self._markers else floor
            self._markers[name] = _Marker(max(earlier, floor), now, counter, is_floor=True)
        notes = self.current.notes if change.notes is None else change.notes
        self.current = Ledger(self.current.epoch, counter, notes)
        return self.current

    def prune(self, before: float) -> None:
        others = {name: marker for name, marker in self._markers.items() if name != EVERYTHING}
        dropped = {name for name, marker in others.items() if marker.raised_at < before}
        marks = [name for name, marker in others.items() if not marker.is_floor and name not in dropped]
        excess = max(0, len(others) - len(dropped) - base.MOST_MARKERS)
        dropped.update(sorted(marks, key=lambda name: others[name].counter)[:excess])
        if dropped:
            last = max(self._markers.pop(name).counter for name in dropped)
            last = max(last, self.markers([EVERYTHING]).values.get(EVERYTHING, 0))
            self._markers[EVERYTHING] = _Marker(last, before, last, is_floor=False)
            self.current = Ledger(self.current.epoch, self.current.counter + 1, self.current.notes)


class Expiring(Generic[T]):
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._items: dict[str, tuple[T, float]] = {}
        self._sweep_at = 64

    def get(self, name: str) -> T | None:
        item = self._items.get(name)
        return item[0] if item is not None and item[1] > self._now() else None

    def living(self) -> dict[str, T]:
        now = self._now()
        return {name: value for name, (value, until) in self._items.items() if until > now}

    def set(self, name: str, value: T, seconds: float, extend: bool = True) -> None:
        now = self._now()
        until = self._items[name][1] if not extend and self.get(name) is not None else now + seconds
        self._items[name] = value, until
        if len(self._items) > self._sweep_at:
            self._items = {name: item for name, item in self._items.items() if item[1] > now}
            self._sweep_at = 2 * len(self._items) + 64


_PAGE = 500


class _PackedEntry(Struct, frozen=True, gc=False):
    """The metadata is kept encoded, which takes a fifth of the memory."""

    meta: bytes
    payload: bytes
    size: int
    owner: str
    keep_until: float


def _pack(entry: Entry) -> _PackedEntry:
    meta, encoded = entry.meta, encode_meta(entry.meta)
    return _PackedEntry(
        encoded, entry.payload, len(encoded) + len(entry.payload), meta.owner, meta.keep_until
    )


class MemoryStore:
    """For one thread or one event loop: no method ever suspends, which makes each of them atomic."""

    shared = False

    def __init__(self, settings: StoreSettings, now: Callable[[], float] = time.time) -> None:
        self.limits = StoreLimits(**settings.stated_limits)
        self._now = now
        self._limit = self.limits.capacity
        self._ledger = MemoryLedger(new_epoch())
        self._entries: OrderedDict[str, _PackedEntry] = OrderedDict()
        self._owned: dict[str, OrderedDict[str, None]] = {}
        """The keys of each owner who has a quota, least recently used first."""
        self._owned_bytes: Counter[str] = Counter()
        self._deadlines: list[tuple[float, str]] = []
        self._leases: dict[str, tuple[Lease, float]] = {}
        self._records: Expiring[bytes] = Expiring(now)
        self._groups: dict[str, Expiring[bytes]] = {}
        self._counters: Expiring[int] = Expiring(now)
        self._hits: Counter[str] = Counter()
        self._evictions = 0
        self._has_quotas = bool(self.limits.tenant_mb or self.limits.tenants_mb)
        self.bytes = self.added = self.added_bytes = 0

    @property
    def entries(self) -> int:
        return len(self._entries)

    async def read_limits(self) -> StoreLimits:
        return self.limits

    async def verify(self) -> None:
        """Any settings work."""

    async def ledger(self) -> Ledger:
        return self._ledger.current

    def known_ledger(self) -> Ledger:
        return self._ledger.current

    async def markers(self, names: Collection[str]) -> Markers:
        return self._ledger.markers(names)

    async def record(self, change: Change, confirm: bool = True) -> Ledger | None:
        return self._ledger.record(change, self._now())

    async def prune(self, before: float) -> None:
        self._ledger.prune(before)

    async def get(self, keys: Collection[str]) -> dict[str, Entry]:
        return {key: entry for key in keys if (entry := self._read(key)) is not None}

    def _read(self, key: str) -> Entry | None:
        kept = self._entries.get(key)
        return None if kept is None else Entry(decode_meta(kept.meta), kept.payload)

    async def put(self, entries: Collection[Entry], lease: Lease | None = None) -> bool:
        if lease is not None:
            if not self._holds(lease):
                return False
            del self._leases[lease.key]
        packed = {entry.meta.key: _pack(entry) for entry in entries}
        return all(map(self._fits, packed.values())) and all(starmap(self._add, packed.items()))

    def _quota(self, owner: str) -> int | None:
        return self.limits.quota(owner) if self._has_quotas else None

    def _fits(self, kept: _PackedEntry) -> bool:
        quota = self._quota(kept.owner)
        return kept.size <= self._limit and (quota is None or kept.size <= quota)

    def _add(self, key: str, kept: _PackedEntry) -> bool:
        owner, size, quota = kept.owner, kept.size, self._quota(kept.owner)
        if key in self._entries:
            self._drop(key)
        while quota is not None and self._owned_bytes[owner] + size > quota:
            self._evict(next(iter(self._owned[owner])))
        while self.bytes + size > self._limit:
            self._evict(next(iter(self._entries)))
        if quota is not None:
            self._owned.setdefault(owner, OrderedDict())[key] = None
            self._owned_bytes[owner] += size
        self._entries[key] = kept
        self.bytes += size
        self.added += 1
        self.added_bytes += size
        heappush(self._deadlines, (kept.keep_until, key))
        if len(self._deadlines) > 2 * len(self._entries) + _PAGE:
            self._deadlines = [(other.keep_until, name) for name, other in self._entries.items()]
            heapify(self._deadlines)
        return True

    def _evict(self, key: str) -> None:
        self._drop(key)
        self._evictions += 1

    def _drop(self, key: str) -> None:
        if (found := self._entries.pop(key, None)) is None:
            return
        owner, size = found.owner, found.size
        self.bytes -= size
        self._hits.pop(key, None)
        if owner in self._owned:
            del self._owned[owner][key]
            self._owned_bytes[owner] -= size
            if not self._owned[owner]:
                del self._owned[owner], self._owned_bytes[owner]

    def touch(self, key: str) -> None:
        if (found := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
            self._hits[key] += 1
            if self._owned and (owned := self._owned.get(found.owner)):
                owned.move_to_end(key)

    async def erase(self, keys: Collection[str], seen: Page | None = None) -> None:
        for key in keys:
            if seen is None or ((entry := self._read(key)) is not None and entry.meta == seen.metas[key]):
                self._drop(key)

    async def scan(self, cursor: str = "") -> Page:
        keys = nsmallest(_PAGE, (key for key in self._entries if key > cursor))
        return Page(
            {key: decode_meta(self._entries[key].meta) for key in keys},
            keys[-1] if len(keys) == _PAGE else "",
        )

    async def candidates(self, wanted: CandidateFilter, cursor: str) -> tuple[list[Candidate], str]:
        def rank(meta: EntryMeta) -> tuple[int, float, str]:
            return self._hits[meta.key] * wanted.by_hits, meta.started, meta.key

        metas = [
            decode_meta(kept.meta) for key, kept in self._entries.items() if key.startswith(wanted.key_prefix)
        ]
        if cursor:
            hits, started, key = cursor.split(" ", 2)
            metas = [meta for meta in metas if rank(meta) < (int(hits), float(started), key)]
        metas.sort(key=rank, reverse=True)
        return [Candidate(meta, self._hits[meta.key], " ".join(map(str, rank(meta)))) for meta in metas], ""

    async def unindexed(self) -> bool:
        return False

    async def index_some(self, words_of: WordsOf) -> bool:
        return False

    def _holds(self, lease: Lease) -> bool:
        return lease.key in self._leases and self._leases[lease.key][0].token == lease.token

    async def claim(self, lease: Lease, seconds: float, outranks: int = 0) -> Claim:
        now = self._now()
        held = self._leases.get(lease.key)
        if held is not None and held[1] > now and held[0].stamp >= outranks:
            return Claim.LOST
        self._leases[lease.key] = lease, now + seconds
        return Claim.WON if lease.key in self._entries else Claim.VACANT

    async def renew(self, leases: Collection[Lease], seconds: float) -> None:
        for lease in filter(self._holds, leases):
            self._leases[lease.key] = lease, self._now() + seconds

    async def release(self, lease: Lease) -> None:
        if self._holds(lease):
            del self._leases[lease.key]

    async def kv_get(self, name: str) -> bytes | None:
        return self._records.get(name)

    async def kv_get_all(self, group: str) -> dict[str, bytes]:
        return self._groups[group].living() if group in self._groups else {}

    async def kv_set(self, name: str, value: bytes, seconds: float, member: str = "") -> None:
        if member:
            self._groups.setdefault(name, Expiring(self._now)).set(member, value, seconds)
        else:
            self._records.set(name, value, seconds)

    async def count(self, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        totals = {name: (self._counters.get(name) or 0) + amount for name, amount in amounts.items()}
        for name, total in totals.items():
            self._counters.set(name, total, seconds, extend=False)
        return totals

    async def tidy(self) -> None:
        now = self._now()
        while self._deadlines and self._deadlines[0][0] <= now:
            key = heappop(self._deadlines)[1]
            if key in self._entries and self._entries[key].keep_until <= now:
                self._drop(key)

    async def scrub(self) -> None:
        """Nothing is on disk."""

    async def usage(self) -> StoreUsage:
        return StoreUsage(len(self._entries), self.bytes, self._evictions)

    async def close(self) -> None:
        """Nothing is open."""
