"""Notice quickly when the model's answers change, in one group or at large.

Everything here runs over the trials' outcomes as they are now known, so an alarm lapses if its errors turn
out to be none.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.learning.records import Ids
from askonce.semantic.learning.risk import Flags, Reals
from askonce.semantic.learning.signs import OBJECTED

_ALARM = 7.0
"""The log likelihood ratio at which a surprise is taken for a change."""
_ERROR_ODDS = (8.0, 100.0)
_NOVELTY_ODDS = 20.0
_TELLING_RISK = 0.25
_FAMILIAR_RISK = 0.12
_SURE_RISK = 0.04
_RAREST_NOVELTY = 0.005
_NOVELTY_MEMORY = 400
_TAKEOVERS = 3
_PROBATION = 60
_SLIPS = 3


class Watch(NamedTuple):
    suspicion: float = 0.0
    """From 0 to 1, which is an alarm."""
    alarmed: bool = False
    """Errors have raised an alarm, and their suspicion has not yet come back to 0."""
    changed_at: int = 0
    """The record at the latest alarm. What is older needs confirming."""
    doubted: frozenset[int] = frozenset()
    """Groups that were upset by a new answer or a sure offer that failed, and have not been right since."""
    successors: Mapping[int, int] = {}
    """Groups whose questions now get another group's answer, with that group."""

    @property
    def proven(self) -> bool:
        """Several groups have been taken over, so answers did change."""
        return len(self.successors) >= _TAKEOVERS


def watch(trials: NDArray[np.void], wrong: Flags, earlier: Watch) -> Watch:
    """`earlier` is what was seen in trials that may have left the window."""
    records, predicted = trials["record"], trials["predicted"].astype(float)
    telling = trials["eligible"] & (predicted <= _TELLING_RISK)
    creeping, sudden = (
        _cusum(predicted[telling], wrong[telling], odds, records[telling]) for odds in _ERROR_ODDS
    )
    upsets = wrong & trials["novel"] & trials["established"]
    # A new answer to a question that was unlike the others is a new topic, not a change.
    expected = (predicted <= _FAMILIAR_RISK) & (trials["signs"][:, OBJECTED] == 0)
    late = ~trials["early"]
    usual, tested = _usual_share(upsets[expected])[late[expected]], expected & late
    novelty = _cusum(usual, upsets[tested], _NOVELTY_ODDS, records[tested])
    upsets |= wrong & telling & (predicted <= _SURE_RISK)
    seen = Watch(
        max(creeping.suspicion, sudden.suspicion, novelty.suspicion),
        creeping.alarmed or sudden.alarmed,
        # The quick sum only sends lookups to the model; the slower ones then say whether answers changed.
        max(creeping.changed_at, novelty.changed_at, earlier.changed_at),
        *_upset_groups(trials, wrong, upsets, dict(earlier.successors)),
    )
    # After an alarm nearly every lookup is a trial, so a false one soon shows.
    after = wrong[expected & (records > seen.changed_at)][:_PROBATION]
    false_alarm = len(after) == _PROBATION and after.sum() <= _SLIPS and not seen.proven
    return seen._replace(changed_at=earlier.changed_at) if false_alarm else seen


def _cusum(expected: Reals, happened: Flags, odds: float, records: Ids) -> Watch:
    """Sum up how much each outcome favours 'these odds times likelier than expected', never below zero."""
    steps = np.log(np.where(happened, odds, 1) / (1 + (odds - 1) * expected)) / _ALARM
    suspicion, alarmed, changed_at = 0.0, False, 0
    for step, record in zip(steps.tolist(), records.tolist(), strict=True):
        suspicion += step
        if suspicion <= 0:
            suspicion, alarmed = 0.0, False
        elif suspicion >= 1 and step > 0:
            suspicion, changed_at, alarmed = 1.0, record, True
    return Watch(suspicion, alarmed, changed_at)


def _usual_share(happened: Flags) -> Reals:
    """For each outcome, the share among those just before it: in some traffic, new answers are usual."""
    place = np.arange(len(happened))
    start = np.maximum(place - _NOVELTY_MEMORY, 0)
    before: Ids = np.cumsum(happened) - happened
    return np.asarray(np.maximum((before - before[start] + 1) / (place - start + 50), _RAREST_NOVELTY))


def _upset_groups(
    trials: NDArray[np.void], wrong: Flags, upsets: Flags, successors: dict[int, int]
) -> tuple[frozenset[int], dict[int, int]]:
    offered, given = trials["offered_group"], trials["group"]
    watched = np.append(offered[upsets], np.array(list(successors), np.int64))
    concerned = np.isin(offered, watched) | np.isin(given, watched)
    instead: dict[int, list[int]] = {}
    for group, answered, failed, upset in zip(
        *(column[concerned].tolist() for column in (offered, given, wrong, upsets)), strict=True
    ):
        if not failed:
            instead.pop(group, None)
        elif upset or group in instead:
            instead.setdefault(group, []).append(answered)
            if instead[group][-2 * _TAKEOVERS :].count(answered) >= _TAKEOVERS:
                successors[group] = answered
        # The model still gives this answer, so nothing has taken its place.
        successors.pop(answered, None)
        instead.get(answered, []).clear()
    return frozenset(instead), {old: successors.get(new, new) for old, new in successors.items()}
