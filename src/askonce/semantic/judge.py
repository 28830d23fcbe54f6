"""The local judge: it learns from traffic which part of an answer is content, and which is style.

Content is what the question foretells, and style is the rest. The fit weighs each term by how well the other
questions' answers foretell it, and then finds the combinations of terms that are foretold best. Two wordings
of one answer then lie close together even if they share few words. The fit is made twice, since the first
shows which neighbouring questions were on other topics.

A judge holds only numbers, so all tenants can share it.
"""

from collections.abc import Sequence

import numpy as np

from askonce.semantic.archive.records import Record
from askonce.semantic.differences import Differences
from askonce.semantic.notes import ASIDE, ASKED, FIGURE, NAME, Notes, notes_of, terms_and_marks, unpacked
from askonce.semantic.partners import (
    Content,
    Nearest,
    by_question,
    confirmed,
    likeness_to,
    nearest,
    usable_distances,
)
from askonce.semantic.similarity import Similarity, asked_in
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage
from askonce.semantic.vocabulary import Floats, Halves, Slots, commonest, sketches, unit

FEWEST_FITTED = 40
_SKETCH = 256
"""Plain word overlap is computed on a random projection with this many dimensions."""
_LARGEST_VOCABULARY = 6000


def words_in(answers: Halves) -> Floats:
    """The part of answers' vectors that measures plain word overlap, with no fitted direction in it."""
    return unit(answers[:, -_SKETCH:].astype(np.float32))


class LocalJudge:
    """It never changes once it is made, so threads may share it."""

    def __init__(self, records: Sequence[Record] = ()) -> None:
        notes = [notes_of(record) for record in records]
        self.usage = Usage(notes)
        self.similarity = Similarity()
        self.differences = Differences()
        self.sparseness = 0.0
        """It is 0 where each topic has many questions, and 1 in a long tail of topics with only a few."""
        self.dispersion = 0.0
        """The share of the answers that lie outside the largest scope."""
        self.rewords = False
        """The model often says the same in other words."""
        self._plain_weight = TUNING.plain_words[0]
        self._weights = np.sqrt(self.usage.rarity)
        self._rows = np.zeros(len(self._weights), np.intp)
        self._projection = np.zeros((1, 0), np.float32)
        self._centre = np.zeros(0, np.float32)
        if len(records) >= FEWEST_FITTED:
            self._fit(records, notes)

    def answer_vectors(self, notes: Sequence[Notes]) -> Floats:
        """The cosine of two rows is how alike those answers are in content."""
        slots, owners, weights, words = self._weighed(notes, self._weights, _SKETCH)
        rows, ends = self._projection[self._rows[slots]], np.cumsum(np.bincount(owners)).tolist()
        content = np.array([weights[span] @ rows[span] for span in map(slice, [0, *ends], ends)])
        return self._with_words(content - self._centre, words)

    def _weighed(
        self, notes: Sequence[Notes], weights: Floats, width: int
    ) -> tuple[Slots, Slots, Floats, Floats]:
        """The slots, owners and weights of the answers' terms, and a sketch of each answer."""
        terms, marks, owners = terms_and_marks(notes)
        # A name or figure that the answer only repeats from its question says nothing of the topic.
        kept = (marks & ASIDE == 0) & ((marks & ASKED == 0) | (marks & (FIGURE | NAME) == 0))
        kept |= (np.bincount(owners, kept) == 0)[owners]
        terms, owners = terms[kept], owners[kept]
        slots = self.usage.vocabulary.slots_of(terms)
        weights = weights[slots]
        weights /= np.sqrt(np.bincount(owners, weights * weights))[owners]
        return slots, owners, weights, sketches(terms, weights, owners, width)

    def _with_words(self, content: Floats, words: Floats) -> Floats:
        return unit(np.hstack([content, words * self._plain_weight**0.5]))

    def _fit(self, records: Sequence[Record], notes: list[Notes]) -> None:
        asked = asked_in([record.question for record in records], [record.vector for record in records])
        scopes = np.unique([record.scope for record in records], return_inverse=True)[1]
        self.dispersion = 1 - float(np.bincount(scopes).max()) / len(scopes)
        plain = self._weighed(notes, self.usage.rarity, 8 * _SKETCH)[-1]

        self.similarity = Similarity(asked)
        distances = usable_distances(self.similarity.vectors(asked), scopes, plain)
        near, partners = nearest(distances, plain), by_question(distances)
        self.sparseness = near.sparseness
        self._plain_weight = float(np.interp(near.sparseness**2, (0, 1), TUNING.plain_words))
        self.usage.learn_what_is_foretold(notes, partners)
        self._weights = np.sqrt(self.usage.foretold * self.usage.rarity)

        slots, owners, weights, words = self._weighed(notes, self._weights, _SKETCH)
        common = commonest(np.bincount(slots), 2, _LARGEST_VOCABULARY)
        if not len(common):
            return
        # Row 0 stands for every other term.
        self._rows[common] = np.arange(1, len(common) + 1)
        answers = np.zeros((len(notes), len(common) + 1), np.float32)
        answers[owners, self._rows[slots]] = weights * (self._rows[slots] > 0)
        # What all answers share is no content. If it were, traffic of random answers would all look alike.
        mean = answers.mean(0)
        answers -= mean
        content = Content(answers)
        first = answers @ content.projection(partners)
        self._projection = content.projection(confirmed(near, self._with_words(first, words)))
        self._centre, second = mean @ self._projection, answers @ self._projection
        directions = unit(second)
        self.similarity = Similarity(asked, directions).expecting(asked, directions)
        self.usage.learn_what_is_idle(notes, directions)
        vectors = self._with_words(second, words)
        self._measure_style(
            notes, near, np.take_along_axis(vectors @ vectors.T, near.places, 1), plain, words
        )

    def _measure_style(
        self, notes: list[Notes], near: Nearest, likeness: Floats, plain: Floats, words: Floats
    ) -> None:
        """Learn how far like answers differ. `likeness` is each answer's to its partners'."""
        one, rank = np.nonzero((likeness > TUNING.related) & (near.weights > 0))
        other, questions = near.places[one, rank], [unpacked(note.question) for note in notes]
        overlap = np.array([likeness_to(plain, places) for places in near.places.T])
        self.differences.learn(questions, np.array([one, other]), 1 - overlap[rank, one])
        alike, copies = likeness[:, 0] > TUNING.alike[0], likeness_to(words, near.places[:, 0]) > 0.999
        self.rewords = bool((alike & ~copies).sum() > copies.sum() / 2)
