"""A store inside one process, with least-recently-used eviction. Replay runs on it."""

import secrets
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Mapping
from heapq import heapify, heappop, heappush, nsmallest

from askonce.core.entry import Entry, encode_head
from askonce.core.ledger import Change, Ledger, Markers
from askonce.settings.base import MEGABYTE
from askonce.settings.store import StoreSettings
from askonce.stores.base import Fill, Lease, Page
from askonce.stores.memory_ledger import Expiring, MemoryLedger

_PAGE = 500


def weight(entry: Entry) -> int:
    return len(encode_head(entry.head)) + len(entry.payload)


class MemoryStore:
    """For one thread or one event loop: no method ever suspends, which makes each of them atomic."""

    def __init__(self, settings: StoreSettings, now: Callable[[], float] = time.time) -> None:
        self._settings = settings
        self._now = now
        self._limit = int(settings.disk_mb * MEGABYTE)
        self._ledger = MemoryLedger(secrets.token_hex(8))
        self._entries: OrderedDict[str, tuple[Entry, int]] = OrderedDict()
        self._owned: dict[str, OrderedDict[str, None]] = {}
        """The keys of each owner who has a quota, least recently used first."""
        self._owned_bytes: Counter[str] = Counter()
        self._deadlines: list[tuple[float, str]] = []
        self._leases: dict[str, tuple[Lease, float]] = {}
        self._records: Expiring[bytes] = Expiring(now)
        self._groups: dict[str, Expiring[bytes]] = {}
        self._counters: Expiring[int] = Expiring(now)
        self._evictions = 0
        self.bytes = 0

    async def ledger(self) -> Ledger:
        return self._ledger.current

    async def markers(self, names: Collection[str]) -> Markers:
        return self._ledger.markers(names)

    async def record(self, change: Change) -> Ledger | None:
        return self._ledger.record(change, self._now())

    async def prune(self, before: float) -> None:
        self._ledger.prune(before)

    async def get(self, keys: Collection[str]) -> dict[str, Entry]:
        return {key: self._entries[key][0] for key in keys if key in self._entries}

    async def put(self, entries: Collection[Entry], lease: Lease | None = None) -> bool:
        if lease is not None:
            if lease.key in self._leases and not self._holds(lease):
                return False
            self._leases.pop(lease.key, None)
        sized = [(entry, weight(entry), self._settings.quota(entry.head.owner)) for entry in entries]
        if any(size > self._limit or (quota is not None and size > quota) for _, size, quota in sized):
            return False
        for entry, size, quota in sized:
            self._add(entry, size, quota)
        return True

    def _add(self, entry: Entry, size: int, quota: int | None) -> None:
        key, owner = entry.head.key, entry.head.owner
        self._drop(key)
        if quota is not None:
            while self._owned_bytes[owner] + size > quota:
                self._evict(next(iter(self._owned[owner])))
        while self.bytes + size > self._limit:
            self._evict(next(iter(self._entries)))
        if quota is not None:
            self._owned.setdefault(owner, OrderedDict())[key] = None
            self._owned_bytes[owner] += size
        self._entries[key] = entry, size
        self.bytes += size
        heappush(self._deadlines, (entry.head.keep_until, key))
        if len(self._deadlines) > 2 * len(self._entries) + _PAGE:
            self._deadlines = [(kept.head.keep_until, name) for name, (kept, _) in self._entries.items()]
            heapify(self._deadlines)

    def _evict(self, key: str) -> None:
        self._drop(key)
        self._evictions += 1

    def _drop(self, key: str) -> None:
        if (found := self._entries.pop(key, None)) is None:
            return
        entry, size = found
        self.bytes -= size
        if (owner := entry.head.owner) in self._owned:
            del self._owned[owner][key]
            self._owned_bytes[owner] -= size
            if not self._owned[owner]:
                del self._owned[owner], self._owned_bytes[owner]

    def touch(self, key: str) -> None:
        if (found := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
            if self._owned and (owned := self._owned.get(found[0].head.owner)):
                owned.move_to_end(key)

    async def erase(self, keys: Collection[str]) -> None:
        for key in keys:
            self._drop(key)

    async def scan(self, cursor: str = "") -> Page:
        keys = nsmallest(_PAGE, (key for key in self._entries if key > cursor))
        return Page({key: self._entries[key][0].head for key in keys}, keys[-1] if len(keys) == _PAGE else "")

    def _holds(self, lease: Lease) -> bool:
        return lease.key in self._leases and self._leases[lease.key][0].token == lease.token

    async def claim(self, lease: Lease, seconds: float, outranks: int = 0) -> bool:
        now = self._now()
        held = self._leases.get(lease.key)
        if held is not None and held[1] > now and held[0].stamp >= outranks:
            return False
        self._leases[lease.key] = lease, now + seconds
        return True

    async def renew(self, leases: Collection[Lease], seconds: float) -> None:
        for lease in filter(self._holds, leases):
            self._leases[lease.key] = lease, self._now() + seconds

    async def release(self, lease: Lease) -> None:
        if self._holds(lease):
            del self._leases[lease.key]

    async def recall(self, name: str) -> bytes | None:
        return self._records.get(name)

    async def recall_all(self, group: str) -> dict[str, bytes]:
        return self._groups[group].living() if group in self._groups else {}

    async def remember(self, name: str, value: bytes, seconds: float, member: str = "") -> None:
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
            if key in self._entries and self._entries[key][0].head.keep_until <= now:
                self._drop(key)

    async def scrub(self) -> None:
        """Nothing is on disk."""

    async def fill(self) -> Fill:
        return Fill(len(self._entries), self.bytes, self._evictions)

    async def close(self) -> None:
        """Nothing is open."""
