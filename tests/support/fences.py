"""Ways to break invalidation on purpose, to show that the tests which guard it can fail."""

import os

from askonce.engine.engine import Engine
from askonce.engine.lookup import Lookup
from tests.support.programs import ROOT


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


def environ_without(fence, folder):
    """Variables under which a Python process starts with this fence removed."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        f"from {__name__} import REMOVALS\nREMOVALS[{fence!r}](setattr)\n"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
