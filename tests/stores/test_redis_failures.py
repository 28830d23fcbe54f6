"""A Redis that freezes, restarts, fails over, fills up or is damaged makes misses, never old answers."""

import asyncio
import multiprocessing
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from askonce.core.errors import StoreError
from askonce.core.invalidation import EVERYTHING, Change
from askonce.runtime.aio import AsyncioRuntime
from askonce.runtime.blocking import BlockingRuntime, run
from askonce.stores import base
from askonce.stores.redis import connections
from askonce.stores.redis.location import locate
from askonce.stores.redis.node import Node
from testkit.redis import Cluster, Redis, Relay, Sentinel, eventually
from tests.support.stores import entry, metas, recovered, redis_store


@pytest.fixture(params=[AsyncioRuntime, BlockingRuntime])
async def connect(request, namespace):
    stores = []

    def connect(url, **settings):
        stores.append(redis_store(url, request.param(), namespace, **settings))
        return stores[-1]

    yield connect
    for store in stores:
        await store.close()


async def test_a_frozen_cluster_is_waited_for_once_and_used_again_when_it_thaws(
    redis_cluster, connect, waits
):
    store, keys = connect(redis_cluster.hasty_url), [f"key{number}" for number in range(30)]
    await recovered(lambda: store.put([entry(key, time.time()) for key in keys]))
    before = await recovered(store.ledger)
    waits.clear()
    with ExitStack() as frozen:
        for member in redis_cluster.nodes:
            frozen.enter_context(member.frozen())
        for key in keys:
            with pytest.raises(StoreError, match="does not answer"):
                await store.get([key])
    assert len(waits) == 1
    assert await recovered(store.ledger) is before
    assert len(await recovered(lambda: store.get(keys))) == len(keys)


async def test_a_stall_of_this_process_does_not_open_the_breaker(redis_server, namespace, monkeypatch):
    """The connection's clock jumps by an hour at its first look, as it would after a stall."""
    store, looks = redis_store(redis_server.url, AsyncioRuntime(), namespace), asyncio.Queue()
    await store.ledger()
    watch = connections.AsyncConnection._watch

    def after_a_stall(connection, limit):
        monkeypatch.setattr(connections, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))
        watch(connection, limit)
        looks.put_nowait(limit.when())

    monkeypatch.setattr(connections.AsyncConnection, "_watch", after_a_stall)
    with redis_server.frozen():
        reading = asyncio.ensure_future(store.kv_get("absent"))
        assert await looks.get() is None
    assert await reading is None
    await store.close()


async def test_callers_share_a_read_of_the_ledger_but_never_one_already_sent(tmp_path):
    with Redis(tmp_path) as server:
        store = redis_store(server.url, AsyncioRuntime())
        await store.ledger()
        server.client.config_resetstat()
        leaver, *others = (asyncio.ensure_future(store.ledger()) for _ in range(100))
        await asyncio.sleep(0)
        leaver.cancel()
        await asyncio.gather(*others)
        assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1

        answered, run = asyncio.Event(), store.server.run_with

        async def delayed(*arguments):
            store.server.run_with = run
            reply = await run(*arguments)
            answered.set()
            await asyncio.Event().wait()
            return reply

        store.server.run_with = delayed
        early = asyncio.ensure_future(store.ledger())
        await answered.wait()
        recorded = await store.record(Change(marks=("a",)))
        assert await asyncio.wait_for(store.ledger(), 30) == recorded
        early.cancel()
        await store.close()


async def test_a_restart_from_an_older_dump_starts_a_new_epoch(tmp_path, connect, caplog):
    with Redis(tmp_path) as server:
        store = connect(server.url)
        before = await store.record(Change(notes=b"labels"))
        server.client.save()
        await store.record(Change(marks=("lost",)))
        server.kill()
        server.start()
        assert server.client.exists(store.keys.ledger)
        assert (await connect(server.url).markers(["lost"])).epoch != before.epoch
        assert "floors and version labels are lost" in caplog.text
        assert (await store.ledger()).notes == b""


async def test_an_evicted_ledger_starts_a_new_epoch(redis_server, connect):
    store = connect(redis_server.url)
    before = await store.ledger()
    redis_server.client.delete(store.keys.ledger)
    assert (await store.ledger()).epoch != before.epoch


async def test_a_sentinel_failover_is_followed_while_the_old_primary_still_answers(
    tmp_path, connect, monkeypatch
):
    with Sentinel(tmp_path) as group:
        url = group.url.replace("//", f"//{Redis(tmp_path / 'down').address},")
        reader = connect(url)
        unaware = connect(url)
        monkeypatch.setattr(unaware.server._topology, "_trusted_seconds", 600)
        before = await reader.ledger()
        assert await unaware.ledger() == before
        group.fail_over()
        async with asyncio.timeout(60):
            while (await reader.server.primaries())[0].address.port != group.primary.port:
                await asyncio.sleep(0.02)
        recorded = await recovered(lambda: unaware.record(Change(marks=("a",))))
        assert await reader.ledger() == recorded
        assert group.primary.client.hget(reader.keys.ledger, "epoch").decode() == recorded.epoch


