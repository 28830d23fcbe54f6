"""Trying early questions again, since the answer groups of their own time were still unformed."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from askonce.semantic.archive.base import Archive
from askonce.semantic.learning.evidence import UNRULED, Trial
from askonce.semantic.learning.rule import Rule
from askonce.semantic.lookup import Probe
from askonce.semantic.offering import best_offer
from askonce.semantic.question import Question
from askonce.semantic.readers import Reader

_AT_ONCE = 2


class Retrials:
    """Goes round the early trials, faster than they are added, until later ones outnumber them."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._turn = 0

    def next(self, like: Question, reader: Reader, rule: Rule) -> Iterator[Trial]:
        """Each question is tried against the other early ones, under the policy of `like`."""
        trials = rule.evidence.trials
        # Later questions were kept because they missed, so they crowd round the early ones that mislead.
        last = trials["record"][trials["early"]].max(initial=0) if not trials["early"].all() else math.inf
        for record in self._archive.records(self._due(rule)):
            question = replace(like, text=record.detail.question)
            probe = Probe(record.detail.scope, record.detail.domain, record.card)
            others = [near for near in reader.neighbours(probe) if record.id != near.id <= last]
            offer = best_offer(question, record.card, others, reader, self._archive, rule, record.id)
            if offer and not (vote := offer.vote).doubted and record.group not in rule.watch.doubted:
                yield Trial(
                    vote.signs,
                    record.id,
                    record.group,
                    vote.members[0],
                    vote.group,
                    not offer.veto,
                    early=True,
                )

    def _due(self, rule: Rule) -> list[int]:
        trials = rule.evidence.trials
        early = trials["record"][trials["early"] & (trials["ruling"] == UNRULED)]
        if rule.watch.changed_at or len(early) <= len(trials) / 2:
            return []
        self._turn = self._turn + _AT_ONCE if self._turn + 2 * _AT_ONCE <= len(early) else 0
        return list(map(int, early[self._turn : self._turn + _AT_ONCE]))
