"""Who asks what, and the one right answer, which says for whom and when it was computed."""

import itertools
import random
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

from benchmarks.gateway.topics import answer_on, wording

TTLS = {"steady": 120, "brief": 2, "faq": 120}
"""By model. Only `faq` may be answered by the semantic tier."""
TOPICS = 100
LARGE = -1
"""The topic whose answer fills every socket buffer."""
DOCUMENTS = 40


class Asker(NamedTuple):
    key: str
    tenant: str
    access: str


ASKERS = [
    Asker(*parts) for parts in itertools.product(("sk-one", "sk-two"), ("acme", "birch", ""), ("", "hr"))
]
_DRAWN_APIS = ["chat"] * 5 + ["messages", "messages", "responses", "completions", "embeddings"]
_NEVER_ASKED = itertools.count(TOPICS)


class Stamp(NamedTuple):
    asker: int
    subject: int
    """A checksum of the API, model and question that the upstream saw."""
    called: float


class Question(NamedTuple):
    asker: int
    api: str
    model: str
    topic: int
    variant: int = 0
    stream: bool = False
    sampled: bool = False

    @property
    def texts(self) -> list[str]:
        """Embeddings come in batches that overlap."""
        extra = self.topic % 3 if self.api == "embeddings" else 0
        return [wording(topic, self.variant) for topic in range(self.topic, self.topic + 1 + extra)]

    @property
    def declared(self) -> list[str]:
        """The dependencies that the request names."""
        return [] if self.api == "embeddings" else [f"doc:{self.topic % DOCUMENTS}"]

    @property
    def learned(self) -> list[str]:
        """The dependencies that only the upstream's response names."""
        return [] if self.api == "embeddings" else [f"source:{self.topic * 7 % DOCUMENTS}"]

    def headers(self, held: bool = False) -> dict[str, str]:
        """The tracing id, which is forwarded but not keyed, tells the upstream who is asking."""
        key, tenant, access = ASKERS[self.asker]
        headers = {
            "authorization": f"Bearer {key}",
            "content-type": "application/json",
            "askonce-tenant": tenant,
            "askonce-access": access,
            "askonce-depends": ",".join(self.declared),
            "x-request-id": f"{self.asker} {self.topic} {held:d}",
        }
        return {name: value for name, value in headers.items() if value}

    def body(self) -> dict[str, Any]:
        if self.api == "embeddings":
            return {"model": self.model, "input": self.texts}
        [text] = self.texts
        body: dict[str, Any] = {"model": self.model, "temperature": int(self.sampled), "stream": self.stream}
        if self.stream and self.api in ("chat", "completions"):
            body["stream_options"] = {"include_usage": True}
        if self.api == "completions":
            return body | {"prompt": text}
        if self.api == "responses":
            return body | {"input": text, "store": False}
        return body | {"max_tokens": 4096, "messages": [{"role": "user", "content": text}]}


def subject(api: str, model: str, text: str) -> int:
    return zlib.crc32(f"{api} {model} {text}".encode())


@lru_cache(maxsize=2 * TOPICS)
def prose(topic: int) -> str:
    return f"{answer_on(topic)} Grüße, 世界." * (20_000 if topic == LARGE else 1)


def new_topic() -> int:
    return next(_NEVER_ASKED)


def draw(chance: random.Random) -> Question:
    """Popular topics follow Zipf's law, and a steady trickle is new."""
    kind, stream = chance.random(), chance.random() < 0.3
    if kind < 0.02:
        return Question(
            chance.randrange(2), "chat", "faq", chance.randrange(8), chance.randrange(500), stream
        )
    topic = new_topic() if kind < 0.03 else int(TOPICS ** (chance.random() ** 2)) - 1
    api, model = chance.choice(_DRAWN_APIS), "brief" if kind > 0.95 else "steady"
    sampled, stream = (0.03 < kind < 0.04, stream) if api != "embeddings" else (False, False)
    return Question(chance.randrange(len(ASKERS)), api, model, topic, 0, stream, sampled)
