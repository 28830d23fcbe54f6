"""The peers of `benchmarks.library`, run in their own environment, and the timing that both share."""

import json
from collections.abc import Callable
from time import thread_time
from typing import Any

ROUNDS = 15
ANSWER = "An answer of two kilobytes. " * 73
_SMALL = b"How do I reset the password of my account on the web site?"
_LARGE = (_SMALL * 2000)[:100_000]
_KEPT = _LARGE.decode()

ARGUMENTS: dict[str, Callable[[], str]] = {
    "small": _SMALL.decode,
    "100 KB": _LARGE.decode,
    "100 KB, the same object": lambda: _KEPT,
}
"""Python remembers the hash of a string object, which favours caches that key a dictionary by it."""


def spent(function: Callable[[Any], object], arguments: list[Any]) -> float:
    """Microseconds a call."""
    began = thread_time()
    for argument in arguments:
        function(argument)
    return (thread_time() - began) / len(arguments) * 1e6


def timed(function: Callable[[str], object], argument: Callable[[], str]) -> float:
    if function(argument()) != ANSWER or function(argument()) != ANSWER:
        raise SystemExit("the cache did not return the answer")
    return min(spent(function, [argument() for _ in range(200)]) for _ in range(ROUNDS))


def once() -> Callable[[str], str]:
    """Fails if a timed call is a miss."""
    answers = [ANSWER]

    def answer(question: str) -> str:
        return answers.pop()

    return answer


def diskcache_memoize(place: str, question: str) -> Any:
    import diskcache

    return diskcache.Cache(place).memoize(expire=3600)(once())


def gptcache_exact(place: str, question: str) -> Any:
    """Its default, a map in memory, which is its fastest."""
    import gptcache
    from gptcache.adapter.api import get, put
    from gptcache.manager import get_data_manager
    from gptcache.processor.pre import get_prompt

    cache = gptcache.Cache()
    cache.init(pre_embedding_func=get_prompt, data_manager=get_data_manager(data_path=place))
    put(question, ANSWER, cache_obj=cache)
    return lambda asked: get(asked, cache_obj=cache)


def langchain_in_memory(place: str, question: str) -> Any:
    """A whole `invoke`, since LangChain has no cached call below that."""
    from langchain_core.caches import InMemoryCache
    from langchain_core.language_models import FakeListLLM

    return FakeListLLM(responses=[ANSWER, "a miss"], cache=InMemoryCache()).invoke


if __name__ == "__main__":
    makers = {"diskcache": diskcache_memoize, "GPTCache": gptcache_exact, "LangChain": langchain_in_memory}
    costs = {
        peer: {
            name: timed(make(f"{peer}-{number}", argument()), argument)
            for number, (name, argument) in enumerate(ARGUMENTS.items())
        }
        for peer, make in makers.items()
    }
    print(json.dumps(costs))
