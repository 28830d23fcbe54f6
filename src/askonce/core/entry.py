"""A stored answer, and the format it is stored in."""

import msgspec
from msgspec import Struct

from askonce.core.errors import StoreError
from askonce.core.outcome import NO_USAGE, Usage

FORMAT_VERSION = 1


class About(Struct, frozen=True, array_like=True, gc=False):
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


class Head(Struct, frozen=True, array_like=True, gc=False):
    """All that decides whether an entry may still be served."""

    key: str
    started: float
    fresh_until: float
    keep_until: float
    """The end of the longest stale window; after it the entry is erased."""
    epoch: str
    stamp: int
    """The ledger's counter before the computation began."""
    guards: dict[str, int]
    """The highest value of each marker that the entry survives."""
    depends: tuple[str, ...] = ()
    about: About = About()

    @property
    def owner(self) -> str:
        """Whose storage quota the entry counts against."""
        return self.about.tenant or self.about.credential


class Entry(Struct, frozen=True, gc=False):
    head: Head
    payload: bytes


encode_head = msgspec.msgpack.Encoder().encode
_decode_head = msgspec.msgpack.Decoder(Head).decode


def decode_head(data: bytes) -> Head:
    try:
        return _decode_head(data)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
        raise StoreError(f"an entry is corrupt: {error}") from error
