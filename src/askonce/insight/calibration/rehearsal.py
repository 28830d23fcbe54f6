"""Put the cases through a real semantic tier that lives in memory."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
from msgspec.structs import replace

from askonce.core.errors import AskonceError
from askonce.insight.calibration.cases import Case, LabelledPair
from askonce.insight.calibration.export import learned_pairs
from askonce.semantic.archive.base import Archive
from askonce.semantic.encoders.interface import Encoder, Vectors
from askonce.semantic.encoders.loading import load_cross_encoder, load_encoder
from askonce.semantic.lookup import Answer
from askonce.semantic.opening import open_archive
from askonce.semantic.tier import SemanticTier
from askonce.settings.semantic import SemanticMode, SemanticSettings

Hits = dict[int, int]
"""For each case that was served, the case whose answer it got."""


class RememberingEncoder:
    """Every pass sees the same questions, and encoding is most of the cost."""

    def __init__(self, encoder: Encoder) -> None:
        self.name, self.dimensions, self.readable = encoder.name, encoder.dimensions, encoder.readable
        self._encoder = encoder
        self._known: dict[str, Vectors] = {}

    def encode(self, texts: Sequence[str]) -> Vectors:
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(new, self._encoder.encode(new), strict=True))
        return np.array([self._known[text] for text in texts])


class Rehearsal:
    def __init__(
        self, settings: SemanticSettings, cases: Sequence[Case], advance: Callable[[], None]
    ) -> None:
        self.encoder = RememberingEncoder(load_encoder(settings.encoder))
        self.judge_calls = 0
        self._cross_encoder = load_cross_encoder(settings.cross_encoder) if settings.cross_encoder else None
        self._settings, self._cases, self._advance = settings, cases, advance

    def serve(self, budget: float) -> tuple[Hits, list[LabelledPair]]:
        """From an empty cache, with audits. Also returns the pairs that were learned on the way."""
        with self._replayed("on", budget) as (archive, hits):
            return hits, learned_pairs(archive)

    def judge(self) -> list[str]:
        """A label for each case: the group that its answer is in once all answers have been seen."""
        labels = [f"text {case.answer}" for case in self._cases]
        with self._replayed("shadow", self._settings.error_budget) as (archive, _):
            after = 0
            while batch := archive.guarded(after):
                for record in archive.records([guarded.id for guarded in batch]):
                    labels[int(record.detail.key)] = f"group {record.group}"
                after = batch[-1].id
        return labels

    @contextmanager
    def _replayed(self, mode: SemanticMode, budget: float) -> Iterator[tuple[Archive, Hits]]:
        archive, hits = open_archive(None), {}
        settings = replace(self._settings, mode=mode, error_budget=budget)
        tier = SemanticTier(
            settings, archive, self.encoder, cross_encoder=self._cross_encoder, random=random.Random(0).random
        )
        with closing(tier):
            for number, (question, answer, _) in enumerate(self._cases):
                lookup = tier.look(replace(question, rules=replace(question.rules, error_budget=None)))
                if lookup.keys:
                    hits[number] = int(lookup.keys[0])
                    tier.served(lookup, lookup.keys[0])
                else:
                    tier.learn(lookup, Answer(str(number), answer))
                tier.catch_up()
                self._advance()
            tier.settle()
            summary = tier.summary()
            # A gateway fails open; a measurement must not pass failures off as misses.
            if failures := summary.failures + summary.judge_failures:
                raise AskonceError(
                    f"the encoder, the index or the judge failed {failures:,} times in the replay"
                )
            self.judge_calls += summary.judge_calls
            yield archive, hits
