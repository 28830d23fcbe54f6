from functools import partial

import pytest


@pytest.fixture(params=["sqlite", "redis"])
def on_store(request, start, namespace):
    """Like `start`, once for each store."""
    if request.param == "sqlite":
        return start
    return partial(start, store=request.getfixturevalue("redis_server").url, namespace=namespace)
