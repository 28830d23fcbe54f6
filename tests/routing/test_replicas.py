import asyncio
import gzip
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from askonce.core.outcome import Usage
from askonce.protocols.registry import CHAT
from askonce.routing import fleet
from askonce.routing.replica_model import ReplicaModel
from askonce.stores.base import Lease
from testkit.gateways import GatewayProcess, until, verdict
from testkit.origin import Origin, answer, begin_stream, render
from tests.support.prompts import chat, prose

SYSTEM = prose("system", 6000)


@pytest.fixture
async def replicas():
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(Origin()) for _ in range(3)]


@pytest.fixture
def serve(start):
    async def serve(origins, prefix="health_interval = 3600", **options):
        urls = json.dumps([origin.url for origin in origins])
        return await start(
            f"[services.main]\nupstreams = {urls}\n[services.main.prefix]\n{prefix}", **options
        )

    return serve


def posts(origin):
    return [seen for seen in origin.calls if seen.method == "POST"]


async def where(gateway, replicas, body, headers=None, **options):
    """The index of the replica that answered."""
    before = [len(posts(origin)) for origin in replicas]
    (await gateway.ask(body, headers, **options)).raise_for_status()
    [index] = [n for n, origin in enumerate(replicas) if len(posts(origin)) > before[n]]
    return index


def context(user, number, **fields):
    return chat(SYSTEM, *(prose((user, n), 80) for n in range(2 * number + 1)), **fields)


async def states(gateway):
    return [replica["state"] for replica in (await gateway.admin("replicas")).json()["main"]]


async def until_state(gateway, origin, state):
    async with asyncio.timeout(60):
        while True:
            [listed] = (await gateway.admin("replicas")).json().values()
            if {replica["url"]: replica["state"] for replica in listed}[origin.url] == state:
                return
            await asyncio.sleep(0.02)


async def diagnosis(gateway):
    return (await gateway.admin("prefix")).json()["services"][0]["diagnosis"]


def counting(cached):
    async def script(seen):
        document = json.loads(CHAT.compose("Yes.", "m", Usage(2000, 5)))
        if cached is not None:
            document["usage"]["prompt_tokens_details"] = {"cached_tokens": cached}
        return web.json_response(document)

    return script


@pytest.mark.parametrize("fields", [{}, {"temperature": 0}, {"stream": True}])
async def test_conversations_stay_on_their_replica_and_spread(serve, replicas, fields):
    gateway = await serve(replicas)
    rounds = [
        [await where(gateway, replicas, context(user, n, **fields)) for user in range(12)] for n in range(3)
    ]
    assert rounds[0] == rounds[1] == rounds[2]
    assert len(set(rounds[0])) > 1


async def test_one_system_prompt_for_all_traffic_still_spreads(serve, replicas):
    gateway = await serve(replicas)
    for user in range(150):
        await gateway.ask(context(user, 0))
    assert max(len(posts(origin)) for origin in replicas) <= 1.15 * 50


@pytest.mark.parametrize("name", ["Askonce-Session", "X-Chat"])
async def test_a_session_header_is_honoured_and_is_no_part_of_the_key(serve, replicas, name):
    gateway = await serve(replicas, f'session_header = "{name}"')
    used = [
        {await where(gateway, replicas, chat(prose((s, n), 99), "?"), {name: f"s{s}"}) for n in range(3)}
        for s in range(16)
    ]
    assert all(len(one) == 1 for one in used)
    assert len(set().union(*used)) > 1
    await gateway.ask(headers={name: "a"})
    assert verdict(await gateway.ask(headers={name: "b"})) == "hit"


async def test_a_stored_response_is_continued_and_read_where_it_lies(serve, replicas):
    async def script(seen):
        return web.json_response({}) if seen.method == "GET" else answer(seen)

    for origin in replicas:
        origin.script = script
    gateway = await serve(replicas)
    for n in range(8):
        first = await gateway.ask({"model": "m", "input": f"Start {n}"}, path="/v1/responses")
        response_id = first.json()["id"]
        await gateway.ask({"input": f"Go on {n}", "previous_response_id": response_id}, path="/v1/responses")
        await gateway.http.get(f"/v1/responses/{response_id}")
        assert all(len(origin.calls) % 3 == 0 for origin in replicas)


