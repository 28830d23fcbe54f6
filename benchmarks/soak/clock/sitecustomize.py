"""On the gateways' PYTHONPATH: their wall clock is off by the seconds that a shared file holds."""

import mmap
import os
import time
from pathlib import Path

with Path(os.environ["SOAK_CLOCK"]).open("rb") as _file:
    _offset = memoryview(mmap.mmap(_file.fileno(), 8, prot=mmap.PROT_READ)).cast("d")
_true_time = time.time
time.time = lambda: _true_time() + _offset[0]
