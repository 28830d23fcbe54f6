"""The units that a question is read in."""

from enum import IntEnum, auto
from typing import NamedTuple


class Kind(IntEnum):
    WORD = auto()
    """Content. Whatever no lexicon lists is content, so an unknown topic or language errs towards a miss."""
    FIGURE = auto()
    NAME = auto()
    DATE = auto()
    FILLER = auto()
    GREETING = auto()
    """A filler where it stands apart from the question, and content inside it."""
    OPENING = auto()
    """A filler at the start of a clause only."""
    PAUSE = auto()
    NEGATION = auto()
    ASKS = auto()
    VERB = auto()
    """An auxiliary; its text is its tense."""
    ROLE = auto()
    PERSON = auto()


CONTENT = frozenset({Kind.WORD, Kind.FIGURE, Kind.NAME, Kind.DATE})


class Token(NamedTuple):
    kind: Kind
    text: str
    ending: str = ""
    """The -ed or -ing that the stem lost."""


Lexicon = dict[str, tuple[Token, ...]]


def lexicon(kind: Kind, spellings: dict[str, str]) -> Lexicon:
    """From each meaning's comma-separated spellings, make a table from spelling to meaning."""
    return {
        spelling.strip(): (Token(kind, meaning),)
        for meaning, listed in spellings.items()
        for spelling in listed.split(",")
    }


def literally(kind: Kind, words: str) -> Lexicon:
    return lexicon(kind, {word: word for word in map(str.strip, words.split(","))})
