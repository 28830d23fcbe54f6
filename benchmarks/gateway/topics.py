"""Made-up questions in many wordings, with one answer to a topic, for exercising the semantic tier."""

import random
from functools import lru_cache

_NOUNS = """card refund parcel invoice password address voucher warranty battery subscription receipt booking
    licence deposit printer router mortgage passport ticket pension wallet camera kettle bicycle mattress
    contract coupon laptop account transfer statement charger luggage garden tablet monitor""".split()  # noqa: SIM905
_OPENINGS = ("", "Hello, ", "Hi, ", "Hey, ", "Sorry, ", "Please, ", "Well, ", "So, ", "Okay, ", "Excuse me, ")
_ASKING = ("how do I", "how can I", "how could I", "how would I", "how should I")
_CLOSINGS = (
    "?",
    ", please?",
    "? Thanks.",
    "? Thank you.",
    "??",
    "",
    ".",
    "? Thanks!",
    " please",
    "? Cheers.",
)
WORDINGS = len(_OPENINGS) * len(_ASKING) * len(_CLOSINGS)


@lru_cache(maxsize=1024)
def _things(topic: int) -> list[str]:
    """A different list of nouns for each topic."""
    things, rest = [_NOUNS[topic % len(_NOUNS)]], topic // len(_NOUNS)
    while rest > 0:
        rest, digit = divmod(rest, len(_NOUNS))
        things.append(_NOUNS[digit])
    return things if topic >= 0 else ["encyclopedia"]


def wording(topic: int, variant: int) -> str:
    rest, opening = divmod(variant, len(_OPENINGS))
    closing, asking = divmod(rest, len(_ASKING))
    things = " ".join(_things(topic))
    return f"{_OPENINGS[opening]}{_ASKING[asking]} replace my {things}{_CLOSINGS[closing]}"


def answer_on(topic: int) -> str:
    words = " ".join(random.Random(topic).choices(_NOUNS, k=5))
    things = " ".join(_things(topic))
    return f"To replace the {things}, open the {things} page and choose {words}. A new {things} follows."


def vector(text: str) -> list[float]:
    """A stand-in for an encoder: the nouns count most, and the other words a little."""
    words = text.lower().replace("?", " ").replace(",", " ").replace(".", " ").split()
    rest = [0.1 * sum(len(word) == length for word in words) for length in range(1, 13)]
    return [*(float(words.count(noun)) for noun in _NOUNS), *rest, 0.1]
