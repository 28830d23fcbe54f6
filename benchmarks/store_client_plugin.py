"""A pytest plugin that puts a library's own Redis client under the store, to try it on the failure tests.

    pytest -p benchmarks.store_client_plugin --client redis-py tests/stores/test_redis_failures.py

The library takes the place of `connections.py` and `topology.py`: it connects, finds the primaries, follows
redirections and keeps the time limit. The circuit breaker and the loading of scripts stay askonce's.
"""

import asyncio
import importlib
import inspect
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import pytest
import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

from askonce.runtime.base import Runtime
from askonce.stores.redis import server
from askonce.stores.redis.connections import Command, Latency
from askonce.stores.redis.location import Address, Location
from askonce.stores.redis.node import Node, explain
from askonce.stores.redis.topology import SENTINEL_TRUSTED_SECONDS

_OF_OUR_CONNECTION = (
    "test_a_stall_of_this_process_does_not_open_the_breaker",
    "test_a_call_fails_if_its_connection_is_closed_before_it_is_sent",
)
"""These reach into askonce's own connection, so they cannot be run on another."""
_KEYLESS = ("INFO", "WAIT", "WAITAOF", "PING", "CLIENT", "SCAN")


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _key_to_follow(commands: Sequence[Command]) -> str | None:
    """Commands without a key go to the server of the script before them."""
    if any(command[0] in _KEYLESS for command in commands):
        return str(commands[0][3]) if str(commands[0][0]).startswith("EVAL") else ""
    return None


class LibraryClient:
    """A `ServerConnection` to a whole deployment. Like askonce's, it starts anew on another event loop."""

    def __init__(self, location: Location, blocking: bool, latency: Latency) -> None:
        self.location, self.blocking, self._latency = location, blocking, latency
        self._client: Any = None
        self._loop: object = None

    async def client(self) -> Any:
        loop = None if self.blocking else asyncio.get_running_loop()
        if self._client is None or loop is not self._loop:
            self._client, self._loop = await self.open(), loop
        return self._client

    async def open(self) -> Any:
        raise NotImplementedError

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        raise NotImplementedError

    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        began = time.monotonic()
        replies = await self.send(commands)
        self._latency.note(time.monotonic() - began)
        return replies

    async def connect(self, seconds: float) -> None:
        await self.round_trip([("PING",)])

    async def close(self) -> None:
        if self._client is not None and (self.blocking or self._loop is asyncio.get_running_loop()):
            await _result(getattr(self._client, "aclose", self._client.close)())


class RedisPy(LibraryClient):
    async def open(self) -> Any:
        package, place = redis if self.blocking else redis.asyncio, self.location
        options = {"socket_timeout": place.timeout, "socket_connect_timeout": place.timeout, "protocol": 2}
        options["retry"] = package.retry.Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
        if place.kind == "sentinel":
            sentinels = package.Sentinel(
                list(place.seeds), sentinel_kwargs={**options, **place.sentinel_options}, **options
            )
            return sentinels.master_for(place.service, **place.options)
        options |= {name: value for name, value in place.options.items() if value} | {"ssl": place.tls}
        kind = package.RedisCluster if place.kind == "cluster" else package.Redis
        return await _result(kind(host=place.seeds[0].host, port=place.seeds[0].port, **options))

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        try:
            client, target = await self.client(), {}
            if self.location.kind == "cluster" and (key := _key_to_follow(commands)) is not None:
                target = {"target_nodes": client.get_node_from_key(key)}
            pipeline = client.pipeline(transaction=False)
            for name, *arguments in commands:
                # With a space after its name, a command's reply is not converted.
                is_routed = self.location.kind == "cluster" and not target
                pipeline.execute_command(name if is_routed else f"{name} ", *arguments, **target)
            replies = list(await _result(pipeline.execute(raise_on_error=False)))
            for reply in replies:
                if isinstance(reply, Exception) and not isinstance(reply, redis.ResponseError):
                    raise reply
            return replies
        except redis.exceptions.RedisClusterException as error:
            kind = redis.TimeoutError if "Timeout" in repr(error) else redis.ConnectionError
            raise kind(str(error)) from error


