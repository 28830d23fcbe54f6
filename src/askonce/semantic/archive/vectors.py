"""The vectors of one scope in memory: scanned while they are few, in an HNSW graph once they are many."""

import threading
from collections.abc import Collection

import numpy as np
import onnxruntime  # noqa: F401  (loaded after usearch, it crashes the process)
from usearch.compiled import MetricKind
from usearch.index import Index, search

SCANNED = 1024
_STEP = 16


class Vectors:
    def __init__(self, dimensions: int) -> None:
        self.newest = 0
        self._dimensions = dimensions
        self._lock = threading.Lock()
        self._graph: Index | None = None
        self._ids: list[int] = []
        self._loose = bytearray()

    def __len__(self) -> int:
        return len(self._ids) + (len(self._graph) if self._graph is not None else 0)

    def extend(self, rows: list[tuple[int, bytes]]) -> None:
        """Rows come in order of id; those already here are skipped."""
        with self._lock:
            for id, vector in rows:
                if id > self.newest:
                    self.newest = id
                    self._ids.append(id)
                    self._loose += vector

    def discard(self, ids: Collection[int]) -> None:
        with self._lock:
            if self._graph is not None:
                self._graph.remove(np.array(list(ids), np.uint64), threads=1)
            for place in np.flatnonzero(np.isin(self._ids, list(ids)))[::-1].tolist():
                self._ids[place] = self._ids[-1]
                self._ids.pop()
                start = place * self._dimensions
                self._loose[start : start + self._dimensions] = self._loose[-self._dimensions :]
                del self._loose[-self._dimensions :]

    def nearest(self, vector: bytes, count: int) -> list[int]:
        asked = np.frombuffer(vector, np.int8)
        with self._lock:
            if self._graph is not None and not self._ids:
                keys: list[int] = self._graph.search(asked, count, threads=1).keys.tolist()
                return keys
            found: list[tuple[float, int]] = []
            if self._ids:
                loose = search(
                    self._rows(), asked, min(count, len(self._ids)), MetricKind.Cos, exact=True, threads=1
                )
                found += zip(
                    loose.distances.tolist(), [self._ids[k] for k in loose.keys.tolist()], strict=True
                )
            if self._graph is not None:
                linked = self._graph.search(asked, count, threads=1)
                found += zip(linked.distances.tolist(), linked.keys.tolist(), strict=True)
        return [id for _, id in sorted(found)[:count]]

    def link_some(self) -> bool:
        """Move a few vectors into the graph, briefly enough not to hold up lookups. False when done."""
        with self._lock:
            if not self._ids or (self._graph is None and len(self._ids) <= SCANNED):
                return False
            if self._graph is None:
                self._graph = Index(
                    ndim=self._dimensions, metric=MetricKind.Cos, dtype="i8", expansion_add=96
                )
            self._graph.add(np.array(self._ids[-_STEP:], np.uint64), self._rows()[-_STEP:].copy(), threads=1)
            del self._ids[-_STEP:], self._loose[-_STEP * self._dimensions :]
            return True

    def _rows(self) -> np.ndarray:
        return np.frombuffer(self._loose, np.int8).reshape(-1, self._dimensions)
