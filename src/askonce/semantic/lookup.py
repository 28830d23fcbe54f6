"""Find the stored answer that a question is likeliest to have. Whether it is served is the bound's matter."""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from askonce.core.digest import digest_of
from askonce.core.outcome import Reason
from askonce.semantic.archive.archive import Archive
from askonce.semantic.archive.index import as_rows, distances, quantize
from askonce.semantic.archive.records import Record
from askonce.semantic.bound import band_of, least_score
from askonce.semantic.disclosure import Disclosure
from askonce.semantic.domains import Profiles
from askonce.semantic.encoders.interface import Encoder
from askonce.semantic.encoders.local import CrossEncoder
from askonce.semantic.guards.verdict import objection
from askonce.semantic.images.decoding import ImageError
from askonce.semantic.images.encoders import ImageEncoder
from askonce.semantic.images.matching import same_picture
from askonce.semantic.images.signature import FrameSignature
from askonce.semantic.neighbours import Neighbourhood
from askonce.semantic.notes import terms_and_names_in
from askonce.semantic.question import Question
from askonce.semantic.similarity import asked_in
from askonce.semantic.specifics import asks_the_same, is_familiar
from askonce.semantic.usage import Usage

_FRAMES_COMPARED = 4


class Probe(NamedTuple):
    """A question as the archive sees it."""

    scope: str
    domain: str
    vector: bytes
    frame: bytes = b""
    older_scope: str = ""


class Forecast(NamedTuple):
    """What the neighbours say that the model will answer."""

    agreeing: list[Record]
    """The neighbours whose answers say that, the nearest first. There are at least two."""
    others: list[Record]
    surprises: list[int]
    """The ids of the answers that have contradicted it since the last one that agreed."""
    confirmed: int
    """The id of that last one."""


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

    withheld: bool = False
    """All the answers that agreed had to be withheld, so it is worth asking more neighbours."""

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
        self, lookup: Lookup, near: list[Record], reader: Profiles, budget: float, now: float
    ) -> Reason | None:
        """Give the lookup its offer, or return why it has none."""
        question, probe, judge = lookup.question, lookup.probe, reader.judge
        assert probe is not None
        if not near or _cosine(probe, near[0]) < question.rules.min_similarity:
            return Reason.NO_NEIGHBOUR
        if len(near) < 2:
            return Reason.EVIDENCE
        (asked, names), profiles = terms_and_names_in(question.text), reader.of(near)
        vector = judge.similarity.vectors(asked_in([question.text], [probe.vector]))[0]
        around = Neighbourhood(vector, profiles, judge)
        if not probe.frame:
            around = _without_look_alike(around, question.text, near, judge.usage)
        if len(places := around.agreeing) < 2:
            return Reason.EVIDENCE
        agreeing, others = [near[place] for place in places], set(range(len(near))).difference(places)
        confirmed = max(record.id for record in agreeing)
        surprises = [near[n].id for n in others if profiles[n].notes.surprised and near[n].id > confirmed]
        lookup.forecast = Forecast(agreeing, [near[other] for other in others], surprises, confirmed)
        if not (candidates := list(around.candidates(least_score(budget)))):
            return Reason.EVIDENCE
        if not probe.frame and self._objects(question.text, agreeing, judge.usage):
            return Reason.GUARD
        notes = [profiles[place].notes for place in places]
        if not is_familiar(asked, names, notes, judge.usage):
            return Reason.GUARD
        related = [profiles[place].notes for place in around.related]
        disclosure = Disclosure(question, asked, notes, judge.usage, related)
        for place, score in candidates:
            record = near[place]
            is_stored = record.id not in self.gone and now - record.version < question.ttl
            may_show = is_stored and not record.personal and disclosure.allows(places.index(place))
            if may_show and asks_the_same(asked, profiles[place].notes, judge):
                lookup.offer = Offer(record, band_of(score))
                return None
        lookup.withheld = True
        return Reason.GUARD

    def _objects(self, question: str, agreeing: list[Record], usage: Usage) -> bool:
        """Evidence cannot show a look-alike that nobody has asked yet, so the guards stand above it."""
        if objection(question, list(dict.fromkeys(record.question for record in agreeing)), usage.is_idle):
            return True
        return bool(
            self.cross_encoder and self.cross_encoder.score([(question, agreeing[0].question)])[0] < 0.5
        )


def _without_look_alike(
    around: Neighbourhood, question: str, near: list[Record], usage: Usage
) -> Neighbourhood:
    """A look-alike that the guards tell from this question and from its group says nothing about either."""
    rival = around.lone_rival
    if rival is None or not objection(question, [near[rival].question], usage.is_idle):
        return around
    rest = around.without(rival)
    group = [near[place].question for place in rest.agreeing]
    return rest if len(group) > 1 and objection(near[rival].question, group, usage.is_idle) else around


def _signature(frame: bytes) -> FrameSignature:
    return msgspec.msgpack.decode(frame, type=FrameSignature)


def _cosine(probe: Probe, record: Record) -> float:
    return max(1 - float(distances(as_rows([probe.vector]), as_rows([record.vector]))[0, 0]), 0.0)
