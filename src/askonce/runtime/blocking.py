"""The runtime of synchronous callers: every wait blocks the thread, so no coroutine ever suspends."""

import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from askonce.runtime.base import chance

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    """Step a coroutine that awaits only blocking I/O to its end."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    work.close()
    raise RuntimeError("a synchronous call awaited something that needs an event loop")


class ThreadSignal:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> bool:
        return self._event.wait(timeout)


class BlockingRuntime:
    blocking = True

    def __init__(self, now: Callable[[], float] = time.time, random: Callable[[], float] = chance) -> None:
        self.now = now
        self.random = random

    def signal(self) -> ThreadSignal:
        return ThreadSignal()

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        threading.Thread(target=run, args=(work,), name="askonce", daemon=True).start()
        return lambda: None

    async def drain(self) -> None:
        """Leases are released inline here, and other work is left to its daemon thread."""

    async def sleep(self, seconds: float) -> None:
        if seconds > 0:
            time.sleep(seconds)

    async def offload(self, function: Callable[[], T]) -> T:
        return function()
