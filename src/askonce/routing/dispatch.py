"""Sending each upstream call to the right replica, with the rewrites that the operator turned on."""

import time
from collections.abc import Mapping
from functools import partial

from askonce.core.errors import RequestError
from askonce.engine.engine import Engine
from askonce.protocols.body import loose
from askonce.proxy.http import Response
from askonce.proxy.upstream import UpstreamRequest
from askonce.routing.diagnosis.doctor import kv_owner
from askonce.routing.in_flight import InFlightRequest
from askonce.routing.inputs import routing_input
from askonce.routing.pool import Backend, RoutingInput
from askonce.routing.report import RoutingReport
from askonce.routing.rewrites import rewrite
from askonce.routing.service_router import ServiceRouter
from askonce.runtime.base import Compute
from askonce.settings.model import Settings
from askonce.upstream.client import OVERLOADED, UNREACHABLE, UpstreamClient

_NO_INPUT = RoutingInput()
# No further replica is tried once this many connection timeouts have passed.
_MOST_TIMEOUTS = 3


class Dispatcher:
    def __init__(self, client: UpstreamClient, compute: Compute, engine: Engine) -> None:
        self.service_routers: dict[str, ServiceRouter] = {}
        self.labels: Mapping[str, str] = {}
        """The operator's version labels, about a second old at most."""
        self._client = client
        self._compute = compute
        self._engine = engine

    def configure(self, settings: Settings) -> None:
        """A service that is as it was keeps its state."""
        earlier, self.service_routers = self.service_routers, {}
        for name, service in settings.services.items():
            kept = name in earlier and earlier[name].service == service
            self.service_routers[name] = (
                earlier.pop(name)
                if kept
                else ServiceRouter(name, service, settings, self._client, self._engine)
            )
        for service_router in earlier.values():
            service_router.close()

    def reports(self) -> list[RoutingReport]:
        return [service_router.report() for service_router in self.service_routers.values()]

    async def do_round(self) -> None:
        for service_router in self.service_routers.values():
            service_router.do_round()

    def close(self) -> None:
        service_routers, self.service_routers = self.service_routers, {}
        for service_router in service_routers.values():
            service_router.close()

    async def send(self, call: UpstreamRequest) -> Response:
        target = call.plan.service
        settings = target.settings.prefix
        if settings.cache_salt or settings.prompt_cache_key or settings.cache_control:
            call.data = await self._compute(partial(_rewritten, call), len(call.data))
        service_router = self.service_routers.get(target.name)
        if service_router is None or service_router.configured != target.replicas:
            # The request was planned before a reload, and the name now stands for another service.
            return await self._client.send(call)

        pool, sampler = service_router.pool, service_router.sampler if settings.diagnose else None
        wanted = _NO_INPUT
        if pool.router is not None:
            wanted = await self._compute(partial(routing_input, call, self.labels), len(call.data))
        if wanted.hashes is not None and self._engine.store.shared:
            await service_router.fleet.wait_for_turn(pool.prefill_seconds(wanted.hashes))
        tried: list[Backend] = []
        now = start = time.monotonic()
        choice = pool.choose(wanted, tried, now)
        while True:
            assert choice is not None
            backend, assignment = choice
            in_flight = InFlightRequest(call, backend, pool.router, assignment, sampler)
            try:
                in_flight.answered(await self._client.send_to(backend.url, call))
            except BaseException as error:
                in_flight.close()
                if not isinstance(error, RequestError) or error.code == OVERLOADED:
                    raise
                # Only without a connection is it certain that the request was not processed.
                if error.code != UNREACHABLE:
                    backend.answered(well=False)
                    raise
                backend.unreachable()
                tried.append(backend)
                now = time.monotonic()
                patient = now - start < _MOST_TIMEOUTS * target.settings.connect_seconds
                if not (patient and (choice := pool.choose(wanted, tried, now))):
                    raise
            else:
                return in_flight


def _rewritten(call: UpstreamRequest) -> bytes:
    plan, data = call.plan, call.data
    settings = plan.service.settings.prefix
    if plan.api is None or not plan.api.has_prompt:
        return data
    if plan.caller.compressed:
        if settings.cache_salt:
            raise RequestError(
                415, "compressed", "this service adds a cache_salt, so it takes no compressed body"
            )
        return data
    return rewrite(data, call.body or loose(data), plan.api.name, kv_owner(plan), settings)
