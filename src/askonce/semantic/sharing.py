"""Evidence as all processes share it: each adds its own findings, and follows those of the others."""

import time

from askonce.semantic.archive.base import Archive
from askonce.semantic.learning.evidence import Evidence, Findings, Trial
from askonce.semantic.learning.rule import Rule
from askonce.semantic.learning.watch import Watch

_NO_RULE = Rule(Evidence())
_HELD_SECONDS = 1.0
_HELD_SIGHTINGS = 1000
_SURPRISE = 0.15
_SUSPICIOUS = 0.1


def _decisive(trial: Trial, watch: Watch) -> bool:
    """Whether it may raise or clear a suspicion, which must not wait."""
    if trial.group == trial.offered_group:
        return trial.offered_group in watch.doubted or (trial.eligible and watch.suspicion > _SUSPICIOUS)
    return trial.predicted < _SURPRISE or (trial.novel and trial.established and not trial.early)


class SharedEvidence:
    """Any thread may read the rules; only the learner's calls the methods that do I/O."""

    def __init__(self, archive: Archive) -> None:
        self.rules: dict[str, Rule] = {}
        self._erasures = 0
        self._archive = archive
        self._revisions: dict[str, int] = {}
        self._held: dict[str, tuple[float, Findings]] = {}

    def rule(self, domain: str) -> Rule:
        return self.rules.get(domain, _NO_RULE)

    def findings(self, domain: str) -> Findings:
        if domain not in self._held:
            self._held[domain] = time.monotonic(), Findings()
        return self._held[domain][1]

    def follow(self) -> bool:
        """Take up what others have shared. True if something was erased meanwhile."""
        pulse = self._archive.pulse()
        for domain in {*self._revisions, *pulse.revisions}:
            if pulse.revisions.get(domain, 0) != self._revisions.get(domain):
                self._adopt(domain, *self._read(domain))
        erased, self._erasures = pulse.erasures != self._erasures, pulse.erasures
        return erased

    def share(self, everything: bool = False) -> None:
        """Each share costs a refit, so findings are held until they are many, old or alarming."""
        for domain, (since, found) in list(self._held.items()):
            if everything or since + _HELD_SECONDS < time.monotonic() or self._pressing(domain, found):
                while not self._add(domain, found):
                    pass
                del self._held[domain]

    def _add(self, domain: str, found: Findings) -> bool:
        """False if another process got in between."""
        revision, evidence = self._read(domain)
        evidence = evidence.including(found)
        # Evidence goes with the last of its questions.
        kept = evidence.question_counts[-1] > 0
        if not self._archive.swap_evidence(domain, revision, evidence.pack() if kept else b""):
            return False
        self._adopt(domain, revision + 1, evidence if kept else Evidence())
        return True

    def _pressing(self, domain: str, found: Findings) -> bool:
        return (
            len(found.trials) >= 8 + len(self.rule(domain).evidence.trials) // 40
            or len(found.sightings) >= _HELD_SIGHTINGS
            or any(_decisive(trial, self.rule(domain).watch) for trial in found.trials)
            or bool(found.reports or found.rulings)
        )

    def _read(self, domain: str) -> tuple[int, Evidence]:
        revision, packed = self._archive.evidence(domain)
        try:
            return revision, Evidence.unpack(packed) if packed else Evidence()
        except (ValueError, TypeError, KeyError):
            # Evidence that cannot be read vouches for nothing, and is replaced by the next share.
            return revision, Evidence()

    def _adopt(self, domain: str, revision: int, evidence: Evidence) -> None:
        self.rules = {**self.rules, domain: Rule(evidence)}
        self._revisions[domain] = revision
