"""Whether a process's memory and descriptors stay flat."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

LEAST_REQUESTS = 200_000
"""In a shorter run the bounded caches and pools are still filling, so nothing is judged."""
REST_SECONDS = 6
"""By then a gateway has closed its idle connections to the upstream."""
_LASTING_CONNECTIONS = 16
"""Those to Redis and to the encoder stay."""


class Sample(NamedTuple):
    requests: int
    megabytes: float
    descriptors: int
    """Without the connections."""
    connections: int
    """These follow the load: callers and the gateway both keep theirs open for the next request."""


def thirds(samples: Sequence[Sample]) -> list[Sequence[Sample]]:
    size = max(1, len(samples) // 3)
    return [samples[:size], samples[size:-size] or samples, samples[-size:]]


def growth(samples: Sequence[Sample], at_rest: Sample) -> list[str]:
    """`at_rest` was taken after the callers had left."""
    if not samples or samples[-1].requests < LEAST_REQUESTS:
        return []
    first, middle, last = thirds(samples)
    found = []
    before, after = (median(sample.megabytes for sample in part) for part in (middle, last))
    if after > 1.1 * before:
        found.append(f"memory grew from {before:.0f} MB in the middle third to {after:.0f} MB in the last")
    most, fewest = max(sample.descriptors for sample in first), min(sample.descriptors for sample in last)
    if fewest > most + 8:
        found.append(
            f"descriptors grew from at most {most} in the first third to at least {fewest} in the last"
        )
    if at_rest.connections > _LASTING_CONNECTIONS:
        found.append(f"{at_rest.connections} connections stayed open after the callers had left")
    return found
