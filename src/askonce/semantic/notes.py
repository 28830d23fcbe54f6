"""What the tier derives from a question and its answer. Notes hold hashes of terms, and no text."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from askonce.answers.claims import Claims, claims_of
from askonce.semantic.affairs import statements_in
from askonce.semantic.archive.records import Record

Terms = NDArray[np.uint32]

# What is known of each term of an answer, as bits.
ASKED = 1
"""The answer's own question has it."""
PROMPTED = 2
"""The question or the rest of the request has it."""
FIGURE = 4
"""A number, an identifier or a date."""
NAME = 8
DENIED = 16
ASIDE = 32
"""It is no word of the answer's text, but a whole statement or a word of what goes out beside the text."""
AFFAIRS = 64
"""It stands in a statement that may be about the asker: "your account is overdrawn", "the loan was paid"."""
INTRODUCED = 128
"""The rest of the request has it as a name."""

BRIEF = 12
"""An answer with no more terms than this makes a single point, so each of them counts."""

_YES, _NO, _NOT = "<yes>", "<no>", "<not>"


class Notes(Struct, frozen=True, array_like=True, gc=False):
    terms: bytes
    """The answer's distinct terms."""
    marks: bytes
    """One byte for each of `terms`."""
    places: bytes
    """For each clause in turn, the places of its terms in `terms`."""
    lengths: bytes
    """How many terms each clause has."""
    verdict: int
    """1 for a plain yes, -1 for a plain no, and otherwise 0."""
    question: bytes
    details: bytes
    """The figures and names in the question, on which the answer may rest without repeating them."""
    documents: bytes = b""
    asker: int = 0
    """0 if the request named no end user."""
    has_context: bool = False
    """The request had text beside the question that other askers' requests need not have."""
    surprised: bool = False
    """The answer failed its trial: it contradicts what the nearest questions had been answered."""
    opens: bytes = b""
    """For each clause, 1 if it opens a sentence."""


pack_notes = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Notes).decode


def hash_of(term: str) -> int:
    return crc32(term.encode(errors="replace"))


def packed(hashes: Iterable[int]) -> bytes:
    return np.fromiter(hashes, np.uint32).tobytes()


def unpacked(terms: bytes) -> Terms:
    return np.frombuffer(terms, np.uint32)


def terms_and_marks(notes: Sequence[Notes]) -> tuple[Terms, NDArray[np.uint8], NDArray[np.intp]]:
    """The terms of all the answers in turn, with their marks and the places of their answers."""
    owners = np.repeat(np.arange(len(notes)), [len(one.marks) for one in notes])
    marks = np.frombuffer(b"".join([one.marks for one in notes]), np.uint8)
    return unpacked(b"".join([one.terms for one in notes])), marks, owners


class Wording(NamedTuple):
    """The hashed terms of a question or of a request's other text."""

    terms: frozenset[int]
    """Never empty."""
    names: frozenset[int]
    details: frozenset[int]
    """The names and the figures."""


def wording_of(text: str) -> Wording:
    claims = claims_of(text)
    names = frozenset(map(hash_of, claims.names))
    return Wording(
        frozenset(_terms(claims) or [hash_of(text)]), names, names.union(map(hash_of, claims.figures))
    )


def notes_on(
    question: str, answer: str, beside: str = "", context: str = "", said: Claims | None = None
) -> Notes:
    """`beside` is what else a hit would show, and `context` is what else the request said.

    `said` saves reading the answer again, if the caller has its claims.
    """
    asked, said = wording_of(question), said or claims_of(answer)
    marks = dict.fromkeys(_terms(said) or [hash_of(answer.strip().casefold())], 0)
    parts = [said, claims_of(beside)] if beside else [said]
    if beside:
        marks = dict.fromkeys(_terms(parts[1]), ASIDE) | marks
    # A statement about the asker is a term in itself, since its words alone may all be ordinary ones.
    statements = statements_in(f"{answer}\n{beside}")
    marks |= {hash_of(f"<about> {statement}"): AFFAIRS | ASIDE for statement in statements}
    told, introduced, _ = wording_of(context) if context else ((), (), ())
    marked = (
        (ASKED | PROMPTED, asked.terms),
        (PROMPTED, told),
        (INTRODUCED, introduced),
        (FIGURE, map(hash_of, chain.from_iterable(part.figures | part.dates for part in parts))),
        (NAME, map(hash_of, chain.from_iterable(part.names for part in parts))),
        (AFFAIRS, _terms(claims_of(". ".join(statements))) if statements else ()),
        (DENIED, (hash_of(clause.denied) for clause in said.clauses if clause.negated and clause.asserted)),
    )
    for mark, terms in marked:
        for term in marks.keys() & terms:
            marks[term] |= mark
    place = {term: number for number, term in enumerate(marks)}
    clauses = [_with_pairs(clause.order) for part in parts for clause in part.clauses]
    return Notes(
        terms=packed(marks),
        marks=bytes(marks.values()),
        places=np.array([place[hash_of(term)] for clause in clauses for term in clause], np.uint16).tobytes(),
        lengths=np.array([len(clause) for clause in clauses], np.uint16).tobytes(),
        verdict=0 if said.verdict is None else 1 if said.verdict else -1,
        question=packed(asked.terms),
        details=packed(asked.details),
        has_context=bool(context),
        opens=bytes(a != b for part in parts for a, b in pairwise([-1, *(c.sentence for c in part.clauses)])),
    )


def notes_of(record: Record) -> Notes:
    """Records of the first release have no notes, so theirs are made from their texts."""
    return _unpack(record.notes) if record.notes else notes_on(record.question, record.answer)


def _terms(claims: Claims) -> set[int]:
    terms = set(claims.terms)
    for clause in claims.clauses:
        terms.update(_with_pairs(clause.order))
        if clause.negated:
            terms.add(_NOT)
    if claims.verdict is not None:
        terms.add(_YES if claims.verdict else _NO)
    return set(map(hash_of, terms))


def _with_pairs(order: tuple[str, ...]) -> tuple[str, ...]:
    """Chinese is read by the character, and most of its words are pairs of them."""
    if "".join(order).isascii():
        return order
    return (*order, *(a + b for a, b in pairwise(order) if len(a + b) == 2 and not (a + b).isascii()))
