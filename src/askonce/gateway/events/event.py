"""An event is a selector with a type. Markers only rise, so repeats and order cannot do harm."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from askonce.core.errors import RequestError
from askonce.core.ledger import Change
from askonce.core.markers import Selector, change_for, marker, split_dependency


class _Fields(Selector, frozen=True):
    type: Literal["update", "delete", "revoke"] | None = None


class Event(Struct, frozen=True):
    urgent: bool
    """A deletion or revocation, which goes ahead of updates."""
    change: Change


def read_event(fields: Any) -> Event:
    try:
        given = msgspec.convert(fields, _Fields)
    except msgspec.ValidationError as error:
        raise RequestError(400, "bad_event", f"not a valid event: {error}") from error
    selector = Selector(**{name: getattr(given, name) for name in Selector.__struct_fields__})
    change = change_for(selector)
    urgent = given.type != "update" if given.type else not given.depends
    if urgent and given.depends:
        # What is gone is gone at every revision, the one in the event included.
        names = (
            split_dependency(part)[0]
            for whole in given.depends
            for part in {whole, *whole.split(",")}
            if part.strip()
        )
        change = merged([change, deletion(names, (given.tenant or "").strip())])
    return Event(urgent, change)


def deletion(names: Iterable[str], tenant: str) -> Change:
    return Change(marks=tuple(marker("depends", name, tenant) for name in names))


def read_stream_event(flat: Sequence[bytes]) -> Event:
    """From a stream entry's fields: the event's own, with `depends` as in the header, or one named `json`."""
    fields: dict[str, Any] = {}
    try:
        for name, value in zip(map(bytes.decode, flat[::2]), map(bytes.decode, flat[1::2]), strict=True):
            if name == "depends":
                if value.lstrip().startswith("["):
                    raise ValueError("`depends` is separated by commas; JSON goes in a field named `json`")
                fields.setdefault(name, []).extend(part for part in value.split(",") if part.strip())
            elif name in fields:
                raise ValueError(f"the field {name!r} is repeated")
            else:
                fields[name] = value.lower() in ("true", "1") if name == "all" else value
        return read_event(msgspec.json.decode(fields["json"]) if list(fields) == ["json"] else fields)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, "bad_event", f"not a valid event: {error}") from error


def merged(changes: Iterable[Change]) -> Change:
    marks: dict[str, None] = {}
    floors: dict[str, int] = {}
    for change in changes:
        marks |= dict.fromkeys(change.marks)
        for name, floor in change.floors.items():
            floors[name] = max(floor, floors.get(name, 0))
    return Change(tuple(marks), floors)
