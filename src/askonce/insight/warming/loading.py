"""Warming with the answers that a file holds."""

from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from askonce.core.entry import Entry
from askonce.core.ledger import Ledger
from askonce.core.markers import selectable
from askonce.core.notes import alias_of
from askonce.core.outcome import NO_USAGE, Reason
from askonce.engine.ask import Ask, Findings, Look, labelled
from askonce.engine.engine import Engine
from askonce.engine.filling import make_entry
from askonce.engine.flight import Flight
from askonce.exchange.stored import Stored, draft_of, unpack
from askonce.insight.logs.answers import composed, judged
from askonce.insight.logs.rows import Origin, Row
from askonce.insight.portable.depot import Depot, Fate, Parcel
from askonce.insight.warming.requests import Wanted
from askonce.protocols.base import Answer
from askonce.protocols.registry import EMBEDDINGS

NO_ANSWER = "without an answer"
OTHER_VERSION = "answered under other version labels"
REPEATED = "given a second, different answer in the file"
_UNKNOWN_ORIGIN = Origin()

Learn = Callable[[Wanted, Entry], Awaitable[None]]


class Loader:
    def __init__(self, engine: Engine, depot: Depot, began: Ledger, *, renew: bool, current: bool) -> None:
        """`renew` starts the answers' life now; `current` also takes them as computed at `began`."""
        self._engine = engine
        self._depot = depot
        self._began = began
        self._renew = renew
        self._current = current
        self._questions: set[str] = set()
        """The keys that a table's rows have taken so far."""

    async def load(self, batch: list[Wanted], learn: Learn | None = None) -> None:
        look = await self._engine.lookup.begin(batch[0].plan.asks[0])
        # Raises the store's own error, which a lookup keeps to itself.
        ledger = look.ledger or await self._engine.store.ledger()
        parcels = [(one, parcel) for one in batch for parcel in self._parcels(one, look.salt, ledger)]
        held = await self._depot.held([parcel.entry.head.key for _, parcel in parcels])
        chosen = self._choose(parcels, held)
        replacing = frozenset(chosen.keys() & held.keys())
        for entry in await self._depot.deposit([parcel for _, parcel in chosen.values()], replacing):
            if learn is not None:
                await learn(chosen[entry.head.key][0], entry)

    def _is_current(self, row: Row) -> bool:
        """A log tells what the answer once was. An FAQ is the operator's word on what it is now."""
        return self._current or (row.reusable and not row.dated)

    def _choose(
        self, parcels: list[tuple[Wanted, Parcel]], held: dict[str, Entry]
    ) -> dict[str, tuple[Wanted, Parcel]]:
        chosen: dict[str, tuple[Wanted, Parcel]] = {}
        fates = self._depot.fates
        for one, parcel in parcels:
            key = parcel.entry.head.key
            earlier = chosen[key][1].entry if key in chosen else held.get(key)
            same = earlier is not None and _text(one, earlier) == _text(one, parcel.entry)
            if earlier is None:
                chosen[key] = one, parcel
            elif key in self._questions:
                fates[Fate.PRESENT if same else REPEATED] += 1
            elif key in chosen:
                # The later answer of a log is the one that may still be valid.
                chosen[key] = one, parcel
                fates[Fate.PRESENT] += 1
            elif self._is_current(one.row) and (self._renew or not same):
                chosen[key] = one, parcel
            else:
                fates[Fate.PRESENT if same else Fate.DIFFERENT] += 1
            if one.row.reusable:
                self._questions.add(key)
        return chosen

    def _parcels(self, one: Wanted, salt: str, ledger: Ledger) -> Iterator[Parcel]:
        plan, origin, now = one.plan, one.row.origin or _UNKNOWN_ORIGIN, self._engine.runtime.now()
        answers = OTHER_VERSION if origin.labels not in (None, salt) and not self._current else _answers(one)
        if isinstance(answers, str):
            self._depot.fates[answers] += 1
            return
        started = None if self._renew or self._current or one.row.reusable else origin.started or one.row.time
        started = now if started is None else min(started, now)
        computed_under = self._began if self._is_current(one.row) else Ledger(origin.epoch, origin.stamp)
        for ask, answer in answers:
            if origin.entry:
                ask = replace(
                    ask, markers=(*ask.markers, *selectable("entry", [origin.entry], plan.caller.tenant))
                )
            look = Look(labelled(ask.key, salt), ledger, salt, started)
            flight = Flight(ask, look, computed_under, self._engine.runtime)
            flight.findings = Findings(origin.depends, origin.ttl)
            entry = make_entry(flight, draft_of(plan, Stored(answer)), started, self._engine.runtime.random())
            yield Parcel(entry, alias_of(plan.service.id, plan.reading.model), answer.model)


def _answers(one: Wanted) -> list[tuple[Ask, Answer]] | str:
    """Each entry that the row can fill, or why there is none."""
    row, plan = one.row, one.plan
    if row.status != 200:
        return f"not storable ({Reason.ERROR})"
    if row.response is None and (row.answer is None or plan.api is EMBEDDINGS):
        return NO_ANSWER
    if row.response is None and row.request().get("n") not in (None, 1):
        return "asking for several choices, with one answer"
    verdict = judged(
        plan, row, row.response or composed(plan, row, row.answer or "", plan.reading.model, False)
    )
    if verdict.answer is None or verdict.flaw is not None:
        return f"not storable ({verdict.flaw})"
    if plan.batch:
        answers = EMBEDDINGS.split(verdict.answer.document or b"", len(plan.asks))
        return list(zip(plan.asks, answers, strict=True)) if answers else f"not storable ({Reason.MALFORMED})"
    # Bare text came from no known snapshot, and its token counts are unknown.
    answer = verdict.answer if row.response else replace(verdict.answer, model="", usage=NO_USAGE)
    # One logged sample cannot stand for a whole pool of different ones.
    return [(ask, answer) for ask in (plan.asks if row.reusable else plan.asks[:1])]


def _text(one: Wanted, entry: Entry) -> str | None:
    stored = unpack(entry.payload)
    return one.plan.api.text(stored.answer) if one.plan.api and stored.status == 200 else None
