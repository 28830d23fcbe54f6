"""The Store interface on Redis."""

import copy
import logging
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from askonce.core.entry import Entry, EntryMeta
from askonce.core.errors import SettingsError, StoreError
from askonce.core.invalidation import Change, Ledger, Markers
from askonce.runtime.base import Runtime
from askonce.settings.store import StoreLimits, StoreSettings
from askonce.stores.base import Candidate, CandidateFilter, Claim, Lease, Page, StoreUsage, WordsOf
from askonce.stores.checksum import peek, seal, unseal
from askonce.stores.clock import backdated
from askonce.stores.hits import PendingHits
from askonce.stores.limits import EntryLimits
from askonce.stores.redis import lua
from askonce.stores.redis.keys import Keys
from askonce.stores.redis.ledger import RedisLedger
from askonce.stores.redis.location import locate
from askonce.stores.redis.node import Denied
from askonce.stores.redis.preflight import lasting_problem, vet
from askonce.stores.redis.quotas import BATCH, Listed, Quotas
from askonce.stores.redis.server import Server

T = TypeVar("T")
log = logging.getLogger("askonce")
_KEY_LENGTH = 40


def _milliseconds(seconds: float) -> int:
    return max(1, math.ceil(seconds * 1000))


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Small enough that no script holds up the server's other clients."""
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