class Glide(LibraryClient):
    @property
    def _package(self) -> Any:
        return importlib.import_module("glide_sync" if self.blocking else "glide")

    async def open(self) -> Any:
        package, place = self._package, self.location
        if place.kind == "sentinel":
            pytest.fail("valkey-glide has no Sentinel client")
        package.Logger.set_logger_config(package.LogLevel.OFF)
        kind = "GlideClusterClient" if place.kind == "cluster" else "GlideClient"
        password = place.options["password"]
        # It refuses the tests' certificate, which is its own authority.
        tls = package.TlsAdvancedConfiguration(use_insecure_tls=place.tls)
        settings = getattr(package, f"{kind}Configuration")(
            [package.NodeAddress(*seed) for seed in place.seeds],
            use_tls=place.tls,
            credentials=package.ServerCredentials(password) if password else None,
            advanced_config=getattr(package, f"Advanced{kind}Configuration")(tls_config=tls),
            request_timeout=int(place.timeout * 1000),
            protocol=package.ProtocolVersion.RESP2,
        )
        return await _result(getattr(package, kind).create(settings))

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        package, is_cluster, options = self._package, self.location.kind == "cluster", None
        batch = (package.ClusterBatch if is_cluster else package.Batch)(is_atomic=False)
        for command in commands:
            batch.custom_command([word if isinstance(word, bytes) else str(word) for word in command])
        if is_cluster and (key := _key_to_follow(commands)) is not None:
            options = package.ClusterBatchOptions(route=package.SlotKeyRoute(package.SlotType.PRIMARY, key))
        try:
            try:
                replies = await _result((await self.client()).exec(batch, False, options))
            except package.ConnectionError:
                # The other clients also try once more after a lost connection.
                replies = await _result((await self.client()).exec(batch, False, options))
        except package.TimeoutError as error:
            raise redis.TimeoutError from error
        except package.GlideError as error:
            raise redis.ConnectionError(str(error)) from error
        return [_refusal(reply) if isinstance(reply, Exception) else reply for reply in replies]


def _refusal(error: Exception) -> redis.ResponseError:
    return (redis.exceptions.NoScriptError if "NOSCRIPT" in str(error).upper() else redis.ResponseError)(
        str(error)
    )


class LibraryTopology:
    """To the store, the library's client is one server."""

    kind: type[LibraryClient]

    def __init__(self, location: Location, runtime: Runtime) -> None:
        self.location, self._runtime = location, runtime
        self._trusted_seconds, self._surveyed = SENTINEL_TRUSTED_SECONDS, 0.0
        self._node = Node(location.seeds[0], location, location.options, runtime)
        self._client = self._node._connection = self.kind(location, runtime.blocking, self._node._latency)
        self.primaries = [self._node]

    def holder(self, key: str) -> Node:
        return self._node

    def node(self, address: Address) -> Node:
        return self._node

    def become_cluster(self) -> None:
        self.location = replace(self.location, kind="cluster")

    async def connect(self) -> None:
        await self._node.connect()

    async def ready(self) -> None:
        """By itself, redis-py asks Sentinel only when it connects, so it never leaves a live primary."""
        if time.monotonic() - self._surveyed > self._trusted_seconds:
            with suppress(server.StoreError):
                await self.survey()

    async def refresh(self, wait: bool = True) -> None:
        return

    async def survey(self) -> None:
        if self.location.kind != "sentinel" or self._node.suspected:
            return
        self._surveyed = time.monotonic()
        try:
            address = await _result((await self._client.client()).connection_pool.get_master_address())
        except redis.RedisError as error:
            raise explain(self._node.address, error) from None
        self.primaries = [_Primary(self._node, Address(*address))]

    async def close(self) -> None:
        await self._node.close()


class _Primary(SimpleNamespace):
    """The one node, under the address that Sentinel last gave."""

    def __init__(self, node: Node, address: Address) -> None:
        super().__init__(address=address, call=node.call, suspect=node.suspect)


LIBRARIES = {"redis-py": RedisPy, "valkey-glide": Glide}


@contextmanager
def store_on(library: str) -> Iterator[None]:
    LibraryTopology.kind = LIBRARIES[library]
    with patch.object(server, "Topology", LibraryTopology):
        yield


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--client", choices=list(LIBRARIES), default="redis-py")


@pytest.fixture(autouse=True)
def library_client(request: pytest.FixtureRequest) -> Iterator[None]:
    if request.node.name in _OF_OUR_CONNECTION:
        pytest.skip("it tests askonce's own connection")
    with store_on(request.config.getoption("--client")):
        yield
