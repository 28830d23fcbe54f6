"""Recomputing a share of exact hits in the background."""

import time
from collections.abc import Callable

from askonce.core.errors import CutStream
from askonce.core.markers import Selector
from askonce.core.outcome import Outcome, Reason
from askonce.exchange.exchange import Exchange
from askonce.exchange.messages import whole_body
from askonce.exchange.stored import unpack
from askonce.exchange.turn import Turn
from askonce.insight.audits.allowance import Allowance, Amounts, amounts_of
from askonce.insight.audits.lines import RedLines
from askonce.insight.audits.verdicts import JUDGED, Verdict, odd_one_out, same_wording
from askonce.settings.model import Settings
from askonce.settings.prices import cost

_AT_ONCE = 4
_REST_SECONDS = 1


def stored_text(turn: Turn) -> str | None:
    """What the entry that was served or withheld says."""
    if turn.copy is None or turn.plan.batch or (stored := unpack(turn.copy.payload)).status != 200:
        return None
    return turn.api.text(stored.answer)


def fresh_text(turn: Turn) -> str | None:
    return turn.api.text(turn.answer) if turn.answer is not None and turn.flaw is None else None


class Auditor:
    def __init__(
        self, exchange: Exchange, settings: Settings, lines: RedLines, noted: Callable[[Verdict], None]
    ) -> None:
        self.settings = settings
        self.allowance = Allowance(exchange.engine)
        self.running: dict[str, Callable[[], object]] = {}
        """How to cancel each audit under way, by entry."""
        self._exchange = exchange
        self._engine = exchange.engine
        self._lines = lines
        self._noted = noted
        self._resting_until = 0.0

    def begin(self, outcome: Outcome, turn: Turn) -> None:
        """For a hit that was drawn. Audits give way to callers, and leave numbered samples as they are."""
        admission, key = self._exchange.admission, outcome.entry
        cap = admission.limits.concurrency
        busy = len(self.running) >= _AT_ONCE or (cap and admission.running * 2 * self.settings.workers >= cap)
        if busy or key in self.running or self._exchange.offline or turn.plan.caller.sample is not None:
            return
        if time.monotonic() < self._resting_until:
            self._noted(Verdict.CAPPED)
        elif not turn.plan.reading.keeps_id and (stored := stored_text(turn)) is not None:
            self.running[key] = self._engine.runtime.spawn(self._audit(turn, stored))

    async def _audit(self, turn: Turn, stored: str) -> None:
        key, verdict, resets = turn.outcome.entry, Verdict.FAILED, self._lines.held["stale"].generation
        try:
            with self._engine.faults:
                verdict = await self._within_cap(turn, stored)
                if verdict is Verdict.CHANGED and not await self._still_served(turn):
                    # The change was announced while the audit ran, which is how it should be.
                    verdict = Verdict.FAILED
                if verdict is Verdict.CHANGED:
                    await self._engine.books.invalidate(Selector(entry=key))
                if verdict in JUDGED:
                    await self._lines.note_audit(verdict, resets)
            self._noted(verdict)
        finally:
            del self.running[key]

    async def _still_served(self, turn: Turn) -> bool:
        assert turn.copy is not None
        return not await self._engine.lookup.invalidated([turn.copy], await self._engine.store.ledger())

    async def _within_cap(self, turn: Turn, stored: str) -> Verdict:
        caps, usage = self.settings.audit, turn.outcome.usage
        price, day = self.settings.prices.get(turn.outcome.model), self.allowance.today()
        if caps.money_per_day is not None and cost(usage, price) is None:
            return Verdict.CAPPED
        reserved = amounts_of(usage, price, calls=2)
        if not await self.allowance.reserve(day, reserved, caps):
            self._resting_until = time.monotonic() + _REST_SECONDS
            return Verdict.CAPPED
        spent: Amounts = dict.fromkeys(reserved, 0)

        async def recompute() -> str | None:
            twin = await _recomputed(turn)
            used = usage if twin.outcome.usage.prompt is None else twin.outcome.usage
            for kind, amount in amounts_of(used, price, twin.outcome.called).items():
                spent[kind] += amount
            return fresh_text(twin)

        verdict = Verdict.FAILED
        if (first := await recompute()) is not None:
            if same_wording(stored, first):
                verdict = Verdict.SAME
            elif (second := await recompute()) is not None:
                verdict = odd_one_out(stored, first, second)
        await self.allowance.add(day, spent, less=reserved)
        return verdict


async def _recomputed(turn: Turn) -> Turn:
    twin = turn.twin()
    twin.outcome.reason = Reason.AUDIT
    try:
        reply = await twin.alone()
        twin.outcome.status = reply.status
        await whole_body(reply)
    except CutStream:
        twin.outcome.status = 502
    finally:
        twin.release()
    return twin
