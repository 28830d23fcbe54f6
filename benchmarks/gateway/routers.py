"""Beside compiled routers: streams that last seconds and come by the hundred, and routed long prompts."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median

import aiohttp
import uvloop
from aiohttp import web

from askonce.runtime.descriptors import raise_descriptor_limit
from benchmarks.gateway.payloads import PATHS, STREAM, prose, sdk_headers
from benchmarks.harness import peers
from benchmarks.harness.processes import Server, askonce, free_port, pinned, require
from benchmarks.harness.report import Row, verdict
from benchmarks.harness.rig import Rig
from testkit import prefix_simulation as simulation
from testkit import prefix_traces as traces
from testkit.answers import chunk, sse

ROUTERS = ("smg", "vllm-router", "askonce")
_STREAMS, _TOKENS, _TOKENS_A_SECOND = 600, 300, 30
_SLOW_STREAMS = 5000
_PROBES = 100
_REPLICAS, _ROUTED = 8, 2000
_WARM_SECONDS = 2

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def _event(text: str) -> bytes:
    return sse([chunk({"content": text})])


_END = sse([chunk({}, "stop")], done=True)


@asynccontextmanager
async def _model(answer: Handler) -> AsyncIterator[str]:
    async def describe(_: web.Request) -> web.Response:
        return web.json_response(
            {"object": "list", "data": [{"id": "m", "object": "model", "owned_by": "vllm"}]}
        )

    app = web.Application(client_max_size=2**26)
    app.router.add_post(PATHS["chat"], answer)
    for path in ("/health", "/v1/models"):
        app.router.add_get(path, describe)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=8192).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _router(rig: Rig, name: str, urls: list[str]) -> Server:
    """Each on its default settings, with every listener on loopback."""
    if name == "askonce":
        return askonce(rig.new_folder(), *(f"--upstream={url}" for url in urls), cores=rig.server_core)
    program, port = peers.environment("routers", "smg", "vllm-router").with_name(name), free_port()
    places = ["--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port"]
    command = [program, *["launch"] * (name == "smg"), *places, free_port(), "--worker-urls", *urls]
    return Server(command, rig.new_folder(), port, "/health", rig.server_core, peers.QUIET)


class _Client:
    """Every request comes on a new connection, with an official SDK's headers and a trace id of its own."""

    def __init__(self, http: aiohttp.ClientSession, server: Server) -> None:
        self._http, self.server = http, server

    async def ask(self, body: dict[str, object], at: float = 0.0) -> tuple[float, bytes]:
        await asyncio.sleep(at - time.monotonic())
        began, url = time.monotonic(), self.server.url + PATHS["chat"]
        async with self._http.post(
            url, json={"model": "m", "stream": True, **body}, headers=sdk_headers()
        ) as reply:
            reply.raise_for_status()
            content = await reply.read()
        return time.monotonic() - began, content


@asynccontextmanager
async def _client_of(server: Server, first: dict[str, object]) -> AsyncIterator[_Client]:
    connector, patient = aiohttp.TCPConnector(limit=0, force_close=True), aiohttp.ClientTimeout(total=300)
    await asyncio.to_thread(server.start)
    try:
        async with aiohttp.ClientSession(connector=connector, timeout=patient) as http:
            client = _Client(http, server)
            # A router may answer its health check before it has found its replicas.
            for _ in range(100):
                try:
                    await client.ask(first)
                    break
                except aiohttp.ClientResponseError:
                    await asyncio.sleep(0.3)
            # What a router does once after its first request is no cost of the later ones.
            await asyncio.sleep(_WARM_SECONDS)
            await asyncio.to_thread(server.settle)
            yield client
    finally:
        server.__exit__()


def _question(name: str, tokens: int) -> dict[str, object]:
    messages = [{"role": "user", "content": f"{name} {prose(1000)}"}]
    return {"temperature": 0, "max_tokens": tokens, "messages": messages}


async def _streams(rig: Rig, name: str, streams: int, tokens: int, rate: float) -> Row:
    events = [_event(f"piece{number} ") for number in range(tokens)]

    open_now = most_open = 0

    async def answer(request: web.Request) -> web.StreamResponse:
        nonlocal open_now, most_open
        count = (await request.json())["max_tokens"]
        response = web.StreamResponse(headers={"content-type": STREAM})
        await response.prepare(request)
        open_now += count > 1
        most_open = max(most_open, open_now)
        for event in events[:count]:
            await response.write(event)
            await asyncio.sleep(0 if count == 1 else 1 / rate)
        open_now -= count > 1
        await response.write(_END)
        return response

    async with _model(answer) as url, _client_of(_router(rig, name, [url]), _question("first", 1)) as client:
        start, before, lasting = time.monotonic(), client.server.cpu_seconds(), tokens / rate
        long = [
            client.ask(_question(f"s{n}", tokens), start + lasting / 4 * n / streams) for n in range(streams)
        ]
        short = [client.ask(_question(f"p{n}", 1), start + lasting / 2) for n in range(_PROBES)]
        replies = await asyncio.gather(*long, *short)
        spent, resident = client.server.cpu_seconds() - before, client.server.resident_mb()
    require(all(content.count(b"piece") == tokens for _, content in replies[:streams]), f"{name} lost tokens")
    require(most_open == streams, f"{name} held only {most_open} of {streams} streams at once")
    return {
        "Row": f"{name}, {streams:,} streams at {rate:g}/s",
        "CPU µs a token": spent / streams / tokens * 1e6,
        "Stream's length, of ideal": median(seconds for seconds, _ in replies[:streams]) / lasting,
        "New connection, ms": median(seconds for seconds, _ in replies[streams:]) * 1000,
        "MB": resident,
    }