async def test_entries_are_found_during_and_after_the_move_of_their_slot(tmp_path):
    with Cluster(tmp_path) as cluster:
        store, stored = redis_store(cluster.url, AsyncioRuntime()), entry("key", time.time())
        await store.put([stored])
        name = store.keys.entry("key")
        source = cluster.holder(name)
        target = next(member for member in cluster.nodes if member is not source)

        def tell(member, *words):
            return member.client.execute_command("CLUSTER", *words)

        slot = tell(source, "KEYSLOT", name)
        tell(target, "SETSLOT", slot, "IMPORTING", tell(source, "MYID"))
        tell(source, "SETSLOT", slot, "MIGRATING", tell(target, "MYID"))
        source.client.migrate("127.0.0.1", target.port, [name], 0, 30_000)
        assert await store.get(["key"]) == {"key": stored}
        for member in (target, source):
            tell(member, "SETSLOT", slot, "NODE", tell(target, "MYID"))
        assert await store.get(["key"]) == {"key": stored}
        await store.close()


async def test_a_connection_that_the_server_closed_costs_no_miss(tmp_path, connect):
    with Redis(tmp_path) as server:
        store = connect(server.url)
        before = await store.ledger()
        server.client.script_flush()
        assert server.client.client_kill_filter(_type="normal", skipme=True) == 1
        assert await store.ledger() is before


async def test_a_full_server_refuses_entries_and_still_takes_invalidations(tmp_path, connect):
    with Redis(tmp_path) as server:
        store = connect(server.url)
        await store.put([entry("old", time.time())])
        server.client.config_set("maxmemory", 1)
        with pytest.raises(StoreError, match="OOM"):
            await store.put([entry("new", time.time())])
        assert (await store.record(Change(marks=("a",)))).counter == 1
        assert await store.claim(base.Lease("sweep", "token", 0), 5)
        await store.erase(["old"])
        assert await metas(store) == {}


async def test_damaged_entries_are_absent_and_can_be_replaced(redis_server, connect):
    store, client = connect(redis_server.url), redis_server.client
    entries = {key: entry(key, time.time()) for key in ("flipped", "headless", "retyped", "misfiled")}
    await store.put(entries.values())
    client.copy(store.keys.entry("flipped"), store.keys.entry("misfiled"), replace=True)
    client.hset(store.keys.entry("flipped"), "payload", b"answeR")
    client.hdel(store.keys.entry("headless"), "head")
    client.set(store.keys.entry("retyped"), "text")
    assert await store.get(list(entries)) == {}
    assert (await metas(store)).keys() == entries.keys()
    await store.put(entries.values())
    assert await store.get(list(entries)) == entries


@pytest.mark.parametrize("lost", ["sizes", "queues"])
async def test_quotas_hold_again_after_half_of_the_accounts_is_evicted(redis_server, connect, lost):
    store = connect(redis_server.url, tenant_mb=0.01)
    await store.put([entry("before", time.time(), bytes(6000))])
    redis_server.client.delete(getattr(store.keys, lost))
    for key in ("first", "second"):
        await store.put([entry(key, time.time(), bytes(6000))])
    assert (await store.get(["first", "second"])).keys() == {"second"}


async def test_the_oldest_markers_beyond_the_limit_go_and_floors_stay(redis_server, connect, monkeypatch):
    monkeypatch.setattr(base, "MOST_MARKERS", 2)
    store = connect(redis_server.url)
    await store.record(Change(floors={"floor": 7}))
    for name in "abcd":
        await store.record(Change(marks=(name,)))
    await store.prune(0)
    markers = await store.markers([EVERYTHING, "floor", *"abcd"])
    assert markers.values == {EVERYTHING: 3, "floor": 7, "c": 4, "d": 5}


async def test_nothing_but_the_ledger_is_left_when_entries_have_expired(tmp_path, connect, namespace):
    with Redis(tmp_path) as server:
        store = connect(server.url)
        await store.ledger()
        await store.put([entry("key", time.time(), tenant="acme", lifetime=0.01)])
        eventually(lambda: not server.client.exists(store.keys.entry("key")))
        await store.tidy()
        assert server.client.keys() == [store.keys.ledger.encode()]


def test_a_store_is_usable_from_one_event_loop_after_another(redis_cluster, namespace):
    store = redis_store(redis_cluster.url, AsyncioRuntime(), namespace)
    assert [asyncio.run(store.count({"a": 1}, 600)) for _ in range(2)] == [{"a": 1}, {"a": 2}]


def test_a_forked_child_does_not_share_its_parents_connection(redis_server, namespace):
    store = redis_store(redis_server.url, BlockingRuntime(), namespace)

    def connection():
        return run(store.server.run(("", ("CLIENT", "ID"))))

    parents, context = connection(), multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(connection()))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert answers.get() != parents == connection()


async def test_a_server_that_stays_slow_is_not_waited_for_until_it_is_quick_again(redis_server, connect):
    with Relay(redis_server) as relay:
        store, answered = connect(f"{relay.url}timeout=0.4"), 0
        await recovered(store.ledger)
        relay.delay = 0.32
        for _ in range(10):
            with suppress(StoreError):
                await store.kv_get("absent")
                answered += 1
        assert answered <= 3
        relay.delay = 0
        await recovered(store.ledger)


async def test_a_call_fails_if_its_connection_is_closed_before_it_is_sent(redis_server):
    """After a failover, the former primary's connection is closed under the calls that were meant for it."""
    location = locate(redis_server.url)
    node = Node(location.seeds[0], location, location.options, AsyncioRuntime())
    call = asyncio.create_task(node.call("PING"))
    await asyncio.sleep(0)
    await node.close()
    with pytest.raises(StoreError, match="closed"):
        await asyncio.wait_for(call, 10)
