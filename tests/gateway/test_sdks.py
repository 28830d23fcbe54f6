"""An unchanged program on an official SDK skips the model on a repeat."""

import anthropic
import openai
import pytest

MESSAGES = [{"role": "user", "content": "Hello"}]


async def chat(url, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key") as client:
        asked = {"model": "m", "messages": MESSAGES, "temperature": 0}
        if not stream:
            done = await client.chat.completions.create(**asked)
            return done.id, done.choices[0].message.content
        async with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as events:
            done = await events.get_final_completion()
        return done.id, done.choices[0].message.content


async def completions(url, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key") as client:
        asked = {"model": "m", "prompt": "Hello", "temperature": 0}
        if stream:
            events = await client.completions.create(
                **asked, stream=True, stream_options={"include_usage": True}
            )
            parts = [part async for part in events]
        else:
            parts = [await client.completions.create(**asked)]
        return parts[0].id, "".join(choice.text for part in parts for choice in part.choices)


async def responses(url, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key") as client:
        asked = {"model": "m", "input": "Hello", "temperature": 0, "store": False}
        if stream:
            async with client.responses.stream(**asked) as events:
                done = await events.get_final_response()
        else:
            done = await client.responses.create(**asked)
        return done.id, done.output_text


async def messages(url, stream):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="key") as client:
        asked = {"model": "m", "messages": MESSAGES, "max_tokens": 99, "extra_body": {"temperature": 0}}
        if stream:
            async with client.messages.stream(**asked) as events:
                done = await events.get_final_message()
        else:
            done = await client.messages.create(**asked)
        return done.id, done.content[0].text


@pytest.mark.parametrize("call", [chat, completions, responses, messages])
@pytest.mark.parametrize("first_streams", [False, True])
async def test_one_call_serves_both_forms_under_fresh_ids(start, origin, call, first_streams):
    gateway = await start()
    answers = [await call(gateway.url, stream) for stream in (first_streams, False, True, False)]
    assert [text for _, text in answers] == ["answer 1"] * 4
    assert len({id for id, _ in answers}) == 4
    assert len(origin.calls) == 1
    assert [outcome.result for outcome in gateway.outcomes] == ["miss", "hit", "hit", "hit"]


async def test_the_gateways_errors_read_as_each_sdks_own(start):
    gateway = await start(offline=True)
    with pytest.raises(openai.InternalServerError, match="offline") as raised:
        await chat(gateway.url, False)
    assert raised.value.code == "not_cached"
    with pytest.raises(anthropic.InternalServerError, match="offline") as raised:
        await messages(gateway.url, True)
    assert raised.value.body["type"] == "error"
    assert len(gateway.outcomes) == 2, "neither SDK tries again"