class RedisStore:
    shared = True

    def __init__(self, settings: StoreSettings, runtime: Runtime) -> None:
        self.server = Server(locate(settings.url or ""), runtime)
        self.keys = Keys(settings.namespace or "default")
        self._runtime = runtime
        self._ledger = RedisLedger(self.server, self.keys.ledger, runtime)
        self._quotas = Quotas(self.server, self.keys)
        self._limits = EntryLimits(self, settings)
        self._hits = PendingHits(runtime.now)
        self._evictions = 0

    @property
    def limits(self) -> StoreLimits:
        return self._limits.current

    async def read_limits(self) -> StoreLimits:
        return await self._limits.refresh()

    async def verify(self) -> None:
        """Raises SettingsError if the server is up but unsuitable. One that is down is only logged."""
        try:
            await vet(self.server, self.keys.ledger)
            await self._ledger.maintain()
            await self._ledger.read()
            await self._limits.refresh()
            await self._try_every_command()
        except Denied as error:
            raise SettingsError(str(error)) from None
        except StoreError as error:
            if problem := lasting_problem(error, self.server.location):
                raise SettingsError(problem) from None
            log.warning("%s; every request is a miss until that is put right", error)

    async def _try_every_command(self) -> None:
        """A hosted server or an ACL may forbid any command, and that should stop the start, not each request.

        The trial has keys of its own, which it deletes, so that it evicts nothing.
        """
        trial = copy.copy(self)
        trial.keys = Keys(self.keys.namespace, f"trial-{os.urandom(8).hex()}:")
        trial._quotas, trial._hits = Quotas(self.server, trial.keys), PendingHits(self._runtime.now)
        now, lease = self._runtime.now(), Lease("key", "token", 0)
        try:
            await trial.claim(lease, 1)
            await trial.put([Entry(EntryMeta("key", now, now + 10, now + 10, "", 0, {}), b"")], lease)
            trial.touch("key")
            await trial.candidates(CandidateFilter((), (), "", by_hits=True), "")
            await trial.count({"count": 1}, 0.001)
            await trial.kv_set("record", b"", 0.001)
            await trial.kv_get("record")
            await trial.scan()
            await self.server.call("HSCAN", trial.keys.sizes, 0)
        finally:
            await trial.erase(["key"])

    async def ledger(self) -> Ledger:
        return await self._ledger.read()

    def known_ledger(self) -> None:
        return None

    async def markers(self, names: Collection[str]) -> Markers:
        return await self._ledger.markers(names)

    async def record(self, change: Change, confirm: bool = True) -> Ledger | None:
        return await self._ledger.record(change, confirm)

    async def prune(self, before: float) -> None:
        await self._ledger.prune(before)

    async def get(self, keys: Collection[str]) -> dict[str, Entry]:
        rows = await self.server.batch([lua.READ([self.keys.entry(k)], "head", "payload") for k in keys])
        found, now = {}, self._runtime.now()
        for key, row in zip(keys, rows, strict=True):
            if None not in row and (entry := unseal(key, row[0], row[1])):
                behind = entry.meta.keep_until - now - row[2] / 1000 if row[2] >= 0 else 0
                found[key] = backdated(entry, behind, now)
        return found

    async def put(self, entries: Collection[Entry], lease: Lease | None = None) -> bool:
        if not self._limits.is_known:
            await self._limits.refresh()
        now, token = self._runtime.now(), lease.token if lease else ""
        writes, sized = [], []
        for entry in {entry.meta.key: entry for entry in entries}.values():
            meta, sealed = entry.meta, seal(entry)
            places = [self.keys.entry(meta.key), self.keys.lease(meta.key)]
            # An entry that began after "now" was dated before the clock went back.
            life = _milliseconds(meta.keep_until - max(now, meta.started))
            writes.append(lua.WRITE(places, token, sealed, entry.payload, life))
            sized.append((meta, len(sealed) + len(entry.payload)))
        if any(size > self.limits.room(meta.owner) for meta, size in sized):
            if lease:
                await self.release(lease)
            return False
        if not all(await self.server.batch(writes)):
            return False
        for batch in _batches(sized):
            await self._evict(await self._quotas.add(batch, self.limits, now))
        return True

    def touch(self, key: str) -> None:
        self._hits.add(key)

    async def _write_hits(self) -> None:
        while counts := self._hits.take(BATCH):
            await self._quotas.add_hits(counts, self._runtime.now())

    async def erase(self, keys: Collection[str], seen: Page | None = None) -> None:
        for batch in _batches(list(keys)):
            terms = [(self.keys.entry(key), seen.sealed[key] if seen else b"") for key in batch]
            gone = await self.server.batch([lua.ERASE([name], meta) for name, meta in terms])
            if erased := [key for key, is_gone in zip(batch, gone, strict=True) if is_gone]:
                await self._quotas.remove(erased)

    async def _evict(self, keys: Sequence[str]) -> None:
        self._evictions += len(keys)
        await self._delete(keys)

    async def _delete(self, keys: Sequence[str]) -> None:
        if keys:
            await self.server.batch([(name, ("UNLINK", name)) for name in map(self.keys.entry, keys)])

    async def scan(self, cursor: str = "") -> Page:
        nodes = await self.server.primaries()
        addresses = [str(node.address) for node in nodes]
        layout, _, place = cursor.partition(" ")
        # A cursor means nothing to the server that has taken over, so a new layout starts from the top.
        index, position = map(int, place.split()) if layout == ",".join(addresses) else (0, 0)
        following, found = await nodes[index].call(
            "SCAN", position, "MATCH", self.keys.every_entry, "COUNT", 2 * BATCH
        )
        names = [name.decode(errors="replace") for name in found]
        rows = await self.server.batch([lua.READ([name], "head") for name in names])
        sealed = {self.keys.entry_key(name): row[0] or b"" for name, row in zip(names, rows, strict=True)}
        index += following == b"0"
        cursor = f"{','.join(addresses)} {index} {int(following)}" if index < len(nodes) else ""
        return Page({key: peek(meta) for key, meta in sealed.items()}, cursor, sealed)

    async def candidates(self, wanted: CandidateFilter, cursor: str) -> tuple[list[Candidate], str]:
        if not cursor:
            self._hits.make_all_due()
            await self._write_hits()
        if len(key := wanted.key_prefix) >= _KEY_LENGTH:
            listed, cursor = [Listed(key, await self._quotas.hits_of(key), "")], ""
        else:
            while not cursor and await self._quotas.has_unranked():
                await self._quotas.rank_some()
            listed, cursor = await self._quotas.listing(wanted, cursor)
        rows = await self.server.batch([lua.READ([self.keys.entry(each.key)], "head") for each in listed])
        found = ((peek(row[0] or b""), each) for row, each in zip(rows, listed, strict=True))
        return [Candidate(meta, each.hits, each.cursor) for meta, each in found if meta], cursor

    async def unindexed(self) -> bool:
        return await self._quotas.has_unranked()

    async def index_some(self, words_of: WordsOf) -> bool:
        """Only the order of entries is indexed. Their words would take too much of the server's memory."""
        if more := await self.unindexed():
            await self._quotas.rank_some()
        return more

    async def claim(self, lease: Lease, seconds: float, outranks: int = 0) -> Claim:
        terms = (lease.token, lease.stamp, _milliseconds(seconds), outranks)
        places = [self.keys.lease(lease.key), self.keys.entry(lease.key)]
        return Claim(await self.server.run(lua.CLAIM(places, *terms)))

    async def renew(self, leases: Collection[Lease], seconds: float) -> None:
        life = _milliseconds(seconds)
        await self.server.batch(
            [lua.RENEW([self.keys.lease(lease.key)], lease.token, lease.stamp, life) for lease in leases]
        )

    async def release(self, lease: Lease) -> None:
        await self.server.run(lua.RELEASE([self.keys.lease(lease.key)], lease.token))

    async def kv_get(self, name: str) -> bytes | None:
        value: bytes | None = await self.server.call("GET", self.keys.named("record", name))
        return value

    async def kv_get_all(self, group: str) -> dict[str, bytes]:
        members = await self.server.run(lua.MEMBERS([self.keys.named("group", group)], self._now_ms()))
        return {member.decode(errors="replace"): value for member, value in members}

    async def kv_set(self, name: str, value: bytes, seconds: float, member: str = "") -> None:
        life = _milliseconds(seconds)
        if member:
            await self.server.run(
                lua.JOIN([self.keys.named("group", name)], self._now_ms(), member, value, life)
            )
        else:
            await self.server.call("SET", self.keys.named("record", name), value, "PX", life)

    def _now_ms(self) -> int:
        return _milliseconds(self._runtime.now())

    async def count(self, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        life = _milliseconds(seconds)
        totals = await self.server.batch(
            [lua.COUNT([self.keys.named("count", name)], more, life) for name, more in amounts.items()]
        )
        return dict(zip(amounts, totals, strict=True))

    async def tidy(self) -> None:
        await self._ledger.maintain()
        await self._limits.refresh()
        await self._write_hits()
        # Redis drops expired keys only by sampling, which promises no time.
        while expired := await self._quotas.expire(self._runtime.now()):
            await self._delete(expired)
        while evicted := await self._quotas.shrink(self.limits.capacity):
            await self._evict(evicted)

    async def scrub(self) -> None:
        """Dumps and append-only files belong to whoever runs the server."""

    async def usage(self) -> StoreUsage:
        return StoreUsage(*await self._quotas.totals(), self._evictions)

    async def close(self) -> None:
        self._hits.make_all_due()
        with suppress(StoreError):
            await self._write_hits()
        await self._ledger.close()
        await self.server.close()
