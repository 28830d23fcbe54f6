"""Choosing the store that the settings name."""

from pathlib import Path

from askonce.core.errors import SettingsError
from askonce.runtime.base import Runtime
from askonce.settings.store import StoreSettings
from askonce.stores.base import Store
from askonce.stores.sqlite.store import SqliteStore


def open_store(folder: Path, settings: StoreSettings, runtime: Runtime) -> Store:
    """Does no I/O yet."""
    if settings.url is None:
        return SqliteStore(folder, settings, runtime)
    try:
        from askonce.stores.redis.store import RedisStore
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"store.url needs {error.name}: install askonce with its `redis` extra"
        ) from error
    return RedisStore(settings, runtime)
