"""What the tier has learned, as operators see it."""

from collections.abc import Callable

from msgspec import Struct

from askonce.semantic.archive.archive import Archive
from askonce.semantic.bound import trials_needed
from askonce.semantic.evidence import Evidence, Trial
from askonce.semantic.tuning import TUNING
from askonce.settings.semantic import SemanticMode, SemanticSettings


class Standing(Struct, frozen=True):
    """The evidence for one service, model, policy and kind of question, over all processes."""

    service: str
    model: str
    policy: str
    kind: str
    state: str
    """`learning`, `serving` or `stopped`. In shadow mode, `ready` stands for `serving`."""
    explanation: str
    budget: float
    error_bound: float | None
    """The upper limit on the wrong share among served answers; None while none may be served."""
    confidence: float
    stopped_at: float | None
    audit_rate: float
    lookups: int
    served: int
    audits: int
    """The random share of would-be hits that was checked instead: in shadow mode, all of them."""
    audits_wrong: int
    trials: int
    """The misses and audits that had an offer and count in the bound, since the last stop."""
    recent_audits: int
    """The audits among the latest trials."""
    recent_audits_wrong: int
    reported_wrong: int


class TierSummary(Struct, frozen=True):
    """Apart from `evidence`, the figures are this process's own."""

    mode: SemanticMode
    evidence: list[Standing]
    waiting: int
    dropped: int
    """Answers that went unlearned because learning was too far behind."""
    failures: int
    judge_calls: int
    judge_failures: int


class Pair(Struct, frozen=True):
    """A question with the model's answer, beside the stored one that was or would have been offered."""

    id: int
    model: str
    policy: str
    question: str
    answer: str
    offered_question: str
    offered_answer: str
    entry: str
    """The entry that holds the offered answer."""
    wrong: bool
    marked: bool
    """A person gave the verdict."""


def standing_of(evidence: Evidence, settings: SemanticSettings) -> Standing:
    audits, shadow = [trial for trial in evidence.recent if trial.audit], settings.mode == "shadow"
    return Standing(
        service=evidence.service,
        model=evidence.model,
        policy=evidence.policy,
        kind=evidence.kind,
        state="ready" if shadow and evidence.state == "serving" else evidence.state,
        explanation=_explanation(evidence),
        budget=evidence.budget,
        error_bound=evidence.error_bound,
        confidence=TUNING.confidence,
        stopped_at=evidence.stopped_at,
        audit_rate=1.0 if shadow or evidence.suspicion else settings.audit_rate,
        lookups=evidence.lookups,
        served=evidence.served,
        audits=evidence.audits,
        audits_wrong=evidence.audits_wrong,
        trials=evidence.trials,
        recent_audits=len(audits),
        recent_audits_wrong=sum(trial.wrong for trial in audits),
        reported_wrong=evidence.reported_wrong,
    )


def _explanation(evidence: Evidence) -> str:
    if (bound := evidence.error_bound) is not None:
        return f"With {TUNING.confidence:.0%} confidence, at most {bound:.2%} of its hits are wrong."
    wrong = sum(counts[1] for period in evidence.periods for counts in period)
    cause = "It stopped because audits failed, and is learning anew. " if evidence.stopped_at else ""
    return (
        f"{cause}{wrong:,} of {evidence.trials:,} trials were wrong. It needs about "
        f"{trials_needed(evidence.periods, evidence.budget):,} more right ones before it serves."
    )


def pairs_of(archive: Archive, evidence: Evidence, wanted: Callable[[Trial], bool]) -> list[Pair]:
    """Of the latest trials, the newest first. A pair is gone as soon as either of its records is."""
    trials = [trial for trial in evidence.recent[::-1] if trial.id > 0 and wanted(trial)]
    ids = [id for trial in trials for id in (trial.id, trial.offered)]
    records = {record.id: record for record in archive.records(ids)}
    return [
        Pair(
            trial.id,
            evidence.model,
            evidence.policy,
            fresh.question,
            fresh.answer,
            offered.question,
            offered.answer,
            offered.key,
            trial.wrong,
            trial.marked,
        )
        for trial in trials
        if (fresh := records.get(trial.id)) and (offered := records.get(trial.offered))
    ]
