"""The bound and the detector of change, by simulation."""

import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from askonce.semantic import bound
from askonce.semantic.audits import AuditSchedule
from askonce.semantic.doubt import Doubt
from askonce.semantic.evidence import Evidence, Ruling, Trial
from askonce.semantic.tuning import TUNING

BANDS = len(TUNING.cuts)


def trial(number, wrong, band=0):
    return Trial(number + 2, 10**9, band, wrong, audit=False, time=1.0, newest=0)


def loosest_ever_certified(rates, seed, trials=1500, budget=0.01):
    """The certificate can only open on a right trial, and is looked at just before each wrong one."""
    rng, counts, loosest = random.Random(seed), bound.no_counts(), -1
    for number in range(trials):
        band = rng.randrange(BANDS)
        wrong = rng.random() < rates[band]
        if wrong or number == trials - 1:
            loosest = max(loosest, bound.certified([counts], budget))
        counts[band][wrong] += 1
    return loosest


@pytest.mark.parametrize(("rate", "most"), [(0.0101, 0.1), (0.015, 0.02), (0.02, 0.005)])
def test_traffic_over_the_budget_is_seldom_certified_however_often_it_is_looked_at(rate, most):
    opened = sum(loosest_ever_certified([rate] * BANDS, seed) >= 0 for seed in range(400))
    assert opened <= most * 400


def test_a_sound_strict_cut_lends_no_confidence_to_the_looser_ones():
    """Each of the looser cuts is just over the budget."""
    rates = [0, 0.0202, 0.0101, 0.0101, 0.0101]
    assert sum(loosest_ever_certified(rates, seed, 4000) > 0 for seed in range(300)) <= 30


def test_traffic_well_within_the_budget_is_certified():
    assert sum(loosest_ever_certified([0.001] * BANDS, seed) >= 0 for seed in range(100)) >= 95


def test_only_the_cuts_within_the_budget_are_certified():
    loosest = Counter(loosest_ever_certified([0, 0, 0, 0.08, 0.08], seed, 3000) for seed in range(100))
    assert loosest[2] >= 90


@pytest.mark.parametrize(("budget", "loosest"), [(0.01, 3), (0.05, 4)])
def test_a_larger_budget_has_room_for_a_cut_with_more_errors(budget, loosest):
    assert bound.certified([[*[[1000, 0]] * 4, [920, 80]]], budget) == loosest


def test_the_limit_tightens_with_evidence_and_the_wait_is_foretold():
    evidence, count = Evidence(), 0
    needed = bound.trials_needed(evidence.periods, 0.01)
    while evidence.band < 0:
        evidence.add(trial(count := count + 1, False))
    assert 0.8 * needed < count < 1.1 * needed
    first = evidence.error_bound
    for number in range(1000):
        evidence.add(trial(count + number, False))
    assert evidence.error_bound < first <= 0.01


def test_a_certificate_outlasts_one_failure_but_not_a_steady_excess():
    evidence, numbers = Evidence(), itertools.count()
    while evidence.band < 0:
        evidence.add(trial(next(numbers), False))
    evidence.add(trial(next(numbers), True))
    assert evidence.state == "serving"
    for number in range(300):
        evidence.add(trial(next(numbers), number % 40 == 39))
    assert evidence.state == "learning"


def test_a_bad_past_is_outlived():
    evidence = Evidence()
    for number in range(3300):
        evidence.add(trial(number, number < 2000 and number % 10 == 0))
    assert evidence.state == "serving"


@pytest.mark.parametrize(("rate", "stops"), [(0.003, False), (0.2, True)])
def test_the_detector_stops_a_broken_tier_and_not_a_sound_one(rate, stops):
    evidence, rng = Evidence(), random.Random(1)
    for number in range(500):
        evidence.add(trial(number, False))
    for number in range(60 if stops else 3000):
        evidence.add(trial(500 + number, rng.random() < rate))
    assert (evidence.stopped_at is not None) is stops


@pytest.mark.parametrize(("in_doubt", "state"), [(True, "serving"), (False, "learning")])
def test_only_offers_that_could_have_been_served_count_against_the_certificate(in_doubt, state):
    evidence = Evidence()
    for number in range(350):
        evidence.add(trial(number, False))
    for number in range(350, 354):
        evidence.add(replace(trial(number, True), novel=True, in_doubt=in_doubt and number > 350))
    assert evidence.state == state


@pytest.mark.parametrize(("changed", "stops"), [(0.25, False), (0.9, True)])
def test_answers_in_doubt_stop_the_tier_only_if_most_of_them_have_changed(changed, stops):
    evidence, rng = Evidence(), random.Random(1)
    for number in range(500):
        evidence.add(trial(number, False))
    for number in range(500, 560):
        evidence.add(replace(trial(number, rng.random() < changed), in_doubt=True))
    assert (evidence.stopped_at is not None) is stops


@pytest.mark.parametrize(("sparse", "counted"), [(30, 1), (100, 101)])
def test_the_count_starts_again_when_the_judge_finds_the_traffic_dense_but_only_early_on(sparse, counted):
    evidence = Evidence()
    for number in range(sparse):
        evidence.add(replace(trial(number, number == 0), sparse=True))
    evidence.add(trial(sparse, False))
    evidence.add(Ruling(2, False, by_person=True))
    assert evidence.periods[0][0] == [counted, 0]


