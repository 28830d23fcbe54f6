"""What is kept of each question that the model answered."""

from typing import NamedTuple

import numkong
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from askonce.semantic.learning.terms import Floats, Terms

Ids = NDArray[np.int64]


class Card(Struct, frozen=True, array_like=True, gc=False):
    """The part of a record that a lookup reads for every neighbour."""

    vector: bytes
    """One signed byte a dimension."""
    terms: bytes
    refutes: int = 0
    """The group that the neighbours agreed on, if the model then answered otherwise."""


class Detail(Struct, frozen=True, array_like=True, gc=False):
    scope: str
    domain: str
    key: str
    question: str
    answer: str
    personal: bool = False
    """The answer is evidence, but is offered to nobody else."""
    echoes: frozenset[str] = frozenset()
    """What the answer took over from its question."""
    frame: bytes = b""
    """The signature of the question's image."""
    version: float = 0.0
    """Tells this answer from a later one under the same key."""


class Record(NamedTuple):
    id: int
    """Rises with time."""
    group: int
    """Shared by the records of a scope whose answers say the same thing."""
    card: Card
    detail: Detail


class Neighbour(Struct, frozen=True, gc=False):
    id: int
    group: int
    card: Card


def card_of(vector: Floats, terms: Terms) -> Card:
    scaled = np.rint(vector * (127 / max(float(np.abs(vector).max()), 1e-9)))
    return Card(scaled.astype(np.int8).tobytes(), terms.tobytes())


def terms_in(card: Card) -> Terms:
    return np.frombuffer(card.terms, np.uint16)


def _rows_in(cards: list[Card]) -> NDArray[np.int8]:
    return np.frombuffer(b"".join([card.vector for card in cards]), np.int8).reshape(len(cards), -1)


def vectors_in(cards: list[Card]) -> Floats:
    """A unit row for each card."""
    rows = _rows_in(cards).astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows) + 1e-9)[:, None]
    return rows


def cosines_among(cards: list[Card]) -> Floats:
    rows = _rows_in(cards)
    return 1 - np.asarray(numkong.cdist(rows, rows, "angular", out_dtype="float32"), np.float32)
