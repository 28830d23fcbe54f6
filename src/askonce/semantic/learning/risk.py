"""From trials to a rule: how likely a lookup is to be wrong, and what risk the budget allows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.learning.algebra import product

Reals = NDArray[np.float64]
Flags = NDArray[np.bool_]

_SHRINKAGE = 0.5
_MOST_VARIANCE = 2.0
_STEPS = 64
_TRUST_IN_MODEL = 8.0
"""The model's own estimate counts for this many observed errors."""
_MARGIN = 1.35
_WORST_CASE = 5.0
"""No single lookup is served at more than this many times the budget, however safe the others are."""


@dataclass(frozen=True, slots=True)
class Model:
    """Logistic regression that knows how uncertain its weights are."""

    weights: Reals
    covariance: Reals

    def risks(self, signs: Reals) -> Reals:
        """Averaged over plausible weights, so lookups unlike any trial count as riskier."""
        rows = _with_constant(signs)
        variance = np.einsum("ij,ij->i", product(rows, self.covariance), rows)
        return _averaged(rows @ self.weights, variance)

    def risk(self, signs: Sequence[float]) -> float:
        """As `risks`, for the one lookup that a request waits on."""
        row = np.array((*signs, 1.0))
        return float(_averaged(row @ self.weights, row @ self.covariance @ row))


@dataclass(frozen=True, slots=True)
class Ladder:
    """Serving all lookups up to `risks[i]` is expected to be wrong at most `bounds[i]` of the time."""

    risks: Reals = field(default_factory=lambda: np.zeros(0))
    bounds: Reals = field(default_factory=lambda: np.zeros(0))

    def limit(self, budget: float) -> float:
        """The highest risk that may be served; 0 if the evidence allows none."""
        return float(self.risks[self.bounds <= budget].max(initial=0.0))


def fit(signs: Reals, wrong: Flags) -> Model:
    centre = signs.mean(axis=0)
    rows = _with_constant(signs - centre)
    prior = np.diag([_SHRINKAGE] * signs.shape[1] + [0.02])
    weights = np.zeros(rows.shape[1])
    for _ in range(30):
        risks = _logistic(rows @ weights)
        curvature = product(rows.T * (risks * (1 - risks)), rows) + prior
        step = np.linalg.solve(curvature, rows.T @ (wrong - risks) - prior @ weights)
        weights += step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 0.01:
            break
    uncentre = np.eye(len(weights))
    uncentre[-1, :-1] = -centre
    return Model(uncentre @ weights, uncentre @ np.linalg.inv(curvature) @ uncentre.T)


def ladder(traffic: Reals, tried: Reals, wrong: Flags, reported: float = 0.0) -> Ladder:
    """Bound the wrong share for each cut, given the risks of recent lookups and of trials with outcomes.

    The model's estimate for the traffic below a cut is scaled by how the trials below that cut really went,
    and by a margin. `reported` is how many times the estimate users' reports alone come to.
    """
    if not len(traffic):
        return Ladder()
    traffic, order = np.sort(traffic), np.argsort(tried)
    ends = np.unique(np.linspace(0, len(traffic) - 1, _STEPS).astype(int))
    # With some room, or where all risks are nearly equal, chance would put half of them over the cut.
    cuts = traffic[ends] * 1.02
    estimate = np.cumsum(traffic)[ends] / (ends + 1)
    trials = np.searchsorted(tried[order], cuts, side="right")
    expected = np.cumsum(np.append(0, tried[order]))[trials]
    observed = np.cumsum(np.append(0, wrong[order]))[trials]
    surplus = (observed + _TRUST_IN_MODEL) / (expected + _TRUST_IN_MODEL)
    margin = np.maximum(_MARGIN * np.maximum(surplus, 1), reported)
    # Errors may also strike where the model sees no risk to scale, and n trials never rule out one in n.
    errors = estimate * trials + observed - expected
    seen = (np.maximum(errors, 0) + 1) / np.maximum(trials, 1)
    bounds = np.maximum(margin * np.maximum(estimate, cuts / _WORST_CASE), seen)
    return Ladder(cuts, bounds)


def _with_constant(signs: Reals) -> Reals:
    rows = np.empty((len(signs), signs.shape[1] + 1))
    rows[:, :-1], rows[:, -1] = signs, 1
    return rows


def _averaged(odds: Reals, variance: Reals) -> Reals:
    # Where no trial has failed, the Gaussian estimate of the variance is far too wide.
    return _logistic(odds / (1 + np.pi / 8 * np.minimum(variance, _MOST_VARIANCE)) ** 0.5)


def _logistic(odds: Reals) -> Reals:
    return np.asarray(np.exp(-np.logaddexp(0, -odds)))
