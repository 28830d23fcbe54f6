"""The base of APIs for which one entry serves both the plain and the streamed form.

A stream is folded into the plain document, and unfolded from it again. Its events are stored as well only
where that would lose something.
"""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from askonce.core.outcome import Reason, Usage
from askonce.protocols import ids, reuse, sse
from askonce.protocols.base import PLAIN, Answer, Form, Json, RequestTraits, Verdict
from askonce.protocols.canonical import encode
from askonce.protocols.common import DocumentApi
from askonce.protocols.completeness import UNFINISHED, UNREADABLE, Finish, decode, flaw_of, text_of
from askonce.protocols.deltas import DeltaJoiner
from askonce.protocols.folding import Fold, join_deltas
from askonce.protocols.usage import openai_usage
from askonce.settings.policy import Rules

_MALFORMED = Verdict(None, Reason.MALFORMED)
_CLOSING_EVENTS = 4
"""The token counts come with the finish reason or after it, and at most a few events before the last."""


class GeneratingApi(DocumentApi):
    """An API whose answers are sampled and can be streamed."""

    has_prompt = True
    usage_fields = ("usage", "timings")
    usage_holders = ("message", "response", "x_groq")
    terminal_words: ClassVar[tuple[bytes, ...]]
    """The last event of a stream holds one of these."""
    text_fields: ClassVar[tuple[str, ...]]
    """Every name that `text_place` may give."""
    numbers_events: ClassVar[bool] = False
    """Whether its events have sequence numbers, which are made anew for a replay."""

    @abstractmethod
    def bypass(self, body: Json, rules: Rules) -> Reason | None: ...

    @abstractmethod
    def endings(self, document: Json) -> list[Finish]:
        """How each choice came out. May raise one of UNREADABLE."""

    @abstractmethod
    def is_terminal(self, data: bytes) -> bool: ...

    @abstractmethod
    def fold(self, events: list[Json]) -> Fold:
        """Turn a stream's events into the plain document, without changing them."""

    @abstractmethod
    def unfold(self, document: Json, form: Form) -> list[Json] | None:
        """Turn the plain document into a stream's events."""

    @abstractmethod
    def text_place(self, event: Json) -> tuple[Json, str] | None:
        """The object and field that hold an event's piece of text, if that is all that the event adds."""

    @abstractmethod
    def id_holder(self, event: Json) -> Json | None:
        """The object in this event whose `id` is the response's."""

    def condense(self, events: list[Json]) -> list[Json]:
        return join_deltas(events, self.text_place)

    @cached_property
    def joiner(self) -> DeltaJoiner:
        return DeltaJoiner(self.text_fields, self.numbers_events, self.text_place)

    def __getstate__(self) -> None:
        """The joiner is left behind when this is sent to another process."""

    def frame(self, events: list[Json]) -> bytes:
        return sse.write(sse.Event(event["type"].encode(), encode(event)) for event in events)

    def unframe(self, events: list[sse.Event]) -> list[Json]:
        return [decode(event.data) for event in events]

    def usage(self, document: Json) -> Usage:
        return openai_usage(document)

    def offers_tools(self, body: Json) -> bool:
        return bool(body.get("tools") or body.get("functions"))

    def expires(self, document: Json) -> float | None:
        return None

    def keeps_id(self, body: Json) -> bool:
        return False

    def limit(self, body: Json) -> int | None:
        return None

    def read(self, body: Json, rules: Rules) -> RequestTraits:
        form = reuse.form_of(body)
        return RequestTraits(
            model=reuse.model_of(body),
            form=form or PLAIN,
            sampled=reuse.is_sampled(body),
            bypass=(reuse.common_bypass(body) or self.bypass(body, rules)) if form else Reason.AMBIGUOUS,
            offers_tools=self.offers_tools(body),
            keeps_id=self.keeps_id(body),
            limit=self.limit(body),
        )

    def judge(
        self, document: bytes, rules: Rules, limit: int | None = None, content_type: str = ""
    ) -> Verdict:
        try:
            return self._verdict(decode(document), rules, limit, Answer(document))
        except UNREADABLE:
            return _MALFORMED

    def accumulator(self, form: Form) -> "EventAccumulator":
        return EventAccumulator(self, form)

    def judge_stream(
        self, raw: list[sse.Event], finished: bool, form: Form, rules: Rules, limit: int | None
    ) -> Verdict:
        if any(event.name == b"error" for event in raw):
            return Verdict(None, Reason.ERROR)
        try:
            events = self.unframe(raw)
            if any(map(_is_error, events)):
                return Verdict(None, Reason.ERROR)
            if not finished:
                return Verdict(None, Reason.CUT)
            fold = self.fold(events)
            document = encode(fold.document) if fold.whole else None
            verdict = self._verdict(fold.document, rules, limit, Answer(document, form=form))
            if verdict.answer is None or self.document_suffices(fold, form):
                return verdict
            answer = replace(verdict.answer, stream=self.frame(self.condense(events)))
            return Verdict(answer, verdict.flaw, verdict.usage)
        except UNREADABLE:
            return _MALFORMED

    def skim(self, raw: list[sse.Event]) -> Verdict | None:
        """The model and usage that these events name. None if they are not those of an ordinary answer."""
        counts: Json = {}
        model = ""
        try:
            events = self.unframe(raw)
        except UNREADABLE:
            return None
        if any(map(_is_error, events)):
            return None
        for event in events:
            for part in (event, *filter(None, map(event.get, self.usage_holders))):
                if type(part) is dict:
                    model = model or reuse.model_of(part)
                    for name in self.usage_fields:
                        if type(given := part.get(name)) is dict:
                            known = {field: value for field, value in given.items() if value is not None}
                            counts[name] = counts.get(name, {}) | known
        usage = self.usage(counts)
        return Verdict(Answer(None, model=model, usage=usage), Reason.NO_STORE, usage) if model else None

    def document_suffices(self, fold: Fold, form: Form) -> bool:
        """Whether the document alone can give this stream again, so that its events need not be stored."""
        return fold.whole and fold.ordinary and not form.options

    def _verdict(self, document: Json, rules: Rules, limit: int | None, bare: Answer) -> Verdict:
        usage = self.usage(document)
        if document.get("error"):
            return Verdict(None, Reason.ERROR, usage)
        endings = self.endings(document)
        if limit and (usage.completion or 0) >= limit:
            endings = [replace(one, stop=one.stop or Reason.LENGTH) for one in endings]
        flaw = flaw_of(endings, rules)
        if flaw in UNFINISHED:
            return Verdict(None, flaw, usage)
        id, model = ids.usable(document.get("id")), reuse.model_of(document)
        answer = replace(bare, id=id, model=model, usage=usage, expires=self.expires(document))
        return Verdict(answer, flaw, usage)

    def render(self, answer: Answer, form: Form) -> list[bytes] | None:
        if not form.stream:
            return super().render(answer, form)
        try:
            events = self._events(answer, form)
            if events is None:
                return None
            for event in events if answer.id else ():
                if (holder := self.id_holder(event)) and holder.get("id"):
                    holder["id"] = ids.SLOT
                if event.get("response_id") == answer.id:
                    event["response_id"] = ids.SLOT
            return ids.cut(self.frame(events))
        except UNREADABLE:
            return None

    def _events(self, answer: Answer, form: Form) -> list[Json] | None:
        if answer.stream is not None and form == answer.form:
            return self.unframe(sse.parse(answer.stream))
        if answer.document is None or form.options:
            return None
        return self.unfold(decode(answer.document), form)

    def text(self, answer: Answer) -> str | None:
        if answer.document is None:
            document = self.fold(self.unframe(sse.parse(answer.stream or b""))).document
        else:
            document = decode(answer.document)
        return text_of(self.endings(document))

    def without_usage(self, answer: Answer) -> Answer:
        answer = super().without_usage(answer)
        if answer.stream is None:
            return answer
        events = self.unframe(sse.parse(answer.stream))
        return replace(answer, stream=self.frame([self.zero_usage(event) for event in events]))


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") == "error"


