"""What the learned decision sees of a lookup. Each sign is scaled so that a step of 1 is a notable one."""

from typing import NamedTuple

import numpy as np

from askonce.semantic.learning.risk import Flags, Reals, fit

FEWEST_TRIALS = 20
MOSTLY_SEEN = 1.0
"""The `unseen` of a question that has a third of its wording to itself."""


class Signs(NamedTuple):
    lead: float
    """The offered group's score in a kernel regression over the neighbours."""
    nearness: float
    """Of its nearest member, by encoder and by words."""
    backers: float
    loneliness: float
    """Two views of how many neighbours belong to it."""
    rival: float
    """The best other group's score."""
    margin: float
    """By how much the nearest member is nearer than the nearest outsider."""
    odds: float
    """Of members against outsiders, each weighted by nearness."""
    objected: float = 0.0
    second_opinion: float = 0.0
    """The cross-encoder's."""
    twin: float = 0.0
    """A member has the very same content words."""
    unseen: float = 0.0
    """How much of the question's wording no member has."""


NEARNESS, UNSEEN = map(Signs._fields.index, ("nearness", "unseen"))
_RIVAL, OBJECTED, _TWIN = map(Signs._fields.index, ("rival", "objected", "twin"))
_LONELINESS = Signs._fields.index("loneliness")
_LONELY = 0.25
"""Up to eight members."""
_CONFLICT = slice(_RIVAL, OBJECTED)


def _passing_twins(signs: Reals) -> Flags:
    return signs[:, _TWIN] > signs[:, OBJECTED]


class Risks:
    """A twin in a small group has a model of its own: what matters is whether anything disagrees."""

    def __init__(self, signs: Reals, wrong: Flags) -> None:
        twins = _passing_twins(signs)
        self._all = fit(signs, wrong)
        self._twins = fit(signs[twins, _CONFLICT], wrong[twins]) if twins.sum() >= FEWEST_TRIALS else None

    def of(self, signs: Signs) -> float:
        risk = self._all.risk(signs)
        if self._twins is not None and signs.twin > signs.objected and signs.loneliness >= _LONELY:
            return min(risk, self._twins.risk(tuple(signs)[_CONFLICT]))
        return risk

    def __call__(self, signs: Reals) -> Reals:
        risks, twins = self._all.risks(signs), _passing_twins(signs) & (signs[:, _LONELINESS] >= _LONELY)
        if self._twins is not None and twins.any():
            risks[twins] = np.minimum(risks[twins], self._twins.risks(signs[twins, _CONFLICT]))
        return risks
