"""The tier's work off the request path: judge each offer against the model's answer, and keep that answer."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from secrets import randbits
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from askonce.answers.claims import Claims, claims_of
from askonce.answers.comparison import Conflict, conflict
from askonce.core.digest import digest_of
from askonce.semantic.archive.archive import Archive
from askonce.semantic.archive.records import Record
from askonce.semantic.domains import Domain, Profiles
from askonce.semantic.evidence import Trial
from askonce.semantic.guards.asker import repeats_asker
from askonce.semantic.lookup import Lookup, Offer
from askonce.semantic.model_judge import ModelJudge, Review
from askonce.semantic.neighbours import Profile, answers_of, is_unlike, share_usual_words
from askonce.semantic.notes import Notes, hash_of, notes_on, pack_notes, packed
from askonce.semantic.question import ModelAnswer
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import Halves, as_halves, dots
from askonce.semantic.vote import Forecast

_LONGEST_ANSWER = 12_000
_SEARCHED_FOR_OUTDATED = 1000


@dataclass(frozen=True)
class Learner:
    """Runs on one thread."""

    archive: Archive
    model_judge: ModelJudge | None
    read_only: bool
    """Answers are judged, and then not kept."""
    now: Callable[[], float]

    def learn(self, lookup: Lookup, domain: Domain, answer: ModelAnswer | None) -> None:
        """Without an answer, the model finished with something else, such as a refusal or a tool call."""
        forecast, offer = lookup.forecast, lookup.offer
        if answer is None:
            if offer is not None:
                self._count(lookup, offer, domain, 0, wrong=True)
            return
        record, notes, said = _record_of(lookup, answer)
        reader = domain.profiles
        content = as_halves(reader.judge.answer_vectors([notes]))
        unlike, contradicts, other_words, novel = (
            _compare(record.answer, said, content, forecast, reader) if forecast else _Comparison()
        )
        wrong = unlike or contradicts
        surprised = novel or (wrong and offer is not None)
        if not self.read_only:
            notes = replace(notes, surprised=surprised)
            record.notes = pack_notes(notes)
            record.id = self.archive.add(record, answer.epoch, answer.marker_limits, self.now())
            domain.tally("learned")
            if forecast is not None and forecast.judge is reader.judge:
                reader.keep(record, Profile(notes, forecast.question, content[0]))
        if novel:
            # Most misses have no offer and so are no trial, but they are often the first to show a change.
            domain.audits.make_due()
        elif forecast is not None and not (wrong or lookup.audit):
            domain.audits.note_passed([one.id for one in forecast.agreeing])
        if forecast is None or offer is None:
            return
        if not forecast.surprises:
            trial = self._count(lookup, offer, domain, record.id, wrong, novel and (wrong or other_words))
            if self.model_judge is not None and not contradicts:
                others = forecast.others + self._lately_offered(domain, record.scope) if wrong else []
                review = Review(trial, record, offer.record, forecast._replace(others=others))
                self.model_judge.review(review, domain)
        elif surprised and len(forecast.surprises) + 1 >= TUNING.outdated and not self.read_only:
            # The old answers would outvote the new one for good.
            self.archive.remove(self._outdated(record, forecast, domain.profiles))

    def _outdated(self, fresh: Record, forecast: Forecast, reader: Profiles) -> list[int]:
        """The agreeing answers, and their other wordings, which questions further away would still get."""
        around = self.archive.nearest(fresh.scope, fresh.vector, _SEARCHED_FOR_OUTDATED)
        older = [record for record in around if record.id < min(forecast.surprises)]
        answers = answers_of(reader.of(forecast.agreeing))
        alike = [dots(answers, one.answer[None]).max() >= TUNING.alike[0] for one in reader.of(older)]
        return list({record.id for record in [*forecast.agreeing, *compress(older, alike)]})

    def _lately_offered(self, domain: Domain, scope: str) -> list[Record]:
        """The model judge is checked on an answer to another topic, and the neighbours may all be on one."""
        offered = self.archive.records(
            [trial.offered for trial in domain.evidence.recent[-TUNING.wordings :]]
        )
        return [record for record in offered if record.scope == scope]

    def _count(
        self, lookup: Lookup, offer: Offer, domain: Domain, id: int, wrong: bool, novel: bool = False
    ) -> Trial:
        newest = max(self.archive.newest(domain.name, 1), default=0) if wrong else 0
        unkept = -1 - randbits(48)
        trial = Trial(id or unkept, offer.record.id, offer.band, wrong, lookup.audit, self.now(), newest)
        trial.novel, trial.in_doubt = novel, lookup.in_doubt
        trial.sparse = domain.profiles.judge.sparseness > TUNING.sparse
        domain.add(trial)
        return trial


def _record_of(lookup: Lookup, answer: ModelAnswer) -> tuple[Record, Notes, Claims]:
    question, probe, text, beside = lookup.question, lookup.probe, answer.text, answer.beside
    assert probe is not None
    personal = repeats_asker(question.text, f"{text}\n{beside}")
    if len(text) + len(beside) > _LONGEST_ANSWER:
        # This is too long to compare, so only an identical answer agrees with it.
        text, beside = digest_of(text, beside), ""
    said = claims_of(text)
    notes = replace(
        notes_on(question.text, text, beside, question.context, said),
        documents=packed(map(hash_of, question.documents)),
        asker=hash_of(question.user),
    )
    record = Record(probe.scope, probe.domain, answer.key, question.text, text, personal)
    record.vector, record.frame, record.version = probe.vector, probe.frame, answer.started
    return record, notes, said


class _Comparison(NamedTuple):
    """How a fresh answer differs from the agreeing ones."""

    unlike: bool = False
    contradicts: bool = False
    other_words: bool = False
    """This may be a mere rewording, so it fails no trial."""
    novel: bool = False
    """It differs, and is no other topic's usual answer either, so the model may have changed its answer."""


