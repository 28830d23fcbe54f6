"""The ledger's hash in Redis, and its tie to the history of the server that holds it.

It is one key, so that it is lost whole or not at all. Every script on it is followed by INFO on the same
connection, which shows whether the server that ran the script still has the history that the ledger names.
"""

import logging
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from askonce.core.entry import FORMAT_VERSION
from askonce.core.errors import StoreError
from askonce.core.invalidation import Ledger
from askonce.stores.base import new_epoch
from askonce.stores.redis import continuity
from askonce.stores.redis.connections import Command
from askonce.stores.redis.continuity import Guarantees, ServerState
from askonce.stores.redis.node import Denied
from askonce.stores.redis.server import Argument, Script, Server

log = logging.getLogger("askonce")
_ATTEMPTS = 4
_COUNTER_GAP = 1_000_000
"""How far the counter jumps after a failover.

A change that was never confirmed may have been lost, while answers still carry its counter as their stamp.
Those values of the counter must not be used again.
"""


def ledger_script(body: str) -> Script:
    """The body finds its own arguments from ARGV[4] on, and runs only on a ledger that is whole.

    Before them come the format, and the epoch and counter that the caller has last seen. A ledger that has
    fallen behind those is left unchanged, so that it cannot catch up and hide what it has lost.
    """
    return Script(
        f"""
        local key = KEYS[1]
        local found = redis.call('HMGET', key, 'format', 'epoch', 'counter', 'notes', 'server', 'guarantees')
        local format, epoch, counter, notes = found[1], found[2], tonumber(found[3]), found[4]
        if format and format ~= ARGV[1] then return {{format}} end
        if not (format and epoch and counter and notes and found[5]) then
            redis.call('UNLINK', key)
            return {{}}
        end
        local function work() {body} end
        local result = (epoch ~= ARGV[2] or counter >= tonumber(ARGV[3])) and work()
        return {{epoch, counter, notes, found[5], found[6] or '', result or 0}}
        """,
        even_when_full=True,
    )


READ = ledger_script("")
WRITE_ANYTHING = ledger_script("redis.call('HINCRBY', key, 'writes', 1)")
"""WAIT and WAITAOF wait for the last write of their own connection, and so for all that came before it."""
_BIND = Script(
    """
    local key, format, epoch, history, guarantees, new_epoch, new_history, new_guarantees, gap =
        KEYS[1], unpack(ARGV)
    local found = redis.call('HMGET', key, 'epoch', 'server', 'guarantees')
    if (found[1] or '') ~= epoch or (found[2] or '') ~= history or (found[3] or '') ~= guarantees then
        return 0
    end
    if new_epoch ~= epoch then
        redis.call('UNLINK', key)
        redis.call('HSET', key, 'format', format, 'epoch', new_epoch, 'counter', 0, 'notes', '')
    end
    redis.call('HINCRBY', key, 'counter', gap)
    redis.call('HSET', key, 'server', new_history, 'guarantees', new_guarantees)
    return 1
    """,
    even_when_full=True,
)


class LedgerReply(NamedTuple):
    ledger: Ledger
    history: str
    packed_guarantees: bytes
    result: Any

    @property
    def guarantees(self) -> Guarantees:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.packed_guarantees, type=Guarantees)
        return Guarantees()


_NO_LEDGER = LedgerReply(Ledger("", 0), "", b"", 0)


