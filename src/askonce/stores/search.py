"""Listing, searching and counting the entries that can still be served.

A store only proposes candidates, as well as its index allows. Every condition is checked here, so all
stores give the same results.
"""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Literal

from msgspec import Struct

from askonce.core.entry import Entry
from askonce.core.errors import RequestError
from askonce.core.invalidation import ANY_MODEL, Change, Selector, change_for, survives
from askonce.runtime.base import Compute, Runtime, Signal, compute_inline
from askonce.stores.base import Candidate, CandidateFilter, Store
from askonce.stores.words import TextFilter, index_words

_WORK_SECONDS = 2
"""A search that has run this long returns what it has found, with a cursor."""
_READ_AT_ONCE = 50
"""A search lets requests run after it has read this many entries."""
_LONGEST_TEXT = 10_000
_MOST_WORDS = 8
_SHORT_PAUSE_SECONDS = 0.001
_BUSY_PAUSE = 100
"""While the process is busy with requests, indexing pauses for this many times as long as it has worked."""
_EFFORT = 4
"""Finding the words in a payload takes about this many times as long as reading a body of its size."""

TextsOf = Callable[[Entry], tuple[str, ...] | None]
"""Gives the texts by which an entry is found, or None if it has none."""


class EntryQuery(Struct, frozen=True):
    """An entry must meet every condition that is given."""

    text: str = ""
    selectors: tuple[Selector, ...] = ()
    """Each matches the entries that invalidating it would remove."""
    id_prefix: str = ""
    order: Literal["recent", "hits"] = "recent"


class FoundEntry(Struct, frozen=True):
    entry: Entry
    hits: int


class SearchPage(Struct, frozen=True):
    found: list[FoundEntry]
    cursor: str
    """Empty at the end. A page that ran out of time has a cursor, however few entries it holds."""


class EntryCount(Struct, frozen=True):
    entries: int
    complete: bool
    """False if counting stopped early, so that there may be more."""


def _removes(change: Change, marker_limits: Mapping[str, int]) -> bool:
    return not marker_limits.keys().isdisjoint(change.marks) or any(
        marker_limits.get(name, floor) < floor for name, floor in change.floors.items()
    )


class _Conditions:
    def __init__(self, query: EntryQuery) -> None:
        if len(query.text) > _LONGEST_TEXT:
            raise RequestError(400, "bad_search", f"the text is longer than {_LONGEST_TEXT} characters")
        self.text = TextFilter(query.text)
        self.changes = [change_for(selector) for selector in query.selectors]
        # Long words tend to be the rare ones, and a few are enough to narrow the candidates.
        words = sorted(self.text.words, key=lambda word: (-len(word), word))[:_MOST_WORDS]
        markers = [{*change.marks, *change.floors} - {ANY_MODEL} for change in self.changes]
        self.filter = CandidateFilter(words, markers, query.id_prefix.strip(), by_hits=query.order == "hits")


def _text_of(entry: Entry, texts_of: TextsOf) -> str:
    return "\n".join(texts_of(entry) or ())


def _words_of(entry: Entry, texts_of: TextsOf) -> set[bytes]:
    return index_words(_text_of(entry, texts_of))


class EntrySearch:
    def __init__(
        self, store: Store, runtime: Runtime, texts_of: TextsOf, compute: Compute = compute_inline
    ) -> None:
        self._store = store
        self._runtime = runtime
        self._texts_of = texts_of
        self._compute = compute

    async def find(self, query: EntryQuery, limit: int = 20, cursor: str = "") -> SearchPage:
        conditions, found = _Conditions(query), list[FoundEntry]()
        async for matches, reached in self._walk(conditions, cursor, with_payloads=True):
            for candidate, entry in matches:
                if len(found) >= limit:
                    return SearchPage(found, cursor)
                found.append(FoundEntry(entry, candidate.hits))
                cursor = candidate.cursor
            cursor = reached
        return SearchPage(found, cursor)

    async def count(self, query: EntryQuery, most: int = 10_000) -> EntryCount:
        conditions, total, reached = _Conditions(query), 0, ""
        async for matches, reached in self._walk(conditions, "", with_payloads=bool(conditions.text)):
            total += len(matches)
            if total > most or (total == most and reached):
                return EntryCount(most, complete=False)
        return EntryCount(total, complete=not reached)

    async def _walk(
        self, conditions: _Conditions, cursor: str, with_payloads: bool
    ) -> AsyncIterator[tuple[list[tuple[Candidate, Entry]], str]]:
        """A few matches at a time, each time with the cursor that has been reached."""
        deadline = time.monotonic() + _WORK_SECONDS
        while True:
            try:
                candidates, following = await self._store.candidates(conditions.filter, cursor)
            except ValueError:
                raise RequestError(400, "bad_cursor", "the cursor is not one that a search gave") from None
            for start in range(0, max(len(candidates), 1), _READ_AT_ONCE):
                some = candidates[start : start + _READ_AT_ONCE]
                cursor = some[-1].cursor if start + _READ_AT_ONCE < len(candidates) else following
                yield await self._check(conditions, some, with_payloads), cursor
                if not cursor or time.monotonic() > deadline:
                    return
                await self._runtime.sleep(0)

    async def _check(
        self, conditions: _Conditions, candidates: list[Candidate], with_payloads: bool
    ) -> list[tuple[Candidate, Entry]]:
        now = self._runtime.now()
        candidates = [
            candidate
            for candidate in candidates
            if candidate.meta.keep_until > now
            and all(_removes(change, candidate.meta.marker_limits) for change in conditions.changes)
        ]
        if not candidates:
            return []
        markers = await self._store.markers({name for each in candidates for name in each.meta.marker_limits})
        candidates = [candidate for candidate in candidates if survives(candidate.meta, markers)]
        if not with_payloads:
            return [(candidate, Entry(candidate.meta, b"")) for candidate in candidates]
        entries = await self._store.get([candidate.meta.key for candidate in candidates])
        return [
            (candidate, entry)
            for candidate in candidates
            if (entry := entries.get(candidate.meta.key))
            and (not conditions.text or conditions.text.matches(_text_of(entry, self._texts_of)))
        ]

    async def index(self, stopped: Signal | None = None) -> None:
        """Index the entries that are new, which makes them quick to find, until done or `stopped` is set."""
        stopped, began = stopped or self._runtime.signal(), time.process_time()
        while await self._store.index_some(self._words_of):
            paused = time.process_time()
            await self._runtime.sleep(_SHORT_PAUSE_SECONDS)
            # CPU time that passed during the pause went to other work in this process.
            is_busy = time.process_time() - paused > _SHORT_PAUSE_SECONDS / 2
            if await stopped.wait(min((paused - began) * _BUSY_PAUSE, 2) if is_busy else 0):
                return
            began = time.process_time()

    async def _words_of(self, entry: Entry) -> set[bytes]:
        return await self._compute(partial(_words_of, entry, self._texts_of), len(entry.payload) * _EFFORT)
