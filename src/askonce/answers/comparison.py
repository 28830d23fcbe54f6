"""Compare two answers. Shadow mode, audits, replay and the semantic tier all decide by this.

Freely worded answers share few words even when they agree, so the comparer looks for contradictions. It does
not understand them: two long answers on related subjects can pass for a rewording.
"""

import math
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from itertools import product

from askonce.answers.claims import Claims, Clause, claims_of
from askonce.answers.words import COURTESIES, opposites

_ALIGNED = 0.6
"""Two clauses are about the same thing if they share this much of the longer one's terms."""
_BRIEF = 12
"""An answer with no more terms than this makes a single point, so any two of its parts are rivals."""
_EDITED_TERMS = 3
"""A clause with at most this many terms replaced was edited, not reworded."""
_MANY_EDITS = 3
"""From this many edited clauses on, the model is choosing synonyms freely."""
_COPIED = 0.7
"""An answer is a copy if this share of it lies in clauses that are the same or merely edited."""
_MOST_CLAUSES = 200
"""Of the clauses that differ, this many are compared in pairs, which bounds the time for a huge answer."""
_SAME_SUBJECT = 0.25
"""From this likeness of their subjects on, two answers may be called a rewording."""
_MINUTES = {"minute": 1, "hour": 60, "day": 1440, "week": 10_080, "month": 43_200, "year": 12 * 43_200}


class Conflict(StrEnum):
    YES_NO = "yes_no"
    FIGURE = "figure"
    DATE = "date"
    NAME = "name"
    NEGATION = "negation"
    OPPOSITE = "opposite"
    SYMBOL = "symbol"
    WORD = "word"
    """One is a copy of the other with a word replaced or two exchanged. The word may be a mere synonym."""


class Agreement(StrEnum):
    SAME = "same"
    """The same text, apart from letter case and spacing."""
    REWORDED = "reworded"
    """They share their subject and their facts, and nothing in one contradicts the other."""
    DOUBTFUL = "doubtful"
    """Nothing is plainly contradicted, but only one gives some fact or denial, or they share few words."""
    DIFFERENT = "different"
    """They contradict each other, or have no word in common."""


def same_wording(first: str, second: str) -> bool:
    return first == second or first.casefold().split() == second.casefold().split()


def compare(first: str, second: str) -> Agreement:
    if same_wording(first, second):
        return Agreement.SAME
    one, other = claims_of(first), claims_of(second)
    if found := conflict(one, other):
        return Agreement.DOUBTFUL if found is Conflict.WORD else Agreement.DIFFERENT
    if one.terms.isdisjoint(other.terms):
        return Agreement.DIFFERENT if one.terms and other.terms else Agreement.DOUBTFUL
    if _subject_likeness(one, other) < _SAME_SUBJECT or _says_more(one, other) or _says_more(other, one):
        return Agreement.DOUBTFUL
    return Agreement.REWORDED


def overlap(one: Claims, other: Claims) -> float:
    """The cosine of the two sets of terms, from 0 to 1."""
    return len(one.terms & other.terms) / math.sqrt(len(one.terms) * len(other.terms) or 1)


def _subject_likeness(one: Claims, other: Claims) -> float:
    """The cosine of the counts of the terms. Counts matter, because a long answer repeats its subject."""
    ours, theirs = (
        Counter(term for clause in claims.clauses for term in clause.order if term not in COURTESIES)
        for claims in (one, other)
    )
    lengths = math.hypot(*ours.values()) * math.hypot(*theirs.values())
    return sum(count * theirs[term] for term, count in ours.items()) / (lengths or 1)


def conflict(one: Claims, other: Claims) -> Conflict | None:
    """The first point on which the answers contradict each other. A fact that one leaves out is none."""
    if {one.verdict, other.verdict} == {True, False}:
        return Conflict.YES_NO
    if _figures_differ(one, other):
        return Conflict.FIGURE
    if one.dates and other.dates and one.dates.isdisjoint(other.dates):
        return Conflict.DATE
    if _compete(one, one.dates - other.terms, other, other.dates - one.terms):
        return Conflict.DATE
    if _compete(one, one.names - other.terms, other, other.names - one.terms):
        return Conflict.NAME
    return _reversal(one, other) or _edit(one, other)


def _figures_differ(one: Claims, other: Claims) -> bool:
    if _own_figures(one, other) and _own_figures(other, one):
        return True
    # In "3 days" and "3 weeks" the figures agree, and the units do not.
    ours, theirs = dict(one.measures - other.measures), dict(other.measures - one.measures)
    return not ours.keys().isdisjoint(theirs)


def _own_figures(one: Claims, other: Claims) -> frozenset[str]:
    """The figures of `one` that `other` does not give, not even as "24 hours" for "one day"."""
    figures = one.figures
    if _both_brief(one, other):
        figures = figures.union(filter(str.isdigit, one.terms))
    if not (figures := figures - other.terms):
        return figures
    durations = {_duration(*measure) for measure in other.measures} - {None}
    return figures.difference(figure for figure, unit in one.measures if _duration(figure, unit) in durations)


def _duration(figure: str, unit: str) -> int | None:
    return (
        int(figure) * _MINUTES[unit] if unit in _MINUTES and figure.isdecimal() and len(figure) < 9 else None
    )


def _both_brief(one: Claims, other: Claims) -> bool:
    return len(one.terms) <= _BRIEF and len(other.terms) <= _BRIEF


def _compete(one: Claims, ours: frozenset[str], other: Claims, theirs: frozenset[str]) -> bool:
    """Long answers mention many names and days in passing, so there two of them must fill the same place."""
    if not (ours and theirs):
        return False
    if _both_brief(one, other):
        return True
    return any(_aligned(a, b) for a, b in product(_around(one, ours), _around(other, theirs)))


