"""One computation in progress, and the callers who wait for it."""

import os
import threading
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from askonce.core.entry import Head
from askonce.core.ledger import Ledger
from askonce.core.markers import dependency_guards, marker, selectable
from askonce.engine.ask import Ask, Findings, Look
from askonce.runtime.base import Runtime
from askonce.stores.base import Lease

NO_FINDINGS = Findings()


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
        "_aboard", "announced", "ask", "deserted", "done", "ending", "findings", "head", "key",
        "lease", "leased", "ledger", "replaces", "result", "salt", "started",
    )  # fmt: skip

    def __init__(self, ask: Ask, look: Look, ledger: Ledger, runtime: Runtime) -> None:
        self.ask = ask
        self.key = look.key
        self.salt = look.salt
        self.ledger = ledger
        """Read before the computation began: its counter is the stamp."""
        self.started = look.now
        self.lease = Lease(look.key, os.urandom(8).hex(), ledger.counter)
        self.leased = False
        self.replaces = False
        """Its answer takes the place of one that other processes may still hold as fresh."""
        self.findings = NO_FINDINGS
        self.announced = runtime.signal()
        """Set once the findings are known, or the flight has ended."""
        self.done = runtime.signal()
        self.ending: Ending | None = None
        self.result: Any = None
        """Whatever the leader's front shares with its waiters."""
        self.head: Head | None = None
        """Of the entry, once it is stored."""
        self.deserted: Callable[[], object] | None = None
        """Called when the last caller has left before the end."""
        self._aboard: set[object] = set()

    def announce(self, findings: Findings) -> None:
        self.findings = findings
        self.announced.set()

    def guards(self, ask: Ask | None = None, key: str = "", markers: tuple[str, ...] = ()) -> dict[str, int]:
        """What the answer must survive, as far as that is known yet."""
        ask, key, stamp = ask or self.ask, key or self.key, self.ledger.counter
        tenant = ask.about.tenant
        own = (*selectable("entry", [key], tenant), marker("replaced", key), marker("labels", self.salt))
        guards = dict.fromkeys((*ask.markers, *own, *markers), stamp)
        if ask.depends or self.findings.depends:
            guards |= dependency_guards((*ask.depends, *self.findings.depends), tenant, stamp)
        for name, limit in self.findings.guards.items():
            guards[name] = min(limit, guards.get(name, limit))
        return guards

    def enter(self, caller: object) -> None:
        self._aboard.add(caller)

    def leave(self, caller: object) -> None:
        self._aboard.discard(caller)
        if self.is_deserted and self.deserted is not None:
            self.deserted()

    @property
    def is_empty(self) -> bool:
        return not self._aboard

    @property
    def is_deserted(self) -> bool:
        return self.ending is None and self.is_empty


class Flights:
    """This process's flights: at most one that can be joined for each key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.joinable: dict[str, Flight] = {}
        self.running: set[Flight] = set()

    def board(self, flight: Flight, displacing: Flight | None = None) -> Flight:
        """The flight to wait for, or this very one if its caller is to lead."""
        with self._lock:
            ahead = self.joinable.get(flight.key)
            if ahead is not None and ahead is not displacing and not flight.ask.refresh:
                return ahead
            self.joinable[flight.key] = flight
            self.running.add(flight)
            return flight

    def end(self, flight: Flight, ending: Ending) -> bool:
        """Only the first ending counts."""
        with self._lock:
            if flight.ending is not None:
                return False
            flight.ending, flight.deserted = ending, None
            self.running.discard(flight)
            if self.joinable.get(flight.key) is flight:
                del self.joinable[flight.key]
        flight.announced.set()
        flight.done.set()
        return True
