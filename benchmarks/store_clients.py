"""askonce's Redis client beside redis-py's own clients and valkey-glide, on what the store needs of one.

Each has a timeout of 0.2 s and stands behind askonce's circuit breaker, as in `store_client_plugin.py`.
`pip install valkey-glide valkey-glide-sync` adds glide.
"""

import asyncio
import importlib.util
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path

from askonce.runtime.aio import AsyncioRuntime
from askonce.runtime.blocking import BlockingRuntime
from askonce.stores.redis.location import locate
from askonce.stores.redis.server import Server
from benchmarks.store_client_plugin import store_on
from testkit.redis import Cluster, Redis, Sentinel

Get = Callable[[str], Awaitable[object]]
Setup = Redis | Sentinel | Cluster
CALLERS, CALLS = 32, 6400


def members(setup: Setup) -> list[Redis]:
    if isinstance(setup, Sentinel):
        return [setup.primary, setup.sentinel]
    return setup.nodes if isinstance(setup, Cluster) else [setup]


async def succeeds(call: Awaitable[object]) -> bool:
    with suppress(Exception):
        await call
        return True
    return False


async def until_working(get: Get) -> None:
    async with asyncio.timeout(60):
        while not all([await succeeds(get(f"key{number}")) for number in range(10)]):
            await asyncio.sleep(0.01)


async def cpu_per_call(get: Get) -> float:
    async def caller() -> None:
        for number in range(CALLS // CALLERS):
            await succeeds(get(f"key{number}"))

    used = time.process_time()
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return (time.process_time() - used) / CALLS


async def longest_frozen_call(get: Get, setup: Setup) -> float:
    waits = []
    with ExitStack() as frozen:
        for member in members(setup):
            frozen.enter_context(member.frozen())
        for number in range(3):
            began = time.perf_counter()
            await succeeds(get(f"key{number}"))
            waits.append(time.perf_counter() - began)
    return max(waits)


async def survives_closed_connections(get: Get, setup: Setup) -> bool:
    for member in members(setup):
        member.client.client_kill_filter(_type="normal", skipme=True)
    return all([await succeeds(get(f"key{number}")) for number in range(10)])


async def follows_a_planned_failover(get: Get, setup: Sentinel) -> bool:
    """Whether it has left the old primary a second after Sentinel has named the new one."""
    setup.fail_over()
    setup.primary.client.set("where", "new")
    await asyncio.sleep(1)
    await succeeds(get("where"))
    with suppress(Exception):
        return await get("where") == b"new"
    return False


async def measure(name: str, get: Get, setup: Setup) -> None:
    await until_working(get)
    cells = [f"{await cpu_per_call(get) * 1e6:.0f} µs"]
    await until_working(get)
    cells.append("yes" if await survives_closed_connections(get, setup) else "no")
    await until_working(get)
    cells.append(f"{await longest_frozen_call(get, setup) * 1000:.0f} ms")
    await until_working(get)
    if isinstance(setup, Sentinel):
        cells.append("yes" if await follows_a_planned_failover(get, setup) else "no")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


async def main(folder: Path) -> None:
    clients = ["askonce", "redis-py", *["valkey-glide"] * bool(importlib.util.find_spec("glide"))]
    columns = "CPU for a GET | Survives a closed connection | Longest call while frozen | Follows a failover"
    print(f"| Client | {columns} |\n" + "|---" * 5 + "|")
    for kind in (Redis, Sentinel, Cluster):
        for threads in (False, True):
            for client in clients:
                if client == "valkey-glide" and kind is Sentinel:
                    continue
                name = f"{client}, {kind.__name__}, {'threads' if threads else 'asyncio'}"
                with kind(folder / name) as setup, nullcontext() if client == "askonce" else store_on(client):
                    server = Server(
                        locate(setup.hasty_url), BlockingRuntime() if threads else AsyncioRuntime()
                    )
                    await server.connect()
                    await measure(name, partial(server.call, "GET"), setup)
                    await server.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
