"""Noticing a caller who was given a cached answer and at once asks again."""

from askonce.core.outcome import Reason, Result
from askonce.exchange.turn import Turn

_MOST_REMEMBERED = 50_000


class Reasks:
    """A repeat alone is just another hit. It counts if it refuses the cache, or is of the same session."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._young: dict[object, tuple[float, Result]] = {}
        self._old: dict[object, tuple[float, Result]] = {}

    def served(self, turn: Turn, session: bytes | None) -> Result | None:
        """Returns the result of the answer that this request asks for again."""
        key, young = turn.look.key, self._young
        young[key] = mark = turn.began, turn.outcome.result
        if len(young) > _MOST_REMEMBERED:
            self._young, self._old = {}, young
        if session is None:
            return None
        earlier = self._take((key, hash(session)), turn)
        self._young[key, hash(session)] = mark
        return earlier

    def missed(self, turn: Turn) -> Result | None:
        refused = turn.outcome.reason in (Reason.NO_CACHE, Reason.MAX_AGE)
        return self._take(turn.look.key, turn) if refused else None

    def _take(self, key: object, turn: Turn) -> Result | None:
        old = self._old.pop(key, None)
        mark = self._young.pop(key, old)
        return mark[1] if mark is not None and turn.began - mark[0] <= self.seconds else None
