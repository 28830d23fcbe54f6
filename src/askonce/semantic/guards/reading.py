"""What a question says, in the terms that the guards compare."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, TypeVar

from askonce.answers.memo import memoized
from askonce.answers.words import unit_at
from askonce.semantic.guards.scanning import normalised, scan
from askonce.semantic.guards.symbols import expressions_in
from askonce.semantic.guards.tokens import CONTENT, Kind, Token

T = TypeVar("T")

_MODALS = ("must", "should", "can")
_OWNERS = ("my", "your")
_PERSONS = {"i": "i", "my": "i", "you": "you", "your": "you"}
_ORDERED = CONTENT | {Kind.PERSON}
_PAUSE, _NOT, _TO = Token(Kind.PAUSE, ""), Token(Kind.NEGATION, "not"), Token(Kind.ROLE, "to")
_HOW_MUCH, _WHEN = Token(Kind.ASKS, "how much"), Token(Kind.ASKS, "when")
_PRESENT = Token(Kind.VERB, "present")
# Looking a member up on its enum is slow, and these are needed for every word.
_FILLER, _ROLE, _PERSON, _FIGURE = Kind.FILLER, Kind.ROLE, Kind.PERSON, Kind.FIGURE
_EMPTY: frozenset[Any] = frozenset()


@dataclass(frozen=True, slots=True, eq=False)
class ParsedQuestion:
    terms: frozenset[str]
    clauses: tuple[tuple[str, ...], ...]
    """The terms of each clause."""
    figures: tuple[str, ...]
    """Numbers and identifiers, in order."""
    measures: frozenset[tuple[str, str]]
    """Each figure that has a known unit, with that unit."""
    expressions: tuple[str, ...]
    """The symbols, with their operands."""
    names: frozenset[str]
    dates: frozenset[str]
    asks: frozenset[str]
    """The kind of question: its question words, or else its modal verb, "whether" or "nothing"."""
    links: frozenset[str]
    """Which of 是, 有 and 在 occur. One may be left out, but a yes/no question turns on which it is."""
    tense: str
    endings: frozenset[tuple[str, str]]
    """Each term that ended in -ed or -ing, with that ending."""
    denied: frozenset[str]
    """The last term of each negated clause."""
    roles: frozenset[tuple[str, str]]
    """Each term that follows a preposition or a possessive, with that marker."""
    persons: frozenset[str]
    order: tuple[str, ...]
    """Terms and markers, with an empty string wherever anything else stood."""


@memoized(16_384)
def read(question: str) -> ParsedQuestion:
    text = normalised(question)
    tokens = _with_conjunctions(_with_particles(scan(text)))
    if _HOW_MUCH in tokens and _PRESENT in tokens:
        tokens = [token for token in tokens if token.text != "cost"]  # "How much is it" says the same.
    texts: defaultdict[Kind, list[str]] = defaultdict(list)
    for token in tokens:
        texts[token.kind].append(token.text)
    clauses, verbs = _clauses(tokens), texts[Kind.VERB]
    content = [token.text for token in tokens if token.kind in CONTENT]
    endings = _set((text, ending) for _, text, ending in tokens if ending)
    places = [place for place, term in enumerate(content) if term[0].isdigit()] if texts[Kind.FIGURE] else []
    negated = [clause for clause in clauses if clause.count(_NOT) % 2]
    return ParsedQuestion(
        terms=frozenset(content),
        clauses=tuple(tuple(text for kind, text, _ in clause if kind in CONTENT) for clause in clauses),
        # "One" is mostly a pronoun or an article, so a 1 counts like any other word.
        figures=tuple(figure for figure in texts[Kind.FIGURE] if figure != "1"),
        measures=_set((content[place], unit) for place in places if (unit := unit_at(content, place))),
        expressions=expressions_in(text),
        names=_set(texts[Kind.NAME]),
        dates=_set(texts[Kind.DATE]),
        asks=_asks(set(texts[Kind.ASKS]), clauses, verbs),
        links=_set(filter(None, texts[Kind.FILLER])),
        tense=_tense(verbs, endings),
        endings=endings,
        denied=_set(map(_last_term, negated)),
        roles=_set(role for clause in clauses for role in _roles(clause)),
        persons=_set(_PERSONS[text] for text in texts[Kind.PERSON] + texts[Kind.ROLE] if text in _PERSONS),
        order=tuple(place for place, _ in groupby(map(_place, tokens))),
    )


def _set(items: Iterable[T]) -> frozenset[T]:
    """Most of these sets are empty, and sharing one empty set halves the memory of the cache."""
    return frozenset(items) or _EMPTY


def _with_particles(tokens: list[Token]) -> list[Token]:
    """An "in" or "on" with nothing after it is content, as in "is the alarm on"."""
    return [
        Token(Kind.WORD, token.text) if token.text in ("in", "at") and after == _PAUSE else token
        for token, after in pairwise([*tokens, _PAUSE])
    ]


def _with_conjunctions(tokens: list[Token]) -> list[Token]:
    """A "when" after its clause's question word asks nothing, as in "what does it mean when it blinks"."""
    found, asks = [], False
    for token in tokens:
        found.append(_PAUSE if asks and token == _WHEN else token)
        asks = token != _PAUSE and (asks or token.kind is Kind.ASKS)
    return found


def _tense(verbs: list[str], endings: frozenset[tuple[str, str]]) -> str:
    if "past" in verbs or ("perfect" in verbs and any(ending == "ed" for _, ending in endings)):
        return "past"
    return "future" if "future" in verbs else "present"


def _clauses(tokens: list[Token]) -> list[list[Token]]:
    clauses: list[list[Token]] = [[]]
    for token in tokens:
        if token == _PAUSE:
            clauses.append([])
        elif token.kind is not _FILLER:
            clauses[-1].append(token)
    return [clause for clause in clauses if clause]


def _asks(question_words: set[str], clauses: list[list[Token]], verbs: list[str]) -> frozenset[str]:
    if open_ended := question_words - {"whether"}:
        return frozenset(open_ended - {"what"} or open_ended)
    modal = next((modal for modal in _MODALS if modal in verbs), None)
    if modal or question_words or any(clause[0].kind is Kind.VERB for clause in clauses):
        return frozenset({modal or "whether"})
    # With its opening dropped, "I would like to close it" begins with "to", and asks how.
    return frozenset({"how" if any(clause[0] == _TO for clause in clauses) else "nothing"})


def _last_term(clause: list[Token]) -> str:
    return next((text for kind, text, _ in reversed(clause) if kind in CONTENT), "")


def _roles(clause: list[Token]) -> list[tuple[str, str]]:
    roles: list[tuple[str, str]] = []
    markers: list[str] = []
    for kind, text, ending in clause:
        if kind is _ROLE:
            markers.append(text)
        elif kind in _ORDERED:
            if ending == "ing" and markers == ["for"]:
                markers = ["to"]  # A command "for listing files" is one "to list files".
            # "Fee on" and "fee for" are one; "in 5 days" and "for 5 days" are not.
            loose = kind is not _FIGURE
            roles += [(text, "at" if loose and marker in ("in", "for") else marker) for marker in markers]
            markers = []
    return roles


def _place(token: Token) -> str:
    if token.kind in CONTENT:
        return token.text
    marks = token.kind is _PERSON or (token.kind is _ROLE and token.text not in _OWNERS)
    return f"<{token.text}>" if marks else ""