class _Recorded(simulation.Policy):
    def __init__(self, homes: dict[int, int]) -> None:
        self._homes = homes

    def choose(self, number, request, engines):
        return self._homes[number]


async def replayed(
    name: str, requests: list[traces.Request], speed: float, routers: Callable[[list[str]], list[Server]]
) -> Row:
    """`routers` makes them for the replicas' URLs. Each request goes to one of them at random."""
    homes: dict[int, int] = {}

    def replica(number: int) -> Handler:
        engine = simulation.Engine()

        async def answer(request: web.Request) -> web.StreamResponse:
            response = web.StreamResponse(headers={"content-type": STREAM})
            index, cached, tokens = int((await request.json())["user"]), 0, 1
            await response.prepare(request)
            if index >= 0:
                homes[index], now = number, time.monotonic() * speed
                cached, first_token = engine.serve(requests[index]._replace(time=now))
                tokens = requests[index].tokens
                await asyncio.sleep((first_token - now) / speed)
            await response.write(_event("piece"))
            await asyncio.sleep(requests[index].output * simulation.DECODE_SECONDS / speed)
            usage = {
                "prompt_tokens": tokens,
                "completion_tokens": 1,
                "prompt_tokens_details": {"cached_tokens": cached},
            }
            await response.write(
                sse([chunk({}, "stop"), chunk({}) | {"choices": [], "usage": usage}], done=True)
            )
            return response

        return answer

    async def ask(client: _Client, index: int, at: float) -> None:
        await asyncio.sleep(at - time.monotonic())
        options = {"user": str(index), "stream_options": {"include_usage": True}}
        await client.ask(requests[index].body() | options)

    async with AsyncExitStack() as stack:
        urls = [await stack.enter_async_context(_model(replica(number))) for number in range(_REPLICAS)]
        first = {"user": "-1", "messages": [{"role": "user", "content": "first"}]}
        clients = [await stack.enter_async_context(_client_of(one, first)) for one in routers(urls)]
        start, before = time.monotonic() + 3, sum(client.server.cpu_seconds() for client in clients)
        pick = random.Random(0).choice
        await asyncio.gather(
            *(ask(pick(clients), n, start + one.time / speed) for n, one in enumerate(requests))
        )
        spent = sum(client.server.cpu_seconds() for client in clients) - before
    # Reuse and waits are worked out in the trace's own time from where each request went.
    figures, in_turn = (
        simulation.simulate(requests, policy, simulation.fleet(_REPLICAS))
        for policy in (_Recorded(homes), simulation.RoundRobin())
    )
    size = sum(len(json.dumps(one.body())) for one in requests) / len(requests)
    return {
        "Row": f"{name}, {size / 1000:.0f} KB on average",
        "CPU µs a request": spent / len(requests) * 1e6,
        "Reuse, of pooled": figures.reuse / simulation.pooled(requests, _REPLICAS).reuse,
        "p90 wait, of round robin's": figures.p90_wait / in_turn.p90_wait,
    }


def _in_rotation(rig: Rig, measure: Callable[[str], Coroutine[None, None, Row]]) -> list[Row]:
    """Each router's median figures. The machine's speed drifts, so the routers take turns."""
    runs: dict[str, list[Row]] = {name: [] for name in filter(rig.wants, ROUTERS)}
    for _ in range(rig.repeats):
        for name, rows in runs.items():
            rows.append(uvloop.run(measure(name)))
    return [
        rows[0] | {column: median(float(row[column]) for row in rows) for column in rows[0].keys() - {"Row"}}
        for rows in runs.values()
    ]


def _beside_smg(rows: list[Row], targets: dict[str, float]) -> list[Row]:
    """Add a row with askonce's figures as shares of smg's. A target is the largest share that is wanted."""
    named = {str(row["Row"]).partition(",")[0]: row for row in rows}
    if not {"askonce", "smg"} <= named.keys():
        return rows
    ratios: Row = {"Row": "askonce, of smg"}
    for column, target in targets.items():
        ratio = float(named["askonce"][column]) / float(named["smg"][column])
        ratios[column] = f"{ratio:.2f} ({verdict(f'{target:g}', ratio <= target)})"
    return [*rows, ratios]


def streams(rig: Rig) -> list[Row]:
    """Paced streams, beside compiled routers"""
    raise_descriptor_limit()
    with pinned(rig.load_core):
        rows = _in_rotation(rig, lambda name: _streams(rig, name, _STREAMS, _TOKENS, _TOKENS_A_SECOND))
        slow = [uvloop.run(_streams(rig, "askonce", _SLOW_STREAMS, 20, 1))] if rig.wants("slow") else []
    return _beside_smg(rows, {"CPU µs a token": 1.2, "New connection, ms": 1.5}) + slow


def routed(rig: Rig) -> list[Row]:
    """Long prompts over eight replicas, beside compiled routers"""
    raise_descriptor_limit()
    requests = (
        traces.recorded(rig.trace)[:_ROUTED] if rig.trace else simulation.loaded("agents", 1000, _REPLICAS, 2)
    )
    with pinned(rig.load_core):
        rows = _in_rotation(
            rig, lambda name: replayed(name, requests, rig.speed, lambda urls: [_router(rig, name, urls)])
        )
    return _beside_smg(rows, {"CPU µs a request": 1.0, "p90 wait, of round robin's": 0.7})
