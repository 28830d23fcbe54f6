"""When the upstream last accepted each credential, so that a revoked key stops reading the cache."""

import contextlib

import msgspec

from askonce.core.errors import StoreError
from askonce.core.ledger import Change, Ledger
from askonce.core.markers import marker
from askonce.core.recent import Recent
from askonce.engine.bookkeeper import Bookkeeper
from askonce.stores.base import Store

_REFUSED = b"refused"
_REFUSAL_SECONDS = 5


class Vouchers:
    def __init__(self, store: Store, books: Bookkeeper, window: float) -> None:
        self._store = store
        self._books = books
        self._kept = self.window = window
        self.accepted: Recent[str, float] = Recent(100_000)
        self._written: Recent[str, tuple[float, Ledger]] = Recent(100_000)
        self.unrecorded: set[str] = set()
        """Refusals that the store has yet to take."""

    def vouch_for(self, voucher: str, computed: float, now: float) -> bool:
        """As far as this process knows. An entry's own computation shows that the key was good then."""
        if voucher in self.unrecorded:
            return False
        return not voucher or now - computed <= self.window or self._covers(self.accepted.get(voucher), now)

    def _covers(self, accepted: float | None, now: float) -> bool:
        return accepted is not None and abs(now - accepted) <= self.window

    async def confirm(self, voucher: str, now: float) -> bool:
        """Ask the store, since another worker may have seen the credential accepted."""
        record = await self._store.recall(marker("voucher", voucher))
        try:
            accepted = msgspec.msgpack.decode(record or _REFUSED, type=float)
        except msgspec.DecodeError:
            return False
        self.accepted.put(voucher, accepted)
        return self._covers(accepted, now)

    async def accept(self, voucher: str, at: float, ledger: Ledger) -> None:
        self.accepted.put(voucher, at)
        written = self._written.get(voucher)
        # A changed ledger may mean that another worker has recorded a refusal over our last word.
        if written is None or written[1] is not ledger or abs(at - written[0]) > self.window / 10:
            self._written.put(voucher, (at, ledger))
            try:
                record = msgspec.msgpack.encode(at)
                await self._store.remember(marker("voucher", voucher), record, self._kept)
            except StoreError:
                self._written.put(voucher, (0, ledger))
                raise

    async def refuse(self, voucher: str) -> None:
        """Invalidate the credential's entries; but only once for a client that keeps trying a bad key."""
        self.accepted.put(voucher, 0)
        name, retrying = marker("voucher", voucher), voucher in self.unrecorded
        self.unrecorded.add(voucher)
        if retrying or await self._store.recall(name) != _REFUSED:
            # A store that is too full for this still takes the invalidation.
            with contextlib.suppress(StoreError):
                await self._store.remember(name, _REFUSED, _REFUSAL_SECONDS)
            await self._books.record(Change(marks=(name,)))
        self.unrecorded.discard(voucher)
