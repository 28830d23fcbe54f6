"""Requests, replies and their headers as plain data, and which headers are forwarded and keyed."""

import re
from collections.abc import Collection
from typing import Any, Protocol
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from askonce.core.errors import RequestError
from askonce.protocols.registry import KEY_HEADERS

Header = tuple[bytes, bytes]
"""The name is in lower case."""

JSON_TYPE: Header = (b"content-type", b"application/json")


class Body(Protocol):
    async def read(self) -> bytes:
        """The next bytes as they arrive, and b"" at the end. Raises CutStream if the rest is lost."""

    def close(self) -> None:
        """Safe to call twice."""


class Request(Struct, gc=False):
    method: str
    path: str
    """It is still percent-encoded, as the caller sent it."""
    query: bytes
    headers: list[Header]
    body: bytes
    rest: Body | None = None
    """More of a large upload, on a path that is passed through."""
    origin: str | None = None
    """The upstream's base URL, where the request names its own service as an SDK's does."""
    patience: float | None = None
    """How long the caller waits for another's call, and for each piece of it."""
    checksum: int = 0
    digest: str = ""
    """The body's quick hash and its secure one, each once the planner has needed it."""
    parsed: dict[str, Any] | None = None
    """The body, once something has needed to parse it."""
    plan: object = None
    began: float = 0.0
    """Its `Plan` and when planning began, from `Proxy.plan_at_once`."""

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets only the bytes, which cost far less to send than the parsed body."""
        return Request, (self.method, self.path, self.query, self.headers, self.body, None, self.origin)


class Response(Body, Protocol):
    """The upstream's response, without hop-by-hop headers or content coding."""

    status: int
    headers: list[Header]

    @property
    def arrived(self) -> bool:
        """True if no read has to wait any more."""


class Reply(Struct):
    status: int
    headers: list[Header]
    body: bytes
    rest: Body | None = None
    """It stands in for `body` while that is still arriving. Whoever takes the reply closes it."""
    error: RequestError | None = None
    """Set if the reply is askonce's own refusal."""


def header(headers: list[Header], name: bytes) -> bytes:
    """Repeated headers are joined, as HTTP defines."""
    return b", ".join([value for found, value in headers if found == name])


def content_type(headers: list[Header]) -> str:
    return header(headers, b"content-type").decode("latin-1")


def split_query(query: bytes, names: Collection[bytes]) -> tuple[list[bytes], bytes]:
    """The decoded values of the named parameters, and the query without them."""
    if not (query and names):
        return [], query
    parameters = [(one, *map(unquote_to_bytes, one.partition(b"=")[::2])) for one in query.split(b"&")]
    others = b"&".join(whole for whole, name, _ in parameters if name not in names)
    return [value for _, name, value in parameters if name in names], others


async def whole_body(reply: Reply) -> bytes:
    chunks = [reply.body]
    if reply.rest is not None:
        try:
            while chunk := await reply.rest.read():
                chunks.append(chunk)
        finally:
            reply.rest.close()
    return b"".join(chunks)


