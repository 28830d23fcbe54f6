"""Certify, from counts of trials, that the share of wrong answers is within the budget.

A trial is an offer whose score was fixed before the model's answer came. Nothing here is fitted.

For each cut, the trials at or above it feed a likelihood ratio between "wrong far less often than the budget"
and "wrong as often as the budget". While the true rate is at or above the budget, that ratio is a
supermartingale, so by Ville's inequality the chance that it ever reaches 1/c is at most c, however often it
is looked at. An average of such ratios has the same property. So the cuts are tested together, by the closed
testing procedure, and the confidence holds for all of them at once.
"""

import math
from itertools import compress, count
from statistics import fmean

from askonce.semantic.tuning import TUNING

Counts = list[list[int]]
"""For each cut, the right and the wrong trials whose score lies between it and the stricter one."""


def no_counts() -> Counts:
    return [[0, 0] for _ in TUNING.cuts]


def band_of(score: float) -> int:
    """The strictest cut that the score reaches."""
    return sum(score < cut for cut in TUNING.cuts)


def certified(periods: list[Counts], budget: float, held: int = -1) -> int:
    """The loosest cut whose error rate is shown to be within the budget, or -1.

    `held` is the cut that was certified before. The confidence covers the first time that the ratio is high
    enough, so a certificate stands until the trials no longer favour it at all.
    """
    ratios = _ratios(periods, budget)
    surplus = [weight * (ratio - _enough()) for ratio, weight in zip(ratios, TUNING.weights, strict=True)]
    # A cut must pass in an average with any others, and the worst company is all of those that fall short.
    shortfall = -sum(min(one, 0) for band, one in enumerate(surplus) if band != held)
    passing = [
        surplus[band] >= shortfall or (band <= held and ratio >= 1) for band, ratio in enumerate(ratios)
    ]
    return max(compress(count(), passing), default=-1)


def upper_limit(periods: list[Counts], band: int, budget: float) -> float:
    """The lowest error rate that is ruled out for a certified cut, with that cut's share of the chance."""
    enough = _enough() * sum(TUNING.weights) / TUNING.weights[band]
    low, high = budget * TUNING.hope, budget
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if _ratio(periods, band, middle, budget) >= enough else (middle, high)
    return high


def trials_needed(periods: list[Counts], budget: float) -> int:
    """About how many more right trials would certify a first cut."""
    lacking = math.log(_enough() / max(fmean(_ratios(periods, budget), TUNING.weights), 1e-300))
    return max(math.ceil(lacking / math.log((1 - budget * TUNING.hope) / (1 - budget))), 1)


def _enough() -> float:
    return 1 / (1 - TUNING.confidence)


def _ratios(periods: list[Counts], budget: float) -> list[float]:
    return [_ratio(periods, band, budget, budget) for band in range(len(TUNING.cuts))]


def _ratio(periods: list[Counts], band: int, rate: float, budget: float) -> float:
    """The evidence against `rate`, averaged over the period in which counting starts."""
    total, right, wrong, hoped = 0.0, 0, 0, TUNING.hope * budget
    for start in reversed(range(len(periods))):
        right += sum(counts[0] for counts in periods[start][: band + 1])
        wrong += sum(counts[1] for counts in periods[start][: band + 1])
        weight = TUNING.later_periods / (start * (start + 1)) if start else 1 - TUNING.later_periods
        log_ratio = right * math.log((1 - hoped) / (1 - rate)) + wrong * math.log(hoped / rate)
        total += weight * math.exp(min(log_ratio, 100))
    return total