class LedgerHash:
    def __init__(self, server: Server, key: str) -> None:
        self.key = key
        self._server = server
        self._known = _NO_LEDGER.ledger
        self.confirmed = _NO_LEDGER.ledger
        """The ledger after the last change that this process has had confirmed."""
        self._can_wait: bool | None = None
        self.section = "replication"
        """The section of INFO that names this server's history."""

    async def run(self, script: Script, *arguments: Argument) -> LedgerReply:
        """A script may run twice, if the ledger turns out to need binding to the server first."""
        for _ in range(_ATTEMPTS):
            section, known = self.section, self._known
            reply, (info,) = await self._send(self._server, script, arguments, ("INFO", section))
            is_bound = reply.history and reply.history == continuity.history_in(info, section)
            if is_bound and not _is_behind(reply.ledger, known):
                return self._accept(reply)
            await self.maintain()
        raise StoreError("the Redis server that holds the ledger keeps changing")

    async def inspect(
        self, server: Server, script: Script, *then: Command
    ) -> tuple[LedgerReply, ServerState, list[Any]]:
        """Run a script, then these commands, and then ask the same server about itself."""
        reply, (*replies, info) = await self._send(server, script, (), *then, ("INFO",))
        state = continuity.read_server_state(info)
        if not state.history:
            raise Denied(
                "this server's INFO has neither master_replid nor run_id, so a restart or failover that "
                "loses an invalidation would go unnoticed"
            )
        self.section = state.section
        return reply, state, replies

    async def maintain(self) -> bool:
        """Bind the ledger to the server's history, starting anew if need be, and renew its guarantees.

        True if the server has an append-only file that is yet to be tried.
        """
        known, confirmed = self._known, self.confirmed
        reply, state, _ = await self.inspect(self._server, READ)
        epoch, held, gap = reply.ledger.epoch, reply.guarantees, 0
        if reply.history != state.history or _is_behind(reply.ledger, known):
            # A promoted replica may lack what its primary took last and never confirmed. No other server may.
            was_promoted = state.run_id != held.run_id and state.replicated_bytes > 0
            # A ledger of another epoch than the one last seen may be an older one that has come back.
            fits = known.epoch in ("", epoch) and not _is_behind(
                reply.ledger, confirmed if was_promoted else known
            )
            if fits and continuity.is_complete(reply.history, held, state):
                held, gap = continuity.taken_over(held, state), _COUNTER_GAP
            else:
                epoch, held = (
                    new_epoch(),
                    Guarantees(since=state.now if state.replicated_bytes else 0),
                )
        if state.replicas and self._can_wait is None:
            _, (waited,) = await self._server.run_with((self.key, ("PING",)), [("WAIT", 0, 1)])
            self._can_wait = not isinstance(waited, StoreError)
        if state.replicas and state.section != "replication" and not self._can_wait:
            raise Denied("this server has replicas, but hides their replication id and does not allow WAIT")
        guarantees = continuity.renewed(held, state, bool(self._can_wait))
        if await self._bind(reply, epoch, state.history, guarantees, gap) and reply.history != state.history:
            if gap:
                log.info("Redis has changed its replication id, but lost no invalidation: the cache is kept")
            elif reply.history and not known.epoch:
                _warn_of_loss()
        return state.aof_enabled and guarantees.in_aof is None

    async def note_aof(self, history: str, is_synced: bool) -> None:
        """Record whether WAITAOF works on the server that has this history."""
        reply = await self.run(READ)
        if reply.history == history:
            await self._bind(
                reply, reply.ledger.epoch, history, replace(reply.guarantees, in_aof=is_synced), 0
            )

    async def _bind(
        self, seen: LedgerReply, epoch: str, history: str, guarantees: Guarantees, gap: int
    ) -> bool:
        before = (seen.ledger.epoch, seen.history, seen.packed_guarantees)
        after = (epoch, history, msgspec.json.encode(guarantees))
        return before != after and bool(
            await self._server.run(_BIND([self.key], FORMAT_VERSION, *before, *after, gap))
        )

    async def _send(
        self, server: Server, script: Script, arguments: tuple[Argument, ...], *then: Command
    ) -> tuple[LedgerReply, list[Any]]:
        routed = script([self.key], FORMAT_VERSION, self._known.epoch, self._known.counter, *arguments)
        reply, replies = await server.run_with(routed, then)
        if isinstance(replies[-1], StoreError):
            raise Denied(
                f"{replies[-1]}; askonce needs the rights to run INFO, by which it notices a restart"
            )
        if len(reply) == 1:
            raise Denied(
                f"this namespace holds format {reply[0].decode(errors='replace')}, and this askonce reads "
                f"format {FORMAT_VERSION}; use the same release everywhere, or another namespace"
            )
        if not reply:
            return _NO_LEDGER, replies
        epoch, counter, notes, history, guarantees, result = reply
        ledger = Ledger(epoch.decode(errors="replace"), counter, notes)
        return LedgerReply(ledger, history.decode(errors="replace"), guarantees, result), replies

    def _accept(self, reply: LedgerReply) -> LedgerReply:
        known, ledger = self._known, reply.ledger
        if ledger == known:
            return LedgerReply(known, *reply[1:])
        if known.epoch not in ("", ledger.epoch):
            _warn_of_loss()
        if known.epoch != ledger.epoch or known.counter < ledger.counter:
            self._known = ledger
        return reply


def _is_behind(ledger: Ledger, seen: Ledger) -> bool:
    return ledger.epoch == seen.epoch and ledger.counter < seen.counter


def _warn_of_loss() -> None:
    log.warning(
        "Redis restarted, failed over or evicted the ledger, and may have lost an invalidation: revision "
        "floors and version labels are lost, and every entry with them. Set the labels again, and reconcile."
    )
