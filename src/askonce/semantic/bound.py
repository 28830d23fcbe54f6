"""Certify, from counts of trials, that the share of wrong answers is within the budget.

A trial is an offer whose score was fixed before the model's answer came. Nothing here is fitted.

For each cut, the trials at or above it feed a likelihood ratio between "wrong far less often than the budget"
and "wrong as often as the budget". While the true rate is at or above the budget, that ratio is a
supermartingale, so by Ville's inequality the chance that it ever reaches 1/c is at most c, however often it
is looked at. The cuts share the allowed chance by the fallback procedure, so the confidence holds for all
of them together.
"""

import math

from askonce.semantic.tuning import TUNING

Counts = list[list[int]]
"""For each cut, the right and the wrong trials whose score lies between it and the stricter one."""


def no_counts() -> Counts:
    return [[0, 0] for _ in TUNING.cuts]


def least_score(budget: float) -> float:
    """Below this score no cut could be certified, so no offer is made."""
    return TUNING.cuts[-1 if budget >= TUNING.loose_budget else -2]


def band_of(score: float) -> int:
    """The strictest cut that the score reaches."""
    return sum(score < cut for cut in TUNING.cuts)


def certified(periods: list[Counts], budget: float, held: int = -1) -> tuple[int, float] | None:
    """The loosest cut whose error rate is shown to be within the budget, and the chance spent on it.

    `held` is the cut that was certified before. The confidence covers the first time that the ratio is high
    enough, so a certificate stands until the trials no longer favour it at all.
    """
    found, chance = None, 0.0
    for band, share in enumerate(TUNING.chances[: band_of(least_score(budget)) + 1]):
        chance += share * (1 - TUNING.confidence)
        ratio = _ratio(periods, band, budget, budget)
        if ratio * chance >= 1 or (band <= held and ratio >= 1 and chance):
            found = band, chance
        else:
            chance = 0.0
    return found


def upper_limit(periods: list[Counts], band: int, chance: float, budget: float) -> float:
    """The lowest error rate that the same test rules out for a certified cut."""
    low, high = budget * max(TUNING.hopes), budget
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if _ratio(periods, band, middle, budget) * chance >= 1 else (middle, high)
    return high


def trials_needed(periods: list[Counts], budget: float) -> int:
    """About how many more right trials would certify a first cut."""
    band = TUNING.chances.index(max(TUNING.chances))
    ratio = _ratio(periods, band, budget, budget) * TUNING.chances[band] * (1 - TUNING.confidence)
    gain = math.log((1 - budget * sum(TUNING.hopes) / len(TUNING.hopes)) / (1 - budget))
    return max(math.ceil(-math.log(max(ratio, 1e-300)) / gain), 0)


def _ratio(periods: list[Counts], band: int, rate: float, budget: float) -> float:
    """The evidence against `rate`, averaged over the hopes and over the period in which counting starts."""
    total, right, wrong = 0.0, 0, 0
    for start in reversed(range(len(periods))):
        right += sum(counts[0] for counts in periods[start][: band + 1])
        wrong += sum(counts[1] for counts in periods[start][: band + 1])
        weight = TUNING.later_periods / (start * (start + 1)) if start else 1 - TUNING.later_periods
        for hope in TUNING.hopes:
            hoped = hope * budget
            log_ratio = right * math.log((1 - hoped) / (1 - rate)) + wrong * math.log(hoped / rate)
            total += weight * math.exp(min(log_ratio, 100)) / len(TUNING.hopes)
    return total
