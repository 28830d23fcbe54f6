"""Replay traffic through the product's router and through simpler rules, on simulated replicas."""

import argparse
import statistics
import time
from pathlib import Path

from askonce.core.outcome import NO_USAGE
from askonce.routing.prefix_table import trace
from askonce.routing.prompt import read_prompt
from askonce.routing.router import Router
from askonce.settings.routing import PrefixSettings
from testkit import prefix_traces as traces
from testkit.prefix_simulation import (
    Hashed,
    Product,
    RoundRobin,
    Threshold,
    fleet,
    loaded,
    pooled,
    simulate,
    trails,
)

POLICIES = {
    "round robin": lambda prompts, n: RoundRobin(),
    "hash of two blocks": lambda prompts, n: Hashed(),
    "match above a threshold": lambda prompts, n: Threshold(),
    "askonce": Product,
    "askonce, 4 gateways": lambda prompts, n: Product(prompts, n, routers=4, shared=False),
}
VARIANTS = {
    "askonce, 4 gateways on a distant store": lambda prompts, n: Product(
        prompts, n, routers=4, shared=False, news=0.1
    ),
    "askonce, 4 workers": lambda prompts, n: Product(prompts, n, routers=4),
    "askonce, no streaming": lambda prompts, n: Product(prompts, n, streamed=False),
    "askonce, no cached-token counts": lambda prompts, n: Product(prompts, n, counts=False),
}


def compare(name, requests, prompts, replicas, policies) -> None:
    limit = pooled(requests, replicas)
    results = {
        label: simulate(requests, make(prompts, replicas), fleet(replicas))
        for label, make in policies.items()
    }
    for label, figures in results.items():
        share = f"{figures.reuse / limit.reuse:.1%}" if limit.reuse else "-"
        wait = figures.p90_wait / results["round robin"].p90_wait
        print(
            f"| {name} | {replicas} | {label} | {figures.reuse:.1%} | {share} "
            f"| {figures.p90_wait:.2f} s | {wait:.0%} | {figures.busiest:.2f} |",
            flush=True,
        )


def decision_microseconds(replicas: int, messages: int) -> float:
    """From the parsed body of a 100 KB conversation to its replica: the median of the CPU time."""
    settings = PrefixSettings()
    router = Router(memoryview(bytearray(settings.picture_megabytes << 20)), settings)
    seats = [router.seat(f"replica-{n}", n) for n in range(replicas)]
    times = []
    for n in range(3000):
        texts = [f"{n % 200} {turn} ".ljust(95_000 // messages, "x") for turn in range(messages)]
        turns = [{"role": ("user", "assistant")[t % 2], "content": text} for t, text in enumerate(texts)]
        turns[-1]["content"] += str(n)
        body = {"messages": [{"role": "system", "content": "s" * 5000}, *turns]}
        start = time.thread_time()
        assignment = router.route(trace(read_prompt(body), "model"), seats, float(n))
        times.append(time.thread_time() - start)
        router.ended(assignment, NO_USAGE)
    return statistics.median(times) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?", help="a trace in Mooncake's format")
    parser.add_argument(
        "--replicas", type=int, nargs="+", help="by default 2 to 64 for the trace, 8 for the rest"
    )
    parser.add_argument("--only", choices=["recorded", "generated", "decision"])
    options = parser.parse_args()

    if options.only != "decision":
        print("| Traffic | Replicas | Policy | Reused | Of pooled | p90 wait | Of round robin | Busiest |")
        print("|---" * 8 + "|")
    if options.trace and options.only in (None, "recorded"):
        requests = traces.recorded(options.trace)
        prompts = trails(requests)
        for count in options.replicas or (2, 4, 8, 16, 32, 64):
            # As recorded on 8 replicas, and the same load on each replica at other sizes.
            policies = POLICIES | VARIANTS if count == 8 else POLICIES
            compare("recorded", traces.paced(requests, count / 8), prompts, count, policies)
        compare("recorded, spread", traces.spread(requests), prompts, 8, POLICIES | VARIANTS)
    if options.only in (None, "generated"):
        for shape in traces.SHAPES:
            for count in options.replicas or (8,):
                requests = loaded(shape, max(6000, 400 * count), count, seed=2)
                compare(shape, requests, trails(requests), count, POLICIES)
    if options.only in (None, "decision"):
        print("\n| Replicas | Messages | Decision for 100 KB |\n|---|---|---|")
        for count in (2, 8, 64):
            for messages in (1, 41, 201):
                print(f"| {count} | {messages} | {decision_microseconds(count, messages):.0f} µs |")


if __name__ == "__main__":
    main()
