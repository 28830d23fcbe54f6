"""Texts as bags of hashed terms, which tell apart what an encoder blurs."""

import re
from functools import cached_property
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.learning.algebra import product

BUCKETS = 1 << 14
Terms = NDArray[np.uint16]
Floats = NDArray[np.float32]

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[^\W{_UNSPACED}]+")
_STEM_LETTERS = 5
_LEAST_WEIGHT = 0.1


def terms_of(text: str) -> Terms:
    """Word beginnings; in scripts without spaces, characters and their pairs. Never empty."""
    text = text.casefold()
    found = {word[:_STEM_LETTERS] if word.isalpha() else word for word in _WORD.findall(text)}
    for run in _RUN.findall(text):
        found.update(run, map(str.__add__, run, run[1:]))
    hashes = {crc32(term.encode(errors="replace")) % BUCKETS for term in found or [text]}
    return np.fromiter(hashes, np.uint16, len(hashes))


class Frequencies:
    """In how many texts each term occurs. The last slot counts the texts."""

    def __init__(self, counts: NDArray[np.int32] | None = None) -> None:
        self.counts = np.zeros(BUCKETS + 1, np.int32) if counts is None else counts

    def count(self, terms: Terms, step: int = 1) -> None:
        self.counts[terms] += step
        self.counts[-1] += step

    def plus(self, other: "Frequencies") -> "Frequencies":
        return Frequencies(np.maximum(self.counts + other.counts, 0))

    def weights(self, terms: Terms) -> Floats:
        """Rare terms weigh most; those that every text has, next to nothing."""
        rarity = np.log((self.counts[-1] + 1) / (self.counts[terms] + 0.5), dtype=np.float32)
        return np.asarray(np.maximum(rarity, _LEAST_WEIGHT))

    def unit_rows(self, bags: list[Terms]) -> tuple[Terms, Floats]:
        """The terms that occur at all, and for each bag a unit row of their weights."""
        every = np.concatenate(bags)
        column = np.zeros(BUCKETS, np.int16)
        column[every] = 1
        vocabulary = np.flatnonzero(column).astype(np.uint16)
        column[vocabulary] = np.arange(len(vocabulary))
        owners = np.repeat(np.arange(len(bags)), [len(bag) for bag in bags])
        weights = self.weights(every)
        rows = np.zeros((len(bags), len(vocabulary)), np.float32)
        rows[owners, column[every]] = weights / np.sqrt(np.bincount(owners, weights * weights))[owners]
        return vocabulary, rows


class Likeness:
    """Cosines between bags of terms, under frequencies that no longer change."""

    def __init__(self, words: Frequencies) -> None:
        self._words = words

    @cached_property
    def _weights(self) -> Floats:
        return self._words.weights(np.arange(BUCKETS, dtype=np.uint16))

    def among(self, bags: list[bytes]) -> Floats:
        """Each bag is the bytes of its terms. The diagonal is left undefined."""
        every = np.frombuffer(b"".join(bags), np.uint16).astype(np.intp)
        owners = np.arange(len(bags)).repeat([len(bag) // 2 for bag in bags])
        weights = self._weights[every]
        weights /= np.sqrt(np.bincount(owners, weights * weights))[owners]
        # Terms that only one bag has add nothing, so they share the first column, which is left out.
        last_place = np.empty(BUCKETS, np.intp)
        last_place[every] = np.arange(len(every))
        last = last_place[every]
        shared = np.bincount(last) > 1
        columns = shared.cumsum()
        rows = np.zeros((len(bags), columns[-1] + 1), np.float32)
        rows[owners, (columns * shared)[last]] = weights
        return product(rows[:, 1:], rows[:, 1:].T)

    def unseen(self, bag: bytes, others: list[bytes]) -> float:
        """The share of a bag's weight that lies on terms which none of the others has."""
        terms, elsewhere = np.frombuffer(bag, np.uint16), np.zeros(BUCKETS, bool)
        elsewhere[np.frombuffer(b"".join(others), np.uint16)] = True
        weights = self._weights[terms] ** 2
        return 1 - float(weights @ elsewhere[terms] / weights.sum())
