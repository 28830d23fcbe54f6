"""A caller's connection, on raw sockets."""

import asyncio
import json

import pytest
from aiohttp import web

from testkit.gateways import CHAT, chat, connect, raw_request, until, verdict
from testkit.origin import answer, begin_stream, render

BODY = json.dumps(chat()).encode()


async def response_on(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
    headers = dict(line.split(": ", 1) for line in head[1:] if line)
    return head[0], headers, await reader.readexactly(int(headers.get("content-length", 0)))


@pytest.mark.parametrize("split", [False, True], ids=["at once", "in pieces"])
async def test_a_trailer_is_not_a_header(start, origin, split):
    gateway = await start()
    await gateway.ask(BODY, {"askonce-access": "hr"})
    await gateway.ask(BODY, {"askonce-access": "hr"})
    reader, writer = await connect(gateway)
    head = b"POST %b HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n" % CHAT.encode()
    for piece in (head, b"%x\r\n%b\r\n" % (len(BODY), BODY), b"0\r\naskonce-access: hr\r\nx-t: 1\r\n\r\n"):
        writer.write(piece)
        if split:
            await gateway.admin("health")
    assert b"answer 2" in (await response_on(reader))[2]
    assert "x-t" not in origin.calls[1].headers
    writer.close()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat()),
        (CHAT, chat(stream=True, stream_options={"include_usage": True})),
        ("/v1/messages", chat(max_tokens=9, stream=True)),
        ("/v1/embeddings", {"model": "e", "input": "a"}),
    ],
)
async def test_a_hit_from_memory_is_the_hit_that_the_ordinary_path_gives(start, monkeypatch, path, body):
    gateway = await start()
    quick, served = gateway.gateway.answer_from_memory, []

    def watched(request):
        served.append(quick(request))
        return served[-1]

    def seen(response):
        headers = {name: value for name, value in response.headers.items() if name != "age"}
        entry = response.headers["askonce-entry"][:16]
        pieces = response.text.split(entry)
        return response.status_code, headers, pieces[0], [piece[16:] for piece in pieces[1:]]

    monkeypatch.setattr(gateway.gateway, "answer_from_memory", watched)
    *_, fast = [await gateway.ask(body, path=path) for _ in range(3)]
    monkeypatch.setattr(gateway.gateway, "answer_from_memory", lambda request: None)
    ordinary = await gateway.ask(body, path=path)
    assert served[-1] is not None and verdict(fast) == "hit"
    assert seen(fast) == seen(ordinary)
    one, other = gateway.outcomes[-2:]
    other.seconds, other.age = one.seconds, one.age
    assert one == other


async def test_pipelined_requests_are_answered_in_order(start, origin):
    gateway = await start()
    await gateway.ask(BODY)
    await gateway.ask(BODY)
    reader, writer = await connect(gateway)
    writer.write(raw_request(BODY) + raw_request(json.dumps(chat("New")).encode()) + raw_request(BODY))
    results = [(await response_on(reader))[1]["askonce-result"] for _ in range(3)]
    assert results == ["hit", "miss", "hit"]
    writer.close()


@pytest.mark.parametrize("then", [b"", b"this is not HTTP\r\n\r\n"], ids=["nothing", "garbage"])
async def test_a_hit_is_sent_before_the_connection_ends(start, then):
    gateway = await start()
    await gateway.ask(BODY)
    await gateway.ask(BODY)
    reader, writer = await connect(gateway)
    writer.write(raw_request(BODY) + then)
    writer.write_eof()
    assert (await response_on(reader))[1]["askonce-result"] == "hit"
    assert (await reader.read()).startswith(b"HTTP/1.1 400") == bool(then)
    writer.close()


async def test_a_caller_who_pipelines_and_never_reads_is_made_to_wait(start, origin):
    async def long(seen):
        return answer(seen, "a" * 100_000)

    origin.script = long
    gateway = await start()
    await gateway.ask(BODY)
    await gateway.ask(BODY)
    reader, writer = await connect(gateway)
    writer.transport.pause_reading()
    writer.write(raw_request(BODY) * 200_000)
    await until(lambda: len(gateway.outcomes) > 2)
    for _ in range(50):
        await gateway.admin("health")
    # Only what the sockets' buffers hold has been answered, and nearly all of the 30 MB is still unsent.
    assert len(gateway.outcomes) < 500
    assert writer.transport.get_write_buffer_size() > 10_000_000
    writer.transport.resume_reading()
    for _ in range(1000):
        assert (await response_on(reader))[1]["askonce-result"] == "hit"
    writer.transport.abort()


