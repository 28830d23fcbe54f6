"""The whole answer of `GET stats`."""

from typing import Any

from msgspec import Struct

from askonce.insight.audits.verdicts import Estimate
from askonce.insight.metrics.stats import Traffic


class LineReport(Struct):
    crossed: bool
    why: str | None
    changed_at: float | None
    limit: float
    found: Estimate


class ConfigReport(Struct):
    """Of the worker that answered."""

    file: str | None = None
    error: str | None = None
    """Why the file's present content was refused."""
    needs_restart: list[str] = []


class Stats(Traffic, kw_only=True):
    now: float
    gateways: int
    audit_rate: float
    audits: dict[str, int]
    red_lines: dict[str, LineReport]
    config: ConfigReport
    semantic: Any
    """The tier's summary; None while it is off."""
    prefix: Any
    """Each service's replicas and findings."""
