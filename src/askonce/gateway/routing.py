"""Routing among replicas as a plugin of the gateway, with the handlers of its admin routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from askonce.core.errors import RequestError
from askonce.gateway.admin import json_of
from askonce.gateway.app import Gateway
from askonce.proxy.http import Request
from askonce.routing.dispatch import Dispatcher
from askonce.routing.fleet import SYNC_SECONDS
from askonce.routing.roster import RosterChange
from askonce.routing.service_router import ServiceRouter, round_seconds
from askonce.settings.service import base_url

_FORM = 'give one of "add", "drain" and "remove" with a URL, and "service" if there are several'


class RoutingRoutes:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def prefix(self, request: Request) -> object:
        for service_router in self._dispatcher.service_routers.values():
            service_router.sampler.catch_up()
        return {"services": self._dispatcher.reports()}

    async def replicas(self, request: Request) -> object:
        return {report.service: report.replicas for report in self._dispatcher.reports()}

    async def change_replicas(self, request: Request) -> object:
        service_router, wanted = _read_change(json_of(request), self._dispatcher.service_routers)
        await service_router.change(wanted)
        return await self.replicas(request)


@asynccontextmanager
async def prefix_tier(gateway: Gateway) -> AsyncIterator[RoutingRoutes]:
    dispatcher = Dispatcher(gateway.client, gateway.proxy.compute, gateway.engine)

    async def follow_labels() -> None:
        # A bypassed request never reads the store, so it cannot bring the labels along.
        if any(service_router.pool.router for service_router in dispatcher.service_routers.values()):
            dispatcher.labels = (await gateway.engine.invalidator.notes()).labels

    async def sync_news() -> None:
        for service_router in list(dispatcher.service_routers.values()):
            await service_router.fleet.sync()

    with closing(dispatcher):
        dispatcher.configure(gateway.settings)
        gateway.upstream = dispatcher
        gateway.reconfigured.append(dispatcher.configure)
        gateway.assembly.janitor.repeat(dispatcher.do_round, lambda: round_seconds(gateway.settings))
        gateway.assembly.janitor.repeat(follow_labels, 1)
        if gateway.engine.store.shared:
            gateway.assembly.janitor.repeat(sync_news, SYNC_SECONDS)
        yield RoutingRoutes(dispatcher)


def _read_change(
    fields: Any, service_routers: dict[str, ServiceRouter]
) -> tuple[ServiceRouter, RosterChange]:
    if not isinstance(fields, dict) or not all(isinstance(value, str) for value in fields.values()):
        raise RequestError(400, "bad_change", _FORM)
    name = fields.pop("service", next(iter(service_routers)) if len(service_routers) == 1 else None)
    if name is None or list(fields) not in (["add"], ["drain"], ["remove"]):
        raise RequestError(400, "bad_change", _FORM)
    if name not in service_routers:
        raise RequestError(404, "no_service", f"there is no service {name!r}")
    [(action, url)] = fields.items()
    try:
        return service_routers[name], RosterChange(action, base_url(url))
    except ValueError as error:
        raise RequestError(400, "bad_change", str(error)) from None
