"""The request's path through the tier: find the likeliest answer, then serve, audit or miss."""

from collections.abc import Callable

from askonce.core.outcome import Reason
from askonce.semantic.archive.base import Archive
from askonce.semantic.learning.rule import Rule
from askonce.semantic.lookup import Lookup, Probe
from askonce.semantic.offering import best_offer
from askonce.semantic.readers import Reader
from askonce.settings.semantic import SemanticSettings


class Decider:
    def __init__(self, settings: SemanticSettings, archive: Archive, random: Callable[[], float]) -> None:
        self._settings = settings
        self._archive = archive
        self._random = random
        self._until_audit: dict[str, float] = {}

    def decide(self, lookup: Lookup, probe: Probe, reader: Reader, rule: Rule, behind: bool) -> Reason | None:
        """Fill in the lookup, and return why it is a miss. `behind`: audits are waiting to be judged."""
        neighbours = reader.neighbours(probe)
        lookup.offer = offer = best_offer(
            lookup.question, probe.card, neighbours, reader, self._archive, rule
        )
        if offer is None:
            return Reason.NO_NEIGHBOUR
        lookup.risk = rule.risk(offer.vote.signs)
        if offer.veto:
            return offer.veto
        if not rule.allows(offer.vote.signs, lookup.risk, lookup.budget):
            return Reason.OVER_BUDGET if rule.state(lookup.budget) == "stopped" else Reason.EVIDENCE
        if behind:
            return Reason.EVIDENCE
        withheld = self._withheld(lookup, probe.domain, rule)
        lookup.audit = withheld is not None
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