async def test_a_new_model_version_starts_a_new_picture_and_other_labels_do_not(serve, replicas, monkeypatch):
    gateway = await serve(replicas)
    router, held = gateway.gateway.upstream.service_routers["main"].pool.router, []
    ended = router.ended
    monkeypatch.setattr(
        router, "ended", lambda assignment, usage: (held.append(assignment.held), ended(assignment, usage))
    )
    await gateway.ask(context("a", 0))
    await gateway.admin("versions", {"knowledge": "v2"})
    await until(lambda: "knowledge" in gateway.gateway.upstream.labels)
    await gateway.ask(context("a", 1))
    await gateway.admin("versions", {"model": "v2"})
    await until(lambda: "model" in gateway.gateway.upstream.labels)
    await gateway.ask(context("a", 2))
    await gateway.ask(context("a", 3, lora_path="legal"))
    await until(lambda: len(held) == 4)
    assert [length > 0 for length in held] == [False, True, False, False]


async def test_a_replica_that_takes_no_connection_is_passed_over(serve, replicas):
    async with Origin() as dead:
        gateway = await serve([dead, replicas[0]])
    for user in range(12):
        assert (await gateway.ask(context(user, 0))).status_code == 200
    assert len(posts(replicas[0])) == 12
    assert sorted(await states(gateway)) == ["down", "up"]


async def test_with_no_replica_left_the_error_says_so(serve):
    async with Origin() as one, Origin() as two:
        gateway = await serve([one, two])
    response = await gateway.ask()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreachable")


@pytest.mark.parametrize(("fault", "status"), [("reset", 502), ("error", 503)])
async def test_a_request_that_may_have_been_processed_is_not_sent_again(serve, replicas, fault, status):
    async def script(seen):
        if fault == "reset":
            seen.raw.transport.abort()
        return web.Response(status=503)

    for origin in replicas:
        origin.script = script
    gateway = await serve(replicas)
    assert (await gateway.ask()).status_code == status
    assert sum(len(origin.calls) for origin in replicas) == 1


async def test_a_replica_whose_answers_keep_failing_is_left_out(serve, replicas):
    async def script(seen):
        return web.Response(status=500)

    replicas[0].script = script
    gateway = await serve(replicas)
    # How soon the router comes back to a replica depends on timings, so ask until it has failed three times.
    users, failures = iter(range(2000)), 0
    while failures < 3:
        failures += (await gateway.ask(context(next(users), 0))).status_code == 500
    assert {(await gateway.ask(context(next(users), 0))).status_code for _ in range(40)} == {200}


async def test_health_checks_take_a_replica_out_and_back_in(serve, replicas):
    health = {0: 503, 1: 404}
    for index in health:

        async def script(seen, index=index):
            return web.Response(status=health[index]) if seen.path == "/v1/models" else answer(seen)

        replicas[index].script = script
    gateway = await serve(replicas[:2], "health_interval = 0.05\nhealth_timeout = 60")
    await until_state(gateway, replicas[0], "down")
    assert {await where(gateway, replicas, context(user, 0)) for user in range(8)} == {1}
    health[0] = 200
    await until_state(gateway, replicas[0], "up")
    assert {await where(gateway, replicas, context(user, 0)) for user in range(8, 30)} == {0, 1}


@pytest.fixture
async def two_gateways(start, replicas, redis_server, namespace, tmp_path, monkeypatch):
    """They share a store, and exchange no news in the background."""
    # These replicas answer at once. By real timings, one that is still unused would seem too slow to stay on.
    learn_rate = ReplicaModel.learn_rate
    monkeypatch.setattr(ReplicaModel, "learn_rate", lambda one, *_, **how: learn_rate(one, 20_000, 1, **how))
    place = {"store": redis_server.url, "namespace": namespace, "upstream": [one.url for one in replicas]}
    gateways = [await start(data_dir=tmp_path / name, **place) for name in ("one", "other")]
    for gateway in gateways:
        await gateway.gateway.assembly.janitor.stop()
    await exchange_news(gateways)
    return gateways


async def exchange_news(gateways):
    for gateway in gateways * 2:
        await gateway.gateway.upstream.service_routers["default"].fleet.sync()


async def follows_the_other(gateways, replicas, user, *, news):
    # The session pins the first turn to a replica that the prompt's own hash would seldom choose.
    turns = [prose(user, 20_000), "An answer", "More"]
    first = await where(gateways[user % 2], replicas, chat("", turns[0]), {"askonce-session": str(user)})
    if news:
        await exchange_news(gateways)
    return await where(gateways[1 - user % 2], replicas, chat("", *turns)) == first


