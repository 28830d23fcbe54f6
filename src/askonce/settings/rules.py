"""The part of a policy that decides what is reused and stored."""

from typing import Annotated

from msgspec import Meta

from askonce.settings.base import Count, Seconds, SecondsOrOff, Table


class Rules(Table, frozen=True):
    """All of these go into the key, so answers kept under other rules are not served."""

    ttl: Seconds = 3600
    jitter: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    """Each entry's life is shortened by up to this share."""
    stale_while_revalidate: SecondsOrOff = 0
    stale_if_error: SecondsOrOff = 0
    negative_ttl: Annotated[float, Meta(ge=0, le=3600)] = 0
    """Seconds to keep a deterministic 4xx refusal."""
    reuse_sampled: bool = False
    pool: Count = 1
    """Sampled requests rotate through this many different answers."""
    read_only_tools: tuple[str, ...] = ()
    allow_length_cut: bool = False
    allow_remote_media: bool = False
    allow_stored_responses: bool = False
    require_json: bool = False
    ignore_fields: tuple[str, ...] = ()
    """Dotted paths into the body, with `*` for every item: "user", "messages.*.name"."""
    ignore_headers: tuple[str, ...] = ()
    time_buckets: dict[str, Seconds] = {}
    """Fields that hold a time (Unix or ISO 8601), by dotted path, each with its bucket's width."""
