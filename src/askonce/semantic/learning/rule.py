"""What the evidence allows: whether to serve a lookup, and how often to audit."""

from collections import Counter
from typing import Literal

import numpy as np

from askonce.semantic.learning.evidence import Evidence
from askonce.semantic.learning.groups import bar_from
from askonce.semantic.learning.neighbourhood import NEARNESS
from askonce.semantic.learning.risk import Ladder, Model, Reals, fit, ladder
from askonce.semantic.learning.terms import Frequencies
from askonce.semantic.learning.watch import ALARM

State = Literal["learning", "serving", "tightened", "stopped"]

_FEWEST_TRIALS = 20
_RECENT = 1500
_FEWEST_REPORTS = 3


class Rule:
    """A pure function of the evidence, so every process that reads the same evidence decides alike."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.question_words = Frequencies(evidence.question_counts)
        self.bar = bar_from(evidence.strangers)
        self.watch = evidence.watch()
        self.model: Model | None = None
        self.ladder = Ladder()
        self._reach = np.inf
        self._limits: dict[float, float] = {}
        sources = evidence.sightings["source"]
        self.served = int(np.count_nonzero(sources))
        self.reported = 0
        if len(evidence.reports):
            # An entry cannot have been wrong more often than it was served.
            self.reported = (Counter(evidence.reports.tolist()) & Counter(sources.tolist())).total()
        if len(evidence.trials) >= _FEWEST_TRIALS:
            signs, wrong = evidence.trials["signs"].astype(float), evidence.wrong
            self.model = fit(signs, wrong)
            # Where trials have hardly ever gone, the model has nothing to go by.
            self._reach = float(np.quantile(signs[:, NEARNESS], 0.01))
            traffic = self.model.risks(evidence.sightings["signs"].astype(float))
            eligible = evidence.trials["eligible"]
            reported = self.reported / (1 + float(traffic[sources != 0].sum()))
            self.ladder = ladder(traffic[-_RECENT:], self.risks(signs[eligible]), wrong[eligible], reported)

    def risks(self, signs: Reals) -> Reals:
        return self.model.risks(signs) if self.model else np.ones(len(signs))

    def limit(self, budget: float) -> float:
        if budget not in self._limits:
            self._limits[budget] = self.ladder.limit(budget)
        return self._limits[budget]

    def allows(self, signs: list[float], risk: float, budget: float) -> bool:
        return risk <= self.limit(budget) and signs[NEARNESS] >= self._reach

    def stopped(self, budget: float) -> bool:
        return self.watch.alarmed or self.reported >= max(_FEWEST_REPORTS, budget * self.served)

    def audit_rate(self, least: float) -> float:
        """Higher while there have been few audits, and after each surprise."""
        early = 10 / (40 + self.evidence.counts.get("audits", 0))
        return max(least, early, (self.watch.suspicion / ALARM) ** 2)

    def state(self, budget: float) -> State:
        if not self.limit(budget) and not self.evidence.counts.get("audits"):
            return "learning"
        if self.stopped(budget) or not self.limit(budget):
            return "stopped"
        return "tightened" if self.watch.suspicion > ALARM / 4 or self.reported else "serving"
