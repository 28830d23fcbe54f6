"""Watching whether served answers are right: audits, shadow mode, re-asks and the red lines."""

import logging
from random import random
from typing import Literal

from msgspec import Struct, to_builtins

from askonce.core.outcome import HIT, Outcome, Reason
from askonce.gateway.admin import read_body
from askonce.gateway.app import Gateway
from askonce.gateway.monitoring.tiers import semantic_of
from askonce.monitoring.audits import Auditor
from askonce.monitoring.metrics import catalog as names
from askonce.monitoring.metrics.recorder import OutcomeCounter
from askonce.monitoring.metrics.stats import wrong_line_of
from askonce.monitoring.metrics.tally import STORED
from askonce.monitoring.reasks import Reasks
from askonce.monitoring.rechecks import fresh_text, likeness, stored_text
from askonce.monitoring.red_lines import FOLLOW_SECONDS, LineReport, StaleLine
from askonce.monitoring.verdicts import AuditVerdict
from askonce.proxy.context import RequestContext
from askonce.proxy.http import Request
from askonce.settings.model import Settings

log = logging.getLogger("askonce")

_COMPARED_AT_ONCE = 4000
"""Longer pairs of answers take over a millisecond to compare, which would hold up other requests."""


class Reset(Struct, forbid_unknown_fields=True):
    reset: Literal["stale", "wrong"]


class AuditMonitor:
    def __init__(self, gateway: Gateway, recorder: OutcomeCounter) -> None:
        settings = gateway.settings
        self._line = StaleLine(gateway.engine, settings.audit, self._halt)
        self.auditor = Auditor(gateway.proxy, settings, self._line, self._count_audit)
        self._gateway = gateway
        self._recorder = recorder
        self._reasks = Reasks(settings.audit.reask_seconds)
        self._configure(settings)

    def _configure(self, settings: Settings) -> None:
        if settings.audit.wrong_line is not None:
            log.warning("audit.wrong_line has no effect: the semantic tier stops at semantic.error_budget")
        self._line.settings, self.auditor.settings = settings.audit, settings
        self._rate, self._reasks.seconds = settings.audit.rate, settings.audit.reask_seconds
        self._counting = settings.observe.metrics
        services = settings.services.values()
        self._sessions = {service.prefix.session_header.lower().encode() for service in services}

    async def start(self) -> None:
        gateway = self._gateway
        gateway.reconfigured.append(self._configure)
        gateway.proxy.observers.append(self._observe)
        gateway.assembly.janitor.repeat(self._line.follow, FOLLOW_SECONDS)
        # The line is read before the first request, so that a restart does not lift it.
        with gateway.engine.faults:
            await self._line.follow()

    def stop(self) -> None:
        for cancel in list(self.auditor.running.values()):
            cancel()

    def _observe(self, outcome: Outcome, context: RequestContext | None) -> None:
        if context is None:
            return
        reasked = None
        if outcome.result in STORED:
            if self._rate and outcome.result is HIT and random() < self._rate:
                self.auditor.begin(outcome, context)
            if self._counting:
                session, named = None, dict(context.request.headers)
                for name in self._sessions:
                    session = named.get(name, session)
                reasked = self._reasks.served(context, session)
        elif outcome.reason is Reason.SHADOW:
            # Without a copy, the withheld answer was the semantic tier's, and the tier judges it.
            if context.copy is not None:
                self._compare_shadow(stored_text(context), fresh_text(context))
            if outcome.status == 200 and self._counting:
                self._recorder.add_answer("shadow", outcome.model, outcome.service, outcome.usage)
        else:
            reasked = self._reasks.missed(context)
        if reasked is not None:
            self._recorder.tally.add(names.REASKS, reasked)

    def _compare_shadow(self, stored: str | None, fresh: str | None) -> None:
        runtime, tally = self._gateway.engine.runtime, self._recorder.tally

        async def in_a_thread() -> None:
            tally.add(names.SHADOW, await runtime.offload(lambda: likeness(stored, fresh)))

        if len(stored or "") + len(fresh or "") > _COMPARED_AT_ONCE:
            runtime.spawn(in_a_thread())
        else:
            tally.add(names.SHADOW, likeness(stored, fresh))

    def _count_audit(self, verdict: AuditVerdict) -> None:
        self._recorder.tally.add(names.AUDITS, verdict)

    def _halt(self, crossed: bool) -> None:
        self._gateway.proxy.halted = crossed

    async def report(self) -> dict[str, LineReport]:
        tier = semantic_of(self._gateway)
        wrong = wrong_line_of(to_builtins(tier.summary()) if tier else None, self._gateway.settings)
        return {"stale": await self._line.report(), "wrong": wrong}

    async def reset(self, request: Request) -> object:
        """The semantic tier resumes by itself, so there is nothing to reset for its line."""
        if read_body(request, Reset, '{"reset": "stale"}').reset == "stale":
            await self._line.reset()
        return await self.report()
