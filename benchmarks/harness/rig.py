"""What a section of the benchmark is given: the options, the cores and a folder."""

import itertools
import os
import re
from contextlib import ExitStack
from pathlib import Path


class Rig(ExitStack):
    """Whatever is entered into it ends with the section."""

    def __init__(
        self,
        folder: Path,
        rows: str,
        seconds: int,
        repeats: int,
        entries: int,
        trace: Path | None,
        speed: float,
    ) -> None:
        super().__init__()
        self.seconds, self.repeats, self.entries, self.trace = seconds, repeats, entries, trace
        self.speed = speed
        self._folder, self._rows, self._serial = folder, re.compile(rows, re.IGNORECASE), itertools.count()
        cores = sorted(os.sched_getaffinity(0))
        self.server_core, self.two_cores, self.load_core = cores[:1], cores[:2], cores[-1:]

    def wants(self, row: str) -> bool:
        return self._rows.search(row) is not None

    def new_folder(self) -> Path:
        folder = self._folder / str(next(self._serial))
        folder.mkdir()
        return folder
