"""The `[observe]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from askonce.settings.base import Share, Table


class ObserveSettings(Table, frozen=True):
    metrics: bool = True
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_requests: bool = False
    """One line for each request, with its outcome."""
    otel_endpoint: Annotated[str, Meta(pattern=r"^https?://\S+$")] | None = None
    """An OTLP/HTTP collector, such as http://localhost:4318, that gets a span for each request."""
    otel_share: Share = 1.0
    """The share of requests to trace, of those whose caller has not decided it."""
