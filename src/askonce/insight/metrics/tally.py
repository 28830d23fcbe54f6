"""Counts that can be sent to another process and added to its own."""

from collections import Counter

from msgspec import Struct, field

from askonce.insight.metrics.catalog import CATALOG
from askonce.insight.metrics.histogram import Histogram
from askonce.insight.metrics.history import History

Labels = tuple[str, ...]


class Tally(Struct):
    since: float
    values: dict[str, dict[Labels, float]] = {}
    histograms: dict[str, dict[Labels, Histogram]] = {}
    history: History = field(default_factory=History)

    def add(self, name: str, *labels: str, amount: float = 1) -> None:
        series = self.values.setdefault(name, {})
        series[labels] = series.get(labels, 0) + amount

    def set(self, name: str, *labels: str, to: float) -> None:
        self.values.setdefault(name, {})[labels] = float(to)

    def observe(self, name: str, *labels: str, values: Histogram) -> None:
        self.histograms.setdefault(name, {}).setdefault(labels, Histogram()).absorb(values)

    def absorb(self, other: "Tally", *, gauges: bool = True) -> None:
        """The gauges of a worker that has died no longer count; all else of it does."""
        self.since = min(self.since, other.since)
        for name, series in other.values.items():
            if name in CATALOG and (gauges or CATALOG[name].kind != "gauge"):
                for labels, amount in series.items():
                    self.add(name, *labels, amount=amount)
        for name, histograms in other.histograms.items():
            for labels, values in histograms.items():
                self.observe(name, *labels, values=values)
        self.history.absorb(other.history)

    def total(self, name: str, **wanted: str) -> float:
        return sum(
            amount for labels, amount in self.values.get(name, {}).items() if _fit(name, labels, wanted)
        )

    def counts(self, name: str, by: str, **wanted: str) -> Counter[str]:
        place, counts = CATALOG[name].labels.index(by), Counter[str]()
        for labels, amount in self.values.get(name, {}).items():
            if _fit(name, labels, wanted):
                counts[labels[place]] += round(amount)
        return counts

    def histogram(self, name: str, *choices: str) -> Histogram:
        """Of the series with any of these labels, or of all."""
        merged = Histogram()
        for labels, values in self.histograms.get(name, {}).items():
            if not choices or labels[0] in choices:
                merged.absorb(values)
        return merged


def _fit(name: str, labels: Labels, wanted: dict[str, str]) -> bool:
    return wanted.items() <= dict(zip(CATALOG[name].labels, labels, strict=False)).items()
