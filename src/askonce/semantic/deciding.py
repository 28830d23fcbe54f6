"""The request's path through the tier: find the likeliest answer, then serve, audit or miss."""

from collections.abc import Callable

import numpy as np

from askonce.core.outcome import Reason
from askonce.semantic.archive.base import Archive
from askonce.semantic.guards.asker import shares_details
from askonce.semantic.learning.neighbourhood import vote
from askonce.semantic.learning.records import Record
from askonce.semantic.learning.rule import Rule
from askonce.semantic.lookup import Lookup, Probe
from askonce.semantic.readers import Reader
from askonce.settings.semantic import SemanticSettings

_NEAREST_READ = 8


class Decider:
    def __init__(self, settings: SemanticSettings, archive: Archive, random: Callable[[], float]) -> None:
        self._settings = settings
        self._archive = archive
        self._random = random
        self._until_audit: dict[str, float] = {}

    def decide(self, lookup: Lookup, probe: Probe, reader: Reader, rule: Rule, behind: bool) -> Reason | None:
        """Fill in the lookup, and return why it is a miss. `behind`: audits are waiting to be judged."""
        question = lookup.question
        neighbours = reader.neighbours(probe)
        if not neighbours:
            return Reason.NO_NEIGHBOUR
        found = vote(probe.card, neighbours, rule.question_words, rule.watch.changed_at)
        nearest = self._archive.records(found.members[:_NEAREST_READ])
        if not nearest:
            return Reason.NO_NEIGHBOUR
        sources = reader.sources(question, found, nearest)
        offers = {r.detail.key: r.detail.version for r in sources if _may_offer(r, question.text)}
        lookup.signs = [*found.signs, float(not sources), reader.second_opinion(question, nearest[0])]
        lookup.vote, lookup.risk = found, float(rule.risks(np.array([lookup.signs]))[0])
        if found.similarity < question.rules.min_similarity:
            return Reason.NO_NEIGHBOUR
        if not offers:
            return Reason.GUARD if len(found.members) > 1 else Reason.EVIDENCE
        if found.doubted:
            return Reason.EVIDENCE
        lookup.eligible = True
        if not rule.allows(lookup.signs, lookup.risk, lookup.budget):
            return Reason.OVER_BUDGET if rule.state(lookup.budget) == "stopped" else Reason.EVIDENCE
        if behind:
            return Reason.EVIDENCE
        withheld = self._withheld(lookup, probe.domain, rule)
        lookup.audit, lookup.offers = (True, {}) if withheld else (False, offers)
        return withheld

    def _withheld(self, lookup: Lookup, domain: str, rule: Rule) -> Reason | None:
        if rule.stopped(lookup.budget):
            return Reason.OVER_BUDGET
        if self._settings.mode == "shadow":
            return Reason.SHADOW
        if not lookup.auditable:
            return None
        # Gaps of random but bounded length: independent draws would leave long runs unchecked.
        left = self._until_audit.get(domain) or self._random()
        left -= rule.audit_rate(self._settings.audit_rate)
        self._until_audit[domain] = left if left > 0 else 0.5 + self._random()
        return None if left > 0 else Reason.AUDIT


def _may_offer(record: Record, question: str) -> bool:
    detail = record.detail
    return not detail.personal and (not detail.echoes or shares_details(question, detail.echoes))
