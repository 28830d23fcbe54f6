"""How alike two questions are, as far as that bears on their answers. It is learned from the traffic.

An encoder knows the language but not the help desk: it puts "get my password" beside "set my password", and
far from "i forgto my pasword". So a question's vector has three parts: its embedding, its spelling with more
weight on the letters that tell answers apart, and the answer that a linear fit expects from those two.
"""

import re
from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import numpy as np

from askonce.answers.memo import memoized
from askonce.answers.words import HAN
from askonce.semantic.archive.index import as_rows
from askonce.semantic.notes import Terms, hash_of, packed, unpacked
from askonce.semantic.ridge import ridge_fit
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import (
    Floats,
    Halves,
    Vocabulary,
    as_halves,
    dots,
    joined,
    owners_of,
    rarity,
    sketches,
    unit,
)

_WORD = re.compile(rf"([{HAN}]+)|([^\W\d{HAN}]+)|\d+")
_GRAM = 4
_SKETCH = 512
_MOST_STRETCH = 4.0


class Asked(NamedTuple):
    """Some questions, as they are compared."""

    embeddings: Floats
    grams: list[Terms]


def asked_in(texts: Sequence[str], embeddings: Sequence[bytes]) -> Asked:
    return Asked(unit(as_rows(embeddings).astype(np.float32)), list(map(_grams_in, texts)))


def _grams_in(text: str) -> Terms:
    """The runs of four letters in each word, which a typo mostly spares. Never empty."""
    grams = {hash_of("")}
    for han, word in _WORD.findall(text.casefold()):
        if han:
            grams.update(map(hash_of, (*han, *map(add, han, han[1:]))))
        else:
            grams.update(_grams_of(word))
    return unpacked(packed(grams))


@memoized(8192)
def _grams_of(word: str) -> tuple[int, ...]:
    word = f"<{word}>"
    return tuple(hash_of(word[start : start + _GRAM]) for start in range(max(len(word) - _GRAM + 1, 1)))


def distances_from(products: Floats) -> Floats:
    """Half the squared distance of each two questions, which is about 1 if they are unrelated."""
    halves = products.diagonal() / 2
    return np.asarray(halves + halves[:, None] - products)


class Similarity:
    """It never changes once it is made, so threads may share it."""

    def __init__(self, sample: Asked | None = None, answers: Floats | None = None) -> None:
        """`answers` holds the content of each question's answer."""
        grams = sample.grams if sample else []
        self._vocabulary = Vocabulary(grams)
        self._weights = rarity(self._vocabulary.counts(grams), len(grams))
        self._fit: tuple[Halves, Floats] | None = None
        distance = 1 - float(np.square(sample.embeddings.mean(0)).sum()) if sample else 1
        self._stretch = min(max(TUNING.usual_distance / max(distance, 1e-6), 1.0), _MOST_STRETCH)
        if answers is not None:
            self._weights = np.sqrt(self._weights * self._vocabulary.purity(grams, answers))

    def expecting(self, sample: Asked, answers: Floats) -> "Similarity":
        """Add the third part, by a ridge regression. Call it before the object is shared."""
        inputs = self.vectors(sample)
        mean = inputs.mean(0)
        inputs -= mean
        fit = ridge_fit(inputs, answers, TUNING.question_ridge)
        fit *= np.sqrt(TUNING.expected / (np.square(inputs @ fit).sum(1).mean() + 1e-9))
        self._fit = as_halves(fit.T), np.asarray(mean @ fit, np.float32)
        return self

    def vectors(self, asked: Asked) -> Floats:
        grams = joined(asked.grams)
        weights = self._weights[self._vocabulary.slots_of(grams)]
        spelling = sketches(grams, weights, owners_of(asked.grams), _SKETCH) * TUNING.spelling**0.5
        inputs = np.hstack([asked.embeddings * (self._stretch * (1 - TUNING.spelling)) ** 0.5, spelling])
        # The model behind an embeddings URL may have changed since the fit.
        if self._fit is None or inputs.shape[1] != self._fit[0].shape[1]:
            return inputs
        expected = dots(as_halves(inputs), self._fit[0]) - self._fit[1]
        # The expected answer holds most of what the spelling tells, so that part is weighed down once more.
        inputs[:, -_SKETCH:] *= TUNING.spelling**0.5
        return np.hstack([inputs, expected])
