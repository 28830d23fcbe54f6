"""Hashes of a prompt's prefixes, at cuts that a longer version of the same prompt will make too."""

from bisect import bisect_left
from itertools import accumulate

import msgspec
import xxhash

from askonce.prefix.prompt import Prompt, utf8

# Cuts are made after this many parts at each end. The last ones are where the previous turn ended.
_EDGE_PARTS = 6


def _grid() -> list[int]:
    """Ever wider steps, so that the count grows with the logarithm of the prompt's size."""
    cuts = [256]
    while cuts[-1] < 1 << 32:
        cuts.append(cuts[-1] + max(256, cuts[-1] // 8))
    return cuts


_GRID = _grid()


class Trail(msgspec.Struct, frozen=True, gc=False):
    cuts: list[int]
    """Ascending lengths in bytes; the last is the whole prompt."""
    keys: list[int]
    preamble: int
    """Index of the cut that ends the tools and instructions, or -1."""
    resumed: int
    """The length that the previous turn's prompt had, or 0 for a first turn."""
    passing: set[int]
    """The cuts that later turns will no longer make."""

    def lasting_key(self, start: int) -> int:
        """The first key from this index on that every later turn of the conversation has too."""
        for index in range(start, len(self.cuts)):
            if self.cuts[index] not in self.passing:
                return self.keys[index]
        return self.keys[-1]


def trace(prompt: Prompt, scope: str) -> Trail:
    """Prompts of different scopes (model, adapter, version, salt) have no key in common."""
    parts = prompt.parts or [""]
    tail = max(_EDGE_PARTS, len(parts) - _EDGE_PARTS)
    if tail > _EDGE_PARTS:
        parts = [*parts[:_EDGE_PARTS], "".join(parts[_EDGE_PARTS:tail]), *parts[tail:]]
    pieces = [part.encode("utf-8", "surrogatepass") for part in parts]
    ends = list(accumulate(map(len, pieces)))
    cuts = sorted({*_GRID[: bisect_left(_GRID, ends[-1])], *ends})

    text = memoryview(b"".join(pieces))
    hasher = xxhash.xxh3_64(utf8(f"{len(scope)} {scope}"))
    keys, start = [], 0
    for cut in cuts:
        hasher.update(text[start:cut])
        keys.append(hasher.intdigest())
        start = cut
    preamble = min(prompt.preamble(), _EDGE_PARTS)
    last = bisect_left(cuts, ends[preamble - 1]) if preamble else -1
    answers = [index for index in range(1, len(parts)) if parts[index].startswith("assistant\n")]
    return Trail(cuts, keys, last, ends[answers[-1] - 1] if answers else 0, set(ends[_EDGE_PARTS:]))
