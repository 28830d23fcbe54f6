"""Serving a gateway on a socket: accepting callers, and letting them finish at the end."""

import asyncio
import errno
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from askonce.core.errors import SettingsError
from askonce.gateway.app import Gateway
from askonce.gateway.connection import IDLE_CHECK_SECONDS, CallerConnection, Connections
from askonce.settings.model import Settings

log = logging.getLogger("askonce")

DRAIN_SECONDS = 30
_BACKLOG = 4096
_ACCEPTS_AT_ONCE = 256
_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


def bind(settings: Settings) -> socket.socket:
    """Does not listen yet, so a caller is refused and not kept waiting while a model loads."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)
    try:
        # On Windows this option would let a second gateway take the same port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
        if sys.platform == "linux":
            # The worker is then woken once for a new connection and its request, and not for each.
            with suppress(OSError):
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        place = f"host {settings.host}, port {settings.port}"
        raise SettingsError(f"cannot listen on {place}: {error.strerror}") from error
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(
    gateway: Gateway, listener: socket.socket, drain_seconds: float = DRAIN_SECONDS
) -> AsyncIterator[None]:
    """Start the gateway and take callers until the block ends. Raises AskonceError if it cannot start."""
    connections = Connections()
    with listener:
        async with gateway.running():
            listener.listen(_BACKLOG)
            listener.setblocking(False)
            accepting = asyncio.create_task(_accept(gateway, listener, connections))
            gateway.assembly.janitor.repeat(connections.drop_idle, IDLE_CHECK_SECONDS)
            try:
                yield
            finally:
                accepting.cancel()
                await asyncio.wait([accepting])
                listener.close()
                await _drain(connections.open, drain_seconds)


async def _accept(gateway: Gateway, listener: socket.socket, connections: Connections) -> None:
    """uvloop's own server takes one connection in each turn of the loop, and a busy turn is long."""
    loop, factory = asyncio.get_running_loop(), partial(CallerConnection, gateway, connections)

    async def adopt(link: socket.socket) -> None:
        with suppress(OSError):
            await loop.connect_accepted_socket(factory, link)

    while True:
        try:
            gateway.engine.runtime.spawn(adopt((await loop.sock_accept(listener))[0]))
            for _ in range(_ACCEPTS_AT_ONCE):
                gateway.engine.runtime.spawn(adopt(listener.accept()[0]))
        except OSError as error:
            if error.errno in _OUT_OF_DESCRIPTORS:
                await _free_descriptors(connections.open)


async def _free_descriptors(connections: set[CallerConnection]) -> None:
    idle = [connection for connection in connections if connection.is_idle]
    log.warning(
        "the process has no file descriptors left, with %d callers connected, so %d idle ones are dropped: "
        "raise the hard limit (ulimit -Hn)",
        len(connections),
        len(idle),
    )
    for connection in idle:
        connection.close_when_idle()
    await asyncio.sleep(0.5)


async def _drain(connections: set[CallerConnection], seconds: float) -> None:
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while connections:
                    for connection in list(connections):
                        connection.close_when_idle()
                    await asyncio.sleep(0.01)
    finally:
        for connection in list(connections):
            connection.abort()
        await asyncio.sleep(0)
