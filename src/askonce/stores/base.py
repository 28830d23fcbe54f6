"""What every store provides. A method that cannot do its work raises StoreError, without a long wait."""

import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from askonce.core.entry import Entry, EntryMeta
from askonce.core.invalidation import Change, Ledger, Markers
from askonce.settings.store import StoreLimits

STORE_TIMEOUT = 0.2
"""Seconds that a request may wait for a store that does not answer; the promise to users is 250 ms."""
MOST_MARKERS = 1_000_000


def new_epoch() -> str:
    return secrets.token_hex(8)


class Lease(Struct, frozen=True, gc=False):
    """The right to compute one key."""

    key: str
    token: str
    stamp: int
    """The ledger's counter when the holder began."""


class Claim(IntEnum):
    LOST = 0
    WON = 1
    VACANT = 2
    """The lease was won and nothing is stored under the key, so the winner need not look again."""


class StoreUsage(Struct, frozen=True):
    entries: int
    bytes: int | None
    """None where the store cannot tell."""
    evictions: int
    """The evictions that this process has made."""


class Page(Struct, frozen=True):
    metas: dict[str, EntryMeta | None]
    """By key; None stands for an entry that cannot be read."""
    cursor: str
    """Empty after the last page."""
    sealed: dict[str, bytes] = {}
    """The metadata as it was stored, by which `erase` tells whether an entry has been replaced since."""


class CandidateFilter(Struct, frozen=True):
    words: Sequence[bytes]
    """The store may leave out an entry that lacks one of these words."""
    markers: Sequence[Collection[str]]
    """The store may leave out an entry unless it has a marker from each of these sets."""
    key_prefix: str
    by_hits: bool
    """The entries with the most hits come first; otherwise the newest do."""


class Candidate(Struct, frozen=True, gc=False):
    meta: EntryMeta
    hits: int
    cursor: str
    """Continues the listing after this entry."""


WordsOf = Callable[[Entry], Awaitable[Collection[bytes]]]
"""Gives the words by which an entry is found."""


class Store(Protocol):
    shared: bool
    """Whether processes on other machines can use it too."""

    @property
    def limits(self) -> StoreLimits:
        """The limits in force, as last read. Until then, those that this process was given."""

    async def read_limits(self) -> StoreLimits:
        """Read the limits from the store again, as `verify` and `tidy` also do."""

    async def verify(self) -> None:
        """Called at start. Raises SettingsError if the store can never work, but not if it is merely down."""

    async def ledger(self) -> Ledger:
        """Reflects every `record` that returned, anywhere, before this call began. Runs on every hit."""

    def known_ledger(self) -> Ledger | None:
        """What `ledger` would return, if that can be told without waiting."""

    async def markers(self, names: Collection[str]) -> Markers:
        """The values of these markers. They are at least as recent as any ledger that was returned before."""

    async def record(self, change: Change, confirm: bool = True) -> Ledger | None:
        """Apply the change and return the ledger just after it, or None if `replaces` did not match.

        A confirmed change is never lost unless the epoch changes too. Confirming can take a second.
        """

    async def prune(self, before: float) -> None:
        """Forget markers last raised before this time, and the oldest non-floors beyond MOST_MARKERS.

        EVERYTHING rises to the counter at which they were last raised, so no invalidated entry returns.
        """

    async def get(self, keys: Collection[str]) -> dict[str, Entry]:
        """Whatever is stored under these keys, valid or not.

        If this process's clock is behind the one that dated an entry, the entry's times are moved back.
        """

    async def put(self, entries: Collection[Entry], lease: Lease | None = None) -> bool:
        """Store within the size limit and the owner's quota, and end the lease.

        False, with nothing written, if the lease has passed to another holder or an entry can never fit.
        Only one entry goes with a lease.
        """

    def touch(self, key: str) -> None:
        """Count a hit, for eviction and for the listing by hits. Runs on every hit, so it does no I/O."""

    async def erase(self, keys: Collection[str], seen: Page | None = None) -> None:
        """With `seen`, an entry that has been replaced since that page was read stays."""

    async def scan(self, cursor: str = "") -> Page:
        """The metadata of a few hundred entries. Every entry that stays throughout is seen at least once."""

    async def candidates(self, wanted: CandidateFilter, cursor: str) -> tuple[list[Candidate], str]:
        """The next entries in order, valid or not, and a cursor that is empty at the end.

        Raises ValueError for a cursor that it did not make.
        """

    async def unindexed(self) -> bool:
        """Whether `index_some` has work to do."""

    async def index_some(self, words_of: WordsOf) -> bool:
        """Spend a few milliseconds on the index that `candidates` uses. False once it is up to date."""

    async def claim(self, lease: Lease, seconds: float, outranks: int = 0) -> Claim:
        """Take the lease if it is free, has timed out or has a stamp below `outranks`."""

    async def renew(self, leases: Collection[Lease], seconds: float) -> None:
        """Extend each of these leases that is still held."""

    async def release(self, lease: Lease) -> None:
        """End the lease if it is still held."""

    async def kv_get(self, name: str) -> bytes | None:
        """A small shared record. Records outlast restarts, but a store that is damaged may lose them."""

    async def kv_get_all(self, group: str) -> dict[str, bytes]:
        """Every record of a small group, by member, at a cost that depends on the group alone."""

    async def kv_set(self, name: str, value: bytes, seconds: float, member: str = "") -> None:
        """Keep a record for this long; with `member`, as one of the group `name`."""

    async def count(self, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        """Add to shared counters and return their totals. Each vanishes this long after its first use."""

    async def tidy(self) -> None:
        """Routine work, once a second: read the limits, write hit counts, drop what has expired, evict."""

    async def scrub(self) -> None:
        """Make what was erased unreadable on disk too."""

    async def usage(self) -> StoreUsage: ...

    async def close(self) -> None: ...
