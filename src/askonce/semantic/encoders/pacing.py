"""One thread or two for a run. Two save a third of the time on an idle core, and lose more on a busy one."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

S = TypeVar("S")
T = TypeVar("T")

_RUNS_BETWEEN_TRIES = 16
_OUTLIER = 2.0


class Pacer(Generic[S]):
    """Times both ways, since only that sees other processes and CPU quotas. Races only blur the timings."""

    def __init__(self, single: S, double: S, clock: Callable[[], float] = time.perf_counter) -> None:
        self._ways = single, double
        self._clock = clock
        self._paces = [0.0, 0.0]
        self._runs = 0
        self._running: list[None] = []

    def run(self, work: Callable[[S], T], size: int) -> T:
        """`size` is what the time is proportional to."""
        self._running.append(None)
        try:
            return work(self._ways[0]) if len(self._running) > 1 else self._timed(work, size)
        finally:
            self._running.pop()

    def _timed(self, work: Callable[[S], T], size: int) -> T:
        self._runs += 1
        trying = self._runs % _RUNS_BETWEEN_TRIES == 0
        way = (self._paces[1] < self._paces[0]) != trying
        began = self._clock()
        result = work(self._ways[way])
        pace, usual = (self._clock() - began) / size, self._paces[way]
        # What is known of the slower way is old, so a try counts for more.
        news = (0.6 if trying else 0.1) * (min(pace, _OUTLIER * usual) - usual)
        self._paces[way] = usual + news if usual else pace
        return result
