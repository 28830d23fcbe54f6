"""The engines behind one cache: one for threads and one for each event loop, made anew after a fork."""

import asyncio
import os
import threading
import weakref
from contextvars import Context
from typing import Any

from askonce.core.recent import Recent
from askonce.engine.ask import Ask
from askonce.library.session import Observer, Session
from askonce.runtime.aio import AsyncioRuntime
from askonce.runtime.blocking import BlockingRuntime, run
from askonce.settings.base import MEGABYTE
from askonce.settings.model import Settings

_REMEMBERED_ARGUMENT_BYTES = 32 * MEGABYTE


class _OnLoop:
    """Ends with its loop, which cancels the janitor's tasks and the one that keeps it."""

    def __init__(self, session: Session, loops: dict[asyncio.AbstractEventLoop, "_OnLoop"]) -> None:
        self.session = session
        self.loop = asyncio.get_running_loop()
        self._stopped = asyncio.Event()
        session.janitor.start()
        self.keeper = self.loop.create_task(self._keep(loops))

    async def _keep(self, loops: dict[asyncio.AbstractEventLoop, "_OnLoop"]) -> None:
        try:
            await self._stopped.wait()
            await self.session.janitor.stop()
        finally:
            if loops.get(self.loop) is self:
                loops.pop(self.loop, None)
            await self.session.release()

    def stop(self) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self._stopped.set)


class _Open:
    """What must be closed when the cache is, or is dropped."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.blocking: Session | None = None
        self.loops: dict[asyncio.AbstractEventLoop, _OnLoop] = {}

    def stop(self) -> Session | None:
        """Returns the session that is left for the caller to close."""
        for on_loop in list(self.loops.values()):
            on_loop.stop()
        self.loops.clear()
        session, self.blocking = self.blocking, None
        return session

    def dropped(self) -> None:
        # The collector may run on any thread, holding any lock.
        if (session := self.stop()) is not None:
            session.runtime.spawn(session.close())


class Sessions:
    def __init__(self, settings: Settings, observer: Observer | None) -> None:
        self.settings = settings
        self.shares_default_folder = settings.data_dir is None and settings.store.url is None
        self.asks: Recent[tuple[object, ...], tuple[object, Ask]] = Recent(_REMEMBERED_ARGUMENT_BYTES)
        self._observer = observer
        self._begin()
        _ALL.add(self)
        # Settings that can never work are refused now, and not at the first call.
        trial = Session(settings, BlockingRuntime(), None)
        try:
            run(trial.store.verify())
            if settings.semantic.mode != "off":
                run(trial.advisor())
        finally:
            run(trial.close())

    def _begin(self) -> None:
        self._open = _Open()
        self._finalizer = weakref.finalize(self, self._open.dropped)
        self._finalizer.atexit = False

    def blocking(self) -> Session:
        return self._open.blocking or self._start_blocking()

    def _start_blocking(self) -> Session:
        with self._open.lock:
            if self._open.blocking is None:
                session = Session(self.settings, BlockingRuntime(), self._observer)
                session.janitor.start()
                self._open.blocking = session
            return self._open.blocking

    def on_loop(self) -> Session:
        loop, loops = asyncio.get_running_loop(), self._open.loops
        on_loop = loops.get(loop)
        if on_loop is None:
            for closed in [other for other in list(loops) if other.is_closed()]:
                loops.pop(closed, None)
            session = Session(self.settings, AsyncioRuntime(), self._observer)
            # In an empty context, so that the routine tasks hold on to nothing of the first caller's.
            on_loop = loops[loop] = Context().run(_OnLoop, session, loops)
        return on_loop.session

    def close(self) -> None:
        if (session := self._open.stop()) is not None:
            run(session.close())

    async def aclose(self) -> None:
        here = self._open.loops.get(asyncio.get_running_loop())
        await asyncio.to_thread(self.close)
        if here is not None:
            await here.keeper

    def forked(self) -> None:
        """The parent's threads are gone, and its connections and leases are still its own."""
        self._finalizer.detach()
        _INHERITED.append(self._open)
        self._begin()


_ALL: weakref.WeakSet[Sessions] = weakref.WeakSet()
_INHERITED: list[Any] = []


def _after_fork() -> None:
    for sessions in list(_ALL):
        sessions.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
