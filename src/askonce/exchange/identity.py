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
from askonce.settings.policy import Policy, life_of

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


def asks_for(plan: Plan, body: Json, inputs: list[Any] | None) -> Plan:
    """Complete a cacheable plan with its keys."""
    assert plan.api is not None
    caller, policy, target, model = plan.caller, plan.policy, plan.service, plan.reading.model
    if inputs is not None:
        identities = [plan.api.identity({**body, "input": [one]}, policy) for one in inputs]
    else:
        identities = [plan.api.identity(body, policy)]
    pooled = plan.reading.sampled and caller.sample is None and policy.pool > 1
    samples = range(policy.pool) if pooled else [caller.sample]
    contents = [
        digest_of(plan.surroundings, hashed, sample)
        for hashed in map(digest, identities)
        for sample in samples
    ]
    if policy.rollout < 100 and int(contents[0][:8], 16) >= policy.rollout / 100 * 16**8:
        return replace(plan, bypass=Reason.ROLLOUT, batch=False)
    fingerprints = (*caller.fingerprints, target.held_key) if target.held_key else caller.fingerprints
    markers = (
        *scope_markers(caller.tenant, caller.access, fingerprints),
        *selectable("model", [model], caller.tenant),
        marker("voucher", plan.voucher),
    )
    credential = caller.fingerprints[0] if caller.fingerprints else ""
    life, partition = life_of(policy), partition_of(plan)
    asks = [
        Ask(
            key_of(content, target.id, partition),
            life,
            markers,
            About(plan.api.name, model, plan.policy_name, target.name, caller.tenant, credential, content),
            caller.depends,
            plan.voucher,
            caller.ttl,
            caller.max_age,
            caller.no_cache,
            target.settings.timeout_seconds * _WAIT_PER_TIMEOUT,
        )
        for content in contents
    ]
    return replace(plan, asks=tuple(asks))
