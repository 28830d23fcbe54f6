"""Explaining requests with the very planner and lookup that would serve them. Nothing goes upstream."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from askonce.core.errors import RequestError
from askonce.core.markers import Text
from askonce.core.outcome import Reason, Result
from askonce.engine.ask import labelled
from askonce.exchange.exchange import Exchange
from askonce.exchange.headers import CREDENTIALS, OWN_PREFIX
from askonce.exchange.identity import keyed_headers
from askonce.exchange.messages import Request
from askonce.exchange.plan import Plan
from askonce.exchange.stored import unpack, view_of
from askonce.insight.explain.differences import Difference, body_differences, outline_body
from askonce.insight.explain.entries import EntryStory, entry_story, head_of
from askonce.insight.metrics.remedies import REMEDIES
from askonce.insight.portable.profile import unusual_rules
from askonce.protocols import body as bodies
from askonce.protocols.base import Json
from askonce.settings.policy import Policy
from askonce.stores.local import Copy

_MOST_DIFFERENCES = 20
_OWN_KEYED = (b"tenant", b"access", b"versions", b"depends", b"sample")


class Asked(Struct, forbid_unknown_fields=True):
    body: str | dict[str, Any]
    """As text, it is taken byte for byte."""
    path: str = "/v1/chat/completions"
    headers: dict[str, str] = {}


class Query(Struct, forbid_unknown_fields=True):
    entry: Text | None = None
    requests: Annotated[list[Asked], Meta(max_length=2)] = []

    def __post_init__(self) -> None:
        if (self.entry is None) == (not self.requests):
            raise ValueError("give either an entry, or one or two requests")


class RequestStory(Struct, kw_only=True):
    result: Result
    reason: Reason | None
    advice: str
    entry_id: str | None
    policy: str
    rules: dict[str, Any]
    key: dict[str, str]
    """What goes into the key beside the body."""
    fields: dict[str, str]
    left_out: list[str]
    """Headers and top-level fields that are no part of the key."""
    entry: EntryStory | None


class Explanation(Struct, omit_defaults=True):
    entry: EntryStory | None = None
    requests: list[RequestStory] = []
    shared: bool | None = None
    differences: list[Difference] = []


async def explain(exchange: Exchange, query: Query) -> Explanation:
    if query.entry is not None:
        if (head := await head_of(exchange.engine, query.entry.strip())) is None:
            raise RequestError(
                404, "no_entry", "there is no such entry: it was never stored, or has been erased"
            )
        return Explanation(await entry_story(exchange.engine, head))
    cases = [_Case(exchange, asked) for asked in query.requests]
    stories = [await case.story() for case in cases]
    if len(cases) == 1:
        return Explanation(None, stories)
    first, second = ({ask.key for ask in case.plan.asks} for case in cases)
    found = islice(cases[0].differences(cases[1]), _MOST_DIFFERENCES)
    return Explanation(None, stories, bool(first) and first == second, list(found))


class _Case:
    def __init__(self, exchange: Exchange, asked: Asked) -> None:
        path, _, query = asked.path.partition("?")
        headers = [
            (name.strip().lower().encode(), value.strip().encode()) for name, value in asked.headers.items()
        ]
        data = asked.body.encode() if isinstance(asked.body, str) else msgspec.json.encode(asked.body)
        self._exchange = exchange
        self.request = Request("POST", path, query.encode(), headers, data)
        try:
            self.plan: Plan = exchange.planner.plan(self.request)[0]
        except RequestError as error:
            raise RequestError(
                400, error.code, f"that request would be refused ({error.status}): {error}"
            ) from error
        self._body: Json = (self.plan.api and bodies.parse(data)) or {}
        self.parts: Json = self.plan.api.parts(self._body, self.plan.policy) if self.plan.api else {}

    def surroundings(self) -> dict[str, str]:
        plan, caller = self.plan, self.plan.caller
        named = {
            "path": self.request.path,
            "service": plan.service.name,
            "credential": ", ".join(f"fingerprint {one}" for one in caller.fingerprints) or "none",
            "tenant": caller.tenant,
            "access": ", ".join(caller.access),
            "versions": ", ".join(map("=".join, caller.versions)),
            "depends": ", ".join(caller.depends),
            "sample": "" if caller.sample is None else str(caller.sample),
        }
        return {name: value for name, value in named.items() if value}

    def hidden(self) -> dict[str, object]:
        """Parts of the key whose values may be secret."""
        headers = keyed_headers(self.plan.caller, self.plan.service, self.plan.policy)
        hidden: dict[str, object] = {f"header {name}": value for name, value in headers}
        pairs = [pair.partition("=") for pair in self.request.query.decode().split("&") if pair]
        for name, equals, _ in pairs:
            hidden[f"query {name if equals else '(bare)'}"] = [pair for pair in pairs if pair[0] == name]
        return hidden

    def differences(self, other: "_Case") -> Iterator[Difference]:
        ours, theirs = self.surroundings(), other.surroundings()
        if (
            ours["credential"] == theirs["credential"]
            and self.plan.caller.credential != other.plan.caller.credential
        ):
            yield Difference("credential", "in one header", "the same, sent in another way")
        rules = [
            {f"rule {name}": str(value) for name, value in _rules(c.plan.policy).items()}
            for c in (self, other)
        ]
        ours, theirs = ours | rules[0], theirs | rules[1]
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                yield Difference(name, ours.get(name, "absent"), theirs.get(name, "absent"))
        mine, yours = self.hidden(), other.hidden()
        for name in mine | yours:
            if mine.get(name) != yours.get(name):
                second = "absent" if name not in yours else "another value" if name in mine else "a value"
                yield Difference(name, "a value" if name in mine else "absent", second)
        yield from body_differences(self.parts, other.parts)

    async def story(self) -> RequestStory:
        plan, engine = self.plan, self._exchange.engine
        result, reason, key = (Result.BYPASS, plan.bypass, None) if plan.bypass else await self._look()
        head = await head_of(engine, key) if key else None
        labels = ", ".join(map("=".join, (await engine.books.notes()).labels.items()))
        keyed = self.surroundings() | dict.fromkeys(self.hidden(), "(not shown)")
        unkeyed = [name.decode() for name, _ in self.request.headers if not _is_read(name, plan)]
        return RequestStory(
            result=result,
            reason=reason,
            advice=REMEDIES.get(reason or "", ""),
            entry_id=key,
            policy=plan.policy_name,
            rules=_rules(plan.policy),
            key=keyed | ({"operator's versions": labels} if labels else {}),
            fields=outline_body(self.parts),
            left_out=[*(name for name in self._body if name not in self.parts), *unkeyed],
            entry=await entry_story(engine, head) if head else None,
        )

    async def _look(self) -> tuple[Result, Reason | None, str]:
        """Of a pool or a batch, the first entry that is missing stands for all."""
        plan, engine, ask = self.plan, self._exchange.engine, self.plan.asks[0]
        look = await engine.lookup.begin(ask)
        keys = [labelled(one.key, look.salt) for one in plan.asks]
        if look.ledger is None or ask.refresh:
            return Result.MISS, look.reason or Reason.NO_CACHE, keys[0]
        found = await engine.lookup.find(ask, keys, ledger=look.ledger, grace=ask.life.stale_while_revalidate)
        copies = [one for one in found if isinstance(one, Copy)]
        for key, one in zip(keys, found, strict=True):
            if isinstance(one, Reason):
                return Result.MISS, Reason.PARTIAL if copies and plan.batch else one, key
        if plan.api and view_of(unpack(copies[0].payload), plan.api, plan.reading.form) is None:
            return Result.MISS, Reason.FORM, keys[0]
        if self._exchange.halted or plan.policy.shadow:
            return Result.MISS, Reason.RED_LINE if self._exchange.halted else Reason.SHADOW, keys[0]
        return Result.STALE if look.now >= copies[0].head.fresh_until else Result.HIT, None, keys[0]


def _rules(policy: Policy) -> dict[str, Any]:
    return {"ttl": policy.ttl} | unusual_rules(policy)


def _is_read(header: bytes, plan: Plan) -> bool:
    keyed = dict(keyed_headers(plan.caller, plan.service, plan.policy))
    return header.decode() in keyed or header in CREDENTIALS or header.removeprefix(OWN_PREFIX) in _OWN_KEYED
