"""The soak is worth only as much as its checker, so each kind of bad answer is put before it."""

import time

import pytest

from benchmarks.gateway.payloads import PATHS
from benchmarks.soak.checker import Checker, Seen
from benchmarks.soak.growth import Sample, growth
from benchmarks.soak.model import render
from benchmarks.soak.world import Question

FORMS = [
    Question(1, api, "steady", 5, stream=stream)
    for api in PATHS
    for stream in (False, True)
    if not (stream and api == "embeddings")
]
CHAT, STREAM = FORMS[:2]
every_form = pytest.mark.parametrize("question", FORMS, ids=lambda one: f"{one.api}-{one.stream}")


def answer_to(question):
    return render(PATHS[question.api].removeprefix("/v1"), question.body(), question.asker, question.topic)


def verdict(question, body, result="hit", checker=None, later=0, status=200, **excuses):
    seen = Seen(question, time.monotonic() + later, status, result, "entry-1", body)
    offence = (checker or Checker()).judge(seen, **excuses)
    return offence and offence.kind


@every_form
def test_the_right_answer_passes_and_no_other(question):
    assert verdict(question, answer_to(question)) is None
    assert verdict(question, answer_to(question._replace(asker=2))) == "leaked"
    assert verdict(question, answer_to(question._replace(topic=8))) == "wrong"
    assert verdict(question, answer_to(question._replace(model="brief"))) == "wrong"
    assert verdict(question, answer_to(question), later=121) == "expired"
    assert verdict(question, answer_to(question), "stale") == "expired"


@every_form
def test_a_hit_that_is_cut_anywhere_is_partial_even_while_the_upstream_misbehaves(question):
    whole = answer_to(question).rstrip()
    assert {verdict(question, whole[:cut], spoiled=True) for cut in range(len(whole))} == {"partial"}


def test_a_finished_answer_that_lacks_a_word_is_partial():
    assert verdict(STREAM, answer_to(STREAM).replace(b"To replace", b"To")) == "partial"


def test_only_the_caller_of_a_spoiled_call_may_see_its_stream_end_early():
    start = answer_to(STREAM).partition(b"\n\n")[0] + b"\n\n"
    assert verdict(STREAM, start, "miss", spoiled=True) is None
    assert verdict(STREAM, start, "miss") == "partial"
    assert verdict(STREAM, start, "shared", spoiled=True) == "partial"


@pytest.mark.parametrize(
    ("scope", "covers"),
    [
        (("all",), True),
        (("tenant", "acme"), True),
        (("tenant", "birch"), False),
        (("access", "hr"), True),
        (("model", "steady"), True),
        (("credential", "sk-one"), True),
        (("credential", "sk-two"), False),
        (("entry", "entry-1"), True),
        (("depends", "doc:5"), True),
        (("depends", "source:35"), True),
        (("depends", "doc:5", "acme"), True),
        (("depends", "doc:5", "birch"), False),
        (("depends", "doc:6"), False),
    ],
)
def test_an_answer_from_before_an_acknowledged_invalidation_is_stale(scope, covers):
    checker, old, sent = Checker(), answer_to(CHAT), time.monotonic()
    checker.acknowledged(scope, sent, sent + 50)
    assert verdict(CHAT, old, checker=checker, later=51) == ("stale" if covers else None)
    assert verdict(CHAT, old, checker=checker) is None, "the invalidation had not returned yet"
    assert verdict(CHAT, answer_to(CHAT), checker=checker, later=51) is None


def test_a_semantic_hit_may_differ_in_wording_alone():
    question = Question(0, "chat", "faq", 3)
    reworded = answer_to(question._replace(variant=7))
    assert verdict(question, reworded, "semantic") is None
    assert verdict(question, reworded, "hit") == "wrong"
    assert verdict(question, answer_to(question._replace(topic=4)), "semantic") == "wrong"
    assert verdict(question, answer_to(question._replace(asker=1)), "semantic") == "leaked"


def test_a_sample_is_never_reused():
    question = CHAT._replace(sampled=True)
    assert verdict(question, answer_to(question), later=1) == "reused"


def test_a_failure_needs_a_cause_outside_the_cache():
    assert verdict(CHAT, b"", "miss", status=502) == "failed"
    assert verdict(CHAT, b"", "miss", status=502, spoiled=True) is None
    assert verdict(CHAT, b"", "hit", status=500, spoiled=True) == "failed"
    assert verdict(CHAT, b"", "", status=0, unreachable=True) is None
    assert verdict(CHAT, b"", "", status=500, unreachable=True) == "failed"


def test_growth_is_told_from_filling_up():
    def found(megabytes, descriptors, left_open=3):
        samples = [Sample(n * 10_000, megabytes(n), descriptors(n), 80) for n in range(30)]
        return growth(samples, samples[-1]._replace(connections=left_open))

    assert found(lambda n: 100 + 5 * min(n, 10), lambda n: 50 + 40 * (n % 4)) == []
    assert "memory" in found(lambda n: 100 + 2 * n, lambda n: 50)[0]
    assert "descriptors" in found(lambda n: 100, lambda n: 50 + 2 * n)[0]
    assert "connections" in found(lambda n: 100, lambda n: 50, left_open=40)[0]
