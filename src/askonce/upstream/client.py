"""The client that calls the upstream services."""

import asyncio
import errno
import os
import ssl
from functools import lru_cache
from urllib.parse import quote

from askonce.core.errors import CutStream, RequestError
from askonce.protocols.sigv4 import signed_by
from askonce.proxy.http import Body, Header, Response, forwarded, header
from askonce.proxy.upstream import UpstreamRequest
from askonce.runtime.descriptors import descriptor_limit
from askonce.settings.gateway import Limits
from askonce.settings.service import Service, base_url, upstream_url
from askonce.upstream.connection import InvalidResponse, UpstreamConnection
from askonce.upstream.decoding import decoded
from askonce.upstream.pool import Pool

UNREACHABLE = "upstream_unreachable"
"""The code of the one failure after which a request cannot have been processed."""
OVERLOADED = "overloaded"
"""The code of a refusal that is this worker's own doing, and says nothing about the upstream."""

_CALLS_PER_DESCRIPTOR = 0.4
"""A call holds two descriptors. The rest are left for hits, health checks and the store."""
_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_LARGEST_WRITE = 2**20
"""Encrypting more than this in one piece would hold up other requests."""
_WITHOUT_BODY = ("GET", "HEAD", "DELETE", "OPTIONS")


class _CallerLeft(ConnectionError):
    pass


class UpstreamClient:
    """Keeps no cookies, follows no redirects and adds no headers of its own but the content coding."""

    def __init__(self) -> None:
        self.limits = Limits()
        self._pools: dict[str, Pool] = {}
        self._connecting = 0
        self._uploads: set[asyncio.Task[None]] = set()

    async def send(self, call: UpstreamRequest) -> Response:
        return await self.send_to(call.plan.service.replicas[0], call)

    async def send_to(self, replica: str, call: UpstreamRequest) -> Response:
        request, target = call.request, call.plan.service
        service = target.settings
        headers, query = target.keys.for_upstream(
            forwarded(request.headers), request.query, call.plan.api, target.name
        )
        origin, path = _place(service.upstreams, service.api_prefix, replica, request.path)
        if query:
            path += b"?" + query
        if call.plan.caller.aws_key or service.aws_region:
            # botocore may have to fetch or renew its credentials, which blocks.
            headers = await asyncio.to_thread(_signed, call, origin + path.decode("latin-1"), headers)
        length = header(request.headers, b"content-length") if request.rest else b"%d" % len(call.data)
        if not length:
            headers.append((b"transfer-encoding", b"chunked"))
        elif length != b"0" or request.method not in _WITHOUT_BODY:
            headers.append((b"content-length", length))
        pool = self._pool(origin)
        connection = pool.idle() or await self._connect(pool, target.name, service)
        head = _head(pool, request.method, path, headers)
        at_once = request.rest is None and len(call.data) <= _LARGEST_WRITE
        response = connection.send(head, call.data if at_once else b"", service.timeout_seconds)
        if not at_once:
            connection.uploading = True
            task = asyncio.create_task(_upload(connection, call.data, request.rest, chunked=not length))
            self._uploads.add(task)
            task.add_done_callback(self._uploads.discard)
        try:
            await response.wait_for_headers()
            if response.status > 599:
                raise InvalidResponse
        except BaseException as error:
            response.close()
            if isinstance(error, _CallerLeft):
                raise CutStream("the caller broke off its upload") from error
            if isinstance(error, OSError):
                raise _failure(error, target.name, service) from error
            raise
        return decoded(response)

    def _pool(self, origin: str) -> Pool:
        return self._pools.get(origin) or self._pools.setdefault(origin, Pool(origin))

    async def _connect(self, pool: Pool, name: str, service: Service) -> UpstreamConnection:
        most = min(self.limits.open_calls, int(descriptor_limit() * _CALLS_PER_DESCRIPTOR))
        if self._connecting + sum(one.busy for one in self._pools.values()) >= most:
            cause = (
                "limits.open_calls" if most == self.limits.open_calls else "its file descriptors (ulimit -Hn)"
            )
            message = f"this worker already holds {most} upstream calls, the most that {cause} will allow"
            raise RequestError(503, OVERLOADED, message, 1)
        self._connecting += 1
        try:
            async with asyncio.timeout(service.connect_seconds):
                return await pool.connect()
        except TimeoutError as error:
            message = (
                f"the upstream service {name!r} accepted no connection within {service.connect_seconds:g} s"
            )
            raise RequestError(504, UNREACHABLE, message) from error
        except OSError as error:
            if error.errno in _OUT_OF_DESCRIPTORS:
                message = "this worker has no file descriptors left: raise the hard limit (ulimit -Hn)"
                raise RequestError(503, OVERLOADED, message, 1) from error
            message = f"the upstream service {name!r} cannot be reached: {_cause(error)}"
            raise RequestError(502, UNREACHABLE, message) from error
        finally:
            self._connecting -= 1

    async def probe(self, replica: str, path: str, seconds: float) -> int | None:
        """The status of a GET without credentials, or None if the replica cannot be reached or is silent.

        A replica that is slow over this while it sends other answers is busy, not down, and counts as 200.
        """
        origin, base = _split(replica)
        pool = self._pool(origin)
        heard = pool.heard
        try:
            async with asyncio.timeout(seconds):
                connection = pool.idle() or await pool.connect()
                response = connection.send(_head(pool, "GET", base + path.encode(), []), b"", seconds)
                try:
                    await response.wait_for_headers()
                finally:
                    response.close()
        except TimeoutError:
            return 200 if pool.heard > heard else None
        except OSError as error:
            return 200 if error.errno in _OUT_OF_DESCRIPTORS else None
        return response.status

    async def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


