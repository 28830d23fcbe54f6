"""Response ids. Every hit gets a new one, because loggers drop repeated ids."""

import os
import re
from binascii import hexlify
from functools import lru_cache

from askonce.runtime.base import generator

SLOT = f"id-{os.urandom(16).hex()}"
"""Stands where the id goes while a body is encoded. It is random, so that no answer holds it."""
ENTRY_DIGITS = 16
"""A hit's id holds this many digits of its entry's id, so that the entry can be found by it."""

_SLOT_BYTES = SLOT.encode()
_PLAIN_ID = r"[\w.:/+=@-]+"
_needs_no_escaping = re.compile(_PLAIN_ID, re.ASCII).fullmatch
_prefix = re.compile(r"[A-Za-z]+[-_]|").match
_hit_id = re.compile(rf"(?:[A-Za-z]+[-_])?([0-9a-f]{{{ENTRY_DIGITS}}})[0-9a-f]{{16}}").fullmatch


def usable(value: object) -> str:
    return value if type(value) is str and _needs_no_escaping(value) else ""


def pattern(name: str) -> re.Pattern[bytes]:
    """Finds the JSON fields of this name, which may be a regular expression. Its group is the id."""
    return re.compile(rf'"(?:{name})"\s*:\s*"({_PLAIN_ID})"'.encode())


def cut(body: bytes) -> list[bytes]:
    return body.split(_SLOT_BYTES)


def cut_at(body: bytes, id: str, fields: re.Pattern[bytes]) -> list[bytes]:
    """The pieces of the body around each of these fields' values that is this id."""
    original = id.encode()
    pieces, position = [], 0
    for found in fields.finditer(body):
        if found[1] == original:
            pieces.append(body[position : found.start(1)])
            position = found.end(1)
    return [*pieces, body[position:]]


def fresh(original: str, entry: str = "") -> bytes:
    """A new id with the original's prefix, such as "chatcmpl-". It runs on every hit."""
    return _stem(original, entry or _random_digits().decode()) + _random_digits()


@lru_cache(maxsize=4096)
def _stem(original: str, entry: str) -> bytes:
    prefix = _prefix(original)
    return f"{prefix[0] if prefix else ''}{entry[:ENTRY_DIGITS]}".encode()


def _random_digits() -> bytes:
    return hexlify(generator.getrandbits(64).to_bytes(8))


def entry_prefix(response_id: str) -> str | None:
    """The start of the entry id that `fresh` put into this id, if it can be one of its making."""
    found = _hit_id(response_id.strip())
    return found[1] if found else None