def _compare(text: str, said: Claims, content: Halves, forecast: Forecast, reader: Profiles) -> _Comparison:
    judge, size, near = reader.judge, len(forecast.agreeing), reader.of(forecast.agreeing + forecast.others)
    answers = answers_of(near)
    likeness = dots(content, answers)[0]
    ranked = (forecast.agreeing[place] for place in np.argsort(-likeness[:size]))
    closest = [record.answer for record in ranked if record.id not in forecast.surprises]
    contradicts = _contradicts(text, said, closest, judge.rewords)
    is_known = likeness >= TUNING.known
    # These neighbours may lack a wording that the fit knows. But it may also have been fitted to a surprise.
    is_known_wording = likeness[:size].max() >= np.mean(TUNING.alike) and not forecast.surprises
    standing = [one.id not in forecast.surprises for one in forecast.agreeing]
    other_words = not (is_known_wording or share_usual_words(answers[:size], content)[standing].any())
    differs = size >= TUNING.settled and (contradicts or other_words or not is_known[:size].any())
    novel = differs and all(other.notes.surprised for other in compress(near[size:], is_known[size:]))
    return _Comparison(is_unlike(likeness, near[:size], judge), contradicts, other_words, novel)


def _contradicts(text: str, fresh: Claims, agreeing: list[str], rewords: bool) -> bool:
    """The comparer may misread one wording, so the fresh answer must be at odds with all of the closest."""
    stored, size = list(dict.fromkeys(agreeing)), len(agreeing)
    if text in stored:
        return False
    # Where the model varies its wording, one replaced word is most likely a synonym. A few copies of one
    # wording do not show that it never does.
    varies = 2 * len(stored) > size or (rewords and size < TUNING.wordings)
    for answer in stored[: TUNING.wordings]:
        found = conflict(fresh, claims_of(answer))
        if found is None or (found is Conflict.WORD and varies):
            return False
    return True
