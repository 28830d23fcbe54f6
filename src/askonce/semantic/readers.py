"""The two kinds of question, texts and frames: how each is indexed, and what vetoes a match."""

import time
from collections import Counter
from typing import Protocol

import msgspec
import numpy as np

from askonce.core.digest import digest_of
from askonce.core.recent import Recent
from askonce.semantic.archive.base import Archive
from askonce.semantic.encoders.interface import Encoder
from askonce.semantic.encoders.local import CrossEncoder
from askonce.semantic.guards.reading import read
from askonce.semantic.guards.verdict import objection
from askonce.semantic.images.decoding import ImageError
from askonce.semantic.images.encoders import ImageEncoder
from askonce.semantic.images.matching import same_picture
from askonce.semantic.images.signature import Signature
from askonce.semantic.learning.neighbourhood import NEIGHBOURS, Vote
from askonce.semantic.learning.records import Neighbour, Record, card_of
from askonce.semantic.learning.terms import terms_of
from askonce.semantic.lookup import Probe
from askonce.semantic.question import Question

_CLOSEST = 10
_FEW = 2
_KEPT_RECORDS = 30_000
_FAMILIAR = 200
_FAMILIAR_SECONDS = 5.0
_NEWEST_OFFERS = 2
_FRAMES_COMPARED = 3


class Reader(Protocol):
    def probe(self, question: Question) -> Probe | None:
        """None if the question cannot be read in full."""

    def neighbours(self, probe: Probe) -> list[Neighbour]:
        """The nearest first."""

    def contenders(self, question: Question, neighbours: list[Neighbour]) -> list[Neighbour]:
        """Those that have a say in the vote."""

    def sources(self, question: Question, vote: Vote, nearest: list[Record], own: int) -> list[Record]:
        """The records whose answers may be offered, best first; none if a guard objects."""

    def signs(self, question: Question, nearest: list[Record]) -> tuple[float, float]:
        """`twin` and `second_opinion`."""


def _domain(question: Question, *readers: str) -> str:
    return digest_of(question.service, question.model, question.generation, question.policy, *readers)


class TextReader:
    def __init__(self, archive: Archive, encoder: Encoder, cross_encoder: CrossEncoder | None) -> None:
        self._archive = archive
        self._encoder = encoder
        self._cross_encoder = cross_encoder
        self._names = (encoder.name, cross_encoder.name if cross_encoder else "")
        self.forget()

    def forget(self) -> None:
        self._groups: Recent[int, tuple[float, list[Record]]] = Recent(_KEPT_RECORDS)

    def probe(self, question: Question) -> Probe | None:
        if not self._encoder.readable(question.text):
            return None
        domain = _domain(question, *self._names)
        card = card_of(self._encoder.encode([question.text])[0], terms_of(question.text))
        return Probe(digest_of(domain, question.scope), domain, card)

    def neighbours(self, probe: Probe) -> list[Neighbour]:
        return self._archive.nearest(probe.scope, probe.card.vector, NEIGHBOURS)

    def contenders(self, question: Question, neighbours: list[Neighbour]) -> list[Neighbour]:
        """A look-alike that the guards tell apart casts no doubt on a twin of the question."""
        sizes = Counter(neighbour.group for neighbour in neighbours)
        closest = neighbours[:_CLOSEST]
        if all(sizes[neighbour.group] > _FEW for neighbour in closest):
            return neighbours
        records = self._archive.records([neighbour.id for neighbour in closest])
        if not any(sizes[record.group] > 1 and _same_content(question, record) for record in records):
            return neighbours
        unlike = {
            record.id
            for record in records
            if sizes[record.group] <= _FEW and objection(question.text, [record.detail.question])
        }
        return [neighbour for neighbour in neighbours if neighbour.id not in unlike] or neighbours

    def sources(self, question: Question, vote: Vote, nearest: list[Record], own: int) -> list[Record]:
        # An answer that only one question has had may be that question's own.
        if len(vote.members) < 2:
            return []
        until, members = self._groups.get(vote.group) or (0.0, [])
        if until < time.monotonic() or not members:
            until, members = (
                time.monotonic() + _FAMILIAR_SECONDS,
                self._archive.members(vote.group, _FAMILIAR),
            )
        elif newer := [id for id in vote.members if id > members[0].id]:
            members = self._archive.records(sorted(newer, reverse=True)) + members
        self._groups.put(vote.group, (until, members), len(members))
        familiar = list(dict.fromkeys(r.detail.question for r in nearest + members if r.id != own))
        latest = members[:_NEWEST_OFFERS]
        # The newest answers of the group outlive those of the nearest questions.
        return [] if objection(question.text, familiar) else nearest + latest

    def signs(self, question: Question, nearest: list[Record]) -> tuple[float, float]:
        twin = float(any(_same_content(question, record) for record in nearest))
        if self._cross_encoder is None:
            return twin, 0.0
        score = float(self._cross_encoder.score([(question.text, nearest[0].detail.question)])[0])
        return twin, float(np.log((score + 1e-4) / (1 - score + 1e-4))) / 4


def _same_content(question: Question, record: Record) -> bool:
    return read(question.text).terms == read(record.detail.question).terms


class FrameReader:
    def __init__(self, archive: Archive, encoder: ImageEncoder) -> None:
        self._archive = archive
        self._encoder = encoder

    def probe(self, question: Question) -> Probe | None:
        try:
            signature = self._encoder.sign(question.image or b"")
        except ImageError:
            return None
        domain = _domain(question, "frames", self._encoder.name)
        card = card_of(signature.vector, terms_of(""))
        return Probe(
            digest_of(domain, question.scope, question.text), domain, card, msgspec.msgpack.encode(signature)
        )

    def neighbours(self, probe: Probe) -> list[Neighbour]:
        """Only frames that show the same thing; the evidence says whether those get the same answer."""
        near = self._archive.nearest(probe.scope, probe.card.vector, _FRAMES_COMPARED)
        asked = msgspec.msgpack.decode(probe.frame, type=Signature)
        return [
            Neighbour(record.id, record.group, record.card)
            for record in self._archive.records([neighbour.id for neighbour in near])
            if same_picture(msgspec.msgpack.decode(record.detail.frame, type=Signature), asked)
        ]

    def sources(self, question: Question, vote: Vote, nearest: list[Record], own: int) -> list[Record]:
        return nearest

    def contenders(self, question: Question, neighbours: list[Neighbour]) -> list[Neighbour]:
        return neighbours

    def signs(self, question: Question, nearest: list[Record]) -> tuple[float, float]:
        return 1.0, 0.0
