"""The semantic tier as fronts see it. It is thread-safe, and knows neither HTTP nor asyncio."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cachetools import FIFOCache
from msgspec.structs import replace

from askonce.answers.memo import forget_memoized
from askonce.core.outcome import Reason
from askonce.semantic.archive.archive import Archive
from askonce.semantic.archive.records import Record
from askonce.semantic.background import Background
from askonce.semantic.domains import Domain, Domains
from askonce.semantic.encoders.interface import Encoder, EncoderError
from askonce.semantic.encoders.local import CrossEncoder
from askonce.semantic.evidence import Ruling
from askonce.semantic.images.encoders import ImageEncoder
from askonce.semantic.learner import Learner
from askonce.semantic.lookup import Finder, Lookup, Probe
from askonce.semantic.model_judge import ModelJudge
from askonce.semantic.question import ModelAnswer, Question
from askonce.semantic.summary import Pair, TierSummary, pairs_of, standing_of
from askonce.settings.semantic import SemanticSettings

_MOST_UNJUDGED_AUDITS = 64
_MISSING_ENTRIES_KEPT = 10_000
_CLOSING_SECONDS = 3.0


class SemanticTier:
    def __init__(
        self,
        settings: SemanticSettings,
        archive: Archive,
        encoder: Encoder,
        *,
        cross_encoder: CrossEncoder | None = None,
        image_encoder: ImageEncoder | None = None,
        now: Callable[[], float] = time.time,
        random: Callable[[], float] = random.random,
    ) -> None:
        self.settings = settings
        self.archive = archive
        self.model_judge = ModelJudge(settings.judge, random) if settings.judge else None
        self._now = now
        self._gone: FIFOCache[int, None] = FIFOCache(_MISSING_ENTRIES_KEPT)
        self._finder = Finder(archive, encoder, image_encoder or ImageEncoder(), cross_encoder, self._gone)
        self._domains = Domains(archive, random)
        self._learner = Learner(archive, self.model_judge, settings.mode == "read-only", now)
        self._erasures = 0
        # A fit takes seconds, in which audits must still be judged and new answers learned.
        self._fitting = Background(self._refit)
        self._background = Background(self._routine)
        self._background.finish(lambda: None)

    def look(self, question: Question, auditable: bool = True) -> Lookup:
        """Blocks while the question is encoded. Never raises: a failure is a miss with its reason.

        Without `auditable` there is no model to ask, so a certified offer is always served.
        """
        lookup = Lookup(question)
        if question.rules.exclude or (question.image is not None and not question.rules.images):
            lookup.reason = Reason.ABSENT
            return lookup
        try:
            lookup.probe = probe = self._finder.probe(question)
            if question.image is not None:
                # The lookup may wait long to be learned, and the probe has all that is needed of the image.
                lookup.question = replace(question, image=b"")
            lookup.reason = Reason.UNREADABLE if probe is None else self._decide(lookup, probe, auditable)
        except Exception as error:
            self._background.note(error)
            encoding = lookup.probe is None or isinstance(error, EncoderError)
            lookup.reason = Reason.ENCODER_ERROR if encoding else Reason.INDEX_ERROR
        return lookup

    def served(self, lookup: Lookup) -> None:
        """The offer was fresh and valid, and went to the caller. This and the next four return at once."""
        if lookup.probe and lookup.forecast:
            self._domains[lookup.probe.domain].tally("served")
            self.archive.touch(record.id for record in lookup.forecast.agreeing)

    def lost(self, lookup: Lookup) -> None:
        """The offer's entry is gone. Its record remains evidence, and another answer is offered next."""
        if offer := lookup.offer:
            self._background.add(partial(self._gone.__setitem__, offer.record.id, None), urgent=True)

    def learn(self, lookup: Lookup, answer: ModelAnswer | None) -> None:
        """The model finished: with an answer that is now stored, or else with None, as when it refused."""
        if lookup.probe is None:
            return
        domain = self._domains[lookup.probe.domain]
        if answer is None or not answer.text.strip():
            answer = None
            domain.audits.make_due()
        size = len(lookup.question.context) + len(lookup.probe.frame)
        size += len(answer.text) + len(answer.beside) if answer else 0
        self._background.add(partial(self._learn, lookup, domain, answer), urgent=lookup.audit, size=size)

    def unanswered(self, lookup: Lookup) -> None:
        """The call failed, which says nothing of the offer. If it was an audit, that stays due."""
        if lookup.probe and lookup.audit:
            self._domains[lookup.probe.domain].audits.make_due()

    def feedback(self, key: str, wrong: bool) -> None:
        """A user's verdict on an answer from this entry. Users report only some errors, so it is no trial."""
        if wrong:
            self._background.add(partial(self._note_report, key), urgent=True)

    def mark(self, id: int, wrong: bool) -> Pair | None:
        """An operator's verdict on an audited pair, which replaces the judges'. Blocks; raises StoreError."""
        for domain in self._domains.all():
            if pairs := pairs_of(self.archive, domain.evidence, lambda trial: trial.id == id):
                domain.add(Ruling(id, wrong, by_person=True))
                return replace(pairs[0], wrong=wrong, marked=True)
        return None

    def audited_pairs(self, limit: int = 50) -> list[Pair]:
        """The latest audits, with their texts. Blocks; raises StoreError."""
        evidence = [domain.evidence for domain in self._domains.all()]
        pairs = [pair for one in evidence for pair in pairs_of(self.archive, one, lambda trial: trial.audit)]
        return sorted(pairs, key=lambda pair: -pair.id)[:limit]

    def summary(self) -> TierSummary:
        """It does no I/O, and holds no prompts."""
        judge, background = self.model_judge, self._background
        return TierSummary(
            mode=self.settings.mode,
            evidence=[standing_of(d.evidence, self.settings) for d in self._domains.all() if d.evidence.kind],
            waiting=background.waiting,
            dropped=background.dropped,
            failures=background.failures + self._fitting.failures,
            judge_calls=judge.calls if judge else 0,
            judge_failures=judge.failures if judge else 0,
        )

    def catch_up(self) -> None:
        """Wait until every answer so far has been learned and judged."""
        self._background.finish(lambda: None)
        self._finish_fitting()
        if self.model_judge:
            self.model_judge.catch_up()

    def settle(self, timeout: float | None = None) -> None:
        """Catch up, then share all findings and take up those of other processes."""
        self._background.finish(self._settle, timeout)
        self._finish_fitting(timeout)

    def close(self) -> None:
        with suppress(TimeoutError):
            self.settle(_CLOSING_SECONDS)
        if self.model_judge:
            self.model_judge.close()
        self._background.close()
        self._fitting.close()
        self.archive.close()

    def _decide(self, lookup: Lookup, probe: Probe, auditable: bool) -> Reason | None:
        question, domain = lookup.question, self._domains[probe.domain]
        domain.describe(question, question.rules.error_budget or self.settings.error_budget)
        domain.tally("lookups")
        if domain.is_starting:
            self._fitting.add(self._refit)
            return Reason.EVIDENCE
        evidence = domain.evidence
        nearest = partial(self._still_counting, probe, evidence.since)
        obstacle = self._finder.fill_in(lookup, nearest, domain.profiles, self._now())
        # Only a new record ends an answer's doubt, so it would last for good where none can be stored.
        if lookup.forecast and auditable and not self._learner.read_only:
            lookup.in_doubt = evidence.doubt.covers(lookup.forecast.confirmed)
        if obstacle or not self._is_certified(lookup, domain):
            return Reason.OVER_BUDGET if evidence.state == "stopped" else obstacle or Reason.EVIDENCE
        if self.settings.mode == "shadow":
            lookup.audit = True
            return Reason.SHADOW
        assert lookup.forecast is not None
        rate, agreeing = self.settings.audit_rate, [record.id for record in lookup.forecast.agreeing]
        lookup.audit = auditable and domain.audits.is_due(evidence, rate, agreeing)
        return Reason.AUDIT if lookup.audit else None

    def _still_counting(self, probe: Probe, since: int, count: int) -> list[Record]:
        """The nearest records without those from before the last stop, which are removed as they turn up."""
        near = self._finder.nearest(probe, count)
        if (outdated := [record.id for record in near if record.id <= since]) and not self._learner.read_only:
            self._background.add(partial(self.archive.remove, outdated))
        return [record for record in near if record.id > since]

    def _is_certified(self, lookup: Lookup, domain: Domain) -> bool:
        assert lookup.offer is not None
        assert lookup.forecast is not None
        # A certificate is worth nothing while the audits that might withdraw it are piling up unread.
        keeping_up = self._background.urgent <= _MOST_UNJUDGED_AUDITS
        suspended = lookup.in_doubt or lookup.forecast.surprises
        return lookup.offer.band <= domain.evidence.band and not suspended and keeping_up

    def _learn(self, lookup: Lookup, domain: Domain, answer: ModelAnswer | None) -> None:
        self._learner.learn(lookup, domain, answer)
        if domain.needs_refit and not self._fitting.waiting:
            self._fitting.add(self._refit)

    def _refit(self) -> bool:
        for domain in self._domains.all():
            domain.refit(self.archive)
        return False

    def _finish_fitting(self, timeout: float | None = None) -> None:
        if any(domain.needs_refit for domain in self._domains.all()):
            self._fitting.finish(self._refit, timeout)

    def _note_report(self, key: str) -> None:
        for record in self.archive.records(self.archive.keyed(key)):
            self._domains[record.domain].tally("reported_wrong")
            self._domains[record.domain].audits.make_due()

    def _settle(self) -> None:
        while self._routine():
            pass

    def _routine(self) -> bool:
        if (erasures := self._domains.share()) != self._erasures:
            self._erasures = erasures
            forget_memoized()
        return self.archive.tidy(self._now())
