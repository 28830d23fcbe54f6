"""Turning a request's bytes into its plan. Plans are remembered, so repeats are not parsed again."""

import re
from array import array
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from askonce.core.digest import digest, digest_of, fingerprint
from askonce.core.errors import AskonceError, RequestError, SettingsError
from askonce.core.outcome import Reason
from askonce.core.recent import Recent
from askonce.engine.request import CacheRequest
from askonce.protocols import body as bodies
from askonce.protocols import registry
from askonce.protocols.base import PLAIN, Json, RequestTraits, Route
from askonce.protocols.body import check_values
from askonce.protocols.reuse import model_of
from askonce.protocols.sigv4 import SIGNATURE_HEADERS, signed_by
from askonce.proxy import http
from askonce.proxy.api_keys import KeyRing
from askonce.proxy.cookies import ProviderCookies
from askonce.proxy.http import Header, Request
from askonce.proxy.plan import (
    Plan,
    Target,
    blank_request,
    bypass_reason,
    keyed_plan,
    policy_rules,
    surroundings_of,
)
from askonce.proxy.request_headers import VERIFIED_AWS_KEY, CallerHeaders, read_caller_headers
from askonce.runtime.base import LARGE_BYTES, Compute, Runtime
from askonce.settings.model import Settings
from askonce.settings.policy import DEFAULT_POLICY, Policy, fits
from askonce.settings.service import Service, origin_id, service_id

LONGEST_MODEL = 1024

_FEWEST_PLANS, _PLANS_PER_MEGABYTE = 1000, 300
"""A plan is mostly of use while its answer is in memory, so their number follows `store.memory_mb`."""
_QUICK_TO_PLAN = 4096
"""Most bodies never come again. Up to this size, and for a bypass, a plan is kept only once its body has."""
_REMEMBERED_CALLERS = 4096
_HEADER_BYTES_PER_CALLER = 512
_BYTES_PER_INPUT = 4096
"""Making the key for one input of a batch takes about as long as reading this much of a body."""
_OF_THE_BODY = ("traits", "bypass", "cache_requests", "batch", "user", "ignored", "redraws")
"""The fields of a plan that its frame leaves open."""
_HARMLESS_PATHS = ("/v1/models", "/v1/models/*", "/v1/messages/count_tokens")

_may_be_a_key = re.compile(r"(?<!idempotency)-key$|apikey|auth|secret|token$|^cookie$").search

_Memo = tuple[CallerHeaders, str, bytes, str | None, str | int]


class SlowToPlan(AskonceError):
    """Planning this request would hold up the event loop, so it is one for `Planner.plan_slowly`."""


