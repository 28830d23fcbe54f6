"""The engine: one per process and store, shared by every request."""

from collections.abc import Sequence

from askonce.core.errors import StoreError
from askonce.core.ledger import Ledger, within
from askonce.core.markers import ANY_MODEL
from askonce.core.outcome import Reason
from askonce.engine.ask import Draft
from askonce.engine.bookkeeper import Bookkeeper
from askonce.engine.faults import Faults
from askonce.engine.filling import Filling
from askonce.engine.flight import Ending, Flight, Flights
from askonce.engine.lookup import Lookup
from askonce.engine.vouchers import Vouchers
from askonce.runtime.base import Runtime
from askonce.runtime.blocking import run
from askonce.settings.base import MEGABYTE
from askonce.settings.store import StoreSettings
from askonce.stores.base import Lease, Store
from askonce.stores.local import LocalCopies


class Engine:
    """Requests come in as errands (`engine.errand`); a `Janitor` does the background work."""

    def __init__(self, store: Store, runtime: Runtime, settings: StoreSettings) -> None:
        self.store = store
        self.runtime = runtime
        self.settings = settings
        self.faults = Faults()
        self.copies = LocalCopies(int(settings.memory_mb * MEGABYTE))
        self.books = Bookkeeper(store, runtime)
        self.vouchers = Vouchers(store, self.books, settings.credential_seconds)
        self.flights = Flights()
        self.lookup = Lookup(store, runtime, self.copies, self.books, self.vouchers, self.faults)
        self._filling = Filling(store, runtime, self.copies, self.books)

    async def fill(self, flight: Flight, drafts: Sequence[Draft]) -> Reason | None:
        """Store a flight's answer, and return why not if it was not."""
        if not flight.leased:
            return Reason.STORE_ERROR
        try:
            return await self._filling.fill(flight, drafts)
        except StoreError as error:
            self.faults.note(error)
            return Reason.STORE_ERROR

    def end(self, flight: Flight, ending: Ending) -> None:
        """Wake the flight's waiters and give up its lease. Safe to call twice, and while being cancelled."""
        if self.flights.end(flight, ending) and flight.leased:
            flight.leased = False
            (run if self.runtime.blocking else self.runtime.spawn)(self._release(flight.lease))

    async def _release(self, lease: Lease) -> None:
        with self.faults:
            await self.store.release(lease)

    async def is_current(self, flight: Flight, ledger: Ledger) -> bool:
        """Whether a request that began under this ledger may have the flight's answer."""
        if flight.ledger.epoch != ledger.epoch:
            return False
        if flight.ledger.counter >= ledger.counter:
            return True
        guards = flight.guards() | (flight.head.guards if flight.head else {ANY_MODEL: flight.ledger.counter})
        return within(ledger.epoch, guards, await self.store.markers(guards))
