"""Ways to break invalidation on purpose, to show that the tests which guard it can fail.

`python -m tests.support.fences NAME ARGUMENTS...` is the askonce command with that fence removed.
"""

import sys

from askonce.engine.engine import Engine
from askonce.engine.lookup import Lookup


def remove_fill_fence(patch):
    """An answer is stamped when it arrives, not when its computation began."""
    fill = Engine.fill

    async def restamped(engine, flight, drafts):
        with engine.faults:
            flight.ledger = await engine.store.ledger()
        return await fill(engine, flight, drafts)

    patch(Engine, "fill", restamped)


def remove_join_fence(patch):
    """Any call in flight may be joined."""

    async def always(*_):
        return True

    patch(Engine, "is_current", always)


def remove_copy_fence(patch):
    """A local copy that was valid once stays so."""
    invalidated = Lookup.invalidated

    async def trusting(lookup, copies, ledger):
        return await invalidated(lookup, [copy for copy in copies if copy.checked is None], ledger)

    patch(Lookup, "invalidated", trusting)


REMOVALS = {"fill": remove_fill_fence, "join": remove_join_fence, "copy": remove_copy_fence}

if __name__ == "__main__":
    from askonce.cli.main import main

    REMOVALS[sys.argv.pop(1)](setattr)
    main()
