"""Notice quickly when trials go far worse than predicted, as they do when the model's answers change."""

from typing import NamedTuple

import numpy as np

from askonce.semantic.learning.records import Ids
from askonce.semantic.learning.risk import Flags, Reals

ALARM = 7.0
"""The log likelihood ratio at which errors are taken to be far more frequent than was predicted."""
_SURPRISING_ODDS = 8.0
_TELLING_RISK = 0.25


class Watch(NamedTuple):
    suspicion: float = 0.0
    """A running sum of surprises, kept between 0 and ALARM (CUSUM)."""
    alarmed: bool = False
    """It has reached ALARM, and not yet come back to 0."""
    changed_at: int = 0
    """The record at the latest alarm."""


def watch(predicted: Reals, wrong: Flags, records: Ids) -> Watch:
    """Run over the outcomes as now known, so that an alarm lapses if its errors turn out to be none."""
    telling = predicted <= _TELLING_RISK
    odds = np.where(wrong, _SURPRISING_ODDS, 1) / (1 + (_SURPRISING_ODDS - 1) * predicted)
    suspicion, alarmed, changed_at = Watch()
    for step, record in zip(np.log(odds[telling]).tolist(), records[telling].tolist(), strict=True):
        suspicion += step
        if suspicion <= 0:
            suspicion, alarmed = 0.0, False
        elif suspicion >= ALARM:
            suspicion, alarmed, changed_at = ALARM, True, record
    return Watch(suspicion, alarmed, changed_at)
