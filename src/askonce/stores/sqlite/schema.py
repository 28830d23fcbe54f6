"""The tables of format version 1, and the additions to them that a file may not have yet."""

import sqlite3
from pathlib import Path

from askonce.core.entry import FORMAT_VERSION
from askonce.core.errors import SettingsError
from askonce.stores.base import new_epoch

# Payloads have a table of their own, so that sweeps and touches do not read or rewrite them.
_STATEMENTS = (
    "CREATE TABLE ledger (epoch TEXT NOT NULL, counter INTEGER NOT NULL, notes BLOB NOT NULL)",
    """CREATE TABLE markers (
        name TEXT PRIMARY KEY, value INTEGER NOT NULL, counter INTEGER NOT NULL,
        raised REAL NOT NULL, floor INTEGER NOT NULL) WITHOUT ROWID""",
    "CREATE INDEX markers_by_counter ON markers (counter)",
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, size INTEGER NOT NULL,
        keep_until REAL NOT NULL, used REAL NOT NULL DEFAULT 0, head BLOB NOT NULL)""",
    "CREATE INDEX entries_by_expiry ON entries (keep_until)",
    "CREATE INDEX entries_by_use ON entries (used)",
    "CREATE INDEX entries_by_owner ON entries (owner, used)",
    "CREATE TABLE payloads (id INTEGER PRIMARY KEY, payload BLOB NOT NULL)",
    """CREATE TABLE owners (
        owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL, used_bytes INTEGER NOT NULL) WITHOUT ROWID""",
    "CREATE TABLE totals (entries INTEGER NOT NULL, bytes INTEGER NOT NULL, used_bytes INTEGER NOT NULL)",
    "INSERT INTO totals VALUES (0, 0, 0)",
    """CREATE TRIGGER entry_used AFTER UPDATE OF used ON entries WHEN old.used = 0 AND new.used > 0 BEGIN
        UPDATE totals SET used_bytes = used_bytes + new.size;
        UPDATE owners SET used_bytes = used_bytes + new.size WHERE owner = new.owner;
    END""",
    """CREATE TRIGGER entry_erased AFTER DELETE ON entries BEGIN
        DELETE FROM payloads WHERE id = old.id;
        UPDATE totals SET entries = entries - 1, bytes = bytes - old.size,
            used_bytes = used_bytes - old.size * (old.used > 0);
        UPDATE owners SET bytes = bytes - old.size, used_bytes = used_bytes - old.size * (old.used > 0)
            WHERE owner = old.owner;
        DELETE FROM owners WHERE owner = old.owner AND bytes = 0;
    END""",
    """CREATE TABLE leases (
        key TEXT PRIMARY KEY, token TEXT NOT NULL, stamp INTEGER NOT NULL,
        until REAL NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE records (
        name TEXT NOT NULL, member TEXT NOT NULL, until REAL NOT NULL, value NOT NULL,
        UNIQUE (name, member))""",
    "CREATE INDEX records_by_expiry ON records (until)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
BUCKETS = 8
BUCKET_SPAN = 2**48
"""The id of a row in `terms` is its bucket's number times this, plus the id of its entry."""
_TERM_ROWS = ", ".join(f"old.id + {bucket * BUCKET_SPAN}" for bucket in range(BUCKETS))
_ADDITIONS = (
    "DROP TRIGGER IF EXISTS entry_added",
    """CREATE TRIGGER entry_added AFTER INSERT ON entries BEGIN
        UPDATE totals SET entries = entries + 1, bytes = bytes + new.size;
        INSERT INTO owners VALUES (new.owner, new.size, 0)
            ON CONFLICT (owner) DO UPDATE SET bytes = bytes + new.size;
    END""",
    "ALTER TABLE entries ADD COLUMN drift REAL NOT NULL DEFAULT 0",
    "CREATE TABLE clock (boot TEXT NOT NULL, base REAL NOT NULL, drift REAL NOT NULL, seen REAL NOT NULL)",
    "INSERT INTO clock VALUES ('', 0, 0, 0)",
    "CREATE TABLE hits (id INTEGER PRIMARY KEY, count INTEGER NOT NULL)",
    "CREATE TABLE terms (id INTEGER PRIMARY KEY, hashes BLOB NOT NULL)",
    "CREATE TABLE indexed (up_to INTEGER NOT NULL)",
    "INSERT INTO indexed VALUES (0)",
    "CREATE TRIGGER hits_erased AFTER DELETE ON entries WHEN old.used > 0 BEGIN"
    " DELETE FROM hits WHERE id = old.id; END",
    # SQLite gives the highest id out again once its row is gone, and that new entry is not indexed.
    f"""CREATE TRIGGER terms_erased AFTER DELETE ON entries WHEN old.id <= (SELECT up_to FROM indexed) BEGIN
        DELETE FROM terms WHERE id IN ({_TERM_ROWS});
        UPDATE indexed SET up_to = (SELECT coalesce(max(id), 0) FROM entries WHERE id < old.id)
            WHERE up_to = old.id;
    END""",
)
# SQLite keeps no checksums, and one changed byte could hide a marker or lower the counter. These indexes
# are second copies, which SQLite keeps in step and every read compares with the first.
_SECOND_COPIES = (
    "CREATE INDEX IF NOT EXISTS ledger_copy ON ledger (epoch, counter, notes)",
    "CREATE INDEX IF NOT EXISTS markers_copy ON markers (name, value)",
)
EMPTY_PAGES = 22


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _has(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


def _remove_unreadable_trigger(db: sqlite3.Connection) -> None:
    """Existing files have a trigger that SQLite before 3.35 cannot parse, and so it calls them corrupt."""
    try:
        _has(db, "entry_added")
    except sqlite3.DatabaseError as error:
        if "(entry_added)" not in str(error):
            raise
        db.execute("PRAGMA writable_schema = ON")
        db.execute("DELETE FROM sqlite_master WHERE name = 'entry_added'")
        db.execute("PRAGMA writable_schema = OFF")


def prepare(db: sqlite3.Connection, path: Path) -> None:
    """Create whichever tables are missing, and refuse a file of another format."""
    if (found := _version(db)) not in (0, FORMAT_VERSION):
        raise SettingsError(
            f"{path} has format version {found}, and this askonce reads version {FORMAT_VERSION}: "
            "upgrade askonce or choose another data folder"
        )
    _remove_unreadable_trigger(db)
    if _has(db, "ledger_copy") and _has(db, "markers_copy"):
        return
    db.execute("PRAGMA journal_mode = WAL")
    with db:
        db.execute("BEGIN IMMEDIATE")
        # Another process may have done any step while this one waited for the lock.
        if _version(db) == 0:
            for statement in _STATEMENTS:
                db.execute(statement)
            db.execute("INSERT INTO ledger VALUES (?, 0, x'')", (new_epoch(),))
        if not _has(db, "terms_erased"):
            for statement in _ADDITIONS:
                db.execute(statement)
        for statement in _SECOND_COPIES:
            db.execute(statement)