async def test_a_caller_is_told_to_continue_unless_its_body_is_too_large(start):
    gateway = await start("[limits]\nrequest_mb = 1")
    head = b"POST %b HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: %d\r\n\r\n"
    reader, writer = await connect(gateway)
    writer.write(head % (CHAT.encode(), len(BODY)))
    assert (await response_on(reader))[0] == "http/1.1 100 continue"
    writer.write(BODY)
    assert (await response_on(reader))[0] == "http/1.1 200 ok"
    writer.write(head % (CHAT.encode(), 2_000_000))
    assert (await response_on(reader))[0].split()[1] == "413"
    assert await reader.read() == b""
    writer.close()


async def test_an_old_client_gets_a_stream_that_ends_with_the_connection(start, origin):
    async def slow(seen):
        response = await begin_stream(seen)
        await response.write(b"data: 1\n\n")
        await arrived.wait()
        await response.write(b"data: 2\n\n")
        return response

    origin.script, arrived = slow, asyncio.Event()
    reader, writer = await connect(await start())
    writer.write(b"GET http://a/v1/events?x=1 HTTP/1.0\r\n\r\n")
    assert "transfer-encoding" not in (await response_on(reader))[1]
    arrived.set()
    assert await reader.read() == b"data: 1\n\ndata: 2\n\n"
    assert (origin.calls[0].path, origin.calls[0].query) == ("/v1/events", "x=1")
    writer.close()


async def test_a_head_request_gets_no_body_and_keeps_the_connection(start, origin):
    async def sized(seen):
        return web.Response(body=b"12345")

    origin.script = sized
    gateway = await start()
    for method, content in [("HEAD", b""), ("GET", b"12345"), ("HEAD", b"")]:
        response = await gateway.http.request(method, "/v1/files/1")
        assert (response.headers["content-length"], response.content) == ("5", content)


async def test_what_is_not_http_is_refused(start):
    reader, writer = await connect(await start())
    writer.write(b"\x16\x03\x01 hello\r\n\r\n")
    status, _, body = await response_on(reader)
    assert (status.split()[1], json.loads(body)["error"]["code"]) == ("400", "bad_http")
    writer.close()


async def test_a_caller_who_never_takes_its_reply_is_dropped(start, origin, monkeypatch):
    async def endless(seen):
        response = await begin_stream(seen)
        for _ in range(2000):
            await response.write(b"a" * 2**16)
        return response

    monkeypatch.setattr("askonce.gateway.server.IDLE_CHECK_SECONDS", 0.015)
    gateway, origin.script = await start(), endless
    _, writer = await connect(gateway)
    writer.write(raw_request(b"{}", "/v1/files"))
    await until(lambda: gateway.outcomes)
    writer.close()


@pytest.mark.parametrize("together", [True, False], ids=["with the last piece", "after it"])
async def test_a_stream_ends_once_and_its_connection_goes_on(start, origin, together):
    heard = asyncio.Event()

    async def in_two_pieces(seen):
        response, data = await begin_stream(seen), render(seen)[0]
        await response.write(data[:100])
        await heard.wait()
        heard.clear()
        if not together:
            await response.write(data[100:])
            await heard.wait()
        await response.write_eof(data[100:] if together else b"")
        return response

    gateway, origin.script = await start(), in_two_pieces
    reader, writer = await connect(gateway)
    writer.write(raw_request(json.dumps(chat(stream=True)).encode()) + raw_request(b"{}", "/askonce/none"))
    for sign in (b"data: ", b"[DONE]\n\n"):
        await reader.readuntil(sign)
        heard.set()
    assert await reader.readuntil(b"HTTP/1.1 ") == b"\r\n0\r\n\r\nHTTP/1.1 "
    writer.close()
