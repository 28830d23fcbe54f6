from contextlib import AsyncExitStack

import pytest

from tests.support.gateways import LocalGateway
from tests.support.origin import Origin

pytest_plugins = ["tests.support.redis"]


@pytest.fixture
async def origin():
    async with Origin() as origin:
        yield origin


@pytest.fixture
async def start(tmp_path, origin):
    """`await start(toml, **flags)` runs a gateway before `origin`. Those of one test share their store."""
    async with AsyncExitStack() as stack:

        async def start(toml="", environ=None, **flags):
            if "[services." not in toml:
                flags.setdefault("upstream", [origin.url])
            return await stack.enter_async_context(LocalGateway(tmp_path, toml, environ, **flags))

        yield start