def _around(claims: Claims, names: frozenset[str]) -> list[frozenset[str]]:
    """The other terms of each clause that holds one of the names."""
    # A Chinese name is spread over the terms of its clause, one for each character.
    parts = names.union(*(name for name in names if not name.isascii()))
    found = [clause.terms - parts for clause in claims.clauses if not parts.isdisjoint(clause.terms)]
    return [rest for rest in found if rest][:_MOST_CLAUSES]


def _aligned(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    return len(ours & theirs) >= _ALIGNED * max(len(ours), len(theirs), 1)


def _own_clauses(claims: Claims, other: Claims) -> list[Clause]:
    common = set(other.clauses)
    return [clause for clause in claims.clauses if clause.asserted and clause not in common][:_MOST_CLAUSES]


def _reversal(one: Claims, other: Claims) -> Conflict | None:
    """Find a clause that the other answer negates, or repeats with a word turned into its opposite."""
    ours, theirs, brief = _own_clauses(one, other), _own_clauses(other, one), _both_brief(one, other)
    for a, b in _related(ours, theirs):
        only_a, only_b = a.terms - b.terms, b.terms - a.terms
        reversed_terms = [term for term in only_a if not opposites(term).isdisjoint(only_b)]
        if bool(reversed_terms) == (a.negated != b.negated):
            continue  # Nothing is reversed, or it is reversed twice, as in "not enabled" and "disabled".
        longer = max(len(a.terms), len(b.terms))
        aligned = len(a.terms & b.terms) + len(reversed_terms) >= max(_ALIGNED * longer, 2)
        # "Freeze the card without delay" denies the delay, and not the freezing.
        if not (brief or (aligned and (reversed_terms or (a.denied or b.denied) in a.terms & b.terms))):
            continue
        # An answer may cover both cases: "Transfers are free. Transfers abroad are not free."
        if not (_also_says(other, a, b) or _also_says(one, b, a)):
            return Conflict.OPPOSITE if reversed_terms else Conflict.NEGATION
    return None


def _related(ours: list[Clause], theirs: list[Clause]) -> Iterator[tuple[Clause, Clause]]:
    """The pairs that might reverse each other. Finding them by sets is far faster than trying every pair."""
    their_terms = frozenset[str]().union(*(clause.terms for clause in theirs))
    their_denials = [clause for clause in theirs if clause.negated]
    for a in ours:
        reversible = a.negated or not all(map(their_terms.isdisjoint, map(opposites, a.terms)))
        for b in theirs if reversible else their_denials:
            if not a.terms.isdisjoint(b.terms) or (a.negated == b.negated and len(a.terms | b.terms) == 2):
                yield a, b


def _also_says(claims: Claims, clause: Clause, rival: Clause) -> bool:
    """Whether `claims`, which holds `rival`, has another clause that agrees with `clause` as closely."""
    needed = len(clause.terms & rival.terms) + (clause.negated == rival.negated)
    return any(
        own.negated == clause.negated and own is not rival and len(own.terms & clause.terms) >= needed
        for own in claims.clauses
    )


def _edit(one: Claims, other: Claims) -> Conflict | None:
    """Where one answer is mostly a copy of the other, the little that differs is likely to be the point."""
    if overlap(one, other) < _COPIED**2:
        return None
    common = set(one.clauses).intersection(other.clauses)
    copied = sum(len(clause.order) for clause in common)
    edits = []
    for a, b in product(_own_clauses(one, other), _own_clauses(other, one)):
        if (a.order[0] == b.order[0] or a.order[-1] == b.order[-1] or a.terms == b.terms) and (
            edit := _replaced(a, b)
        ):
            edits.append(edit)
            if len(edits) == _MANY_EDITS:
                return None
            copied += min(len(a.order), len(b.order))
    length = min(sum(len(clause.order) for clause in claims.clauses) for claims in (one, other))
    if not edits or copied < _COPIED * length:
        return None
    for ours, theirs in edits:
        if all(term[-1].isdigit() for term in (*ours, *theirs)):
            return Conflict.FIGURE
        if not any(map(str.isalnum, (*ours, *theirs))):
            return Conflict.SYMBOL
    return Conflict.WORD


def _replaced(a: Clause, b: Clause) -> tuple[list[str], list[str]] | None:
    """The terms in which two clauses differ, if a few were replaced at one place or two were exchanged."""
    if len(a.terms & b.terms) * 2 < min(len(a.terms), len(b.terms)):
        return None
    ours, theirs = list(a.order), list(b.order)
    for end in (0, -1):
        while ours and theirs and ours[end] == theirs[end]:
            del ours[end], theirs[end]
    if not (ours and theirs):
        return None
    if (ours[0], ours[-1], ours[1:-1]) == (theirs[-1], theirs[0], theirs[1:-1]):
        return [ours[0], ours[-1]], [theirs[0], theirs[-1]]
    few = max(len(ours), len(theirs)) <= _EDITED_TERMS and set(ours).isdisjoint(theirs)
    return (ours, theirs) if few else None


def _says_more(one: Claims, other: Claims) -> bool:
    """Whether `one` gives a fact or a denial that `other` lacks, or adds a statement to a copy of it."""
    if _own_figures(one, other) or one.dates - other.terms:
        return True
    if other.terms <= one.terms and len(one.terms - other.terms) > _EDITED_TERMS:
        return True
    if not _both_brief(one, other):
        return False
    denies = any(clause.negated and clause.asserted for clause in one.clauses) or one.verdict is False
    also_denies = any(clause.negated for clause in other.clauses) or other.verdict is False
    return bool(one.names - other.terms) or (denies and not also_denies)
