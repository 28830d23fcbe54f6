"""The two kinds of question, texts and frames: how each is indexed, and what vetoes a match."""

import time
from collections import Counter
from itertools import islice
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
_KEPT_QUESTIONS = 30_000
_FAMILIAR = 200
_FAMILIAR_SECONDS = 60.0
_NEWEST_OFFERS = 2
_FRAMES_COMPARED = 3


class Reader(Protocol):
    def probe(self, question: Question) -> Probe | None:
        """None if the question cannot be read in full."""

    def neighbours(self, probe: Probe) -> list[Neighbour]:
        """The nearest first."""

    def contenders(self, question: Question, neighbours: list[Neighbour]) -> list[Neighbour]:
        """Those that have a say in the vote."""

    def newest(self, vote: Vote) -> list[int]:
        """Records of the group whose answers outlive those of the nearest questions."""

    def objects(self, question: Question, vote: Vote, nearest: list[Record], own: int) -> bool:
        """Whether a guard stands against the group's answer."""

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
        self._groups: Recent[int, tuple[float, dict[int, str]]] = Recent(_KEPT_QUESTIONS)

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

    def newest(self, vote: Vote) -> list[int]:
        return list(islice(self._questions(vote), _NEWEST_OFFERS)) if len(vote.members) > 1 else []

    def objects(self, question: Question, vote: Vote, nearest: list[Record], own: int) -> bool:
        # An answer that only one question has had may be that question's own.
        if len(vote.members) < 2:
            return True
        familiar = {record.id: record.detail.question for record in nearest} | self._questions(vote)
        familiar.pop(own, None)
        return objection(question.text, list(dict.fromkeys(familiar.values()))) is not None

    def _questions(self, vote: Vote) -> dict[int, str]:
        """The group's latest questions by record, the newest first."""
        until, known = self._groups.get(vote.group) or (0.0, {})
        if until < time.monotonic() or not known:
            until, known = time.monotonic() + _FAMILIAR_SECONDS, {}
            fresh = self._archive.members(vote.group, _FAMILIAR)
        elif (newest := next(iter(known))) < max(vote.members):
            fresh = self._archive.records(sorted((id for id in vote.members if id > newest), reverse=True))
        else:
            return known
        known = {record.id: record.detail.question for record in fresh} | known
        self._groups.put(vote.group, (until, known), len(known))
        return known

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

    def newest(self, vote: Vote) -> list[int]:
        return []

    def objects(self, question: Question, vote: Vote, nearest: list[Record], own: int) -> bool:
        return False

    def contenders(self, question: Question, neighbours: list[Neighbour]) -> list[Neighbour]:
        return neighbours

    def signs(self, question: Question, nearest: list[Record]) -> tuple[float, float]:
        return 1.0, 0.0
