"""The client that calls the upstream services."""

import urllib.request
from collections.abc import AsyncIterator
from functools import lru_cache

import aiohttp
from yarl import URL

from askonce.core.errors import CutStream, RequestError
from askonce.exchange.headers import end_to_end, forwarded
from askonce.exchange.messages import Body, Header, header
from askonce.exchange.turn import Turn
from askonce.settings.service import Service

UNREACHABLE = "upstream_unreachable"
"""The code of the one failure after which a request cannot have been processed."""

_DECODED = (b"gzip", b"deflate", b"br", b"zstd")
_IDLE_SECONDS = 4
"""Below the 5 s after which vLLM and llama.cpp close an idle connection under a request."""
_LONGEST_HEADER = 256 * 1024


class UpstreamResponse:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        headers = end_to_end([(name.lower(), value) for name, value in response.raw_headers])
        if header(headers, b"content-encoding").lower() in _DECODED:
            headers = [pair for pair in headers if pair[0] not in (b"content-encoding", b"content-length")]
        self.headers: list[Header] = headers

    @property
    def arrived(self) -> bool:
        return self._response.content.is_eof()

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except TimeoutError as error:
            raise CutStream("the upstream fell silent within its answer") from error
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise CutStream("the upstream's answer broke off") from error

    def close(self) -> None:
        # Keeps the connection only if the answer was read to its end.
        self._response.release()


class UpstreamClient:
    """Keeps no cookies, follows no redirects and adds no headers of its own but the content coding."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    async def send(self, turn: Turn, body: bytes) -> UpstreamResponse:
        return await self.send_to(turn.plan.service.replicas[0], turn, body)

    async def send_to(self, replica: str, turn: Turn, body: bytes) -> UpstreamResponse:
        request, target = turn.request, turn.plan.service
        service = target.settings
        headers = target.keys.for_upstream(forwarded(request.headers), target.name)
        if request.rest is not None and (length := header(request.headers, b"content-length")):
            headers.append((b"content-length", length))
        try:
            response = await self.session.request(
                request.method,
                _url(replica, service.api_prefix, request.path, request.query),
                headers=[(name.decode(), value.decode(errors="replace")) for name, value in headers],
                data=_upload(body, request.rest) if request.rest is not None else body or None,
                allow_redirects=False,
                timeout=_timeout(service.connect_seconds, service.timeout_seconds),
                proxy=_proxy(replica),
            )
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            raise _failure(error, target.name, service) from error
        return UpstreamResponse(response)

    async def probe(self, replica: str, path: str, seconds: float) -> int | None:
        """The status of a GET without credentials; None if there is no answer in time."""
        try:
            async with self.session.get(
                replica + path,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(seconds),
                proxy=_proxy(replica),
            ) as response:
                return response.status
        except (aiohttp.ClientError, TimeoutError, OSError):
            return None

    async def close(self) -> None:
        await self.session.close()


def _failure(error: Exception, name: str, service: Service) -> RequestError:
    """Never quotes the error: aiohttp's hold the URL, whose query may hold a key."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        message = f"the upstream service {name!r} accepted no connection within {service.connect_seconds:g} s"
        return RequestError(504, UNREACHABLE, message)
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error.strerror or type(error.os_error).__name__
        return RequestError(502, UNREACHABLE, f"the upstream service {name!r} cannot be reached: {cause}")
    if isinstance(error, TimeoutError):
        message = f"the upstream service {name!r} sent nothing for {service.timeout_seconds:g} s"
        return RequestError(504, "upstream_timeout", message)
    message = f"the upstream service {name!r} gave no valid HTTP response ({type(error).__name__})"
    return RequestError(502, "upstream_failed", message)


def _url(replica: str, api_prefix: str, path: str, query: bytes) -> URL:
    if query:
        return URL(f"{_plain_url(replica, api_prefix, path)}?{query.decode('latin-1')}", encoded=True)
    return _plain_url(replica, api_prefix, path)


@lru_cache(maxsize=256)
def _plain_url(replica: str, api_prefix: str, path: str) -> URL:
    return URL(replica + (api_prefix + path[3:] if path.startswith("/v1/") else path), encoded=True)


@lru_cache(maxsize=256)
def _timeout(connect: float, silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=connect, sock_read=silence)


@lru_cache(maxsize=256)
def _proxy(replica: str) -> str | None:
    """Looked up once: aiohttp's own `trust_env` takes a thread for every request, and reads .netrc."""
    url = URL(replica)
    return (
        None if urllib.request.proxy_bypass(url.host or "") else urllib.request.getproxies().get(url.scheme)
    )


async def _upload(first: bytes, rest: Body) -> AsyncIterator[bytes]:
    yield first
    while chunk := await rest.read():
        yield chunk
