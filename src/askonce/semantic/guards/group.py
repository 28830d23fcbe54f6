"""What the questions that share an answer have in common, and how much they vary."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from askonce.semantic.guards.reading import Reading, read


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    size: int
    terms: Counter[str]
    """How many members hold each term."""
    core: frozenset[str]
    """The terms that every member holds."""
    wordings: int
    """How many really different ways of asking there are."""
    characters: frozenset[str]
    asks: frozenset[str]
    negated: int
    figured: int
    figures: frozenset[tuple[str, ...]]
    dated: int


@lru_cache(maxsize=1024)
def summarise(questions: frozenset[str]) -> Group:
    members: list[Reading] = [read(question) for question in questions]
    terms = Counter(chain.from_iterable(member.terms for member in members))
    # Words used once are left out, or one question under six unlisted greetings would pass for six.
    recurring = {term for term, count in terms.items() if count > 1}
    return Group(
        size=len(members),
        terms=terms,
        core=frozenset(term for term, count in terms.items() if count == len(members)),
        wordings=len({member.terms & recurring for member in members}),
        characters=frozenset("".join(terms)),
        asks=frozenset(chain.from_iterable(member.asks for member in members)),
        negated=sum(bool(member.denied) for member in members),
        figured=sum(bool(member.figures) for member in members),
        figures=frozenset(member.figures for member in members),
        dated=sum(bool(member.dates) for member in members),
    )