async def test_gateways_on_one_store_keep_a_conversation_on_its_replica(two_gateways, replicas):
    for user in range(9):
        assert await follows_the_other(two_gateways, replicas, user, news=True)


@pytest.fixture
async def taking_turns(two_gateways, replicas, monkeypatch):
    """Each has heard of the other and has timed a replica, and no limit in seconds cuts a turn short."""
    for name in ("_SHARE_OF_PREFILL", "_LONGEST_WAIT", "_TURN_SECONDS", "_KEPT_SECONDS"):
        monkeypatch.setattr(fleet, name, 100_000)
    for user in (100, 101):
        await follows_the_other(two_gateways, replicas, user, news=True)
    return two_gateways


async def test_a_gateway_hears_of_every_earlier_choice_before_it_places_a_long_prompt(taking_turns, replicas):
    for user in range(9):
        assert await follows_the_other(taking_turns, replicas, user, news=False)


async def test_a_turn_that_never_ends_does_not_keep_a_prompt_waiting(taking_turns, replicas, monkeypatch):
    assert await taking_turns[0].engine.store.claim(Lease("placements:default", "stuck", 0), 100_000, 1)
    monkeypatch.setattr(fleet, "_LONGEST_WAIT", 0.2)
    await where(taking_turns[1], replicas, chat("", prose(0, 20_000)))


async def test_a_draining_replica_finishes_its_stream_and_gets_nothing_new(serve, replicas):
    old, new, finish = replicas[0], replicas[1], asyncio.Event()

    async def script(seen):
        response, data = await begin_stream(seen), render(seen)[0]
        await response.write(data[:50])
        await finish.wait()
        await response.write(data[50:])
        return response

    old.script = script
    gateway = await serve([old])
    streaming = asyncio.create_task(gateway.ask(context("a", 0, stream=True)))
    await old.called(1)
    assert (await gateway.admin("replicas", {"drain": old.url})).status_code == 409
    await gateway.admin("replicas", {"add": f"{new.url}/v1"})
    await gateway.admin("replicas", {"drain": old.url})
    assert await states(gateway) == ["draining", "up"]
    assert {await where(gateway, replicas, context(user, 1)) for user in "abcdefgh"} == {1}
    finish.set()
    assert (await streaming).text.endswith("[DONE]\n\n")
    await until_state(gateway, old, "drained")
    await gateway.admin("replicas", {"remove": old.url})
    assert await states(gateway) == ["up"]


async def test_a_caller_that_leaves_is_no_longer_in_flight(serve, replicas):
    gateway = await serve(replicas[:1])
    replicas[0].gate.clear()
    asking = asyncio.create_task(gateway.ask(context("a", 0)))
    await replicas[0].called(1)
    await gateway.admin("replicas", {"add": replicas[1].url})
    await gateway.admin("replicas", {"drain": replicas[0].url})
    asking.cancel()
    await until_state(gateway, replicas[0], "drained")


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ([], 400),
        ({"add": 3}, 400),
        ({"add": "localhost"}, 400),
        ({"add": "http://user:secret@127.0.0.1:1"}, 400),
        ({"add": "http://127.0.0.1:1", "drain": "http://127.0.0.1:1"}, 400),
        ({"add": "http://127.0.0.1:1", "service": "other"}, 404),
        ({"drain": "http://127.0.0.1:1"}, 409),
    ],
)
async def test_a_bad_change_is_refused(serve, replicas, change, status):
    gateway = await serve(replicas[:1])
    assert (await gateway.admin("replicas", change)).status_code == status
    assert (await gateway.http.post("/_askonce/replicas", json=change)).status_code == 401
    assert await states(gateway) == ["up"]