CREDENTIALS = tuple(sorted(KEY_HEADERS))
OWN_PREFIX = b"askonce-"

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_OF_THIS_HOP = frozenset(b"host content-length accept-encoding expect".split())
_NOT_FORWARDED = HOP_BY_HOP | _OF_THIS_HOP
_TELEMETRY = (
    b"user-agent accept cache-control askonce-session x-goog-api-client x-server-timeout x-amz-user-agent "
    b"amz-sdk-invocation-id amz-sdk-request "
    # Their prefix covers these too, but a name lets the planner skip them unread.
    b"x-stainless-lang x-stainless-package-version x-stainless-os x-stainless-arch x-stainless-async "
    b"x-stainless-runtime x-stainless-runtime-version x-stainless-retry-count x-stainless-read-timeout "
    b"x-stainless-timeout"
)
_TRACING = (
    b"traceparent tracestate b3 sentry-trace uber-trace-id newrelic request-id x-request-id request-context "
    b"x-client-request-id x-correlation-id x-amzn-trace-id x-cloud-trace-context x-ms-client-request-id "
    b"x-ms-request-id x-ms-correlation-request-id elastic-apm-traceparent grpc-trace-bin x-ot-span-context "
    b"sw8 x-dynatrace x-instana-t x-instana-s x-instana-l eagleeye-traceid eagleeye-rpcid "
    # Their prefixes cover these too, but a name lets the planner skip them unread.
    b"x-b3-traceid x-b3-spanid x-b3-parentspanid x-datadog-trace-id x-datadog-parent-id x-datadog-tags"
)
# Listed by name, because others of these families (x-forwarded-user, cf-access-*) say who the caller is.
_LOAD_BALANCERS = (
    b"via x-forwarded-for x-forwarded-port x-forwarded-proto x-forwarded-scheme x-forwarded-server x-real-ip "
    b"x-original-forwarded-for true-client-ip x-client-ip x-client-port x-request-start x-queue-start "
    b"cdn-loop cf-ray cf-request-id cf-connecting-ip cf-visitor x-amz-cf-id cloudfront-viewer-address "
    b"x-amzn-requestid x-amzn-apigateway-api-id x-azure-ref x-azure-clientip x-azure-socketip "
    b"x-azure-requestchain x-azure-requestchainv2 x-appgw-trace-id x-arr-log-id fastly-ff fastly-client-ip "
    b"x-timer x-varnish akamai-grn akamai-origin-hop x-akamai-request-id x-vercel-id x-vercel-forwarded-for "
    b"x-vercel-proxied-for fly-request-id fly-client-ip x-nf-request-id x-nf-client-connection-ip rndr-id "
    b"x-railway-request-id connect-time total-route-time x-kong-request-id eagleid x-nws-log-uuid "
    b"eo-log-uuid eo-connecting-ip x-tt-logid x-envoy-attempt-count x-envoy-expected-rq-timeout-ms "
    b"x-envoy-external-address x-envoy-internal"
)
UNKEYED = frozenset(b" ".join((_TELEMETRY, _TRACING, _LOAD_BALANCERS)).split()) | _OF_THIS_HOP | HOP_BY_HOP
UNKEYED_PREFIXES = (b"x-stainless-", b"x-fern-", b"x-b3-", b"x-datadog-")
_FORWARDED_HOST = re.compile(rb"host=[^;,]*", re.IGNORECASE)
_FORM = b"multipart/form-data"
_PLAIN_JSON = (b"application/json", b"application/json;charset=utf-8")


def keyed_part(name: bytes, value: bytes) -> bytes | None:
    """What of a forwarded header goes into the key. None if nothing does."""
    if name == b"content-type":
        if value.lower().startswith(_FORM):
            # Its boundary is random, and the key holds the form's fields instead.
            return _FORM
        return None if value.lower().replace(b" ", b"") in _PLAIN_JSON else value
    if name == b"baggage":
        # An application puts its user or its feature flags here, and Sentry its trace.
        items = (item.strip() for item in value.split(b","))
        return b",".join(one for one in items if one and not one.startswith(b"sentry-")) or None
    if name == b"forwarded":
        return b",".join(_FORWARDED_HOST.findall(value)) or None
    return None if name in UNKEYED or name.startswith(UNKEYED_PREFIXES) else value


def end_to_end(headers: list[Header], dropped: frozenset[bytes] = HOP_BY_HOP) -> list[Header]:
    """The headers without the dropped ones, and without those that `Connection` names."""
    kept, named = [], b""
    for pair in headers:
        if pair[0] not in dropped:
            kept.append(pair)
        elif pair[0] == b"connection" and pair[1] not in (b"keep-alive", b"close"):
            named += b"," + pair[1].lower()
    if not named:
        return kept
    dropped = frozenset(map(bytes.strip, named.split(b",")))
    return [pair for pair in kept if pair[0] not in dropped]


def forwarded(headers: list[Header]) -> list[Header]:
    return [pair for pair in end_to_end(headers, _NOT_FORWARDED) if not pair[0].startswith(OWN_PREFIX)]


def cache_directives(value: str) -> dict[str, str]:
    """The directives in a Cache-Control header, each with its argument."""
    pairs = (item.partition("=") for item in value.lower().split(","))
    return {name.strip(): argument.strip(' "') for name, _, argument in pairs}


def list_items(value: str) -> list[str]:
    return [item for part in value.split(",") if (item := part.strip())]


def text_of(value: bytes) -> str:
    """Decode a header's value. Values that are not UTF-8 still give different texts."""
    return value.decode(errors="backslashreplace")


def parse_seconds(value: str) -> float | None:
    """None unless it is a plain, non-negative number."""
    return float(value) if value.isascii() and value.replace(".", "", 1).isdigit() else None
