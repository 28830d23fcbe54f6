"""Served against wrong, for several error budgets and fixed thresholds."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from askonce.insight.audits.verdicts import estimate
from askonce.insight.calibration.cases import LabelledPair, Sample
from askonce.insight.calibration.rehearsal import Hits, Rehearsal
from askonce.insight.calibration.thresholds import THRESHOLDS, hits_by_threshold
from askonce.semantic.encoders.interface import Encoder
from askonce.semantic.guards.verdict import objection
from askonce.settings.semantic import SemanticSettings

_BUDGETS = (0.005, 0.01, 0.02, 0.05)
_ONE_SIDED_95 = 1.645


class Result(Struct, frozen=True):
    setting: float
    asked: int
    served: int
    wrong: int

    @property
    def wrong_share(self) -> float:
        return self.wrong / max(self.served, 1)

    @property
    def wrong_at_most(self) -> float:
        return estimate(self.wrong, self.served, _ONE_SIDED_95).high


class Calibration(Struct, frozen=True):
    encoder: str
    budget: float
    budgets: list[Result]
    thresholds: list[Result]
    pairs_by_threshold: list[Result]
    pairs_with_guards: list[Result]
    notes: list[str]


def measure(
    sample: Sample, settings: SemanticSettings, show: Callable[[float], None]
) -> tuple[Calibration, list[LabelledPair]]:
    """Also returns the pairs learned under the configured budget. `show` hears the share that is done."""
    budgets, notes = sorted({*_BUDGETS, settings.error_budget}), list(sample.notes)
    labels = [case.label for case in sample.cases if case.label is not None]
    steps = len(sample.cases) * (len(budgets) + (not labels))
    done = iter(range(steps))
    rehearsal = Rehearsal(settings, sample.cases, lambda: show(next(done) / steps))
    if not labels:
        labels = rehearsal.judge()
        notes.append(
            "The file has no labels, so wrong means that the tier's own judge put the two logged answers in "
            "different groups. It can miss a difference, and can take two wordings of one answer for two "
            "answers. An intent column, or a judge model in the settings, gives firmer figures."
        )

    def result(setting: float, hits: Hits) -> Result:
        return _result(setting, len(labels), (labels[case] == labels[got] for case, got in hits.items()))

    runs = {budget: rehearsal.serve(budget) for budget in budgets}
    if not runs[settings.error_budget][0]:
        notes.append(
            "Nothing was served under your budget. The tier reuses only answers that several questions have "
            "had, and needs some hundreds of outcomes before it can vouch for 1%."
        )
    if rehearsal.judge_calls:
        notes.append(f"The judge model was called {rehearsal.judge_calls:,} times.")
    calibration = Calibration(
        settings.encoder,
        settings.error_budget,
        [result(budget, hits) for budget, (hits, _) in runs.items()],
        list(map(result, THRESHOLDS, hits_by_threshold(sample.cases, rehearsal.encoder))),
        *_on_pairs(sample.pairs, rehearsal.encoder),
        notes,
    )
    return calibration, runs[settings.error_budget][1]


def _on_pairs(pairs: Sequence[LabelledPair], encoder: Encoder) -> tuple[list[Result], list[Result]]:
    """Each pair alone, the first question stored and the second asked: without the guards, and with them."""
    if not pairs:
        return [], []
    firsts, seconds, _ = zip(*pairs, strict=True)
    scored = list(zip((encoder.encode(firsts) * encoder.encode(seconds)).sum(axis=1), pairs, strict=True))
    guarded = [
        (cosine, pair)
        for cosine, pair in scored
        if encoder.readable(pair.first)
        and encoder.readable(pair.second)
        and not objection(pair.second, [pair.first])
    ]
    plain, with_guards = (
        [_result(at, len(pairs), (pair.same for cosine, pair in rows if cosine >= at)) for at in THRESHOLDS]
        for rows in (scored, guarded)
    )
    return plain, with_guards


def _result(setting: float, asked: int, served_rightly: Iterable[bool]) -> Result:
    outcomes = list(served_rightly)
    return Result(setting, asked, len(outcomes), outcomes.count(False))
