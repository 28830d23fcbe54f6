"""The cost of a hit in the library, beside other caches and the bare SDK: `python -m benchmarks.library`.

Each figure is the least CPU time of several rounds. The peers run in an environment of their own.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from time import thread_time
from typing import Any

import anthropic
import httpx2
import openai

from askonce import AsyncCache, Cache, Result, last_outcome
from askonce.core.outcome import Usage
from askonce.protocols.base import Form
from askonce.protocols.registry import CHAT, MESSAGES
from askonce.settings.policy import Rules
from benchmarks.harness import peers
from benchmarks.harness.report import Row, table
from benchmarks.library_peers import ANSWER, ARGUMENTS, ROUNDS, once, spent, timed

PEERS = ("diskcache==5.6.3", "gptcache==0.1.44", "langchain-core==1.9.8")
SDK_ROUNDS, SDK_CALLS = 15, 20


def expect_hit() -> None:
    outcome = last_outcome()
    if outcome is None or outcome.result is not Result.HIT:
        sys.exit(f"what was timed was not a hit: {outcome}")


def memoized_blocking(folder: Path, argument: Callable[[], str]) -> float:
    with Cache(folder) as cache:
        cost = timed(cache.memoize(once(), name="blocking"), argument)
    expect_hit()
    return cost


async def memoized_awaited(folder: Path, argument: Callable[[], str]) -> float:
    async with AsyncCache(folder) as cache:
        compute = once()

        @cache.memoize
        async def answer(question: str) -> str:
            return compute(question)

        await answer(argument())
        cost = min([await spent_awaiting(answer, [argument() for _ in range(200)]) for _ in range(ROUNDS)])
    expect_hit()
    return cost


async def spent_awaiting(function: Callable[[Any], Awaitable[object]], arguments: list[Any]) -> float:
    began = thread_time()
    for argument in arguments:
        await function(argument)
    return (thread_time() - began) / len(arguments) * 1e6


PROMPT = "Answer from the documents alone. " * 60
SETTINGS = {"model": "gpt-4.1-mini", "temperature": 0, "stop": ["END"]}


class Style:
    SIGNATURE = "The help desk"


def prompt_for(question: str) -> str:
    return f"{PROMPT} {question} {Style.SIGNATURE}"


def call_model(prompt: str) -> str:
    return ANSWER if json.dumps([prompt, SETTINGS]) else ""


def with_globals(question: str) -> str:
    """A function as programs have them, with two helpers, a prompt, a class and a table of settings."""
    return call_model(prompt_for(question))


def memoized_with_globals(folder: Path, argument: Callable[[], str]) -> float:
    with Cache(folder) as cache:
        cost = timed(cache.memoize(with_globals), argument)
    expect_hit()
    return cost


@dataclass
class Document:
    number: int
    text: str


WORDS = [f"word {number}" for number in range(10_000)]
LARGE_GLOBALS: dict[str, Any] = {
    "a text of 1 MB": "a" * 10**6,
    "a tuple of 10,000 texts": tuple(WORDS),
    "a frozenset of 10,000 texts": frozenset(WORDS),
    "an SDK's client": openai.OpenAI(api_key="key"),
    "a list of 20 messages": [{"role": "user", "content": word} for word in WORDS[:20]],
    "a list of 100 dataclasses": [Document(number, word) for number, word in enumerate(WORDS[:100])],
    "a list of 10,000 texts": WORDS,
    "a dictionary of 10,000 texts": dict(zip(WORDS, WORDS, strict=True)),
    "a list of 10,000 dictionaries": [{"number": number, "text": word} for number, word in enumerate(WORDS)],
}
large_global: Any = None


def with_large_global(question: str) -> str:
    return ANSWER if large_global else ""


def large_global_rows(folder: Path, peer_cost: float) -> list[Row]:
    """No peer notices that a global has changed, so theirs is the cost of a function that reads none."""
    global large_global
    rows: list[Row] = []
    with Cache(folder / "large-globals") as cache:
        for name, value in LARGE_GLOBALS.items():
            large_global = value
            cost = timed(cache.memoize(with_large_global), ARGUMENTS["small"])
            expect_hit()
            rows.append({"Global": name, "askonce µs": cost, "GPTCache / askonce": peer_cost / cost})
    return rows


def peer_costs(folder: Path) -> dict[str, dict[str, float]]:
    script = Path(__file__).with_name("library_peers.py")
    command = [peers.environment("library-peers", *PEERS), "-I", script]
    printed = subprocess.run(
        command, cwd=folder, env=os.environ | peers.QUIET, check=True, stdout=subprocess.PIPE
    )
    return json.loads(printed.stdout.splitlines()[-1])


def memoize_rows(folder: Path, theirs: dict[str, dict[str, float]]) -> list[Row]:
    rows: list[Row] = []
    for number, (name, argument) in enumerate(ARGUMENTS.items()):
        ours = {
            "sync": memoized_blocking(folder / f"sync-{number}", argument),
            "async": asyncio.run(memoized_awaited(folder / f"async-{number}", argument)),
            "sync, with globals": memoized_with_globals(folder / f"globals-{number}", argument),
        }
        for kind, cost in ours.items():
            row: Row = {"Argument": name, "Call": kind, "askonce µs": cost}
            row |= {f"{peer} µs": costs[name] for peer, costs in theirs.items()}
            row |= {f"{peer} / askonce": theirs[peer][name] / cost for peer in ("diskcache", "GPTCache")}
            rows.append(row)
    return rows


class Sdk:
    """One kind of call, and a transport that answers it with fixed bytes."""

    def __init__(self, name: str, stream: bool, question: str) -> None:
        self.name, self.stream = name, stream
        api = CHAT if name == "OpenAI" else MESSAGES
        self.asked: dict[str, Any] = {"model": "m", "max_tokens": 999, "stream": stream}
        self.asked |= {"messages": [{"role": "user", "content": question}], "extra_body": {"temperature": 0}}
        answer = api.judge(api.compose(ANSWER, "m", Usage(10, 500)), Rules()).answer
        assert answer is not None
        self._body = answer.id.encode().join(api.render(answer, Form(stream)) or [])
        self._headers = {"content-type": "text/event-stream" if stream else "application/json"}
        self.transport = httpx2.MockTransport(self._respond)

    def _respond(self, request: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(200, headers=self._headers, stream=httpx2.ByteStream(self._body))

    def create(self, http: Any) -> Any:
        awaited = isinstance(http, httpx2.AsyncClient)
        options = {"api_key": "key", "base_url": "http://127.0.0.1", "http_client": http}
        if self.name == "OpenAI":
            return (openai.AsyncOpenAI if awaited else openai.OpenAI)(**options).chat.completions.create
        return (anthropic.AsyncAnthropic if awaited else anthropic.Anthropic)(**options).messages.create

    def call(self, create: Any) -> None:
        reply = create(**self.asked)
        for _ in reply if self.stream else ():
            pass

    async def call_awaiting(self, create: Any) -> None:
        reply = await create(**self.asked)
        if self.stream:
            async for _ in reply:
                pass


def sdk_blocking(folder: Path, sdk: Sdk) -> list[float]:
    with Cache(folder) as cache:
        pair = [sdk.create(kind(transport=sdk.transport)) for kind in (httpx2.Client, cache.http_client)]
        rounds = [[spent(sdk.call, [create] * SDK_CALLS) for create in pair] for _ in range(SDK_ROUNDS)]
    expect_hit()
    return [min(costs) for costs in zip(*rounds, strict=True)]


async def sdk_awaited(folder: Path, sdk: Sdk) -> list[float]:
    async with AsyncCache(folder) as cache:
        pair = [sdk.create(kind(transport=sdk.transport)) for kind in (httpx2.AsyncClient, cache.http_client)]
        rounds = []
        for _ in range(SDK_ROUNDS):
            rounds.append([await spent_awaiting(sdk.call_awaiting, [create] * SDK_CALLS) for create in pair])
    expect_hit()
    return [min(costs) for costs in zip(*rounds, strict=True)]


def sdk_rows(folder: Path) -> list[Row]:
    rows: list[Row] = []
    for name, stream in (("OpenAI", False), ("OpenAI", True), ("Anthropic", False), ("Anthropic", True)):
        for size, argument in list(ARGUMENTS.items())[:2]:
            sdk = Sdk(name, stream, argument())
            for kind in ("sync", "async"):
                place = folder / f"sdk-{len(rows)}"
                bare, hit = (
                    sdk_blocking(place, sdk) if kind == "sync" else asyncio.run(sdk_awaited(place, sdk))
                )
                row: Row = {
                    "SDK": f"{name}, {'streamed' if stream else 'plain'}",
                    "Prompt": size,
                    "Call": kind,
                }
                rows.append(
                    row | {"SDK alone µs": bare, "Hit µs": hit, "Above the SDK": f"{hit / bare - 1:+.0%}"}
                )
    return rows


def import_rows(folder: Path) -> list[Row]:
    """With compiled files, as an installed package has them."""
    compiled = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "compiled")}
    rows: list[Row] = []
    for statement in ("import askonce", "from askonce import Cache"):
        source = f"from time import process_time as t; began = t(); {statement}; print((t() - began) * 1000)"
        costs = [
            float(subprocess.check_output([sys.executable, "-c", source], env=compiled)) for _ in range(5)
        ]
        rows.append({"Statement": f"`{statement}`", "ms": min(costs)})
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        theirs = peer_costs(Path(folder))
        print(table(memoize_rows(Path(folder), theirs)), end="\n\n", flush=True)
        print(table(large_global_rows(Path(folder), theirs["GPTCache"]["small"])), end="\n\n", flush=True)
        print(table(sdk_rows(Path(folder))), end="\n\n", flush=True)
        print(table(import_rows(Path(folder))))


if __name__ == "__main__":
    main()