class EventAccumulator(sse.EventReader):
    __slots__ = ("_api", "_form", "_shortened")

    def __init__(self, api: GeneratingApi, form: Form) -> None:
        super().__init__(api.terminal_words, api.is_terminal)
        self._api = api
        self._form = form
        self._shortened = b""

    def shorten(self) -> int:
        self._shortened = self._api.joiner.join(self.stream())
        return len(self._shortened)

    def skim(self) -> Verdict | None:
        """For an answer that nobody keeps: only its model and usage, which stand at the ends of a stream.

        None unless the stream has ended in the usual way. `verdict` then tells what happened.
        """
        return self._api.skim(self.ends(_CLOSING_EVENTS)) if self.finished else None

    def verdict(self, rules: Rules, limit: int | None = None) -> Verdict:
        stream = self._shortened or self._api.joiner.join(self.stream())
        events, finished = sse.until_terminal(stream, self._api.is_terminal)
        return self._api.judge_stream(events, finished, self._form, rules, limit)


class _Typed(msgspec.Struct):
    type: str


_decode_typed = msgspec.json.Decoder(_Typed).decode


def is_typed(data: bytes, kinds: tuple[bytes, ...]) -> bool:
    if not any(kind in data for kind in kinds):
        return False
    try:
        return _decode_typed(data).type.encode() in kinds
    except UNREADABLE:
        return False
