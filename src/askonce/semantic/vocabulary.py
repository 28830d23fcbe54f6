"""Count hashed terms over a sample of texts, and turn a text's terms into a vector."""

from collections.abc import Sequence

import numkong
import numpy as np
from numpy.typing import NDArray

from askonce.semantic.notes import Terms

Floats = NDArray[np.float32]
Halves = NDArray[np.float16]
"""Lookups compare vectors in half precision, which changes a cosine by less than 0.001."""
Slots = NDArray[np.intp]


class Vocabulary:
    """Gives each term of the sample a slot in arrays of counts and weights. All other terms share slot 0."""

    def __init__(self, bags: Sequence[Terms]) -> None:
        self.terms = np.unique(joined([np.zeros(1, np.uint32), *bags]))

    def __len__(self) -> int:
        return len(self.terms)

    def slots_of(self, terms: Terms) -> Slots:
        slots = self.terms.searchsorted(terms, "right") - 1
        slots[self.terms[slots] != terms] = 0
        return slots

    def counts(self, bags: Sequence[Terms]) -> NDArray[np.intp]:
        """For each slot, how many of the bags have its term."""
        return np.bincount(self.slots_of(joined(bags)), minlength=len(self))

    def purity(self, bags: Sequence[Terms], rows: Floats) -> Floats:
        """For each slot, from 0 to 1, how alike the rows of two bags are if both have its term."""
        slots, owners, counts = self.slots_of(joined(bags)), owners_of(bags), self.counts(bags)
        rows = rows - rows.mean(0)
        squares = np.square(rows).sum(1)
        together = sum(np.square(np.bincount(slots, column[owners], len(self))) for column in rows.T)
        pairs = (together - np.bincount(slots, squares[owners], len(self))) / (squares.mean() + 1e-9)
        # A term that was seen only a few times counts as middling.
        purity = (pairs / np.maximum(counts - 1, 1) + 0.6) / (counts * (counts > 1) + 2)
        return np.asarray(purity.clip(0.01, 1), np.float32)


def joined(bags: Sequence[Terms]) -> Terms:
    return np.concatenate([np.zeros(0, np.uint32), *bags])


def owners_of(bags: Sequence[Terms]) -> Slots:
    """For each of the joined terms, the place of its bag."""
    return np.repeat(np.arange(len(bags)), [len(bag) for bag in bags])


def commonest(counts: NDArray[np.intp], fewest: int, most: int) -> Slots:
    """The slots with a count of at least `fewest`, but no more than `most` of them."""
    return np.argsort(-counts, kind="stable")[: min(int((counts >= fewest).sum()), most)]


def rarity(counts: NDArray[np.intp], size: int) -> Floats:
    return np.asarray(np.log((size + 2) / (np.minimum(counts, size) + 0.5)), np.float32)


def sketches(terms: Terms, weights: Floats, owners: Slots, width: int) -> Floats:
    """A unit row for each owner, whose cosines are about those of the owners' weighted terms."""
    columns, size = owners * width + (terms >> 12) % width, (owners[-1] + 1) * width
    rows = np.bincount(columns, np.where(terms >> 31, weights, -weights), size)
    return unit(rows.astype(np.float32).reshape(-1, width))


def unit(rows: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("...i,...i->...", rows, rows) + np.float32(1e-12))
    return np.asarray(rows / lengths[..., None], np.float32)


def as_halves(rows: Floats) -> Halves:
    """NumPy's own conversion takes ten times as long. NumKong's misreads an array that is not in C order."""
    return np.asarray(numkong.Tensor(np.ascontiguousarray(rows)).astype("float16"))


def dots(rows: Halves, others: Halves) -> Floats:
    """Each row times each of the others. NumPy would call in threads, which on a busy machine cost more."""
    return np.asarray(numkong.cdist(rows, others, "dot", out_dtype="float32"), np.float32)
