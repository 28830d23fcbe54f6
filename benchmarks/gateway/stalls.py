"""How long a small hit has to wait while the same worker handles a very large request or answer."""

import asyncio
import base64
import http.client
import json
import multiprocessing
import random
import time
from multiprocessing.connection import Connection
from statistics import median

import aiohttp
from aiohttp import web

from benchmarks.gateway.payloads import PATHS, STREAM, prose
from benchmarks.harness.processes import Server, askonce, pinned, require
from benchmarks.harness.report import Row, verdict
from benchmarks.harness.rig import Rig
from testkit.answers import chat_chunks, chunk, sse
from testkit.origin import Origin, answer

_TARGET_MS = 20
_INPUTS, _DIMENSIONS = 2048, 1536
_VECTOR = base64.b64encode(b"\1\1\1?" * _DIMENSIONS).decode()
_VECTORS = json.dumps(
    {
        "object": "list",
        "model": "m",
        "usage": {"prompt_tokens": _INPUTS, "total_tokens": _INPUTS},
        "data": [{"object": "embedding", "index": n, "embedding": _VECTOR} for n in range(_INPUTS)],
    }
).encode()


def _stream(tokens: int, alternatives: int) -> bytes:
    """Events that carry log probabilities cannot be joined, so each has to be decoded."""
    one = {"token": " word", "logprob": -0.25, "bytes": list(b" word")}
    scored = {"logprobs": {"content": [one | {"top_logprobs": [one] * alternatives}]}}
    event = chunk({"content": " word"}, beside=scored if alternatives else None)
    return sse(chat_chunks(*[event] * tokens), done=True)


_STREAMS = {
    "stream of 50,000 tokens": _stream(50_000, 0),
    "stream of 1,400 tokens with log probabilities": _stream(1400, 5),
    "stream of 10,000 tokens with log probabilities": _stream(10_000, 5),
}


def _chat(*contents: object, **fields: object) -> bytes:
    messages = [{"role": "user", "content": content} for content in contents]
    return json.dumps({"model": "m", "temperature": 0, "messages": messages, **fields}).encode()


def _large_requests(number: int) -> dict[str, tuple[str, bytes]]:
    """They are new for each number."""
    image = "data:image/png;base64," + base64.b64encode(random.Random(number).randbytes(15_750_000)).decode()
    text = prose(1020, number)
    inputs = [f"{n} {text}" for n in range(_INPUTS)]
    return {
        "21 MB image": (PATHS["chat"], _chat([{"type": "image_url", "image_url": {"url": image}}])),
        "21 MB conversation": (PATHS["chat"], _chat(*[text] * 20_000)),
        "2,048 embeddings": (PATHS["embeddings"], json.dumps({"model": "m", "input": inputs}).encode()),
        **{name: (PATHS["chat"], _chat(str(number), model=name, stream=True)) for name in _STREAMS},
    }


def _probe(port: int, orders: Connection) -> None:
    """Ask for one hit after another, and report the longest wait whenever that is asked for."""
    connection, longest, body = http.client.HTTPConnection("127.0.0.1", port), 0.0, _chat("small")
    while True:
        began = time.perf_counter()
        connection.request("POST", PATHS["chat"], body)
        connection.getresponse().read()
        longest = max(longest, time.perf_counter() - began)
        if orders.poll(0.001):
            orders.recv()
            orders.send(longest * 1000)
            longest = 0.0


async def _model(seen):
    if "embed" in seen.path:
        return web.Response(body=_VECTORS, content_type="application/json")
    stream = _STREAMS.get(seen.json["model"])
    return web.Response(body=stream, content_type=STREAM) if stream else answer(seen)


async def _waits(rig: Rig, server: Server, orders: Connection) -> dict[str, list[float]]:
    def longest_wait() -> float:
        orders.send(None)
        require(orders.poll(60), "the small hits have stopped")
        return orders.recv()

    waits: dict[str, list[float]] = {}
    async with aiohttp.ClientSession(server.url) as client:
        for number in range(rig.repeats):
            for name, (path, body) in _large_requests(number).items():
                for result in ("miss", "hit"):
                    await asyncio.to_thread(longest_wait)
                    headers = {"content-type": "application/json"}
                    async with client.post(path, data=_in_pieces(body), headers=headers) as reply:
                        await reply.read()
                    seen = reply.status, reply.headers["askonce-result"], reply.headers.get("askonce-reason")
                    require(seen[:2] == (200, result), f"{name}: expected a {result}, and saw {seen}")
                    # The background work that follows a request counts too.
                    await asyncio.sleep(1)
                    waits.setdefault(f"{name}, {result}", []).append(longest_wait())
    return waits


async def _in_pieces(body: bytes):
    for start in range(0, len(body), 2**18):
        yield body[start : start + 2**18]


async def _stalls(rig: Rig) -> dict[str, list[float]]:
    async with Origin() as origin:
        origin.script = _model
        server = rig.enter_context(askonce(rig.new_folder(), "--upstream", origin.url, cores=rig.server_core))
        orders, theirs = multiprocessing.Pipe()
        probe = multiprocessing.get_context("spawn").Process(target=_probe, args=(server.port, theirs))
        probe.start()
        try:
            await asyncio.sleep(3)
            return await _waits(rig, server, orders)
        finally:
            probe.kill()
            probe.join()


def stalls(rig: Rig) -> list[Row]:
    """The longest wait of a small hit beside a large request"""
    with pinned(rig.load_core):
        waits = asyncio.run(_stalls(rig))
    return [
        {
            "Row": name,
            "Longest wait, ms": median(each),
            "In the worst run": max(each),
            "Target": verdict(f"under {_TARGET_MS}", median(each) < _TARGET_MS),
        }
        for name, each in waits.items()
    ]
