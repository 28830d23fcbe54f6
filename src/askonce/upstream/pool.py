"""Connections to the upstreams: opened directly or through the environment's proxy, and kept for reuse."""

import asyncio
import base64
import socket
import ssl
import time
import urllib.request
from functools import cache, partial
from urllib.parse import SplitResult, unquote, urlsplit

import aiohappyeyeballs
from cachetools import TTLCache

from askonce.runtime.aio import Deadline
from askonce.upstream.connection import UpstreamConnection

_USUAL_PORTS = {"http": 80, "https": 443}
_IDLE_SECONDS = 4
"""This is below the 5 s after which vLLM and llama.cpp close an idle connection under a request."""
_ADDRESS_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25
"""How long one address of a host is tried alone, as RFC 8305 advises."""
_LONGEST_PROXY_REPLY = 65536


@cache
def tls_context() -> ssl.SSLContext:
    """It is made once, because reading the system's certificates is slow."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _port(url: SplitResult) -> int:
    return url.port or _USUAL_PORTS.get(url.scheme, 80)


class Pool:
    """The connections to one scheme, host and port."""

    def __init__(self, origin: str) -> None:
        url = self._url = urlsplit(origin)
        self._host = (url.hostname or "").encode("idna").decode()
        bracketed = f"[{self._host}]" if ":" in self._host else self._host
        self._authority = f"{bracketed}:{_port(url)}".encode()
        proxy = (
            None if urllib.request.proxy_bypass(self._host) else urllib.request.getproxies().get(url.scheme)
        )
        self._proxy = urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        self._proxy_login = b""
        if self._proxy and self._proxy.username:
            login = f"{unquote(self._proxy.username)}:{unquote(self._proxy.password or '')}".encode()
            self._proxy_login = b"proxy-authorization: Basic %b\r\n" % base64.b64encode(login)
        host = self._authority if url.port not in (None, _USUAL_PORTS[url.scheme]) else bracketed.encode()
        # A proxy is told where a plain request goes by the request itself, and an encrypted one by a tunnel.
        plain_proxy = self._proxy is not None and url.scheme == "http"
        self.target_prefix = b"http://" + host if plain_proxy else b""
        self.own_headers = b"host: %b\r\n%b" % (host, self._proxy_login if plain_proxy else b"")
        self._addresses: TTLCache[str, list[aiohappyeyeballs.AddrInfoType]] = TTLCache(1, _ADDRESS_SECONDS)
        self._idle: dict[UpstreamConnection, float] = {}
        """Each with the time at which it is closed, the earliest first."""
        self._next_closing = Deadline(self._close_unused)
        self._open: set[UpstreamConnection] = set()
        self._heard_on_closed = 0.0

    @property
    def busy(self) -> int:
        return len(self._open) - len(self._idle)

    @property
    def heard(self) -> float:
        """When the upstream last sent anything, on the monotonic clock."""
        return max([self._heard_on_closed, *(connection.heard for connection in self._open)])

    def idle(self) -> UpstreamConnection | None:
        """The one that was used last, so that the others time out when fewer are needed."""
        return self._idle.popitem()[0] if self._idle else None

    async def connect(self) -> UpstreamConnection:
        """Raises OSError. Nothing of a request has been sent by then."""
        loop, first_hop = asyncio.get_running_loop(), self._proxy or self._url
        link = await self._socket(first_hop.hostname or "", _port(first_hop))
        try:
            if self._proxy is not None and self._url.scheme == "https":
                await self._tunnel(link)
        except BaseException:
            link.close()
            raise
        secured = next((url for url in (self._url, first_hop) if url.scheme == "https"), None)
        _, connection = await loop.create_connection(
            partial(UpstreamConnection, self._released),
            sock=link,
            ssl=tls_context() if secured else None,
            server_hostname=secured.hostname if secured else None,
        )
        if connection.closed:
            raise ConnectionResetError
        self._open.add(connection)
        return connection

    async def _socket(self, host: str, port: int) -> socket.socket:
        if (addresses := self._addresses.get(host)) is None:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = self._addresses[host] = list(found)
        return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)

    async def _tunnel(self, link: socket.socket) -> None:
        loop, place, reply = asyncio.get_running_loop(), self._authority, b""
        if self._proxy is not None and self._proxy.scheme != "http":
            raise OSError(0, "only an http:// proxy can carry an https:// upstream")
        request = b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (place, place, self._proxy_login)
        await loop.sock_sendall(link, request)
        while b"\r\n\r\n" not in reply and len(reply) < _LONGEST_PROXY_REPLY:
            if not (more := await loop.sock_recv(link, 4096)):
                break
            reply += more
        if (status := reply[9:12]) != b"200":
            raise OSError(0, f"the proxy refused the tunnel ({status.decode('latin-1') or 'no reply'})")

    def _released(self, connection: UpstreamConnection) -> None:
        if connection.closed:
            self._idle.pop(connection, None)
            self._open.discard(connection)
            self._heard_on_closed = max(self._heard_on_closed, connection.heard)
        else:
            if not self._idle:
                self._next_closing.set(_IDLE_SECONDS)
            self._idle[connection] = time.monotonic() + _IDLE_SECONDS

    def _close_unused(self) -> None:
        for connection, closing in list(self._idle.items()):
            if (left := closing - time.monotonic()) > 0:
                self._next_closing.set(left)
                return
            connection.abort(TimeoutError())

    def close(self) -> None:
        self._next_closing.cancel()
        for connection in list(self._open):
            connection.abort(ConnectionAbortedError())