async def test_workers_share_conversations_changes_and_counts(tmp_path, replicas):
    flags = ["--workers", "2", *(f"--upstream={origin.url}" for origin in replicas[:2])]
    anew = {"connection": "close"}
    async with GatewayProcess(tmp_path, *flags) as gateway:
        await until(lambda: len(list(tmp_path.glob("data/prefix/*/worker-*.msgpack"))) == 2)
        rounds = [
            [await where(gateway, replicas, context(user, n), anew) for user in range(12)] for n in range(3)
        ]
        assert rounds[0] == rounds[1] == rounds[2]
        await gateway.admin("replicas", {"drain": replicas[0].url})
        assert {await where(gateway, replicas, context(user, 3), anew) for user in range(12)} == {1}
        async with asyncio.timeout(60):
            while (await diagnosis(gateway))["reuse"]["unknown"] != 48:
                await asyncio.sleep(0.05)
    files = [path for path in (tmp_path / "data/prefix").rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    async with GatewayProcess(tmp_path, *flags[2:]) as gateway:
        await until_state(gateway, replicas[0], "up")


async def test_routing_goes_on_where_the_workers_files_cannot_be_written(tmp_path, serve, replicas):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/prefix").write_text("in the way")
    gateway = await serve(replicas)
    assert len({await where(gateway, replicas, context("a", n)) for n in range(4)}) == 1
    assert (await gateway.admin("replicas", {"drain": replicas[0].url})).status_code == 503


async def test_a_reload_changes_the_replicas(serve, replicas):
    gateway = await serve(replicas[:2])
    gateway.config.write_text(
        gateway.config.read_text().replace(f'"{replicas[0].url}"', f'"{replicas[2].url}"')
    )
    gateway.gateway.configure(gateway.gateway.launch.load({}))
    assert {await where(gateway, replicas, context(user, 0)) for user in range(20)} == {1, 2}


async def test_without_opt_ins_the_upstream_gets_the_callers_bytes(serve, replicas):
    data = b'{ "model":"m", "top_p": 0.80, "messages": [{"role": "user", "content": "\\u0041"}] }'
    gateway = await serve(replicas)
    assert posts(replicas[await where(gateway, replicas, data)])[0].body == data


async def test_each_tenant_and_credential_has_its_own_salt(serve, origin):
    gateway = await serve([origin], "cache_salt = true")
    for headers in [{"askonce-tenant": "a"}, {"askonce-tenant": "a"}, {"askonce-tenant": "b"}]:
        await gateway.ask(context("a", 0), headers)
    await gateway.ask(context("a", 0), {"askonce-tenant": "a", "authorization": "Bearer other"})
    await gateway.ask(b'{"messages": [], "model": "m", "model": "m"}', {"askonce-tenant": "a"})
    salts = [seen.json["cache_salt"] for seen in origin.calls]
    assert [salts.index(salt) for salt in salts] == [0, 0, 2, 3, 0]
    packed = gzip.compress(json.dumps(context("a", 0)).encode())
    assert (await gateway.ask(packed, {"content-encoding": "gzip"})).status_code == 415


async def test_rewritten_requests_are_still_cached(serve, origin):
    gateway = await serve([origin], "prompt_cache_key = true\ncache_control = true")
    message = {
        "model": "m",
        "temperature": 0,
        "system": "Hi.",
        "messages": [{"role": "user", "content": "?"}],
    }
    for path, body in [("/v1/chat/completions", context("a", 0, temperature=0)), ("/v1/messages", message)]:
        assert [verdict(await gateway.ask(body, path=path)) for _ in "12"] == ["miss absent", "hit"]
    assert origin.calls[0].json["prompt_cache_key"]
    assert origin.calls[1].json["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("cached", "reuse", "alarms"),
    [(None, [0, 6, 0, 0], 0), (0, [6, 0, 12_000, 0], 1), (1500, [6, 0, 12_000, 9000], 0)],
)
async def test_reuse_is_counted_apart_from_hits_and_only_a_measured_zero_alarms(
    serve, origin, caplog, cached, reuse, alarms
):
    origin.script = counting(cached)
    gateway = await serve([origin])
    for user in [*range(6), 0, 1]:
        await gateway.ask(context(user, 0, temperature=0))
    found = await diagnosis(gateway)
    assert (list(found["reuse"].values()), len(found["alarms"])) == (reuse, alarms)
    assert caplog.text.count("no cached tokens") == alarms


async def test_a_nonce_at_the_top_of_the_system_prompt_is_reported_with_its_position(serve, origin):
    gateway = await serve([origin])
    for n, nonce in enumerate(["9f2c41d07a", "03be77c1e5", "c81d5a6b42"]):
        await gateway.ask(chat(f"Nonce {nonce}\n{SYSTEM}", f"Question {n}"))
    [finding] = (await diagnosis(gateway))["findings"]
    assert [finding[name] for name in ("cause", "place", "character", "requests")] == [
        "id",
        "messages[0]",
        6,
        2,
    ]
