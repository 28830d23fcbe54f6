"""The base of every API."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from askonce.core.outcome import Reason, Usage
from askonce.protocols import body as bodies
from askonce.protocols import canonical, ids, reuse
from askonce.protocols.base import (
    Answer,
    Batching,
    Form,
    Json,
    LastMessage,
    RequestTraits,
    Route,
    StreamAccumulator,
    Verdict,
)
from askonce.protocols.canonical import FLAT, Shape, encode
from askonce.protocols.usage import zeroed
from askonce.settings.policy import Rules

decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_azure_deployment = re.compile(r"/openai/deployments/([^/]+)$").search


class DocumentApi(ABC):
    """What all APIs do alike, and defaults that suit those in OpenAI's style. `Api` describes each method."""

    name: str
    path: str
    shape: ClassVar[Shape] = FLAT
    key_headers: ClassVar[tuple[bytes, ...]] = (b"authorization", b"x-api-key", b"api-key")
    key_parameters: ClassVar[tuple[bytes, ...]] = ()
    kept_headers: ClassVar[tuple[bytes, ...]] = ()
    has_prompt: ClassVar[bool] = False
    id_field: ClassVar[str] = "id"
    id_pattern: ClassVar[re.Pattern[bytes] | None] = ids.pattern("id|response_id")
    usage_fields: ClassVar[tuple[str, ...]] = ("usage",)
    """The fields of a document or an event that count tokens."""
    usage_holders: ClassVar[tuple[str, ...]] = ()
    """The fields that hold an object in which the usage fields may stand too."""

    @abstractmethod
    def read(self, body: Json, rules: Rules) -> RequestTraits: ...

    @abstractmethod
    def judge(
        self, document: bytes, rules: Rules, limit: int | None = None, content_type: str = ""
    ) -> Verdict: ...

    @property
    def batching(self) -> Batching | None:
        return None

    def locate(self, path: str, query: bytes) -> Route | None:
        """Providers put anything before an OpenAI path: /v1, /api/v3, /openai/deployments/NAME or nothing."""
        if not path.endswith(self.path):
            return None
        base = path.removesuffix(self.path).removesuffix("/v1")
        deployment = _azure_deployment(base)
        return Route(self, base, f"/v1{self.path}", unquote(deployment[1]) if deployment else "")

    def parse(self, data: bytes, content_type: str) -> Json | None:
        bodies.check_values(data)
        return bodies.parse(data)

    def is_stream(self, form: Form, content_type: str) -> bool:
        return content_type.lower().startswith("text/event-stream")

    def model_of(self, body: Json) -> str:
        return reuse.model_of(body)

    def parts(self, body: Json, rules: Rules) -> Json:
        return canonical.normalise(body, self.shape, rules)

    def identity(self, body: Json, rules: Rules) -> bytes:
        return canonical.spell(self.parts(body, rules))

    def question(self, body: Json) -> LastMessage | None:
        return None

    def render(self, answer: Answer, form: Form) -> list[bytes] | None:
        if form.stream or answer.document is None:
            return None
        if not answer.id:
            return [answer.document]
        return ids.cut(encode({**decode_fields(answer.document), self.id_field: ids.SLOT}))

    def accumulator(self, form: Form) -> StreamAccumulator:
        return _NoStream()

    def looks_finished(self, tail: bytes) -> bool:
        return False

    def text(self, answer: Answer) -> str | None:
        return None

    def compose(self, text: str, model: str, usage: Usage) -> bytes:
        raise ValueError(f"an answer of the {self.name} API cannot be made from text")

    def without_usage(self, answer: Answer) -> Answer:
        if answer.media_type or not (answer.document or b"").lstrip().startswith(b"{"):
            return answer
        counted = (*self.usage_fields, *self.usage_holders)
        fields = decode_fields(answer.document or b"")
        counts = {name: msgspec.json.decode(fields[name]) for name in counted if name in fields}
        return replace(answer, document=encode({**fields, **self.zero_usage(counts)}))

    def zero_usage(self, value: Json) -> Json:
        """A document or an event with its token counts at 0."""
        held = {name: inner for name in self.usage_holders if type(inner := value.get(name)) is dict}
        counts = {name: zeroed(value[name]) for name in self.usage_fields if name in value}
        return {**value, **{name: self.zero_usage(inner) for name, inner in held.items()}, **counts}

    def refuses_key(self, status: int, body: bytes) -> bool:
        return False

    def error(self, status: int, code: str, message: str) -> bytes:
        kind = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}.get(
            status, "server_error" if status >= 500 else "invalid_request_error"
        )
        return encode({"error": {"message": printable(message), "type": kind, "param": None, "code": code}})


class _NoStream:
    def feed(self, chunk: bytes) -> bool:
        return False

    def shorten(self) -> int:
        return 0

    def verdict(self, rules: Rules, limit: int | None = None) -> Verdict:
        return Verdict(None, Reason.MALFORMED)


def printable(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded."""
    return text.encode(errors="replace").decode()
