"""Whether a request may be reused, and what makes it the same as another."""

from typing import Any

from msgspec.structs import replace

from askonce.core.digest import digest, digest_of
from askonce.core.entry import About
from askonce.core.markers import marker, scope_markers, selectable
from askonce.core.outcome import Reason
from askonce.engine.ask import Ask, key_of
from askonce.exchange.caller import Caller
from askonce.exchange.messages import Request
from askonce.exchange.plan import Plan, Target
from askonce.protocols.base import Json, Reading
from askonce.protocols.registry import EMBEDDINGS
from askonce.settings.policy import Policy, life_of

MOST_INPUTS = 4096
"""A larger embeddings batch is one entry, so that a single request cannot hold up the process."""
_WAIT_PER_TIMEOUT = 4
"""A stream may outlast the upstream's timeout, which only limits its silences."""


def bypass_reason(reading: Reading, caller: Caller, policy: Policy) -> Reason | None:
    if not policy.cache:
        return Reason.POLICY
    if caller.no_store:
        return Reason.NO_STORE
    if reading.bypass is None and reading.sampled and not (policy.reuse_sampled or caller.reuse_sampled):
        return Reason.SAMPLED
    return reading.bypass


def keyed_headers(caller: Caller, target: Target, policy: Policy) -> list[tuple[str, str]]:
    ignored = {name.lower() for name in (*policy.ignore_headers, target.settings.prefix.session_header)}
    return [pair for pair in caller.keyed if pair[0] not in ignored]


def surroundings_of(request: Request, caller: Caller, target: Target, policy: Policy, rules: str) -> str:
    query = sorted(request.query.split(b"&"), key=lambda parameter: parameter.partition(b"=")[0])
    headers = keyed_headers(caller, target, policy)
    return digest_of(
        request.path, query, headers, caller.tenant, caller.access, caller.versions, caller.depends, rules
    )


def partition_of(plan: Plan) -> str:
    """The credential as the key holds it. Another provider's key may be another account."""
    held = plan.service.held_key
    return digest_of(plan.caller.credential, held) if held else plan.caller.credential


def blank_ask(frame: Plan) -> Ask:
    """All of an ask that does not depend on the body."""
    assert frame.api is not None
    caller, target, model = frame.caller, frame.service, frame.reading.model
    fingerprints = (*caller.fingerprints, target.held_key) if target.held_key else caller.fingerprints
    markers = (
        *scope_markers(caller.tenant, caller.access, fingerprints),
        *selectable("model", [model], caller.tenant),
        marker("voucher", frame.voucher),
    )
    credential = caller.fingerprints[0] if caller.fingerprints else ""
    return Ask(
        "",
        life_of(frame.policy),
        markers,
        About(frame.api.name, model, frame.policy_name, target.name, caller.tenant, credential),
        caller.depends,
        frame.voucher,
        caller.ttl,
        caller.max_age,
        caller.no_cache,
        target.settings.timeout_seconds * _WAIT_PER_TIMEOUT,
    )


def keyed_plan(frame: Plan, blank: Ask, reading: Reading, body: Json) -> Plan:
    """The plan of a request that may be reused."""
    assert frame.api is not None
    identity, policy, sample = frame.api.identity, frame.policy, frame.caller.sample
    inputs: list[Any] | None = EMBEDDINGS.inputs(body) if frame.api is EMBEDDINGS else None
    if inputs is not None and len(inputs) > MOST_INPUTS:
        inputs = None
    if inputs is not None:
        contents = [_content(frame, sample, identity({**body, "input": [one]}, policy)) for one in inputs]
    elif policy.pool > 1 and reading.sampled and sample is None:
        spelt = identity(body, policy)
        contents = [_content(frame, number, spelt) for number in range(policy.pool)]
    else:
        contents = [_content(frame, sample, identity(body, policy))]
    if policy.rollout < 100 and int(contents[0][:8], 16) >= policy.rollout / 100 * 16**8:
        return replace(frame, reading=reading, bypass=Reason.ROLLOUT)
    service, partition = frame.service.id, partition_of(frame)
    asks = [
        replace(blank, key=key_of(content, service, partition), about=replace(blank.about, content=content))
        for content in contents
    ]
    return replace(frame, reading=reading, asks=tuple(asks), batch=inputs is not None)


def _content(frame: Plan, sample: int | None, identity: bytes) -> str:
    return digest(f"{frame.surroundings}:{sample}:".encode() + identity)
