"""Entries and their eviction, in SQL."""

import sqlite3
from collections.abc import Collection, Mapping

from askonce.core.entry import Entry
from askonce.stores.base import Page
from askonce.stores.checksum import peek, unseal
from askonce.stores.clock import backdated
from askonce.stores.sqlite.files import PAGE_BYTES
from askonce.stores.sqlite.ledger import as_json
from askonce.stores.sqlite.schema import EMPTY_PAGES

_USED_SHARE = 0.8
"""Entries without a hit are evicted first, unless those with hits fill more than this share of the store."""
_SCAN_ROWS = 200
_SELECT = """SELECT key, head, CASE WHEN size <= ? THEN payload END, drift
    FROM entries JOIN payloads USING (id) WHERE key """


def read_entries(
    db: sqlite3.Connection, keys: Collection[str], now: float, drift: float, largest: float
) -> dict[str, Entry] | None:
    """None if one of them has more than `largest` bytes."""
    if len(keys) == 1:
        rows = db.execute(_SELECT + "= ?", (largest, *keys))
    else:
        rows = db.execute(_SELECT + "IN (SELECT value FROM json_each(?))", (largest, as_json(keys)))
    found = {}
    for key, meta, payload, drift_then in rows.fetchall():
        if payload is None:
            return None
        if entry := unseal(key, meta, payload):
            found[key] = backdated(entry, drift - drift_then, now)
    return found


def scan_entries(db: sqlite3.Connection, cursor: str) -> Page:
    query = "SELECT id, key, head FROM entries WHERE id > ? ORDER BY id LIMIT ?"
    rows = db.execute(query, (int(cursor or 0), _SCAN_ROWS)).fetchall()
    following = str(rows[-1][0]) if len(rows) == _SCAN_ROWS else ""
    return Page({key: peek(meta) for _, key, meta in rows}, following, {key: meta for _, key, meta in rows})


def erase_entries(db: sqlite3.Connection, keys: Collection[str], seen: Page | None = None) -> None:
    if seen is None:
        db.executemany("DELETE FROM entries WHERE key = ?", ((key,) for key in keys))
    else:
        db.executemany(
            "DELETE FROM entries WHERE key = ? AND head = ?", ((key, seen.sealed[key]) for key in keys)
        )


def erase_expired(db: sqlite3.Connection, now: float, most: int) -> int:
    query = "DELETE FROM entries WHERE id IN (SELECT id FROM entries WHERE keep_until <= ? LIMIT ?)"
    return db.execute(query, (now, most)).rowcount


def find_overdue(db: sqlite3.Connection, now: float, drift: float, most: int) -> list[str]:
    """Entries that have expired although their dates deny it, because the clock was set back."""
    (oldest,) = db.execute("SELECT drift FROM entries ORDER BY id LIMIT 1").fetchone() or (drift,)
    query = "SELECT key FROM entries WHERE keep_until <= ?1 - ?2 AND keep_until <= ?1 - drift LIMIT ?3"
    return [key for (key,) in db.execute(query, (now + drift, oldest, most))]


def add_hits(db: sqlite3.Connection, counts: Mapping[str, int], now: float) -> None:
    db.executemany("UPDATE entries SET used = ? WHERE key = ?", ((now, key) for key in counts))
    db.executemany(
        """INSERT INTO hits SELECT id, ?2 FROM entries WHERE key = ?1
        ON CONFLICT (id) DO UPDATE SET count = count + ?2""",
        counts.items(),
    )


def insert_entry(db: sqlite3.Connection, entry: Entry, sealed: bytes, drift: float) -> None:
    meta = entry.meta
    row = db.execute(
        "INSERT INTO entries (key, owner, size, keep_until, head, drift) VALUES (?, ?, ?, ?, ?, ?)",
        (meta.key, meta.owner, len(sealed) + len(entry.payload), meta.keep_until, sealed, drift),
    ).lastrowid
    db.execute("INSERT INTO payloads VALUES (?, ?)", (row, entry.payload))


def bytes_in_use(db: sqlite3.Connection) -> int:
    """Whole pages, so that the limit bounds the file and not just the payloads in it."""
    pages = db.execute("PRAGMA page_count").fetchone()[0] - db.execute("PRAGMA freelist_count").fetchone()[0]
    return int(max(pages - EMPTY_PAGES, 0) * PAGE_BYTES)


def bytes_allocated(db: sqlite3.Connection) -> int:
    """What `bytes_in_use` can reach without the file growing."""
    return int(max(db.execute("PRAGMA page_count").fetchone()[0] - EMPTY_PAGES, 0) * PAGE_BYTES)


def owner_bytes(db: sqlite3.Connection, owner: str) -> int:
    row = db.execute("SELECT bytes FROM owners WHERE owner = ?", (owner,)).fetchone()
    return int(row[0]) if row else 0


def evict_one(db: sqlite3.Connection, owner: str | None = None) -> bool:
    """Evict the oldest entry that never had a hit, so a scan evicts only itself. False if none is left."""
    if owner is None:
        sizes, among, values = db.execute("SELECT bytes, used_bytes FROM totals"), "", []
    else:
        sizes = db.execute("SELECT bytes, used_bytes FROM owners WHERE owner = ?", (owner,))
        among, values = "owner = ? AND", [owner]
    total, used = sizes.fetchone() or (0, 0)
    lowest = "> 0" if used > total * _USED_SHARE else ">= 0"
    victim = f"SELECT id FROM entries WHERE {among} used {lowest} ORDER BY used, id LIMIT 1"
    return db.execute(f"DELETE FROM entries WHERE id = ({victim})", values).rowcount > 0
