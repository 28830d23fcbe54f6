"""A request as people save it: its body alone, or an object with its path, headers and body."""

import json
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from askonce.core.errors import AskonceError
from askonce.exchange.headers import CREDENTIALS
from askonce.insight.explain.explaining import Asked

_ANTHROPIC = "/v1/messages"


class _Envelope(Struct):
    # Kept as it is written: a duplicate key or a long number changes the verdict.
    body: msgspec.Raw = msgspec.Raw()
    path: str = ""
    url: str = ""
    headers: dict[str, str | int] = {}


def read_request(
    name: str, data: bytes, path: str | None, headers: Mapping[str, str], key: str | None
) -> Asked:
    """`path` and `headers` override the file's; `key` serves where neither has a credential."""
    try:
        text = data.decode(json.detect_encoding(data))
        envelope = msgspec.json.decode(text, type=_Envelope)
        body = bytes(envelope.body).decode() or text
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise AskonceError(f"{name} does not hold one request as a JSON object: {error}") from error
    merged = {header.lower(): str(value) for header, value in (*envelope.headers.items(), *headers.items())}
    url = urlsplit(path or envelope.path or envelope.url or _usual_path(fields, merged))
    target = url.path if url.path.startswith("/v1/") else "/v1/" + url.path.rpartition("/v1/")[2].lstrip("/")
    if key and not any(header.decode() in merged for header in CREDENTIALS):
        merged |= {"x-api-key": key} if target == _ANTHROPIC else {"authorization": f"Bearer {key}"}
    return Asked(body, f"{target}?{url.query}" if url.query else target, merged)


def _usual_path(fields: Mapping[str, object], headers: Mapping[str, str]) -> str:
    if "anthropic-version" in headers:
        return _ANTHROPIC
    if "input" in fields:
        raise AskonceError("a body with `input` needs --path /v1/responses or --path /v1/embeddings")
    return "/v1/completions" if "prompt" in fields else "/v1/chat/completions"
