"""Letting the semantic tier learn what is warmed, so that other wordings can find it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from askonce.assembly import Assembly
from askonce.core.entry import Entry
from askonce.core.outcome import Reason
from askonce.exchange.messages import Upstream
from askonce.exchange.stored import unpack
from askonce.exchange.turn import Turn
from askonce.insight.warming.loading import Learn
from askonce.insight.warming.requests import Wanted


@asynccontextmanager
async def teaching(assembly: Assembly, upstream: Upstream) -> AsyncIterator[Learn | None]:
    """Answers from the upstream are learned as live ones are; what it yields teaches a loaded one."""
    if assembly.settings.semantic.mode == "off":
        yield None
        return
    from askonce.semantic.attaching import attach
    from askonce.semantic.neighbours import Neighbours

    advisor = await attach(assembly)
    neighbours = Neighbours(advisor)

    async def learn(one: Wanted, entry: Entry) -> None:
        turn = Turn(assembly.exchange, one.request, one.plan, None, upstream, 0)
        turn.ask = next(ask for ask in one.plan.asks if ask.about.content == entry.head.about.content)
        turn.look, turn.withheld = await assembly.engine.lookup.begin(turn.ask), Reason.SHADOW
        await neighbours.consult(turn)
        turn.head, turn.answer, turn.outcome.stored = entry.head, unpack(entry.payload).answer, True
        neighbours(turn.outcome, turn)
        await asyncio.to_thread(advisor.tier.catch_up)

    try:
        yield learn
        await asyncio.to_thread(advisor.tier.settle)
    finally:
        await asyncio.to_thread(advisor.close)
