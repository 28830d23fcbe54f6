"""Memoize work on users' words, in caches that an erasure can empty."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])

_clears: list[Callable[[], None]] = []


def memoized(size: int) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        cached = lru_cache(size)(function)
        _clears.append(cached.cache_clear)
        return cast(F, cached)

    return decorate


def forget_memoized() -> None:
    for clear in _clears:
        clear()
