"""The `[store]` table."""

from askonce.settings.base import MEGABYTE, Megabytes, Name, Seconds, Table


class StoreSettings(Table, frozen=True):
    url: str | None = None
    """A Redis or Valkey server; without it, entries live in the data folder."""
    namespace: Name | None = None
    memory_mb: Megabytes = 64
    disk_mb: Megabytes = 1024
    tenant_mb: Megabytes | None = None
    """The most that one tenant may store."""
    tenants_mb: dict[str, Megabytes] = {}
    """Quotas of named tenants, in place of `tenant_mb`."""
    lease_seconds: Seconds = 5
    credential_seconds: Seconds = 300
    """A hit needs the upstream to have accepted its credential within this time."""
    erase_seconds: Seconds = 300
    """Invalidated and expired content is physically gone within this time."""
    marker_seconds: Seconds = 86400
    """How long markers and revision floors outlast the longest-lived entry."""
    version_seconds: Seconds = 86400
    """How long the entries of a replaced version label are kept for a rollback."""

    def quota(self, owner: str) -> int | None:
        megabytes = self.tenants_mb.get(owner, self.tenant_mb)
        return None if megabytes is None else int(megabytes * MEGABYTE)
