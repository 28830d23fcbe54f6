"""Some answers are mistaken for others more often than the signs suggest, and some less often."""

from typing import TypeVar

import numpy as np

from askonce.semantic.learning.records import Ids
from askonce.semantic.learning.risk import Flags, Reals

R = TypeVar("R", float, Reals)

_PRIOR_ERRORS = 2.0


class Reputations:
    """Scales a group's odds of being wrong by the errors that its offers had, over those expected."""

    def __init__(self, groups: Ids, risks: Reals, wrong: Flags) -> None:
        known, places = np.unique(groups, return_inverse=True)
        observed, expected = (np.bincount(places, values) + _PRIOR_ERRORS for values in (wrong, risks))
        self._factors: dict[int, float] = dict(
            zip(known.tolist(), (observed / expected).tolist(), strict=True)
        )
        self.tried = _scaled(risks, (observed[places] - wrong) / (expected[places] - risks))
        """The trials' own risks, each as it would be without its outcome."""

    def adjust(self, group: int, risk: float) -> float:
        return _scaled(risk, self._factors.get(group, 1.0))

    def adjust_all(self, groups: Ids, risks: Reals) -> Reals:
        return _scaled(risks, np.array([self._factors.get(group, 1.0) for group in groups.tolist()]))


def _scaled(risk: R, factor: R) -> R:
    return risk * factor / (1 + risk * (factor - 1))
