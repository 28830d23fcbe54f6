"""Decide whether a stored answer may be shown to another asker. A leak is no error that the budget allows.

An answer may hold something of its own asker from anywhere: the question, the rest of the prompt, or what the
upstream knows. So nothing is offered unless other askers' answers bear it out.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.additions import Additions
from askonce.semantic.notes import (
    AFFAIRS,
    ASKED,
    BRIEF,
    FIGURE,
    INTRODUCED,
    NAME,
    PROMPTED,
    Notes,
    hash_of,
    packed,
    terms_and_marks,
    unpacked,
    wording_of,
)
from askonce.semantic.question import Question
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage

_Flags = NDArray[np.bool_]


class Disclosure:
    """For one question, and the answers that agree on what it should get.

    Most answers fail, so they are all examined at once: each array has a value for each term of each answer.
    """

    def __init__(
        self,
        question: Question,
        asked: frozenset[int],
        agreeing: Sequence[Notes],
        usage: Usage,
        related: Sequence[Notes] = (),
    ) -> None:
        """`related` answers nearly agree. They may lack only a remark that the agreeing ones have."""
        self._related = related
        self._remarks: dict[tuple[bytes, ...], bool] = {}
        """For each wording that has been examined, whether it has a remark."""
        self._question, self._asked, self._agreeing, self._usage = question, asked, agreeing, usage
        self._terms, marks, self._owners = terms_and_marks(agreeing)
        distinct, columns = np.unique(self._terms, return_inverse=True)
        slots = usage.vocabulary.slots_of(distinct)[columns]
        is_asked = (distinct == unpacked(packed(asked))[:, None]).any(0)[columns]
        prompted = marks & PROMPTED > 0

        askers = _askers(agreeing, question.user)[self._owners]
        has, has_unprompted = np.zeros((2, askers.max() + 1, len(distinct)), bool)
        has[askers, columns] = True
        has_unprompted[askers[~prompted], columns[~prompted]] = True
        witnesses, count = len(has) - 1, (has.sum(0) - 1)[columns]
        unprompted = has_unprompted.sum(0)[columns] - has_unprompted[askers, columns]
        # Two requests of one person cannot be told from two people's, and would have the same context.
        fewest = np.array([1 + notes.has_context for notes in agreeing])[self._owners]

        share = np.where(marks & AFFAIRS, 1, np.where(marks & NAME, TUNING.named, TUNING.borne_out))
        borne_out = count >= np.maximum(share * witnesses, fewest)
        # Two askers may get the same remark by chance, even one whose words belong to some other topic.
        overall = usage.counts[slots]
        on_topic = usage.topical[slots] & (count * usage.size >= witnesses * overall)
        borne_out &= on_topic | _beyond_chance(count, witnesses, overall, usage.size)
        self._exempt = usage.impersonal[slots] | (is_asked & (marks & ASKED > 0))
        own = ~(borne_out | self._exempt)
        unheard_of = (count == 0) & (overall < 2)
        # An answer that makes a single point has no room for a word that the question does not call for.
        stray = (np.bincount(self._owners) <= BRIEF)[self._owners] & ~usage.topical[slots]
        telling = own & (unheard_of | stray | (marks & (FIGURE | NAME | AFFAIRS) > 0))
        self._withheld = self._any(telling | (witnesses < fewest))
        self._withheld |= self._has_own_remark(own, usage.rarity[slots])

        # A term that came from the prompt is a detail, unless answers also use it when they are not told.
        wording = unprompted >= np.maximum(TUNING.echoed * (witnesses - count + unprompted), fewest)
        echoes = prompted & ~wording & ~usage.commonplace[slots]
        # A name may also be an ordinary word, which any number of answers would bear out.
        self._foreign = (echoes | (marks & INTRODUCED > 0)) & ~is_asked
        self._has_foreign = self._any(self._foreign)

    def allows(self, place: int) -> bool:
        """`place` is the answer's among the agreeing ones."""
        if self._withheld[place]:
            return False
        notes = self._agreeing[place]
        if not self._asked.issuperset(unpacked(notes.details).tolist()) or not self._shares_a_document(notes):
            return False
        if self._has_foreign[place]:
            foreign = self._terms[self._foreign & (self._owners == place)]
            if not self._context.issuperset(foreign.tolist()):
                return False
        exempt = self._exempt[self._owners == place]
        # A scripted model gives many copies of one answer, and this is the slowest check.
        wording = notes.terms, notes.places, notes.lengths, notes.opens, exempt.tobytes()
        if wording not in self._remarks:
            self._remarks[wording] = self._usage.has_aside(notes) or self._additions.found_in(notes, exempt)
        return not self._remarks[wording]

    def _any(self, flags: _Flags) -> _Flags:
        """For each answer, whether one of its terms has the flag."""
        return np.bincount(self._owners[flags], minlength=len(self._agreeing)) > 0

    def _has_own_remark(self, own: _Flags, information: NDArray[np.float32]) -> _Flags:
        """For each answer, whether a sentence, or a clause by several words, is mostly its asker's own."""
        agreeing = self._agreeing
        within = np.frombuffer(b"".join([notes.places for notes in agreeing]), np.uint16)
        lengths = np.frombuffer(b"".join([notes.lengths for notes in agreeing]), np.uint16)
        opens = np.frombuffer(b"".join([notes.opens for notes in agreeing]), np.uint8)
        owners = np.repeat(np.arange(len(agreeing)), [len(notes.opens) for notes in agreeing])
        clauses, sentences = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(opens, dtype=np.intp)
        places = within + self._owners.searchsorted(owners)[clauses]
        excess = np.bincount(clauses, (information * (own - TUNING.own_words))[places])
        owned = np.bincount(clauses, own[places])
        terse = (np.bincount(sentences, lengths) <= TUNING.terse) & (np.bincount(sentences, owned) > 0)
        remarks = ((excess > 0) & (owned > 1)) | (terse | (np.bincount(sentences, excess) > 0))[sentences]
        unparsed = np.array([not notes.opens for notes in agreeing]) & self._any(own)
        return np.asarray(unparsed | (np.bincount(owners[remarks], minlength=len(agreeing)) > 0))

    def _shares_a_document(self, notes: Notes) -> bool:
        documents = self._question.documents
        return not documents or not {*map(hash_of, documents)}.isdisjoint(unpacked(notes.documents).tolist())

    @cached_property
    def _additions(self) -> Additions:
        return Additions([*self._agreeing, *self._related], self._usage)

    @cached_property
    def _context(self) -> frozenset[int]:
        return wording_of(self._question.context).terms


def _askers(agreeing: Sequence[Notes], user: str) -> NDArray[np.intp]:
    """A number for each answer's asker. A person's own answers bear out nothing, except to that person."""
    apart, numbers = (0, hash_of(user)), dict[int, int]()
    names = [-1 - place if notes.asker in apart else notes.asker for place, notes in enumerate(agreeing)]
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def _beyond_chance(count: NDArray[np.intp], witnesses: int, overall: NDArray[np.intp], size: int) -> _Flags:
    """An aside that a few of all askers get will now and then come together in one neighbourhood."""
    expected = witnesses * np.maximum(overall - count - 1, 0) / max(size, 1)
    log_factorials = np.cumsum(np.log(np.arange(witnesses + 1.0).clip(1)))
    return np.asarray(count * np.log(expected + 1e-12) - log_factorials[count] < np.log(TUNING.coincidence))
