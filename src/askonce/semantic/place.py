"""Where a namespace's archive lies, and whether there is one. Importing this loads no model library."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from askonce.assembly import Assembly
from askonce.settings.model import Settings

if TYPE_CHECKING:
    from askonce.stores.redis.store import RedisStore


def archive_folder(settings: Settings) -> Path:
    """Records are checked against the ledger of one namespace, so two must never share an archive."""
    namespace = settings.store.namespace or "default"
    return settings.folder if namespace == "default" else settings.folder / f"{namespace}.semantic"


def archive_file(settings: Settings) -> Path:
    return archive_folder(settings) / "semantic.db"


async def has_archive(assembly: Assembly) -> bool:
    """Creates nothing. Raises StoreError."""
    if assembly.settings.store.url is None:
        return archive_file(assembly.settings).is_file()
    store = cast("RedisStore", assembly.store)
    return bool(await store.server.call("EXISTS", f"{store.keys.named('semantic', 'semantic')}:ids"))
