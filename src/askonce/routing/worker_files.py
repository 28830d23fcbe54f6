"""What one service's workers share: their reports, the prefix table and the changes to the replica list.

None of these files holds a prompt, and none needs a lock.
"""

import logging
import mmap
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from askonce.routing.report import RoutingReport
from askonce.routing.roster import RosterChange
from askonce.runtime.worker_files import WorkerFiles, open_private

log = logging.getLogger("askonce.prefix")

_SILENT_SECONDS = 10
_WRITTEN_AT_ONCE = 64 * 1024
"""Linux caches a file in units as large as its writes. With a megabyte, a page fault takes twice as long."""
_read_change = msgspec.json.Decoder(RosterChange).decode


class RoutingFiles:
    """Where the folder cannot be used, each worker routes by what it has seen itself."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reports = WorkerFiles(folder, RoutingReport)
        self._changes = folder / "changes.jsonl"

    def join(self) -> None:
        """The first worker starts from the settings, because changes do not outlive the gateway."""
        self._reports.join()
        self._reports.forget_dead()
        if not self.others():
            with suppress(OSError):
                self._changes.unlink()

    def leave(self) -> None:
        self._reports.leave()

    def memory(self, size: int) -> memoryview:
        """The bytes of the prefix table, mapped into every worker."""
        try:
            with open(self._folder / "prefix-table", "a+b", opener=open_private) as file:
                # The zeros are really written, because touching a hole in a mapped file on a full disk kills
                # the process. They are appended, so that nothing another worker has put there is overwritten.
                while file.seek(0, os.SEEK_END) < size:
                    file.write(bytes(_WRITTEN_AT_ONCE))
                    file.flush()
                return memoryview(mmap.mmap(file.fileno(), size))
        except OSError as error:
            log.warning("The workers cannot share what they know of the replicas: %s", error)
            return memoryview(bytearray(size))

    def publish(self, report: RoutingReport) -> None:
        """This is also the sign that the worker is alive."""
        self._reports.publish(report, _SILENT_SECONDS)

    def others(self) -> list[RoutingReport]:
        return [published.value for published in self._reports.others() if published.live]

    def announce(self, change: RosterChange) -> None:
        """Raises OSError."""
        with open(self._changes, "ab", buffering=0, opener=open_private) as file:
            file.write(b"\n" + msgspec.json.encode(change))

    def changes(self) -> list[RosterChange]:
        changes = []
        with suppress(OSError):
            for line in self._changes.read_bytes().splitlines():
                with suppress(msgspec.DecodeError):
                    changes.append(_read_change(line))
        return changes

    def changes_size(self) -> int:
        try:
            return self._changes.stat().st_size
        except OSError:
            return 0
