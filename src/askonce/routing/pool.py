"""The replicas of one service as this worker knows them, and the choice among those that take requests."""

import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from askonce.routing.diagnosis.findings import Reuse
from askonce.routing.prefix_table import PrefixHashes
from askonce.routing.replica_model import ReplicaModel
from askonce.routing.report import ReplicaReport
from askonce.routing.roster import RosterEntry
from askonce.routing.router import Assignment, Placement, Router, home_of

log = logging.getLogger("askonce.prefix")

_FAILED_CHECKS = 2
_FAILED_ANSWERS = 3


class Backend:
    def __init__(self, url: str) -> None:
        self.url = url
        self.up = True
        self.gone = False
        """True if it went down in a way that suggests a restart, which empties its KV cache."""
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


class RoutingInput(NamedTuple):
    """What a request's replica should be chosen by."""

    hashes: PrefixHashes | None = None
    session: int | None = None
    stored: int | None = None
    """The key of the stored response that it reads or continues."""


class ReplicaSet:
    def __init__(self, make_router: Callable[[], Router]) -> None:
        self.backends: dict[str, Backend] = {}
        self.router: Router | None = None
        """It is made once the service has more than one replica."""
        self._make_router = make_router
        self._replicas: dict[Backend, ReplicaModel] = {}

    def arrange(self, places: dict[str, RosterEntry]) -> None:
        """Requests in flight hold on to their backend, so they finish whatever changes here."""
        self.backends = {url: self.backends.get(url) or Backend(url) for url in places}
        if self.router is None and len(places) > 1:
            self.router = self._make_router()
        recent = self._usual_recent()
        known, self._replicas = self._replicas, {}
        for url, backend in self.backends.items():
            joins = backend.draining or backend not in known
            seat, backend.draining = places[url]
            if self.router is not None:
                replica = known.get(backend)
                if replica is None or replica.seat != seat:
                    replica = self.router.seat(url, seat)
                if joins:
                    replica.catch_up(recent)
                self._replicas[backend] = replica

    def recovered(self, backend: Backend) -> None:
        if replica := self._replicas.get(backend):
            replica.restart()
            replica.catch_up(self._usual_recent())

    def follow(self, placement: Placement, now: float) -> None:
        if self.router is not None and (backend := self.backends.get(placement.replica)):
            self.router.follow(placement, self._replicas[backend], now)

    def prefill_seconds(self, hashes: PrefixHashes) -> float:
        """How long the fastest replica takes for this prompt without its cache; 0 while that is unknown."""
        rate = max([replica.rate for replica in self._replicas.values()], default=0)
        return hashes.cuts[-1] / rate if rate else 0.0

    def choose(
        self, wanted: RoutingInput, tried: Collection[Backend], now: float
    ) -> tuple[Backend, Assignment | None] | None:
        """None once every replica has been tried."""
        untried = [one for one in self.backends.values() if not (one.draining or one in tried)]
        # Health is only a guess, so when all replicas seem to be down, they are tried anyway.
        backends = [backend for backend in untried if backend.up] or untried
        if not backends:
            return None
        if self.router is None:
            return backends[0], None
        replicas = [self._replicas[backend] for backend in backends]
        pinned = None if wanted.stored is None else self.router.recall(wanted.stored, replicas)
        if pinned is None and wanted.session is not None:
            pinned = home_of(wanted.session, replicas)
        if wanted.hashes is not None:
            assignment = self.router.route(wanted.hashes, [pinned] if pinned else replicas, now)
            return self.backends[assignment.replica.name], assignment
        if pinned is not None:
            return self.backends[pinned.name], None
        return min(backends, key=lambda backend: (backend.in_flight, backend.last_chosen)), None

    def _usual_recent(self) -> float:
        """A newcomer starts level with the others, or it would get every new conversation."""
        counts = [replica.recent for backend, replica in self._replicas.items() if not backend.draining]
        return sum(counts) / len(counts) if counts else 0.0
