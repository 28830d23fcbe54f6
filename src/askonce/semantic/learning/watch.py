"""Notice quickly when the model's answers change, in one group or at large.

Everything here runs over the trials' outcomes as they are now known, so an alarm lapses if its errors turn
out to be none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.learning.records import Ids
from askonce.semantic.learning.risk import Flags, Reals
from askonce.semantic.learning.signs import MOSTLY_SEEN, OBJECTED, UNSEEN, Signs
from askonce.semantic.lookup import Audit

_ERROR_ODDS = 8.0
_TELLING_RISK = 0.35
_SURE_RISK = 0.04
_CHANGED = (0.8, 0.15, 0.05)
"""How often an offer of a changed answer is upset, merely wrong, and right."""
_SOME_CHANGED = 0.2
_RAREST_UPSET = 0.003
_UPSET_MEMORY = 400
_BEYOND_CHANCE = 0.01
_PROOF = 3
_PROBATION = 60
_SLIPS = 5


class _Levels(NamedTuple):
    """Log likelihood ratios: at the first, every would-be hit is audited; the second is an alarm."""

    wary: float
    alarm: float


# One right answer all but clears the suspicion of a sweeping change, so acting on it early costs little.
_SWEEPING = _Levels(3.5, 10.0)
_GRADUAL = _Levels(6.0, 7.0)


class Watch(NamedTuple):
    suspicion: float = 0.0
    """The share of would-be hits to audit because of recent surprises."""
    alarmed: bool = False
    """Errors have raised an alarm, and their suspicion has not yet come back to 0."""
    changed_at: int = 0
    """The record at the latest alarm. What is older needs confirming."""
    doubted: frozenset[int] = frozenset()
    """Groups that were upset by a new answer or a sure offer that failed, and have not been right since."""
    outdated: Mapping[int, int] = {}
    """Groups whose questions keep getting other answers, each with the record at which that began."""
    most_unseen: float = MOSTLY_SEEN

    def would_show_change(self, signs: Signs, risk: float) -> bool:
        return risk <= _TELLING_RISK and not signs.objected and signs.unseen <= self.most_unseen

    @property
    def proven(self) -> bool:
        """Several groups are outdated, so answers did change."""
        return len(self.outdated) >= _PROOF


def watch(trials: NDArray[np.void], wrong: Flags, earlier: int) -> Watch:
    """`earlier` is the last alarm in trials that may have left the window."""
    unseen = trials["signs"][:, UNSEEN]
    most_unseen = max(float(np.quantile(np.append(unseen[~wrong], 0), 0.75)), MOSTLY_SEEN)
    # Another answer to a question that is unlike the group's own shows a new topic, not a change;
    # but an audit stands for hits, whatever its question.
    usual = (trials["signs"][:, OBJECTED] == 0) & (unseen <= most_unseen)
    usual |= trials["audit"] != Audit.NONE
    upsets = wrong & usual & trials["novel"] & trials["established"]
    familiar = usual & (trials["predicted"] <= _TELLING_RISK)
    # Once a group is in doubt, its further errors say nothing about what is being served.
    telling = familiar & ~trials["doubted"]
    records, failed = trials["record"][telling], wrong[telling]
    risks = trials["predicted"][telling].astype(float)
    change = _change_ratios(risks, failed, upsets[telling])
    errors = _cusum(np.where(failed, _ERROR_ODDS, 1) / (1 + (_ERROR_ODDS - 1) * risks), records, _GRADUAL)
    sweeping = _cusum(change, records, _SWEEPING)
    partial = _cusum(1 - _SOME_CHANGED + _SOME_CHANGED * change, records, _GRADUAL)
    upsets |= wrong & familiar & (trials["predicted"] <= _SURE_RISK)
    seen = Watch(
        max(errors.suspicion, sweeping.suspicion, partial.suspicion),
        errors.alarmed,
        max(errors.changed_at, sweeping.changed_at, partial.changed_at, earlier),
        *_upset_groups(trials, wrong, upsets, usual),
        most_unseen,
    )
    # After an alarm nearly every lookup is a trial, so a false one soon shows.
    after = upsets[familiar & (trials["record"] > seen.changed_at)][:_PROBATION]
    false_alarm = len(after) == _PROBATION and after.sum() <= _SLIPS and not seen.proven
    return seen._replace(changed_at=earlier) if false_alarm else seen


def _change_ratios(risks: Reals, wrong: Flags, upsets: Flags) -> Reals:
    """How much likelier each outcome is if the offered answer has changed."""
    # In some traffic new answers are usual, so what to expect comes from the trials just before.
    lately = risks * (_recent_sums(upsets) + 1) / (_recent_sums(risks) + 4)
    upset = np.clip(lately, _RAREST_UPSET, 0.5)
    unchanged = upset, np.maximum(risks - upset, risks / 4), 1 - risks
    outcomes = [upsets, wrong, ~wrong]
    return np.asarray(np.select(outcomes, _CHANGED) / np.select(outcomes, unchanged))


def _recent_sums(values: Reals | Flags) -> Reals:
    before = np.cumsum(values, dtype=float) - values
    return np.asarray(before - before[np.maximum(np.arange(len(values)) - _UPSET_MEMORY, 0)])


def _cusum(ratios: Reals, records: Ids, levels: _Levels) -> Watch:
    """Sum up how much the outcomes favour a change, never below zero nor above the alarm."""
    total, alarmed, changed_at = 0.0, False, 0
    for step, record in zip(np.log(ratios).tolist(), records.tolist(), strict=True):
        total += step
        if total <= 0:
            total, alarmed = 0.0, False
        elif total >= levels.alarm and step > 0:
            total, changed_at, alarmed = levels.alarm, record, True
    return Watch(min(exp(total - levels.wary), 1.0) if total else 0.0, alarmed, changed_at)


@dataclass
class _Failures:
    """Of one group's offers, since it was upset."""

    since: int
    risks: list[float] = field(default_factory=list)
    novel: int = 0

    @property
    def outdate_it(self) -> bool:
        """An answer that was around before may be another wording, and the first failure a fluke."""
        return self.novel >= 2 and len(self.risks) > 3 and prod(self.risks[1:]) < _BEYOND_CHANCE


def _upset_groups(
    trials: NDArray[np.void], wrong: Flags, upsets: Flags, usual: Flags
) -> tuple[frozenset[int], dict[int, int]]:
    concerned = np.isin(trials["offered_group"], trials["offered_group"][upsets])
    columns = trials["record"], trials["offered_group"], trials["predicted"], trials["novel"]
    failures: dict[int, _Failures] = {}
    outdated: dict[int, int] = {}
    for record, group, risk, novel, failed, upset, like_its_own in zip(
        *(column[concerned].tolist() for column in (*columns, wrong, upsets, usual)), strict=True
    ):
        if not failed:
            failures.pop(group, None)
        elif upset or group in failures:
            run = failures.setdefault(group, _Failures(record))
            run.risks += [risk] * like_its_own
            run.novel += novel
            if run.outdate_it:
                outdated[group] = run.since
    return frozenset(failures), outdated
