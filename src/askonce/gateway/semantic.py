"""The gateway's semantic tier, loaded only when it is on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from askonce.gateway.app import Gateway


@asynccontextmanager
async def semantic_tier(gateway: Gateway) -> AsyncIterator[None]:
    if gateway.settings.semantic.mode == "off":
        yield
        return
    from askonce.semantic.attaching import attach

    advisor = await attach(gateway.assembly)
    try:
        yield
    finally:
        await gateway.engine.runtime.offload(advisor.close)
