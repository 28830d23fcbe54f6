"""Ordinary exact-tier requests, decided without the machinery for concurrent ones.

Flights, leases, broadcasts and reply bytes are most of a miss's cost, and change nothing when requests
come one at a time. Every decision here is the engine's own function, and any other request goes through the
whole exchange, on the same store. A property test holds the two ways to the same outcomes.
"""

from askonce.core.entry import Entry
from askonce.core.freshness import too_old
from askonce.core.ledger import survives
from askonce.core.notes import alias_of
from askonce.core.outcome import Outcome, Reason, Result
from askonce.engine.ask import Ask, Look
from askonce.engine.engine import Engine
from askonce.engine.filling import make_entry
from askonce.engine.flight import Flight
from askonce.exchange.plan import Plan
from askonce.exchange.stored import Stored, draft_of, unpack, view_of
from askonce.insight.logs.answers import judged
from askonce.insight.logs.rows import Row
from askonce.insight.replay.script import Script
from askonce.protocols.base import Answer, Verdict
from askonce.protocols.registry import EMBEDDINGS
from askonce.runtime.blocking import run
from askonce.stores.memory import MemoryStore

_SMALL_ANSWER = 64 * 1024


class Shortcut:
    def __init__(self, engine: Engine, store: MemoryStore, script: Script) -> None:
        self._engine = engine
        self._store = store
        self._script = script
        self._vouchers = engine.vouchers
        self._now = engine.runtime.now

    def play(self, plan: Plan, row: Row, verdict: Verdict | None) -> Outcome | None:
        """None, with nothing changed, for a request that needs the whole exchange."""
        if not _is_ordinary(plan, row):
            return None
        assert plan.api is not None
        now = self._now()
        outcome = Outcome(Result.BYPASS, plan.bypass, plan.api.name, plan.reading.model)
        if plan.bypass is not None:
            self._call(plan, row, verdict, outcome, now)
            return outcome
        ask = plan.asks[0]
        outcome.entry, entry = ask.key, self._store.peek(ask.key)
        outcome.reason = Reason.ABSENT if entry is None else self._objection(plan, ask, entry, now)
        if entry is not None and outcome.reason is None:
            self._store.touch(ask.key)
            outcome.result, outcome.usage = Result.HIT, entry.head.about.usage
            return outcome
        outcome.result = Result.MISS
        ledger = self._store.books.current
        if (answer := self._call(plan, row, verdict, outcome, now)) is not None:
            flight = Flight(ask, Look(ask.key, ledger, "", now), ledger, self._engine.runtime)
            entry = make_entry(flight, draft_of(plan, Stored(answer)), now, self._engine.runtime.random())
            if not self._survives(entry):
                outcome.unstored = Reason.INVALIDATED
            elif self._store.add(entry):
                outcome.stored = True
            else:
                outcome.unstored = Reason.SUPERSEDED
            if self._engine.copies.bytes:
                self._engine.copies.drop(ask.key)
        return outcome

    def _objection(self, plan: Plan, ask: Ask, entry: Entry, now: float) -> Reason | None:
        head = entry.head
        if reason := too_old(head, now, 0, None):
            return reason
        if not self._survives(entry):
            return Reason.INVALIDATED
        if not self._vouchers.vouch_for(ask.voucher, head.started, now):
            return Reason.CREDENTIAL
        stored, form = unpack(entry.payload), plan.reading.form
        assert plan.api is not None
        return None if stored.answer.form == form or view_of(stored, plan.api, form) else Reason.FORM

    def _survives(self, entry: Entry) -> bool:
        head, books = entry.head, self._store.books
        return head.stamp == books.current.counter or survives(head, books.markers(head.guards))

    def _call(
        self, plan: Plan, row: Row, verdict: Verdict | None, outcome: Outcome, now: float
    ) -> Answer | None:
        """The answer, if it may be stored."""
        verdict = verdict or judged(plan, row, self._script.response(plan))
        outcome.called, outcome.usage, answer = True, verdict.usage, verdict.answer
        self._vouchers.accepted.put(plan.voucher, now)
        if answer is not None and answer.model:
            alias, ledger = alias_of(plan.service.id, plan.reading.model), self._store.books.current
            run(self._engine.books.sight(alias, answer.model, ledger))
        outcome.unstored = verdict.flaw if plan.bypass is None else None
        return answer if verdict.flaw is None else None


def _is_ordinary(plan: Plan, row: Row) -> bool:
    caller, policy = plan.caller, plan.policy
    return (
        plan.api is not None
        and plan.api is not EMBEDDINGS
        and row.status == 200
        and len(plan.asks) <= 1
        and len(row.response or "") < _SMALL_ANSWER
        and (row.origin is None or row.origin.ttl is None)
        and not (caller.no_cache or caller.only_if_cached or caller.max_age is not None)
        and not (policy.stale_while_revalidate or policy.negative_ttl)
    )
