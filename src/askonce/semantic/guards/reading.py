"""What a question says, in the terms that the guards compare."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise

from askonce.semantic.guards.scanning import scan
from askonce.semantic.guards.tokens import CONTENT, Kind, Token

_MODALS = ("must", "should", "can")
_OWNERS = ("my", "your")
_PERSONS = {"i": "i", "my": "i", "you": "you", "your": "you"}
_ORDERED = CONTENT | {Kind.PERSON}


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    terms: frozenset[str]
    figures: tuple[str, ...]
    """Numbers and identifiers, in order."""
    names: frozenset[str]
    dates: frozenset[str]
    asks: frozenset[str]
    links: frozenset[str]
    """Which of 是, 有 and 在 occur. One may be left out, but a yes/no question turns on which it is."""
    tense: str
    endings: frozenset[tuple[str, str]]
    denied: frozenset[str]
    """The last term of each negated clause."""
    roles: frozenset[tuple[str, str]]
    """Each term that follows a preposition or a possessive, with that marker."""
    persons: frozenset[str]
    order: tuple[str, ...]
    """Terms and markers, with an empty string wherever anything else stood."""


@lru_cache(maxsize=32_768)
def read(question: str) -> Reading:
    tokens = _with_particles(scan(question))
    if Token(Kind.ASKS, "how much") in tokens and Token(Kind.VERB, "present") in tokens:
        tokens = [token for token in tokens if token.text != "cost"]  # "how much is it" says the same
    clauses = _clauses(tokens)
    verbs = {text for kind, text, _ in tokens if kind is Kind.VERB}
    return Reading(
        terms=frozenset(text for kind, text, _ in tokens if kind in CONTENT),
        figures=tuple(text for kind, text, _ in tokens if kind is Kind.FIGURE),
        names=frozenset(text for kind, text, _ in tokens if kind is Kind.NAME),
        dates=frozenset(text for kind, text, _ in tokens if kind is Kind.DATE),
        asks=_asks(tokens, clauses, verbs),
        links=frozenset(text for kind, text, _ in tokens if kind is Kind.FILLER and text),
        tense=_tense(tokens, verbs),
        endings=frozenset((text, ending) for _, text, ending in tokens if ending),
        denied=frozenset(_last_term(c) for c in clauses if sum(t.kind is Kind.NEGATION for t in c) % 2),
        roles=frozenset(role for clause in clauses for role in _roles(clause)),
        persons=frozenset(
            _PERSONS[text] for kind, text, _ in tokens if kind not in CONTENT and text in _PERSONS
        ),
        order=tuple(place for place, _ in groupby(map(_place, tokens))),
    )


def _with_particles(tokens: list[Token]) -> list[Token]:
    """An "in" or "on" with nothing after it is content: "is the alarm on"."""
    return [
        Token(Kind.WORD, token.text) if token.text in ("in", "at") and after.kind is Kind.PAUSE else token
        for token, after in pairwise([*tokens, Token(Kind.PAUSE, "")])
    ]


def _tense(tokens: list[Token], verbs: set[str]) -> str:
    if "past" in verbs or ("perfect" in verbs and any(token.ending == "ed" for token in tokens)):
        return "past"
    return "future" if "future" in verbs else "present"


def _clauses(tokens: list[Token]) -> list[list[Token]]:
    clauses: list[list[Token]] = [[]]
    for token in tokens:
        if token.kind is Kind.PAUSE:
            clauses.append([])
        elif token.kind is not Kind.FILLER:
            clauses[-1].append(token)
    return [clause for clause in clauses if clause]


def _asks(tokens: list[Token], clauses: list[list[Token]], verbs: set[str]) -> frozenset[str]:
    asked = {text for kind, text, _ in tokens if kind is Kind.ASKS}
    if open_ended := asked - {"whether"}:
        return frozenset(open_ended - {"what"} or open_ended)
    modal = next((modal for modal in _MODALS if modal in verbs), None)
    if modal or asked or any(clause[0].kind is Kind.VERB for clause in clauses):
        return frozenset({modal or "whether"})
    return frozenset({"nothing"})


def _last_term(clause: list[Token]) -> str:
    return next((text for kind, text, _ in reversed(clause) if kind in CONTENT), "")


def _roles(clause: list[Token]) -> list[tuple[str, str]]:
    roles: list[tuple[str, str]] = []
    markers: list[str] = []
    for kind, text, _ in clause:
        if kind is Kind.ROLE:
            markers.append(text)
        elif kind in _ORDERED:
            # "Fee on" and "fee for" are one; "in 5 days" and "for 5 days" are not.
            loose = kind is not Kind.FIGURE
            roles += [(text, "at" if loose and marker in ("in", "for") else marker) for marker in markers]
            markers = []
    return roles


def _place(token: Token) -> str:
    if token.kind in CONTENT:
        return token.text
    marks = token.kind is Kind.PERSON or (token.kind is Kind.ROLE and token.text not in _OWNERS)
    return f"<{token.text}>" if marks else ""
