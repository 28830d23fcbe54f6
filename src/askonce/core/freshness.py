"""How long an entry lives, and whether it is fresh enough for a request."""

from msgspec import Struct

from askonce.core.entry import Head
from askonce.core.outcome import Reason

CLOCK_SKEW = 2.0
"""An entry from further in the future than this has an unknown age."""


class Life(Struct, frozen=True, gc=False):
    ttl: float
    jitter: float = 0.0
    stale_while_revalidate: float = 0.0
    stale_if_error: float = 0.0

    @property
    def longest(self) -> float:
        return self.ttl + max(self.stale_while_revalidate, self.stale_if_error)


def deadlines(life: Life, started: float, cap: float | None, chance: float) -> tuple[float, float]:
    """When the entry stops being fresh, and when its last stale window closes. Jitter only shortens."""
    ttl = life.ttl if cap is None else min(life.ttl, cap)
    fresh_until = started + ttl * (1 - life.jitter * chance)
    return fresh_until, fresh_until + life.longest - life.ttl


def too_old(head: Head, now: float, grace: float, max_age: float | None) -> Reason | None:
    """Why the entry's age rules it out, given that it may be stale by `grace` seconds."""
    if now >= head.fresh_until + grace or now >= head.keep_until or head.started > now + CLOCK_SKEW:
        return Reason.EXPIRED
    if max_age is not None and now - head.started > max_age:
        return Reason.MAX_AGE
    return None
