"""Decide whether a question may have the answer that a group of stored questions has.

The guards stop look-alikes: questions that are worded like a stored one, and differ in a point that the
encoder hardly sees. Evidence cannot warn of one that nobody has asked yet. Questions that are worded quite
differently are what the evidence is about, so there the guards check only the facts.

A group that has been asked in one way vouches for that way alone. One that has been asked in many ways has
shown that wording is free, so there a typo or an idle word is no reason to object.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from itertools import filterfalse

from askonce.semantic.guards import structure, typos
from askonce.semantic.guards.chinese import is_han
from askonce.semantic.guards.reading import ParsedQuestion, read

_VARIED = 4
"""From this many really different wordings on, a group is varied."""
_INVENTIVE = 0.25
"""If this share of a group holds a word of its own, refusing every new word would cost too many hits."""
_NEAREST = 8


def objection(
    question: str, familiar: Sequence[str], is_idle: Callable[[str], bool] = lambda term: False
) -> str | None:
    """Name what stands against reuse. `familiar` holds the questions with that answer, the nearest first.

    A term is idle if the traffic has shown that adding or dropping it changes no answer.
    """
    if not familiar:
        return "unfamiliar"
    asked = read(question)
    if not (asked.terms or asked.expressions):
        return "no_content"
    # The nearest few usually vouch for the question, and reading the others would take most of the time.
    found = None
    for count in sorted({1, min(_NEAREST, len(familiar)), len(familiar)}):
        if (found := _objection(asked, _Group(familiar[:count], is_idle))) is None:
            break
    return found


class _Group:
    def __init__(self, questions: Sequence[str], is_idle: Callable[[str], bool]) -> None:
        self._is_idle = is_idle
        self.members = list(map(read, questions))
        self.nearest = self.members[:_NEAREST]
        self.terms: set[str] = set()
        recurring: set[str] = set()
        for member in self.members:
            recurring |= self.terms & member.terms
            self.terms |= member.terms
        self.core = frozenset.intersection(*(member.terms for member in self.members))
        """The terms that every member holds."""
        # Words used once are left out, or one question under six unlisted greetings would pass for six.
        self.is_varied = len({member.terms & recurring for member in self.members}) >= _VARIED
        self._recurring = recurring

    @property
    def is_inventive(self) -> bool:
        """Whether many members hold a word that no other does, so that the next is expected to as well."""
        inventive = sum(not member.terms <= self._recurring for member in self.members)
        return inventive >= _INVENTIVE * len(self.members)

    def unseen_in(self, asked: ParsedQuestion) -> Set[str]:
        return set(filterfalse(self._is_idle, asked.terms - self.terms))

    def missing_from(self, asked: ParsedQuestion) -> Set[str]:
        return set(filterfalse(self._is_idle, self.core - asked.terms))

    def mostly(self, one_for_each_member: Iterable[object]) -> bool:
        return 2 * sum(map(bool, one_for_each_member)) > len(self.members)


def _objection(asked: ParsedQuestion, group: _Group) -> str | None:
    members = group.members
    if all(member.expressions != asked.expressions for member in members):
        return "symbol"
    # The answer may hang on the figures, so some question must have had it with the same ones.
    figures_count = not group.is_varied or group.mostly(member.figures for member in members)
    if figures_count and not any(structure.same_figures(asked, member) for member in members):
        return "figure"
    # A word that is idle where it comes and goes still counts where it takes the place of its opposite.
    new = asked.terms - group.terms
    if new and any(structure.reverses(asked, new, known) for known in group.nearest):
        return "opposite"
    unseen = group.unseen_in(asked)
    if not group.is_varied:
        return _against_narrow(asked, unseen, group)
    twins = [known for known in members if known.terms == asked.terms]
    turned = _unless_one_agrees([structure.difference(asked, twin) for twin in twins])
    return turned or _against_varied(asked, unseen, group)


def _against_narrow(asked: ParsedQuestion, unseen: Set[str], group: _Group) -> str | None:
    distance = min(len(asked.terms ^ known.terms) for known in group.nearest)
    closest = [known for known in group.nearest if len(asked.terms ^ known.terms) == distance]
    missing = group.missing_from(asked)
    return _unless_one_agrees([_against_one(asked, unseen, known, missing) for known in closest])


def _against_one(
    asked: ParsedQuestion, unseen: Set[str], known: ParsedQuestion, missing: Set[str]
) -> str | None:
    if structure.is_idle_change(asked, unseen, known, missing):
        return structure.difference(asked, known) or structure.nuance(asked, known)
    if not structure.is_reworded(asked, unseen, known, missing):
        return "new_content" if unseen else "missing_content"
    if not (asked.names.isdisjoint(unseen) and known.names.isdisjoint(missing)):
        return "name"
    if any(term.endswith("ly") for term in unseen - structure.LIGHT):
        return "new_content"  # An adverb is a condition: "recursively", "remotely", "monthly".
    if asked.dates != known.dates:
        return "date"
    return structure.contradiction(asked, known)


def _against_varied(asked: ParsedQuestion, unseen: Set[str], group: _Group) -> str | None:
    members = group.members
    new_polarity = all(bool(member.denied) != bool(asked.denied) for member in members)
    if new_polarity and any(structure.negates(asked, known) for known in group.nearest):
        return "negation"
    new_kind = all(asked.asks.isdisjoint(member.asks) for member in members)
    if new_kind and any(structure.asks_something_else(asked, known) for known in group.nearest):
        return "question_type"
    if unseen & asked.dates and group.mostly(member.dates for member in members):
        return "date"
    return "name" if unseen & asked.names else _pointed_change(asked, unseen, group)


def _pointed_change(asked: ParsedQuestion, unseen: Set[str], group: _Group) -> str | None:
    """Object if the question is one of a varied group's own, with one telling word added or dropped."""
    missing = group.missing_from(asked)
    if not (unseen or missing):
        return None
    changes = (structure.replaced_terms(asked, unseen, known) for known in group.nearest)
    pointed = [replaced for replaced in changes if replaced is not None]
    if not pointed:
        return None
    repaired = {term: typos.meant(term, group.terms) for term in unseen}
    # Chinese words that the group has spelt in other combinations are not new.
    characters = set("".join(group.terms))
    new = {
        term for term in unseen if repaired[term] is None and not (is_han(term) and characters >= set(term))
    }
    new -= structure.LIGHT
    if missing - set(repaired.values()):
        return "missing_content"
    if not new:
        return None
    # Where the members often bring words of their own, one more is likely to be a synonym too, unless it
    # takes the place of what most of them ask about, or adds a condition.
    usual = any(group.mostly(term in m.terms for m in group.members) for gone in pointed for term in gone)
    return "new_content" if usual or structure.adds_condition(asked, new) or not group.is_inventive else None


def _unless_one_agrees(objections: list[str | None]) -> str | None:
    return objections[0] if objections and all(objections) else None
