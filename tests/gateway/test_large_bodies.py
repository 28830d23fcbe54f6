"""Large requests and batches are worked on in the helper process, with the same results as small ones."""

import json
import os
import signal
from functools import partial

import pytest
from aiohttp import web

from askonce.core.errors import RequestError
from askonce.protocols.body import parse
from askonce.proxy.http import Request
from askonce.proxy.planner import Planner
from askonce.runtime.base import LARGE_BYTES
from askonce.runtime.helper import HelperProcess
from testkit.answers import TEXT, chat_chunks, chunk, events_of, sse
from testkit.gateways import CHAT, chat, said, verdict
from testkit.origin import vector

LARGE = LARGE_BYTES + 1


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert [one.message for one in caplog.get_records("call") if "helper" in one.message] == []


async def test_a_large_request_has_the_key_that_the_worker_would_make(start, origin):
    gateway = await start(upstream=[origin.url, origin.url + "/second"], preset="support", semantic="off")
    body = json.dumps(chat("word " * LARGE_BYTES, user="u1")).encode()
    parsed_here = []
    gateway.gateway.proxy.observers.append(lambda _, context: parsed_here.append(context.request.parsed))
    first, again = await gateway.ask(body), await gateway.ask(body + b" ")
    assert (verdict(first), verdict(again), said(again)) == ("miss absent", "hit", "answer 1")
    assert origin.calls[0].body == body
    assert parsed_here == [None, None]
    plan, _ = Planner(gateway.gateway.settings, {}).plan(Request("POST", CHAT, b"", [], body))
    assert first.headers["askonce-entry"] == plan.cache_requests[0].key
    refused = await gateway.ask(body[:-1])
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "invalid_json")


async def test_a_large_request_is_rewritten_like_a_small_one(start, origin):
    gateway = await start(f'[services.a]\nupstreams = ["{origin.url}"]\nprefix.cache_salt = true')
    await gateway.ask("a")
    await gateway.ask("a" * LARGE)
    assert origin.calls[1].json == chat("a" * LARGE, cache_salt=origin.calls[0].json["cache_salt"])


async def test_a_large_batch_is_stored_and_served_in_slices(on_store, origin):
    gateway, inputs = await on_store(), [f"{n} {'a' * 2000}" for n in range(700)]
    for some, expected in ((inputs[::2], "miss absent"), (inputs, "miss partial"), (inputs[::-1], "hit")):
        response = await gateway.ask({"model": "e", "input": some}, path="/v1/embeddings")
        assert verdict(response) == expected
        assert [item["embedding"] for item in response.json()["data"]] == list(map(vector, some))
    assert [seen.json["input"] for seen in origin.calls] == [inputs[::2], inputs[1::2]]


@pytest.mark.parametrize("tokens", [400, 3000])
async def test_a_large_stream_is_judged_and_served_by_the_helper(on_store, origin, tokens):
    gateway, helped = await on_store(), []
    compute, scores = gateway.gateway.proxy.compute, [{"token": "a" * 500, "logprob": -1.5}]

    async def watched(work, size):
        helped.append(size > LARGE_BYTES)
        return await compute(work, size)

    async def script(seen):
        events = chat_chunks(
            *[chunk({"content": "kiwi "}, beside={"logprobs": {"content": scores}})] * tokens
        )
        return web.Response(body=sse(events, done=True), content_type="text/event-stream")

    origin.script, gateway.gateway.proxy.compute = script, watched
    replies = []
    for stream in (True, True, True, False):
        helped.clear()
        replies.append((await gateway.ask(chat(stream=stream)), any(helped)))
    assert [(verdict(reply), by_helper) for reply, by_helper in replies] == [
        ("miss absent", True),
        ("hit", True),
        ("hit", False),
        ("hit", tokens > 400),
    ]
    (miss, _), (hit, _), _, (plain, _) = replies
    for stream in (miss, hit):
        choices = [choice for event in events_of(stream.content) for choice in event["choices"]]
        assert "".join(choice["delta"].get("content") or "" for choice in choices) == said(plain)
    assert said(plain) == "kiwi " * tokens + TEXT
    assert plain.json()["choices"][0]["logprobs"]["content"] == scores * tokens


async def test_the_work_gets_done_when_the_helper_dies(caplog):
    helper = HelperProcess()
    assert await helper.compute(os.getpid, LARGE_BYTES) == os.getpid()
    first = await helper.compute(os.getpid, LARGE)
    with pytest.raises(RequestError, match="must be a JSON object"):
        await helper.compute(partial(parse, b"[]"), LARGE)
    assert await helper.compute(os.getpid, LARGE) == first != os.getpid()
    os.kill(first, signal.SIGKILL)
    assert await helper.compute(os.getpid, LARGE) == os.getpid()
    assert "the helper process failed" in caplog.text
    caplog.clear()
    second = await helper.compute(os.getpid, LARGE)
    await helper.close()
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)
