"""Find and open a namespace's archive. Importing this loads no library of the `semantic` extra."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from askonce.assembly import Assembly
from askonce.settings.model import Settings

if TYPE_CHECKING:
    from askonce.semantic.archive.archive import Archive
    from askonce.stores.redis.store import RedisStore

_FILE = "semantic.db"


def archive_folder(settings: Settings) -> Path:
    """Records are checked against the ledger of one namespace, so two must never share an archive."""
    namespace = settings.store.namespace or "default"
    return settings.folder if namespace == "default" else settings.folder / f"{namespace}.semantic"


def archive_file(settings: Settings) -> Path:
    return archive_folder(settings) / _FILE


async def has_archive(assembly: Assembly) -> bool:
    """Creates nothing. Raises StoreError."""
    if not assembly.settings.store.shared:
        return archive_file(assembly.settings).is_file()
    store = cast("RedisStore", assembly.store)
    return bool(await store.server.call("EXISTS", f"{store.keys.named('semantic', 'semantic')}:details"))


def open_archive(
    folder: Path | None, store_url: str | None = None, namespace: str | None = None, *, load: bool = True
) -> "Archive":
    """Open the archive on the server at `store_url`, or else in the folder, or else in memory.

    With `load`, a thread begins to read the large scopes. Raises SettingsError if it can never work.
    """
    from askonce.semantic.archive.archive import Archive

    if store_url:
        from askonce.semantic.archive.redis_records import RedisRecords

        archive = Archive(RedisRecords(store_url, namespace or "default"))
    else:
        from askonce.semantic.archive.sqlite_records import SqliteRecords

        archive = Archive(SqliteRecords(folder / _FILE if folder else None))
    if load:
        archive.load()
    return archive
