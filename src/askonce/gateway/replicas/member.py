"""One replica as this worker knows it: its health and its counts."""

import logging

from askonce.prefix.diagnosis.findings import Reuse
from askonce.prefix.report import ReplicaReport

log = logging.getLogger("askonce.prefix")

_FAILED_CHECKS = 2
_FAILED_ANSWERS = 3


class Member:
    def __init__(self, url: str) -> None:
        self.url = url
        self.up = True
        self.gone = False
        """Down in a way that suggests a restart."""
        self.draining = False
        self.in_flight = self.requests = self.failures = 0
        self.last_chosen = 0.0
        self.reuse = Reuse()
        self._failed_checks = self._failed_answers = 0

    def checked(self, passed: bool) -> None:
        self._failed_checks = 0 if passed else self._failed_checks + 1
        if passed:
            self._set(True, "it passed its health check")
        elif self._failed_checks >= _FAILED_CHECKS:
            self.gone = True
            self._set(False, "it fails its health check")

    def unreachable(self) -> None:
        self.failures += 1
        self.gone = True
        self._set(False, "it takes no connections")

    def answered(self, well: bool) -> None:
        """A replica that fails at once looks idle, and would otherwise attract ever more requests."""
        if well:
            self._failed_answers = 0
            if not self._failed_checks:
                self._set(True, "it answers")
            return
        self.failures += 1
        self._failed_answers += 1
        if self._failed_answers >= _FAILED_ANSWERS:
            self._set(False, "its answers keep failing")

    def report(self) -> ReplicaReport:
        state = "up" if self.up else "down"
        if self.draining:
            state = "draining" if self.in_flight else "drained"
        return ReplicaReport(self.url, state, self.in_flight, self.requests, self.failures, self.reuse)

    def _set(self, up: bool, why: str) -> None:
        if up != self.up:
            self.up, self.gone = up, self.gone and not up
            log.log(
                logging.INFO if up else logging.WARNING, "%s is %s: %s", self.url, "up" if up else "down", why
            )
