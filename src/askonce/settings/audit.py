"""The `[audit]` table."""

from typing import Annotated

from msgspec import Meta

from askonce.settings.base import Count, Seconds, Share, Table


class AuditSettings(Table, frozen=True):
    rate: Share = 0.0
    """The share of exact hits that are recomputed. It spends the caller's key, so it is off unless set."""
    calls_per_day: Count = 1000
    tokens_per_day: Count = 1_000_000
    money_per_day: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """With this cap, answers whose cost is unknown are not audited."""
    window_seconds: Seconds = 21600
    """The stale share is that of the audits of the last one to two such periods."""
    stale_line: Share = 0.05
    """Nothing is served once the stale share is surely above this. 1 turns the line off."""
    wrong_line: Share = 0.05
    """The same for wrong semantic hits, and never below twice the error budget."""
    reask_seconds: Seconds = 30
