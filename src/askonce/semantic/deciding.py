"""The request's path through the tier: find the likeliest answer, then serve, audit or miss."""

from collections import defaultdict
from collections.abc import Callable

from askonce.core.outcome import Reason
from askonce.semantic.archive.base import Archive
from askonce.semantic.auditing import AuditSchedule
from askonce.semantic.learning.rule import Rule
from askonce.semantic.lookup import Audit, Lookup, Probe
from askonce.semantic.offering import best_offer
from askonce.semantic.readers import Reader
from askonce.settings.semantic import SemanticSettings


class Decider:
    def __init__(self, settings: SemanticSettings, archive: Archive, random: Callable[[], float]) -> None:
        self._settings = settings
        self._archive = archive
        self._schedules: defaultdict[str, AuditSchedule] = defaultdict(lambda: AuditSchedule(random))

    def decide(self, lookup: Lookup, probe: Probe, reader: Reader, rule: Rule, behind: bool) -> Reason | None:
        """Fill in the lookup, and return why it is a miss. `behind`: audits are waiting to be judged."""
        neighbours = reader.neighbours(probe)
        lookup.offer = offer = best_offer(
            lookup.question, probe.card, neighbours, reader, self._archive, rule
        )
        if offer is None:
            return Reason.NO_NEIGHBOUR
        lookup.risk = rule.risk(offer.vote.group, offer.vote.signs)
        if offer.veto:
            return offer.veto
        if not rule.allows(offer.vote.signs, lookup.risk, lookup.budget):
            if rule.watch.would_show_change(offer.vote.signs, lookup.risk):
                self._schedules[probe.domain].note_trial()
            return Reason.OVER_BUDGET if rule.state(lookup.budget) == "stopped" else Reason.EVIDENCE
        if behind:
            return Reason.EVIDENCE
        withheld, lookup.audit = self._withheld(lookup, probe.domain, rule)
        return withheld

    def _withheld(self, lookup: Lookup, domain: str, rule: Rule) -> tuple[Reason | None, Audit]:
        if rule.stopped(lookup.budget):
            return Reason.OVER_BUDGET, Audit.PAUSE
        if self._settings.mode == "shadow":
            return Reason.SHADOW, Audit.SAMPLE
        if not lookup.auditable:
            return None, Audit.NONE
        if rule.watch.suspicion >= 1:
            return Reason.AUDIT, Audit.PAUSE
        rate, longest_run = rule.audit_rate(self._settings.audit_rate), rule.longest_run(lookup.budget)
        due = self._schedules[domain].due(rate, longest_run)
        return (Reason.AUDIT, Audit.SAMPLE) if due else (None, Audit.NONE)
