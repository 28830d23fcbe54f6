"""The semantic tier's CPU time for a miss and for a hit, beside the encoder's, and its time to restart.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.semantic_latency [--entries 100000 1000000] [--encoder english]

The gateway sets that variable itself. Without it, NumPy's idle threads spin, and that counts as CPU time.

The tier learns a help desk whose answers are padded to 150 words. Its scope is then filled up with noisy
copies of the learned questions, since encoding a million would take an hour. So every lookup lands among
many near ones, most of which the process has not read before.

The encoder's time is taken twice for the same questions: within the lookups, and in a loop that does nothing
else. The loop is faster, since the model then stays in the processor's caches.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from askonce.semantic.archive.index import as_rows, quantize
from askonce.semantic.archive.opening import open_archive
from askonce.semantic.encoders.interface import Vectors
from askonce.semantic.encoders.loading import load_encoder
from askonce.semantic.question import ModelAnswer, Question
from askonce.semantic.tier import SemanticTier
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


class TimedEncoder:
    def __init__(self, name: str) -> None:
        self._encoder = encoder = load_encoder(name)
        self.name, self.dimensions, self.readable = encoder.name, encoder.dimensions, encoder.readable
        self._seconds = 0.0

    def encode(self, texts: Sequence[str]) -> Vectors:
        began = time.process_time()
        vectors = self._encoder.encode(texts)
        self._seconds += time.process_time() - began
        return vectors

    def beside(self, work: Callable[[str], object], texts: list[str]) -> str:
        """The cells for the work's CPU time for each text, and for its ratios to the encoder's."""
        self._seconds, began = 0.0, time.process_time()
        for text in texts:
            work(text)
        spent, within = time.process_time() - began, self._seconds
        for text in texts:
            self.encode([text])
        return (
            f"{spent * 1000 / len(texts):.2f} | {spent / within:.1f} | {spent / (self._seconds - within):.1f}"
        )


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


def learn(settings: SemanticSettings, folder: Path, faq: Written, texts: list[str]) -> str:
    """The CPU time of a miss, with the judging, storing and fitting that follow it."""
    rng, intents, encoder = random.Random(0), dict(faq.questions), TimedEncoder(settings.encoder)
    answers = {text: padded(faq.answer(intents[text]), rng) for text in texts}
    with closing(SemanticTier(replace(settings, mode="shadow"), open_archive(folder), encoder)) as tier:

        def miss(text: str) -> None:
            tier.learn(tier.look(Question(scope="", text=text)), ModelAnswer(text, answers[text]))
            tier.catch_up()

        return encoder.beside(miss, texts)


def restart(settings: SemanticSettings, folder: Path, unasked: Iterator[str]) -> str:
    """The CPU time of a lookup after a restart, the share of hits, and how long the restart took."""
    began, hits = time.perf_counter(), []
    archive, encoder = open_archive(folder), TimedEncoder(settings.encoder)
    with closing(SemanticTier(settings, archive, encoder)) as tier:

        def look(text: str) -> bool:
            hits.append(tier.look(Question(scope="", text=text), auditable=False).hit is not None)
            return hits[-1]

        for text in islice(unasked, _TIMED):
            if look(text):
                break
            tier.catch_up()
        require(hits[-1], "nothing was served after the restart")
        seconds = time.perf_counter() - began
        # What is still being loaded would count as the lookups' CPU time.
        tier.settle()
        loaded = time.perf_counter() - began
        cells = encoder.beside(look, list(islice(unasked, _TIMED)))
        return f"{cells} | {sum(hits) / len(hits):.0%} | {seconds:.1f} | {loaded:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[20_000])
    parser.add_argument("--encoder", default=SemanticSettings().encoder)
    arguments = parser.parse_args()
    faq, settings = (
        Written("rail", random.Random(0), 8000),
        SemanticSettings(mode="on", encoder=arguments.encoder),
    )
    unasked = (text for text, _ in faq.questions)
    restart_columns = "Restart to first hit, s | To all loaded, s"
    print(f"| Work | CPU ms | Times the encoder's within it | In a loop | Served | {restart_columns} |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder, lessons = Path(name), list(islice(unasked, _LEARNED))
        print(f"| A miss, with learning | {learn(settings, folder, faq, lessons)} | | | |")
        for entries in [_LEARNED, *sorted(arguments.entries)]:
            fill(folder, entries)
            print(f"| A lookup among {entries:,} | {restart(settings, folder, unasked)} |", flush=True)


if __name__ == "__main__":
    main()
