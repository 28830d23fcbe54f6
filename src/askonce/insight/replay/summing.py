"""From a finished pass to its report."""

from askonce.core.outcome import Result
from askonce.insight.replay.caveats import caveats
from askonce.insight.replay.payoff import latency_ledger, size_for
from askonce.insight.replay.report import (
    CapacityPoint,
    Latency,
    Prefix,
    Report,
    Sizing,
    Storage,
    Tier,
    TtlPoint,
)
from askonce.insight.replay.running import Pass
from askonce.insight.replay.tally import PriceOf
from askonce.runtime.blocking import run
from askonce.settings.base import MEGABYTE
from askonce.settings.prices import Price


def report_of(played: Pass, name: str) -> Report:
    tally, settings, store, curves = played.tally, played.settings, played.stage.store, played.curves

    def price_of(model: str) -> Price | None:
        return settings.prices.get(model, played.assumed.price)

    def percent(count: int) -> float:
        return round(100 * count / tally.rows, 4)

    accounts = ("exact",) if settings.semantic.mode == "off" else ("exact", "semantic")
    total = tally.tier(accounts, price_of)
    entry_bytes = round(store.added_bytes / max(store.added, 1))
    span = played.clock.span if played.clock.logged or played.assumed.rate else None
    by_ttl = curves.hits_by_ttl(max(span, settings.defaults.ttl)) if span and curves.distinct else {}
    by_capacity = curves.hits_by_capacity() if curves.distinct else {}
    spent = [tokens for key, tokens in tally.tokens.items() if key[0] == "spent"]
    prefix = Prefix(sum(t.prompt_where_cached_is_known for t in spent), sum(t.cached for t in spent))
    limit, evictions = int(settings.store.disk_mb * MEGABYTE), run(store.fill()).evictions
    return Report(
        log=name,
        rows=tally.rows,
        skipped_lines=played.skipped,
        span_seconds=span,
        ttl_seconds=settings.defaults.ttl,
        hit_rate_percent=total.hit_rate_percent,
        results=tally.results(),
        total=total,
        tiers={account: tally.tier((account,), price_of) for account in accounts},
        tokens_estimated=bool(played.stage.script.estimated),
        semantic_errors=played.semantic.referee.errors() if played.semantic else None,
        prefix=prefix if prefix.prompt_tokens else None,
        bypass_reasons=tally.reasons(Result.BYPASS),
        miss_reasons=tally.reasons(Result.MISS),
        unstored_reasons=tally.unstored(),
        hit_rate_by_ttl=[TtlPoint(ttl, percent(hits)) for ttl, hits in by_ttl.items()],
        hit_rate_by_capacity=[
            CapacityPoint(n, n * entry_bytes, percent(hits)) for n, hits in by_capacity.items()
        ],
        storage=Storage(played.peak_entries, played.peak_bytes, entry_bytes, limit, evictions),
        latency=_latency(played, total),
        sizing=_sizing(played, total, price_of),
        notes=list(caveats(played, total, span)),
    )


def _generation(played: Pass) -> tuple[float | None, float | None]:
    """The mean wait of requests that wait for the model, and the mean of all without a cache."""
    tally, given = played.tally, played.assumed.generation_seconds
    if given is not None or not tally.timed_rows:
        return given, given
    uncached = tally.logged_seconds / tally.timed_rows
    return tally.waited_seconds / tally.timed_waits if tally.timed_waits else uncached, uncached


def _latency(played: Pass, total: Tier) -> Latency:
    tally, lookup = played.tally, played.assumed.lookup_seconds
    waiting = tally.rows - total.hits + tally.results().get(Result.SHARED, 0)
    lookup = played.lookup_seconds / tally.rows if lookup is None else lookup
    return latency_ledger(lookup, waiting / tally.rows, *_generation(played))


def _sizing(played: Pass, total: Tier, price_of: PriceOf) -> Sizing | None:
    tally, store, rate = played.tally, played.stage.store, played.assumed.rate
    if rate is None:
        return None
    spent = tally.tier(("spent",), price_of)
    prompt, completion = spent.prompt_tokens_saved, spent.completion_tokens_saved
    # An embeddings request stores an entry for each of its inputs.
    entries_per_fill = store.added / max(played.fills, 1)
    logged = tally.call_seconds / tally.timed_calls if tally.timed_calls else None
    return size_for(
        rate,
        call_share=tally.calls / tally.rows,
        entry_seconds=played.entry_seconds * entries_per_fill / tally.rows,
        entry_bytes=store.added_bytes / max(store.added, 1),
        tokens=None if prompt is None or completion is None else (prompt + completion) / tally.rows,
        generation=logged if played.assumed.generation_seconds is None else played.assumed.generation_seconds,
        money=None if total.money_saved is None else total.money_saved / tally.rows,
    )
