"""A flight is one computation in progress, which identical requests share.

The request that started it is its leader, and the others are its waiters. A lease in the store keeps other
processes from starting the same computation.
"""

import math
import os
import threading
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto

from askonce.core.entry import EntryMeta
from askonce.core.invalidation import Ledger
from askonce.engine.request import (
    NO_DIRECTIVES,
    CacheRequest,
    Directives,
    LookupResult,
    Stamp,
    marker_limits_of,
)
from askonce.runtime.base import Runtime
from askonce.stores.base import Lease

NO_LEDGER = Ledger("", 0)
"""Stands in for the ledger while the store cannot be reached."""


class Ending(Enum):
    """How a flight ended, named by what its waiters do next."""

    TAKE = auto()
    """They take its result, stored or not."""
    ALONE = auto()
    """The result is for its own caller only: each computes for itself."""
    AGAIN = auto()
    """There is no result: they look again, and one of them leads."""


class Flight:
    __slots__ = (
        "_callers",
        "announced",
        "cache_request",
        "called_at",
        "cancel",
        "directives",
        "done",
        "ending",
        "key",
        "lease",
        "leased",
        "ledger",
        "meta",
        "on_abandoned",
        "replaces",
        "result",
        "salt",
        "stalled",
        "started",
        "takes_over",
    )

    def __init__(
        self, cache_request: CacheRequest, lookup: LookupResult, ledger: Ledger, runtime: Runtime
    ) -> None:
        self.leased = False
        self.replaces = False
        """Its answer takes the place of one that other processes may still hold as fresh."""
        self.directives = NO_DIRECTIVES
        self.ending: Ending | None = None
        self.result: object = None
        """What the leader shares with its waiters. The proxy and the library each put their own type here."""
        self.meta: EntryMeta | None = None
        """The entry's metadata, once it is stored."""
        self.on_abandoned: Callable[[], object] | None = None
        """Called when the last caller has left before the end."""
        self.cancel: Callable[[], object] | None = None
        """Stops the computation. It is set once the leader has left before any answer came."""
        self.stalled = False
        """A caller has given up on it, and nothing has arrived since. No new request joins it."""
        self.takes_over: Sequence[Flight] = ()
        """The stalled flights in whose place this one was started."""
        self.called_at = math.inf
        """When the computation began, on the monotonic clock. It is only kept while the store is down."""
        self.cache_request = cache_request
        self.key = lookup.key
        self.salt = lookup.salt
        self.ledger = ledger
        """It was read before the computation began, so any later invalidation counts against the answer."""
        self.started = lookup.now
        self.lease = Lease(lookup.key, os.urandom(8).hex(), ledger.counter)
        self.announced = runtime.signal()
        """Set once the directives are known, or the flight has ended."""
        self.done = runtime.signal()
        self._callers: set[object] = set()

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.ledger, self.salt, self.started)

    def announce(self, directives: Directives) -> None:
        self.directives = directives
        self.announced.set()

    def marker_limits(self) -> dict[str, int]:
        """The limits that the answer will be stored with, as far as they are known yet."""
        return marker_limits_of(self.stamp, self.cache_request, self.key, self.directives)

    @property
    def callers(self) -> Collection[object]:
        """The leader and the waiters that have not left."""
        return self._callers

    def enter(self, caller: object) -> None:
        self._callers.add(caller)

    def leave(self, caller: object) -> None:
        self._callers.discard(caller)
        if self.is_abandoned and self.on_abandoned is not None:
            self.on_abandoned()

    @property
    def is_empty(self) -> bool:
        return not self._callers

    @property
    def is_abandoned(self) -> bool:
        return self.ending is None and self.is_empty


class Flights:
    """This process's flights: at most one that can be joined for each key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.joinable: dict[str, Flight] = {}
        self.running: set[Flight] = set()

    def join(self, flight: Flight, displacing: Flight | None = None) -> Flight:
        """The flight to wait for, or this very one if its caller is to lead."""
        with self._lock:
            ahead = self.joinable.get(flight.key)
            if ahead is not None and ahead is not displacing and not flight.cache_request.refresh:
                if not ahead.stalled:
                    return ahead
                flight.takes_over = [one for one in (ahead, *ahead.takes_over) if one.ending is None]
            self.joinable[flight.key] = flight
            self.running.add(flight)
            return flight

    def end(self, flight: Flight, ending: Ending) -> bool:
        """Only the first ending counts."""
        with self._lock:
            if flight.ending is not None:
                return False
            flight.ending, flight.on_abandoned, flight.takes_over = ending, None, ()
            self.running.discard(flight)
            if self.joinable.get(flight.key) is flight:
                del self.joinable[flight.key]
        flight.announced.set()
        flight.done.set()
        return True
