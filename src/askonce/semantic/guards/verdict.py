"""Decide whether a question may have the answer that a group of stored questions has.

A group that has been asked in one way vouches for that way alone. One that has been asked in many ways
has shown that wording is free, and then only what the group never varied, or a pointed change, counts.
"""

from collections.abc import Sequence

from askonce.semantic.guards.chinese import is_han
from askonce.semantic.guards.group import Group, summarise
from askonce.semantic.guards.opposites import opposites
from askonce.semantic.guards.reading import Reading, read
from askonce.semantic.guards.structure import difference, is_pointed_change, nuance

_VARIED = 5
_NEAREST = 8
_CLOSED = ("nothing", "whether", "can", "should", "must")


def objection(question: str, familiar: Sequence[str]) -> str | None:
    """Name what stands against reuse. `familiar` holds the questions with that answer, nearest first."""
    if not familiar:
        return "unfamiliar"
    asked, group = read(question), summarise(frozenset(familiar))
    if not asked.terms:
        return "no_content"
    if 2 * group.figured > group.size:
        # The answer may hang on the figures, so only questions with the same ones can vouch for it.
        if asked.figures not in group.figures:
            return "figure"
        familiar = [known for known in familiar if read(known).figures == asked.figures]
        group = summarise(frozenset(familiar))
    nearest = [read(known) for known in familiar[:_NEAREST]]
    unseen = {term for term in asked.terms if term not in group.terms}
    if unseen and any(opposites(term) & (nearest[0].terms - asked.terms) for term in unseen):
        return "opposite"
    if group.wordings < _VARIED:
        return _against_narrow(asked, unseen, group, nearest)
    return _against_varied(asked, unseen, group, nearest)


def forget() -> None:
    """Drop every question that this process has kept for speed."""
    read.cache_clear()
    summarise.cache_clear()


def _against_narrow(asked: Reading, unseen: set[str], group: Group, nearest: list[Reading]) -> str | None:
    if unseen:
        return "new_content"
    if not group.core <= asked.terms:
        return "missing_content"
    distance = min(len(asked.terms ^ known.terms) for known in nearest)
    closest = [known for known in nearest if len(asked.terms ^ known.terms) == distance]
    return _unless_one_agrees([difference(asked, known) or nuance(asked, known) for known in closest])


def _against_varied(asked: Reading, unseen: set[str], group: Group, nearest: list[Reading]) -> str | None:
    if not group.core <= asked.terms:
        return "missing_content"
    if group.negated == (0 if asked.denied else group.size):
        return "negation"
    twins = [known for known in nearest if known.terms == asked.terms]
    if asked.asks.isdisjoint(group.asks) and (twins or asked.asks.isdisjoint(_CLOSED)):
        return "question_type"
    if unseen & asked.names:
        return "name"
    if unseen & asked.dates and 2 * group.dated > group.size:
        return "date"
    # Chinese words that the group has spelt in other combinations are not news.
    unseen = {term for term in unseen if not (is_han(term) and group.characters.issuperset(term))}
    if unseen and any(is_pointed_change(asked, unseen, known) for known in nearest):
        return "new_content"
    return _unless_one_agrees([difference(asked, known) for known in twins])


def _unless_one_agrees(objections: list[str | None]) -> str | None:
    return objections[0] if objections and all(objections) else None
