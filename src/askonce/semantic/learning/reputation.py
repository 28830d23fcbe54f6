"""Some answers are mistaken for others more often than the signs suggest, and some less often."""

from typing import TypeVar

import numpy as np

from askonce.semantic.learning.records import Ids
from askonce.semantic.learning.risk import Flags, Reals

R = TypeVar("R", float, Reals)

_LOW_RISK = 0.1
_LEAST_PRIOR_ERRORS = 0.5


class Reputations:
    """Scales a group's odds of being wrong by the errors that its offers had, over those expected."""

    def __init__(self, groups: Ids, risks: Reals, wrong: Flags) -> None:
        known, places = np.unique(groups, return_inverse=True)
        # Hits are of low risk, so errors at low risk say most about them.
        weights = _LOW_RISK / (_LOW_RISK + risks)
        errors, chances = weights * wrong, weights * risks
        observed, expected = np.bincount(places, errors), np.bincount(places, chances)
        # If the groups differ no more than chance would have it, a clean record is mere luck.
        spread = np.sum((observed - expected) ** 2) - np.sum(weights * chances * (1 - risks))
        prior = max(np.sum(expected**2) / max(spread, 1e-9), _LEAST_PRIOR_ERRORS)
        observed, expected = observed + prior, expected + prior
        self._factors: dict[int, float] = dict(
            zip(known.tolist(), (observed / expected).tolist(), strict=True)
        )
        self.tried = _scaled(risks, (observed[places] - errors) / (expected[places] - chances))
        """The trials' own risks, each as it would be without its outcome."""

    def adjust(self, group: int, risk: float) -> float:
        return _scaled(risk, self._factors.get(group, 1.0))

    def adjust_all(self, groups: Ids, risks: Reals) -> Reals:
        return _scaled(risks, np.array([self._factors.get(group, 1.0) for group in groups.tolist()]))


def _scaled(risk: R, factor: R) -> R:
    return risk * factor / (1 + risk * (factor - 1))
