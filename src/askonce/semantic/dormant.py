"""An archive opened only to erase from it, which needs no tier and no encoder."""

import time
from collections.abc import Sequence

from askonce.semantic.archive.base import Archive, Guarded, erasing
from askonce.semantic.archive.embedded import EmbeddedArchive
from askonce.semantic.opening import open_archive
from askonce.semantic.place import archive_file
from askonce.settings.model import Settings


class _Unindexed(EmbeddedArchive):
    def _vectors(self, scope: str) -> None:
        """Nothing is looked up, so no vector is loaded."""


class Dormant:
    """Calls block, and raise StoreError."""

    def __init__(self, settings: Settings) -> None:
        url, namespace = settings.store.url, settings.store.namespace
        self._settings = settings.semantic
        self._archive: Archive = (
            open_archive(None, url, namespace) if url else _Unindexed(archive_file(settings))
        )

    def guarded(self, after: int) -> list[Guarded]:
        return self._archive.guarded(after)

    def keyed(self, key: str) -> list[Guarded]:
        return [one for id in self._archive.keyed(key) for one in self.guarded(id - 1)[:1] if one.id == id]

    def erase(self, ids: Sequence[int], with_their_groups: Sequence[int] = ()) -> None:
        # These are slow to load, and most sweeps find nothing to erase.
        from askonce.semantic.learner import Learner
        from askonce.semantic.sharing import SharedEvidence

        shared = SharedEvidence(self._archive)
        learner = Learner(self._settings, self._archive, shared, None, time.time)
        for records in erasing(self._archive, ids, with_their_groups):
            learner.uncount(records)
        shared.share(everything=True)

    def expire(self) -> None:
        born_before = time.time() - self._settings.max_age
        while surplus := self._archive.surplus(self._settings.max_entries, born_before):
            self.erase(surplus)

    def close(self) -> None:
        try:
            self._archive.tidy(time.time())
        finally:
            self._archive.close()
