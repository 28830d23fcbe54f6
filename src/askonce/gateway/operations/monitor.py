"""This worker's counts, and the totals of its gateway and of the fleet."""

import multiprocessing
import secrets
from contextlib import suppress

import msgspec

from askonce.core.digest import digest_of
from askonce.gateway.app import Gateway
from askonce.insight.metrics import catalog as names
from askonce.insight.metrics.board import PUBLISH_SECONDS, Board
from askonce.insight.metrics.histogram import Histogram
from askonce.insight.metrics.recorder import Recorder
from askonce.insight.metrics.tally import Tally
from askonce.stores.base import Fill

_FLEET = "gateways"
_FLEET_SECONDS = 5


class Monitor:
    def __init__(self, gateway: Gateway) -> None:
        settings, self._engine = gateway.settings, gateway.engine
        self.recorder = Recorder(settings.prices, lambda: self._engine.runtime.now())
        self.tally = self.recorder.tally
        self._gateway = gateway
        self._shares_store = settings.store.url is not None
        self._name = secrets.token_hex(8)
        self._board: Board | None = None
        if settings.workers > 1:
            # Random for each start, and handed down to every worker, also to one that replaces another.
            self._name = digest_of(bytes(multiprocessing.current_process().authkey))[:16]
            self._board = Board(settings.folder / "metrics" / self._name)

    def start(self) -> None:
        gateway, janitor = self._gateway, self._gateway.assembly.janitor
        gateway.exchange.observers.append(self.recorder.hear)
        gateway.engine.books.timers.append(self._time_invalidation)
        gateway.reconfigured.append(self._reprice)
        self.tally.set(names.WORKERS, to=1)
        self.tally.set(names.EVICTIONS, to=0)
        janitor.repeat(self._publish, PUBLISH_SECONDS)
        janitor.repeat(self._report_to_fleet, _FLEET_SECONDS)
        if self._board is not None:
            self._board.clear_abandoned()
            self._board.publish(self._own())

    async def stop(self) -> None:
        if self._board is not None:
            self._board.publish(self._own(), running=False)
        if self._shares_store:
            with self._engine.faults:
                await self._engine.store.remember(_FLEET, b"", 1, self._name)

    def _reprice(self, settings: object) -> None:
        self.recorder.count()
        self.recorder.prices = self._gateway.settings.prices

    def _time_invalidation(self, seconds: float) -> None:
        self.tally.observe(names.INVALIDATION, values=Histogram.of([seconds]))

    def _own(self) -> Tally:
        self.recorder.count()
        self.tally.set(names.STORE_ERRORS, to=self._engine.faults.count)
        self.tally.set(names.MEMORY_BYTES, to=self._engine.copies.bytes)
        return self.tally

    async def _publish(self) -> None:
        own = self._own()
        if self._board is not None:
            self._board.publish(own)

    async def _measure_store(self) -> Fill | None:
        with self._engine.faults:
            fill = await self._engine.store.fill()
            self.tally.set(names.EVICTIONS, to=fill.evictions)
            return fill
        return None

    def _sum(self) -> Tally:
        if self._board is not None:
            return self._board.total(self._own())
        total = Tally(self.tally.since)
        total.absorb(self._own())
        return total

    async def _report_to_fleet(self) -> None:
        if await self._measure_store() is not None and self._shares_store:
            report = msgspec.msgpack.encode(self._sum())
            await self._engine.store.remember(_FLEET, report, 4 * _FLEET_SECONDS, self._name)

    async def gateway_total(self) -> Tally:
        """Of this gateway's workers alone, since Prometheus scrapes each gateway and adds them up itself."""
        fill = await self._measure_store()
        if self._board is not None:
            await self._board.await_others()
        total = self._sum()
        total.set(names.STORE_UP, to=fill is not None)
        if fill is not None:
            total.set(names.ENTRIES, to=fill.entries)
        if fill is not None and fill.bytes is not None:
            total.set(names.STORE_BYTES, to=fill.bytes)
        return total

    async def fleet_total(self) -> tuple[Tally, int]:
        """With the other running gateways of the namespace, and how many there are in all."""
        total, gateways = await self.gateway_total(), 1
        with self._engine.faults:
            reports = await self._engine.store.recall_all(_FLEET) if self._shares_store else {}
            for name, report in reports.items():
                with suppress(msgspec.DecodeError):
                    if name != self._name:
                        total.absorb(msgspec.msgpack.decode(report, type=Tally))
                        gateways += 1
        return total, gateways
