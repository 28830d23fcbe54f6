"""What the trials of one service, model and policy have shown. It is numbers only, shared by all tenants."""

import math
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from askonce.semantic import bound
from askonce.semantic.doubt import Doubt
from askonce.semantic.tuning import TUNING

State = Literal["learning", "serving", "stopped"]
_RECENT = 500


class Trial(Struct, array_like=True):
    """An offer that was made before the model answered, and how it compares with that answer."""

    id: int
    """Of the record with the model's answer. Negative if that was not kept."""
    offered: int
    band: int
    wrong: bool
    audit: bool
    """The offer was certified, so it stands for the hits around it."""
    time: float
    newest: int
    """For a wrong trial, the latest record that had been stored."""
    marked: bool = False
    """A person gave the verdict."""
    period: int = -1
    """Where it is counted, or -1 if it is not."""
    novel: bool = False
    """The model's answer was one that no neighbour has had, and it failed or was in quite other words."""
    in_doubt: bool = False
    """The offer could not have been served, since its answer had not been given since the last change."""
    sparse: bool = False
    """The judge had seen only a few questions of each topic."""


class Ruling(Struct):
    """A verdict of a person or of the model judge, which replaces the local judge's."""

    id: int
    wrong: bool
    by_person: bool


class Evidence(Struct):
    service: str = ""
    model: str = ""
    policy: str = ""
    kind: str = ""
    budget: float = 0.01
    lookups: int = 0
    served: int = 0
    audits: int = 0
    audits_wrong: int = 0
    reported_wrong: int = 0
    judge_calls: int = 0
    learned: int = 0
    """How many answers were stored, which tells each process when to fit its judge again."""
    periods: list[bound.Counts] = field(default_factory=lambda: [bound.no_counts()])
    band: int = -1
    """The loosest cut that is certified, or -1."""
    watched: int = -1
    """The same, but kept while a certificate has lapsed, so that the detector goes on watching."""
    suspicion: float = 0.0
    """The detector's log-odds that the answers have changed (a CUSUM). Above 0, every hit is audited."""
    doubt: Doubt = field(default_factory=Doubt)
    stopped_at: float | None = None
    since: int = 0
    """The records up to this one were stored before the last stop, and no longer count."""
    served_before: int = 0
    """`served` at the last stop."""
    recent: list[Trial] = []

    @property
    def state(self) -> State:
        return "serving" if self.band >= 0 else "learning" if self.stopped_at is None else "stopped"

    @property
    def trials(self) -> int:
        return sum(right + wrong for period in self.periods for right, wrong in period)

    @property
    def error_bound(self) -> float | None:
        return None if self.band < 0 else bound.upper_limit(self.periods, self.band, self.budget)

    def add(self, event: Trial | Ruling) -> None:
        if isinstance(event, Trial):
            # The same event is added again to the shared evidence, so each keeps a copy.
            self._count(replace(event))
        else:
            self._overrule(event)
        self.certify()

    def certify(self) -> None:
        self.band = bound.certified(self.periods, self.budget, self.band)
        self.watched = self.watched if self.band < 0 else self.band

    def _count(self, trial: Trial) -> None:
        if trial.offered <= self.since:
            return
        if self._ends_warm_up(trial):
            self.periods = [bound.no_counts()]
            self.recent = [replace(one, period=-1) for one in self.recent]
        if self.trials >= TUNING.first_period << (len(self.periods) - 1):
            self.periods.append(bound.no_counts())
        # The bound is about what may be served. Whether a trial counts was settled before its outcome.
        if not trial.in_doubt:
            trial.period = len(self.periods) - 1
            self.periods[-1][trial.band][trial.wrong] += 1
        self.doubt.note(trial.id, trial.wrong, trial.novel, trial.in_doubt)
        self.audits += trial.audit
        self.audits_wrong += trial.audit and trial.wrong
        self.recent.append(trial)
        del self.recent[:-_RECENT]
        if trial.band <= self.watched:
            self._watch(self._step(trial.wrong, trial.in_doubt), trial)

    def _ends_warm_up(self, trial: Trial) -> bool:
        """All traffic looks sparse at first, and the judge then fails rewordings that it will soon know.

        So few trials cannot have certified anything, so a new count takes nothing from the confidence.
        """
        is_early = 0 < len(self.recent) < min(1 / self.budget, _RECENT)
        return is_early and self.recent[-1].sparse and not trial.sparse

    def _overrule(self, ruling: Ruling) -> None:
        trial = next((one for one in reversed(self.recent) if one.id == ruling.id), None)
        if trial is None or (trial.marked and not ruling.by_person):
            return
        was_wrong, trial.wrong, trial.marked = trial.wrong, ruling.wrong, ruling.by_person
        self.audits_wrong += trial.audit * (trial.wrong - was_wrong)
        if not trial.wrong:
            self.doubt.excuse(trial.id)
        if trial.offered > self.since:
            if trial.period >= 0:
                counts = self.periods[trial.period][trial.band]
                counts[was_wrong] -= 1
                counts[trial.wrong] += 1
            if trial.band <= self.watched:
                step = self._step(trial.wrong, trial.in_doubt) - self._step(was_wrong, trial.in_doubt)
                self._watch(step, self.recent[-1])

    def _step(self, wrong: bool, in_doubt: bool = False) -> float:
        """An answer in doubt is not served, so its failure is no sign of wrong hits."""
        broken = min(TUNING.broken * self.budget, (1 + self.budget) / 2)
        if wrong:
            return 0.0 if in_doubt else math.log(broken / self.budget)
        return math.log((1 - broken) / (1 - self.budget))

    def _watch(self, step: float, latest: Trial) -> None:
        self.suspicion = max(self.suspicion + step, 0.0)
        if self.suspicion + self.doubt.excess * self._step(wrong=True) >= TUNING.alarm:
            # What was learned describes a model that is gone, so both the answers and the counts start anew.
            self.periods, self.band, self.watched, self.suspicion = [bound.no_counts()], -1, -1, 0.0
            self.doubt = Doubt()
            self.since = max(max(one.newest, one.id) for one in self.recent)
            self.stopped_at, self.served_before = latest.time, self.served
