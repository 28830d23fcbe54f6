"""Replay a trace through one real gateway, and through four on one Redis, before simulated replicas."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from askonce.runtime.descriptors import raise_descriptor_limit
from benchmarks.gateway.routers import replayed
from benchmarks.harness.processes import Server, askonce
from benchmarks.harness.report import Section
from testkit import prefix_traces as traces
from testkit.redis import Redis


def gateways(folder: Path, store: str, count: int, urls: list[str]) -> list[Server]:
    flags = [*(f"--upstream={url}" for url in urls), "--store", store, "--namespace", f"fleet-of-{count}"]
    return [askonce(folder / f"{count}-{number}", *flags) for number in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="a trace in Mooncake's format")
    parser.add_argument("--gateways", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--speed", type=float, default=4, help="of the trace and the replicas (default: 4)")
    options = parser.parse_args()
    requests, section = traces.recorded(options.trace)[: options.requests], Section("fleet", "On one Redis")
    raise_descriptor_limit()
    with tempfile.TemporaryDirectory() as scratch, Redis(Path(scratch) / "redis") as redis:
        for count in options.gateways:
            routers = partial(gateways, Path(scratch), str(redis.url), count)
            section.rows.append(
                uvloop.run(replayed(f"{count} on one store", requests, options.speed, routers))
            )
    print(section.markdown())


if __name__ == "__main__":
    main()
