"""The index by which entries are searched.

Each entry's terms (its words and markers) are kept as short hashes, spread over a few rows by bucket, and a
search reads one bucket's rows. A full-text index would be faster to search, but it keeps a deleted entry's
words on disk until it is rebuilt. These rows are overwritten when their entry is erased.
"""

import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from xxhash import xxh32_digest

from askonce.core.entry import Entry
from askonce.stores.base import Candidate, CandidateFilter
from askonce.stores.checksum import peek, unseal
from askonce.stores.sqlite.schema import BUCKET_SPAN, BUCKETS

_WORD_BUCKET_STARTS = [bytes([bucket * 256 // (BUCKETS - 1)]) for bucket in range(BUCKETS - 1)]
"""Bucket 0 holds the markers. The first byte of a word's hash chooses its bucket, and is not stored."""
_INDEX_ROWS, _INDEX_BYTES = 64, 128 * 1024
_CANDIDATES = 200
_SAMPLE_ROWS = 2000
_MOST_ALTERNATIVES = 64


class Unindexed(NamedTuple):
    id: int
    sealed: bytes
    entry: Entry | None


def _indexed_up_to(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT up_to FROM indexed").fetchone()[0])


def has_unindexed(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM entries WHERE id > ? LIMIT 1", (_indexed_up_to(db),)).fetchall())


def read_unindexed(db: sqlite3.Connection) -> list[Unindexed]:
    """The oldest few entries that are not indexed yet."""
    query = """SELECT id, key, head, payload FROM entries LEFT JOIN payloads USING (id)
        WHERE id > (SELECT up_to FROM indexed) ORDER BY id LIMIT ?"""
    found, size, rows = [], 0, db.execute(query, (_INDEX_ROWS,))
    for row, key, sealed, payload in rows:
        found.append(Unindexed(row, sealed, unseal(key, sealed, payload or b"")))
        if (size := size + len(payload or b"")) > _INDEX_BYTES:
            break
    rows.close()
    return found


def _hash_marker(name: str) -> bytes:
    return xxh32_digest(name.encode(errors="surrogatepass"))[1:]


def hash_terms(entry: Entry | None, entry_words: Collection[bytes]) -> list[bytearray]:
    """One value for each bucket. They are empty for an entry that is damaged."""
    hashes = sorted(map(xxh32_digest, entry_words))
    words = bytearray().join(hashes)
    del words[::4]
    bounds = [*(3 * bisect_left(hashes, start) for start in _WORD_BUCKET_STARTS), len(words)]
    markers = bytearray().join(map(_hash_marker, entry.meta.marker_limits if entry else ()))
    return [markers, *(words[start:end] for start, end in pairwise(bounds))]


def write_terms(db: sqlite3.Connection, hashed: Sequence[tuple[Unindexed, list[bytearray]]]) -> None:
    """Stops at an entry that is not the one that was read, since ids are used again."""
    by_id, rows = {entry.id: (entry.sealed, buckets) for entry, buckets in hashed}, []
    query = "SELECT id, head FROM entries WHERE id > ? AND id <= ? ORDER BY id"
    for row, sealed in db.execute(query, (_indexed_up_to(db), max(by_id))).fetchall():
        if row not in by_id or by_id[row][0] != sealed:
            break
        rows.append(row)
    if rows:
        values = [
            (bucket * BUCKET_SPAN + row, by_id[row][1][bucket]) for bucket in range(BUCKETS) for row in rows
        ]
        db.executemany("INSERT OR REPLACE INTO terms VALUES (?, ?)", values)
        db.execute("UPDATE indexed SET up_to = ?", (rows[-1],))


class _Test(NamedTuple):
    first_id: int
    """The offset of the rows of the bucket that is searched."""
    sql: str


def _tests(wanted: CandidateFilter) -> list[_Test]:
    def has_any(bucket: int, hashes: Iterable[bytes]) -> _Test:
        return _Test(bucket * BUCKET_SPAN, " OR ".join(f"instr(hashes, x'{each.hex()}')" for each in hashes))

    words = map(xxh32_digest, wanted.words)
    tests = [has_any(bisect_right(_WORD_BUCKET_STARTS, word), [word[1:]]) for word in words]
    short = (names for names in wanted.markers if len(names) <= _MOST_ALTERNATIVES)
    return tests + [has_any(0, map(_hash_marker, names)) for names in short]


def _passes(tests: Sequence[_Test], entry_id: str) -> str:
    each = (f"(SELECT {sql} FROM terms WHERE terms.id = {entry_id} + {first})" for first, sql in tests)
    return " AND ".join(each) or "1"


def _recent_matches(db: sqlite3.Connection, test: _Test, up_to: int) -> int:
    query = f"SELECT count(*) FROM terms WHERE id BETWEEN ?1 + ?2 AND ?1 + ?3 AND ({test.sql})"
    return int(db.execute(query, (test.first_id, max(up_to - _SAMPLE_ROWS, 0), up_to)).fetchone()[0])


def _newest(db: sqlite3.Connection, tests: Sequence[_Test], up_to: int, below: int, unhit: bool) -> list[int]:
    def allowed(entry_id: str) -> str:
        return f"{entry_id} NOT IN (SELECT id FROM hits)" if unhit else "1"

    # Entries that are not indexed yet are all candidates.
    query = f"SELECT id FROM entries WHERE id > ? AND id < ? AND {allowed('id')} ORDER BY id DESC LIMIT ?"
    rows = db.execute(query, (up_to if tests else 0, below, _CANDIDATES)).fetchall()
    if tests and len(rows) < _CANDIDATES:
        first, sql = tests[0]
        entry_id = f"(scanned.id - {first})"
        query = f"""SELECT {entry_id} FROM terms AS scanned WHERE id > ? AND id < ? AND ({sql})
            AND {_passes(tests[1:], entry_id)} AND {allowed(entry_id)} ORDER BY id DESC LIMIT ?"""
        rows += db.execute(query, (first, first + below, _CANDIDATES))
    return [row for (row,) in rows]


def _ranked(db: sqlite3.Connection, wanted: CandidateFilter, below: tuple[int, int]) -> list[tuple[int, int]]:
    """The next candidates as (rank, id), highest first. The rank is the hits if they count, or else 0."""
    if wanted.key_prefix:
        query = f"""SELECT {"coalesce(count, 0)" if wanted.by_hits else "0"} AS rank, id
            FROM entries INDEXED BY sqlite_autoindex_entries_1 LEFT JOIN hits USING (id)
            WHERE key >= ?1 AND key < ?1 || x'ff' AND (rank, id) < (?2, ?3)
            ORDER BY 1 DESC, 2 DESC LIMIT ?4"""
        return db.execute(query, (wanted.key_prefix, *below, _CANDIDATES)).fetchall()
    up_to, ranked = _indexed_up_to(db), []
    # The rarest is scanned for, and the others are looked up only where it is found.
    tests = sorted(_tests(wanted), key=lambda test: _recent_matches(db, test, up_to))
    if wanted.by_hits and below[0]:
        query = f"""SELECT count, id FROM hits WHERE (count, id) < (?, ?)
            AND (id > ? OR {_passes(tests, "hits.id")}) ORDER BY 1 DESC, 2 DESC LIMIT ?"""
        ranked = db.execute(query, (*below, up_to, _CANDIDATES)).fetchall()
    if len(ranked) < _CANDIDATES:
        newest = _newest(db, tests, up_to, BUCKET_SPAN if below[0] else below[1], wanted.by_hits)
        ranked += [(0, row) for row in newest]
    return ranked[:_CANDIDATES]


def find_candidates(
    db: sqlite3.Connection, wanted: CandidateFilter, cursor: str
) -> tuple[list[Candidate], str]:
    rank, row = map(int, cursor.split("-")) if cursor else (BUCKET_SPAN, 0)
    if max(rank, row) > BUCKET_SPAN:
        raise ValueError(cursor)
    with db:
        db.execute("BEGIN")
        ranked = _ranked(db, wanted, (rank, row))
        query = "SELECT id, head, count FROM entries LEFT JOIN hits USING (id) WHERE id IN ({})"
        rows = db.execute(query.format(",".join(str(row) for _, row in ranked)))
        heads = {row: (meta, hits or 0) for row, sealed, hits in rows if (meta := peek(sealed))}
    candidates = [Candidate(*heads[row], f"{rank}-{row}") for rank, row in ranked if row in heads]
    return candidates, "{}-{}".format(*ranked[-1]) if len(ranked) == _CANDIDATES else ""