def _head(pool: Pool, method: str, path: bytes, headers: list[Header]) -> bytes:
    """The request line and the headers."""
    start = b"%b %b%b HTTP/1.1\r\n%baccept-encoding: gzip" % (
        method.encode(),
        pool.target_prefix,
        path,
        pool.own_headers,
    )
    return b"\r\n".join([start, *map(b": ".join, headers), b"\r\n"])


async def _upload(connection: UpstreamConnection, data: bytes, rest: Body | None, chunked: bool) -> None:
    """Send a large body in pieces, and its rest as that arrives. The upstream may answer before the end."""
    try:
        while data and not connection.closed:
            for start in range(0, len(data), _LARGEST_WRITE):
                piece = data[start : start + _LARGEST_WRITE]
                await connection.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
            data = await rest.read() if rest else b""
    except CutStream:
        connection.abort(_CallerLeft())
        return
    connection.uploading = False
    if chunked:
        await connection.write(b"0\r\n\r\n")


def _cause(error: OSError) -> str:
    """What went wrong, without the addresses that the event loop puts into its own message."""
    if isinstance(error, ssl.SSLError):
        return getattr(error, "verify_message", None) or error.reason or "TLS failed"
    known = error.errno is not None and error.errno > 0
    return os.strerror(error.errno or 0) if known else error.strerror or type(error).__name__


def _failure(error: OSError, name: str, service: Service) -> RequestError:
    if isinstance(error, TimeoutError):
        message = f"the upstream service {name!r} sent nothing for {service.timeout_seconds:g} s"
        return RequestError(504, "upstream_timeout", message)
    what = "gave no valid HTTP response" if isinstance(error, InvalidResponse) else "closed the connection"
    return RequestError(502, "upstream_failed", f"the upstream service {name!r} {what}")


def _split(url: str) -> tuple[str, bytes]:
    """The origin, and the path as it goes into a request line."""
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host}", quote(slash + path, safe=bytes(range(0x21, 0x7F)).decode()).encode()


@lru_cache(maxsize=256)
def _place(upstreams: tuple[str, ...], api_prefix: str, replica: str, path: str) -> tuple[str, bytes]:
    # A replica that the operator added while the gateway ran is not among the configured ones.
    given = next((url for url in upstreams if base_url(url) == replica), replica)
    return _split(upstream_url(given, path, api_prefix))


def _signed(call: UpstreamRequest, url: str, headers: list[Header]) -> list[Header]:
    """A signature covers the host that it was made for, so the upstream needs a new one."""
    request, target = call.request, call.plan.service
    if request.rest is not None:
        raise RequestError(
            413, "too_large", "a request must be within limits.request_mb to be signed for AWS"
        )
    if target.settings.aws_region:
        region, name = target.settings.aws_region, "bedrock"
    else:
        signature = signed_by(request.headers)
        assert signature is not None
        region, name = signature.region, signature.service
    return target.keys.signer.sign(request.method, url, headers, call.data, region, name)
