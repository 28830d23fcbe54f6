"""The archive: every question that the tier has learned, with its answer, searchable by similarity.

The records lie in a `RecordStore`, on SQLite or Redis, where all processes share them. Each process searches
its own `LocalView` of them. This module joins the two, and decides what is evicted and erased.
"""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from askonce.answers.comparison import Agreement, compare
from askonce.core.errors import StoreError
from askonce.semantic.archive.index import as_rows, distances
from askonce.semantic.archive.records import BATCH, ArchiveLimits, Pulse, Record, RecordMarkers, RecordStore
from askonce.semantic.archive.view import LocalView

_UPGRADE_SECONDS = 3.0
"""How long a start spends on the records of the first release, which the judge needs for its first fit."""
_STEP_SECONDS = 0.02
_WORDINGS_SEARCHED = 1000
_CLOSE_WORDINGS = 48
_RELATED = 0.5
"""A question this close to that of a bad answer is erased with it, however its own answer is worded."""


class Archive:
    """Safe to share between threads. Calls block, and raise StoreError."""

    def __init__(self, store: RecordStore) -> None:
        self.store = store
        self.limits: ArchiveLimits | None = None
        """Nothing is evicted until these are known, since they may have been set by another process."""
        self._view = LocalView(store)
        self._used_lock = threading.Lock()
        self._used: set[int] = set()
        self._upgrading = True
        self._unscrubbed = False

    def load(self) -> None:
        """Begin to load the large scopes. Until one is loaded, only its newest page is searched.

        What takes too long, or fails, is left to `tidy`.
        """
        until = time.monotonic() + _UPGRADE_SECONDS
        with suppress(StoreError):
            while self._upgrading and time.monotonic() < until:
                self._upgrading = self.store.upgrade()
            self._view.follow()
            self._view.keep_loading(0)

    def nearest(self, scope: str, vector: bytes, count: int) -> list[Record]:
        """The nearest first, from this scope alone. Other processes' changes show after the next `tidy`."""
        return self._view.nearest(scope, vector, count)

    def records(self, ids: Sequence[int]) -> list[Record]:
        """In the order asked for, without those that are gone."""
        return self._view.records(ids)

    def newest(self, domain: str, limit: int) -> list[int]:
        """The ids of the latest records of all the domain's scopes, the newest first."""
        return self.store.newest(domain, limit)

    def keyed(self, key: str) -> list[int]:
        """The id of this entry's record, if it has one."""
        return [markers.id for markers in self.store.keyed(key)]

    def size(self) -> int:
        return self.store.extent().records

    def add(self, record: Record, epoch: str, marker_limits: Mapping[str, int], now: float) -> int:
        """Replace any earlier record of the entry, and return the new id. The markers are the entry's."""
        id = self.store.add(record, RecordMarkers(0, record.key, epoch, dict(marker_limits)), now)
        self._view.follow()
        return id

    def touch(self, ids: Iterable[int]) -> None:
        """Note that these records were of use, so that they are evicted last. It does no I/O."""
        with self._used_lock:
            self._used.update(ids)

    def remove(self, ids: Sequence[int], *, erasing: bool = False) -> None:
        """With `erasing`, no copy is left in the store's files, and `Pulse.erasures` rises."""
        for start in range(0, len(ids), BATCH):
            self.store.remove(ids[start : start + BATCH], erasing)
            self._unscrubbed |= erasing
        if ids and self._view.is_in_use:
            self._view.follow()

    def erase(self, ids: Sequence[int], with_their_wordings: Sequence[int] = ()) -> None:
        """Remove records for good. A bad answer takes the other wordings of that answer with it."""
        bad = self._view.fetch(with_their_wordings).values()
        wordings = [id for record in bad for id in self._wordings_of(record)]
        self.remove(list({*ids, *with_their_wordings, *wordings}), erasing=True)

    def pulse(self) -> Pulse:
        return self.store.pulse()

    def evidence(self, name: str) -> tuple[int, bytes | None]:
        """What the tier has stored under this name, after its revision, which is 0 before the first."""
        return self.store.evidence(name)

    def swap_evidence(self, name: str, revision: int, packed: bytes) -> bool:
        """Store the revision that follows `revision`. Return False if another process already has."""
        return self.store.swap_evidence(name, revision, packed)

    def tidy(self, now: float) -> bool:
        """Do a step of routine work, and return whether more is waiting. Call it a few times a second."""
        self._view.follow()
        more = self.evict(now)
        self._scrub()
        more |= self._view.keep_loading(_STEP_SECONDS)
        if self._upgrading:
            self._upgrading = self.store.upgrade()
        return more or self._upgrading

    def evict(self, now: float) -> bool:
        """Remove a batch of the records that are too old, or else too many. Return whether there were any."""
        with self._used_lock:
            used, self._used = list(self._used), set()
        # This may fail for lack of room, which must not stop the eviction that makes room.
        with suppress(StoreError):
            for start in range(0, len(used), BATCH):
                self.store.touch(used[start : start + BATCH], now)
        if (limits := self.limits) is None:
            return False
        surplus = self.store.born_before(now - limits.max_age)
        if not surplus and (excess := self.store.extent().weight - limits.max_entries) > 0:
            # A record may be an image that counts many times, so each step removes only a part of the excess.
            surplus = self.store.least_used(min(excess // 64 + 1, BATCH))
        self.remove(surplus)
        return bool(surplus)

    def _scrub(self) -> None:
        if self._unscrubbed:
            self._unscrubbed = False
            try:
                self.store.scrub()
            except StoreError:
                self._unscrubbed = True

    def close(self) -> None:
        self._view.close()
        self._scrub()
        self.store.close()

    def _wordings_of(self, bad: Record) -> list[int]:
        """Erring towards too many costs only misses, after which the tier has learned them again."""
        ids = self._view.whole_index(bad.scope).nearest(bad.vector, _WORDINGS_SEARCHED)
        found = self._view.fetch(ids)
        near = [found[id] for id in ids if id in found]
        if not near:
            return []
        cosines = 1 - distances(as_rows([bad.vector]), as_rows([record.vector for record in near]))[0]
        return [
            record.id
            for rank, (record, cosine) in enumerate(zip(near, cosines.tolist(), strict=True))
            if (rank <= _CLOSE_WORDINGS and cosine >= _RELATED)
            or _rewords(record.answer, bad.answer, in_doubt=rank <= _CLOSE_WORDINGS)
        ]


def _rewords(one: str, other: str, in_doubt: bool) -> bool:
    """`in_doubt` is the verdict where the comparer cannot tell, as when one word is replaced by a synonym."""
    agreement = compare(one, other)
    return in_doubt if agreement is Agreement.DOUBTFUL else agreement is not Agreement.DIFFERENT
