"""Describe a lookup by its nearest stored questions: which answer they point to, and how firmly."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from askonce.semantic.learning.records import Card, Neighbour, cosines_among
from askonce.semantic.learning.signs import Signs
from askonce.semantic.learning.terms import Floats, Likeness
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


def vote(asked: Card, neighbours: Sequence[Neighbour], words: Likeness, watch: Watch) -> Vote:
    cards = [asked, *[neighbour.card for neighbour in neighbours]]
    dense = cosines_among(cards)
    mixed = (1 - _LEXICAL_SHARE) * dense + _LEXICAL_SHARE * words.among([card.terms for card in cards])
    # From here on there are few numbers, and plain lists are quicker than arrays.
    scores: dict[int, float] = {}
    for neighbour, influence in zip(neighbours, _influence(mixed), strict=True):
        scores[neighbour.group] = scores.get(neighbour.group, 0.0) + influence
    group = max(scores, key=scores.__getitem__)
    lead = scores.pop(group)

    near, cosines = mixed[0, 1:].tolist(), dense[0, 1:].tolist()
    order = sorted(range(len(near)), key=near.__getitem__, reverse=True)
    inside = [place for place in order if neighbours[place].group == group]
    outside = [place for place in order if neighbours[place].group != group]
    pulls = np.exp((mixed[0, 1:] - near[order[0]]) / 0.07).tolist()
    backing = sum(map(pulls.__getitem__, inside))
    odds = (backing + 0.02) / (sum(pulls) - backing + 0.02)
    similarity = max(map(cosines.__getitem__, inside))
    # With no rival in sight, all that is known is that any would be further off than the members.
    rival = max(map(cosines.__getitem__, outside)) if outside else min(cosines)
    signs = Signs(
        lead=4 * lead,
        nearness=5 * near[inside[0]],
        backers=log(len(inside)),
        loneliness=2 / len(inside),
        rival=4 * max([0.0, *scores.values()]),
        margin=5 * min(similarity - rival, 0.3),
        odds=log(odds) / 2,
        unseen=3 * words.unseen(asked.terms, [neighbours[place].card.terms for place in inside]),
    )
    doubted = group in watch.doubted or _refuted(group, neighbours)
    if watch.changed_at and not doubted:
        doubted = not _confirmed(group, [neighbours[place] for place in order], watch)
    members = [neighbours[place].id for place in inside]
    return Vote(group, members, similarity, signs, odds / (1 + odds) > _CLEAR_VOTE, doubted)


def _confirmed(group: int, ranked: list[Neighbour], watch: Watch) -> bool:
    """After an alarm the nearest question since must have had this answer; after a proven change, three."""
    witnesses = _WITNESSES if watch.proven else 1
    since = [neighbour.group for neighbour in ranked if neighbour.id > watch.changed_at]
    if all(neighbour.id > watch.changed_at for neighbour in ranked[:witnesses]):
        return group in since
    return since[:witnesses] == [group] * witnesses


def _influence(similarities: Floats) -> list[float]:
    """Kernel regression weights of the neighbours: unlike in a plain vote, near copies count as one."""
    kernel = np.exp(similarities - 1)
    kernel.flat[:: len(kernel) + 1] = 1 + _RIDGE
    weights: list[float] = np.linalg.solve(kernel[1:, 1:], kernel[0, 1:]).tolist()
    return weights


def _refuted(group: int, neighbours: Sequence[Neighbour]) -> bool:
    """Whether a neighbour has contradicted the group since it last gained one."""
    against = [neighbour.id for neighbour in neighbours if neighbour.card.refutes == group]
    return bool(against) and max(against) > max(near.id for near in neighbours if near.group == group)
