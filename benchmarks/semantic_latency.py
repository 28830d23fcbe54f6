"""The semantic tier's CPU time for a miss and for a hit, beside the encoder's, and its time to restart.

python -m benchmarks.semantic_latency [--entries 100000 1000000] [--encoder english]

The tier learns a help desk whose answers are padded to 150 words. Its scope is then filled up with noisy
copies of the learned questions, since encoding a million would take an hour. So every lookup lands among
many near ones, most of which the process has not read before.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from askonce.semantic.archive.index import as_rows, quantize
from askonce.semantic.archive.opening import open_archive
from askonce.semantic.attaching import open_tier
from askonce.semantic.encoders.loading import load_encoder
from askonce.semantic.question import ModelAnswer, Question
from askonce.semantic.vocabulary import unit
from askonce.settings.semantic import SemanticSettings
from benchmarks.harness.processes import require
from testkit.help_desks import Written, spin

_NOISE = 0.35
_LEARNED = 1500
_TIMED = 300
# These are courtesies, since an answer is withheld if it has other sentences that come and go at random.
_PADDING = (
    "{I am glad|We are happy} to {help|assist|guide} you with {this|the problem|the request}.",
    "{Log in to|Open|Visit} {the website|our app} and {look for|find|choose} the {help|support} page.",
    "If you {need more help|have any questions}, {contact|call|email} our {team|support team}.",
    "{Remember|Note} that the {details|steps|options} {may vary|can be different}.",
)


def padded(answer: str, rng: random.Random) -> str:
    while len(answer.split()) < 150:
        answer += f" {spin(rng.choice(_PADDING), rng)}"
    return answer


def cpu_ms(
    work: Callable[[str], object], texts: list[str], finish: Callable[[], None] = lambda: None
) -> float:
    began = time.process_time()
    for text in texts:
        work(text)
    finish()
    return (time.process_time() - began) * 1000 / len(texts)


def fill(folder: Path, entries: int) -> None:
    rng = np.random.default_rng(entries)
    with closing(open_archive(folder, load=False)) as archive:
        learned = archive.records(range(1, _LEARNED + 1))
        vectors = unit(as_rows([record.vector for record in learned]).astype(np.float32))
        markers = archive.store.markers(0)[0]
        for number in range(archive.size(), entries):
            place, key = number % len(learned), f"filler {number}"
            noise = rng.standard_normal(vectors.shape[1], np.float32) * _NOISE / vectors.shape[1] ** 0.5
            record = replace(learned[place], key=key, vector=quantize(vectors[place] + noise))
            archive.store.add(record, markers._replace(key=key), time.time())


def learn(settings: SemanticSettings, folder: Path, faq: Written, texts: list[str]) -> float:
    """The CPU time of a miss, with the judging, storing and fitting that follow it."""
    rng, intents = random.Random(0), dict(faq.questions)
    answers = {text: padded(faq.answer(intents[text]), rng) for text in texts}
    with closing(open_tier(replace(settings, mode="shadow"), folder)) as tier:

        def miss(text: str) -> None:
            tier.learn(tier.look(Question(scope="", text=text)), ModelAnswer(text, answers[text]))
            tier.catch_up()

        return cpu_ms(miss, texts, tier.settle)


def restart(settings: SemanticSettings, folder: Path, unasked: Iterator[str]) -> tuple[float, float, float]:
    """The seconds until the first hit, then the CPU time of a lookup and the share that were hits."""
    began, hits = time.perf_counter(), []
    with closing(open_tier(settings, folder)) as tier:

        def look(text: str) -> bool:
            hits.append(tier.look(Question(scope="", text=text), auditable=False).hit is not None)
            return hits[-1]

        for text in islice(unasked, _TIMED):
            if look(text):
                break
            tier.catch_up()
        require(hits[-1], "nothing was served after the restart")
        seconds = time.perf_counter() - began
        return seconds, cpu_ms(look, list(islice(unasked, _TIMED))), sum(hits) / len(hits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[20_000])
    parser.add_argument("--encoder", default="english")
    arguments = parser.parse_args()
    faq, settings = (
        Written("rail", random.Random(0), 8000),
        SemanticSettings(mode="on", encoder=arguments.encoder),
    )
    unasked, encoder = (text for text, _ in faq.questions), load_encoder(arguments.encoder)
    lessons = list(islice(unasked, _LEARNED))

    def beside_encoder(ms: float) -> str:
        encoding = cpu_ms(lambda text: encoder.encode([text]), lessons[:_TIMED])
        return f"{ms:.2f} | {ms / encoding:.1f}"

    print("| Work | CPU ms | Times the encoder's | Served | Restart to first hit, s |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        print(f"| A miss, with learning | {beside_encoder(learn(settings, Path(name), faq, lessons))} | | |")
        for entries in [_LEARNED, *sorted(arguments.entries)]:
            fill(Path(name), entries)
            seconds, ms, share = restart(settings, Path(name), unasked)
            print(
                f"| A lookup among {entries:,} | {beside_encoder(ms)} | {share:.0%} | {seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
