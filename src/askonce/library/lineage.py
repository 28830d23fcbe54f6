"""What a computation was built on. Whatever an inner cached call rests on, the enclosing one does too."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from askonce.core.entry import Head
from askonce.core.markers import split_dependency
from askonce.core.outcome import Outcome
from askonce.engine.ask import Findings
from askonce.engine.flight import Flight

NEVER = 0.0
"""As a deadline: what is built on this is not stored."""


class Basis(NamedTuple):
    """What an inner result that has no entry would have rested on."""

    depends: tuple[str, ...]
    guards: Mapping[str, int]
    epoch: str
    """Empty if there are no guards."""
    fresh_until: float | None


def basis_of(flight: Flight) -> Basis:
    ask, findings = flight.ask, flight.findings
    life = min(ttl for ttl in (ask.life.ttl, ask.ttl, findings.ttl) if ttl is not None)
    fresh_until = (
        flight.started + life if findings.until is None else min(flight.started + life, findings.until)
    )
    return Basis((*ask.depends, *findings.depends), flight.guards(), flight.ledger.epoch, fresh_until)


class Lineage:
    """Collects for one running computation. Its threads and tasks only append, so it needs no lock."""

    __slots__ = ("declared", "foreign", "inner", "key", "outer", "requests")

    def __init__(self, key: str, outer: "Lineage | None") -> None:
        self.key = key
        self.outer = outer
        self.declared: list[str] = []
        self.foreign = False
        """It used a result of another store, whose invalidations would never reach this one."""
        self.inner: dict[int, Head | Basis] = {}
        self.requests: list[Callable[[], Sequence[Head | Basis]]] = []
        """Asked at the end, since a stream's basis is not known until it has been read."""

    def inherit(self, basis: Head | Basis) -> None:
        self.inner[id(basis)] = basis

    def is_computing(self, key: str) -> bool:
        lineage: Lineage | None = self
        while lineage is not None and lineage.key != key:
            lineage = lineage.outer
        return lineage is not None

    def read_so_far(self) -> tuple[str, ...]:
        """What a prompt that is made now may have been made from."""
        return tuple(
            {*self.declared, *(name for basis in list(self.inner.values()) for name in basis.depends)}
        )

    def findings(self, epoch: str) -> Findings:
        guards: dict[str, int] = {}
        deadlines, depends = [], set(self.declared)
        for basis in self._bases():
            depends.update(basis.depends)
            if basis.epoch not in (epoch, ""):
                self.foreign = True
                deadlines.append(NEVER)
                continue
            if basis.fresh_until is not None:
                deadlines.append(basis.fresh_until)
            for name, limit in basis.guards.items():
                guards[name] = min(limit, guards.get(name, limit))
        return Findings(tuple(depends), None, min(deadlines, default=None), guards)

    def _bases(self) -> list[Head | Basis]:
        return [*list(self.inner.values()), *(basis for bases in list(self.requests) for basis in bases())]


current_lineage: ContextVar[Lineage | None] = ContextVar("askonce.lineage", default=None)
latest: ContextVar[Outcome | None] = ContextVar("askonce.outcome", default=None)


def depends_on(*names: str) -> None:
    """Say what the running cached call rests on: "doc:42", or "doc:7@5" for revision 5.

    Outside a cached call there is nothing to attach them to, and nothing happens.
    """
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f'depends_on takes names such as "doc:42" one by one, not a {type(name).__name__}'
            )
        split_dependency(name)
    if (lineage := current_lineage.get()) is not None:
        lineage.declared += map(str.strip, names)


def last_outcome() -> Outcome | None:
    """How the latest cached call of this thread or task ended."""
    return latest.get()
