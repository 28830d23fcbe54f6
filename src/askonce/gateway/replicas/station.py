"""One service in one worker: its pool, kept in step with the other workers and with the replicas' health."""

import asyncio
import time
from pathlib import Path

from askonce.core.digest import digest_of
from askonce.core.errors import RequestError
from askonce.gateway.replicas.board import Board
from askonce.gateway.replicas.clinic import Clinic
from askonce.gateway.replicas.lease import is_failure
from askonce.gateway.replicas.member import Member
from askonce.gateway.replicas.pool import Pool
from askonce.gateway.upstream import UpstreamClient
from askonce.prefix.diagnosis.findings import Reuse
from askonce.prefix.report import Report
from askonce.prefix.roster import Change, objection, roster
from askonce.prefix.router import Router
from askonce.settings.base import MEGABYTE
from askonce.settings.service import Service

ROUND_SECONDS = 0.2
_PUBLISH_SECONDS = 1
_AGREEMENT_SECONDS = 15
# Part of the folder's name: raise it when the layout of the shared memory changes.
_LAYOUT = 1


class Station:
    def __init__(self, name: str, service: Service, data_dir: Path, client: UpstreamClient) -> None:
        self.name = name
        self.service = service
        self.configured = service.replicas
        self._settings = settings = service.prefix
        self._client = client
        size = settings.picture_megabytes * MEGABYTE
        self._board = Board(
            data_dir / "prefix" / digest_of(_LAYOUT, name, sorted(self.configured), size)[:16]
        )
        self.pool = Pool(lambda: Router(self._board.memory(size), settings))
        self.clinic = Clinic(name)
        self._changes: list[Change] = []
        self._changes_size = -1
        self._published = self._checked = time.monotonic()
        self._checks: dict[Member, asyncio.Task[None]] = {}
        self._board.join()
        self._follow_changes()

    def do_round(self) -> None:
        self._follow_changes()
        self.clinic.do_round()
        now = time.monotonic()
        if now - self._published >= _PUBLISH_SECONDS:
            self._publish()
        if now - self._checked >= self._settings.health_interval and len(self.pool.members) > 1:
            self._checked = now
            for member in self.pool.members.values():
                if member not in self._checks:
                    self._checks[member] = asyncio.create_task(self._check(member))

    def report(self) -> Report:
        """Over all the workers."""
        return sum(self._board.others(), self._own_report())

    async def change(self, change: Change) -> None:
        """Returns once every worker has taken the change. Raises RequestError."""
        self._follow_changes()
        if cause := objection(roster(self.configured, self._changes), change):
            raise RequestError(409, "bad_change", cause)
        try:
            self._board.announce(change)
        except OSError as error:
            raise RequestError(
                503, "not_recorded", f"the change cannot be saved: {error.strerror}"
            ) from error
        self._follow_changes()
        count, deadline = len(self._changes), time.monotonic() + _AGREEMENT_SECONDS
        while self.report().changes < count:
            if time.monotonic() > deadline:
                raise RequestError(503, "not_confirmed", "a worker has not taken the change yet", 1)
            await asyncio.sleep(ROUND_SECONDS / 4)

    def close(self) -> None:
        for check in self._checks.values():
            check.cancel()
        self._board.leave()

    def _follow_changes(self) -> None:
        if (size := self._board.changes_size()) != self._changes_size:
            self._changes_size, self._changes = size, self._board.changes()
            self.pool.arrange(roster(self.configured, self._changes))
            self._publish()

    def _publish(self) -> None:
        self._published = time.monotonic()
        self._board.publish(self._own_report())

    def _own_report(self) -> Report:
        replicas = [member.report() for member in self.pool.members.values()]
        reuse = sum((replica.reuse for replica in replicas), Reuse())
        return Report(self.name, replicas, self.clinic.diagnosis(reuse), len(self._changes))

    async def _check(self, member: Member) -> None:
        try:
            status = await self._client.probe(
                member.url, self._settings.health_path, self._settings.health_timeout
            )
        finally:
            del self._checks[member]
        was_gone = member.gone
        member.checked(passed=status is not None and not is_failure(status))
        if was_gone and member.up:
            self.pool.recovered(member)
