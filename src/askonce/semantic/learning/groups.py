"""Whether answers say the same thing, judged without a language model.

Shared rare terms propose it, and clashing claims forbid it. The questions check it: if two sets of answers
are one answer in two wordings, then nothing about a question tells which wording it got.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from askonce.semantic.learning.algebra import product
from askonce.semantic.learning.claims import Claims, Clash, answer_terms, claims_of, clash
from askonce.semantic.learning.records import Record, terms_in, vectors_in
from askonce.semantic.learning.terms import BUCKETS, Floats, Frequencies

SAMPLE = 32
"""A group is judged by this many of its newest members."""
_FEW = 3
_MANY = 12
_ONE_WORDING = 0.65
_VERBATIM = 0.9
_AS_ALIKE = 0.8
_OWN_SHARE = 0.55
"""Of a group's cohesion, what a newcomer must reach."""
_MIXED = 1.4
_SEGREGATED = 0.15
_APART = 2.2
_CAUTIOUS_BAR = 0.35
_LOWEST_BAR = 0.13
_FOLDED = 1024
_EVEN = Frequencies()


class Profile:
    """A set of answers, and the questions that got them."""

    def __init__(self, members: Sequence[Record], words: Frequencies) -> None:
        self.members = members
        self.group = members[0].group
        self.size = len(members)
        self._terms, self._rows = words.unit_rows([answer_terms(m.detail.answer) for m in members])
        self._mean = self._rows.mean(axis=0)

    @cached_property
    def claims(self) -> Claims:
        return claims_of([member.detail.answer for member in self.members])

    @cached_property
    def cohesion(self) -> float:
        """The mean likeness of two members."""
        return (self.size * float(self._mean @ self._mean) - 1) / (self.size - 1) if self.size > 1 else 0.0

    @cached_property
    def questions(self) -> tuple[Floats, float]:
        """Their mean, and their summed squared distances from it."""
        cards = [member.card for member in self.members]
        terms, rows = _EVEN.unit_rows([terms_in(card) for card in cards])
        lexical = np.bincount(terms % _FOLDED, rows.mean(axis=0), _FOLDED).astype(np.float32)
        mean = np.concatenate([vectors_in(cards).mean(axis=0), lexical]) / np.float32(2**0.5)
        return mean, self.size * (1 - float(mean @ mean))

    def likeness(self, others: Sequence["Profile"]) -> list[float]:
        """For each of the others, the mean cosine between an answer of theirs and one of ours."""
        spread = np.zeros(BUCKETS, np.float32)
        spread[self._terms] = self._mean
        return [float(spread[other._terms] @ other._mean) for other in others]

    def closest(self, other: "Profile") -> float:
        """The likeness of the most alike pair, one answer from each."""
        _, ours, theirs = np.intersect1d(self._terms, other._terms, assume_unique=True, return_indices=True)
        return float(product(self._rows[:, ours], other._rows[:, theirs].T).max())

    def divisions(self, bar: float) -> Iterator[tuple[list[Record], list[Record]]]:
        """Ways to cut the members in two: off the best-linked core, and where their answers differ most."""
        linked = product(self._rows, self._rows.T) >= _near_copy(bar)
        np.fill_diagonal(linked, True)
        core = np.linalg.matrix_power(linked, self.size)[linked.sum(axis=1).argmax()]
        centred = self._rows - self._mean
        for side in core, _main_axis(product(centred, centred.T)) > 0:
            if 1 < side.sum() < self.size - 1:
                yield list(compress(self.members, side)), list(compress(self.members, ~side))


def _main_axis(gram: Floats) -> Floats:
    """By power iteration, as LAPACK would call in threads."""
    axis = gram[int(gram.diagonal().argmax())]
    for _ in range(12):
        axis = gram @ axis / (np.abs(axis).max() + np.float32(1e-9))
    return np.asarray(axis)


def separation(one: Profile, other: Profile) -> float:
    """The F ratio of their questions: about 1 if both sets were drawn from one source."""
    (ours, our_scatter), (theirs, their_scatter) = one.questions, other.questions
    variance = (our_scatter + their_scatter) / max(one.size + other.size - 2, 1)
    return float((ours - theirs) @ (ours - theirs)) / (max(variance, 1e-3) * (1 / one.size + 1 / other.size))


def apart(one: Profile, other: Profile) -> bool:
    return min(one.size, other.size) > _FEW and separation(one, other) > _APART


