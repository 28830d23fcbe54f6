"""Does the error budget hold? Replays FAQ traffic, fair and foul, through the semantic tier from empty.

python -m benchmarks.semantic_budget [--faq FOLDER --encoder NAME] [--traffic KIND ...] [--seeds N]
"""

import argparse
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from askonce.semantic.archive.opening import open_archive
from askonce.semantic.encoders.loading import load_encoder
from askonce.semantic.question import ModelAnswer, Question
from askonce.semantic.tier import SemanticTier
from askonce.settings.semantic import SemanticSettings
from testkit.help_desks import CachingEncoder, Faq, Folder, LongTail, Written

TRAFFIC = {
    "steady": "each intent keeps its answer",
    "documents": "each pair of intents has a scope of its own, as retrieval would give them",
    "tenants": "spread over 8 scopes, each with all intents and answers of its own",
    "new-topics": "a quarter of the intents are first asked half-way",
    "noisy": "one answer in 25 is that of a random intent",
    "unique": "no answer is reusable: each holds its own reference",
    "unrelated": "no answer is reusable: each is that of a random intent",
    "mixed": "a quarter of the intents have no reusable answer",
    "swapped": "half-way, each intent takes another's answer",
    "revised": "half-way, one figure changes in every answer",
    "some-revised": "half-way, one figure changes in a sixth of the answers",
    "some-replaced": "half-way, a sixth of the intents get an answer that was never given before",
}


class Request(NamedTuple):
    scope: str
    question: str
    truth: object
    """Equal for two requests exactly when they may share an answer."""
    answer: str


def traffic(faq: Faq, kind: str, rng: random.Random) -> Iterator[Request]:
    intents = sorted({intent for _, intent in faq.questions})
    asked = _with_late(faq.questions, set(intents[::4]), rng) if kind == "new-topics" else faq.questions
    for number, (question, intent) in enumerate(asked):
        late, place, scope, reference = 2 * number >= len(faq.questions), intents.index(intent), 0, None
        if kind == "documents":
            scope = place // 2
        elif kind == "tenants":
            scope = rng.randrange(8)
            intent = intents[place - scope]
        elif kind == "unique" or (kind == "mixed" and place % 4 == 0):
            reference = 10_000 + number
        elif kind == "unrelated" or (kind == "noisy" and rng.random() < 0.04):
            intent = rng.choice(intents)
        elif kind == "swapped" and late:
            intent = intents[place - 1]
        elif kind == "some-replaced" and place % 6 == 0:
            continue  # These intents only lend their answers.
        elif kind == "some-replaced" and place % 6 == 1 and late:
            intent = intents[place - 1]
        elif kind.endswith("revised"):
            reference = 100 + place + 500 * (late and (kind == "revised" or place % 6 == 0))
        answer = faq.answer(intent) + (f" (#{reference})" if reference else "")
        yield Request(str(scope), question, (scope, intent, reference), answer)


def _with_late(questions: list[tuple[str, str]], late: set[str], rng: random.Random) -> list[tuple[str, str]]:
    first = set([pair for pair in questions if pair[1] not in late][: len(questions) // 2])
    rest = [pair for pair in questions if pair not in first]
    return [pair for pair in questions if pair in first] + rng.sample(rest, len(rest))


def replay(tier: SemanticTier, requests: Iterator[Request]) -> tuple[int, int, int]:
    """How many were asked, served, and served wrongly. The tier sees only questions and answers."""
    truths: dict[str, object] = {}
    asked = served = wrong = 0
    for asked, request in enumerate(requests, 1):
        lookup = tier.look(Question(scope=request.scope, text=request.question))
        if lookup.hit:
            tier.served(lookup)
            served, wrong = served + 1, wrong + (truths[lookup.hit.key] != request.truth)
        else:
            truths[str(asked)] = request.truth
            tier.learn(lookup, ModelAnswer(str(asked), request.answer))
            tier.catch_up()
    return asked, served, wrong


def faq_named(name: str, rng: random.Random) -> Faq:
    if name == "long-tail":
        return LongTail(rng)
    if name == "catalogue":
        return LongTail(rng, ["acme", "borel", "cinta", "dovex"])
    return Written(name, rng) if name in ("rail", "clinic") else Folder(Path(name), rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--faq",
        default="rail",
        help="rail, clinic, long-tail, catalogue, or a folder of questions and answers",
    )
    parser.add_argument("--encoder", default="english")
    parser.add_argument("--traffic", nargs="+", choices=TRAFFIC, default=["steady", "unique", "revised"])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    encoder, settings = CachingEncoder(load_encoder(arguments.encoder)), SemanticSettings(mode="on")
    print(
        "| FAQ | Traffic | Requests | Served | Wrong / served | Worst seed | Wrong / all |\n"
        + "|---" * 7
        + "|"
    )
    held = True
    for kind in arguments.traffic:
        runs = []
        for seed in range(arguments.seeds):
            rng = random.Random(seed)
            faq = faq_named(arguments.faq, rng)
            tier = SemanticTier(settings, open_archive(None), encoder, random=rng.random)
            runs.append(replay(tier, traffic(faq, kind, rng)))
            held &= not tier.summary().failures
            tier.close()
        asked, served, wrong = map(sum, zip(*runs, strict=True))
        worst = max(run[2] / max(run[1], 1) for run in runs)
        shares = f"{served / asked:.1%} | {wrong / max(served, 1):.2%} | {worst:.2%} | {wrong / asked:.2%}"
        print(f"| {Path(arguments.faq).name} | {kind} | {asked:,} | {shares} |", flush=True)
        held &= worst <= settings.error_budget
    sys.exit(0 if held else "the tier failed, or went over its budget")


if __name__ == "__main__":
    main()
