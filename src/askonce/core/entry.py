"""A stored answer: its format, how long it lives, and whether it is fresh enough for a request."""

import math

import msgspec
from msgspec import Struct

from askonce.core.errors import StoreError
from askonce.core.outcome import NO_USAGE, Reason, Usage

FORMAT_VERSION = 1


class Provenance(Struct, frozen=True, array_like=True, gc=False):
    """Where an answer came from, for `explain`, feedback and export. No decision about reuse reads it."""

    api: str = ""
    model: str = ""
    policy: str = ""
    service: str = ""
    tenant: str = ""
    credential: str = ""
    """The fingerprint, never the credential."""
    content: str = ""
    """The digest of all the request's identity except service, credential and operator's labels."""
    usage: Usage = NO_USAGE
    seconds: float = 0.0
    """How long the computation took."""


class EntryMeta(Struct, frozen=True, array_like=True, gc=False):
    """All that decides whether an entry may still be served."""

    key: str
    started: float
    fresh_until: float
    keep_until: float
    """The end of the longest stale window; after it the entry is erased."""
    epoch: str
    stamp: int
    """The value of the ledger's counter before the computation began."""
    marker_limits: dict[str, int]
    """The highest value of each marker that the entry survives."""
    depends: tuple[str, ...] = ()
    provenance: Provenance = Provenance()

    @property
    def owner(self) -> str:
        """Whose storage quota the entry counts against."""
        return self.provenance.tenant or self.provenance.credential


class Entry(Struct, frozen=True, gc=False):
    meta: EntryMeta
    payload: bytes


encode_meta = msgspec.msgpack.Encoder().encode
_decode_meta = msgspec.msgpack.Decoder(EntryMeta).decode


def decode_meta(data: bytes) -> EntryMeta:
    try:
        return _decode_meta(data)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
        raise StoreError(f"an entry is corrupt: {error}") from error


CLOCK_SKEW = 2.0
"""An entry from further in the future than this has an unknown age."""


class Lifetime(Struct, frozen=True, gc=False):
    ttl: float
    jitter: float = 0.0
    stale_while_revalidate: float = 0.0
    stale_if_error: float = 0.0

    @property
    def longest(self) -> float:
        return self.ttl + max(self.stale_while_revalidate, self.stale_if_error)


def deadlines(lifetime: Lifetime, started: float, cap: float | None, chance: float) -> tuple[float, float]:
    """When the entry stops being fresh, and when its last stale window closes.

    `chance` is a random number from 0 to 1 for the jitter, which only ever shortens the entry's life.
    """
    ttl = lifetime.ttl if cap is None else min(lifetime.ttl, cap)
    fresh = started + ttl * (1 - lifetime.jitter * chance)
    return fresh, fresh + lifetime.longest - lifetime.ttl


def fresh_until(meta: EntryMeta, ttl: float) -> float:
    """The TTL in force counts too, because it may have been lowered since the entry was stored."""
    return min(meta.fresh_until, meta.started + ttl)


def age_of(meta: EntryMeta, now: float) -> float:
    """Another machine's clock may be a little ahead, which must not show as a negative age."""
    return now - meta.started if now > meta.started else 0.0


def too_old(
    meta: EntryMeta, now: float, grace: float, max_age: float | None, ttl: float = math.inf
) -> Reason | None:
    """Why the entry's age rules it out, given that it may be stale by `grace` seconds."""
    age = now - meta.started
    if now >= meta.fresh_until + grace or age >= ttl + grace or now >= meta.keep_until or age < -CLOCK_SKEW:
        return Reason.EXPIRED
    if max_age is not None and age > max_age:
        return Reason.MAX_AGE
    return None
