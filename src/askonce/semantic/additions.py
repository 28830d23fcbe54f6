"""Find a remark that the model added for some of those who asked a question, however many they were.

Its copies would bear it out, so it is held against the answers that do not have it. A part is a clause or a
sentence. Most arrays have two layers, one for each clause and one for that clause's sentence.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from askonce.semantic.notes import AFFAIRS, ASKED, Notes, terms_and_marks, unpacked
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage
from askonce.semantic.vocabulary import Slots

_Flags = NDArray[np.bool_]


class Additions:
    """For the answers that agree or nearly agree, each of which has a row, with a column for each term."""

    def __init__(self, related: Sequence[Notes], usage: Usage) -> None:
        terms, marks, owners = terms_and_marks(related)
        self._terms, columns = np.unique(terms, return_inverse=True)
        self._has = np.zeros((len(related), len(self._terms)), bool)
        self._has[owners, columns] = True
        slots = usage.vocabulary.slots_of(self._terms)
        self._information, self._telling = usage.rarity[slots], ~usage.impersonal[slots]
        self._sizes = np.bincount(owners, self._telling[columns])
        uses, in_statements, echoes = (
            np.bincount(columns, flags) for flags in (None, marks & AFFAIRS > 0, marks & ASKED > 0)
        )
        # The model may word one remark in many ways, and only some of them are known as statements.
        self._is_stated = (in_statements >= np.maximum(TUNING.stated * uses, 2)) & (echoes == 0)

    def found_in(self, notes: Notes, exempt: _Flags) -> bool:
        """`notes` are one of the answers', and `exempt` tells which of its terms may be shown in any case."""
        places, lengths = np.frombuffer(notes.places, np.uint16), np.frombuffer(notes.lengths, np.uint16)
        own = self._terms.searchsorted(unpacked(notes.terms))
        has, information, telling = self._has[:, own[places]], self._information[own[places]], ~exempt[places]
        clauses, sentences = np.arange(len(lengths)), np.frombuffer(notes.opens, bool).cumsum()
        parts = np.array(
            [np.repeat(numbers, lengths) == numbers[:, None] for numbers in (clauses, sentences)]
        )
        weights = np.array([parts, ~parts]) * (information * telling)
        lacks, lacks_rest = weights @ (has.T - np.float32(TUNING.copy)) < 0
        copies, (size, rest) = (~lacks).sum(2) - 1, weights.sum(3)

        # A few long answers that are otherwise worded differently may all have the remark by chance.
        # At either end, where a model puts its remarks, it is enough that the part is short beside the whole.
        at_an_end = (sentences == 1) | (sentences == sentences.max(initial=0))
        is_minor = (size < TUNING.minor * (size + rest)) | (
            at_an_end & (parts.sum(2) < TUNING.minor * len(places))
        )
        mostly_reworded = lacks_rest.sum(2) > (~lacks_rest).sum(2)
        by_chance = (len(has) < TUNING.unanimous) & mostly_reworded & is_minor
        unsaid = parts & telling & (lacks @ (has - np.float32(TUNING.said)) <= 0)
        unsaid &= ((copies > 0) & (lacks.any(2) | by_chance))[..., None]
        words = unsaid.sum(2)
        if ((words > 1) & (lacks @ self._abridging(own))).any():
            return True

        is_new = (unsaid - TUNING.added * parts) @ information > 0
        # Two new words are mostly a term of the subject, except at either end.
        is_new[0] &= words[0] > 2
        is_new[0] |= (
            at_an_end & (copies[0] > 2) & (words[0] > 1) & (unsaid[0] @ information > TUNING.added * size[0])
        )
        # Wordings of one answer differ too, but their parts come and go with a sentence, or with the whole.
        # The clause is held against the remainder of its sentence, since it would outweigh that in the whole.
        lacks_remainder = (weights[0, 1] - weights[0, 0]) @ (has.T - np.float32(TUNING.copy)) < 0
        in_sentence = (lacks[0] == lacks_remainder).all(1) & ~(lacks[0] & ~lacks_rest[0]).any(1)
        is_new[0] &= ~in_sentence | (size[0] >= TUNING.copy * size[1])
        in_wording = (lacks[0] == lacks_rest[0]).all(1) & (copies[0] > 1)
        may_be_personal = ~has.all(0) | by_chance[0, :, None]
        is_personal = (parts[0] & may_be_personal) @ (telling & self._is_stated[own[places]])
        return bool(((is_new.any(0) | is_personal) & ~in_wording).any())

    def _abridging(self, own: Slots) -> _Flags:
        """For each answer, whether it is the one with these columns, with something left out."""
        shared, sizes = self._has[:, own[self._telling[own]]].sum(1), self._sizes
        whole = shared.max()
        return np.asarray((shared >= TUNING.everyone * sizes) & (shared > whole / 2) & (sizes < whole))
