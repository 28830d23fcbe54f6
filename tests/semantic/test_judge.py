"""The local judge and the model judge."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from askonce.semantic.archive.index import quantize
from askonce.semantic.archive.records import Record
from askonce.semantic.judge import LocalJudge
from askonce.semantic.neighbours import Neighbourhood, Profile
from askonce.semantic.notes import notes_on
from askonce.semantic.partners import by_question, foretold
from askonce.semantic.ridge import ridge_fit
from askonce.semantic.similarity import distances_from
from askonce.semantic.tuning import TUNING
from askonce.semantic.vocabulary import Vocabulary, as_halves
from askonce.settings.semantic import JudgeSettings
from testkit.gateways import until
from testkit.origin import answer
from tests.support.help_desk import answer_to, english, intent_of, questions


@pytest.mark.parametrize("letters", ["bcdfgklmnprstvz", "".join(map(chr, range(0x5200, 0x5600)))])
def test_it_learns_that_wordings_which_share_no_word_are_one_answer(letters):
    rng = random.Random(0)

    def words(count):
        return [f"{''.join(rng.choices(letters, k=2 + 3 * letters.isascii()))}." for _ in range(count)]

    styles, wordings = [words(15) for _ in range(4)], [[words(5) for _ in range(3)] for _ in range(8)]

    def worded(topic, wording, style):
        return " ".join(wordings[topic][wording] + styles[style])

    noise, records = np.random.default_rng(0), []
    for number in range(400):
        vector = quantize((np.eye(32)[number % 8] + noise.normal(0, 0.1, 32)).astype(np.float32))
        said = worded(number % 8, rng.randrange(3), rng.randrange(4))
        records.append(Record("s", "d", "", "a question", said, vector=vector))

    def likeness(judge, one, other):
        first, second = judge.answer_vectors([notes_on("?", worded(*which)) for which in (one, other)])
        return first @ second

    plain, fitted = LocalJudge(), LocalJudge(records)
    assert likeness(plain, (0, 0, 0), (0, 1, 1)) < 0.3 < 0.6 < likeness(plain, (0, 0, 0), (1, 0, 0))
    assert likeness(fitted, (0, 0, 0), (1, 0, 0)) < 0.3 < 0.7 < likeness(fitted, (0, 0, 0), (0, 1, 1))


@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_a_ridge_fit_is_the_same_whichever_system_it_solves(shape):
    rng = np.random.default_rng(0)
    inputs, targets = (rng.normal(0, 0.2, size).astype(np.float32) for size in (shape, (shape[0], 3)))
    expected = np.linalg.solve(inputs.T @ inputs + 0.3 * np.eye(shape[1]), inputs.T @ targets)
    assert ridge_fit(inputs, targets, 0.3) == pytest.approx(expected, abs=1e-4)


def test_the_fits_inverse_and_sums_are_those_of_the_plain_formulas():
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 0.2, (300, 20)).astype(np.float32)
    distances = distances_from(rows @ rows.T)
    inverse = np.linalg.inv(np.exp(-distances.astype(float)) + 2 * TUNING.noise * np.eye(300))
    partners = by_question(distances)
    assert partners == pytest.approx(np.eye(300) - inverse / inverse.diagonal()[:, None], abs=1e-4)

    # Term 1 is common and term 2 is not. Both follow the question, and terms 3 and 4 do not.
    has = np.array([rows[:, 0] > 0, rows[:, 1] > 0.2, rng.random(300) < 0.5, rng.random(300) < 0.15]).T
    bags = [np.flatnonzero(row).astype(np.uint32) + 1 for row in has]
    seen, repeated = has.sum(0), (has * (partners @ has)).sum(0)
    expected = ((repeated + 1) / (seen + 2) - seen / 302) / (1 - seen / 302)
    assert foretold(partners, Vocabulary(bags), bags)[1:] == pytest.approx(expected.clip(0.01), abs=1e-4)
    assert min(expected[:2]) > 0.3 > max(expected[2:])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The fee is 5 pounds.", "The fee is seven pounds."),
        ("Write to Marta at head office.", "Write to Owen at head office."),
        ("Yes, that is the rule.", "No, that is the rule."),
        ("Tickets are refunded.", "Tickets are not refunded."),
        ("挂号费是20元。", "挂号费是八十元。"),
    ],
)
def test_facts_keep_answers_apart_however_alike_the_judge_finds_them(one, other):
    same = np.ones(1, np.float16)
    profiles = [Profile(notes_on("Well?", text), same, same) for text in (one, one, one, other)]
    assert Neighbourhood(same, profiles, LocalJudge()).agreeing == [0, 1, 2]


@pytest.fixture
def model():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.calls += 1
            same = server.script(**json.loads(request["messages"][-1]["content"]))
            choice = {"message": {"content": "SAME" if same else "DIFFERENT"}}
            self.send_response(200)
            self.end_headers()
            usage = {"prompt_tokens": 90, "completion_tokens": 1}
            self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = 0, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def unusual_at_times(rng, meanings):
    """One answer in four is right, but in words that the local judge has never seen."""

    def reply(question):
        made_up = " ".join("".join(rng.choices("bcdfgklmnprst", k=6)) for _ in range(6))
        said = made_up if rng.random() < 0.25 else answer_to(question)
        meanings[said] = intent_of(question)
        return said

    return reply


def served_of(desk, reply, count=200):
    hits = []
    for _ in range(count):
        hits.append(desk.ask(answer=reply))
        desk.tier.catch_up()
    assert all(intent_of(one.hit.question) == intent_of(one.question.text) for one in hits if one.hit)
    return sum(bool(one.hit) for one in hits)


def test_a_model_that_errs_on_one_in_twenty_rescues_what_the_local_judge_cannot_read(open_desk, model):
    rng, meanings = random.Random(0), {}
    model.script = lambda question, correct_answer, cached_answer: (
        (meanings[correct_answer] == meanings[cached_answer]) != (rng.random() < 0.05)
    )
    desk = open_desk(judge=JudgeSettings(url=model.url, model="j", max_share=0.6))
    served = served_of(desk, unusual_at_times(rng, meanings), 650)
    assert served > 30, desk.standing
    assert desk.tier.summary().judge_calls == model.calls < served


def test_a_model_that_always_agrees_overrules_nothing_and_stays_under_its_cap(open_desk, model):
    model.script = lambda **_: True
    desk = open_desk(judge=JudgeSettings(url=model.url, model="j", max_share=0.1))
    assert served_of(desk, unusual_at_times(random.Random(0), {})) == 0
    assert 0 < model.calls <= 20


async def test_the_models_calls_are_booked_as_spent(start, origin, model, monkeypatch):
    monkeypatch.setattr("askonce.semantic.encoders.loading.load_encoder", lambda name: english())
    monkeypatch.setattr("askonce.semantic.model_judge.TUNING.judged", 1)
    model.script = lambda **_: True
    gateway = await start(f'[semantic.judge]\nurl = "{model.url}"\nmodel = "j"\nmax_share = 1', semantic="on")

    async def script(seen):
        return answer(seen, answer_to(seen.json["messages"][-1]["content"]))

    origin.script = script
    for text, _ in list(questions())[:40]:
        await gateway.ask(text)
    await until(lambda: any(outcome.api == "judge" for outcome in gateway.outcomes))
    booked = next(outcome for outcome in gateway.outcomes if outcome.api == "judge")
    assert (booked.model, booked.called, booked.usage.prompt) == ("j", True, 90)


def test_half_precision_keeps_each_value_in_its_place_whatever_the_order_in_memory():
    rows = np.random.default_rng(0).standard_normal((5, 7), np.float32)
    for one in (rows, rows.T, rows[::-1, ::2]):
        assert (as_halves(one) == one.astype(np.float16)).all()
