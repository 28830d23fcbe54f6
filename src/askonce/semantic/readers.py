"""The two kinds of question, texts and frames: how each is indexed, and what vetoes a match."""

import time
from collections.abc import Sequence
from typing import Protocol

import msgspec
import numpy as np

from askonce.core.digest import digest_of
from askonce.core.recent import Recent
from askonce.semantic.archive.base import Archive
from askonce.semantic.encoders.interface import Encoder
from askonce.semantic.encoders.local import CrossEncoder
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

_FORMAT = 1
"""Part of every name, so that records and evidence in an older form are never read."""
_FAMILIAR = 200
_FAMILIAR_SECONDS = 5.0
_NEWEST_OFFERS = 2
_FRAMES_COMPARED = 3


class Reader(Protocol):
    def probe(self, question: Question) -> Probe | None:
        """None if the question cannot be read in full."""

    def neighbours(self, probe: Probe) -> list[Neighbour]: ...

    def sources(self, question: Question, vote: Vote, nearest: list[Record]) -> list[Record]:
        """The records whose answers may be offered, best first; none if a guard objects."""

    def second_opinion(self, question: Question, nearest: Record) -> float:
        """One more sign for the learned decision to weigh."""


def _domain(question: Question, *readers: str) -> str:
    return digest_of(
        _FORMAT, question.service, question.model, question.generation, question.policy, *readers
    )


class TextReader:
    def __init__(self, archive: Archive, encoder: Encoder, cross_encoder: CrossEncoder | None) -> None:
        self._archive = archive
        self._encoder = encoder
        self._cross_encoder = cross_encoder
        self._names = (encoder.name, cross_encoder.name if cross_encoder else "")
        self.forget()

    def forget(self) -> None:
        self._groups: Recent[int, tuple[float, int, list[str], list[Record]]] = Recent(1024)

    def probe(self, question: Question) -> Probe | None:
        if not self._encoder.readable(question.text):
            return None
        domain = _domain(question, *self._names)
        card = card_of(self._encoder.encode([question.text])[0], terms_of(question.text))
        return Probe(digest_of(domain, question.scope), domain, card)

    def neighbours(self, probe: Probe) -> list[Neighbour]:
        return self._archive.nearest(probe.scope, probe.card.vector, NEIGHBOURS)

    def sources(self, question: Question, vote: Vote, nearest: list[Record]) -> list[Record]:
        # An answer that only one question has had may be that question's own.
        if len(vote.members) < 2:
            return []
        until, newest, questions, latest = self._groups.get(vote.group) or (0.0, 0, [], [])
        if until < time.monotonic() or newest < max(vote.members):
            members = self._archive.members(vote.group, _FAMILIAR)
            questions, latest = [member.detail.question for member in members], members[:_NEWEST_OFFERS]
            newest = max((member.id for member in latest), default=0)
            self._groups.put(vote.group, (time.monotonic() + _FAMILIAR_SECONDS, newest, questions, latest))
        familiar: Sequence[str] = list(dict.fromkeys([*(r.detail.question for r in nearest), *questions]))
        # The newest answers of the group outlive those of the nearest questions.
        return [] if objection(question.text, familiar) else nearest + latest

    def second_opinion(self, question: Question, nearest: Record) -> float:
        if self._cross_encoder is None:
            return 0.0
        score = float(self._cross_encoder.score([(question.text, nearest.detail.question)])[0])
        return float(np.log((score + 1e-4) / (1 - score + 1e-4))) / 4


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

    def sources(self, question: Question, vote: Vote, nearest: list[Record]) -> list[Record]:
        return nearest

    def second_opinion(self, question: Question, nearest: Record) -> float:
        return 0.0
