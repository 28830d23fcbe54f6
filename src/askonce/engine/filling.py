"""Storing a flight's answer, unless something has overtaken it."""

from collections.abc import Sequence

from msgspec.structs import replace

from askonce.core.entry import Entry, Head
from askonce.core.freshness import deadlines
from askonce.core.ledger import Change, survives
from askonce.core.markers import marker
from askonce.core.notes import outlasting, read_notes
from askonce.core.outcome import Reason
from askonce.engine.ask import Draft, labelled
from askonce.engine.bookkeeper import Bookkeeper
from askonce.engine.flight import Flight
from askonce.runtime.base import Runtime
from askonce.stores.base import Store
from askonce.stores.local import LocalCopies

_ORDINARY_LIFE = 3600
"""Markers are kept at least this long, so the ledger need not be told of shorter lives."""


def make_entry(flight: Flight, draft: Draft, now: float, chance: float) -> Entry:
    ask, findings = draft.ask or flight.ask, flight.findings
    key = flight.key if draft.ask is None else labelled(ask.key, flight.salt)
    cap = min((ttl for ttl in (ask.ttl, findings.ttl) if ttl is not None), default=None)
    fresh_until, keep_until = deadlines(draft.life or ask.life, flight.started, cap, chance)
    if findings.until is not None:
        fresh_until, keep_until = min(fresh_until, findings.until), min(keep_until, findings.until)
    head = Head(
        key,
        flight.started,
        fresh_until,
        keep_until,
        flight.ledger.epoch,
        flight.ledger.counter,
        flight.guards(ask, key, draft.markers),
        tuple(sorted({*ask.depends, *findings.depends})),
        replace(ask.about, usage=draft.usage, seconds=now - flight.started),
    )
    return Entry(head, draft.payload)


def marker_life(longest_life: float) -> float:
    return max(longest_life, _ORDINARY_LIFE)


def _may_have_floors(flight: Flight, entries: Sequence[Entry]) -> bool:
    return bool(flight.findings.guards) or any(entry.head.depends for entry in entries)


class Filling:
    def __init__(self, store: Store, runtime: Runtime, copies: LocalCopies, books: Bookkeeper) -> None:
        self._store = store
        self._runtime = runtime
        self._copies = copies
        self._books = books

    async def fill(self, flight: Flight, drafts: Sequence[Draft]) -> Reason | None:
        """Returns why nothing was stored. Reads check the guards too, so no race here can do harm."""
        now = self._runtime.now()
        entries = [make_entry(flight, draft, now, self._runtime.random()) for draft in drafts]
        entries = [entry for entry in entries if entry.head.keep_until > now]
        if not entries:
            return Reason.EXPIRED
        # With no change since the stamp, only a revision floor can stand against an answer.
        if self._store.known_ledger() is not flight.ledger or _may_have_floors(flight, entries):
            markers = await self._store.markers({name for entry in entries for name in entry.head.guards})
            entries = [entry for entry in entries if survives(entry.head, markers)]
            if not entries:
                return Reason.INVALIDATED
        life = (drafts[0].life or flight.ask.life).longest
        if life > marker_life(read_notes(flight.ledger.notes).longest_life):
            await self._books.amend(lambda notes: outlasting(notes, life))
        if flight.replaces:
            await self._retire_local_copies(entries)
        fenced = flight.leased and len(entries) == 1 and entries[0].head.key == flight.key
        stored = await self._store.put(entries, flight.lease if fenced else None)
        flight.leased = flight.leased and not (fenced and stored)
        if not stored:
            return Reason.SUPERSEDED
        for entry in entries:
            self._copies.drop(entry.head.key)
        flight.head = entries[0].head
        return None

    async def _retire_local_copies(self, entries: Sequence[Entry]) -> None:
        """Other processes would go on serving the answer that these replace."""
        names = tuple(marker("replaced", entry.head.key) for entry in entries)
        ledger = await self._books.record(Change(marks=names))
        for name, entry in zip(names, entries, strict=True):
            entry.head.guards[name] = ledger.counter
