"""Refusing a body that is small as bytes and huge as objects, before any parser builds them."""

from askonce.core.errors import RequestError

MOST_VALUES = 1_000_000


def check_values(data: bytes) -> None:
    if len(data) <= MOST_VALUES or _values(data) <= MOST_VALUES:
        return
    # Prose has commas too, so count again outside the strings.
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * MOST_VALUES or _values(b"".join(unescaped.split(b'"')[::2])) > MOST_VALUES:
        raise RequestError(
            413, "too_many_values", f"the request body holds more than {MOST_VALUES:,} JSON values"
        )


def _values(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")
