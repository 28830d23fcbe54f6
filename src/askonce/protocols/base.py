"""What the rest of askonce needs from a model API, and the values that pass between them."""

import re
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from askonce.core.outcome import NO_USAGE, Reason, Usage
from askonce.settings.policy import Rules

Json = dict[str, Any]


class Form(Struct, frozen=True, gc=False):
    """How the caller wants the answer delivered. Equal forms can share the very same bytes."""

    stream: bool = False
    usage: bool = False
    """Whether the stream must end with its token counts."""
    options: bytes = b""
    """Any other stream options, in canonical form."""

    def effort(self, size: int) -> int:
        """The size of a document that takes as long to work on. A stream's events are taken one by one."""
        return size * 8 if self.stream else size


PLAIN = Form()
STREAM = Form(stream=True)


class RequestTraits(Struct, frozen=True, gc=False):
    """What a request says about its own reuse."""

    model: str
    form: Form
    sampled: bool
    bypass: Reason | None
    """Why it may not be reused under these rules. Sampling is judged apart, because a caller can allow it."""
    offers_tools: bool
    keeps_id: bool
    """The upstream stores the response, so a hit keeps its id and there are no semantic hits."""
    limit: int | None = None
    """An answer of this many tokens counts as cut by length, whatever finish reason it gives."""


class LastMessage(Struct, frozen=True):
    """The last user message, taken apart from the rest of the request."""

    text: str
    images: tuple[str, ...]
    """Its inline images, in base64."""
    without_text: Json
    """The request with the question's text emptied."""
    without_images: Json
    """The request with the question's images emptied."""


class Answer(Struct, frozen=True, array_like=True, gc=False):
    """A finished answer, as it is stored."""

    document: bytes | None
    """The plain form. It is None for a stream that cannot be turned into one without loss."""
    stream: bytes | None = None
    """The events, kept only where the document cannot supply them without loss."""
    form: Form = PLAIN
    """The form in which it arrived."""
    id: str = ""
    model: str = ""
    """The version of the model that answered, as the provider names it."""
    usage: Usage = NO_USAGE
    media_type: str = ""
    """Its content type, where that is neither JSON for a document nor server-sent events for a stream."""
    expires: float | None = None
    """The Unix time at which something that the answer refers to ceases to exist at the provider."""


class Verdict(Struct, frozen=True):
    """How a response came out."""

    answer: Answer | None
    """None for an error, a cut stream and anything unreadable."""
    flaw: Reason | None
    """Why it may not be stored under these rules."""
    usage: Usage = NO_USAGE

    @property
    def finished(self) -> bool:
        """True also for a tool call, a length cut, a refusal, a blank answer and a hosted tool's answer."""
        return self.answer is not None


class StreamAccumulator(Protocol):
    """Reads a stream in chunks that may end at any byte. It never raises, whatever the upstream sends."""

    def feed(self, chunk: bytes) -> bool:
        """True once the terminal event is complete, or could already be acted on by a client."""

    def shorten(self) -> int:
        """Join the events that can be joined in bulk, once all is fed. Returns the size of the rest."""

    def verdict(self, rules: Rules, limit: int | None = None) -> Verdict: ...


@runtime_checkable
class Batching(Protocol):
    """An API whose requests hold several independent inputs, each of which gets an entry of its own."""

    def inputs(self, body: Json) -> list[Any] | None:
        """None if this request must be treated as a whole."""

    def with_inputs(self, body: Json, inputs: Sequence[Any]) -> Json:
        """The same request for these inputs alone."""

    def split(self, document: bytes, count: int) -> list[Answer] | None:
        """One answer for each input, or None if the document cannot be divided."""

    def join(self, answers: Sequence[Answer]) -> bytes: ...


