"""Turning outcomes into counts.

A request only appends its outcome to a list. The list is counted in bulk, mostly by loops that run in C.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from operator import attrgetter

from askonce.core.outcome import HIT, Outcome, Reason, Result, Usage
from askonce.monitoring.metrics import catalog as names
from askonce.monitoring.metrics.paths import path_label
from askonce.monitoring.metrics.tally import NET_SIGNS, SERVED, STORED, Histogram, Period, Tally
from askonce.monitoring.prices import Prices, load_built_in, price_among
from askonce.proxy.context import RequestContext
from askonce.runtime.base import Runtime
from askonce.settings.monitoring import cost

MOST_MODELS = 50
MOST_PATHS = 50
OTHER = "other"
RECENT_SECONDS = 60

_BATCH = 1024
_ACCOUNTS = {"request": ["spent"], "refresh": ["spent", "refresh"], "audit": ["audit"]}
"""The accounts that pay for a call with each purpose."""
_looks_like_model = re.compile(r"[\w.:/@+-]{1,100}", re.ASCII).fullmatch
_LABELS = ("api", "model", "policy", "service", "status")
_kind_of_hit, _usage = attrgetter(*_LABELS, "usage"), attrgetter("usage")
_kind = attrgetter(*_LABELS, "result", "reason", "called", "stored", "unstored", "background")
_seconds, _age, _waited = attrgetter("seconds"), attrgetter("age"), attrgetter("waited")
_write_seconds = attrgetter("write_seconds")

_Usages = list[tuple[Usage, int]]
"""Each usage, and how many requests had it."""


class OutcomeCounter:
    """Counts one worker's outcomes. It is not safe to use from several threads."""

    def __init__(self, prices: Prices, now: Callable[[], float]) -> None:
        self.prices = prices
        self.tally = Tally(now())
        self._now = now
        self._hits: list[Outcome] = []
        self._others: list[Outcome] = []
        self._models: set[str] = set()
        self._unpriced: defaultdict[tuple[str, str, str], Counter[Usage]] = defaultdict(Counter)
        """Answers that are not in the tally yet, by account, model and service."""
        self._built_in_loaded = False
        self._recent_calls: deque[tuple[float, Counter[tuple[str, str]]]] = deque()

    def observe(self, outcome: Outcome, context: RequestContext | None = None) -> None:
        if outcome.result is HIT:
            waiting = self._hits
        else:
            waiting = self._others
            if outcome.reason is Reason.PATH and context is not None:
                self._count_path(path_label(context.request.method, context.request.path))
        waiting.append(outcome)
        if len(waiting) >= _BATCH:
            self.count()

    def add_answer(self, account: str, model: str, service: str, usage: Usage) -> None:
        """Enter an answer's tokens and cost in an account, at the next `count`."""
        self._unpriced[account, model, service][usage] += 1

    async def catch_up(self, runtime: Runtime) -> None:
        """Like `count`, but also loads the built-in prices, in a thread, if an answer is waiting for them."""
        self.count()
        if self._unpriced:
            await runtime.offload(load_built_in)
            self._built_in_loaded = True
            self.count()

    def count(self) -> None:
        """Bring the tally up to date, except for answers whose price is not loaded yet."""
        hits, others, period = self._hits, self._others, Period()
        self._hits, self._others = [], []
        self._count_hits(hits, period)
        by_ending: dict[str, list[Outcome]] = {HIT: hits} if hits else {}
        by_kind: defaultdict[object, list[Outcome]] = defaultdict(list)
        for outcome in others:
            by_kind[_kind(outcome)].append(outcome)
        calls = Counter[tuple[str, str]]()
        for alike in by_kind.values():
            example, usages = alike[0], list(Counter(map(_usage, alike)).items())
            if not example.background:
                self._count_requests(example, usages, period)
                # An upstream that fails at once must not make misses look fast.
                failed = example.status >= 400 and example.result not in STORED
                by_ending.setdefault("error" if failed else example.result, []).extend(alike)
            elif example.reason is not Reason.AUDIT and not example.stored:
                self.tally.add(names.REFRESH_FAILURES, amount=len(alike))
            if example.called:
                self._count_calls(example, usages, calls)
        self._note_recent(calls)
        for ending, outcomes in by_ending.items():
            latency = self._time(names.LATENCY, map(_seconds, outcomes), ending)
            if ending in STORED:
                self._time(names.AGE, map(_age, outcomes))
                period.hits.absorb(latency)
            elif ending == Result.MISS:
                period.misses.absorb(latency)
        self._time(names.FLIGHT_WAIT, filter(None, map(_waited, others)))
        self._time(names.WRITE_BACK, (_write_seconds(outcome) for outcome in others if outcome.stored))
        for account, model, service in list(self._unpriced):
            if self._built_in_loaded or not self.prices.is_built_in(model):
                self._price(account, model, service, period)
        if period.requests or period.tokens_saved:
            self.tally.history.note(self._now(), period)

    def _time(self, name: str, values: Iterable[float], *labels: str) -> Histogram:
        histogram = Histogram.of(values)
        self.tally.observe(name, *labels, values=histogram)
        return histogram

    def _count_path(self, label: str) -> None:
        known = self.tally.values.get(names.PASSED_THROUGH, {})
        self.tally.add(names.PASSED_THROUGH, label if (label,) in known or len(known) < MOST_PATHS else OTHER)

    def _count_hits(self, hits: list[Outcome], period: Period) -> None:
        usages = defaultdict(list)
        for kind, times in Counter(map(_kind_of_hit, hits)).items():
            usages[kind[:-1]].append((kind[-1], times))
        for (api, model, policy, service, status), counted in usages.items():
            example = Outcome(HIT, None, api, model, policy, service, status=status)
            self._count_requests(example, counted, period)

    def _count_requests(self, example: Outcome, usages: _Usages, period: Period) -> None:
        """Count requests that ended like `example`."""
        requests = sum(times for _, times in usages)
        model = self._model_label(example.model, answered=example.status == 200)
        labels = example.result, example.reason or "", example.api, model, example.policy, example.service
        self.tally.add(names.REQUESTS, *labels, amount=requests)
        period.requests += requests
        if example.result in SERVED:
            period.served += requests
            if example.status == 200:
                self._add_answers("saved", example, usages)
        elif example.unstored is not None:
            self.tally.add(names.UNSTORED, example.unstored, amount=requests)

    def _count_calls(self, example: Outcome, usages: _Usages, recent: Counter[tuple[str, str]]) -> None:
        """Count the upstream calls of requests that ended like `example`."""
        if example.api == "judge":
            self._add_answers("judge", example, usages)
            return
        calls, audit = sum(times for _, times in usages), example.reason is Reason.AUDIT
        purpose = "request" if not example.background else "audit" if audit else "refresh"
        # A stale answer that follows a call was served because that call failed.
        status = 502 if example.result is Result.STALE else example.status
        self.tally.add(names.CALLS, example.service, purpose, f"{status // 100}xx", amount=calls)
        failed = status >= 500 or status == 429 or (status == 200 and example.unstored is Reason.ERROR)
        recent[example.service, "failed" if failed else "ok"] += calls
        if status == 200 and example.api:
            for account in _ACCOUNTS[purpose]:
                self._add_answers(account, example, usages)
            self._count_prefix(example.service, usages)

    def _add_answers(self, account: str, example: Outcome, usages: _Usages) -> None:
        self._unpriced[account, example.model, example.service].update(dict(usages))

    def _note_recent(self, calls: Counter[tuple[str, str]]) -> None:
        """Keep the gauge of the last minute's calls, from which a failing upstream is recognised."""
        now = self._now()
        if calls:
            self._recent_calls.append((now, calls))
            for labels, amount in calls.items():
                self.tally.add(names.RECENT_CALLS, *labels, amount=amount)
        while self._recent_calls and self._recent_calls[0][0] < now - RECENT_SECONDS:
            for labels, amount in self._recent_calls.popleft()[1].items():
                self.tally.add(names.RECENT_CALLS, *labels, amount=-amount)

    def _count_prefix(self, service: str, usages: _Usages) -> None:
        kinds: defaultdict[str, int] = defaultdict(int)
        for usage, times in usages:
            prompt = max(usage.prompt or 0, 0)
            if usage.cached is None:
                kinds["unknown"] += prompt * times
            else:
                reused = min(max(usage.cached, 0), prompt)
                kinds["reused"] += reused * times
                kinds["computed"] += (prompt - reused) * times
        for kind, amount in kinds.items():
            self.tally.add(names.PREFIX_TOKENS, service, kind, amount=amount)

    def _price(self, account: str, model: str, service: str, period: Period) -> None:
        tiers, label = self.prices.tiers(model, service), self._model_label(model, answered=True)
        known, prompt, completion, money = Counter[str](), 0, 0, 0.0
        for usage, times in self._unpriced.pop((account, model, service)).items():
            each = cost(usage, price_among(tiers, usage.prompt or 0))
            known["nothing" if usage.prompt is None else "tokens" if each is None else "cost"] += times
            prompt += max(usage.prompt or 0, 0) * times
            completion += max(usage.completion or 0, 0) * times
            money += max(each or 0, 0) * times
        for what, answers in known.items():
            self.tally.add(names.ANSWERS, account, what, amount=answers)
        for kind, tokens in (("prompt", prompt), ("completion", completion)):
            if tokens:
                self.tally.add(names.TOKENS, account, label, kind, amount=tokens)
        if known["cost"]:
            self.tally.add(names.MONEY, account, label, amount=money)
        period.tokens_saved += NET_SIGNS.get(account, 0) * (prompt + completion)
        period.money_saved += NET_SIGNS.get(account, 0) * money

    def _model_label(self, model: str, *, answered: bool) -> str:
        """Callers choose the name, so it becomes a label only once an upstream has answered to it."""
        if not model or model in self._models or model in self.prices.overrides:
            return model
        if answered and len(self._models) < MOST_MODELS and _looks_like_model(model):
            self._models.add(model)
            return model
        return OTHER
