"""The `[prices]` table, keyed by the model's name as requests spell it."""

from typing import Annotated

from msgspec import Meta

from askonce.core.outcome import Usage
from askonce.settings.base import Table

PerMillion = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Table, frozen=True):
    """Money per million tokens, in whichever currency the whole table uses."""

    input: PerMillion
    output: PerMillion
    """0 for an embedding model."""
    cached: PerMillion | None = None
    """For prompt tokens that the upstream's prefix cache supplied; without it they cost `input`."""


def cost(usage: Usage, price: Price | None) -> float | None:
    """None if the price, or a token count that it charges for, is unknown."""
    if price is None or usage.prompt is None or (usage.completion is None and price.output):
        return None
    cached = min(usage.cached or 0, usage.prompt)
    cached_price = price.input if price.cached is None else price.cached
    prompt = (usage.prompt - cached) * price.input + cached * cached_price
    return (prompt + (usage.completion or 0) * price.output) / 1e6
