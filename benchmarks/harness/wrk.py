"""One run of wrk."""

import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from benchmarks.harness.processes import pinned, require

CONNECTIONS = 32
NUMBER = b"@NUMBER@"
Order = Literal["cycle", "fresh", "respelt", "zipf", "listed"]


class Load(Struct, frozen=True):
    """Requests that differ in one number: `count` of them in a cycle or by Zipf's law, or ever new ones."""

    path: str
    template: bytes
    """A body with NUMBER in it; or, for a listed load, lines of a request id and a body."""
    headers: dict[str, str]
    least: int
    """A shorter response cannot hold the answer."""
    order: Order = "cycle"
    count: int = 100
    connections: int = CONNECTIONS

    def body(self, number: int) -> bytes:
        return self.template.replace(NUMBER, b"%010d" % number)


class Run(Struct, frozen=True):
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    errors: int
    seen: dict[str, int]
    """Responses by the value of the result header, or by what was wrong with them."""


def run(url: str, load: Load, first: int, result_header: str, seconds: int, cores: Collection[int]) -> Run:
    """New requests are numbered from just above `first`."""
    with tempfile.NamedTemporaryFile() as template, pinned(cores):
        template.write(load.template)
        template.flush()
        command = ["wrk", "-t1", f"-c{load.connections}", f"-d{seconds}s", "--timeout", "60s"]
        command += [f"-H{name}: {value}" for name, value in load.headers.items()]
        command += ["-s", str(Path(__file__).with_name("load.lua")), url + load.path, "--", template.name]
        command += [load.order, str(first), str(load.count), result_header, str(load.least)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 60, check=False)
    require(done.returncode == 0, f"wrk failed: {done.stderr or done.stdout}")
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=Run)
