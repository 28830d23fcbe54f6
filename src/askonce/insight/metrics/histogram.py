"""Histograms with twenty buckets to a decade: they add up exactly, and a quantile is off by 14% at most."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from msgspec import Struct

# Renard's R20 series, which holds the round numbers that Prometheus is given.
_STEPS = (1, 1.12, 1.25, 1.4, 1.6, 1.8, 2, 2.24, 2.5, 2.8, 3.15, 3.55, 4, 4.5, 5, 5.6, 6.3, 7.1, 8, 9)
BOUNDS = [float(f"{step}e{power}") for power in range(-6, 10) for step in _STEPS]


class Histogram(Struct, array_like=True):
    buckets: dict[int, int] = {}
    """How many values are at most BOUNDS[place], and above the bound before."""
    total: float = 0.0

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    @classmethod
    def of(cls, values: Iterable[float]) -> "Histogram":
        """Takes a step for each bucket, not for each value."""
        ordered, buckets, done = sorted(values), {}, 0
        while done < len(ordered):
            place = bisect_left(BOUNDS, ordered[done], hi=len(BOUNDS) - 1)
            end = bisect_right(ordered, BOUNDS[place], done) if place < len(BOUNDS) - 1 else len(ordered)
            buckets[place], done = end - done, end
        return cls(buckets, sum(ordered))

    def absorb(self, other: "Histogram") -> None:
        self.total += other.total
        for place, count in other.buckets.items():
            self.buckets[place] = self.buckets.get(place, 0) + count

    def at_most(self, bound: float) -> int:
        return sum(count for place, count in self.buckets.items() if BOUNDS[place] <= bound)

    def quantile(self, share: float) -> float | None:
        rank = share * self.count
        for place, count in sorted(self.buckets.items()):
            if rank <= count:
                low = BOUNDS[place - 1] if place else 0.0
                return low + (BOUNDS[place] - low) * rank / count
            rank -= count
        return None
