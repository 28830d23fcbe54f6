"""The soak on one store: rounds of faults under traffic, with a recovery after each."""

import asyncio
import random
import sys
import time
from collections import Counter
from collections.abc import Collection
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from msgspec import Struct

from benchmarks.soak.faults import FAULTS, until
from benchmarks.soak.fleet import Fleet
from benchmarks.soak.growth import LEAST_REQUESTS, REST_SECONDS, Sample, growth
from benchmarks.soak.model import Model
from benchmarks.soak.traffic import Traffic

CALLERS = 32


class Plan(Struct, frozen=True):
    store: str
    requests: int
    faults: Collection[str]
    fault_seconds: float
    calm_requests: int
    """Between one fault and the next."""
    seed: int = 0
    pause: float = 0
    """Seconds that a caller rests between requests."""


class Findings(Struct):
    store: str
    seconds: float
    requests: int
    results: dict[str, int]
    invalidations: dict[str, int]
    faults: dict[str, int]
    samples: list[Sample]
    at_rest: Sample
    offences: dict[str, int]
    examples: list[str]


async def soak(plan: Plan, folder: Path) -> Findings:
    """Ends with the first whole round of faults by which the requests have been made."""
    began, chance, injected = time.monotonic(), random.Random(plan.seed), Counter[str]()
    samples: list[Sample] = []
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(Model(chance))
        # In a thread, since a gateway calls the encoder as it starts.
        fleet = await asyncio.to_thread(stack.enter_context, Fleet(folder, model.url, plan.store == "redis"))
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=60)
        )
        traffic = Traffic(fleet, model, await stack.enter_async_context(session), chance)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(traffic.keep_asking(plan.pause)) for _ in range(CALLERS)]
            tasks.append(group.create_task(traffic.keep_invalidating()))
            try:
                await _recover(traffic, plan)
                while not samples or traffic.requests < plan.requests:
                    for name in plan.faults:
                        traffic.phase = name
                        await FAULTS[plan.store][name](traffic, plan.fault_seconds)
                        injected[name] += 1
                        await _recover(traffic, plan)
                        samples.append(_sample(traffic))
            except Exception as error:
                traffic.offend("stuck", repr(error))
            for task in tasks:
                task.cancel()
        await session.close()
        traffic.phase = "resting"
        await asyncio.sleep(REST_SECONDS if traffic.requests >= LEAST_REQUESTS else 0)
        at_rest = _sample(traffic)
        _inspect(traffic, samples, at_rest)
    return Findings(
        plan.store,
        time.monotonic() - began,
        traffic.requests,
        traffic.results,
        traffic.invalidations,
        injected,
        samples,
        at_rest,
        traffic.offences,
        traffic.examples,
    )


async def _recover(traffic: Traffic, plan: Plan) -> None:
    """A cache that only misses gives no wrong answer, so both gateways must come back to hits."""
    hits, requests, acknowledged = (
        traffic.hits.copy(),
        traffic.requests,
        traffic.invalidations["acknowledged"],
    )
    gateways = traffic.fleet.steady, traffic.fleet.victim
    await until(lambda: all(traffic.hits[one] > hits[one] + 10 for one in gateways), "hits at both gateways")
    await until(lambda: traffic.invalidations["acknowledged"] > acknowledged, "an invalidation to succeed")
    for goal in range(requests, requests + plan.calm_requests + 1, 100):
        await until(lambda goal=goal: traffic.requests > goal, "the traffic to go on")


def _sample(traffic: Traffic) -> Sample:
    steady = traffic.fleet.steady
    family = steady.family()
    connections = sum(bool(link.raddr) for one in family for link in one.net_connections("tcp"))
    descriptors = sum(one.num_fds() for one in family) - connections
    sample = Sample(traffic.requests, steady.resident_mb(), descriptors, connections)
    print(
        f"{sample.requests:>9,} after {traffic.phase}: {sample.megabytes:.0f} MB, "
        f"{connections} connections, {descriptors} other descriptors, {traffic.offences.total()} offences",
        file=sys.stderr,
    )
    return sample


def _inspect(traffic: Traffic, samples: list[Sample], at_rest: Sample) -> None:
    traffic.phase = "overall"
    for finding in growth(samples, at_rest):
        traffic.offend("growth", finding)
    for gateway in (traffic.fleet.steady, traffic.fleet.victim):
        before, found, after = gateway.log.read_text(errors="replace").partition("Traceback")
        if found:
            traffic.offend("crash", f"{gateway.log}: {before[-200:]}{found}{after[:3000]}")
