"""The embedded archive's tables, and a connection that threads can share."""

import logging
import sqlite3
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock

from askonce.core.errors import AskonceError, StoreError
from askonce.semantic.archive.base import ENTRY_BYTES, FORMAT_VERSION, check_format

log = logging.getLogger("askonce")

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA wal_autocheckpoint = 8000;
BEGIN IMMEDIATE;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS cards (id INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT, grp INTEGER, card BLOB);
CREATE TABLE IF NOT EXISTS details (id INTEGER PRIMARY KEY, detail BLOB);
CREATE TABLE IF NOT EXISTS ages (id INTEGER PRIMARY KEY, born REAL, used REAL);
CREATE TABLE IF NOT EXISTS guards (id INTEGER PRIMARY KEY, key TEXT, guarded BLOB);
CREATE TABLE IF NOT EXISTS removals (serial INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT, id INTEGER);
CREATE TABLE IF NOT EXISTS evidence (domain TEXT PRIMARY KEY, revision INTEGER, packed BLOB);
CREATE TABLE IF NOT EXISTS totals (one INTEGER PRIMARY KEY, records INT, weight INT, erasures INT);
INSERT OR IGNORE INTO totals VALUES (1, 0, 0, 0);
CREATE INDEX IF NOT EXISTS by_scope ON cards (scope);
CREATE INDEX IF NOT EXISTS by_group ON cards (grp);
CREATE INDEX IF NOT EXISTS by_use ON ages (used);
CREATE INDEX IF NOT EXISTS by_key ON guards (key);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON details BEGIN
    UPDATE totals SET records = records + 1, weight = weight + 1 + length(new.detail) / {ENTRY_BYTES};
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON cards BEGIN
    UPDATE totals SET records = records - 1,
        weight = weight - 1 - (SELECT length(detail) FROM details WHERE id = old.id) / {ENTRY_BYTES};
    DELETE FROM details WHERE id = old.id;
    DELETE FROM ages WHERE id = old.id;
    DELETE FROM guards WHERE id = old.id;
    INSERT INTO removals (scope, id) VALUES (old.scope, old.id);
END;
COMMIT;
"""


def listed(ids: Collection[int]) -> str:
    """For `json_each`, which takes any number of values as one parameter."""
    return msgspec.json.encode(list(ids)).decode()


class Connection:
    def __init__(self, path: Path | None) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path or ":memory:", isolation_level=None, check_same_thread=False)

    @contextmanager
    def open(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._database
            except sqlite3.Error as error:
                raise StoreError(f"the semantic index failed: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.open() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def close(self) -> None:
        with self._lock:
            self._database.close()


def prepared(path: Path | None) -> Connection:
    """A connection to the tables, in a private file. A damaged file is replaced: it can be learned again."""
    if path is None:
        return _with_tables(None)
    try:
        # Workers start together, and SQLite does not wait its turn to set up a new file.
        with FileLock(f"{path}.lock", mode=0o600):
            try:
                return _with_tables(path)
            except StoreError as error:
                if getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF not in _DAMAGED:
                    raise
            log.warning("%s is damaged, so the semantic tier starts anew", path)
            for ending in ("-wal", "-shm", ""):
                Path(f"{path}{ending}").unlink(missing_ok=True)
            return _with_tables(path)
    except OSError as error:
        raise StoreError(f"the semantic index cannot be opened: {error}") from error


def _with_tables(path: Path | None) -> Connection:
    if path is not None:
        path.touch(0o600)
    connection = Connection(path)
    try:
        with connection.open() as database:
            check_format(database.execute("PRAGMA user_version").fetchone()[0] or FORMAT_VERSION, str(path))
            database.executescript(_SCHEMA)
    except AskonceError:
        connection.close()
        raise
    return connection