class Route(Struct, frozen=True):
    """An API together with what the URL of a request says. `registry.match` makes these."""

    api: "Api"
    base: str
    """The start of the path that belongs to the provider's base URL, such as "/openai/deployments/prod"."""
    path: str
    """The rest in its standard spelling, such as "/v1/chat/completions" even where the /v1 was left out."""
    model: str = ""
    """The model or deployment, if the URL names it."""
    form: Form | None = None
    """Set if the URL decides whether the answer is streamed."""

    def model_of(self, body: Json) -> str:
        return self.model or self.api.model_of(body)

    def read(self, body: Json, rules: Rules) -> RequestTraits:
        """What the URL and the body say together."""
        traits = self.api.read(body, rules)
        if self.model or self.form:
            return replace(traits, model=self.model or traits.model, form=self.form or traits.form)
        return traits

    def judge(self, data: bytes, content_type: str, traits: RequestTraits, rules: Rules) -> Verdict:
        """Judge all the bytes of a 200 response, whether or not it was streamed."""
        if self.api.is_stream(traits.form, content_type) != traits.form.stream:
            return Verdict(None, Reason.MALFORMED)
        if not traits.form.stream:
            return self.api.judge(data, rules, traits.limit, content_type)
        accumulator = self.api.accumulator(traits.form)
        accumulator.feed(data)
        return accumulator.verdict(rules, traits.limit)


class Api(Protocol):
    """One model API. `common.DocumentApi` has defaults for nearly all of this."""

    name: str
    """What metrics, logs and entries call it, such as "chat"."""
    path: str
    """A typical path without its version, such as "/chat/completions"."""

    @property
    def key_headers(self) -> Sequence[bytes]:
        """The request headers that carry a credential. The first is the one that the provider's SDK uses."""

    @property
    def key_parameters(self) -> Sequence[bytes]:
        """The query parameters that carry a credential."""

    @property
    def kept_headers(self) -> Sequence[bytes]:
        """Response headers that are a part of the answer, beyond those that every API keeps."""

    @property
    def id_pattern(self) -> re.Pattern[bytes] | None:
        """Finds the response's id in a stream's bytes. None if there is none that can be replaced."""

    @property
    def batching(self) -> Batching | None:
        """Set if each input of a request gets an entry of its own."""

    @property
    def has_prompt(self) -> bool:
        """Whether prefix routing can read its requests, and may add the operator's fields to them."""

    def locate(self, path: str, query: bytes) -> Route | None:
        """The route of a POST to this URL, if it is one of this API's."""

    def parse(self, data: bytes, content_type: str) -> Json | None:
        """The request's body, or None if it has no single meaning. Raises RequestError for a bad one."""

    def is_stream(self, form: Form, content_type: str) -> bool:
        """Whether a 200 response of this type, to a request for this form, is a stream."""

    def model_of(self, body: Json) -> str:
        """The model that a request's body names. It chooses the policy, so it is read before the rest."""

    def read(self, body: Json, rules: Rules) -> RequestTraits:
        """What the body asks for. This never raises, because refusing a bad body is the upstream's job."""

    def identity(self, body: Json, rules: Rules) -> bytes:
        """Bytes that are equal for two bodies exactly when these may share an answer."""

    def parts(self, body: Json, rules: Rules) -> Json:
        """The identity before it is encoded, for `explain`. It shares objects with the body."""

    def question(self, body: Json) -> LastMessage | None:
        """The last message, if it is the user's and holds no tool results. The semantic tier compares it."""

    def judge(
        self, document: bytes, rules: Rules, limit: int | None = None, content_type: str = ""
    ) -> Verdict:
        """Judge the body of a plain 200 response."""

    def accumulator(self, form: Form) -> StreamAccumulator:
        """A reader for one streamed response to a request for this form."""

    def render(self, answer: Answer, form: Form) -> list[bytes] | None:
        """The response in this form, as the pieces between which its id goes. None if that loses anything."""

    def looks_finished(self, tail: bytes) -> bool:
        """Whether a stream that ends in these bytes, without its terminal event, reads as whole."""

    def without_usage(self, answer: Answer) -> Answer:
        """The same answer, reporting that it took no tokens."""

    def refuses_key(self, status: int, body: bytes) -> bool:
        """Whether this error, which is not a 401, says that the credential itself is bad."""

    def text(self, answer: Answer) -> str | None:
        """What the answer says, for comparing answers; None if it is not one piece of text."""

    def compose(self, text: str, model: str, usage: Usage) -> bytes:
        """A finished plain document that says this, for warming and scripted models.

        Raises ValueError for an API whose answers are not text, such as speech.
        """

    def error(self, status: int, code: str, message: str) -> bytes:
        """The body of one of askonce's own errors, in this API's shape."""
