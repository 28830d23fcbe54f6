"""The routing of one service in one worker. It follows the other workers and the replicas' health."""

import asyncio
import socket
import time

from askonce.core.digest import digest_of
from askonce.core.errors import RequestError
from askonce.engine.engine import Engine
from askonce.routing.diagnosis.findings import Reuse
from askonce.routing.diagnosis.sampler import DiagnosisSampler
from askonce.routing.fleet import Fleet
from askonce.routing.in_flight import is_failure
from askonce.routing.pool import Backend, ReplicaSet
from askonce.routing.report import RoutingReport
from askonce.routing.roster import RosterChange, objection, roster
from askonce.routing.router import Router
from askonce.routing.worker_files import RoutingFiles
from askonce.settings.base import MEGABYTE
from askonce.settings.model import Settings
from askonce.settings.service import Service
from askonce.upstream.client import UpstreamClient

_ROUND_SECONDS, _PUBLISH_SECONDS = 0.2, 1
_SLOWER_ALONE = 5
"""A gateway's only worker has no others to keep up with, and publishes mainly to show that it lives."""
_AGREEMENT_SECONDS = 15
# This is part of the folder's name. Raise it when the layout of the shared memory changes.
_LAYOUT = 1


def _pace(gateway: Settings) -> int:
    return _SLOWER_ALONE if gateway.workers == 1 else 1


def round_seconds(gateway: Settings) -> float:
    """How often `do_round` is due."""
    checks = (service.prefix.health_interval for service in gateway.services.values())
    return max(min([_ROUND_SECONDS * _pace(gateway), *checks]), _ROUND_SECONDS)


class ServiceRouter:
    def __init__(
        self, name: str, service: Service, gateway: Settings, client: UpstreamClient, engine: Engine
    ) -> None:
        data_dir = gateway.folder
        self._pace = _pace(gateway)
        self.name = name
        self.service = service
        self.configured = service.replicas
        self._settings = settings = service.prefix
        self._client = client
        size = settings.picture_megabytes * MEGABYTE
        self._files = RoutingFiles(
            data_dir / "prefix" / digest_of(_LAYOUT, name, sorted(self.configured), size)[:16]
        )
        self.pool = ReplicaSet(lambda: Router(self._files.memory(size), settings))
        self.fleet = Fleet(engine, name, digest_of(socket.gethostname(), str(data_dir))[:8], self.pool)
        """It is at work only where the store is shared."""
        self.sampler = DiagnosisSampler(name)
        self._changes: list[RosterChange] = []
        self._changes_size = -1
        self._published = self._checked = time.monotonic()
        self._checks: dict[Backend, asyncio.Task[None]] = {}
        self._files.join()
        self._follow_changes()

    def do_round(self) -> None:
        self._follow_changes()
        self.sampler.do_round()
        now = time.monotonic()
        if now - self._published >= _PUBLISH_SECONDS * self._pace:
            self._publish()
        if now - self._checked >= self._settings.health_interval and len(self.pool.backends) > 1:
            # Counted from when it was due, so that a late round does not put off the next check too.
            self._checked = now - (now - self._checked) % self._settings.health_interval
            for backend in self.pool.backends.values():
                if backend not in self._checks:
                    self._checks[backend] = asyncio.create_task(self._check(backend))

    def report(self) -> RoutingReport:
        """The state of the service, summed over all the workers."""
        return sum(self._files.others(), self._own_report())

    async def change(self, change: RosterChange) -> None:
        """Returns once every worker has taken the change. Raises RequestError."""
        self._follow_changes()
        if cause := objection(roster(self.configured, self._changes), change):
            raise RequestError(409, "bad_change", cause)
        try:
            self._files.announce(change)
        except OSError as error:
            raise RequestError(
                503, "not_recorded", f"the change cannot be saved: {error.strerror}"
            ) from error
        self._follow_changes()
        count, deadline = len(self._changes), time.monotonic() + _AGREEMENT_SECONDS
        while self.report().changes < count:
            if time.monotonic() > deadline:
                raise RequestError(503, "not_confirmed", "a worker has not taken the change yet", 1)
            await asyncio.sleep(_ROUND_SECONDS / 4)

    def close(self) -> None:
        for check in self._checks.values():
            check.cancel()
        self._files.leave()

    def _follow_changes(self) -> None:
        if (size := self._files.changes_size()) != self._changes_size:
            self._changes_size, self._changes = size, self._files.changes()
            self.pool.arrange(roster(self.configured, self._changes))
            self._publish()

    def _publish(self) -> None:
        self._published = time.monotonic()
        self._files.publish(self._own_report())

    def _own_report(self) -> RoutingReport:
        replicas = [backend.report() for backend in self.pool.backends.values()]
        reuse = sum((replica.reuse for replica in replicas), Reuse())
        return RoutingReport(self.name, replicas, self.sampler.diagnosis(reuse), len(self._changes))

    async def _check(self, backend: Backend) -> None:
        try:
            status = await self._client.probe(
                backend.url, self._settings.health_path, self._settings.health_timeout
            )
        finally:
            del self._checks[backend]
        was_gone = backend.gone
        backend.checked(passed=status is not None and not is_failure(status))
        if was_gone and backend.up:
            self.pool.recovered(backend)
