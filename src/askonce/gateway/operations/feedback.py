"""People's verdicts: `POST feedback` on an entry, and the semantic tier's audited pairs."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from askonce.core.digest import fingerprint
from askonce.core.entry import Head
from askonce.core.errors import RequestError
from askonce.core.ledger import survives
from askonce.core.markers import Selector, Text, marker
from askonce.exchange.caller import Caller
from askonce.exchange.messages import Request
from askonce.gateway.app import Gateway
from askonce.gateway.operations.bodies import read
from askonce.gateway.operations.tiers import semantic_of
from askonce.insight.explain.entries import head_of
from askonce.insight.metrics import catalog as names
from askonce.insight.metrics.tally import Tally

if TYPE_CHECKING:
    from askonce.semantic.tier import SemanticTier


class Report(Struct, forbid_unknown_fields=True):
    entry: Text
    wrong: bool


class Mark(Struct, forbid_unknown_fields=True):
    pair: Annotated[int, Meta(ge=0, le=2**53)]
    wrong: bool


def owns(caller: Caller, head: Head, held_keys: set[str]) -> bool:
    """The caller shows every credential that the entry was made with, and names no other tenant."""
    shown = {marker("credential", one) for one in (*caller.fingerprints, *held_keys)}
    needed = {name for name in head.guards if name.startswith(marker("credential", ""))}
    return (
        head.about.credential in caller.fingerprints
        and needed <= shown
        and caller.tenant in ("", head.about.tenant)
    )


class Feedback:
    def __init__(self, gateway: Gateway, tally: Tally) -> None:
        self._gateway = gateway
        self._tally = tally

    def start(self) -> None:
        self._gateway.admin.add("POST", "feedback", self._take, needs_token=False)
        self._gateway.admin.add("GET", "pairs", self._pairs)
        self._gateway.admin.add("POST", "pairs", self._mark)

    async def _take(self, request: Request) -> object:
        gateway, engine = self._gateway, self._gateway.engine
        planner = gateway.exchange.planner
        caller = None if gateway.admin.has_token(request) else planner.caller(request.headers)
        if caller is not None and not caller.fingerprints:
            raise RequestError(
                401, "admin_token", "feedback needs the admin token, or the entry's own API key"
            )
        report = read(request, Report, '{"entry": "ID", "wrong": true}')
        key = report.entry.strip()
        head = await head_of(engine, key)
        held = set(map(fingerprint, planner.keys.provider_keys.values()))
        if caller is not None and (head is None or not owns(caller, head, held)):
            # The same for both, so that nobody learns which entries others have.
            raise RequestError(403, "not_yours", "this API key has no such entry")
        found = head is not None and survives(head, await engine.store.markers(head.guards))
        if found and (tier := semantic_of(gateway)) is not None:
            tier.feedback(key, report.wrong)
        # Also if the store has dropped it: another worker may still hold a copy.
        if report.wrong and (found or head is None):
            await engine.books.invalidate(Selector(entry=key))
        if found:
            self._tally.add(names.FEEDBACK, "wrong" if report.wrong else "right")
        return {"entry": key, "found": found, "removed": found and report.wrong}

    def _tier(self) -> "SemanticTier":
        if (tier := semantic_of(self._gateway)) is None:
            raise RequestError(404, "semantic_off", "the semantic tier is off")
        return tier

    async def _pairs(self, request: Request) -> object:
        return await self._gateway.engine.runtime.offload(self._tier().audited_pairs)

    async def _mark(self, request: Request) -> object:
        mark, tier = read(request, Mark, '{"pair": 12, "wrong": true}'), self._tier()
        tier.mark(mark.pair, mark.wrong)
        await self._gateway.engine.runtime.offload(tier.settle)
        return mark
