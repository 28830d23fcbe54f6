"""Traffic over time, for the dashboard: about a day of it, in ever wider periods as it grows."""

from msgspec import Struct, field

from askonce.insight.metrics.histogram import Histogram

MOST_PERIODS = 90
_WIDEST_STEP = 1024


class Period(Struct, array_like=True):
    requests: int = 0
    served: int = 0
    tokens_saved: int = 0
    money_saved: float = 0.0
    hits: Histogram = field(default_factory=Histogram)
    misses: Histogram = field(default_factory=Histogram)

    def absorb(self, other: "Period") -> None:
        self.requests += other.requests
        self.served += other.served
        self.tokens_saved += other.tokens_saved
        self.money_saved += other.money_saved
        self.hits.absorb(other.hits)
        self.misses.absorb(other.misses)


class History(Struct, array_like=True):
    step: int = 1
    """A power of two, so that any two histories can be brought to the same one."""
    periods: dict[int, Period] = {}
    """By their first second."""

    def note(self, now: float, period: Period) -> None:
        self.absorb(History(self.step, {int(now): period}))

    def absorb(self, other: "History") -> None:
        starts = [*self.periods, *other.periods]
        step, last = max(self.step, other.step), max(starts, default=0)
        while step < _WIDEST_STEP and last - min(starts, default=0) >= step * MOST_PERIODS:
            step *= 2
        arriving = list(other.periods.items())
        if step != self.step:
            arriving += self.periods.items()
            self.step, self.periods = step, {}
        for start, period in arriving:
            self.periods.setdefault(start - start % step, Period()).absorb(period)
        for start in [start for start in self.periods if start <= last - step * (MOST_PERIODS + 1)]:
            del self.periods[start]
