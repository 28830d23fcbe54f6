"""One session for each event loop that uses a cache, since connections and signals belong to a loop."""

import asyncio
from collections.abc import Callable
from contextvars import Context

from askonce.library.session import Session
from askonce.runtime.aio import AsyncioRuntime
from askonce.runtime.base import Runtime

_CLOSING_SECONDS = 2


class LoopRuntime(AsyncioRuntime):
    async def drain(self) -> None:
        """Let refreshes and lease releases end, so that none reopens a closed store."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)


class Loops:
    def __init__(self, make: Callable[[Runtime], Session]) -> None:
        self._make = make
        self._sessions: dict[asyncio.AbstractEventLoop, Session] = {}
        self._keepers: dict[Session, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def session(self) -> Session:
        loop = asyncio.get_running_loop()
        # In an empty context, so that the routine tasks hold on to nothing of the first caller's.
        return self._sessions.get(loop) or Context().run(self._start, loop)

    def _start(self, loop: asyncio.AbstractEventLoop) -> Session:
        for other, session in list(self._sessions.items()):
            if other.is_closed():
                self._forget(other, session)
        runtime, stopped = LoopRuntime(), asyncio.Event()
        session = self._make(runtime)
        session.janitor.start()
        self._keepers[session] = loop.create_task(self._keep(session, runtime, stopped)), stopped
        self._sessions[loop] = session
        return session

    async def _keep(self, session: Session, runtime: LoopRuntime, stopped: asyncio.Event) -> None:
        """The end of the loop cancels this task, along with the janitor's."""
        try:
            await stopped.wait()
            await session.janitor.stop()
            await runtime.drain()
        finally:
            self._forget(asyncio.get_running_loop(), session)
            await session.release()

    def _forget(self, loop: asyncio.AbstractEventLoop, session: Session) -> None:
        self._keepers.pop(session, None)
        if self._sessions.get(loop) is session:
            self._sessions.pop(loop, None)

    def stop(self) -> None:
        """Safe from any thread."""
        self._sessions.clear()
        for keeper, stopped in list(self._keepers.values()):
            if not keeper.get_loop().is_closed():
                keeper.get_loop().call_soon_threadsafe(stopped.set)

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        here = [keeper for keeper, _ in list(self._keepers.values()) if keeper.get_loop() is loop]
        self.stop()
        await asyncio.gather(*here)
