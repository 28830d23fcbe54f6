"""How questions and answers use each term, across many askers. It tells what may be an asker's own."""

from collections.abc import Sequence

import numpy as np

from askonce.answers.words import MANNERS
from askonce.semantic.notes import (
    AFFAIRS,
    ASKED,
    PROMPTED,
    Notes,
    Terms,
    hash_of,
    packed,
    terms_and_marks,
    unpacked,
)
from askonce.semantic.partners import Partners, foretold, foretold_by_chance
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import Floats, Slots, Vocabulary, rarity

_MANNERS = unpacked(packed(map(hash_of, MANNERS)))


class Usage:
    """Each array has a value for each slot of the vocabulary."""

    def __init__(self, notes: Sequence[Notes]) -> None:
        (terms, marks, _), questions = terms_and_marks(notes), [unpacked(one.question) for one in notes]
        self.size = size = len(notes)
        self.vocabulary = vocabulary = Vocabulary([_MANNERS, terms, *questions])
        self.counts = vocabulary.counts([terms])
        """In how many answers the term occurs."""
        prompted, repeated, affairs = (
            vocabulary.counts([terms[marks & mark > 0]]) for mark in (PROMPTED, ASKED, AFFAIRS)
        )
        self.rarity = rarity(self.counts, size)
        many, unprompted = TUNING.commonplace * max(size, TUNING.smallest_census), self.counts - prompted
        universal = unprompted >= max(TUNING.everyone * size, many)
        self.impersonal = universal | (vocabulary.counts([_MANNERS]) > 0)
        """The term tells nothing about anyone. Being said to many askers is not enough for that."""
        self.commonplace = self.impersonal | (unprompted >= many + affairs)
        """Many answers have the term although their request did not."""
        self._asked = asked = vocabulary.counts(questions)
        self.idle = np.zeros(len(vocabulary), bool)
        """Questions on any topic have the term, and it tells nothing of their answers."""
        self.taken_up = repeated > TUNING.taken_up * (asked + 1)
        """If a question has the term, its answer usually has it too, so the model treats it as content."""
        self.foretold = np.ones_like(self.rarity)
        """From 0 to 1, how far the question decides whether an answer has the term."""
        self.topical = np.ones(len(vocabulary), bool)
        """The question plainly has a say in that."""
        self._asides = frozenset[int]()

    def learn_what_is_foretold(self, notes: Sequence[Notes], partners: Partners) -> None:
        of_terms, of_clauses = (times * foretold_by_chance(partners) for times in TUNING.significant)
        self.foretold = foretold(partners, self.vocabulary, [unpacked(one.terms) for one in notes])
        self.topical = self.foretold >= max(TUNING.foretold, of_terms)
        bags = [np.unique(self._clauses_of(one)) for one in notes]
        clauses = Vocabulary(bags)
        counts, scattered = clauses.counts(bags), foretold(partners, clauses, bags) < of_clauses
        recurring = (counts > max(TUNING.recurring * self.size, 3)) & (counts < TUNING.everyone * self.size)
        self._asides = frozenset(clauses.terms[scattered & recurring].tolist()) - {0}

    def learn_what_is_idle(self, notes: Sequence[Notes], answers: Floats) -> None:
        purity = self.vocabulary.purity([unpacked(one.question) for one in notes], answers)
        recurring = self._asked >= max(TUNING.recurring * self.size, 20)
        self.idle = recurring & (purity < TUNING.idle) & ~self.taken_up

    def is_idle(self, term: str) -> bool:
        return bool(self.idle[self.vocabulary.slots_of(unpacked(packed([hash_of(term)])))][0])

    def has_aside(self, notes: Notes) -> bool:
        """Whether the answer has a clause that some askers get whatever they ask, and that is no courtesy."""
        return bool(self._asides) and not self._asides.isdisjoint(self._clauses_of(notes).tolist())

    def _clauses_of(self, notes: Notes) -> Terms:
        """A hash of each clause and sentence without its impersonal terms, or 0 if one term is left."""
        terms, lengths = unpacked(notes.terms), np.frombuffer(notes.lengths, np.uint16)
        terms = terms * ~self.impersonal[self.vocabulary.slots_of(terms)]
        terms = terms[np.frombuffer(notes.places, np.uint16)]
        clauses = np.cumsum(lengths, dtype=np.intp) - lengths
        sentences = clauses[np.frombuffer(notes.opens, bool)]
        return np.concatenate([_hashes(terms, clauses), _hashes(terms, sentences)])


def _hashes(terms: Terms, starts: Slots) -> Terms:
    """One for each run of terms. The order counts, since "mortgage cancelled" is not "cancel mortgage"."""
    telling = terms > 0
    weighed = np.add.reduceat(terms * np.cumsum(telling, dtype=np.uint32), starts, dtype=np.uint32)
    plain = np.add.reduceat(terms, starts, dtype=np.uint32)
    counts = np.add.reduceat(telling, starts, dtype=np.uint32)
    # Each term is weighed by its rank in its own run, rather than in the whole answer.
    before = np.cumsum(counts, dtype=np.uint32) - counts
    return np.asarray((weighed - before * plain) * (counts > 1))
