import mmap
import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.core.outcome import NO_USAGE, Usage
from askonce.routing.prefix_table import trace
from askonce.routing.prompt import read_prompt
from askonce.routing.router import Router
from askonce.settings.routing import PrefixSettings
from testkit import prefix_simulation as simulation
from testkit import prefix_traces as traces
from tests.support.prompts import chat, prose

SYSTEM = prose("system", 8000)
MOONCAKE = Path(__file__).parents[3] / "shared/data/mooncake_conversation.jsonl"


class Desk:
    """A router whose replicas answer at once, unless a request is left open."""

    def __init__(self, replicas=4, memory=None, **settings):
        self.router = Router(memoryview(memory or bytearray(1 << 20)), PrefixSettings(**settings))
        self.replicas = [self.router.seat(f"replica-{n}", n) for n in range(replicas)]
        self.now = 0.0

    def open(self, body, scope="m", among=None):
        return self.router.route(trace(read_prompt(body), scope), among or self.replicas, self.now)

    def ask(self, body, usage=NO_USAGE, **options):
        assignment = self.open(body, **options)
        self.now += 0.1
        self.router.began(assignment, self.now)
        self.router.ended(assignment, usage)
        return assignment


def turn(user, number, system=SYSTEM, size=60):
    return chat(system, *(prose((user, n), size) for n in range(2 * number + 1)))


def seats_by_user(desks, users, turns):
    rng, seats = random.Random(1), {user: [] for user in range(users)}
    for number in range(turns):
        for user in rng.sample(range(users), users):
            seats[user].append(rng.choice(desks).ask(turn(user, number)).replica.seat)
    return seats.values()


def test_the_first_counted_answer_replaces_the_guess_at_a_replicas_speed():
    counted = Desk().ask(chat(prose("long", 200_000), "Why?"), Usage(50_000, 1, 0))
    assert counted.replica.rate == pytest.approx(counted.size / 0.1)
    # Without a count, the prompt may have been cached, and would make the replica look far too fast.
    assert Desk().ask(chat(prose("long", 200_000), "Why?")).replica.rate < counted.replica.rate / 10


def test_conversations_under_one_system_prompt_stay_put_and_spread():
    seats = seats_by_user([Desk()], users=40, turns=12)
    assert all(len(set(used)) == 1 for used in seats)
    assert max(Counter(used[0] for used in seats).values()) <= 13


@pytest.mark.parametrize(
    "make",
    [
        lambda n: chat(SYSTEM, f"Question {n}"),
        lambda n: chat(SYSTEM, "The very same question"),
        lambda n: {"prompt": f"{SYSTEM} Question {n}"},
        lambda n: {"system": SYSTEM, "messages": [{"role": "user", "content": str(n)}]},
        lambda n: chat(SYSTEM, "Example", "Its answer", "Another", "Its answer", f"Question {n}"),
    ],
)
def test_one_hot_prefix_spreads(make):
    desk = Desk()
    counts = Counter(desk.ask(make(n)).replica.seat for n in range(200))
    assert max(counts.values()) <= 1.15 * 50


@pytest.mark.parametrize("replicas", [2, 4, 8])
@pytest.mark.parametrize("examples", [(), ("Example", prose("its answer", 3000))])
def test_a_system_prompt_that_replaces_another_spreads_at_once(replicas, examples):
    desk = Desk(replicas)
    for n in range(1000):
        desk.ask(chat(SYSTEM, f"Question {n}"))
    newer = prose("newer", 8000)
    counts = Counter(desk.ask(chat(newer, *examples, f"Question {n}")).replica.seat for n in range(80))
    assert len(counts) == replicas
    assert max(counts.values()) <= 80 / replicas + 12


def test_each_of_many_system_prompts_keeps_to_few_replicas():
    desk, rng = Desk(), random.Random(1)
    systems = [prose(n, 4000) for n in range(40)]
    copies = {(s, desk.ask(chat(s, str(n))).replica.seat) for n, s in enumerate(rng.choices(systems, k=600))}
    assert len(copies) <= 1.5 * len(systems)


def test_workers_that_share_memory_act_as_one_router():
    memory = mmap.mmap(-1, 1 << 20)
    seats = seats_by_user([Desk(memory=memory) for _ in range(3)], users=30, turns=5)
    assert all(len(set(used)) == 1 for used in seats)


