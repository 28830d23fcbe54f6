"""Noticing callers who have left, so that the model stops working for them."""

import asyncio
from typing import Any

from askonce.gateway.asgi import Receive

ROUND_SECONDS = 0.1


class Departures:
    """Watching a connection takes a task, so only requests that are still open at a round get one."""

    def __init__(self) -> None:
        self.open: dict[Receive, asyncio.Task[Any] | None] = {}
        self.left: set[Receive] = set()
        self._watchers: set[asyncio.Task[None]] = set()

    async def round(self) -> None:
        for receive, handler in self.open.items():
            if handler is not None:
                self.open[receive] = None
                watcher = asyncio.create_task(self._watch(receive, handler))
                self._watchers.add(watcher)
                watcher.add_done_callback(self._watchers.discard)

    async def _watch(self, receive: Receive, handler: asyncio.Task[Any]) -> None:
        # The server also says "disconnect" once the reply is complete.
        while (await receive())["type"] != "http.disconnect":
            pass
        if receive in self.open:
            self.left.add(receive)
            handler.cancel()
