"""Telling a slow server from a sound one. A miss makes several round trips, so their waits add up."""

_SLOW_SHARE = 0.1
_QUICK_TO_FORGIVE = 8
"""About the round trips of one miss."""


class Lag:
    """One server's recent slow round trips. All those in `debts` draw on the same patience.

    Without `debts`, slow round trips are expected, and each has the whole patience.
    """

    def __init__(self, patience: float, debts: "dict[Lag, float] | None") -> None:
        self.patience = patience
        self.slow_seconds = patience * _SLOW_SHARE
        self._debts = debts
        self._quick = 0

    @property
    def is_slow(self) -> bool:
        return self._debts is not None and self._quick < _QUICK_TO_FORGIVE

    @property
    def owed(self) -> float:
        return self._debts.get(self, 0) if self._debts else 0

    @property
    def left(self) -> float:
        """How long the next round trip may take. A quick one is never cut short."""
        if not self._debts:
            return self.patience
        return max(self.patience - sum(self._debts.copy().values()), self.slow_seconds)

    def quick(self) -> None:
        self._quick += 1
        if self._debts and not self.is_slow:
            self._debts.pop(self, None)

    def slow(self, owed: float) -> None:
        """`owed` counts on from the start of the round trip, so that waits side by side do not add up."""
        self._quick = 0
        if self._debts is not None:
            self._debts[self] = max(self.owed, owed)

    def start_over(self) -> None:
        self._quick = 0
        if self._debts:
            self._debts.pop(self, None)
