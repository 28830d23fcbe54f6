"""Refusing a body that is small as bytes and huge as objects, before any parser builds them."""

from askonce.core.errors import RequestError
from askonce.protocols.body import parse

MOST_VALUES = 1_000_000
_SAMPLE = 64 * 1024


def check_values(data: bytes) -> None:
    if len(data) <= MOST_VALUES or _values(data) <= MOST_VALUES:
        return
    # Prose has commas too, so count again outside the strings.
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * MOST_VALUES or _values(b"".join(unescaped.split(b'"')[::2])) > MOST_VALUES:
        _check_nesting(data[:_SAMPLE])
        raise RequestError(
            413, "too_many_values", f"the request body holds more than {MOST_VALUES:,} JSON values"
        )


def _check_nesting(beginning: bytes) -> None:
    """Endless brackets are better named as what they are."""
    try:
        parse(beginning)
    except RequestError as error:
        if error.code == "too_deep":
            raise


def _values(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")
