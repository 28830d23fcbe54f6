"""A semantic hit through the gateway, and the memory of its index, as the index grows.

python -m benchmarks.semantic_latency [--entries 100000 1000000]

The gateway learns a help desk from real requests. Its scope is then filled up with made-up questions, in
clusters of 50 around random directions, since encoding a million would take an hour.
"""

import argparse
import json
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from askonce.core.outcome import Usage
from askonce.protocols.registry import CHAT
from askonce.semantic.learning.records import Record, card_of, terms_in
from askonce.semantic.opening import open_archive
from askonce.settings.base import MEGABYTE
from benchmarks.harness.processes import Server, askonce, require
from benchmarks.semantic_faq import Written

_CLUSTER = 50
_LEARNED = 900
_TIMED = 400


def help_desk(faq: Written) -> ThreadingHTTPServer:
    intents = dict(faq.questions)

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1][
                "content"
            ]
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(CHAT.compose(faq.answer(intents[asked]), "m", Usage(30, 40)))

        def log_message(self, format: str, *values: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def ask(gateway: Server, questions: list[str]) -> Iterator[tuple[str, float]]:
    """One at a time on one connection; yields each result with its milliseconds."""
    connection = HTTPConnection("127.0.0.1", gateway.port)
    for text in questions:
        body = json.dumps(
            {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": text}]}
        ).encode()
        began = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
        response = connection.getresponse()
        response.read()
        yield response.headers["askonce-result"], (time.perf_counter() - began) * 1000
    connection.close()


def fill(folder: Path, entries: int) -> None:
    archive, rng = open_archive(folder), np.random.default_rng(entries)
    guarded = archive.guarded(0)[0]
    [like] = archive.records([guarded.id])
    for number in range(archive.size(), entries):
        centre = np.random.default_rng([1, number // _CLUSTER]).normal(size=len(like.card.vector))
        vector = (centre + 0.7 * rng.normal(size=len(centre))).astype(np.float32)
        detail = replace(like.detail, key=f"filler {number}")
        record = Record(0, 1 + number // _CLUSTER, card_of(vector, terms_in(like.card)), detail)
        archive.add(detail.scope, record, guarded._replace(key=detail.key), time.time())
    archive.close()


def wait_until_idle(gateway: Server) -> None:
    while True:
        before = gateway.cpu_seconds()
        time.sleep(1)
        if gateway.cpu_seconds() - before < 0.03:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[20_000])
    parser.add_argument("--encoder", default="english")
    arguments = parser.parse_args()
    faq = Written("rail", random.Random(0), draws=5000)
    questions = [text for text, _ in faq.questions]
    print("| Entries | Hit p50, ms | Hit p99, ms | CPU ms a request | Bytes an entry | Indexed in, s |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name, help_desk(faq) as model:
        flags = "--upstream", f"http://127.0.0.1:{model.server_port}", "--ttl", 86400, "--semantic", "on"
        toml = f"[semantic]\nencoder = '{arguments.encoder}'\nmax_entries = {2 * max(arguments.entries)}"
        with askonce(Path(name), *flags, toml=toml) as gateway:
            list(ask(gateway, questions[:_LEARNED]))
            wait_until_idle(gateway)
        least = 0.0
        for place, entries in enumerate([0, *sorted(arguments.entries)]):
            fill(Path(name, "data"), entries)
            began = time.perf_counter()
            with askonce(Path(name), *flags, toml=toml) as gateway:
                wait_until_idle(gateway)
                indexing, resident, cpu = (
                    time.perf_counter() - began,
                    gateway.resident_mb(),
                    gateway.cpu_seconds(),
                )
                start = _LEARNED + place * _TIMED
                results = list(ask(gateway, questions[start : start + _TIMED]))
                cpu = (gateway.cpu_seconds() - cpu) / _TIMED * 1000
            hits = [ms for result, ms in results if result == "semantic"]
            require(len(hits) > _TIMED / 4, f"only {len(hits)} of {_TIMED} requests were semantic hits")
            least = least or resident
            each = f"{(resident - least) * MEGABYTE / entries:.0f}" if entries else ""
            times = f"{statistics.median(hits):.2f} | {np.quantile(hits, 0.99):.2f} | {cpu:.2f}"
            print(f"| {entries or f'under {_LEARNED}'} | {times} | {each} | {indexing:.0f} |", flush=True)


if __name__ == "__main__":
    main()
