"""What one router has noticed about its traffic as a whole."""

from collections import Counter, deque

_WINDOW = 4096
_HOT = 1.25
# A prefix that takes over, as after a release, is hot long before the window shows it.
_LATEST, _SURGE = 8, 7


class Habits:
    def __init__(self, peers_known: bool) -> None:
        self._peers_known = peers_known
        self._trunks: Counter[int] = Counter()
        self._latest: deque[list[int]] = deque(maxlen=_LATEST)
        self._requests = 0
        self._usual_size = 0.0
        self._reuses = 0
        self._unforeseen = 0.0

    def note_trunks(self, trunks: list[int]) -> None:
        """Count one request, with the prefixes that it shares with other conversations."""
        for trunk in trunks:
            self._trunks[trunk] += 1
        self._latest.append(trunks)
        self._requests += 1
        if self._requests >= _WINDOW:
            self._trunks = Counter({key: uses // 2 for key, uses in self._trunks.items() if uses > 1})
            self._requests //= 2

    def is_hot(self, trunk: int, replicas: int) -> bool:
        """Hot is more traffic than one replica's share."""
        return (
            self._trunks[trunk] * replicas >= _HOT * self._requests
            or sum([trunk in trunks for trunks in self._latest]) >= _SURGE
        )

    def usual_size(self, size: int) -> float:
        """Count one prompt, and return the mean size of recent ones."""
        self._usual_size += (size - self._usual_size) / 100 if self._usual_size else size
        return self._usual_size

    def note_reuse(self, foreseen: bool) -> None:
        """A conversation went on. If this router did not foresee that, another served its last turn."""
        self._reuses += 1
        self._unforeseen += ((not foreseen) - self._unforeseen) / min(self._reuses + 12, 64)

    @property
    def peers(self) -> float:
        """From 0 to 1: how sure it is that other routers send to the same replicas."""
        return 1.0 if self._peers_known else min(1.0, max(0.0, (self._unforeseen - 0.08) * 10))
