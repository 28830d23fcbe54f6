"""The source's full list of current revisions, as JSON or as a table."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from askonce.core.errors import RequestError
from askonce.core.markers import Text, split_dependency

MOST_BYTES = 64 * 1024 * 1024
MOST_NAMES = 1_000_000
_WHOLE = re.compile(r"([0-9]{1,19})(?:\.0+)?")
_Revisions = dict[str, Annotated[int, Meta(ge=0)]] | list[str]


class Listing(Struct, frozen=True):
    revisions: dict[str, int | None]
    """None for a name that exists, at no stated revision."""
    tenant: str = ""
    prefixes: tuple[str, ...] = ()
    """The list speaks only for names that begin with one of these, if there are any."""

    def lacks(self, name: str) -> bool:
        return name not in self.revisions and name.startswith(self.prefixes or "")


class _Envelope(Struct, forbid_unknown_fields=True):
    revisions: _Revisions
    tenant: Text | None = None
    prefixes: tuple[Text, ...] = ()


def read_listing(data: bytes) -> Listing:
    if len(data) > MOST_BYTES:
        raise RequestError(413, "too_large", f"a list of revisions holds at most {MOST_BYTES >> 20} MB")
    try:
        text = data.decode("utf-8-sig")
        given = _from_json(text) if text.lstrip().startswith(("{", "[")) else _Envelope(_from_table(text))
    except UnicodeDecodeError as error:
        raise RequestError(400, "bad_list", f"the list of revisions must be UTF-8: {error}") from error
    except (ValueError, RecursionError, csv.Error) as error:
        raise RequestError(400, "bad_list", f"not a list of revisions: {error}") from error
    listed = given.revisions
    if len(listed) > MOST_NAMES:
        raise RequestError(413, "too_large", f"a list of revisions holds at most {MOST_NAMES} names")
    dependencies = listed if isinstance(listed, list) else (f"{n.strip()}@{r}" for n, r in listed.items())
    revisions: dict[str, int | None] = {}
    for name, revision in map(split_dependency, dependencies):
        earlier = revisions.get(name)
        revisions[name] = revision if earlier is None else max(earlier, revision or 0)
    return Listing(revisions, (given.tenant or "").strip(), given.prefixes)


def _from_json(text: str) -> _Envelope:
    value = msgspec.json.decode(text)
    wrapped = isinstance(value, dict) and isinstance(value.get("revisions"), dict | list)
    try:
        return msgspec.convert(value if wrapped else {"revisions": value}, _Envelope, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f'{error}; write {{"doc:42": 6}} or ["doc:42@6"]') from error


def _from_table(text: str) -> list[str]:
    """Rows of `name@revision`, or of a name and a revision. Rows above the first of those are headings."""
    dependencies: list[str] = []
    for line, cells in _rows(text):
        name, _, revision = cells[0].rpartition("@") if len(cells) == 1 else (cells[0], "", cells[-1])
        if name and len(cells) <= 2 and (whole := _WHOLE.fullmatch(revision)):
            dependencies.append(f"{name}@{whole[1]}")
        elif dependencies or (name and revision[:1].isdigit()):
            raise ValueError(
                f"line {line} is not a name and a whole revision, as in doc:42,6: {cells!r:.100}"
            )
    if not dependencies:
        raise ValueError("it has no row such as doc:42,6; if the source is really empty, send []")
    return dependencies


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    last = text.rstrip()[-2048:].splitlines()[-1:] or [""]
    delimiter = max(",;\t", key=last[0].rfind)
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    for row in reader:
        if (cells := [cell.strip() for cell in row if cell.strip()]) and not cells[0].startswith("#"):
            yield reader.line_num, cells
