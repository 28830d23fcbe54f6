"""Conversations on two real llama-server replicas: the gateway beside round robin, then the doctor."""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from openai import OpenAI

from benchmarks import llama

CONVERSATIONS, TURNS = 6, 4
GOODS = ["kettles", "lamps", "rugs", "chairs", "mirrors", "clocks", "vases", "desks", "shelves", "fans"]
POLICY = " ".join(
    f"Orders of {goods} ship within {days} days and can be returned for {days * 7} days."
    for days, goods in enumerate(GOODS, 2)
)


class Answer(NamedTuple):
    text: str
    prompt: int
    cached: int
    first_token: float


def ask(client: OpenAI, messages: list[dict]) -> Answer:
    start, first, text = time.perf_counter(), None, ""
    stream = client.chat.completions.create(
        model="smol",
        messages=messages,
        temperature=0,
        max_tokens=8,
        stream=True,
        stream_options={"include_usage": True},
    )
    for chunk in stream:
        if chunk.choices:
            first = first or time.perf_counter() - start
            text += chunk.choices[0].delta.content or ""
    return Answer(text, chunk.usage.prompt_tokens, chunk.usage.prompt_tokens_details.cached_tokens, first)


def converse(urls: list[str]) -> list[Answer]:
    """Two at a time, in a shuffled order, each request to the next of these URLs."""
    clients, rng = cycle([client_of(url) for url in urls]), random.Random(1)
    histories = [
        [{"role": "system", "content": "You answer for a furniture shop."}] for _ in range(CONVERSATIONS)
    ]
    answers = []

    def take_turn(history: list[dict]) -> None:
        answers.append(ask(next(clients), history))
        history.append({"role": "assistant", "content": answers[-1].text})

    with ThreadPoolExecutor(2) as threads:
        for _ in range(TURNS):
            for history in histories:
                order = " ".join(f"I bought {rng.randint(2, 99)} {goods}." for goods in rng.sample(GOODS, 10))
                history.append({"role": "user", "content": f"{order} When will they arrive?"})
            list(threads.map(take_turn, rng.sample(histories, len(histories))))
    return answers


def with_timestamp(url: str, in_system_prompt: bool) -> list[Answer]:
    answers = []
    for goods in GOODS[:6]:
        stamp, question = f"The time is {datetime.now().isoformat()}.", f"When do {goods} ship?"
        system, user = (
            (f"{stamp} {POLICY}", question) if in_system_prompt else (POLICY, f"{question} {stamp}")
        )
        answers.append(
            ask(client_of(url), [{"role": "system", "content": system}, {"role": "user", "content": user}])
        )
    return answers


def findings(data_dir: Path) -> list[dict]:
    command = [sys.executable, "-m", "askonce", "doctor", "--json", "--data-dir", str(data_dir)]
    return json.loads(subprocess.check_output(command))["services"][0]["diagnosis"]["findings"]


def client_of(url: str) -> OpenAI:
    return OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def show(name: str, answers: list[Answer]) -> float:
    cached, prompt = sum(a.cached for a in answers), sum(a.prompt for a in answers)
    waits = [answer.first_token for answer in answers]
    print(
        f"| {name} | {cached:,} of {prompt:,} ({cached / prompt:.0%}) "
        f"| {statistics.mean(waits):.2f} s | {statistics.quantiles(waits, n=10)[-1]:.2f} s |",
        flush=True,
    )
    return cached / prompt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    llama.add_options(parser)
    options = parser.parse_args()

    def replicas():
        return llama.servers(options, 2, "--ctx-size", "8192")

    print("| Run | Cached prompt tokens | Mean wait for the first token | p90 |\n|---|---|---|---|")
    with replicas() as urls:
        plain = show("round robin", converse(urls))
    with tempfile.TemporaryDirectory() as folder:
        with replicas() as urls, llama.gateway(urls, Path(folder, "routed")) as url:
            routed = show("askonce", converse([url]))
        shares, found = [], []
        for planted, name in [
            (True, "timestamp in the system prompt"),
            (False, "timestamp after the question"),
        ]:
            with replicas() as urls, llama.gateway(urls, data_dir := Path(folder, name)) as url:
                shares.append(show(name, with_timestamp(url, planted)))
                found.append(findings(data_dir))
    for finding in found[0]:
        print(
            "\nDoctor: {cause} in {place} at {character}, {tokens_lost} tokens lost. {advice}".format(
                **finding
            )
        )
    print(f"Findings after the fix: {len(found[1])}")
    named = [(finding["cause"], finding["place"]) for finding in found[0]] == [("timestamp", "messages[0]")]
    if not (routed > plain and named and not found[1] and shares[1] > shares[0]):
        sys.exit("Routing did not beat round robin, or the doctor's finding was not confirmed.")


if __name__ == "__main__":
    main()
