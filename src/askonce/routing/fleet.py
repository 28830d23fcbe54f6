"""Routers on several machines that act as one, by telling each other through the store what they placed.

News that is a moment old is not enough when long prompts arrive together, because each router would choose
the same idle replica. So for those the routers take turns: one at a time listens, chooses and tells.
"""

import asyncio
import math
import os
import time
from collections import deque
from contextlib import suppress

import msgspec

from askonce.engine.engine import Engine
from askonce.routing.pool import ReplicaSet
from askonce.routing.router import Placement
from askonce.runtime.base import Signal
from askonce.stores.base import Lease

SYNC_SECONDS = 0.05
_KEPT_SECONDS = 1
"""News stays this long, for a reader that is late. What is lost costs a prefill at most."""
_MOST_PLACEMENTS = 200
_SHARE_OF_PREFILL, _LONGEST_WAIT = 0.1, 0.03
"""A prompt waits for its turn no longer than this share of its own prefill, and these seconds."""
_TURN_SECONDS = 0.1
"""The turn of a router that has died or stalled ends after this long."""
_RETRY_SECONDS = 0.001
_ALONE_AFTER_SECONDS = 60

_Batch = tuple[int, bytes]
_read_batches = msgspec.msgpack.Decoder(list[_Batch]).decode
_read_placements = msgspec.msgpack.Decoder(list[Placement]).decode


class Fleet:
    """Each worker keeps its latest placements in one record of the store, and reads those of the others."""

    def __init__(self, engine: Engine, service: str, gateway: str, pool: ReplicaSet) -> None:
        """Workers with the same `gateway` share their memory, and so need no turns among themselves."""
        self._engine = engine
        self._pool = pool
        self._group = f"placements:{service}"
        self._gateway = gateway
        self._name = gateway + os.urandom(8).hex()
        self._published: deque[tuple[float, _Batch]] = deque()
        self._number = 0
        self._last_read: dict[str, int] = {}
        self._heard_others = -math.inf
        self._round_trip = 0.0
        self._next_turn: Signal | None = None

    async def sync(self) -> None:
        """Tell what this worker has placed, and follow what the others have. Raises StoreError."""
        if self._pool.router is not None:
            await self._tell()
            await self._listen()

    async def wait_for_turn(self, prefill_seconds: float) -> None:
        """The caller must choose its replica straight after this, without another wait."""
        patience = min(prefill_seconds * _SHARE_OF_PREFILL, _LONGEST_WAIT)
        if patience < 3 * self._round_trip or time.monotonic() - self._heard_others > _ALONE_AFTER_SECONDS:
            return
        if (turn := self._next_turn) is None:
            turn = self._next_turn = self._engine.runtime.signal()
            self._engine.runtime.spawn(self._take_turn(turn))
        await turn.wait(patience)

    async def _take_turn(self, turn: Signal) -> None:
        """All the prompts that are waiting in this worker share it."""
        store, lease = self._engine.store, Lease(self._group, os.urandom(8).hex(), 0)
        won, deadline = False, time.monotonic() + _LONGEST_WAIT
        with self._engine.faults:
            try:
                while (
                    not (won := bool(await store.claim(lease, _TURN_SECONDS))) and time.monotonic() < deadline
                ):
                    await asyncio.sleep(_RETRY_SECONDS)
                await self._listen()
            finally:
                self._next_turn = None
                turn.set()
            # The prompts are placed in this pause.
            await asyncio.sleep(0)
            await self._tell()
            if won:
                await store.release(lease)

    async def _listen(self) -> None:
        began = time.monotonic()
        records = await self._engine.store.kv_get_all(self._group)
        now, last_read = time.monotonic(), {}
        # A busy moment only ever lengthens a round trip, so the estimate rises slowly and falls at once.
        self._round_trip = min(now - began, self._round_trip + (now - began) / 20)
        for name, record in records.items():
            if name == self._name:
                continue
            if not name.startswith(self._gateway):
                self._heard_others = now
            with suppress(msgspec.DecodeError):
                for number, batch in _read_batches(record):
                    if number > self._last_read.get(name, 0):
                        for placement in _read_placements(batch):
                            self._pool.follow(placement, now)
                    last_read[name] = number
        self._last_read = last_read

    async def _tell(self) -> None:
        router, now, published = self._pool.router, time.monotonic(), self._published
        assert router is not None
        placements, router.news = router.news, []
        if not placements:
            return
        while published and published[0][0] < now - _KEPT_SECONDS:
            published.popleft()
        self._number += 1
        published.append((now, (self._number, msgspec.msgpack.encode(placements[-_MOST_PLACEMENTS:]))))
        record = msgspec.msgpack.encode([batch for _, batch in published])
        await self._engine.store.kv_set(self._group, record, _KEPT_SECONDS, self._name)
