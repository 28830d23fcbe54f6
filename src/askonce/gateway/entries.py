"""The handlers that find, remove and invalidate entries, and the indexing that makes searches quick."""

import asyncio
from collections.abc import Awaitable, Callable

from askonce.core.invalidation import read_selector
from askonce.gateway.admin import json_of, read_query
from askonce.gateway.app import Gateway
from askonce.monitoring.entries import EntryBrowser, EntryFilter
from askonce.proxy.http import Request

_WAIT_FOR_CAPTURES_SECONDS = 2


class EntryRoutes:
    def __init__(self, gateway: Gateway, sweep_captures: Callable[[], Awaitable[None]]) -> None:
        self._browser = EntryBrowser(gateway.engine, gateway.proxy.compute)
        self._sweep_captures = sweep_captures
        gateway.assembly.janitor.keep_indexed(self._browser.search)

    async def page(self, request: Request) -> object:
        return await self._browser.page(read_query(request, EntryFilter))

    async def count(self, request: Request) -> object:
        return await self._browser.count(read_query(request, EntryFilter))

    async def remove(self, request: Request) -> object:
        return await self._browser.remove(read_query(request, EntryFilter))

    async def invalidate(self, request: Request) -> object:
        selector = read_selector(json_of(request))
        ledger = await self._browser.invalidate(selector)
        if selector.user:
            # The reply does not wait long for a large capture. The sweep goes on after it.
            sweep = asyncio.ensure_future(self._sweep_captures())
            await asyncio.wait([sweep], timeout=_WAIT_FOR_CAPTURES_SECONDS)
        return {"invalidated": selector, "counter": ledger.counter}
