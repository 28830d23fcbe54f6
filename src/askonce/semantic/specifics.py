"""Notice that a question is about something more particular than the questions whose answer it would get."""

from collections.abc import Sequence

import numpy as np

from askonce.semantic.judge import LocalJudge
from askonce.semantic.notes import Notes, Wording, packed, unpacked
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage


def is_familiar(asked: Wording, agreeing: Sequence[Notes], usage: Usage) -> bool:
    """A name may change the answer, and so may a word that answers take up, unless the group has had it."""
    terms = unpacked(packed(asked.terms))
    if not (telling := terms[usage.taken_up[usage.vocabulary.slots_of(terms)]].tolist()) and not asked.names:
        return True
    before = unpacked(b"".join([notes.question for notes in agreeing])).tolist()
    return all(before.count(name) > 1 for name in asked.names) and set(before).issuperset(telling)


def details_to_mention(details: frozenset[int], agreeing: Sequence[Notes]) -> frozenset[int]:
    """The question's figures and names, if most of the answers to questions with such details repeat them.

    The model would then speak of these too, so an answer to a question without them is likely to be another.
    """
    detailed = [notes for notes in agreeing if notes.details] if details else []
    repeated = sum(_set(notes.details) <= _set(notes.terms) for notes in detailed)
    return details if 2 * repeated > len(detailed) else frozenset()


def asks_the_same(
    asked: frozenset[int], to_mention: frozenset[int], offered: Notes, judge: LocalJudge
) -> bool:
    """Whether the words in which the question differs from the offer's own leave the answer as it is."""
    differences, usage = asked ^ _set(offered.question), judge.usage
    if judge.differences.matter(differences) or not to_mention & differences <= _set(offered.terms):
        return False
    # A rare name or number that both have makes two questions look alike, whatever is asked about it.
    # The score cannot be trusted then, so only idle words may differ.
    shared = usage.counts[usage.vocabulary.slots_of(unpacked(offered.details))]
    if np.all(shared >= TUNING.distracting * usage.size):
        return True
    return bool(usage.idle[usage.vocabulary.slots_of(unpacked(packed(differences)))].all())


def _set(terms: bytes) -> frozenset[int]:
    return frozenset(unpacked(terms).tolist())
