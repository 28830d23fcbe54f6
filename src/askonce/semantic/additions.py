"""Find a remark that the model added for some of those who asked a question, however many they were.

Its copies would bear it out, so it is held against the answers that do not have it. A part is a clause or a
sentence. Most arrays have two layers, one for each clause and one for that clause's sentence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.notes import AFFAIRS, ASKED, Notes, terms_and_marks, unpacked
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage

_Flags = NDArray[np.bool_]


class _Others(NamedTuple):
    """The related answers beside one of them. Each array has a row for each answer."""

    has: _Flags
    """A column for each of the one answer's terms, in the order of its clauses."""
    marks: NDArray[np.uint8]
    is_abridged: _Flags
    """It is the one answer with something left out."""


def has_addition(notes: Notes, related: Sequence[Notes], exempt: _Flags, usage: Usage) -> bool:
    """`related` includes the answer. `exempt` tells which of its terms may be shown in any case."""
    places, lengths = np.frombuffer(notes.places, np.uint16), np.frombuffer(notes.lengths, np.uint16)
    others, telling = _others(notes, related, usage), ~exempt[places]
    information = usage.rarity[usage.vocabulary.slots_of(unpacked(notes.terms))][places]
    clauses, sentences = np.arange(len(lengths)), np.frombuffer(notes.opens, bool).cumsum()
    parts = np.array([np.repeat(numbers, lengths) == numbers[:, None] for numbers in (clauses, sentences)])
    weights = np.array([parts, ~parts]) * (information * telling)
    lacks, lacks_rest = weights @ (others.has.T - np.float32(TUNING.copy)) < 0
    copies, (size, rest) = (~lacks).sum(2) - 1, weights.sum(3)

    # A few long answers that are otherwise worded differently may all have the remark by chance.
    # At either end, where a model puts its remarks, it is enough that the part is short beside the whole.
    at_an_end = (sentences == 1) | (sentences == sentences.max(initial=0))
    is_minor = (3 * size < rest) | (at_an_end & (4 * parts.sum(2) < len(places)))
    by_chance = (len(related) < TUNING.unanimous) & (lacks_rest.mean(2) > 0.5) & is_minor
    unsaid = parts & telling & (lacks @ (others.has - np.float32(TUNING.said)) <= 0)
    unsaid &= ((copies > 0) & (lacks.any(2) | by_chance))[..., None]
    words = unsaid.sum(2)
    if ((words > 1) & (lacks @ others.is_abridged)).any():
        return True

    is_new = (unsaid - TUNING.added * parts) @ information > 0
    # Two new words are mostly a term of the subject, except at either end.
    is_new[0] &= words[0] > 2
    is_new[0] |= (
        at_an_end & (copies[0] > 2) & (words[0] > 1) & (unsaid[0] @ information > TUNING.added * size[0])
    )
    # Wordings of one answer differ too, but their parts come and go with a sentence, or with the whole.
    # The clause is held against the remainder of its sentence, since it would outweigh that in the whole.
    lacks_remainder = (weights[0, 1] - weights[0, 0]) @ (others.has.T - np.float32(TUNING.copy)) < 0
    in_sentence = (lacks[0] == lacks_remainder).all(1) & ~(lacks[0] & ~lacks_rest[0]).any(1)
    is_new[0] &= ~in_sentence | (size[0] >= TUNING.copy * size[1])
    in_wording = (lacks[0] == lacks_rest[0]).all(1) & (copies[0] > 1)
    may_be_personal = ~others.has.all(0) | by_chance[0, :, None]
    is_personal = (parts[0] & may_be_personal) @ (telling & _is_stated(others))
    return bool(((is_new.any(0) | is_personal) & ~in_wording).any())


def _is_stated(others: _Others) -> _Flags:
    """The model may word one remark in many ways, and only some of them are known as statements."""
    uses, in_statements = others.has.sum(0), (others.marks & AFFAIRS > 0).sum(0)
    is_stated = in_statements >= np.maximum(TUNING.stated * uses, 2)
    return np.asarray(is_stated & ~(others.marks & ASKED).any(0))


def _others(notes: Notes, related: Sequence[Notes], usage: Usage) -> _Others:
    (terms, marks, owners), sought = terms_and_marks(related), unpacked(notes.terms)
    order = sought.argsort()
    columns = order[sought.searchsorted(terms, sorter=order).clip(max=len(sought) - 1)]
    found, table = sought[columns] == terms, np.full((len(related), len(sought)), -1, np.int16)
    table[owners[found], columns[found]] = marks[found]
    table = table[:, np.frombuffer(notes.places, np.uint16)]
    telling = ~usage.impersonal[usage.vocabulary.slots_of(terms)]
    sizes, shared = np.bincount(owners, telling), np.bincount(owners, telling & found)
    whole = shared.max()
    is_abridged = (shared >= TUNING.everyone * sizes) & (shared > whole / 2) & (sizes < whole)
    return _Others(table >= 0, table.clip(0).astype(np.uint8), is_abridged)
