"""What the tier has learned, as operators see it."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from askonce.semantic.archive.base import BATCH, Archive
from askonce.semantic.learning.evidence import UNRULED, Evidence
from askonce.semantic.learning.rule import Rule, State
from askonce.semantic.lookup import Audit
from askonce.settings.semantic import SemanticMode, SemanticSettings


class Standing(Struct, frozen=True):
    """The evidence for one service, model, policy and kind of question, over all processes."""

    service: str
    model: str
    policy: str
    kind: str
    state: State
    budget: float
    error_bound: float | None
    """The cautious estimate of the wrong share among served answers; None while none may be served."""
    audit_rate: float
    lookups: int
    served: int
    audits: int
    """The random share of would-be hits that was checked instead: in shadow mode, all of them."""
    trials: int
    """Recent misses and audits with a known outcome. The remaining figures are of this window too."""
    recent_audits: int
    recent_audits_wrong: int
    reported_wrong: int


class Summary(Struct, frozen=True):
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
    wrong: bool
    marked: bool
    """A person gave the verdict."""


def standing_of(rule: Rule, settings: SemanticSettings) -> Standing:
    evidence, budget = rule.evidence, rule.evidence.budget
    audited, limit = evidence.trials["audit"] == Audit.SAMPLE, rule.limit(budget)
    return Standing(
        **evidence.label,
        state=rule.state(budget),
        budget=budget,
        error_bound=float(rule.ladder.bounds[rule.ladder.risks == limit].min()) if limit else None,
        audit_rate=1.0 if settings.mode == "shadow" else rule.audit_rate(settings.audit_rate),
        lookups=evidence.counts.get("lookups", 0),
        served=evidence.counts.get("served", 0),
        audits=evidence.counts.get("audits", 0),
        trials=len(audited),
        recent_audits=int(audited.sum()),
        recent_audits_wrong=int(evidence.wrong[audited].sum()),
        reported_wrong=rule.reported,
    )


def pairs_of(archive: Archive, domains: Iterable[Evidence], limit: int, audits_only: bool) -> list[Pair]:
    """The newest first. A pair is gone as soon as either of its records is."""
    pairs: list[Pair] = []
    for evidence in domains:
        trials, wrong = evidence.trials, evidence.wrong
        chosen = np.flatnonzero((trials["audit"] != Audit.NONE) | (not audits_only))[::-1][:limit]
        for start in range(0, len(chosen), BATCH):
            places = chosen[start : start + BATCH]
            ids = trials[["record", "offered"]][places].tolist()
            details = {
                record.id: record.detail for record in archive.records([id for two in ids for id in two])
            }
            pairs += [
                Pair(
                    new,
                    evidence.label["model"],
                    evidence.label["policy"],
                    details[new].question,
                    details[new].answer,
                    details[offered].question,
                    details[offered].answer,
                    bool(wrong[place]),
                    bool(trials["ruling"][place] != UNRULED),
                )
                for place, (new, offered) in zip(places, ids, strict=True)
                if new in details and offered in details
            ]
    return sorted(pairs, key=lambda pair: -pair.id)[:limit]
