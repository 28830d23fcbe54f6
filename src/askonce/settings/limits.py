"""The `[limits]` table."""

from typing import Annotated

from msgspec import Meta

from askonce.settings.base import Count, Megabytes, Seconds, Table


class Limits(Table, frozen=True):
    request_mb: Megabytes = 64
    answer_mb: Megabytes = 64
    """A larger answer is passed on, but neither stored nor shared."""
    concurrency: Count | None = None
    """Upstream calls at once, divided among the gateway's workers."""
    queue: Annotated[int, Meta(ge=0)] = 1000
    queue_seconds: Seconds = 30
    calls_per_minute: Count | None = None
    """Upstream calls of each tenant, across the fleet."""
    tenants_calls_per_minute: dict[str, Count] = {}
