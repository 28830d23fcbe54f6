"""Whether the cache pays in time, and how large it must be at a given rate."""

from askonce.insight.replay.report import Latency, Sizing


def latency_ledger(
    lookup: float, miss_share: float, generation: float | None, uncached: float | None
) -> Latency:
    """In seconds: `generation` is the mean wait of those who wait for the model, `uncached` that of all."""
    hit_share = 1 - miss_share
    mean = None if generation is None else lookup + miss_share * generation
    pays = None if mean is None or uncached is None else mean < uncached
    return Latency(
        lookup_ms=round(lookup * 1000, 3),
        miss_share=round(miss_share, 6),
        generation_ms=_milliseconds(generation),
        mean_ms=_milliseconds(mean),
        mean_without_cache_ms=_milliseconds(uncached),
        break_even_generation_ms=_milliseconds(lookup / hit_share if hit_share else None),
        pays=pays if hit_share else False,
    )


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


def size_for(
    rate: float,
    *,
    call_share: float,
    entry_seconds: float,
    entry_bytes: float,
    tokens: float | None,
    generation: float | None,
    money: float | None,
) -> Sizing:
    """Little's law, with the log's hit rate. `entry_seconds`, `tokens` and `money` are means per request."""
    entries = rate * entry_seconds
    return Sizing(
        requests_per_second=rate,
        model_requests_per_second=round(rate * call_share, 4),
        model_tokens_per_second=None if tokens is None else round(rate * tokens, 2),
        concurrent_model_calls=None if generation is None else round(rate * call_share * generation, 2),
        entries=round(entries),
        bytes=round(entries * entry_bytes),
        money_saved_per_day=None if money is None else round(rate * 86400 * money, 4),
    )