class Planner:
    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        cookies: ProviderCookies | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """`labels` are set over the operator's version labels, to fill a version before the switch."""
        self._labels = labels
        self.settings = settings
        self._environ = environ
        self.keys = KeyRing(settings, environ)
        self._policies = {**settings.policies, DEFAULT_POLICY: settings.defaults}
        _check_paths(self._policies)
        self._rules = {name: policy_rules(policy) for name, policy in self._policies.items()}
        self._targets = [self._target(name, service) for name, service in settings.services.items()]
        self._targets.sort(key=lambda target: not (target.settings.models or target.settings.paths))
        self._cookies = cookies
        self._matched = {
            name.lower().encode() for policy in self._policies.values() for name in policy.headers
        }
        # Leaving out what changes from one request to the next lets most callers be recognised at once.
        self._read_whole = {b"connection", b"cache-control"} | self._matched
        self._unread = http.UNKEYED - self._read_whole
        self._callers: Recent[tuple[Header, ...], CallerHeaders] = Recent(_REMEMBERED_CALLERS)
        most_plans = _FEWEST_PLANS + int(_PLANS_PER_MEGABYTE * settings.store.memory_mb)
        self._plans: Recent[_Memo, tuple[Plan, str]] = Recent(most_plans)
        """Each with the digest of its body, because the checksum in a memo could be forged."""
        self._seen = array("Q", [0]) * most_plans
        """The checksums of recent bodies. A newer one simply takes the slot."""
        self._frames: Recent[_Memo, tuple[Plan, CacheRequest]] = Recent(_REMEMBERED_CALLERS)

    def _target(self, name: str, service: Service) -> Target:
        key = self.keys.provider_keys.get(name)
        identity = service_id(name, service, self.settings.store.namespace)
        held = fingerprint(key or f"aws {service.aws_region}") if key or service.aws_region else ""
        shared = service.one_account or self.settings.one_account or bool(self.settings.callers)
        return Target(name, identity, service, service.replicas, self.keys, held, shared)

    def caller(self, headers: list[Header]) -> CallerHeaders:
        unread = self._unread
        significant = tuple([pair for pair in headers if pair[0] not in unread])
        return self._callers.get(significant) or self._new_caller(significant)

    def _new_caller(self, significant: tuple[Header, ...]) -> CallerHeaders:
        """Some headers hold a trace id beside other values, so the caller may be known once those are out."""
        stable = tuple(
            (name, part)
            for name, value in significant
            if (part := value if name in self._read_whole else http.keyed_part(name, value)) is not None
        )
        caller = self._callers.get(stable)
        if caller is None:
            caller = read_caller_headers(list(stable), self.keys, self._matched)
            self._callers.put(stable, caller, 1 + caller.size // _HEADER_BYTES_PER_CALLER)
        self._callers.put(significant, caller, 1 + caller.size // _HEADER_BYTES_PER_CALLER)
        return caller

    def _memo(self, request: Request, quickly: bool = False) -> _Memo:
        """All that a plan depends on, under which it is remembered."""
        if not request.checksum:
            # Only the secure hash lets other threads run meanwhile.
            hashed = request.body if len(request.body) <= LARGE_BYTES else _digest_body(request).encode()
            request.checksum = xxh3_64_intdigest(hashed)
        caller = self._caller_of(request, quickly)
        # In the library, the SDK's own client sends the request with its cookies, so they must stay keyed.
        if caller.has_cookies and request.origin is None and self._cookies is not None:
            request.headers = self._cookies.removed_from(request.headers)
            caller = self._caller_of(request)
        return caller, request.path, request.query, request.origin, request.checksum

    def _recall(self, memo: _Memo, request: Request) -> Plan | None:
        known = self._plans.get(memo)
        return known[0] if known and known[1] == (request.digest or _digest_body(request)) else None

    def _caller_of(self, request: Request, quickly: bool = False) -> CallerHeaders:
        """A credential may also come in the query, or as a signature."""
        headers = request.headers
        if request.query:
            headers = headers + _query_keys(request.method, request.path, request.query)
        caller = self.caller(headers)
        if not caller.is_signed:
            return caller
        if quickly:
            # botocore may have to fetch or renew the credentials that the signature is checked against.
            raise SlowToPlan
        return self._verified(request, caller)

    def _verified(self, request: Request, caller: CallerHeaders) -> CallerHeaders:
        """The caller whom an AWS signature proves. One that cannot be checked leaves the caller as it is."""
        target = urlsplit(request.origin or "").path + request.path
        target += f"?{request.query.decode('latin-1')}" if request.query else ""
        try:
            key_id = self.keys.signer.verify(request.method, target, request.headers, request.body)
        except RequestError:
            if request.origin is None and not self._holds_upstream(request):
                raise
            return caller
        unsigned = [pair for pair in request.headers if pair[0] not in SIGNATURE_HEADERS]
        return self.caller([*unsigned, (VERIFIED_AWS_KEY, key_id.encode())])

    def _holds_upstream(self, request: Request) -> bool:
        """Whether the request was signed for the upstream itself, and gets there as it was signed."""
        signature, host = signed_by(request.headers), http.text_of(http.header(request.headers, b"host"))
        kept = {name.decode() for name, _ in http.forwarded(request.headers)} | {"host", "content-length"}
        replicas = self._choose_target(request, _url_model(request)).replicas
        return (
            signature is not None
            and kept.issuperset(signature.header_names)
            and all(replica.partition("://")[2] == host.lower() for replica in replicas)
        )

    def plan(self, request: Request) -> tuple[Plan, Json | None]:
        """For the offline tools. It also returns the body if that had to be parsed. Raises RequestError."""
        return self._plan(request, quickly=False), request.parsed

    def plan_quickly(self, request: Request) -> Plan:
        """Raises SlowToPlan where `plan` would block or take long."""
        if len(request.body) > LARGE_BYTES:
            raise SlowToPlan
        return self._plan(request, quickly=True)

    async def plan_slowly(self, request: Request, runtime: Runtime, compute: Compute) -> Plan:
        """The same plan as `plan` gives, made while other requests go on."""
        route = registry.match(request.method, request.path, request.query)
        if route is None or request.rest is not None:
            return await runtime.offload(partial(self._passed_through, request, route))
        memo = await runtime.offload(partial(self._memo, request))
        if (plan := self._recall(memo, request)) is None:
            caller = memo[0]
            work = partial(self._planned_fields, request, route, caller)
            traits, fields = await compute(work, _effort(request, route))
            plan = replace(self._frame(request, route, caller, traits.model)[0], **fields)
            self._remember(memo, request, plan)
        return plan

    def __reduce__(self) -> tuple[object, ...]:
        """Another process makes a planner of its own, without the memos."""
        return Planner, (self.settings, dict(self._environ), None, self._labels)

    def _planned_fields(
        self, request: Request, route: Route, caller: CallerHeaders
    ) -> tuple[RequestTraits, dict[str, object]]:
        """A whole plan from another process would hold copies of this one's settings and API."""
        plan = self._cached(request, route, caller)
        return plan.traits, {name: getattr(plan, name) for name in _OF_THE_BODY}

    def _plan(self, request: Request, quickly: bool) -> Plan:
        route = registry.match(request.method, request.path, request.query)
        if route is None or request.rest is not None:
            return self._passed_through(request, route, quickly)
        memo = self._memo(request, quickly)
        if (plan := self._recall(memo, request)) is None:
            if quickly and route.api.batching and _effort(request, route) > LARGE_BYTES:
                raise SlowToPlan
            plan = self._cached(request, route, memo[0])
            self._remember(memo, request, plan)
        return plan

    def _remember(self, memo: _Memo, request: Request, plan: Plan) -> None:
        if not plan.batch and (len(request.body) <= _QUICK_TO_PLAN or plan.bypass is not None):
            mark = request.checksum
            if self._seen[slot := mark % len(self._seen)] != mark:
                self._seen[slot] = mark
                return
        weight = (len(plan.cache_requests) or 1) + _weight(request, plan.caller)
        self._plans.put(memo, (plan, _digest_body(request)), weight)

    def _cached(self, request: Request, route: Route, caller: CallerHeaders) -> Plan:
        """The plan of a request to an API that is cached."""
        # Only a form is read by its content type, which holds the boundary between its fields.
        content_type = http.content_type(request.headers) if caller.sends_form else ""
        body = request.parsed = None if caller.compressed else route.api.parse(request.body, content_type)
        readable = body if body is not None else {} if caller.compressed else _outline(request.body)
        frame, blank = self._frame(request, route, caller, _checked_model(route.model_of(readable)))
        traits = route.read(readable, frame.policy)
        bypass = Reason.AMBIGUOUS if body is None else bypass_reason(traits, caller, frame.policy)
        if body is None or bypass is not None:
            return replace(frame, traits=traits, bypass=bypass)
        return keyed_plan(frame, blank, traits, body)

    def _frame(
        self, request: Request, route: Route, caller: CallerHeaders, model: str
    ) -> tuple[Plan, CacheRequest]:
        """The frame is the part of a plan that all of a caller's requests for one model have in common."""
        memo = (caller, request.path, request.query, request.origin, model)
        found = self._frames.get(memo)
        if found is None:
            target = self._choose_target(request, model)
            _check_shared(target, request, route)
            name, policy = self._choose_policy((request.path, route.path), caller, model)
            rules = self._rules[name]
            older = surroundings_of(request, caller.older or caller, target, policy, rules.older_digest)
            surroundings = surroundings_of(request, caller, target, policy)
            frame = Plan(
                route.api,
                caller,
                target,
                name,
                policy,
                RequestTraits(model, PLAIN, False, None, False, False),
                None,
                _credential_id(target, caller),
                rules,
                surroundings,
                older_surroundings=older if route.api in registry.BASIC else surroundings,
            )
            found = frame, replace(blank_request(frame), labels=self._labels)
            self._frames.put(memo, found, 1 + _weight(request, caller))
        return found

    def _passed_through(self, request: Request, route: Route | None, quickly: bool = False) -> Plan:
        """`route` is set for an upload that is too large to hold."""
        caller, model = self._caller_of(request, quickly), route.model if route else ""
        if len(self._targets) > 1 and not model and request.body.lstrip().startswith(b"{"):
            with suppress(RequestError):
                model = _checked_model(model_of(_outline(request.body)))
        target = self._choose_target(request, model)
        _check_shared(target, request, route)
        traits = RequestTraits(model, PLAIN, False, Reason.PATH, False, False)
        policy = self.settings.defaults
        return Plan(
            None,
            caller,
            target,
            DEFAULT_POLICY,
            policy,
            traits,
            Reason.PATH,
            _credential_id(target, caller),
            self._rules[DEFAULT_POLICY],
        )

    def _choose_target(self, request: Request, model: str) -> Target:
        if request.origin is not None:
            origin = request.origin
            shared = self.settings.one_account
            return Target(origin, origin_id(origin), Service((origin,)), [origin], self.keys, "", shared)
        for target in self._targets:
            if fits(model, target.settings.models) and fits(request.path, target.settings.paths):
                return target
        message = f"no upstream service is configured for the model {model!r} on this path"
        raise RequestError(404, "no_service", message)

    def _choose_policy(self, paths: tuple[str, str], caller: CallerHeaders, model: str) -> tuple[str, Policy]:
        if caller.policy is not None:
            chosen = self._policies.get(caller.policy)
            if chosen is None or not chosen.selectable:
                raise RequestError(
                    400, "bad_header", f"Askonce-Policy: callers may not choose {caller.policy!r}"
                )
            return caller.policy, chosen
        for name, policy in self.settings.policies.items():
            if policy.matches(model, paths, caller.tenant, caller.matched):
                return name, policy
        return DEFAULT_POLICY, self.settings.defaults


def _digest_body(request: Request) -> str:
    request.digest = request.digest or digest(request.body)
    return request.digest


def _effort(request: Request, route: Route) -> int:
    """The size of a body, or for a batch of many short inputs, the size of one that would take as long."""
    size = len(request.body)
    if size > LARGE_BYTES or route.api.batching is None:
        return size
    return size + _BYTES_PER_INPUT * sum(map(request.body.count, (b'",', b"],")))


def _weight(request: Request, caller: CallerHeaders) -> int:
    """About how many kilobytes of the query and headers a remembered plan keeps in memory."""
    return (len(request.query) + caller.size) // 1024


def _outline(data: bytes) -> Json:
    """The model and form of a body that parsers could read in different ways. They only choose a route."""
    try:
        check_values(data)
        body = bodies.loose(data)
    except RequestError:
        return {}
    return {"model": body.get("model"), "stream": body.get("stream") is True}


def _checked_model(model: str) -> str:
    if len(model) > LONGEST_MODEL:
        raise RequestError(400, "bad_model", f"the model's name is longer than {LONGEST_MODEL} characters")
    return model


def _credential_id(target: Target, caller: CallerHeaders) -> str:
    """Names the credential that the upstream sees, including any header that may be a part of it."""
    others = [pair for pair in caller.keyed if _may_be_a_key(pair[0])]
    return digest_of(target.id, target.held_key or caller.credential, *others)[:24]


def _url_model(request: Request) -> str:
    route = registry.match(request.method, request.path, request.query)
    return route.model if route else ""


def _query_keys(method: str, path: str, query: bytes) -> list[Header]:
    """Each key in the query as the header that could carry it too, so that both spellings are one caller."""
    route = registry.match(method, path, query)
    if route is None:
        return []
    return [(route.api.key_headers[0], key) for key in http.split_query(query, route.api.key_parameters)[0]]


def _check_shared(target: Target, request: Request, route: Route | None) -> None:
    """On the provider's key, callers may reach only what cannot show them each other's data."""
    listed = target.settings.shared_paths
    if not target.held_key or (
        route and (listed is None or (route.api in registry.BASIC and not route.base))
    ):
        return
    shared = _HARMLESS_PATHS if listed is None else listed
    if not (shared and fits(request.path, shared) and registry.is_plain(request.path)):
        message = f"this path is not among the shared_paths of the service {target.name}"
        raise RequestError(403, "path_not_shared", message)


def _check_paths(policies: Mapping[str, Policy]) -> None:
    for name, policy in policies.items():
        for pattern in policy.paths:
            if not registry.may_match(pattern):
                raise SettingsError(f"policies.{name}: the path {pattern!r} matches no API that is cached")
