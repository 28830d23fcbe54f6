"""The in-process store's bookkeeping: its ledger, and its records that expire."""

from collections.abc import Callable, Collection
from typing import Generic, NamedTuple, TypeVar

from askonce.core.ledger import EVERYTHING, Change, Ledger, Markers
from askonce.stores import base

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
        doomed = {name for name, marker in others.items() if marker.raised_at < before}
        marks = [name for name, marker in others.items() if not marker.is_floor and name not in doomed]
        excess = max(0, len(others) - len(doomed) - base.MOST_MARKERS)
        doomed.update(sorted(marks, key=lambda name: others[name].counter)[:excess])
        if doomed:
            last = max(self._markers.pop(name).counter for name in doomed)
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
