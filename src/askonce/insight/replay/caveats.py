"""What a reader must know to judge a replay's figures."""

from collections.abc import Iterator

from askonce.core.outcome import Reason, Result
from askonce.insight.logs.answers import BYTES_PER_TOKEN
from askonce.insight.replay.report import Tier
from askonce.insight.replay.running import Pass
from askonce.insight.units import duration


def caveats(played: Pass, total: Tier, span: float | None) -> Iterator[str]:
    yield from _about_the_traffic(played)
    if span is None:
        yield (
            "The log has no times, so nothing expires and the hit rate is an upper limit; "
            "--rate spreads the rows over time."
        )
    elif span < played.settings.defaults.ttl:
        yield f"The log spans {duration(span)}, less than the TTL, so it shows a cache that is still filling."
    if played.sorted:
        yield "The rows were not in the order of their times, and were sorted."
    if played.skipped:
        yield f"Lines that could not be read and were skipped: {played.skipped:,}."
    yield from _about_the_estimates(played, total)


def _about_the_traffic(played: Pass) -> Iterator[str]:
    tally = played.tally
    if sampled := tally.reasons(Result.BYPASS).get(Reason.SAMPLED):
        yield f"{sampled:,} requests ask for a fresh sample; --reuse-sampled shows what reuse would save."
    if (unvouched := tally.reasons(Result.MISS).get(Reason.CREDENTIAL, 0)) > tally.rows / 100:
        window = duration(played.settings.store.credential_seconds)
        yield (
            f"{unvouched:,} requests missed because the upstream had not accepted their credential "
            f"within the last {window} (store.credential_seconds)."
        )


def _about_the_estimates(played: Pass, total: Tier) -> Iterator[str]:
    script = played.stage.script
    if script.estimated:
        yield f"Where the log has no token counts, they are estimated at {BYTES_PER_TOKEN} bytes each."
    if script.unanswered:
        yield (
            f"{script.unanswered:,} calls have no logged answer. They count as complete; their output "
            "tokens and their answers' size are left out, and the semantic tier learns nothing from them."
        )
    if total.unpriced_hits:
        yield (
            f"{total.unpriced_hits:,} hits are left out of the money, for want of a price "
            "(--price, or [prices] in the settings) or of token counts."
        )
    if played.semantic is not None:
        yield (
            "Semantic hits are judged by comparing words and facts with the logged answer, which can take "
            "a rewording for a wrong answer or miss a subtle one: read the lines that are named."
        )
    if played.curves.scale > 1:
        yield f"The curves are estimated from one distinct request in {played.curves.scale}."
    if played.assumed.lookup_seconds is None:
        yield "The lookup time is this replay's own, without a network hop; --lookup-ms sets a measured one."
