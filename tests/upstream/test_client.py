"""The gateway's client: TLS, proxies, reuse of connections, content coding and its capacity."""

import asyncio
import base64
import gzip
import ssl
import sys
from contextlib import AsyncExitStack

import httpx2
import pytest
import trustme
from aiohttp import web

from askonce.upstream import pool
from testkit.gateways import CHAT, GatewayProcess, chat, said, until, verdict
from testkit.origin import Origin, answer, begin_stream, render


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A certificate authority that the gateway trusts."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    pool.tls_context.cache_clear()
    yield authority
    pool.tls_context.cache_clear()


def secure_origin(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return Origin(context)


async def test_an_https_upstream_is_verified(start, authority):
    async with secure_origin(authority, "127.0.0.1") as good, secure_origin(authority, "other.test") as bad:
        gateway = await start(upstream=[good.url])
        assert [verdict(await gateway.ask(chat(stream=True))) for _ in range(2)] == ["miss absent", "hit"]
        refused = await (await start(upstream=[bad.url])).ask()
    assert (refused.status_code, bad.calls) == (502, [])
    assert "mismatch" in refused.json()["error"]["message"]


@pytest.fixture
async def proxy(monkeypatch):
    """A forward proxy that the environment names. It goes to loopback only, and keeps the heads it saw."""
    heads, writers = [], []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def serve(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        method, target, _ = head.split(b" ", 2)
        port = int(target.removeprefix(b"http://").partition(b"/")[0].rpartition(b":")[2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writers.extend((writer, far_writer))
        if method == b"CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://ann:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    yield heads
    server.close()
    for writer in writers:
        writer.transport.abort()


LOGIN = b"proxy-authorization: Basic " + base64.b64encode(b"ann:p@ss")


async def test_a_plain_upstream_is_reached_through_the_proxy_unless_it_is_exempt(
    start, origin, proxy, monkeypatch
):
    assert said(await (await start()).ask("a")) == "answer 1"
    [head] = proxy
    assert head.startswith(f"POST {origin.url}{CHAT} ".encode()) and LOGIN in head
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert (said(await (await start()).ask("b")), len(proxy)) == ("answer 2", 1)


async def test_an_https_upstream_is_reached_through_a_tunnel(start, authority, proxy):
    async with secure_origin(authority, "127.0.0.1") as origin:
        gateway = await start(upstream=[origin.url])
        assert said(await gateway.ask(None, {"authorization": "Bearer hush"})) == "answer 1"
    [head] = proxy
    assert head.startswith(b"CONNECT 127.0.0.1:") and LOGIN in head and b"hush" not in head
    assert "proxy-authorization" not in origin.calls[0].headers


async def test_a_connection_is_used_again_unless_its_answer_was_left_unread(start, origin):
    async def script(seen):
        ports.append(seen.raw.transport.get_extra_info("peername")[1])
        if seen.number != 3:
            return answer(seen)
        await (await begin_stream(seen)).write(b": ping\n\n")
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    origin.script, ports, left = script, [], asyncio.Event()
    gateway = await start()
    await gateway.ask("a")
    await gateway.ask("b")
    async with gateway.http.stream("POST", CHAT, json=chat("c", stream=True)):
        pass
    await left.wait()
    assert said(await gateway.ask("d")) == "answer 4"
    assert ports[0] == ports[1] == ports[2] != ports[3]


async def test_a_compressed_answer_of_several_members_is_read_whole(start, origin):
    async def script(seen):
        whole = render(seen)[0]
        body = gzip.compress(whole[:50]) + gzip.compress(whole[50:])
        return web.Response(body=body, content_type="application/json", headers={"content-encoding": "gzip"})

    origin.script = script
    gateway = await start()
    assert [said(await gateway.ask()) for _ in range(2)] == ["answer 1"] * 2


async def test_each_token_is_passed_on_as_it_arrives_and_the_answer_is_stored(start, origin):
    async def script(seen):
        response = await begin_stream(seen)
        for event in render(seen)[0].split(b"\n\n")[:-1]:
            await response.write(event + b"\n\n")
            await seen_by_caller.get()
        return response

    origin.script, seen_by_caller = script, asyncio.Queue()
    gateway = await start()
    for temperature in (0, 1):
        body = chat(stream=True, temperature=temperature, stream_options={"include_usage": True})
        async with gateway.http.stream("POST", CHAT, json=body) as response:
            async for line in response.aiter_lines():
                if line:
                    seen_by_caller.put_nowait(line)
    assert said(await gateway.ask()) == "answer 1"
    assert [outcome.usage.completion for outcome in gateway.outcomes] == [5, 5, 5]


async def test_beyond_its_capacity_a_worker_refuses_calls_and_still_serves_hits(start, origin):
    gateway = await start("[limits]\nopen_calls = 2")
    await gateway.ask("Known")
    origin.gate.clear()
    held = [asyncio.create_task(gateway.ask(str(number))) for number in range(2)]
    await origin.called(3)
    refused = await gateway.ask("One more")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert (verdict(await gateway.ask("Known")), (await gateway.admin("health")).status_code) == ("hit", 200)
    origin.gate.set()
    await asyncio.gather(*held)
    assert (await gateway.ask("One more")).status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits")
async def test_the_descriptor_limit_is_raised_and_named_when_it_is_the_cause(tmp_path, origin):
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with AsyncExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, hard) - 1, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        gateway = await stack.enter_async_context(GatewayProcess(tmp_path, "--upstream", origin.url))
        pid = gateway.process.pid
        assert resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] == min(hard, 2**20)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (200, 200))
        origin.gate.clear()
        held = [asyncio.create_task(gateway.ask(str(number))) for number in range(80)]
        await origin.called(80)
        refused = await gateway.ask("One more")
        origin.gate.set()
        assert {response.status_code for response in await asyncio.gather(*held)} == {200}
    assert refused.status_code == 503 and "file descriptors" in refused.text


async def test_a_check_that_times_out_counts_only_if_the_replica_sends_nothing_else(start, origin):
    async def script(seen):
        if seen.method == "GET":
            await asyncio.Event().wait()
        response = await begin_stream(seen)
        while True:
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.01)

    origin.script = script
    gateway = await start()
    probe = gateway.gateway.client.probe
    assert await probe(origin.url, "/health", 0.05) is None
    async with gateway.http.stream("POST", CHAT, json=chat(stream=True)):
        assert await probe(origin.url, "/health", 1) == 200


async def test_an_answer_that_ends_with_its_connection_is_whole_and_one_that_is_short_is_cut(start):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 103 Early Hints\r\n\r\n" + replies.pop(0))
        writer.close()

    replies = [b"HTTP/1.1 200 OK\r\n\r\nwhole", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort"]
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        gateway = await start(upstream=[f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"])
        assert (await gateway.http.get("/v1/files")).content == b"whole"
        with pytest.raises(httpx2.RemoteProtocolError):
            await gateway.http.get("/v1/files")


async def test_unused_connections_are_closed_and_a_busy_one_is_left_alone(start, origin, monkeypatch):
    links, finish = [], asyncio.Event()

    async def the_third_is_slow(seen):
        links.append(seen.raw.transport)
        await (finish.wait() if seen.number == 3 else origin.called(3))
        return answer(seen)

    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.05)
    gateway, origin.script = await start(), the_third_is_slow
    asked = asyncio.gather(*(gateway.ask(chat(text)) for text in "abc"))
    await until(lambda: [link.is_closing() for link in links] == [True, True, False])
    finish.set()
    assert [response.status_code for response in await asked] == [200] * 3
    await until(links[2].is_closing)
