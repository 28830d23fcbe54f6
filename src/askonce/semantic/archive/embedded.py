"""The archive of one machine: SQLite holds everything, and each process indexes the vectors it needs."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from askonce.semantic.archive.base import (
    BATCH,
    Guarded,
    Pulse,
    evicted_for,
    pack,
    unpack_card,
    unpack_detail,
    unpack_guarded,
)
from askonce.semantic.archive.database import Connection, listed, prepared
from askonce.semantic.archive.recent import RecentNeighbours
from askonce.semantic.archive.vectors import SCANNED, Vectors
from askonce.semantic.learning.records import Neighbour, Record

_LISTED = "(SELECT value FROM json_each(?))"
_RECORDS = "SELECT id, grp, card, detail FROM cards JOIN details USING (id)"
_LINKING_SECONDS = 0.05
_REMOVALS_KEPT = 100_000


def _records(rows: list[Any]) -> list[Record]:
    return [Record(id, group, unpack_card(card), unpack_detail(detail)) for id, group, card, detail in rows]


class EmbeddedArchive:
    def __init__(self, path: Path | None) -> None:
        """Without a path, nothing touches the disk."""
        self._scopes: dict[str, Vectors] = {}
        self._growing: set[str] = set()
        self._unscrubbed = False
        self._writer = prepared(path)
        # Lookups read on a connection of their own, so that they never wait for a write.
        self._reader = Connection(path) if path else self._writer
        self._neighbours = RecentNeighbours(self._reader)
        self._removal = self._read("SELECT coalesce(max(serial), 0) FROM removals")[0][0]
        for (scope,) in self._read("SELECT scope FROM cards GROUP BY scope HAVING count(*) > ?", SCANNED):
            self._vectors(scope)

    def pulse(self) -> Pulse:
        erasures = self._read("SELECT erasures FROM totals")[0][0]
        return Pulse(erasures, dict(self._read("SELECT domain, revision FROM evidence")))

    def nearest(self, scope: str, vector: bytes, count: int) -> list[Neighbour]:
        vectors = self._vectors(scope)
        ids = vectors.nearest(vector, count) if vectors else []
        return self._neighbours.of(ids)

    def records(self, ids: Sequence[int]) -> list[Record]:
        found = {r.id: r for r in _records(self._read(f"{_RECORDS} WHERE id IN {_LISTED}", listed(ids)))}
        return [found[id] for id in ids if id in found]

    def members(self, group: int, limit: int) -> list[Record]:
        return _records(self._read(f"{_RECORDS} WHERE grp = ? ORDER BY cards.id DESC LIMIT ?", group, limit))

    def add(self, scope: str, record: Record, guarded: Guarded, now: float) -> int:
        with self._writer.transaction() as database:
            row = (scope, record.group, pack(record.card))
            id = database.execute("INSERT INTO cards VALUES (NULL, ?, ?, ?)", row).lastrowid or 0
            database.execute("INSERT INTO details VALUES (?, ?)", (id, pack(record.detail)))
            database.execute("INSERT INTO ages VALUES (?, ?, ?)", (id, now, now))
            database.execute("INSERT INTO guards VALUES (?, ?, ?)", (id, guarded.key, pack(guarded)))
            return id

    def regroup(self, ids: Sequence[int], group: int) -> None:
        with self._writer.transaction() as database:
            database.execute(f"UPDATE cards SET grp = ? WHERE id IN {_LISTED}", (group, listed(ids)))
            # Without a scope, a removal only has every process read the record again.
            moved = "INSERT INTO removals (scope, id) SELECT '', value FROM json_each(?)"
            database.execute(moved, (listed(ids),))
        self._neighbours.forget(ids)

    def touch(self, ids: Collection[int], now: float) -> None:
        self._write(f"UPDATE ages SET used = ? WHERE id IN {_LISTED}", now, listed(ids))

    def keyed(self, key: str) -> list[int]:
        return [id for (id,) in self._read("SELECT id FROM guards WHERE key = ?", key)]

    def guarded(self, after: int) -> list[Guarded]:
        rows = self._read("SELECT id, guarded FROM guards WHERE id > ? ORDER BY id LIMIT ?", after, BATCH)
        return [unpack_guarded(*row) for row in rows]

    def surplus(self, most: int, born_before: float) -> list[int]:
        old = self._read(
            "SELECT id FROM (SELECT * FROM ages ORDER BY id LIMIT ?) WHERE born < ?", BATCH, born_before
        )
        excess = evicted_for(self._read("SELECT weight FROM totals")[0][0] - most)
        return [id for (id,) in old or self._read("SELECT id FROM ages ORDER BY used LIMIT ?", excess)]

    def remove(self, ids: Sequence[int], erasing: bool = False) -> None:
        with self._writer.transaction() as database:
            database.execute(f"DELETE FROM cards WHERE id IN {_LISTED}", (listed(ids),))
            database.execute("UPDATE totals SET erasures = erasures + ?", (erasing,))
            database.execute("DELETE FROM removals WHERE serial < ?", (self._removal - _REMOVALS_KEPT,))
        self._neighbours.forget(ids)
        self._unscrubbed |= erasing

    def size(self) -> int:
        return int(self._read("SELECT records FROM totals")[0][0])

    def evidence(self, domain: str) -> tuple[int, bytes | None]:
        rows = self._read("SELECT revision, packed FROM evidence WHERE domain = ?", domain)
        return rows[0] if rows else (0, None)

    def swap_evidence(self, domain: str, revision: int, packed: bytes) -> bool:
        swap = (
            "INSERT INTO evidence VALUES (?, ? + 1, ?) ON CONFLICT DO UPDATE"
            " SET revision = excluded.revision, packed = excluded.packed"
            " WHERE revision = excluded.revision - 1"
        )
        return self._write(swap, domain, revision, packed) > 0

    def tidy(self, now: float) -> bool:
        self._follow_removals()
        if self._unscrubbed:
            with self._writer.open() as database:
                # Deleted text stays in the write-ahead log until that is emptied.
                self._unscrubbed = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 1
        until = time.monotonic() + _LINKING_SECONDS
        for scope in list(self._growing):
            self._growing.discard(scope)
            while (vectors := self._scopes.get(scope)) and vectors.link_some():
                if time.monotonic() > until:
                    self._growing.add(scope)
                    return True
        return False

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _vectors(self, scope: str) -> Vectors | None:
        """With whatever any process has added since the last call."""
        vectors = self._scopes.get(scope)
        newer = "SELECT id, card FROM cards WHERE scope = ? AND id > ? ORDER BY id LIMIT ?"
        while rows := self._read(newer, scope, vectors.newest if vectors is not None else 0, BATCH):
            fresh = [(id, unpack_card(card).vector) for id, card in rows]
            vectors = self._scopes.setdefault(scope, Vectors(len(fresh[0][1])))
            vectors.extend(fresh)
            self._growing.add(scope)
            if len(rows) < BATCH:
                break
        return vectors

    def _follow_removals(self) -> None:
        rows = self._read(
            "SELECT serial, scope, id FROM removals WHERE serial > ? ORDER BY serial", self._removal
        )
        if not rows:
            return
        if rows[0][0] > self._removal + 1:
            self._scopes.clear()
            self._neighbours = RecentNeighbours(self._reader)
        self._neighbours.forget([id for _, _, id in rows])
        self._removal = rows[-1][0]
        removed: defaultdict[str, list[int]] = defaultdict(list)
        for _, scope, id in rows:
            removed[scope].append(id)
        for scope, ids in removed.items():
            if (vectors := self._scopes.get(scope)) is not None:
                vectors.discard(ids)
                if not vectors:
                    del self._scopes[scope]

    def _read(self, statement: str, *values: object) -> list[Any]:
        with self._reader.open() as database:
            return database.execute(statement, values).fetchall()

    def _write(self, statement: str, *values: object) -> int:
        with self._writer.open() as database:
            return database.execute(statement, values).rowcount
