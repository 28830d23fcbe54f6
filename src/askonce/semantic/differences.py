"""Learn how far two like answers differ because of the words in which their questions differ.

The judge takes for style whatever it cannot foretell. In a catalogue, where each product has an answer of its
own, that would be the very point of the answer. It shows in another way: among answers that the judge finds
alike, those whose questions name the same product share more words. So the distance between two such answers
is fitted as a constant, which is the model's free wording, plus a cost for each word that only one question
has.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from askonce.semantic.notes import Terms
from askonce.semantic.ridge import ridge_fit
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import Floats, Slots, Vocabulary, commonest, joined, owners_of

_MOST_TERMS = 400
_MOST_FITS = 3
"""These two limit the cost of the regression."""


class _Fit(NamedTuple):
    costs: dict[int, float]
    rare: float
    """The cost of each term that is too rare to have its own."""
    bearable: float


class Differences:
    def __init__(self) -> None:
        self._fits: list[_Fit] = []

    def learn(self, questions: Sequence[Terms], pairs: Slots, distances: Floats) -> None:
        """`pairs` has two rows of places among the questions, and `distances` those of their answers."""
        vocabulary = Vocabulary(questions)
        common = commonest(vocabulary.counts(questions), TUNING.own_cost, _MOST_TERMS)
        # Column 0 counts all the other terms.
        columns = np.zeros(len(vocabulary), np.intp)
        columns[common] = np.arange(1, len(common) + 1)
        has = np.zeros((len(questions), len(common) + 1), np.float32)
        has[owners_of(questions), columns[vocabulary.slots_of(joined(questions))]] = 1
        differ = np.abs(has[pairs[0]] - has[pairs[1]])
        rare = [frozenset(bag[columns[vocabulary.slots_of(bag)] == 0].tolist()) for bag in questions]
        differ[:, 0] = [len(rare[a] ^ rare[b]) for a, b in pairs.T.tolist()]
        # A large difference hides a small one, so each fit is made on the pairs that the earlier ones pass.
        while len(distances) and len(self._fits) < _MOST_FITS:
            costs, style = _regression(differ, distances)
            bearable = TUNING.beyond_style * max(style, TUNING.least_style)
            own = dict(zip(vocabulary.terms[common].tolist(), costs[1:].tolist(), strict=True))
            self._fits.append(_Fit(own, float(costs[0]), bearable))
            passed = differ @ costs <= bearable
            differ, distances = differ[passed], distances[passed]

    def matter(self, terms: Set[int]) -> bool:
        """Whether questions that differ in these terms get answers that differ in more than style."""
        return any(sum([costs.get(term, rare) for term in terms]) > most for costs, rare, most in self._fits)


def _regression(differ: Floats, distances: Floats) -> tuple[Floats, float]:
    """The cost of each column, and the constant."""
    # The costs add up only roughly, so the pairs that differ least count most.
    weights = 1 / (1 + differ.sum(1))
    weights /= weights.mean()
    mean = weights @ differ / len(weights)
    roots = np.sqrt(weights)
    costs = ridge_fit((differ - mean) * roots[:, None], distances * roots, TUNING.cost_ridge)
    return np.asarray(costs, np.float32), float(np.mean(weights * distances) - mean @ costs)
