"""What two long texts have in common, found with substring searches so that it stays near linear."""

from collections.abc import Callable
from typing import NamedTuple

_PROBE = 32
_SHORTEST_RUN = 40
_MOST_PROBES = 200


class Run(NamedTuple):
    start: int
    other_start: int
    length: int


def common_prefix(text: str, other: str, start: int = 0, other_start: int = 0) -> int:
    limit = min(len(text) - start, len(other) - other_start)
    return _longest(limit, lambda a, b: other.startswith(text[start + a : start + b], other_start + a))


def shared_runs(text: str, other: str, prefix: int) -> list[Run]:
    """The stretches of `text` after the common prefix that `other` has after it too."""
    runs: list[Run] = []
    done = at = prefix
    spare = len(other) - prefix
    for _ in range(_MOST_PROBES):
        if at + _PROBE > len(text) or spare < _SHORTEST_RUN:
            break
        probe = text[at : at + _PROBE]
        onward = runs[-1].other_start + runs[-1].length if runs else prefix
        found = other.find(probe, onward)
        if found < 0:
            found = other.find(probe, prefix, onward)
        if found >= 0:
            back = common_suffix(text, other, at, found, min(at - done, found - prefix))
            length = min(back + common_prefix(text, other, at, found), spare)
            if length >= _SHORTEST_RUN:
                runs.append(Run(at - back, found - back, length))
                spare -= length
                done = at = at - back + length
                continue
        at += max(8, (at - done) // 6)
    return runs


def common_suffix(text: str, other: str, end: int, other_end: int, limit: int) -> int:
    return _longest(limit, lambda a, b: other.endswith(text[end - b : end - a], 0, other_end - a))


def _longest(limit: int, equal: Callable[[int, int], bool]) -> int:
    """How far the texts are equal, given a test of the stretch between two lengths."""
    length, step = 0, 64
    while length < limit:
        end = min(limit, length + step)
        if equal(length, end):
            length, step = end, step * 2
        elif end - length == 1:
            break
        else:
            limit, step = end, (end - length) // 2
    return length
