"""What answers assert. Two that are worded alike still differ if a figure, a name or a yes/no does."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from askonce.semantic.guards.opposites import opposites
from askonce.semantic.guards.scanning import scan
from askonce.semantic.guards.tokens import CONTENT, Kind
from askonce.semantic.learning.terms import terms_of

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？；])|\n")
_LIST_NUMBER = re.compile(r"(?:^|(?<=[.!?。！？]))[ \t]*\d(?:[.)] |、)", re.MULTILINE)
_TERSE = 120
"""In an answer this short, "3. Anything else?" gives a figure rather than the third item of a list."""
_RANGE = re.compile(r"\b(\d{1,3})[-–](\d{1,3})\b(?!-)")
_YES = re.compile(
    r"\W*(?:(?:yes|true|correct)\s*(?:[,.!:;—–-]|$)|(?:是的|对的|可以的?|能|会)(?:[，。！]|$))", re.I
)
_NO = re.compile(
    r"\W*(?:(?:no|false|incorrect)\s*(?:[,.!:;—–-]|$)|不(?:是|对|可以|行|能|会)的?(?:[，。！]|$))", re.I
)
_ONLY_AS = {"1": "1", "may": "May"}
"""Written otherwise, these are mostly a pronoun or an article, and a verb."""
_NUMERAL = re.compile(r"[a-z]*\d+(?:\.\d+)?")
_ALIGNED = 0.6
_MANY = 16
_SWAPS_OF_A_REWORDING = 3


class Clash(IntEnum):
    NONE = 0
    WORD = 1
    """A word stands for another, or something is added or left out. It may be a mere rewording."""
    DETAIL = 2
    """Other words stand for a figure, name or negation: "blocked" for "not allowed", "free" for "$5"."""
    FACT = 3


class Sentence(NamedTuple):
    words: frozenset[str]
    content: frozenset[str]
    facts: frozenset[tuple[Kind, str]]
    negations: int


class Claims(NamedTuple):
    sentences: frozenset[Sentence]
    content: frozenset[str]
    """Everything that any of the answers mentions."""
    settled: frozenset[tuple[Kind, str]]
    """The figures, names, dates and yes or no that most of them give."""
    numerals: frozenset[str]
    """The figures that all of them give in digits. Spelt out, a figure is often just a turn of phrase."""
    usual_news: float
    """How many words one more answer may bring that none has used; infinite until there are many."""


@lru_cache(maxsize=8192)
def _read(text: str) -> Sentence:
    tokens = scan(text)
    meant = (t for t in tokens if t.text not in _ONLY_AS or _ONLY_AS[t.text] in text)
    content = {(token.kind, token.text) for token in meant if token.kind in CONTENT}
    facts = {(kind, text) for kind, text in content if kind is not Kind.WORD}
    facts.update((Kind.NEGATION, word) for word, form in (("yes", _YES), ("no", _NO)) if form.match(text))
    return Sentence(
        frozenset(token.text for token in tokens if token.kind is not Kind.PAUSE),
        frozenset(text for _, text in chain(content, facts)),
        frozenset(facts),
        sum(token.kind is Kind.NEGATION for token in tokens),
    )


@lru_cache(maxsize=4096)
def _sentences(answer: str) -> tuple[Sentence, ...]:
    if len(answer) > _TERSE or len(_LIST_NUMBER.findall(answer)) > 1:
        answer = _LIST_NUMBER.sub(" ", answer)
    return tuple(_read(part) for part in _SENTENCE_END.split(_RANGE.sub(r"\1 to \2", answer)) if part.strip())


answer_terms = lru_cache(maxsize=4096)(terms_of)


def forget() -> None:
    answer_terms.cache_clear()
    _read.cache_clear()
    _sentences.cache_clear()


def claims_of(answers: Sequence[str]) -> Claims:
    read = [_sentences(answer) for answer in answers]
    sentences = frozenset(chain.from_iterable(read))
    given = Counter(fact for answer in read for fact in {f for sentence in answer for f in sentence.facts})
    contents = [frozenset(chain.from_iterable(sentence.content for sentence in answer)) for answer in read]
    uses = Counter(chain.from_iterable(contents))
    news = max(sum(uses[word] == 1 for word in content) for content in contents)
    written = set.intersection(*(set(_NUMERAL.findall(answer.casefold())) for answer in answers))
    return Claims(
        sentences,
        frozenset(uses),
        frozenset(fact for fact, count in given.items() if count >= 0.75 * len(read)),
        frozenset(written).intersection(text for kind, text in given if kind is Kind.FIGURE),
        3 * news + 3 if len(read) >= _MANY else math.inf,
    )


def clash(one: Claims, other: Claims) -> Clash:
    if _kinds_missing(one, other) & _kinds_missing(other, one):
        return Clash.FACT
    worst = Clash.NONE
    swaps: set[frozenset[str]] = set()
    twins = other.sentences - one.sentences
    for sentence in one.sentences - other.sentences:
        for twin in twins:
            if len(sentence.words & twin.words) < _ALIGNED * max(len(sentence.words), len(twin.words), 1):
                continue
            added, dropped = sentence.content - other.content, twin.content - one.content
            worst = max(worst, _reversal(sentence, twin), _alteration(sentence, twin, added, dropped))
            if worst is Clash.FACT:
                return worst
            if added and dropped:
                swaps.add(added | dropped)
    grown = not (one.numerals <= other.content and other.numerals <= one.content)
    grown |= len(one.content - other.content) > other.usual_news
    return max(worst, Clash.WORD) if grown or 0 < len(swaps) < _SWAPS_OF_A_REWORDING else worst


def _kinds_missing(one: Claims, other: Claims) -> set[Kind]:
    return {kind for kind, text in one.settled if text not in other.content}


def _reversal(sentence: Sentence, twin: Sentence) -> Clash:
    ours, theirs = sentence.content - twin.content, twin.content - sentence.content
    negated = (sentence.negations - twin.negations) % 2 == 1
    if any(opposites(word) & theirs for word in ours):
        return Clash.DETAIL if negated else Clash.FACT
    if not negated or len(ours) + len(theirs) > 2:
        return Clash.NONE
    return Clash.DETAIL if ours and theirs else Clash.FACT


def _alteration(sentence: Sentence, twin: Sentence, added: frozenset[str], dropped: frozenset[str]) -> Clash:
    gains = any(text in added for _, text in sentence.facts)
    loses = any(text in dropped for _, text in twin.facts)
    if not (gains or loses):
        return Clash.NONE
    return Clash.DETAIL if gains != loses and added and dropped else Clash.FACT
