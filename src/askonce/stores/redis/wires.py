"""Commands to one server and its replies, within a time limit, on redis-py's connections.

redis-py's own clients retry and rediscover inside a call, which leaves no bound on how long one takes.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import redis
import redis.asyncio

Command = Sequence[str | bytes | int | float]
_TICKS = 8


class Wire(Protocol):
    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        """Error replies are returned. Raises redis.TimeoutError if the server falls silent."""

    async def close(self) -> None: ...


def open_wire(options: Mapping[str, Any], tls: bool, patience: float, blocking: bool) -> Wire:
    # Text that is not valid Unicode is still a name that a user may ask about.
    common: dict[str, Any] = {**options, "encoding_errors": "surrogatepass"}
    common.update(protocol=2, driver_info=None, socket_keepalive=True)
    if blocking:
        kind = redis.SSLConnection if tls else redis.Connection
        return ThreadWire(lambda: kind(**common, socket_timeout=patience, socket_connect_timeout=patience))
    loop_kind = redis.asyncio.SSLConnection if tls else redis.asyncio.Connection
    return LoopWire(lambda: loop_kind(**common, socket_timeout=None, socket_connect_timeout=None), patience)


class ThreadWire:
    """One connection for each thread that is waiting."""

    def __init__(self, connection: Callable[[], Any]) -> None:
        self._connection = connection
        self._idle: list[Any] = []

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        # The server may have closed an idle connection; that is worth one more try.
        with suppress(IndexError, redis.ConnectionError):
            return self._talk(self._idle.pop(), commands)
        return self._talk(self._connection(), commands)

    def _talk(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        connection.send_packed_command(connection.pack_commands(commands))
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


_Order = tuple[Sequence[Command], "asyncio.Future[list[Any]]"]


class LoopWire:
    """One connection for a whole event loop. What arrives during a round trip shares the next."""

    def __init__(self, connection: Callable[[], Any], patience: float) -> None:
        self._new_connection = connection
        self._tick = patience / _TICKS
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: Any = None
        self._orders: list[_Order] = []
        self._courier: asyncio.Task[None] | None = None
        self._silent_ticks = 0

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._connection, self._orders, self._courier = loop, self._new_connection(), [], None
        replies: asyncio.Future[list[Any]] = loop.create_future()
        self._orders.append((commands, replies))
        if self._courier is None or self._courier.done():
            self._courier = loop.create_task(self._deliver())
        return await replies

    async def _deliver(self) -> None:
        sent: list[_Order] = []
        failure: Exception = redis.ConnectionError("the connection was closed")
        try:
            async with asyncio.timeout(None) as limit:
                self._silent_ticks = -1
                self._watch(limit)
                while self._orders:
                    sent, self._orders = self._orders, []
                    await self._round_trip(sent)
        except TimeoutError:
            failure = redis.TimeoutError()
        except Exception as error:
            failure = error
        finally:
            self._watchdog.cancel()
            for _, replies in sent + self._orders:
                if not replies.done():
                    replies.set_exception(failure)
            self._orders = []

    def _watch(self, limit: asyncio.Timeout) -> None:
        # Silence is counted in ticks, so that a stall of this very process is not held against the server.
        self._silent_ticks += 1
        if self._silent_ticks < _TICKS:
            self._watchdog = asyncio.get_running_loop().call_later(self._tick, self._watch, limit)
        else:
            limit.reschedule(0)

    async def _round_trip(self, orders: list[_Order]) -> None:
        commands = [command for order, _ in orders for command in order]
        was_idle = self._connection.is_connected
        try:
            answers = await self._talk(commands)
        except redis.ConnectionError:
            if not was_idle:
                raise
            answers = await self._talk(commands)
        start = 0
        for order, replies in orders:
            if not replies.done():
                replies.set_result(answers[start : start + len(order)])
            start += len(order)

    async def _talk(self, commands: list[Command]) -> list[Any]:
        connection = self._connection
        await connection.send_packed_command(connection.pack_commands(commands))
        replies = []
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except redis.ResponseError as error:
                replies.append(error)
            self._silent_ticks = 0
        return replies

    async def close(self) -> None:
        if self._loop is asyncio.get_running_loop():
            if self._courier is not None and self._courier.cancel():
                await asyncio.wait([self._courier])
            await self._connection.disconnect(nowait=True)
