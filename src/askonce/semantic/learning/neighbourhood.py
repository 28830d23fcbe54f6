"""Describe a lookup by its nearest stored questions: which answer they point to, and how firmly."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from askonce.semantic.learning.algebra import product
from askonce.semantic.learning.records import Card, Neighbour, terms_in, vectors_in
from askonce.semantic.learning.signs import Signs
from askonce.semantic.learning.terms import Floats, Frequencies
from askonce.semantic.learning.watch import Watch

NEIGHBOURS = 64
_LEXICAL_SHARE = 0.4
_RIDGE = 0.1
_CLEAR_VOTE = 0.7
_WITNESSES = 3


class Vote(NamedTuple):
    group: int
    members: list[int]
    """The neighbours in that group, nearest first."""
    similarity: float
    """The encoder's cosine to the nearest member."""
    signs: Signs
    clear: bool
    """Another answer would be a surprise."""
    doubted: bool
    """There is reason to think that the group's answer has changed, and nothing newer confirms it."""


def vote(asked: Card, neighbours: Sequence[Neighbour], words: Frequencies, watch: Watch) -> Vote:
    refuted = _refuted(neighbours)
    cards = [asked, *(neighbour.card for neighbour in neighbours)]
    vectors = vectors_in(cards)
    _, rows = words.unit_rows([terms_in(card) for card in cards])
    dense = product(vectors, vectors.T)
    mixed = (1 - _LEXICAL_SHARE) * dense + _LEXICAL_SHARE * product(rows, rows.T)
    places: dict[int, int] = {}
    labels = np.array([places.setdefault(neighbour.group, len(places)) for neighbour in neighbours])
    scores = np.bincount(labels, _influence(mixed), len(places) + 1)
    chosen = int(scores[:-1].argmax())
    lead, scores[chosen] = scores[chosen], -np.inf

    near = mixed[0, 1:]
    agrees = labels == chosen
    order = np.argsort(-near).tolist()
    ranked = [neighbours[place] for place in order]
    group = list(places)[chosen]
    members = [neighbour.id for neighbour in ranked if neighbour.group == group]
    pull = np.exp((near - near[order[0]]) / 0.07)
    backing = float(pull @ agrees)
    odds = (backing + 0.02) / (float(pull.sum()) - backing + 0.02)
    cosines = dense[0, 1:]
    similarity = float(cosines[agrees].max())
    # With no rival in sight, all that is known is that any would be further off than the members.
    rival = float(cosines[~agrees].max() if not agrees.all() else cosines.min())
    signs = Signs(
        lead=4 * float(lead),
        nearness=5 * float(near[agrees].max()),
        backers=log(agrees.sum()),
        loneliness=2 / int(agrees.sum()),
        rival=4 * float(scores.max()),
        margin=5 * min(similarity - rival, 0.3),
        odds=log(odds) / 2,
    )
    doubted = group in refuted or group in watch.doubted or not _confirmed(group, ranked, watch)
    return Vote(group, members, similarity, signs, odds / (1 + odds) > _CLEAR_VOTE, doubted)


def _confirmed(group: int, ranked: list[Neighbour], watch: Watch) -> bool:
    """After an alarm the nearest question since must have had this answer; after a proven change, three."""
    witnesses = _WITNESSES if watch.changed_at and watch.proven else 1
    since = [neighbour.group for neighbour in ranked if neighbour.id > watch.changed_at]
    if all(neighbour.id > watch.changed_at for neighbour in ranked[:witnesses]):
        return group in since
    return since[:witnesses] == [group] * witnesses


def _influence(similarities: Floats) -> Floats:
    """Kernel regression weights of the neighbours: unlike in a plain vote, near copies count as one."""
    kernel = np.exp(similarities - 1)
    among = kernel[1:, 1:]
    np.fill_diagonal(among, 1 + _RIDGE)
    return np.linalg.solve(among, kernel[0, 1:]).astype(np.float32)


def _refuted(neighbours: Sequence[Neighbour]) -> set[int]:
    """The groups that a neighbour has contradicted since they last gained one."""
    newest = {neighbour.group: neighbour.id for neighbour in sorted(neighbours)}
    return {card.refutes for id, _, card in neighbours if card.refutes and newest.get(card.refutes, id) < id}
