"""What the engine may ask of its surroundings."""

import os
from collections.abc import Callable, Coroutine
from random import Random
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

generator = Random()
"""Not the global one, whose sequence a seeded program counts on. It is not for secrets."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=generator.seed)
chance = generator.random

LARGE_BYTES = 2**20
"""Working on more bytes than this takes long enough for other requests to notice."""


class Compute(Protocol):
    async def __call__(self, work: Callable[[], T], size: int) -> T:
        """Run a pure function on about `size` bytes. It may run in another process, so it must pickle."""


async def compute_inline(work: Callable[[], T], size: int) -> T:
    return work()


class Signal(Protocol):
    """An event that stays set once it has been set."""

    def set(self) -> None: ...

    async def wait(self, timeout: float | None = None) -> bool:
        """False if the time ran out first."""


class Runtime(Protocol):
    blocking: bool
    """True if callers are threads and nothing may really suspend; False on an asyncio loop."""

    def now(self) -> float:
        """Wall-clock seconds, as entries record them."""

    def random(self) -> float: ...

    def signal(self) -> Signal: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        """Run work that outlives its caller. Returns a call that cancels it, where that is possible."""

    async def drain(self) -> None:
        """Give spawned work a moment to end, before what it uses is closed."""

    async def sleep(self, seconds: float) -> None:
        """With 0, lets the other callers that are ready take their turn."""

    async def offload(self, function: Callable[[], T]) -> T:
        """Run a blocking function without holding up other callers."""
