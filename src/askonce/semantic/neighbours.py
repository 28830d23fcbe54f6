"""Foretell a question's answer from the answers to the nearest stored questions. All of this is pure."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.archive.records import Record
from askonce.semantic.judge import LocalJudge, words_in
from askonce.semantic.notes import ASIDE, ASKED, BRIEF, DENIED, FIGURE, NAME, Notes, notes_of, terms_and_marks
from askonce.semantic.similarity import asked_in, distances_from
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import Floats, Halves, as_halves, dots


class Profile(NamedTuple):
    """A stored question and its answer, as one judge sees them."""

    notes: Notes
    question: Halves
    answer: Halves


def profiles_of(records: Sequence[Record], judge: LocalJudge) -> list[Profile]:
    notes = [notes_of(record) for record in records]
    asked = asked_in([record.question for record in records], [record.vector for record in records])
    questions = as_halves(judge.similarity.vectors(asked))
    return list(map(Profile, notes, questions, as_halves(judge.answer_vectors(notes))))


def answers_of(profiles: Sequence[Profile]) -> Halves:
    return np.array([profile.answer for profile in profiles])


class Neighbourhood:
    """The neighbours vote with the weights of a Gaussian process, so that near-duplicates count once."""

    def __init__(self, question: Halves, profiles: Sequence[Profile], judge: LocalJudge) -> None:
        self._strictness = float(np.interp(judge.dispersion, (0, 1), TUNING.strictness))
        questions = np.array([*(profile.question for profile in profiles), question])
        kernel = np.exp(-distances_from(dots(questions, questions)))
        self._closeness = kernel[-1, :-1]
        self._inverse = np.linalg.inv(kernel[:-1, :-1] + TUNING.noise * np.eye(len(profiles)))

        self._answers = answers = answers_of(profiles)
        self._cosines = dots(answers, answers)
        # Freely worded answers are less alike than scripted ones, so each is measured by its best matches.
        closest = np.sort(self._cosines)[:, :-1][:, -TUNING.closest :].mean(1)
        scale = np.maximum(closest, TUNING.least_closeness)
        self._likeness = self._cosines / scale / scale[:, None] * ~_at_odds([p.notes for p in profiles])
        np.fill_diagonal(self._likeness, 1)
        low, high = TUNING.alike
        self._same = np.clip((self._likeness - low) / (high - low), 0, 1)
        self._surprised = [profile.notes.surprised for profile in profiles]
        self._vote()

    @property
    def lone_rival(self) -> int | None:
        """The place of a weighty neighbour whose answer no other has, unless that answer was a surprise."""
        votes = self._votes * ((self._same >= 0.5).sum(1) == 1)
        place = int(votes.argmax())
        return place if votes[place] > TUNING.look_alike and not self._surprised[place] else None

    def without(self, place: int) -> "Neighbourhood":
        """The same neighbours in the same places, of which this one has no vote."""
        other, row = copy(self), self._inverse[place]
        other._inverse = self._inverse - np.outer(row, row) / row[place]
        other._vote()
        return other

    def _vote(self) -> None:
        self._votes = self._inverse @ self._closeness
        self._support = self._same @ self._votes
        leader = self._support.argmax()
        agree = self._same[leader] >= 0.5
        self.agreeing: list[int] = np.flatnonzero(agree).tolist()
        """The places of the neighbours whose answer has the most support, the nearest first."""
        self.related: list[int] = np.flatnonzero(~agree & (self._likeness[leader] > TUNING.related)).tolist()
        """Those of the others whose answers have much in common with it."""

    def candidates(self, latest: int) -> list[tuple[int, float]]:
        """The places in `agreeing` and the scores of the answers that could be certified, the best first.

        `latest` is the place there of the last one that confirmed the others. The score is an answer's lead
        over its strongest rival. It is reduced if the answer's own question calls for something else than
        this one does, as it does when two topics have answers much alike.
        """
        places, votes = self.agreeing, self._votes
        rival = ((1 - self._same[places]) * votes @ self._same).max(1).clip(0)
        # Row by row: the votes that foretell each neighbour's answer from the others.
        others = np.eye(len(votes))[places] - self._inverse[places] / self._inverse.diagonal()[places, None]
        spread = others @ self._cosines
        lengths = (spread * others).sum(1) * (votes @ self._cosines @ votes)
        match = (spread @ votes / np.sqrt(np.maximum(lengths, 1e-12))).clip(0)
        scores = (self._support[places] - rival) * match**self._strictness
        ranked = np.argsort(-(scores * self._closeness[places] ** TUNING.nearness))
        ranked = ranked[((scores >= TUNING.cuts[-1]) & self._is_current(latest))[ranked]]
        return list(zip(ranked.tolist(), scores[ranked].tolist(), strict=True))

    def _is_current(self, latest: int) -> NDArray[np.bool_]:
        """For each agreeing answer, whether the latest of them shares about the usual words with it."""
        answers = self._answers[self.agreeing]
        return share_usual_words(answers, answers[latest : latest + 1])


def share_usual_words(agreeing: Halves, answer: Halves) -> NDArray[np.bool_]:
    """For each agreeing answer, whether this one has about as many of its words as the others have.

    The fit ignores words that it has not seen, so a changed answer on a related subject can look like the
    old one. The next fit then takes the two for wordings of one answer. So this check does without the fit.
    """
    words = words_in(agreeing)
    usual = (np.square(words.sum(0)).sum() - len(words)) / (len(words) * (len(words) - 1))
    return np.asarray(words @ words_in(answer)[0] >= TUNING.current * usual)


def is_unlike(likeness: Floats, agreeing: Sequence[Profile], judge: LocalJudge) -> bool:
    """Whether a fresh answer has other content than the agreeing ones.

    `likeness` is the fresh answer's to each of them, and then to each of the other neighbours' answers.
    """
    answers = answers_of(agreeing)
    usual = float(np.sort(dots(answers, answers))[:, -2].mean())
    best, rival = float(likeness[: len(agreeing)].max()), float(likeness[len(agreeing) :].max(initial=0))
    least = float(np.interp(judge.sparseness, (0, 1), TUNING.unlike))
    return best < least * usual or rival - best > TUNING.outmatched


def _at_odds(notes: Sequence[Notes]) -> NDArray[np.bool_]:
    """For each two answers, whether a figure, a name, a denial or their yes and no keeps them apart."""
    verdicts = np.array([one.verdict for one in notes])
    odds: NDArray[np.bool_] = verdicts * verdicts[:, None] < 0
    terms, marks, owners = terms_and_marks(notes)
    sizes = np.bincount(owners)
    marks = np.where(marks & (ASKED | ASIDE), marks & DENIED, marks)
    marks = np.where(sizes[owners] > BRIEF, marks & (FIGURE | NAME), marks)
    facts = np.unique(terms[marks & (FIGURE | NAME | DENIED) > 0])
    if not len(facts):
        return odds
    columns = np.searchsorted(facts, terms).clip(max=len(facts) - 1)
    found = facts[columns] == terms
    table = np.zeros((len(notes), len(facts)), np.uint8)
    table[owners[found], columns[found]] = marks[found] | 128
    lacks = (table == 0).astype(np.float32)
    for kind in (FIGURE, NAME):
        gives_more = (table & kind).astype(np.float32) @ lacks.T > 0
        odds |= gives_more & gives_more.T
    denies = (table & DENIED > 0).astype(np.float32)
    affirms = (1 - lacks) * (sizes <= BRIEF)[:, None] * ~denies.any(1, keepdims=True)
    reverses = denies @ affirms.T > 0
    return np.asarray(odds | reverses | reverses.T)
