"""Choose the would-be hits that go to the model instead, to find out whether the answers have changed."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from askonce.semantic.evidence import Evidence
from askonce.semantic.tuning import TUNING

_RECORDS_KEPT = 100_000


@dataclass(slots=True)
class _Run:
    """The hits of one answer since its last check. All the records with that answer share it."""

    hits: int = 0


class AuditSchedule:
    """The gaps vary, so that audits cannot lock on to a period in the traffic."""

    def __init__(self, random: Callable[[], float]) -> None:
        self._random = random
        self._lock = threading.Lock()
        self._run = 0
        self._own_runs: LRUCache[int, _Run] = LRUCache(_RECORDS_KEPT)
        self._longest_run = 0.0
        self._since_audit = 0
        self._gap = 1.0

    def is_due(self, evidence: Evidence, rate: float, agreeing: Sequence[int]) -> bool:
        """Call once for each would-be hit, with the ids of the records that agree with its answer."""
        # If every answer changes at once, the whole run is wrong, and the hits so far must pay for that.
        affordable = max(evidence.budget * (evidence.served - evidence.served_before), TUNING.first_run)
        with self._lock:
            self._run += 1
            # If only a few answers change, checks of the others show nothing, so each has a run of its own.
            own_run = self._run_of(agreeing)
            own_run.hits += 1
            # Each question finds only some of an answer's records, so the run spreads through those it finds.
            self._own_runs.update(dict.fromkeys(agreeing, own_run))
            # With several changed answers, the hits until one is checked may add up to a few such runs.
            with_margin = affordable / -math.log(1 - TUNING.confidence)
            longest_own = max(min(affordable, TUNING.short_run), with_margin)
            overdue = self._run > min(affordable, self._longest_run) or own_run.hits > longest_own
            # Audits for any reason count toward the rate. The half rounds the gap to the nearest hit.
            self._since_audit += 1
            due = overdue or evidence.suspicion > 0 or (self._since_audit + 0.5) * rate >= self._gap
            if due:
                self._since_audit, self._gap = 0, 0.5 + self._random()
                own_run.hits = 0
                self._restart()
        return due

    def note_passed(self, agreeing: Sequence[int]) -> None:
        """A miss showed that a stored answer still holds, which is as good as an audit."""
        with self._lock:
            self._run_of(agreeing).hits = 0
            if self._longest_run:
                self._restart()

    def make_due(self) -> None:
        """There is a sign of trouble, or an audit ended without an answer."""
        with self._lock:
            self._longest_run = 0.0

    def _run_of(self, agreeing: Sequence[int]) -> _Run:
        return next(filter(None, map(self._own_runs.get, agreeing)), _Run())

    def _restart(self) -> None:
        self._run, self._longest_run = 0, TUNING.longest_run * (1 - self._random() / 5)
