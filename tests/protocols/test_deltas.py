"""Joining runs of events in bulk changes no verdict."""

import json
import random

import pytest

from askonce.core.outcome import Reason
from askonce.protocols.base import Form
from askonce.protocols.registry import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from askonce.protocols.sse import until_terminal
from askonce.settings.policy import Rules
from testkit import answers
from testkit.answers import chat_chunks, chunk, pieces

RULES = Rules(read_only_tools=("look",))
ARGUMENTS = [{"index": 0, "function": {"arguments": piece}} for piece in pieces(answers.TEXT, 3)]
OPENING = {"index": 0, "id": "c", "function": {"name": "look"}}
CASES = {
    "chat": (CHAT, chat_chunks()),
    "role": (CHAT, chat_chunks(*(chunk({"role": "assistant", "reasoning": "a"}) for _ in range(20)))),
    "repeated": (CHAT, chat_chunks(*(chunk({"content": "a"}, beside={"ids": []}) for _ in range(20)))),
    "calls": (CHAT, chat_chunks(*(chunk({"tool_calls": [call]}) for call in (OPENING, *ARGUMENTS)))),
    "completions": (COMPLETIONS, answers.completion_chunks()),
    "messages": (MESSAGES, answers.message_events()),
    "responses": (RESPONSES, answers.response_events()),
}
SPLINTERS = (
    *(b"", b'"', b"\\", b"\n", b"\n\n", b" ", b"0", b"1", b"\xc3", b"\t", b"\\ud83d", b"\\u00"),
    *(b'","error":"x', b'","content":"x', b'"text":"x",', b'"obfuscation":"x",', b'"sequence_number":1,'),
)


def blocks_of(api, events, chance):
    separators = chance.choice([(",", ":"), (", ", ": ")])
    blocks = []
    for event in events:
        if "obfuscation" in event:
            event = {**event, "obfuscation": "x" * chance.randrange(9)}
        data = json.dumps(event, separators=separators, ensure_ascii=chance.random() < 0.5)
        name = f"event: {event['type']}\n" if "type" in event else ""
        blocks.append(f"{name}data: {data[:-1]}{' ' * chance.randrange(3)}}}\n\n".encode())
    return blocks + [b"data: [DONE]\n\n"] * (api in (CHAT, COMPLETIONS))


def verdict_of(api, stream, form=Form(True, True), one_by_one=False):  # noqa: B008
    if one_by_one:
        return api.judge_stream(*until_terminal(stream, api.is_terminal), form, RULES, None)
    accumulator = api.accumulator(form)
    accumulator.feed(stream)
    return accumulator.verdict(RULES)


@pytest.mark.parametrize("case", CASES)
def test_a_damaged_stream_is_judged_as_it_is_event_by_event(case):
    (api, events), chance = CASES[case], random.Random(6)
    joined = kept = 0
    for _ in range(100):
        # Repeated, so that the runs are long enough.
        longer = [event for event in events for _ in range(1 + 2 * bool(api.text_place(event)))]
        blocks = blocks_of(api, longer, chance)
        place = chance.randrange(len(blocks))
        at, splinter, lost = (
            chance.randrange(len(blocks[place])),
            chance.choice(SPLINTERS),
            chance.randrange(2),
        )
        for one in range(place, min(place + chance.choice([0, 1, 8]), len(blocks))):
            blocks[one] = blocks[one][:at] + splinter + blocks[one][at + lost :]
        stream, form = b"".join(blocks), Form(True, True, chance.choice([b"", b"keeps the events"]))
        verdict = verdict_of(api, stream, form)
        assert verdict == verdict_of(api, stream, form, one_by_one=True)
        joined += len(api.joiner.join(stream)) < len(stream)
        kept += verdict.answer is not None
    assert joined > 60
    assert 25 < kept < 95


def test_a_long_run_becomes_a_few_events():
    events = chat_chunks(*(chunk({"content": f"{n} "}, obfuscation="x" * (n % 9)) for n in range(9000)))
    stream = answers.sse(events, done=True)
    assert CHAT.joiner.join(stream).count(b"\n\n") < 30
    assert CHAT.text(verdict_of(CHAT, stream).answer) == "".join(f"{n} " for n in range(9000)) + answers.TEXT


@pytest.mark.parametrize("halves", [(b"\xc3", b"\xbc"), (b"\\ud83c", b"\\udf0d"), (b"\\u00", b"fc")])
def test_broken_pieces_are_not_mended_by_joining_them(halves):
    stream = answers.sse(chat_chunks(*(chunk({"content": text}) for text in "aaa<>" + "a" * 20)), done=True)
    broken = stream.replace(b"<", halves[0]).replace(b">", halves[1])
    assert verdict_of(CHAT, broken).flaw is Reason.MALFORMED


@pytest.mark.parametrize("name", ["obfuscation", "sequence_number", "content"])
def test_a_field_that_only_looks_like_padding_or_text_keeps_every_value(name):
    events = chat_chunks(*(chunk({"content": "a"}, vendor={name: f"v{n}"}) for n in range(20)))
    assert verdict_of(CHAT, answers.sse(events, done=True)).answer.stream.count(b'"vendor"') == 20


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("opening", [b"", b": waiting\n\n"])
def test_skimming_finds_the_model_and_usage_that_judging_does(case, line_end, opening):
    api, events = CASES[case]
    stream = (opening + b"".join(blocks_of(api, events, random.Random(1)))).replace(b"\n", line_end)
    accumulator = api.accumulator(Form(True, True))
    accumulator.feed(stream)
    skimmed, judged = accumulator.skim(), accumulator.verdict(RULES)
    assert judged.usage.completion
    assert (skimmed.answer.model, skimmed.usage) == (judged.answer.model, judged.usage)
    assert skimmed.flaw is not None


@pytest.mark.parametrize(
    "stream",
    [
        answers.sse(chat_chunks()),
        answers.sse([*chat_chunks(), {"error": {"message": "overloaded"}}], done=True),
        b"data: <html>\n\ndata: [DONE]\n\n",
        b"data: [DONE]\n\n",
    ],
)
def test_a_stream_that_ends_badly_is_not_skimmed(stream):
    accumulator = CHAT.accumulator(Form(True, True))
    accumulator.feed(stream)
    assert accumulator.skim() is None
