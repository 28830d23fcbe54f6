"""Find the stored answer that a question is likeliest to have. Whether it is served is the bound's matter."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from askonce.core.digest import digest_of
from askonce.core.outcome import Reason
from askonce.semantic.archive.archive import Archive
from askonce.semantic.archive.index import as_rows, distances, quantize
from askonce.semantic.archive.records import Record
from askonce.semantic.bound import band_of
from askonce.semantic.disclosure import Disclosure
from askonce.semantic.domains import Profiles
from askonce.semantic.encoders.interface import Encoder
from askonce.semantic.encoders.local import CrossEncoder
from askonce.semantic.guards.verdict import objection
from askonce.semantic.images.decoding import ImageError
from askonce.semantic.images.encoders import ImageEncoder
from askonce.semantic.images.matching import same_picture
from askonce.semantic.images.signature import FrameSignature
from askonce.semantic.judge import LocalJudge
from askonce.semantic.notes import Wording, wording_of
from askonce.semantic.question import Question
from askonce.semantic.specifics import asks_the_same, details_to_mention, is_familiar
from askonce.semantic.tuning import TUNING
from askonce.semantic.usage import Usage
from askonce.semantic.vote import Ballot, Forecast, Vote

_FRAMES_COMPARED = 4


class Probe(NamedTuple):
    """A question as the archive sees it."""

    scope: str
    domain: str
    vector: bytes
    frame: bytes = b""
    older_scope: str = ""


class Offer(NamedTuple):
    """One of the agreeing answers that this asker may be shown."""

    record: Record
    band: int
    """The strictest cut that its score reaches."""


@dataclass(slots=True)
class Lookup:
    """The tier's reply to one question, which the front hands back once it knows how the request ended."""

    question: Question
    reason: Reason | None = None
    """Why there is nothing to serve."""
    probe: Probe | None = None
    forecast: Forecast | None = None
    offer: Offer | None = None
    audit: bool = False
    """The offer is certified, and the model is asked all the same."""
    in_doubt: bool = False
    """Some answer has changed since the model last gave the offered one."""

    @property
    def hit(self) -> Record | None:
        return self.offer.record if self.offer and self.reason is None else None


@dataclass(frozen=True)
class Finder:
    archive: Archive
    encoder: Encoder
    image_encoder: ImageEncoder
    cross_encoder: CrossEncoder | None
    gone: Container[int]
    """The records whose entries have turned out to be missing."""

    def probe(self, question: Question) -> Probe | None:
        """None if the question cannot be read in full."""
        model = (question.service, question.model, question.generation, question.policy)
        if question.image is None:
            if not self.encoder.readable(question.text):
                return None
            domain = digest_of(
                *model, self.encoder.name, self.cross_encoder.name if self.cross_encoder else ""
            )
            vector = quantize(self.encoder.encode([question.text])[0])
            older = question.older_scope not in ("", question.scope) and not question.context
            older_scope = digest_of(domain, question.older_scope) if older else ""
            return Probe(digest_of(domain, question.scope), domain, vector, older_scope=older_scope)
        try:
            signature = self.image_encoder.sign(question.image)
        except ImageError:
            return None
        domain = digest_of(*model, "frames", self.image_encoder.name)
        scope = digest_of(domain, question.scope, question.text)
        return Probe(scope, domain, quantize(signature.vector), msgspec.msgpack.encode(signature))

    def nearest(self, probe: Probe, count: int) -> list[Record]:
        if not probe.frame:
            near = self.archive.nearest(probe.scope, probe.vector, count)
            if probe.older_scope and (older := self.archive.nearest(probe.older_scope, probe.vector, count)):
                near = sorted(near + older, key=lambda record: -_cosine(probe, record))[:count]
            return near
        asked = _signature(probe.frame)
        near = self.archive.nearest(probe.scope, probe.vector, _FRAMES_COMPARED)
        return [record for record in near if same_picture(_signature(record.frame), asked)]

    def fill_in(
        self, lookup: Lookup, nearest: Callable[[int], list[Record]], reader: Profiles, now: float
    ) -> Reason | None:
        """Give the lookup its offer, or return why it has none. `nearest` gives so many neighbours."""
        question, probe, judge = lookup.question, lookup.probe, reader.judge
        assert probe is not None
        near = nearest(TUNING.neighbours)
        if not near or _cosine(probe, near[0]) < question.rules.min_similarity:
            return Reason.NO_NEIGHBOUR
        ballot = Ballot(question.text, probe.vector, bool(probe.frame), reader)
        if (vote := ballot.among(near)) is None:
            return Reason.EVIDENCE
        lookup.forecast = forecast = vote.forecast
        if not vote.candidates:
            return Reason.EVIDENCE
        if not probe.frame and self._objects(question.text, forecast.agreeing, judge.usage):
            return Reason.GUARD
        if not is_familiar(asked := wording_of(question.text), vote.notes, judge.usage):
            return Reason.GUARD
        lookup.offer = self._offer(vote, question, asked, judge, now)
        if lookup.offer is None and len(near) == TUNING.neighbours:
            wider = ballot.among(nearest(TUNING.wider))
            # The guards have passed the first group, so only more wordings of the same answer will do.
            if wider and wider.extends(vote) and (offer := self._offer(wider, question, asked, judge, now)):
                # A contradiction in either group suspends the answer. Doubt goes by the nearer one.
                surprises = forecast.surprises or wider.forecast.surprises
                lookup.forecast = wider.forecast._replace(surprises=surprises, confirmed=forecast.confirmed)
                lookup.offer = offer
        return None if lookup.offer else Reason.GUARD

    def _offer(
        self, vote: Vote, question: Question, asked: Wording, judge: LocalJudge, now: float
    ) -> Offer | None:
        """The best of the candidates that is still stored, and that this asker may be shown."""
        disclosure = Disclosure(question, asked.terms, vote.notes, judge.usage, vote.related)
        to_mention = details_to_mention(asked.details, vote.notes)
        for place, score in vote.candidates:
            record = vote.forecast.agreeing[place]
            is_stored = record.id not in self.gone and now - record.version < question.ttl
            may_show = is_stored and not record.personal and disclosure.allows(place)
            if may_show and asks_the_same(asked.terms, to_mention, vote.notes[place], judge):
                return Offer(record, band_of(score))
        return None

    def _objects(self, question: str, agreeing: list[Record], usage: Usage) -> bool:
        """Evidence cannot show a look-alike that nobody has asked yet, so the guards stand above it."""
        if objection(question, list(dict.fromkeys(record.question for record in agreeing)), usage.is_idle):
            return True
        return bool(
            self.cross_encoder and self.cross_encoder.score([(question, agreeing[0].question)])[0] < 0.5
        )


def _signature(frame: bytes) -> FrameSignature:
    return msgspec.msgpack.decode(frame, type=FrameSignature)


def _cosine(probe: Probe, record: Record) -> float:
    return max(1 - float(distances(as_rows([probe.vector]), as_rows([record.vector]))[0, 0]), 0.0)
