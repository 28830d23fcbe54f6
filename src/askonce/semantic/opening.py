"""Building the tier that the settings describe. Importing this loads no model library."""

import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from askonce.core.errors import SettingsError
from askonce.settings.semantic import SemanticSettings

if TYPE_CHECKING:
    from askonce.semantic.archive.base import Archive
    from askonce.semantic.tier import SemanticTier


def open_archive(
    data_dir: Path | None, store_url: str | None = None, namespace: str | None = None
) -> "Archive":
    """On the Redis at `store_url`, else in the data folder, else in memory."""
    if store_url:
        from askonce.semantic.archive.redis import RedisArchive

        return RedisArchive(store_url, namespace or "default")
    from askonce.semantic.archive.embedded import EmbeddedArchive

    if data_dir is None:
        return EmbeddedArchive(None)
    data_dir.mkdir(0o700, parents=True, exist_ok=True)
    return EmbeddedArchive(data_dir / "semantic.db")


def open_tier(
    settings: SemanticSettings,
    data_dir: Path | None,
    store_url: str | None = None,
    namespace: str | None = None,
    *,
    now: Callable[[], float] = time.time,
    random: Callable[[], float] = random.random,
) -> "SemanticTier":
    """Blocks while models are fetched and loaded. Raises an AskonceError that names what is amiss."""
    try:
        from askonce.semantic.encoders.loading import load_cross_encoder, load_encoder
        from askonce.semantic.images.encoders import load_image_encoder
        from askonce.semantic.tier import SemanticTier

        archive = open_archive(data_dir, store_url, namespace)
    except ModuleNotFoundError as error:
        needs = f"the semantic tier needs {error.name}: install askonce with its `all` extra"
        raise SettingsError(needs) from error
    try:
        return SemanticTier(
            settings,
            archive,
            load_encoder(settings.encoder),
            cross_encoder=load_cross_encoder(settings.cross_encoder) if settings.cross_encoder else None,
            image_encoder=load_image_encoder(settings.image_encoder),
            now=now,
            random=random,
        )
    except BaseException:
        archive.close()
        raise
