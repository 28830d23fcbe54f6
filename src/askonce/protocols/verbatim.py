"""The base of APIs whose answers are replayed only in the form in which they were recorded.

Such an API says what a request asks for (`read`) and how an answer came out (`summarise`). Whether a request
is streamed stays in its key, so the plain and the streamed form each have an entry.
"""

from abc import abstractmethod

from msgspec import Struct
from msgspec.structs import replace

from askonce.core.outcome import NO_USAGE, Reason, Usage
from askonce.protocols import ids, multipart
from askonce.protocols.base import PLAIN, Answer, Form, Json, Verdict
from askonce.protocols.common import DocumentApi
from askonce.protocols.completeness import UNFINISHED, UNREADABLE, Finish, decode, flaw_of, text_of
from askonce.protocols.framing import Framing, ServerSentEvents
from askonce.settings.policy import Rules


class AnswerFacts(Struct, frozen=True):
    """What an answer says about itself."""

    endings: list[Finish]
    usage: Usage = NO_USAGE
    model: str = ""


class VerbatimApi(DocumentApi):
    stream_framing: Framing = ServerSentEvents()

    @abstractmethod
    def summarise(self, events: list[Json]) -> AnswerFacts:
        """A plain answer is passed as a single event. May raise one of UNREADABLE."""

    def parse(self, data: bytes, content_type: str) -> Json | None:
        if multipart.is_form(content_type):
            return multipart.parse(data, content_type)
        # Some servers take raw audio or images at these paths, which is no error of the caller's.
        return super().parse(data, content_type) if data.lstrip().startswith(b"{") else None

    def framing(self, form: Form) -> Framing:
        return self.stream_framing

    def is_stream(self, form: Form, content_type: str) -> bool:
        if isinstance(self.framing(form), ServerSentEvents):
            return super().is_stream(form, content_type)
        # A streamed JSON array has the content type of a plain answer, so only the request can tell.
        return form.stream

    def read_document(self, document: bytes, content_type: str) -> Json:
        """An API whose plain answer is not a JSON object describes it as one here."""
        return decode(document)

    def judge(
        self, document: bytes, rules: Rules, limit: int | None = None, content_type: str = ""
    ) -> Verdict:
        media_type = "" if content_type.lower().startswith("application/json") else content_type
        return self._verdict(Answer(document, media_type=media_type), rules)

    def accumulator(self, form: Form) -> "_Recorder":
        return _Recorder(self, form)

    def judge_stream(self, stream: bytes, form: Form, rules: Rules) -> Verdict:
        return self._verdict(Answer(None, stream, form, media_type=self.framing(form).media_type), rules)

    def _events(self, answer: Answer) -> list[Json]:
        if answer.document is not None:
            return [self.read_document(answer.document, answer.media_type)]
        return self.framing(answer.form).read(answer.stream or b"")

    def _verdict(self, answer: Answer, rules: Rules) -> Verdict:
        try:
            events = self._events(answer)
        except UNREADABLE:
            events = []
        if not events:
            return Verdict(None, Reason.MALFORMED if answer.stream is None else Reason.CUT)
        if any(event.get("error") or event.get("type") == "error" for event in events):
            return Verdict(None, Reason.ERROR)
        try:
            summary = self.summarise(events)
        except UNREADABLE:
            return Verdict(None, Reason.MALFORMED)
        flaw = flaw_of(summary.endings, rules)
        if flaw in UNFINISHED:
            return Verdict(None, flaw, summary.usage)
        renamable = answer.stream is None or self.framing(answer.form).is_text
        id = ids.usable(events[0].get(self.id_field)) if renamable else ""
        return Verdict(replace(answer, id=id, model=summary.model, usage=summary.usage), flaw, summary.usage)

    def render(self, answer: Answer, form: Form) -> list[bytes] | None:
        if form != answer.form:
            return None
        if form == PLAIN:
            return super().render(answer, form)
        stream = answer.stream or b""
        return ids.cut_at(stream, answer.id, self.id_pattern) if self.id_pattern else [stream]

    def text(self, answer: Answer) -> str | None:
        return text_of(self.summarise(self._events(answer)).endings)

    def without_usage(self, answer: Answer) -> Answer:
        if answer.stream is None:
            return super().without_usage(answer)
        events = [self.zero_usage(event) for event in self._events(answer)]
        return replace(answer, stream=self.framing(answer.form).write(events))


class _Recorder:
    """Keeps a stream's chunks, and reads them only at the end."""

    def __init__(self, api: VerbatimApi, form: Form) -> None:
        self._api = api
        self._form = form
        self._ends = api.framing(form).ends
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> bool:
        self._chunks.append(chunk)
        return self._ends(chunk)

    def shorten(self) -> int:
        return sum(map(len, self._chunks))

    def verdict(self, rules: Rules, limit: int | None = None) -> Verdict:
        return self._api.judge_stream(b"".join(self._chunks), self._form, rules)
