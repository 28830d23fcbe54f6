"""Send each upstream call to the right replica, with the rewrites that the operator turned on."""

import time
from collections.abc import Mapping

from askonce.core.errors import RequestError
from askonce.exchange.messages import Response
from askonce.exchange.turn import Turn
from askonce.gateway.replicas.lease import Lease
from askonce.gateway.replicas.member import Member
from askonce.gateway.replicas.needs import need_of
from askonce.gateway.replicas.pool import Need
from askonce.gateway.replicas.station import Station
from askonce.gateway.upstream import UNREACHABLE, UpstreamClient
from askonce.prefix.diagnosis.visits import kv_owner
from askonce.prefix.report import Report
from askonce.prefix.rewrites import rewrite
from askonce.protocols.body import loose
from askonce.protocols.registry import EMBEDDINGS
from askonce.settings.model import Settings

_NO_NEED = Need()
# No further replica is tried once this many connection timeouts have passed.
_MOST_TIMEOUTS = 3


class Dispatcher:
    def __init__(self, client: UpstreamClient) -> None:
        self.stations: dict[str, Station] = {}
        self.labels: Mapping[str, str] = {}
        """The operator's version labels, about a second old at most."""
        self._client = client

    def configure(self, settings: Settings) -> None:
        """A service that is as it was keeps its state."""
        earlier, self.stations = self.stations, {}
        for name, service in settings.services.items():
            kept = name in earlier and earlier[name].service == service
            self.stations[name] = (
                earlier.pop(name) if kept else Station(name, service, settings.folder, self._client)
            )
        for station in earlier.values():
            station.close()

    def reports(self) -> list[Report]:
        return [station.report() for station in self.stations.values()]

    async def do_round(self) -> None:
        for station in self.stations.values():
            station.do_round()

    def close(self) -> None:
        stations, self.stations = self.stations, {}
        for station in stations.values():
            station.close()

    async def send(self, turn: Turn, body: bytes) -> Response:
        target = turn.plan.service
        settings = target.settings.prefix
        if settings.cache_salt or settings.prompt_cache_key or settings.cache_control:
            body = _rewritten(turn, body)
        station = self.stations.get(target.name)
        if station is None or station.configured != target.replicas:
            # Planned before a reload, for a service that this name no longer stands for.
            return await self._client.send(turn, body)

        pool, clinic = station.pool, station.clinic if settings.diagnose else None
        need = _NO_NEED if pool.router is None else need_of(turn, self.labels)
        tried: list[Member] = []
        now = start = time.monotonic()
        choice = pool.choose(need, tried, now)
        while True:
            assert choice is not None
            member, ticket = choice
            lease = Lease(turn, member, pool.router, ticket, clinic)
            try:
                lease.answered(await self._client.send_to(member.url, turn, body))
            except BaseException as error:
                lease.close()
                if not isinstance(error, RequestError):
                    raise
                # Only without a connection is it certain that the request was not processed.
                if error.code != UNREACHABLE:
                    member.answered(well=False)
                    raise
                member.unreachable()
                tried.append(member)
                now = time.monotonic()
                patient = now - start < _MOST_TIMEOUTS * target.settings.connect_seconds
                if not (patient and (choice := pool.choose(need, tried, now))):
                    raise
            else:
                return lease


def _rewritten(turn: Turn, data: bytes) -> bytes:
    plan = turn.plan
    settings = plan.service.settings.prefix
    if plan.api is None or plan.api is EMBEDDINGS:
        return data
    if plan.caller.compressed:
        if settings.cache_salt:
            raise RequestError(
                415, "compressed", "this service adds a cache_salt, so it takes no compressed body"
            )
        return data
    return rewrite(data, turn.body or loose(data), plan.api.name, kv_owner(plan), settings)
