"""Finding an entry that is valid for a request: fresh, not invalidated, and its credential accepted."""

from collections.abc import Sequence

from askonce.core.errors import StoreError
from askonce.core.freshness import too_old
from askonce.core.ledger import Ledger, survives
from askonce.core.markers import RELOAD
from askonce.core.notes import read_notes, salt_of
from askonce.core.outcome import Reason
from askonce.engine.ask import Ask, Look, labelled
from askonce.engine.bookkeeper import Bookkeeper
from askonce.engine.faults import Faults
from askonce.engine.vouchers import Vouchers
from askonce.runtime.base import Runtime
from askonce.stores.base import Store
from askonce.stores.local import Copy, LocalCopies

_TOUCH_SECONDS = 30


class Lookup:
    def __init__(
        self,
        store: Store,
        runtime: Runtime,
        copies: LocalCopies,
        books: Bookkeeper,
        vouchers: Vouchers,
        faults: Faults,
    ) -> None:
        self._store = store
        self._runtime = runtime
        self._copies = copies
        self._books = books
        self._vouchers = vouchers
        self._faults = faults

    async def begin(self, ask: Ask) -> Look:
        """Capture the labels and the stamp, and take a local copy if it needs no further I/O."""
        try:
            return self.peek(ask, await self._store.ledger())
        except StoreError as error:
            self._faults.note(error)
            return Look(ask.key, None, "", self._runtime.now(), None, Reason.STORE_ERROR)

    def peek(self, ask: Ask, ledger: Ledger) -> Look:
        """`begin`, given a ledger read since the request began. Raises StoreError if that is corrupt."""
        seen, salt = self._books.salted
        if seen is not ledger:
            salt = self._books.notice(ledger)
        if ask.labels is not None:
            salt = salt_of({**read_notes(ledger.notes).labels, **ask.labels})
        key, now = labelled(ask.key, salt), self._runtime.now()
        copy = self._copies.get(key)
        if (
            copy is not None
            and copy.checked is ledger
            and too_old(copy.head, now, 0, ask.max_age) is None
            and not ask.refresh
            and self._vouchers.vouch_for(ask.voucher, copy.head.started, now)
        ):
            copy.used = True
            if now >= copy.touch_after:
                self._touch(copy, now)
            return Look(key, ledger, salt, now, copy)
        return Look(key, ledger, salt, now)

    async def find(
        self,
        ask: Ask,
        keys: Sequence[str],
        *,
        ledger: Ledger | None = None,
        grace: float = 0,
        reread: bool = False,
        vouch: bool = True,
    ) -> list[Copy | Reason]:
        """For each entry id, the entry or why it cannot be served.

        `ledger` must have been read since the request began. `grace` is how stale an entry may be.
        `reread` passes over local copies, for an entry that another process may just have replaced.
        """
        try:
            found = await self._load(ask, keys, grace, reread)
            live = [copy for copy in found if isinstance(copy, Copy)]
            if not live:
                return found
            now = self._runtime.now()
            dead = await self.invalidated(live, ledger or await self._store.ledger())
            accepted = not vouch or all(
                self._vouchers.vouch_for(ask.voucher, copy.head.started, now) for copy in live
            )
            accepted = accepted or await self._vouchers.confirm(ask.voucher, now)
            if dead and not reread:
                return await self.find(ask, keys, ledger=ledger, grace=grace, reread=True, vouch=vouch)
        except StoreError as error:
            self._faults.note(error)
            return [Reason.STORE_ERROR] * len(keys)
        for position, copy in enumerate(found):
            if not isinstance(copy, Copy):
                continue
            if copy in dead or ask.voucher in self._vouchers.unrecorded:
                found[position] = Reason.INVALIDATED
            elif not accepted:
                found[position] = Reason.CREDENTIAL
            elif now >= copy.touch_after:
                self._touch(copy, now)
        return found

    async def _load(self, ask: Ask, keys: Sequence[str], grace: float, reread: bool) -> list[Copy | Reason]:
        now = self._runtime.now()
        copies: dict[str, Copy] = {}
        for key in () if reread else keys:
            copy = self._copies.get(key)
            if copy is not None and too_old(copy.head, now, 0, ask.max_age) is None:
                copy.used = True
                copies[key] = copy
        if wanted := [key for key in keys if key not in copies]:
            entries = await self._store.get(wanted)
            if not (entries or copies):
                return [Reason.ABSENT] * len(keys)
            for key, entry in entries.items():
                held = self._copies.get(key)
                if held is None or held.head != entry.head:
                    held = Copy(entry)
                    self._copies.add(held)
                copies[key] = held
            now = self._runtime.now()
        return [
            too_old(copies[key].head, now, grace, ask.max_age) or copies[key]
            if key in copies
            else Reason.ABSENT
            for key in keys
        ]

    async def invalidated(self, copies: Sequence[Copy], ledger: Ledger) -> set[Copy]:
        """Check the copies against the markers, and drop those that fail."""
        unchecked = [copy for copy in copies if copy.checked is not ledger]
        # Nothing has changed since such an entry was checked on its way into the store.
        doubtful = [c for c in unchecked if c.head.stamp != ledger.counter or c.head.epoch != ledger.epoch]
        dead: set[Copy] = set()
        if doubtful:
            names = {name for copy in doubtful for name in copy.head.guards}
            markers = await self._store.markers({RELOAD, *names})
            reload = markers.values.get(RELOAD, 0)
            dead = {
                copy
                for copy in doubtful
                if not survives(copy.head, markers)
                or (copy.head.depends and copy.checked and copy.checked.counter < reload)
            }
        for copy in unchecked:
            if copy in dead:
                self._copies.drop(copy.head.key)
            else:
                copy.checked = ledger
        return dead

    def _touch(self, copy: Copy, now: float) -> None:
        copy.touch_after = now + _TOUCH_SECONDS
        self._store.touch(copy.head.key)
