"""Recording events, and taking a batch of them over HTTP."""

from collections.abc import Iterable
from typing import Any

import msgspec

from askonce.core.errors import RequestError
from askonce.core.ledger import Change
from askonce.engine.engine import Engine
from askonce.gateway.events.event import Event, merged, read_event

MOST_EVENTS = 10_000
STEP = 500
"""Markers in one change: few enough that the store keeps answering requests in between."""
_MOST_REPORTED = 10


async def record_in_steps(engine: Engine, changes: Iterable[Change]) -> None:
    change = merged(changes)
    marks, floors = change.marks, list(change.floors.items())
    # A floor goes last: reconcile takes it as the sign that the whole update was recorded.
    for start in range(0, len(marks), STEP):
        await engine.books.record(Change(marks=marks[start : start + STEP]))
    for start in range(0, len(floors), STEP):
        await engine.books.record(Change(floors=dict(floors[start : start + STEP])))


def _items(body: bytes) -> list[Any]:
    try:
        items = msgspec.json.decode(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RequestError(400, "bad_event", f"the body is not JSON: {error}") from error
    if isinstance(items, dict):
        items = items["events"] if list(items) == ["events"] else [items]
    if not isinstance(items, list) or not items:
        raise RequestError(400, "bad_event", 'send a list of events, such as [{"depends": ["doc:42@6"]}]')
    if len(items) > MOST_EVENTS:
        raise RequestError(413, "too_large", f"a batch holds at most {MOST_EVENTS} events")
    return items


async def take_events(engine: Engine, body: bytes) -> dict[str, int]:
    """Bad events make a 400, but only after the good ones around them have been recorded."""
    events: list[Event] = []
    problems: list[str] = []
    for index, item in enumerate(_items(body)):
        try:
            events.append(read_event(item))
        except RequestError as error:
            problems.append(f"[{index}] {error}")
    for urgent in (True, False):
        await record_in_steps(engine, (event.change for event in events if event.urgent is urgent))
    if problems:
        listed = "; ".join(problems[:_MOST_REPORTED])
        raise RequestError(400, "bad_event", f"{len(events)} applied, {len(problems)} rejected: {listed}")
    return {"applied": len(events)}
