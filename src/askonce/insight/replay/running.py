"""One pass of a log through the stage."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from askonce.core.outcome import Outcome, Reason, Result, Usage
from askonce.exchange.plan import Plan
from askonce.insight.logs.reader import Log
from askonce.insight.logs.rows import Row
from askonce.insight.logs.source import LogError
from askonce.insight.replay.curves import Curves
from askonce.insight.replay.order import LogClock, OutOfOrder, in_time_order
from askonce.insight.replay.semantic import SemanticTrial
from askonce.insight.replay.stage import Stage, rehearsed
from askonce.insight.replay.tally import Tally
from askonce.runtime.blocking import run
from askonce.settings.model import Settings
from askonce.settings.prices import Price

_ROWS_PER_REPORT = 256
_FORCED = frozenset({Reason.CREDENTIAL, Reason.INVALIDATED, Reason.NO_CACHE, Reason.MAX_AGE, Reason.FORM})


@dataclass(frozen=True)
class Assumptions:
    """What the operator knows and the log does not say."""

    rate: float | None = None
    generation_seconds: float | None = None
    lookup_seconds: float | None = None
    price: Price | None = None
    """Of models that `[prices]` does not name."""


@dataclass
class Pass:
    settings: Settings
    assumed: Assumptions = field(default_factory=Assumptions)
    shortcut: bool = True

    def __post_init__(self) -> None:
        settings = self.settings = rehearsed(self.settings)
        shortest = min(policy.ttl for policy in (settings.defaults, *settings.policies.values()))
        self.clock = LogClock(min(60.0, shortest / 50), self.assumed.rate)
        self.stage = Stage(settings, self.clock, self.shortcut and settings.semantic.mode == "off")
        self.tally = Tally()
        self.curves = Curves(settings.defaults.ttl, settings.defaults.jitter)
        self.peak_entries = self.peak_bytes = self.skipped = self.fills = 0
        self.entry_seconds = self.lookup_seconds = 0.0
        self.sorted = False
        self.semantic = None if settings.semantic.mode == "off" else SemanticTrial(self.stage)

    def play(self, rows: Iterable[Row], progress: Callable[[int], None]) -> None:
        clock, stage, tally, timer = self.clock, self.stage, self.tally, time.perf_counter
        tidy_at = 0.0
        for row in rows:
            clock.advance(row)
            now = clock.time
            if now >= tidy_at:
                self._note_peak()
                run(stage.store.tidy())
                tidy_at = now + 1
            began = timer()
            outcome, plan = stage.play(row)
            self.lookup_seconds += timer() - began
            tally.add(outcome, row, now if clock.logged or self.assumed.rate else None)
            if plan is not None and plan.asks:
                self._follow(outcome, plan, now)
            if self.semantic is not None:
                self.semantic.see(outcome, row)
            if not tally.rows % _ROWS_PER_REPORT:
                progress(tally.rows)
        self._note_peak()

    def _follow(self, outcome: Outcome, plan: Plan, now: float) -> None:
        stage, policy, missed = self.stage, plan.policy, outcome.result is Result.MISS
        if not plan.batch:
            key = stage.turn.ask.key if outcome.result is Result.SEMANTIC and stage.turn else outcome.entry
        else:
            key = "".join(ask.key[:12] for ask in plan.asks)
        self.curves.see(key, now, policy.ttl, outcome.stored or not missed, outcome.reason in _FORCED)
        if outcome.stored:
            life = plan.asks[0].life
            self.fills += 1
            self.entry_seconds += life.longest - life.ttl * life.jitter / 2
        if stage.script.spared:
            self.tally.count("exact", outcome, Usage(stage.script.spared), requests=0)
            stage.script.spared = 0
        while stage.background:
            self.tally.spend(stage.background.pop())

    def _note_peak(self) -> None:
        store = self.stage.store
        if store.bytes > self.peak_bytes:
            self.peak_entries, self.peak_bytes = store.entries, store.bytes


def play_log(
    log: Log, settings: Settings, assumed: Assumptions, progress: Callable[[int], None] = lambda rows: None
) -> Pass:
    """A log that turns out not to be in order is sorted and played again."""
    with _fewer_collections():
        try:
            return _play(Pass(settings, assumed), log, log, progress)
        except OutOfOrder as disorder:
            if not log.path.is_file():
                cause = "the rows are not in the order of their times; give a file, which can be sorted"
                raise LogError(f"{log.path}, line {disorder.line}: {cause}") from None
        played = _play(Pass(settings, assumed), log, in_time_order(log), progress)
        played.sorted = True
        return played


def _play(played: Pass, log: Log, rows: Iterable[Row], progress: Callable[[int], None]) -> Pass:
    try:
        played.play(rows, progress)
    finally:
        if played.semantic is not None:
            played.semantic.close()
    played.skipped = log.skipped
    return played


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Each collection walks the memos and the cache, which hold no garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
