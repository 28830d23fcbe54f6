"""What the evidence allows: whether to serve a lookup, and how often to audit."""

from collections import Counter
from typing import Literal

import numpy as np

from askonce.semantic.learning.evidence import Evidence
from askonce.semantic.learning.groups import bar_from
from askonce.semantic.learning.reputation import Reputations
from askonce.semantic.learning.risk import Ladder, ladder
from askonce.semantic.learning.signs import FEWEST_TRIALS, MOSTLY_SEEN, NEARNESS, Risks, Signs
from askonce.semantic.learning.terms import Frequencies, Likeness

State = Literal["learning", "serving", "tightened", "stopped"]

_RECENT = 1500
_SHORTEST_RUN = 5
_REWORDING = 0.12
_FEWEST_REPORTS = 3
_DECISIVE_LEAD = 2.6
_MANY_ERRORS = 40
_NOTABLE = 0.1


class Rule:
    """A pure function of the evidence, so every process that reads the same evidence decides alike."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.question_words = Likeness(Frequencies(evidence.question_counts))
        self.bar = bar_from(evidence.strangers)
        self.watch = evidence.watch()
        self._risks: Risks | None = None
        self.ladder = Ladder()
        self.rewords = False
        """Even the nearest questions often get unlike answers, so an answer's wordings may be unlike too."""
        self._reach = np.inf
        self._limits: dict[float, float] = {}
        sources = evidence.sightings["source"]
        self.served = int(np.count_nonzero(sources))
        self.reported = 0
        if len(evidence.reports):
            # An entry cannot have been wrong more often than it was served.
            self.reported = (Counter(evidence.reports.tolist()) & Counter(sources.tolist())).total()
        sound = ~evidence.trials["doubted"]
        self._seasoned = bool(evidence.wrong[sound & evidence.trials["eligible"]].sum() >= _MANY_ERRORS)
        if sound.sum() >= FEWEST_TRIALS:
            signs, wrong = evidence.trials["signs"][sound].astype(float), evidence.wrong[sound]
            self._risks = Risks(signs, wrong)
            # Further out than offers have been right, a question may be of a topic that has no group yet.
            self._reach = float(np.quantile(signs[~wrong, NEARNESS], 0.02)) if not wrong.all() else np.inf
            nearest = np.argsort(signs[-_RECENT:, NEARNESS])[-min(len(signs), _RECENT) // 10 :]
            self.rewords = bool(wrong[-_RECENT:][nearest].mean() > _REWORDING)
            self._reputations = Reputations(
                evidence.trials["offered_group"][sound], self._risks(signs), wrong
            )
            traffic = self._reputations.adjust_all(
                evidence.sightings["group"], self._risks(evidence.sightings["signs"].astype(float))
            )
            eligible = evidence.trials["eligible"][sound]
            reported = self.reported / (1 + float(traffic[sources != 0].sum()))
            self.ladder = ladder(
                traffic[-_RECENT:], self._reputations.tried[eligible], wrong[eligible], reported
            )

    def risk(self, group: int, signs: Signs) -> float:
        return self._reputations.adjust(group, self._risks.of(signs)) if self._risks else 1.0

    def limit(self, budget: float) -> float:
        if budget not in self._limits:
            self._limits[budget] = self.ladder.limit(budget)
        return self._limits[budget]

    def allows(self, signs: Signs, risk: float, budget: float) -> bool:
        # Trials are mostly of known topics, so they flatter a weak vote, which is how a new topic looks.
        known_topic = self._seasoned and signs.unseen <= MOSTLY_SEEN
        decided = known_topic or bool(signs.twin) or signs.lead >= _DECISIVE_LEAD
        return decided and risk <= self.limit(budget) and signs.nearness >= self._reach

    def stopped(self, budget: float) -> bool:
        return self.watch.alarmed or self.reported >= max(_FEWEST_REPORTS, budget * self.served)

    def audit_rate(self, least: float) -> float:
        """Higher while there have been few audits, and after each surprise."""
        return max(least, 5 / (25 + self.evidence.counts.get("audits", 0)), self.watch.suspicion)

    def longest_run(self, budget: float) -> float:
        """Only trials show a change, so the hits between two must be few beside the errors allowed so far."""
        return max(budget * self.evidence.counts.get("served", 0) / 3, _SHORTEST_RUN)

    def state(self, budget: float) -> State:
        if not self.limit(budget) and not self.evidence.counts.get("audits"):
            return "learning"
        if self.stopped(budget) or not self.limit(budget):
            return "stopped"
        return "tightened" if self.watch.suspicion > _NOTABLE or self.reported else "serving"
