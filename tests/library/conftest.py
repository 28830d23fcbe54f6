import time
from functools import partial

import pytest

from askonce import AsyncCache, Cache
from askonce.library import loops, sessions
from tests.support.library import Front


class Clock:
    ahead = 0

    def advance(self, seconds):
        self.ahead += seconds

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module, name in ((sessions, "BlockingRuntime"), (loops, "AsyncioRuntime")):
        monkeypatch.setattr(module, name, partial(getattr(module, name), now=clock))
    return clock


@pytest.fixture
def cache(tmp_path, clock):
    with Cache(tmp_path / "data") as cache:
        yield cache


@pytest.fixture(params=["sqlite", "redis"])
def place(request, namespace):
    """The flags that choose the store."""
    if request.param == "sqlite":
        return {}
    return {"store": request.getfixturevalue("redis_server").url, "namespace": namespace}


@pytest.fixture(params=[Cache, AsyncCache], ids=["threads", "tasks"])
async def open_front(request, tmp_path, place, clock, origin):
    """`open_front(toml, **flags)`. Those of one test share their store, with each other and with `start`."""
    fronts = []

    def open_front(toml="", **flags):
        config = tmp_path / f"library-{len(fronts)}.toml"
        config.write_text(toml)
        fronts.append(Front(request.param, origin.url, tmp_path / "data", config=config, **place, **flags))
        return fronts[-1]

    yield open_front
    for front in fronts:
        await front.close()


@pytest.fixture
async def front(open_front):
    return open_front()
