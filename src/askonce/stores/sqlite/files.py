"""A SQLite database's files and connections.

The files are private, opened on demand, replaced when corrupt, and usable on a full disk.
"""

import contextlib
import errno
import logging
import mmap
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from askonce.core.errors import SettingsError, StoreError
from askonce.stores.sqlite.reserve import Reserve, open_private, size_of

T = TypeVar("T")
log = logging.getLogger("askonce")

PAGE_BYTES = 4096
_OLDEST_SQLITE = (3, 24)
_RANDOM_BYTES = 8
_SIGNAL_BYTES = _RANDOM_BYTES + 16
_MOST_EXTENSIONS = 40
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
# An exceeded disk quota is reported as a failed write.
_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)


class Busy(StoreError):
    """Another connection holds the lock."""


class DiskFull(StoreError):
    """The change does not fit even with the reserve. A smaller one, or one that adds nothing, still may."""


class Damaged(sqlite3.DatabaseError):
    """Corruption that SQLite did not notice. It is handled like any that SQLite reports."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class DatabaseFiles:
    """A database, its reserve, and a memory-mapped value by which its processes signal a change.

    `prepare` runs on each new connection. It creates the tables, and may raise SettingsError.
    """

    def __init__(self, database: Path, prepare: Callable[[sqlite3.Connection, Path], None]) -> None:
        self.database = database
        self.prepare = prepare
        self.reserve = Reserve(database.with_suffix(".reserve"))
        self._signal_file = database.with_suffix(".pulse")
        self.signal: mmap.mmap | bytearray = bytearray(_SIGNAL_BYTES)

    def identity(self) -> tuple[int, int] | None:
        """Tells whether the files at our paths are still the ones that were opened."""
        try:
            return self.database.stat().st_ino, self._signal_file.stat().st_ino
        except OSError:
            return None

    def create(self) -> None:
        self.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only a new file is opened here: closing any descriptor of a database drops SQLite's locks on it.
        with contextlib.suppress(FileExistsError):
            self.database.touch(mode=0o600, exist_ok=False)
        with open(self._signal_file, "r+b", opener=open_private) as file:
            file.write(bytes(max(_SIGNAL_BYTES - file.seek(0, os.SEEK_END), 0)))
            file.flush()
            self.signal = mmap.mmap(file.fileno(), _SIGNAL_BYTES)

    def signal_change(self) -> None:
        """A random value needs no read-modify-write, so writers cannot undo each other."""
        self.signal[:_RANDOM_BYTES] = os.urandom(_RANDOM_BYTES)

    @property
    def reached(self) -> bytes:
        """A position that the database has reached, kept outside it so that going back can be noticed."""
        return bytes(self.signal[_RANDOM_BYTES:])

    @reached.setter
    def reached(self, position: bytes) -> None:
        self.signal[_RANDOM_BYTES:] = position

    def discard(self) -> None:
        for ending in ("-wal", "-shm", ""):
            Path(f"{self.database}{ending}").unlink(missing_ok=True)
        self.signal_change()


class SqliteConnection:
    """One SQLite connection, used by one thread at a time. Every failure leaves it as a StoreError.

    Work that finds the disk full is run again, so it should have no effects outside the database.
    """

    def __init__(self, files: DatabaseFiles, *, wait: float, durable: bool, cache_mb: int = 16) -> None:
        self._files = files
        self._wait = wait
        self._durable = durable
        self._cache_mb = cache_mb
        self._db: sqlite3.Connection | None = None
        self._opened: tuple[int, int] | None = None
        self._growth_limited_until = 0.0
        self.lock = threading.RLock()
        _CONNECTIONS.add(self)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self.lock:
            try:
                return self._attempt(work)
            except DiskFull as error:
                failure = error
            for _ in self._ways_to_find_space():
                self._growth_limited_until = 0
                with contextlib.suppress(DiskFull):
                    result = self._attempt(work)
                    self._files.reserve.refill()
                    return result
            with contextlib.suppress(StoreError):
                self.empty_log()
            raise failure

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def atomically(db: sqlite3.Connection) -> T:
            self._limit_growth(db)
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        return self.run(atomically)

    def empty_log(self) -> bool:
        """Move the write-ahead log into the database, which also takes deleted content off the disk.

        False if other connections were in the way.
        """
        with self.lock:
            while True:
                try:
                    if self._attempt(
                        lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
                    ):
                        return False
                    break
                except DiskFull:
                    if not self._files.reserve.release():
                        raise
            self._files.reserve.trim()
            self._files.reserve.refill()
            return True

    def _limit_growth(self, db: sqlite3.Connection) -> None:
        """Let SQLite add only as many pages as the reserve covers. At that limit it reports a full disk.

        A log that adds more pages than the disk can take could never be emptied, and would block all writes.
        """
        if time.monotonic() >= self._growth_limited_until:
            self._growth_limited_until = time.monotonic() + 1
            most = size_of(self._files.database) + self._files.reserve.for_growth
            db.execute(f"PRAGMA max_page_count = {max(most // PAGE_BYTES, 1)}").fetchall()

    def _ways_to_find_space(self) -> Iterator[None]:
        """Tries each way to free disk space, and yields after each so that the work is tried again."""
        yield from self._extensions()
        with contextlib.suppress(DiskFull):
            self.empty_log()
        yield
        yield from self._extensions()
        while self._files.reserve.release():
            yield

    def _extensions(self) -> Iterator[None]:
        for _ in range(_MOST_EXTENSIONS):
            if self._db is None or not self._files.reserve.extend():
                return
            yield

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return work(self._db or self._open())
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF in _BUSY:
                raise Busy(f"{self._files.database} is locked") from error
            if code in _FULL or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull(f"the disk that holds {self._files.database} is full") from error
            if code & 0xFF in _CORRUPT:
                self._start_afresh(error)
            elif code & 0xFF == sqlite3.SQLITE_ERROR:
                # Tables that have gone missing are made again on opening.
                self.close()
            raise StoreError(f"{self._files.database}: {error}") from error

    def follow(self) -> bool:
        """Let go of files that were replaced or deleted. True if they were."""
        with self.lock:
            moved = self._db is not None and self._files.identity() != self._opened
            if moved:
                self.close()
            return moved

    def close(self) -> None:
        with self.lock:
            db, self._db = self._db, None
            if db is not None:
                db.close()
                if self._files.identity() == self._opened:
                    # The last connection to close deletes the log, whose space will be needed again.
                    self._files.reserve.refill()

    def _open(self) -> sqlite3.Connection:
        try:
            _check_library()
            try:
                self._files.create()
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST, errno.EROFS):
                    raise SettingsError(f"the data folder cannot be used: {error}") from error
                raise
            self._opened = self._files.identity()
            self._db, self._growth_limited_until = self._connect(), 0
        except SettingsError as error:
            raise StoreError(str(error)) from error
        return self._db

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._files.database, timeout=self._wait, isolation_level=None, check_same_thread=False
        )
        try:
            self._files.prepare(db, self._files.database)
            db.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            db.execute("PRAGMA secure_delete = ON")
            db.execute(f"PRAGMA cache_size = -{self._cache_mb * 1024}")
            db.execute("PRAGMA temp_store = MEMORY")
            # Checkpoints sync the disk, so they belong to the routine work; this is only a backstop.
            db.execute("PRAGMA wal_autocheckpoint = 20000")
            db.execute("PRAGMA journal_size_limit = 16777216")
        except BaseException:
            db.close()
            raise
        return db

    def _start_afresh(self, error: Exception) -> None:
        self.close()
        if self._files.identity() == self._opened:
            log.error("%s is corrupt (%s): starting again without what it held", self._files.database, error)
            with contextlib.suppress(OSError):
                self._files.discard()


def _check_library() -> None:
    advice = "use a Python with a later SQLite, or keep the cache in Redis with --store"
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise SettingsError(f"this Python has SQLite {sqlite3.sqlite_version}, and 3.24 is needed: {advice}")
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise SettingsError(f"this Python's SQLite was built without JSON support: {advice}") from None


def verify(connection: SqliteConnection) -> None:
    """Raise SettingsError if the files can never be used; a passing fault only makes misses."""
    for _ in range(20):
        try:
            return connection.run(lambda db: None)
        except StoreError as error:
            if isinstance(error.__cause__, SettingsError):
                raise error.__cause__ from None
            # Workers that start together race to create the file, and a corrupt one was just replaced.
            time.sleep(0.01)
    return None


_CONNECTIONS: weakref.WeakSet[SqliteConnection] = weakref.WeakSet()
_held_over_fork: list[SqliteConnection] = []


def _close_before_fork() -> None:
    """A child would inherit SQLite's belief that it holds locks, but not the locks."""
    for connection in sorted(_CONNECTIONS, key=id):
        connection.lock.acquire()
        _held_over_fork.append(connection)
        connection.close()


def _release_after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork
    )
