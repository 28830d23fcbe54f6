"""Entries as bytes, with a checksum: a store that hands back damaged bytes must make a miss."""

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from askonce.core.entry import Entry, Head, decode_head, encode_head
from askonce.core.errors import StoreError

_CHECKSUM_BYTES = 8


def _checksum(head: bytes, payload: bytes) -> bytes:
    return xxh3_64_digest(head, xxh3_64_intdigest(payload))


def seal(entry: Entry) -> bytes:
    """The head as stored beside the payload."""
    head = encode_head(entry.head)
    return _checksum(head, entry.payload) + head


def unseal(key: str, sealed: bytes, payload: bytes) -> Entry | None:
    """None for an entry that is damaged or filed under another key; the next fill replaces it."""
    if sealed[:_CHECKSUM_BYTES] != _checksum(sealed[_CHECKSUM_BYTES:], payload):
        return None
    head = peek(sealed)
    return Entry(head, payload) if head is not None and head.key == key else None


def peek(sealed: bytes) -> Head | None:
    """The head alone and unchecked, which is enough to decide on erasing."""
    try:
        return decode_head(sealed[_CHECKSUM_BYTES:])
    except StoreError:
        return None