def bar_from(strangers: Floats) -> float:
    """How alike answers must be: well above what answers to clearly different questions reach here."""
    if len(strangers) < 8:
        return _CAUTIOUS_BAR
    bar = max((1.5 + 10 / len(strangers)) * float(np.quantile(strangers, 0.9)), _LOWEST_BAR)
    return min(bar, 0.9 if len(strangers) >= 30 else _CAUTIOUS_BAR)


def _near_copy(bar: float) -> float:
    return min(max(1.7 * bar, 0.5), 0.95)


def _alike(one: Profile, other: Profile, likeness: float, needed: float, bar: float) -> bool:
    """Alike on the whole, or somewhat less so but bridged by a pair of near copies."""
    return likeness >= needed or (likeness >= 0.65 * needed and one.closest(other) >= _near_copy(bar))


def admits(group: Profile, answer: Profile, likeness: float, bar: float) -> bool:
    """Judged by the answers alone, or a likely question would vouch for its own answer."""
    needed = min(max(bar * (1 + 0.8 / group.size), _OWN_SHARE * group.cohesion), 0.95)
    return _alike(group, answer, likeness, needed, bar) and not clash(answer.claims, group.claims)


def home_of(
    answer: Profile, ranked: Sequence[tuple[float, Profile]], expected: Profile, bar: float
) -> Profile | None:
    """The group that an answer joins. `ranked` has each candidate with its likeness, the highest first."""
    fitting = {group: likeness for likeness, group in ranked if admits(group, answer, likeness, bar)}
    # If two groups fit about as well, they are one answer, and expecting either was no error.
    if fitting and expected.size >= _FEW and fitting.get(expected, 0) >= _AS_ALIKE * max(fitting.values()):
        return expected
    return max(list(fitting)[:2], key=lambda group: group.size >= _FEW, default=None)


def belong_together(one: Profile, other: Profile, likeness: float, bar: float, rewords: bool) -> bool:
    few, many = sorted((one, other), key=lambda profile: profile.size)
    if few.size < _FEW:
        return admits(many, few, likeness, bar)
    # A model that repeats two answers word for word is likelier to mean two things than to have two wordings.
    cohesion = min(one.cohesion, other.cohesion)
    needed = max(bar, _OWN_SHARE * cohesion) if cohesion > _VERBATIM and not rewords else bar
    if not (_alike(one, other, likeness, needed, bar) and _overlap_in_time(one, other)):
        return False
    if separation(one, other) < _APART:
        return clash(one.claims, other.claims) < Clash.DETAIL
    # One answer may serve two kinds of question, but then the answers must show it by themselves.
    return likeness >= _AS_ALIKE * cohesion and not clash(one.claims, other.claims)


def same_in_other_words(one: Profile, other: Profile, likeness: float, bar: float, rewords: bool) -> bool:
    """If many questions mix thoroughly, little likeness will do; less still if the model rewords."""
    return (
        min(one.size, other.size) >= _MANY
        and (likeness >= bar or max(one.cohesion, other.cohesion) > _ONE_WORDING)
        and likeness >= (0.45 if rewords else 0.65) * bar
        and _overlap_in_time(one, other)
        and separation(one, other) < _MIXED
        and _segregation(one, other) < _SEGREGATED
        and clash(one.claims, other.claims) < Clash.FACT
    )


def _segregation(one: Profile, other: Profile) -> float:
    """How much more often than by chance a question's two nearest lie in its own set."""
    cards = [member.card for member in (*one.members, *other.members)]
    vectors, (_, rows) = vectors_in(cards), _EVEN.unit_rows([terms_in(card) for card in cards])
    nearness = product(vectors, vectors.T) + product(rows, rows.T)
    np.fill_diagonal(nearness, -np.inf)
    ours = np.argsort(nearness)[:, -2:] < one.size
    return float(ours[: one.size].mean() - ours[one.size :].mean())


def should_part(one: Profile, other: Profile, bar: float) -> bool:
    """Whether two parts of a group are different answers after all."""
    likeness = one.likeness([other])[0]
    if apart(one, other):
        return likeness < 0.7 * min(one.cohesion, other.cohesion)
    return not _alike(one, other, likeness, 0.85 * bar, bar)


def _overlap_in_time(one: Profile, other: Profile) -> bool:
    """An answer that took over from another is no wording of it."""
    ours, theirs = [member.id for member in one.members], [member.id for member in other.members]
    return min(ours) < max(theirs) and min(theirs) < max(ours)
