"""Response ids: every hit gets its own, since loggers drop repeated ones."""

import os
import random
import re

SLOT = f"id-{os.urandom(16).hex()}"
"""Stands where the id goes while a body is encoded. Random, so that no answer holds it."""

_SLOT_BYTES = SLOT.encode()
_needs_no_escaping = re.compile(r"[\w.:/+=@-]+", re.ASCII).fullmatch
_prefix = re.compile(r"[A-Za-z]+[-_]|").match
# Apart from the application's generator, which may be seeded.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def usable(value: object) -> str:
    return value if type(value) is str and _needs_no_escaping(value) else ""


def cut(body: bytes) -> list[bytes]:
    return body.split(_SLOT_BYTES)


def fresh(original: str) -> bytes:
    prefix = _prefix(original)
    return b"%b%032x" % (prefix[0].encode() if prefix else b"", _random.getrandbits(128))
