"""Reading an answer as a client would, with none of the product's code."""

from typing import Any

from msgspec import DecodeError
from msgspec.json import decode

from benchmarks.soak.world import Question, Stamp

_LAST_EVENT = {"chat": b"[DONE]", "completions": b"[DONE]", "messages": b"message_stop"}


class Unfinished(Exception):
    """A stream that ended cleanly with neither its last event nor an error."""


class Unreadable(Exception):
    pass


def read(question: Question, body: bytes) -> tuple[str | None, list[Stamp]]:
    """The text, unless it is embeddings, and a stamp for each thing that was asked."""
    try:
        if question.api == "embeddings":
            rows = sorted(decode(body)["data"], key=lambda row: row["index"])
            return None, [Stamp(*row["embedding"]) for row in rows]
        whole = _streamed(question.api, body) if question.stream else _plain(question.api, decode(body))
        text, _, stamp = whole.rpartition("\n")
        return text, [Stamp(*decode(stamp))]
    except (DecodeError, LookupError, TypeError, UnicodeDecodeError) as error:
        raise Unreadable(repr(error)) from None


def _plain(api: str, document: Any) -> str:
    if api == "chat":
        return str(document["choices"][0]["message"]["content"] + document.get("system_fingerprint", ""))
    if api == "responses":
        return str(document["output"][0]["content"][0]["text"])
    return str(document["content" if api == "messages" else "choices"][0]["text"])


def _streamed(api: str, body: bytes) -> str:
    lines = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    if b"event: error" in body:
        raise Unreadable("an error event")
    if not lines or _LAST_EVENT.get(api, b"response.completed") not in lines[-1]:
        raise Unfinished
    events = [decode(line) for line in lines if line != b"[DONE]"]
    if api == "messages":
        return "".join(event["delta"]["text"] for event in events if event["type"] == "content_block_delta")
    if api == "responses":
        return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
    choices = [choice for event in events for choice in event["choices"]]
    if api == "completions":
        return "".join(choice["text"] for choice in choices)
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    return text + str(events[0].get("system_fingerprint", ""))
