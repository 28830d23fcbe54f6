"""Sending commands to one server and reading its replies within a time limit, on redis-py's connections.

benchmarks/store_clients.py shows why redis-py's own clients are not used: they cost several times the CPU on
an event loop, and their retries can make a call to a frozen server take several timeouts.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import redis
import redis.asyncio
from redis.asyncio.connection import DefaultParser

Command = Sequence[str | bytes | int | float]

_SLOW_SHARE = 0.65
_SLOW_IN_A_ROW = 3
_FIRST_WINDOW_BYTES = 14_000
"""What TCP sends in its first round trip. Each further round trip doubles it."""
_TICKS_PER_TIMEOUT = 40
_LONGEST_TICK = 5
"""A timer that fires late counts as at most this many intervals of the server's silence."""


class Latency:
    """How long one server has lately taken to begin its replies."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.slow_seconds = timeout * _SLOW_SHARE
        self.slow_in_a_row = 0
        self._usual = 0.0

    @property
    def is_slow(self) -> bool:
        return self.slow_in_a_row >= _SLOW_IN_A_ROW

    def upload_seconds(self, packed: Sequence[bytes]) -> float:
        """A distant server needs several round trips to receive a large command, and is not slow for that."""
        return self._usual * (sum(map(len, packed)) // _FIRST_WINDOW_BYTES).bit_length()

    def note(self, seconds: float) -> None:
        if seconds > self.slow_seconds:
            self.slow_in_a_row += 1
        else:
            self.slow_in_a_row = 0
            self._usual += (max(seconds, 0) - self._usual) / 4


class ServerConnection(Protocol):
    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        """Error replies are returned. Raises redis.TimeoutError if the server is silent for too long."""

    async def connect(self, seconds: float) -> None:
        """Connect within this longer time limit, since a handshake takes several round trips."""

    async def close(self) -> None: ...


def open_connection(
    options: Mapping[str, Any], tls: bool, latency: Latency, blocking: bool
) -> ServerConnection:
    # Text that is not valid Unicode is still a name that a user may ask about.
    common: dict[str, Any] = {**options, "encoding_errors": "surrogatepass"}
    common.update(protocol=2, driver_info=None, socket_keepalive=True)
    if blocking:
        kind = redis.SSLConnection if tls else redis.Connection
        common.update(socket_timeout=latency.timeout, socket_connect_timeout=latency.timeout)
        return BlockingConnection(lambda: kind(**common), latency)
    loop_kind = redis.asyncio.SSLConnection if tls else redis.asyncio.Connection
    common.update(socket_timeout=None, socket_connect_timeout=None)
    return AsyncConnection(lambda parser: loop_kind(**common, parser_class=parser), latency)


class BlockingConnection:
    """One connection for each thread that is waiting."""

    def __init__(self, connection: Callable[[], Any], latency: Latency) -> None:
        self._connection = connection
        self._latency = latency
        self._idle: list[Any] = []

    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        # The server may have closed an idle connection; that is worth one more try.
        with suppress(IndexError, redis.ConnectionError):
            return self._talk(self._idle.pop(), commands)
        return self._talk(self._connection(), commands)

    async def connect(self, seconds: float) -> None:
        # Each step of a blocking handshake has the whole timeout anyway.
        await self.round_trip([("PING",)])

    def _talk(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        latency, packed = self._latency, connection.pack_commands(commands)
        connection.send_packed_command(packed)
        began, upload = time.monotonic(), latency.upload_seconds(packed)
        # The socket decides what is slow, so that waiting for other threads is not held against the server.
        if connection.can_read(latency.slow_seconds + upload):
            latency.note(min(time.monotonic() - began - upload, latency.slow_seconds))
        elif connection.can_read(latency.timeout - latency.slow_seconds):
            latency.note(latency.timeout)
        else:
            connection.disconnect()
            raise redis.TimeoutError
        replies = []
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except redis.ResponseError as error:
                replies.append(error)
        self._idle.append(connection)
        return replies

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()


_Call = tuple[Sequence[Command], "asyncio.Future[list[Any]]"]


class AsyncConnection:
    """One connection for a whole event loop. Calls that arrive during a round trip share the next one."""

    def __init__(self, connection: Callable[[type], Any], latency: Latency) -> None:
        self._new_connection = connection
        self._latency = latency
        self._tick = latency.timeout / _TICKS_PER_TIMEOUT
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: Any = None
        self._waiting: list[_Call] = []
        self._sender: asyncio.Task[None] | None = None
        self._timeout = latency.timeout
        self._ticked = self._silence = self._first_silence = 0.0
        self._is_answering = False

    async def round_trip(self, commands: Sequence[Command]) -> list[Any]:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._waiting, self._sender = loop, [], None
            self._connection = self._new_connection(_reporting_parser(self._heard))
        replies: asyncio.Future[list[Any]] = loop.create_future()
        self._waiting.append((commands, replies))
        if self._sender is None or self._sender.done():
            self._sender = loop.create_task(self._send_waiting())
        return await replies

    async def connect(self, seconds: float) -> None:
        self._timeout = max(seconds, self._latency.timeout)
        try:
            await self.round_trip([("PING",)])
        finally:
            self._timeout = self._latency.timeout

    async def _send_waiting(self) -> None:
        sent: list[_Call] = []
        failure: Exception | None = None
        try:
            async with asyncio.timeout(None) as limit:
                self._watchdog = asyncio.get_running_loop().call_later(self._tick, self._watch, limit)
                while self._waiting:
                    sent, self._waiting = self._waiting, []
                    await self._send(sent)
        except TimeoutError:
            failure = redis.TimeoutError()
        except Exception as error:
            failure = error
        finally:
            self._watchdog.cancel()
            self._fail_unanswered(sent, failure)

    def _fail_unanswered(self, sent: Sequence[_Call] = (), failure: Exception | None = None) -> None:
        waiting, self._waiting = self._waiting, []
        for _, replies in (*sent, *waiting):
            if not replies.done():
                replies.set_exception(failure or redis.ConnectionError("the connection was closed"))

    def _watch(self, limit: asyncio.Timeout) -> None:
        # Silence is counted in ticks, so that a stall of this very process is not held against the server.
        last, self._ticked = self._ticked, time.monotonic()
        self._silence += min(self._ticked - last, _LONGEST_TICK * self._tick)
        if self._silence < self._timeout:
            self._watchdog = asyncio.get_running_loop().call_later(self._tick, self._watch, limit)
        else:
            limit.reschedule(0)

    def _heard(self) -> None:
        if not self._is_answering:
            self._is_answering, self._first_silence = True, self._silence
        self._silence, self._ticked = 0, time.monotonic()

    async def _send(self, calls: list[_Call]) -> None:
        commands = [command for call, _ in calls for command in call]
        was_connected = self._connection.is_connected
        try:
            answers = await self._talk(commands)
        except redis.ConnectionError:
            # The server may have closed an idle connection; that is worth one more try.
            if not was_connected:
                raise
            answers = await self._talk(commands)
        self._latency.note(self._first_silence)
        start = 0
        for call, replies in calls:
            if not replies.done():
                replies.set_result(answers[start : start + len(call)])
            start += len(call)

    async def _talk(self, commands: list[Command]) -> list[Any]:
        connection = self._connection
        if not connection.is_connected:
            self._heard()
            await connection.connect()
        packed = connection.pack_commands(commands)
        self._silence, self._ticked = -self._latency.upload_seconds(packed), time.monotonic()
        self._is_answering = False
        await connection.send_packed_command(packed)
        replies = []
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except redis.ResponseError as error:
                replies.append(error)
        self._heard()
        return replies

    async def close(self) -> None:
        if self._loop is asyncio.get_running_loop():
            if self._sender is not None and self._sender.cancel():
                await asyncio.wait([self._sender])
                # A task that is cancelled before its first step runs none of its code.
                self._fail_unanswered()
            await self._connection.disconnect(nowait=True)


def _reporting_parser(on_bytes: Callable[[], None]) -> type:
    """A long reply takes several round trips to arrive, and a server that is still sending is not silent."""

    class ReportingParser(DefaultParser):  # type: ignore[misc, valid-type]
        async def read_from_socket(self) -> bool:
            more: bool = await super().read_from_socket()
            on_bytes()
            return more

    return ReportingParser
