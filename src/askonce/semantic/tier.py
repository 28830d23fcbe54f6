"""The semantic tier as fronts see it. Thread-safe; it knows neither HTTP nor asyncio."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from askonce.core.outcome import Reason
from askonce.semantic.archive.base import Archive, Guarded, erasing
from askonce.semantic.background import Background
from askonce.semantic.deciding import Decider
from askonce.semantic.encoders.interface import Encoder, EncoderError
from askonce.semantic.encoders.local import CrossEncoder
from askonce.semantic.guards import verdict
from askonce.semantic.images.encoders import ImageEncoder
from askonce.semantic.judge import ModelJudge
from askonce.semantic.learner import Learner
from askonce.semantic.learning import claims
from askonce.semantic.lookup import Answer, Lookup
from askonce.semantic.question import Question
from askonce.semantic.readers import FrameReader, Reader, TextReader
from askonce.semantic.sharing import SharedEvidence
from askonce.semantic.summary import Pair, Summary, pairs_of, standing_of
from askonce.settings.semantic import SemanticSettings

_MOST_UNJUDGED_AUDITS = 8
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
        self._archive = archive
        self._now = now
        self._texts = TextReader(archive, encoder, cross_encoder)
        self._frames = FrameReader(archive, image_encoder or ImageEncoder())
        self._judge = ModelJudge(settings.judge) if settings.judge else None
        self._shared = SharedEvidence(archive)
        self._decider = Decider(settings, archive, random)
        self._learner = Learner(settings, archive, self._shared, self._judge, now)
        self._background = Background(self._routine)
        self._background.finish(lambda: None)

    def look(self, question: Question, auditable: bool = True) -> Lookup:
        """Blocks while the question is encoded. Never raises: a failure is a miss with its reason."""
        budget = question.rules.error_budget or self.settings.error_budget
        lookup, reader = Lookup(question, budget, auditable=auditable), self._reader(question)
        if question.rules.exclude or (question.image is not None and not question.rules.images):
            lookup.reason = Reason.ABSENT
            return lookup
        try:
            lookup.probe = probe = reader.probe(question)
            if probe is None:
                lookup.reason = Reason.UNREADABLE
                return lookup
            if question.image is not None:
                # The lookup may wait long to be learned, and the probe has all that is needed of the image.
                lookup.question = replace(question, image=b"")
            behind = self._background.urgent > _MOST_UNJUDGED_AUDITS
            lookup.reason = self._decider.decide(
                lookup, probe, reader, self._shared.rule(probe.domain), behind
            )
        except Exception as error:
            self._background.note(error)
            encoding = lookup.probe is None or isinstance(error, EncoderError)
            lookup.reason = Reason.ENCODER_ERROR if encoding else Reason.INDEX_ERROR
        return lookup

    def served(self, lookup: Lookup, key: str) -> None:
        """One of the lookup's offers was fresh and valid, and went to the caller. Returns at once."""
        if lookup.probe:
            self._background.add(partial(self._learner.note_served, lookup, lookup.probe, key), wake=False)

    def learn(self, lookup: Lookup, answer: Answer) -> None:
        """The model answered, and the answer is stored. Returns at once."""
        if lookup.probe and answer.text.strip():
            size = len(answer.text) + len(answer.whole) + len(lookup.probe.frame)
            self._background.add(partial(self._learn, lookup, answer), urgent=bool(lookup.audit), size=size)

    def feedback(self, key: str, wrong: bool) -> None:
        """A user's verdict on an answer from this entry. Returns at once."""
        if wrong:
            self._background.add(partial(self._learner.note_report, key))

    def mark(self, pair: int, wrong: bool) -> None:
        """An operator's verdict on an audited pair, which replaces the judge's. Returns at once."""
        self._background.add(partial(self._learner.note_ruling, pair, wrong))

    def guarded(self, after: int) -> list[Guarded]:
        """The next records by id, with what invalidates each. Blocks; raises StoreError."""
        return self._archive.guarded(after)

    def erase(self, ids: Sequence[int], with_their_groups: Sequence[int] = ()) -> None:
        """Remove questions and answers for good, here and in every process. Blocks; raises StoreError."""
        for records in erasing(self._archive, ids, with_their_groups):
            self._background.add(partial(self._learner.uncount, records))

    def summary(self) -> Summary:
        """No I/O, and no prompts."""
        return Summary(
            mode=self.settings.mode,
            evidence=[
                standing_of(rule, self.settings)
                for rule in self._shared.rules.values()
                if rule.evidence.label
            ],
            waiting=self._background.waiting,
            dropped=self._background.dropped,
            failures=self._background.failures,
            judge_calls=self._judge.calls if self._judge else 0,
            judge_failures=self._judge.failures if self._judge else 0,
        )

    def size(self) -> int:
        """How many questions are kept. Blocks; raises StoreError."""
        return self._archive.size()

    def audited_pairs(self, limit: int = 50) -> list[Pair]:
        """The latest audits, with their texts. Blocks; raises StoreError."""
        return pairs_of(self._archive, [rule.evidence for rule in self._shared.rules.values()], limit, True)

    def catch_up(self) -> None:
        """Wait until every answer so far has been learned."""
        self._background.finish(lambda: None)

    def settle(self, timeout: float | None = None) -> None:
        """Catch up, then share all findings and take up those of other processes."""
        self._background.finish(self._settle, timeout)

    def close(self) -> None:
        with suppress(TimeoutError):
            self.settle(_CLOSING_SECONDS)
        self._background.close()
        self._archive.close()
        if self._judge:
            self._judge.close()

    def _reader(self, question: Question) -> Reader:
        return self._texts if question.image is None else self._frames

    def _learn(self, lookup: Lookup, answer: Answer) -> None:
        assert lookup.probe
        self._learner.learn(lookup, lookup.probe, self._reader(lookup.question), answer)
        self._shared.share()

    def _settle(self) -> None:
        while self._learner.evict():
            pass
        self._shared.share(everything=True)
        self._routine()

    def _routine(self) -> bool:
        if self._shared.follow():
            self._texts.forget()
            self._learner.grouping.forget()
            verdict.forget()
            claims.forget()
        self._shared.share()
        return self._learner.evict() | self._archive.tidy(self._now())
