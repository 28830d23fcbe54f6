"""Disk space that a database sets aside, so that it can still delete and invalidate once the disk is full.

SQLite needs free space for every change, a deletion too: first in its write-ahead log, and then in the
database file for the pages that the log has added. The reserve is a file that holds both in advance.
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from askonce.settings.base import MEGABYTE

LEFT_FOR_OTHERS = MEGABYTE // 2
"""The database stops growing this far from a full disk, so that the small files beside it still fit."""
_LEAST_FOR_THE_LOG = MEGABYTE // 2
_SMALLEST_STEP = MEGABYTE // 8
_LARGEST_STEP = 8 * MEGABYTE
_MOST_KEPT = 16 * MEGABYTE


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


class Reserve:
    """The file's size is all its state, so every process that opens the database shares it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._for_the_log = _LEAST_FOR_THE_LOG

    def expect_row(self, size: int) -> None:
        """Deleting a row overwrites it with zeros, which takes as much of the log as writing it did."""
        self._for_the_log = max(self._for_the_log, _LEAST_FOR_THE_LOG + size)

    @property
    def for_growth(self) -> int:
        """The bytes by which the database may outgrow its file before the next checkpoint."""
        return max(size_of(self._path) - self._for_the_log, 0)

    @property
    def is_whole(self) -> bool:
        return size_of(self._path) >= self._for_the_log

    def extend(self) -> bool:
        """False if the disk has no room for it."""
        try:
            free = shutil.disk_usage(self._path.parent).free - LEFT_FOR_OTHERS
        except OSError:
            return False
        step = min(max(self.for_growth, _SMALLEST_STEP), _LARGEST_STEP, free)
        return step >= _SMALLEST_STEP and self._grow_to(max(size_of(self._path), self._for_the_log) + step)

    def refill(self) -> None:
        """Grow the reserve again as far as the disk allows, before another program takes the space."""
        self._grow_to(self._for_the_log + _SMALLEST_STEP)

    def trim(self) -> None:
        """Once the log is empty, shrink a reserve that a burst of writes has enlarged."""
        with suppress(OSError):
            kept = min(_MOST_KEPT, shutil.disk_usage(self._path).total // 8)
            self._cut_to(max(kept, self._for_the_log + _SMALLEST_STEP))

    def release(self) -> bool:
        """Free part of the reserve for SQLite to use. False if there is nothing left."""
        size = size_of(self._path)
        return size > 0 and self._cut_to(max(size - max(size // 4, _SMALLEST_STEP), 0))

    def _cut_to(self, size: int) -> bool:
        try:
            if size_of(self._path) > size:
                os.truncate(self._path, size)
        except OSError:
            return False
        return True

    def _grow_to(self, size: int) -> bool:
        # A file with holes sets nothing aside. Allocating is far quicker than writing, where it works.
        try:
            with open(self._path, "ab", opener=open_private) as file:
                if sys.platform == "linux" and size > file.tell():
                    with suppress(OSError):
                        os.posix_fallocate(file.fileno(), file.tell(), size - file.tell())
                file.write(bytes(max(size - file.seek(0, os.SEEK_END), 0)))
        except OSError:
            return False
        return True
