"""Notice that a question is about something more particular than the questions whose answer it would get."""

from collections.abc import Sequence

import numpy as np

from askonce.semantic.judge import LocalJudge
from askonce.semantic.notes import ASKED, FIGURE, NAME, Notes, packed, terms_and_marks, unpacked
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage


def is_familiar(asked: frozenset[int], names: list[int], agreeing: Sequence[Notes], usage: Usage) -> bool:
    """A name may change the answer, and so may a word that answers take up, unless the group has had it."""
    terms = unpacked(packed(asked))
    if not (telling := terms[usage.taken_up[usage.vocabulary.slots_of(terms)]].tolist()) and not names:
        return True
    before = unpacked(b"".join([notes.question for notes in agreeing])).tolist()
    return all(before.count(name) > 1 for name in names) and set(before).issuperset(telling)


def asks_the_same(asked: frozenset[int], offered: Notes, judge: LocalJudge) -> bool:
    """Whether the words in which the question differs from the offer's own leave the answer as it is."""
    differences, usage = asked.symmetric_difference(unpacked(offered.question).tolist()), judge.usage
    if judge.differences.matter(differences):
        return False
    # A shared name or number makes two questions and their answers look alike, whatever is asked about it.
    # The score cannot be trusted then, so only idle words may differ.
    terms, marks, _ = terms_and_marks([offered])
    slots = usage.vocabulary.slots_of(terms[(marks & ASKED > 0) & (marks & (FIGURE | NAME) > 0)])
    if not np.any(usage.only_echoed[slots] & (usage.counts[slots] < TUNING.commonplace / 2 * usage.size)):
        return True
    return bool(usage.idle[usage.vocabulary.slots_of(unpacked(packed(differences)))].all())
