"""Putting answers that were computed elsewhere, or earlier, into a live store.

Such an answer may be older than any invalidation that the store has seen. So unless it carries a stamp of
this very store, it is checked as if it had been computed before them all.
"""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from askonce.core.entry import Entry, Head
from askonce.core.ledger import Change, Ledger, Markers, survives, within
from askonce.core.markers import marker
from askonce.core.notes import outlasting, read_notes
from askonce.engine.engine import Engine
from askonce.engine.filling import marker_life

BATCH = 200


class Fate(StrEnum):
    STORED = "stored"
    PRESENT = "already cached"
    DIFFERENT = "already cached with another answer"
    EXPIRED = "older than the TTL"
    INVALIDATED = "possibly older than an invalidation in this store"
    SNAPSHOT = "answered by a model snapshot that is not the current one"
    TOO_LARGE = "too large for the store or the tenant's quota"


class Parcel(Struct, frozen=True):
    entry: Entry
    """With the epoch, stamp and guards of the store in which it was computed, if any."""
    alias: str = ""
    snapshot: str = ""
    """The model that answered for `alias`, if it is known."""


def _is_floor(name: str) -> bool:
    """A floor's limit is a revision, which means the same in every store."""
    if name.startswith("in:"):
        _, length, rest = name.split(":", 2)
        name = rest[int(length) + 1 :]
    return name.startswith("floor:")


def _stamped(head: Head, epoch: str, stamp: int) -> Head:
    guards = {name: limit if _is_floor(name) else stamp for name, limit in head.guards.items()}
    return replace(head, epoch=epoch, stamp=stamp, guards=guards)


def is_uninvalidated(head: Head, ledger: Ledger, markers: Markers) -> bool:
    native = head.epoch == ledger.epoch and head.stamp <= ledger.counter
    return within(ledger.epoch, (head if native else _stamped(head, ledger.epoch, 0)).guards, markers)


class Depot:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.fates: Counter[str] = Counter()

    def uncounted(self) -> "Depot":
        """For further copies of an answer, which counts once however many ways there are to ask for it."""
        return Depot(self._engine)

    async def held(self, keys: Sequence[str]) -> dict[str, Entry]:
        """The fresh, valid entries among these."""
        store, now = self._engine.store, self._engine.runtime.now()
        found = await store.get(keys)
        markers = await store.markers({name for entry in found.values() for name in entry.head.guards})
        return {
            key: one
            for key, one in found.items()
            if one.head.fresh_until > now and survives(one.head, markers)
        }

    async def deposit(
        self, parcels: Sequence[Parcel], replacing: frozenset[str] = frozenset()
    ) -> list[Entry]:
        """Returns what was stored. `replacing` are keys whose present answer gives way. Raises StoreError."""
        engine, store = self._engine, self._engine.store
        # Read before the check: whatever is invalidated from here on is above this stamp.
        ledger = await store.ledger()
        markers = await store.markers({name for parcel in parcels for name in parcel.entry.head.guards})
        taken = (await self.held([parcel.entry.head.key for parcel in parcels])).keys() - replacing
        entries = []
        for parcel in parcels:
            head = parcel.entry.head
            if head.key in taken:
                self.fates[Fate.PRESENT] += 1
            elif not is_uninvalidated(head, ledger, markers):
                self.fates[Fate.INVALIDATED] += 1
            elif head.keep_until <= engine.runtime.now():
                self.fates[Fate.EXPIRED] += 1
            elif not await self._is_watched(parcel):
                self.fates[Fate.SNAPSHOT] += 1
            else:
                taken.add(head.key)
                entries.append(Entry(_stamped(head, ledger.epoch, ledger.counter), parcel.entry.payload))
        await self._prepare(entries, ledger, replacing)
        if entries and not await store.put(entries):
            fitting = [entry for entry in entries if await store.put([entry])]
            self.fates[Fate.TOO_LARGE] += len(entries) - len(fitting)
            entries = fitting
        self.fates[Fate.STORED] += len(entries)
        return entries

    async def _is_watched(self, parcel: Parcel) -> bool:
        """The store must know the snapshot, to retire it later; and an old one must not retire today's."""
        if not parcel.snapshot:
            return True
        ledger = await self._engine.store.ledger()
        if known := read_notes(ledger.notes).snapshots.get(parcel.alias):
            return parcel.snapshot in known and known[parcel.snapshot].retired is None
        await self._engine.books.sight(parcel.alias, parcel.snapshot, ledger)
        return True

    async def _prepare(self, entries: list[Entry], ledger: Ledger, replacing: frozenset[str]) -> None:
        books = self._engine.books
        life = max((entry.head.keep_until - entry.head.started for entry in entries), default=0)
        if life > marker_life(read_notes(ledger.notes).longest_life):
            await books.amend(lambda notes: outlasting(notes, life))
        # Running gateways would go on serving their own copies of what is replaced.
        heads = {marker("replaced", one.head.key): one.head for one in entries if one.head.key in replacing}
        if heads:
            counter = (await books.record(Change(marks=tuple(heads)))).counter
            for name, head in heads.items():
                head.guards[name] = counter