def test_passes_in_doubt_do_not_excuse_the_failures_of_answers_that_are_served():
    evidence = Evidence()
    for number in range(500):
        evidence.add(trial(number, False))
    for number in range(500, 510):
        evidence.add(replace(trial(number, number % 2 == 1), in_doubt=number % 2 == 0))
    assert evidence.state == "stopped"


@pytest.mark.parametrize(
    ("second", "lasts"),
    [
        ({"wrong": False, "novel": False, "in_doubt": True}, False),
        ({"wrong": True, "novel": False, "in_doubt": False}, False),
        ({"wrong": True, "novel": False, "in_doubt": True}, True),
        ({"wrong": True, "novel": True, "in_doubt": False}, True),
    ],
)
def test_the_doubt_lasts_only_if_a_second_answer_soon_turns_out_to_have_changed(second, lasts):
    doubt = Doubt()
    for novel_id in (100, 200):
        doubt.note(novel_id, wrong=True, novel=True, in_doubt=False)
        assert doubt.covers(novel_id - 1)
        if novel_id == 100:
            doubt.note(101, **second)
        for number in range(30):
            doubt.note(novel_id + 2 + number, wrong=False, novel=False, in_doubt=True)
        assert (doubt.covers(99), doubt.covers(100)) == (lasts, False)


def test_an_old_suspicion_that_was_never_cleared_does_not_hide_a_later_change():
    doubt = Doubt()
    doubt.note(100, wrong=True, novel=True, in_doubt=False)
    doubt.note(5000, wrong=True, novel=True, in_doubt=False)
    assert (doubt.covers(4999), doubt.covers(5000)) == (True, False)


def test_a_ruling_replaces_a_verdict_and_a_persons_has_the_last_word():
    evidence = Evidence()
    evidence.add(trial(0, True))
    evidence.add(Ruling(2, False, by_person=True))
    evidence.add(Ruling(2, True, by_person=False))
    assert evidence.periods[0][0] == [1, 0]


@pytest.mark.parametrize(("id", "wrong", "lasts"), [(3, False, False), (3, True, True), (2, False, True)])
def test_a_ruling_ends_the_doubt_only_if_it_clears_the_answer_that_raised_it(id, wrong, lasts):
    evidence = Evidence()
    evidence.add(trial(0, True))
    evidence.add(replace(trial(1, True), novel=True))
    evidence.add(Ruling(id, wrong, by_person=True))
    assert evidence.doubt.covers(1) is lasts


@pytest.mark.parametrize("period", [2, 3, 6, 12, 13])
def test_audits_do_not_lock_on_to_a_period_and_leave_no_long_gap(period):
    schedule, evidence = AuditSchedule(random.Random(0).random), Evidence(served=10**6)
    audited = [number for number in range(30_000) if schedule.is_due(evidence, 0.03, [number])]
    shares = Counter(number % period for number in audited).values()
    assert max(shares) < 1.25 * len(audited) / period
    assert max(later - earlier for earlier, later in itertools.pairwise(audited)) <= 15


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 1])
def test_the_audits_come_to_the_rate_that_is_set(rate):
    schedule, evidence = AuditSchedule(random.Random(0).random), Evidence(served=10**6)
    audits = sum(schedule.is_due(evidence, rate, [number]) for number in range(10_000))
    assert audits == pytest.approx(10_000 * rate, rel=0.05)


@pytest.mark.parametrize("changed", [1, 3, 20])
def test_a_change_to_a_few_answers_is_seen_before_the_budget_is_spent(changed):
    """Misses on other topics pass all the time, so only each answer's own run can show the change."""
    over, served = 0, 1500
    for seed in range(100):
        rng = random.Random(seed)
        schedule, evidence, wrong = AuditSchedule(rng.random), Evidence(served=served), 0
        for step in itertools.count():
            topic = rng.randrange(40)
            is_due, is_stale = schedule.is_due(evidence, 0, [topic]), step > 1000 and topic < changed
            if is_due and is_stale:
                break
            wrong += is_stale
            schedule.note_passed([40])
        over += wrong > evidence.budget * served
    assert over <= 10


def test_an_answer_has_one_run_though_each_question_finds_other_records_of_it():
    schedule, evidence, audits = AuditSchedule(random.Random(0).random), Evidence(served=100), []
    for first in range(9):
        audits.append(schedule.is_due(evidence, 0, range(first + 5, first, -1)))
        schedule.note_passed([100])
    assert audits[1:].count(True) >= 2


def test_no_run_of_unchecked_hits_is_longer_than_the_budget_has_paid_for():
    schedule, evidence, run, longest = AuditSchedule(random.Random(0).random), Evidence(), 0, 0
    for number in range(1000):
        run = 0 if schedule.is_due(evidence, 0, [number]) else run + 1
        evidence.served, longest = evidence.served + (run > 0), max(longest, run)
        assert run <= max(2, evidence.budget * evidence.served)
    assert longest >= 7
