"""Finding, showing and removing stored answers, for the admin API and for the command line."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from askonce.core.errors import RequestError
from askonce.core.invalidation import Change, Ledger, Selector, marker, read_selector
from askonce.engine.engine import Engine
from askonce.monitoring.capture_erasure import CaptureEraser
from askonce.monitoring.explain.entries import EntryExplanation, explain_entries, explain_entry, stored_entry
from askonce.proxy.http import list_items
from askonce.proxy.stored import entry_prefix_of, searchable_text
from askonce.runtime.base import Compute, compute_inline
from askonce.settings.model import Settings
from askonce.stores.search import EntryCount, EntryQuery, EntrySearch, FoundEntry

MOST_IN_A_PAGE = 200
_EXCERPT = 300
_is_entry_id = re.compile(r"[0-9a-f]{40}").fullmatch
_is_start_of_id = re.compile(r"[0-9a-f]{12,40}").fullmatch
_AROUND_AN_ID = " \t\r\n\"'`“”‘’.,;…"
"""What comes along when an id is copied out of JSON, a log or a sentence."""


class EntryFilter(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The parameters of `GET entries`. An entry must meet every condition that is given."""

    q: str = ""
    """Words of the answer or the question, a response id or an entry id."""
    id: str = ""
    """Shows this one entry in full, even if it can no longer be served."""
    tenant: str = ""
    model: str = ""
    user: str = ""
    depends: str = ""
    """Any of these, separated by commas."""
    access: str = ""
    credential: str = ""
    sort: Literal["recent", "hits"] = "recent"
    limit: Annotated[int, Meta(ge=1, le=MOST_IN_A_PAGE)] = 20
    cursor: str = ""


class EntryPage(Struct):
    entries: list[EntryExplanation]
    cursor: str
    """Empty after the last page. A search that ran out of time has a cursor even if it found nothing."""


class Removal(Struct):
    removed: int
    cursor: str
    """Not empty if more may match. The same request with this cursor goes on."""


def _queries(wanted: EntryFilter) -> list[EntryQuery]:
    """The queries to try in order until one finds something, since a text may be an id or words."""
    names = ("tenant", "model", "user", "access", "credential")
    given: dict[str, object] = {name: getattr(wanted, name) for name in names if getattr(wanted, name)}
    if wanted.depends:
        given["depends"] = list_items(wanted.depends)
    selectors = tuple(read_selector({name: value}) for name, value in given.items())
    query, text = EntryQuery(selectors=selectors, order=wanted.sort), wanted.q.strip()
    if wanted.id:
        if not _is_entry_id(entry := wanted.id.strip()):
            raise RequestError(404, "no_entry", "an entry's id is 40 hex digits, as in Askonce-Entry")
        return [replace(query, id_prefix=entry)]
    bare = text.strip(_AROUND_AN_ID)
    if _is_entry_id(bare.lower()):
        return [replace(query, id_prefix=bare.lower())]
    # A hit's response id names its entry. An upstream's own id can look the same, and is found as text.
    prefix = bare.lower() if _is_start_of_id(bare.lower()) else entry_prefix_of(bare)
    return [*([replace(query, id_prefix=prefix)] if prefix else []), replace(query, text=text)]


def _excerpt(text: str, words: str) -> str:
    """A short part of the text, which holds the first of the words if the text does."""
    if len(text) <= _EXCERPT:
        return text
    found = re.search(re.escape(next(iter(words.split()), "")), text, re.IGNORECASE)
    start = max(found.start() - _EXCERPT // 4, 0) if found and found.end() > _EXCERPT else 0
    return "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (start + _EXCERPT < len(text))


class EntryBrowser:
    """Each method works for a few seconds at most, and lets requests be served meanwhile."""

    def __init__(self, engine: Engine, compute: Compute = compute_inline) -> None:
        self.search = EntrySearch(engine.store, engine.runtime, searchable_text, compute)
        self._engine = engine

    async def page(self, wanted: EntryFilter) -> EntryPage:
        if wanted.id:
            shown = await explain_entry(self._engine, wanted.id)
            found, _ = await self._find(EntryFilter(id=wanted.id))
            return EntryPage([replace(shown, hits=found[0].hits if found else None)], "")
        found, cursor = await self._find(wanted)
        explained = await explain_entries(self._engine, [one.entry for one in found])
        listed = [
            replace(
                entry,
                hits=one.hits,
                answer=entry.answer and _excerpt(entry.answer, wanted.q),
                question=entry.question and _excerpt(entry.question, wanted.q),
            )
            for one, entry in zip(found, explained, strict=True)
        ]
        return EntryPage(listed, cursor)

    async def count(self, wanted: EntryFilter) -> EntryCount:
        complete = True
        for query in _queries(wanted):
            count = await self.search.count(query)
            if count.entries:
                return count
            complete &= count.complete
        return EntryCount(0, complete)

    async def remove(self, wanted: EntryFilter) -> Removal:
        """Invalidate one page of the entries that match."""
        if _queries(wanted) == [EntryQuery(order=wanted.sort)]:
            raise RequestError(400, "bad_search", "give a search to remove by, or invalidate everything")
        found, cursor = await self._find(replace(wanted, sort="recent", limit=MOST_IN_A_PAGE))
        invalidator, keys = self._engine.invalidator, [one.entry.meta.key for one in found]
        if keys:
            await invalidator.record(Change(marks=tuple(marker("entry", key) for key in keys)))
        for key in keys:
            if invalidator.withdraw is not None:
                await invalidator.withdraw(key)
        return Removal(len(keys), cursor)

    async def invalidate(self, selector: Selector) -> Ledger:
        """Like `Invalidator.invalidate`, but an entry id that names no entry is an error."""
        is_known = True
        with self._engine.faults:
            is_known = selector.entry is None or await self._exists(selector.entry.strip())
        # It is recorded even so, because another worker may be computing that entry or hold a copy of it.
        ledger = await self._engine.invalidator.invalidate(selector)
        if not is_known:
            message = "no stored answer has this id: search for the answer with `askonce entries`"
            raise RequestError(404, "no_entry", message)
        return ledger

    async def _exists(self, key: str) -> bool:
        is_being_computed = any(flight.key == key for flight in self._engine.flights.running)
        return is_being_computed or await stored_entry(self._engine, key) is not None

    async def _find(self, wanted: EntryFilter) -> tuple[list[FoundEntry], str]:
        """A cursor is the number of the query that is being tried, and the store's cursor for that query."""
        queries = _queries(wanted)
        number, _, inner = (wanted.cursor or "0-").partition("-")
        if number not in map(str, range(len(queries))):
            raise RequestError(400, "bad_cursor", "the cursor is not one that this search gave")
        for reading in range(int(number), len(queries)):
            page = await self.search.find(queries[reading], wanted.limit, inner)
            if page.found or page.cursor:
                return page.found, page.cursor and f"{reading}-{page.cursor}"
            inner = ""
        return [], ""


async def invalidate_directly(engine: Engine, settings: Settings, selector: Selector) -> None:
    """Invalidate without a gateway, as the library does, and the command line where none runs."""
    await EntryBrowser(engine).invalidate(selector)
    if selector.user:
        # A gateway on the same folder may have captured the user's requests, and may not be running.
        await CaptureEraser(engine, settings).sweep()
