"""The ledger and its markers, in SQL."""

import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing, suppress

import msgspec
from xxhash import xxh3_64_digest

from askonce.core.invalidation import EVERYTHING, Change, Ledger, Markers
from askonce.stores.base import new_epoch
from askonce.stores.sqlite.files import Damaged, DatabaseFiles

_RAISE = """INSERT INTO markers VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE
    SET value = max(value, excluded.value), counter = max(counter, excluded.counter),
        raised = excluded.raised"""
_AGREED_LEDGER = """ledger AS first NOT INDEXED JOIN ledger AS second INDEXED BY ledger_copy
    USING (epoch, counter, notes)"""
# One statement, so that the epoch and the markers come from one snapshot.
_READ_MARKERS = """SELECT NULL, epoch, epoch FROM ledger
    UNION ALL SELECT wanted.value, first.value, second.value FROM json_each(?) AS wanted
    LEFT JOIN markers AS first INDEXED BY sqlite_autoindex_markers_1 ON first.name = wanted.value
    LEFT JOIN markers AS second INDEXED BY markers_copy ON second.name = wanted.value
    WHERE first.name NOT NULL OR second.name NOT NULL"""
_PRUNE_BATCH = 5000


def as_json(values: Iterable[str]) -> str:
    """For `json_each`, which takes any number of values where placeholders do not."""
    return msgspec.json.encode(list(values)).decode()


def read_ledger(db: sqlite3.Connection) -> Ledger:
    row = db.execute(f"SELECT epoch, counter, notes FROM {_AGREED_LEDGER}").fetchone()
    if row is None:
        raise Damaged("the two copies of the ledger differ")
    return Ledger(*row)


def read_markers(db: sqlite3.Connection, names: Collection[str]) -> Markers:
    found = {}
    for name, value, copy in db.execute(_READ_MARKERS, (as_json(map(_as_stored, names)),)).fetchall():
        if value != copy or value is None:
            raise Damaged("the two copies of a marker differ")
        found[name] = value
    epoch = found.pop(None, "")
    return Markers(
        epoch, found and {name: found[key] for name in names if (key := _as_stored(name)) in found}
    )


def _as_stored(name: str) -> str:
    """`json_each` cuts a text at a NUL. Two names that become one here only invalidate each other."""
    return name.replace("\0", "\1")


def position_of(ledger: Ledger) -> bytes:
    """How far a ledger has come. Within one epoch, a later position sorts after an earlier one."""
    return xxh3_64_digest(ledger.epoch.encode()) + ledger.counter.to_bytes(8)


def renew_if_behind(db: sqlite3.Connection, reached: bytes) -> bool:
    """Start a new epoch if the ledger has gone back from a position that it had reached. True if it has.

    SQLite silently drops the rest of a write-ahead log after a damaged page, and the invalidations in it.
    """
    ledger = read_ledger(db)
    position = position_of(ledger)
    if position[:8] != reached[:8] or position >= reached:
        return False
    db.execute("UPDATE ledger SET epoch = ? WHERE epoch = ?", (new_epoch(), ledger.epoch))
    return True


def apply_change(db: sqlite3.Connection, change: Change, now: float) -> Ledger | None:
    before = read_ledger(db)
    if change.notes is not None and before.notes != change.replaces:
        return None
    after = Ledger(before.epoch, before.counter + 1, before.notes if change.notes is None else change.notes)
    db.execute("UPDATE ledger SET counter = ?, notes = ?", (after.counter, after.notes))
    for values, is_floor in (dict.fromkeys(change.marks, after.counter), False), (change.floors, True):
        rows = ((_as_stored(name), value, after.counter, now, is_floor) for name, value in values.items())
        db.executemany(_RAISE, rows)
    return after


def prune_some(db: sqlite3.Connection, before: float, most: int, now: float) -> bool:
    """Forget one batch of markers; False once there are none left to forget."""
    choose = "SELECT name, counter FROM markers WHERE name != ? AND {} ORDER BY counter LIMIT ?"
    dropped = db.execute(choose.format("raised < ?"), (EVERYTHING, before, _PRUNE_BATCH)).fetchall()
    if not dropped:
        count = "SELECT count(*) FROM markers WHERE name != ? AND NOT floor"
        excess = db.execute(count, (EVERYTHING,)).fetchone()[0] - most
        limit = max(min(excess, _PRUNE_BATCH), 0)
        dropped = db.execute(choose.format("NOT floor"), (EVERYTHING, limit)).fetchall()
    if dropped:
        horizon = dropped[-1][1]
        db.execute(_RAISE, (EVERYTHING, horizon, horizon, now, False))
        db.executemany("DELETE FROM markers WHERE name = ?", ((name,) for name, _ in dropped))
        db.execute("UPDATE ledger SET counter = counter + 1")
    return bool(dropped)


def discard_if_spent(files: DatabaseFiles, now: float) -> Change | None:
    """The last resort for a file that filled the disk without a reserve, and so cannot even delete.

    If all its entries have expired, it is discarded. Returns the floors and labels for the next file.
    """
    # The second mode needs no space for shared memory, but works only while no other process has the file.
    for mode in ("NORMAL", "EXCLUSIVE"):
        opened = files.identity()
        with suppress(sqlite3.Error), closing(sqlite3.connect(files.database, timeout=0.1)) as db:
            db.execute(f"PRAGMA locking_mode = {mode}")
            db.execute("BEGIN IMMEDIATE")
            (last_expiry,) = db.execute("SELECT max(keep_until) FROM entries").fetchone()
            if last_expiry is None or last_expiry > now or files.identity() != opened:
                return None
            floors = dict(db.execute("SELECT name, value FROM markers WHERE floor").fetchall())
            # A file that could not be prepared may have no second copy of the ledger to compare.
            kept = Change(floors=floors, notes=db.execute("SELECT notes FROM ledger").fetchone()[0])
            files.discard()
            return kept
    return None
