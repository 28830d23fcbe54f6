"""Watching whether served answers are right: audits, shadow mode, re-asks and the red lines."""

from random import random
from typing import Literal

from msgspec import Struct

from askonce.core.outcome import Outcome, Reason, Result
from askonce.exchange.messages import Request
from askonce.exchange.turn import Turn
from askonce.gateway.app import Gateway
from askonce.gateway.operations.bodies import read
from askonce.gateway.operations.tiers import neighbours_of, semantic_audits
from askonce.insight.audits.auditor import Auditor, fresh_text, stored_text
from askonce.insight.audits.lines import RedLines
from askonce.insight.audits.reasks import Reasks
from askonce.insight.audits.verdicts import Estimate, Verdict, likeness, stale_share
from askonce.insight.metrics import catalog as names
from askonce.insight.metrics.recorder import STORED, Recorder
from askonce.insight.metrics.report import LineReport
from askonce.settings.model import Settings

_FOLLOW_SECONDS = 1
_HIT = Result.HIT


class Reset(Struct, forbid_unknown_fields=True):
    reset: Literal["stale", "wrong"]


class Watch:
    def __init__(self, gateway: Gateway, recorder: Recorder) -> None:
        settings = gateway.settings
        self.lines = RedLines(gateway.engine, settings, lambda: semantic_audits(gateway), self._switch)
        self.auditor = Auditor(gateway.exchange, settings, self.lines, self._count_audit)
        self._gateway = gateway
        self._recorder = recorder
        self._reasks = Reasks(settings.audit.reask_seconds)
        self._configure(settings)

    def _configure(self, settings: Settings) -> None:
        self.lines.settings = self.auditor.settings = settings
        self._rate, self._reasks.seconds = settings.audit.rate, settings.audit.reask_seconds
        self._counting = settings.observe.metrics
        services = settings.services.values()
        self._sessions = {service.prefix.session_header.lower().encode() for service in services}

    async def start(self) -> None:
        gateway = self._gateway
        gateway.reconfigured.append(self._configure)
        gateway.exchange.observers.append(self._hear)
        gateway.admin.add("GET", "red-lines", self._show)
        gateway.admin.add("POST", "red-lines", self._reset)
        gateway.assembly.janitor.repeat(self.lines.follow, _FOLLOW_SECONDS)
        # Before the first request, so that a restart does not turn a tier back on.
        with gateway.engine.faults:
            await self.lines.follow()

    def stop(self) -> None:
        for cancel in list(self.auditor.running.values()):
            cancel()

    def _hear(self, outcome: Outcome, turn: Turn | None) -> None:
        if turn is None:
            return
        again = None
        if outcome.result in STORED:
            if self._rate and outcome.result is _HIT and random() < self._rate:
                self.auditor.begin(outcome, turn)
            if self._counting:
                session, sessions = None, self._sessions
                for name, value in turn.request.headers:
                    if name in sessions:
                        session = value
                again = self._reasks.served(turn, session)
        elif outcome.reason is Reason.SHADOW:
            # Without a copy it is the semantic tier's shadow, which judges its own.
            if turn.copy is not None:
                self._recorder.tally.add(names.SHADOW, likeness(stored_text(turn), fresh_text(turn)))
            if outcome.status == 200:
                self._recorder.book("shadow", outcome)
        else:
            again = self._reasks.missed(turn)
        if again is not None:
            self._recorder.tally.add(names.REASKS, again)

    def _count_audit(self, verdict: Verdict) -> None:
        self._recorder.tally.add(names.AUDITS, verdict)

    def _switch(self, line: str, crossed: bool) -> None:
        if line == "stale":
            self._gateway.exchange.halted = crossed
        elif (neighbours := neighbours_of(self._gateway)) is not None:
            neighbours.halted = crossed

    async def report(self) -> dict[str, LineReport]:
        found = {"stale": Estimate(), "wrong": self.lines.wrong()}
        with self._gateway.engine.faults:
            if self._rate:
                found["stale"] = stale_share(await self.lines.verdicts())
        return {
            name: LineReport(line.why is not None, line.why, line.at, self.lines.limits[name], found[name])
            for name, line in self.lines.held.items()
        }

    async def _show(self, request: Request) -> object:
        return await self.report()

    async def _reset(self, request: Request) -> object:
        await self.lines.reset(read(request, Reset, '{"reset": "stale"}').reset)
        return await self.report()
