"""The daily cap on what audits spend, which all workers and replicas draw on through the store."""

import math

from askonce.core.outcome import Usage
from askonce.engine.engine import Engine
from askonce.settings.audit import AuditSettings
from askonce.settings.prices import Price, cost

_DAY = 86400
_MICRO = 1_000_000

Amounts = dict[str, int]


def amounts_of(usage: Usage, price: Price | None, calls: int = 1) -> Amounts:
    tokens = (usage.prompt or 0) + (usage.completion or 0)
    money = math.ceil((cost(usage, price) or 0) * _MICRO)
    return {"calls": calls, "tokens": tokens * calls, "money": money * calls}


class Allowance:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def today(self) -> int:
        return int(self._engine.runtime.now() // _DAY)

    async def add(self, day: int, amounts: Amounts, less: Amounts | None = None) -> Amounts:
        """Returns the day's totals."""
        names = {kind: f"audit-spent:{day}:{kind}" for kind in ("calls", "tokens", "money")}
        changes = {name: amounts.get(kind, 0) - (less or {}).get(kind, 0) for kind, name in names.items()}
        totals = await self._engine.store.count(changes, 2 * _DAY)
        return {kind: totals[name] for kind, name in names.items()}

    async def reserve(self, day: int, amounts: Amounts, caps: AuditSettings) -> bool:
        """Taken first and given back if too much, so that two workers cannot both take the last of it."""
        spent = await self.add(day, amounts)
        within = (
            spent["calls"] <= caps.calls_per_day
            and spent["tokens"] <= caps.tokens_per_day
            and spent["money"] <= (caps.money_per_day or math.inf) * _MICRO
        )
        if not within:
            await self.add(day, {}, less=amounts)
        return within
