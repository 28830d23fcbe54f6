"""A request as the doctor needs it: with exactly what the exact tier puts into its key."""

from urllib.parse import parse_qsl

from askonce.exchange.identity import keyed_headers
from askonce.exchange.plan import Plan
from askonce.prefix.diagnosis.doctor import Visit
from askonce.protocols.base import Json
from askonce.protocols.common import DocumentApi


def kv_owner(plan: Plan) -> str:
    """Whom a per-tenant salt or cache key stands for."""
    return ascii((plan.caller.fingerprints, plan.caller.tenant))


def kv_salt(plan: Plan, body: Json) -> str:
    """Prompts share KV blocks only where this is equal."""
    return ascii((kv_owner(plan) if plan.service.settings.prefix.cache_salt else "", body.get("cache_salt")))


def visit_of(plan: Plan, body: Json, query: bytes) -> Visit:
    assert isinstance(plan.api, DocumentApi)
    caller = plan.caller
    own = {"askonce-versions": caller.versions, "askonce-depends": caller.depends}
    return Visit(
        api=plan.api.name,
        model=plan.reading.model,
        body=body,
        keyed_body=plan.api.parts(body, plan.policy),
        keyed_headers=keyed_headers(caller, plan.service, plan.policy),
        query=parse_qsl(query.decode("latin-1")),
        caller={
            "credential": caller.credential,
            "tenant": caller.tenant,
            "access scope": ascii(caller.access),
        }
        | {f"value of {name.title()}": ascii(value) for name, value in own.items()},
        salt=kv_salt(plan, body),
    )
