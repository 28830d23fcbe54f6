"""Rows timed by wrk: they take turns, and each run is checked for what it claims."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from benchmarks.gateway.contenders import Contender, Field
from benchmarks.gateway.nginx import requests_seen
from benchmarks.harness import wrk
from benchmarks.harness.processes import require
from benchmarks.harness.report import FAILED, Row

_FIRSTS = itertools.count(2_000_000, 2_000_000)
"""Each run numbers its new requests in a stretch of its own."""
_WARMING = 100


@dataclass(eq=False)
class Trial:
    name: str
    contender: Contender
    load: wrk.Load
    result: str
    against: "Trial | None" = None
    target: float | None = None
    """The least ratio to `against`."""
    filled: bool = False
    """The server has the entries already."""
    runs: list[wrk.Run] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)
    failure: str = ""

    @property
    def rates(self) -> list[float]:
        return [run.requests / run.seconds for run in self.runs]


def compare(contest: Field, trials: list[Trial]) -> list[Row]:
    wanted = [trial for trial in trials if contest.rig.wants(trial.name)]
    chosen = [trial for trial in trials if trial in wanted or any(one.against is trial for one in wanted)]
    for trial in chosen:
        _attempt(_warm, contest, trial)
    for repeat in range(contest.rig.repeats):
        for trial in chosen[:: -1 if repeat % 2 else 1]:
            _attempt(_measure, contest, trial)
    return [_row(trial) for trial in chosen]


def _attempt(step: Callable[[Field, Trial], None], contest: Field, trial: Trial) -> None:
    if not trial.failure:
        try:
            step(contest, trial)
        except Exception as error:
            trial.failure = f"{type(error).__name__}: {error}"
            print(f"  {trial.name}: {trial.failure}", file=sys.stderr)


def _ask(trial: Trial, number: int) -> str | None:
    load = trial.load
    response = trial.contender.server.http.post(load.path, content=load.body(number), headers=load.headers)
    require(response.status_code == 200, f"status {response.status_code}: {response.text[:200]}")
    return response.headers.get(trial.contender.header)


def _warm(_: Field, trial: Trial) -> None:
    first = next(_FIRSTS) if trial.load.order == "fresh" else 0
    count = 10 if first else _WARMING if trial.filled else trial.load.count
    for number in range(first, first + count):
        _ask(trial, number)
    trial.contender.server.settle()


def _measure(contest: Field, trial: Trial) -> None:
    contender, server, first = trial.contender, trial.contender.server, next(_FIRSTS)
    seconds = contest.rig.seconds * contender.patience
    calls, cpu = requests_seen(contest.upstream), server.cpu_seconds()
    run = wrk.run(server.url, trial.load, first, contender.header, seconds, contest.rig.load_core)
    cpu = server.cpu_seconds() - cpu
    server.settle()
    calls = requests_seen(contest.upstream) - calls - 1
    expected = contender.results[trial.result] if contender.results else "none"
    require(run.errors == 0, f"{run.errors} socket errors")
    require(run.seen == {expected: run.requests}, f"expected only {expected}, and saw {run.seen}")
    if trial.result in ("miss", "bypass"):
        # Besides the requests left in flight, a gateway may have checked its replicas' health.
        require(
            0 <= calls - run.requests <= wrk.CONNECTIONS + 8, f"{calls} calls for {run.requests} requests"
        )
    else:
        require(calls == 0, f"{calls} upstream calls during hits")
    if trial.result == "miss" and contender.results:
        late = first + max(2, run.requests - 2 * wrk.CONNECTIONS)
        require(_ask(trial, late) == contender.results["hit"], "a miss was not stored")
    trial.runs.append(run)
    trial.cpu.append(cpu / run.requests)
    print(f"  {trial.name} (pid {server.process.pid}): {trial.rates[-1]:,.0f}/s", file=sys.stderr)


def _row(trial: Trial) -> Row:
    if trial.failure:
        return {"Row": trial.name, FAILED: trial.failure}
    rates, other = trial.rates, trial.against
    row: Row = {
        "Row": trial.name,
        "Requests/s": median(rates),
        "Spread %": round(100 * (max(rates) - min(rates)) / median(rates)),
        "p50 ms": median(run.p50_ms for run in trial.runs),
        "p99 ms": median(run.p99_ms for run in trial.runs),
        "CPU µs": median(trial.cpu) * 1e6,
    }
    if other is not None and not other.failure:
        ratio = median(own / theirs for own, theirs in zip(rates, other.rates, strict=True))
        row |= {
            "Against": other.name,
            "Rate ratio": ratio,
            "CPU ratio": median(other.cpu) / median(trial.cpu),
        }
        if trial.target is not None:
            row["Target"] = f"{trial.target:.2g}: {'met' if ratio >= trial.target else 'MISSED'}"
    return row
