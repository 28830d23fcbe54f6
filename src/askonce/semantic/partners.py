"""Foretell each answer of a sample from the others, and find the part of the answers that can be foretold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from askonce.semantic.notes import Terms
from askonce.semantic.ridge import ridge_inverse
from askonce.semantic.similarity import distances_from
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import Floats, Slots, Vocabulary, joined, owners_of

Partners = Floats
"""A square matrix. Each answer's row holds the weights with which the other answers foretell it."""
_RARE = 5
_COMMON = 64
"""For a term that more answers have, one product is quicker than gathering the pairs of them."""


class Nearest(NamedTuple):
    """For each question of the sample, the nearest others."""

    places: Slots
    weights: Floats
    overlap: float
    """How many of their words the answers to two very similar questions share."""
    sparseness: float
    """It is 0 where each topic has many questions, and 1 in a long tail of topics with only a few."""


def usable_distances(questions: Floats, scopes: Slots, plain: Floats) -> Floats:
    """Other scopes give closer partners, but are infinitely far unless they answer the same questions alike.

    `plain` holds the answers as unit rows of their terms.
    """
    pooled = distances_from(questions @ questions.T)
    if not scopes.any():
        return pooled
    apart = np.where(scopes[:, None] == scopes, pooled, np.float32(np.inf))
    return max(apart, pooled, key=lambda distances: nearest(distances, plain).overlap)


def nearest(distances: Floats, plain: Floats) -> Nearest:
    distances = distances.copy()
    np.fill_diagonal(distances, np.inf)
    places = np.argpartition(distances, TUNING.partners, axis=1)[:, : TUNING.partners]
    places = np.take_along_axis(places, np.take_along_axis(distances, places, 1).argsort(1), 1)
    distances = np.take_along_axis(distances, places, 1)
    real = np.isfinite(distances)
    first, later = (likeness_to(plain, places[:, rank]) * real[:, rank] for rank in (0, _RARE - 1))
    dense, sparse = TUNING.density
    sparseness = float(np.clip((dense - later.sum() / (first.sum() + 1e-9)) / (dense - sparse), 0, 1))
    usual = np.median(distances[real[:, 0], 0]) if real.any() else 0
    excess = np.where(real, distances - usual, 0).clip(0)
    weights = real * np.exp(-TUNING.partiality * sparseness * excess)
    return Nearest(places, weights, float(np.median(first)), sparseness)


def likeness_to(rows: Floats, places: Slots) -> Floats:
    """The product of each row with the row at its place."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows[places]))


def by_question(distances: Floats) -> Partners:
    """The weights of a Gaussian process, which can tell what each part of a question does to the answer."""
    inverse = ridge_inverse(np.exp(-distances), 2 * TUNING.noise)
    inverse /= -inverse.diagonal()[:, None]
    np.fill_diagonal(inverse, 0)
    return inverse


def confirmed(near: Nearest, answers: Floats) -> Partners:
    """The nearest questions whose answers look alike."""
    (low, high), likeness = TUNING.confirmed, np.take_along_axis(answers @ answers.T, near.places, 1)
    shares = near.weights * ((likeness - low) / (high - low)).clip(0.02, 1)
    # In a long tail an answer may have no true partner, so weak ones are not made to add up to a whole.
    shares /= np.maximum(shares.sum(1, keepdims=True), near.sparseness + 1e-3)
    partners = np.zeros((len(shares), len(shares)), np.float32)
    np.put_along_axis(partners, near.places, shares, 1)
    return partners


def foretold(partners: Partners, vocabulary: Vocabulary, bags: Sequence[Terms]) -> Floats:
    """For each slot, from 0 to 1, how much likelier partners are to have a term if this answer has it."""
    slots, owners, size = vocabulary.slots_of(joined(bags)), owners_of(bags), len(vocabulary)
    seen = np.bincount(slots, minlength=size)
    owners, starts, repeated = owners[slots.argsort()], np.cumsum(seen) - seen, np.zeros(size)
    # For each term, add up the weights between the answers that have it. A product does so for common terms.
    has = np.zeros((len(common := np.flatnonzero(seen > _COMMON)), len(bags)), np.float32)
    for row, slot in zip(has, common, strict=True):
        row[owners[starts[slot] :][: seen[slot]]] = 1
    repeated[common] = (has @ partners * has).sum(1)
    for count in range(2, _COMMON + 1):
        groups = owners[starts[seen == count, None] + np.arange(count)]
        repeated[seen == count] = partners[groups[:, :, None], groups[:, None]].sum((1, 2))
    rare, share = seen <= _RARE, seen / (len(bags) + 2)
    usual = (repeated[rare].sum() + 0.5) / (seen[rare].sum() + 1)
    likelier = ((repeated + 2 * usual) / (seen + 2) - share) / (1 - share)
    return np.asarray(np.where(seen > 1, likelier, usual).clip(0.01, 1), np.float32)


def foretold_by_chance(partners: Partners) -> float:
    """The standard deviation of `foretold` for a term that answers have at random."""
    return float(np.sqrt(2 * np.square(partners).sum())) / len(partners)


class Content:
    """Finds the combinations of terms in which answers agree best with their partners."""

    def __init__(self, answers: Floats) -> None:
        """`answers` holds centred rows of weighted terms."""
        self._answers, self._ridge = answers, np.float32(TUNING.ridge)
        self._inverse = ridge_inverse(answers @ answers.T, TUNING.ridge)

    def projection(self, partners: Partners) -> Floats:
        """Each direction is weighed by how well partners agree in it (a canonical correlation)."""
        answers, inverse, ridge, size = self._answers, self._inverse, self._ridge, len(self._answers)
        # A few rounds of subspace iteration find the leading directions at a fraction of a solution's cost.
        rank = min(TUNING.directions * 3 // 2, size // 2, answers.shape[1])
        start = np.random.default_rng(0).standard_normal((size, rank), np.float32)
        scores = partners @ (partners @ start)
        for _ in range(2):
            scores = partners @ (scores - ridge * (inverse @ scores))
            scores = scores @ _whitening(scores.T @ scores)
        basis = answers.T @ (inverse @ scores)
        scores = answers @ basis
        whitening = _whitening(scores.T @ scores + ridge * (basis.T @ basis))
        scores = scores @ whitening
        agreement = scores.T @ (partners @ scores)
        correlations, axes = np.linalg.eigh((agreement + agreement.T) / 2)
        weighed = (axes * np.maximum(correlations - TUNING.chance, 0))[:, -TUNING.directions :]
        length = np.sqrt(max(float(np.square(scores @ weighed).sum()), 1.0) / size)
        return np.asarray(basis @ (whitening @ weighed) / length, np.float32)


def _whitening(products: Floats) -> Floats:
    """Given the products of some columns, the combinations of them that are orthonormal."""
    variances, axes = np.linalg.eigh(products)
    return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-6 * variances[-1] + 1e-12)), np.float32)
