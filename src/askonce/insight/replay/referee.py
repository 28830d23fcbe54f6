"""Judging semantic hits by the answer that the log has for each of those requests. No model is asked."""

from collections import deque
from math import sqrt

import numpy as np

from askonce.insight.replay.report import SemanticErrors
from askonce.semantic.learning.claims import Clash, claims_of, clash
from askonce.semantic.learning.terms import Frequencies, Terms, terms_of

_LINES_SHOWN = 20
_STRANGERS = 2000
_FEWEST_STRANGERS = 30
_STRANGER_QUANTILE = 0.9
_LOWEST_BAR, _HIGHEST_BAR = 0.1, 0.5
_Z = 1.96


class Referee:
    """Two answers agree if they share more rare words than is usual in this log, and no fact clashes."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._words = Frequencies()
        self._recent: deque[Terms] = deque(maxlen=64)
        self._strangers: deque[float] = deque(maxlen=_STRANGERS)
        self._judged = self._wrong = 0
        self._wrong_lines: list[int] = []

    def read(self, answer: str) -> None:
        """Any logged answer, to learn which words are rare and how alike answers are by chance."""
        terms = terms_of(answer)
        self._words.count(terms)
        if len(self._recent) > 1:
            self._strangers.append(self._likeness(terms, self._recent[0]))
        self._recent.append(terms)

    def agree(self, served: str, logged: str) -> bool:
        if served.split() == logged.split():
            return True
        if self._likeness(terms_of(served), terms_of(logged)) < self._bar():
            return False
        return clash(claims_of([served]), claims_of([logged])) is Clash.NONE

    def judge(self, served: str, logged: str, line: int) -> None:
        self._judged += 1
        if not self.agree(served, logged):
            self._wrong += 1
            if len(self._wrong_lines) < _LINES_SHOWN:
                self._wrong_lines.append(line)

    def _likeness(self, one: Terms, other: Terms) -> float:
        _, rows = self._words.unit_rows([one, other])
        return float(rows[0] @ rows[1])

    def _bar(self) -> float:
        if len(self._strangers) < _FEWEST_STRANGERS:
            return _HIGHEST_BAR
        return min(max(float(np.quantile(self._strangers, _STRANGER_QUANTILE)), _LOWEST_BAR), _HIGHEST_BAR)

    def errors(self) -> SemanticErrors:
        judged, wrong = self._judged, self._wrong
        return SemanticErrors(
            judged=judged,
            wrong=wrong,
            wrong_percent=round(100 * wrong / judged, 4) if judged else None,
            interval_percent=_wilson_percent(wrong, judged) if judged else None,
            budget_percent=100 * self._budget,
            wrong_lines=self._wrong_lines,
        )


def _wilson_percent(wrong: int, judged: int) -> tuple[float, float]:
    centre = wrong + _Z**2 / 2
    spread = _Z * sqrt(wrong * (judged - wrong) / judged + _Z**2 / 4)
    scale = 100 / (judged + _Z**2)
    return round(max(centre - spread, 0) * scale, 4), round((centre + spread) * scale, 4)