@pytest.mark.parametrize(("told", "least"), [(False, 0.85), (True, 0.93)])
def test_gateways_that_share_nothing_mostly_agree_from_the_start(told, least):
    seats = seats_by_user([Desk(several_gateways=told) for _ in range(3)], users=60, turns=5)
    stays = [a == b for used in seats for a, b in pairwise(used)]
    assert sum(stays) >= least * len(stays)


@pytest.mark.parametrize(("history", "moves"), [(200, True), (100_000, False)])
def test_a_queue_is_weighed_against_the_prefill_saved(history, moves):
    desk = Desk(2)
    first = desk.ask(turn("user", 0, size=history)).replica
    desk.open(chat("Other", prose("long", 200_000)), among=[first])
    assert (desk.open(turn("user", 1, size=history)).replica is not first) == moves


def test_a_replica_that_stops_answering_is_avoided():
    desk, stuck = Desk(2), 0
    for n in range(300):
        assignment = desk.open(chat(SYSTEM, f"Question {n}"))
        desk.now += 0.1
        if assignment.replica.seat == 0:
            stuck += 1
        else:
            desk.router.began(assignment, desk.now)
            desk.router.ended(assignment, NO_USAGE)
    assert stuck < 30


def test_the_picture_is_scoped():
    desk = Desk()
    desk.ask(turn("user", 0))
    assert desk.ask(turn("user", 1)).held > len(SYSTEM)
    assert desk.ask(turn("user", 2), scope="another model").held == 0


@pytest.mark.parametrize(("cached", "expects_reuse"), [(0, False), (5000, True), (None, True)])
def test_cached_token_counts_correct_the_picture(cached, expects_reuse):
    desk = Desk(1)
    for user in range(12):
        desk.ask(turn(user, 0, "Hi.", 20_000))
        desk.ask(chat("Other", prose(-user, 20_000)))
        assignment = desk.ask(turn(user, 1, "Hi.", 20_000), Usage(15_000, 1, cached))
    assert (assignment.work < assignment.size - assignment.held / 2) == expects_reuse


def test_a_restarted_replica_is_taken_to_be_empty():
    desk = Desk(1)
    desk.ask(turn("user", 0))
    desk.replicas[0].restart()
    assignment = desk.ask(turn("user", 1))
    assert assignment.work > 0.85 * assignment.size


@pytest.mark.parametrize(
    "garbage", [b"\xff" * (1 << 20), random.Random(1).randbytes(1 << 20)], ids=["nan", "noise"]
)
def test_a_corrupt_picture_is_only_forgotten(garbage):
    seats = seats_by_user([Desk(memory=bytearray(garbage))], users=8, turns=3)
    assert all(len(set(used)) == 1 for used in seats)


def test_a_moving_cache_mark_and_the_spelling_of_content_change_no_key():
    plain = {"messages": [{"role": "user", "content": SYSTEM}]}
    block = {"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}
    marked = {"messages": [{"content": [block], "role": "user", "refusal": None}]}
    assert trace(read_prompt(plain), "m") == trace(read_prompt(marked), "m")


WORDS = st.sampled_from(["messages", "input", "prompt", "tools", "system", "role", "content", "text", "type"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.just("\ud800") | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.dictionaries(WORDS, JSON))
def test_any_body_can_be_routed(body):
    desk = Desk()
    assert desk.ask(body).replica in desk.replicas


def replay(requests, speed=1):
    def fleet():
        return [simulation.Engine(rate=simulation.PREFILL_RATE * speed) for _ in range(8)]

    requests = [r._replace(time=r.time / speed, output=r.output // speed) for r in requests]
    policy = simulation.Product(simulation.trails(requests), 8)
    ours = simulation.simulate(requests, policy, fleet())
    plain = simulation.simulate(requests, simulation.RoundRobin(), fleet())
    assert ours.reuse >= 0.9 * simulation.pooled(requests, 8).reuse
    assert ours.busiest <= 1.15
    assert ours.p90_wait <= 0.6 * plain.p90_wait


@pytest.mark.skipif(not MOONCAKE.exists(), reason="needs the Mooncake trace")
@pytest.mark.parametrize("speed", [1, 50])
def test_recorded_traffic_meets_the_targets_on_slow_and_fast_engines(speed):
    replay(traces.recorded(MOONCAKE), speed)


@pytest.mark.parametrize("shape", ["chat", "many tenants"])
def test_generated_traffic_meets_the_targets(shape):
    replay(simulation.loaded(shape, 2500, 8, seed=7))
