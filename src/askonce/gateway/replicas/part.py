"""The prefix tier as a part of the gateway, with its admin routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from askonce.core.errors import RequestError
from askonce.exchange.messages import Request
from askonce.gateway.admin import json_of
from askonce.gateway.app import Gateway
from askonce.gateway.replicas.dispatch import Dispatcher
from askonce.gateway.replicas.station import ROUND_SECONDS, Station
from askonce.prefix.roster import Change
from askonce.settings.service import base_url

_FORM = 'give one of "add", "drain" and "remove" with a URL, and "service" if there are several'


@asynccontextmanager
async def prefix_tier(gateway: Gateway) -> AsyncIterator[None]:
    dispatcher = Dispatcher(gateway.client)

    async def follow_labels() -> None:
        # A bypassed request never reads the store, so it cannot bring the labels along.
        if any(station.pool.router for station in dispatcher.stations.values()):
            dispatcher.labels = (await gateway.engine.books.notes()).labels

    async def report(request: Request) -> object:
        for station in dispatcher.stations.values():
            station.clinic.catch_up()
        return {"services": dispatcher.reports()}

    async def replicas(request: Request) -> object:
        return {report.service: report.replicas for report in dispatcher.reports()}

    async def change(request: Request) -> object:
        station, wanted = _read_change(json_of(request), dispatcher.stations)
        await station.change(wanted)
        return await replicas(request)

    with closing(dispatcher):
        dispatcher.configure(gateway.settings)
        gateway.upstream = dispatcher
        gateway.reconfigured.append(dispatcher.configure)
        gateway.assembly.janitor.repeat(dispatcher.do_round, ROUND_SECONDS)
        gateway.assembly.janitor.repeat(follow_labels, 1)
        gateway.admin.add("GET", "prefix", report)
        gateway.admin.add("GET", "replicas", replicas)
        gateway.admin.add("POST", "replicas", change)
        yield


def _read_change(fields: Any, stations: dict[str, Station]) -> tuple[Station, Change]:
    if not isinstance(fields, dict) or not all(isinstance(value, str) for value in fields.values()):
        raise RequestError(400, "bad_change", _FORM)
    name = fields.pop("service", next(iter(stations)) if len(stations) == 1 else None)
    if name is None or list(fields) not in (["add"], ["drain"], ["remove"]):
        raise RequestError(400, "bad_change", _FORM)
    if name not in stations:
        raise RequestError(404, "no_service", f"there is no service {name!r}")
    [(action, url)] = fields.items()
    try:
        return stations[name], Change(action, base_url(url))
    except ValueError as error:
        raise RequestError(400, "bad_change", str(error)) from None
