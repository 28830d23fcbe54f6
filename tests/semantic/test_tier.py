import copy
import gc
import itertools
import random
import threading
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
import pytest

from askonce.core.errors import StoreError
from askonce.core.outcome import Reason
from askonce.semantic.domains import Profiles
from askonce.semantic.encoders.interface import EncoderError
from askonce.semantic.judge import LocalJudge
from askonce.semantic.neighbours import profiles_of
from askonce.semantic.question import ModelAnswer, Question
from askonce.semantic.tuning import TUNING
from askonce.semantic.vote import Ballot
from askonce.settings.semantic import SemanticPolicy
from testkit.help_desks import LongTail
from testkit.pictures import filmed, receipt
from tests.support.help_desk import answer_to, english, intent_of, questions

both_archives = pytest.mark.parametrize("place", ["embedded", "redis"], indirect=True)
CHANGED = "That service has ended. Kindly ring the depot about a courier."


def offered_intent(lookup):
    return intent_of(lookup.hit.question)


@both_archives
def test_it_misses_until_there_is_evidence_which_other_workers_and_restarts_then_have(open_desk):
    first, beside = open_desk(), open_desk()
    assert [first.ask().reason for _ in range(3)] == [Reason.NO_NEIGHBOUR, Reason.EVIDENCE, Reason.EVIDENCE]
    assert first.standing.state == "learning"
    first.until_served(10)
    first.tier.close()
    beside.tier.settle()
    for desk in beside, open_desk():
        lookup = desk.until_served(most=12)
        assert offered_intent(lookup) == intent_of(lookup.question.text)
    assert desk.standing.served == 12
    assert desk.standing.error_bound <= desk.standing.budget


def test_a_new_tenant_is_served_its_own_answers_after_a_few_misses(open_desk):
    desk = open_desk()
    desk.until_served(5)
    # One tenant's count depends much on the order of its questions.
    tenants = {name: [desk.ask(scope=name) for _ in range(90)] for name in ("a", "b", "c")}
    assert fmean(sum(bool(one.hit) for one in lookups[:60]) for lookups in tenants.values()) > 12
    for name, lookups in tenants.items():
        hits = [lookup.hit for lookup in lookups if lookup.hit]
        assert lookups[0].reason is Reason.NO_NEIGHBOUR
        assert len(hits) > 30
        assert all(hit.key.startswith(f"{name}/") for hit in hits)


def test_policies_set_their_own_terms_and_evidence_starts_anew_with_model_or_encoder(open_desk):
    desk = open_desk()
    text = desk.until_served(5).question.text

    def reason(tier=desk.tier, **about):
        return tier.look(Question(scope="s", text=text, **about)).reason

    assert reason(rules=SemanticPolicy(error_budget=0.001)) is Reason.EVIDENCE
    assert reason(rules=SemanticPolicy(min_similarity=1)) is Reason.NO_NEIGHBOUR
    assert reason(rules=SemanticPolicy(exclude=True)) is Reason.ABSENT
    assert reason(model="another") is reason(generation="next") is Reason.NO_NEIGHBOUR
    renamed = copy.copy(english())
    renamed.name = "another"
    assert reason(open_desk(renamed).tier) is Reason.NO_NEIGHBOUR


def test_shadow_serves_nothing_and_read_only_adds_nothing(open_desk):
    shadow = open_desk(mode="shadow")
    lookups = [shadow.ask() for _ in range(120)]
    assert not any(lookup.hit for lookup in lookups)
    assert shadow.standing.audits == sum(lookup.reason is Reason.SHADOW for lookup in lookups) > 5
    assert shadow.standing.state == "ready"
    reader = open_desk(mode="read-only", audit_rate=0.5)
    audits = reader.standing.audits
    reader.until_served(8)
    assert reader.tier.archive.size() == 120
    assert reader.standing.audits > audits


@pytest.mark.parametrize("kind", ["own figure", "another topic", "yes or no"])
def test_nothing_is_served_where_no_answer_is_reusable(open_desk, kind):
    desk, numbers, rng, others = open_desk(), itertools.count(1000), random.Random(0), dict(questions())
    answer = {
        "own figure": lambda q: f"{answer_to(q)} Case {next(numbers)}.",
        "another topic": lambda q: answer_to(rng.choice(list(others))),
        "yes or no": lambda q: f"{rng.choice(['Yes', 'No'])}, {answer_to(q)}",
    }[kind]
    assert not any(desk.ask(answer=answer).hit for _ in range(150))


def test_a_catalogues_answers_are_not_mixed_up_though_they_differ_in_one_word(open_desk):
    desk, faq = open_desk(error_budget=0.05), LongTail(random.Random(0), ["acme", "borel", "cinta", "dovex"])
    topics = {text: topic for text, topic in faq.questions if topic.startswith(("clean", "rent"))}
    for text, topic in topics.items():
        lookup = desk.ask(text, lambda _, topic=topic: faq.answer(topic))
        assert not lookup.hit or topics[lookup.hit.question] == topic
    assert desk.standing.served > 20


def test_a_look_alike_that_was_asked_once_costs_no_hits_and_its_rewordings_get_none(open_desk):
    desk = open_desk()
    desk.until_served(5)
    question = "Which seats are {}open to children{}"
    for ending in "?", " please?", ", thanks", "? Thank you":
        desk.ask(question.format("", ending), lambda _: "See page 4471 of the family guide.")
    desk.ask(question.format("not ", "?"), lambda _: "Ask at counter 9.")

    reworded = offer_for(desk, "What seats are open to children?")
    assert "4471" in reworded.record.answer
    assert reworded.band == 0
    assert offer_for(desk, "What seats aren't open to children?") is None


def offer_for(desk, text):
    return desk.tier.look(Question(scope="s", text=text)).offer


def test_a_question_with_a_number_does_not_get_the_general_answer_if_answers_repeat_numbers(open_desk):
    desk, advice = open_desk(), "Open Deliveries to see where the courier is, and when the doorbell will ring"
    ways = [
        "where is my parcel{}",
        "can you track my parcel{}",
        "I want to locate my parcel{}",
        "trace parcel{}",
    ]
    desk.until_served(5)
    for number, way in enumerate(ways * 2, 4471):
        desk.ask(way.format(f" {number}"), lambda _, number=number: f"{advice} for {number}.")
    for way in ways:
        desk.ask(way.format(""), lambda _: f"{advice}.")
    assert offer_for(desk, "where is my parcel, please?")
    assert not offer_for(desk, "where is my parcel 4472, please?")


def test_a_shared_number_does_not_make_two_questions_the_same(open_desk):
    desk = open_desk()
    desk.until_served(5)
    for verb in "refund", "repay", "return", "reimburse", "I want back", "send back", "I expect", "rebate":
        desk.ask(f"{verb} my 160 dollars", lambda _: "Fill in the repayment form at the ticket office.")
    assert offer_for(desk, "refund my 160 dollars, please")
    assert not offer_for(desk, "I expect a refund of my 160 dollars")


@pytest.mark.parametrize("contradicted", [False, True])
def test_further_neighbours_are_asked_if_the_nearest_answers_cannot_be_shown(
    open_desk, monkeypatch, contradicted
):
    desk, text = open_desk(mode="shadow"), "Hi there, can I bring my bike on the train?"
    for _ in range(150):
        desk.ask()
    if contradicted:
        desk.ask("what are the rules for bicycles, then?", lambda _: CHANGED)
    monkeypatch.setattr(TUNING, "neighbours", 6)
    first = desk.tier.look(Question(scope="s", text=text))
    for record in first.forecast.agreeing:
        desk.tier.lost(replace(first, offer=first.offer._replace(record=record)))
    desk.tier.settle()
    second = desk.tier.look(Question(scope="s", text=text))
    assert second.offer.record not in first.forecast.agreeing
    assert second.offer.record in second.forecast.agreeing
    assert intent_of(second.offer.record.question) == "bike"
    assert second.forecast.confirmed == first.forecast.confirmed
    assert (len(first.forecast.surprises), len(second.forecast.surprises)) == (0, contradicted)


def about(desk, intent):
    return (text for text, its in desk.asked if its == intent)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_miss_suspends_the_expected_answer_only_if_its_own_was_never_given_before(open_desk, is_new):
    desk = open_desk()
    text = next(about(desk, "bike"))
    desk.until_served(20)
    answer = CHANGED if is_new else answer_to(next(about(desk, "food")))
    assert desk.ask("What are the rules for bicycles in York?", lambda _: answer).offer is None
    lookup = desk.tier.look(Question(scope="s", text=text), auditable=False)
    assert lookup.offer is not None
    assert (lookup.hit is None) == is_new


def test_an_answer_that_changes_in_one_word_is_not_taken_to_confirm_the_old_one(open_desk):
    desk, answer = (
        open_desk(),
        "Bicycles are {} on every train, and you will find their racks in the last coach.",
    )

    def saying(word):
        return lambda text: answer.format(word) if intent_of(text) == "bike" else answer_to(text)

    desk.until_served(20, answer=saying("allowed"))
    lookups = [desk.ask(text, saying("forbidden")) for text in itertools.islice(about(desk, "bike"), 25)]
    after_the_first_miss = itertools.dropwhile(lambda lookup: lookup.hit, lookups)
    assert {one.hit.answer for one in after_the_first_miss if one.hit} == {answer.format("forbidden")}


def test_a_new_answer_on_the_old_ones_subject_is_noticed_by_its_words(open_desk):
    desk = open_desk()
    desk.until_served(60, most=300)
    changed = (
        "Bicycles and racks belong to the cycle hub now. Ring its night porter, who lends padlocks, pumps"
        " and helmets, stores frames overnight, and mends punctures while commuters wait."
    )
    lookups = [desk.ask(text, lambda _: changed) for text in itertools.islice(about(desk, "bike"), 30)]
    after_the_first_miss = itertools.dropwhile(lambda lookup: lookup.hit, lookups)
    assert {one.hit.answer for one in after_the_first_miss if one.hit} == {changed}


def test_an_old_answer_is_no_candidate_once_the_judge_has_taken_the_new_one_for_a_rewording(open_desk):
    desk = open_desk(mode="shadow")
    for _ in range(100):
        desk.ask()
    for text in itertools.islice(about(desk, "bike"), 2):
        lookup = desk.tier.look(Question(scope="s", text=text))
        # Without its forecast, the new answer is stored as no surprise.
        desk.tier.learn(replace(lookup, forecast=None), ModelAnswer(text, CHANGED))
    desk.tier.settle()
    archive, probe = desk.tier.archive, lookup.probe
    reader = Profiles(LocalJudge(archive.records(archive.newest(probe.domain, 200))))
    vote = Ballot(text, probe.vector, False, reader).among(archive.nearest(probe.scope, probe.vector, 40))
    answers = [record.answer for record in vote.forecast.agreeing]
    assert CHANGED in answers and len(answers) > 10
    assert {answers[place] for place, _ in vote.candidates} == {CHANGED}


def test_what_is_kept_of_a_record_when_it_is_judged_is_what_reading_it_would_give(open_desk):
    desk = open_desk()
    reader = desk.tier._domains[(probe := desk.until_served(5).probe).domain].profiles
    records = desk.tier.archive.nearest(probe.scope, probe.vector, 1000)
    for kept, read in zip(reader.of(records), profiles_of(records, reader.judge), strict=True):
        assert kept.notes == read.notes
        assert [*kept.question, *kept.answer] == pytest.approx([*read.question, *read.answer], abs=2e-3)


def test_answers_are_learned_while_the_judge_is_being_fitted(open_desk, monkeypatch):
    desk, fitting, may_finish = open_desk(), threading.Event(), threading.Event()

    def slow_judge(records):
        fitting.set()
        may_finish.wait()
        return LocalJudge(records)

    monkeypatch.setattr("askonce.semantic.domains.LocalJudge", slow_judge)
    try:
        for text, _ in itertools.islice(desk.asked, 5):
            desk.tier.learn(
                desk.tier.look(Question(scope="s", text=text)), ModelAnswer(text, answer_to(text))
            )
            assert fitting.wait(30)
        desk.tier._background.finish(lambda: None, 30)
        assert desk.tier.archive.size() == 5
    finally:
        may_finish.set()


def priced(question, pounds):
    return f"{answer_to(question)} This costs {pounds} pounds."


def test_when_answers_change_it_stops_and_the_new_ones_take_over(open_desk):
    desk = open_desk(error_budget=0.05)
    desk.until_served(30, most=300, answer=lambda q: priced(q, 5))
    later, states = [], []
    for _ in range(320):
        later.append(desk.ask(answer=lambda q: priced(q, 7)))
        states.append(desk.standing.state)
    assert sum("5 pounds" in lookup.hit.answer for lookup in later if lookup.hit) <= 4
    assert {*states[:20]} != {"serving"}
    assert sum(bool(lookup.hit) for lookup in later[30:]) > 15


def test_when_one_answer_changes_its_old_wordings_go(open_desk):
    desk = open_desk()
    desk.until_served(10, answer=lambda q: priced(q, 5))
    later = [desk.ask(answer=lambda q: priced(q, 7 if intent_of(q) == "food" else 5)) for _ in range(200)]
    food = [lookup.hit.answer for lookup in later[120:] if lookup.hit and offered_intent(lookup) == "food"]
    assert len(food) > 5
    assert all("7 pounds" in answer for answer in food)


def test_once_one_answer_has_changed_no_other_is_served_until_the_model_gives_it_again(open_desk):
    desk = open_desk()
    desk.until_served(60, most=300, answer=lambda q: priced(q, 5))
    wifi = Question(scope="s", text=next(about(desk, "wifi")))
    assert desk.tier.look(wifi, auditable=False).hit
    next(text for text in about(desk, "food") if not desk.ask(text, lambda q: priced(q, 7)).hit)
    trials, doubted = desk.standing.trials, desk.tier.look(wifi)
    assert (doubted.reason, intent_of(doubted.offer.record.question)) == (Reason.EVIDENCE, "wifi")
    # Without a model, or without storing its answer, nothing could end the doubt.
    assert desk.tier.look(wifi, auditable=False).hit
    reader = open_desk(mode="read-only")
    reader.ask(wifi.text, lambda q: priced(q, 5))
    assert reader.tier.look(wifi).reason in (None, Reason.AUDIT)
    desk.ask(wifi.text, lambda q: priced(q, 5))
    assert desk.tier.look(wifi).reason in (None, Reason.AUDIT)
    assert desk.standing.trials == trials


def test_a_changed_answer_in_a_miss_without_an_offer_has_the_next_hit_audited(open_desk):
    desk = open_desk()
    desk.until_served(100, most=400, answer=lambda q: priced(q, 5))
    wifi = Question(scope="s", text=next(about(desk, "wifi")))
    next(lookup for lookup in iter(lambda: desk.tier.look(wifi), None) if lookup.audit)
    # No stored answer is young enough for this asker, so there is no offer.
    food = desk.tier.look(Question(scope="s", text=next(about(desk, "food")), ttl=1e-9))
    assert food.offer is None
    desk.tier.learn(food, ModelAnswer("changed", priced(food.question.text, 7)))
    desk.tier.catch_up()
    assert desk.tier.look(wifi).reason is Reason.AUDIT


def test_a_model_that_begins_to_refuse_stops_it(open_desk):
    desk = open_desk()
    desk.until_served(100, most=300)
    lookups = [desk.ask(answer=lambda _: None) for _ in range(100)]
    assert sum(bool(lookup.hit) for lookup in lookups) <= 15
    assert (desk.standing.state, lookups[-1].reason) == ("stopped", Reason.OVER_BUDGET)


def test_an_audit_without_an_answer_stays_due(open_desk):
    desk = open_desk()
    question = desk.until_served(5).question
    audit = next(lookup for lookup in iter(lambda: desk.tier.look(question), None) if lookup.audit)
    for _ in range(5):
        desk.tier.unanswered(audit)
        assert desk.tier.look(question).reason is Reason.AUDIT


def erase(tier, wanted=lambda record: True):
    records = tier.archive.records([one.id for one in tier.archive.store.markers(0)])
    tier.archive.erase([record.id for record in records if wanted(record)])


def test_a_topic_that_has_lost_its_answers_gets_no_other(open_desk):
    desk = open_desk()
    desk.until_served(12)
    erase(desk.tier, lambda record: intent_of(record.question) == "food")
    about_food = [text for text, intent in desk.asked if intent == "food"]
    assert len(about_food) > 50
    assert not any(desk.tier.look(Question(scope="s", text=text), False).hit for text in about_food)


def test_an_erasure_empties_every_cache_of_words(open_desk):
    desk = open_desk()
    desk.until_served()
    packages = ("askonce.semantic.", "askonce.answers.")
    caches = [one for one in gc.get_objects() if type(one) is type(cache(id))]
    caches = [one for one in caches if str(one.__module__).startswith(packages)]
    assert sum(one.cache_info().currsize > 0 for one in caches) > 4
    erase(desk.tier)
    desk.tier.settle()
    # That one holds only single letters.
    assert {one.__name__ for one in caches if one.cache_info().currsize} <= {"_script"}


def test_what_another_worker_has_erased_is_not_offered(open_desk):
    desk, other = open_desk(), open_desk()
    question = desk.until_served(5).question
    erase(other.tier)
    desk.tier.settle()
    assert desk.tier.look(question).offer is None


def test_an_operators_marks_replace_the_judges_verdicts(open_desk):
    desk = open_desk(audit_rate=0.5)
    desk.until_served(25)
    assert desk.tier.mark(10**9, wrong=True) is None
    pairs = desk.tier.audited_pairs(8)
    for pair in pairs:
        assert pair.offered_answer == answer_to(pair.offered_question)
        assert desk.tier.mark(pair.id, wrong=True).entry == f"s/{pair.offered_question}"
    desk.tier.settle()
    assert desk.standing.state == "stopped"
    assert not any(desk.ask().hit for _ in range(5))


def test_a_users_report_is_counted_and_brings_an_audit(open_desk):
    desk = open_desk()
    served = desk.until_served(5)
    for key, wrong in ("never stored", True), (served.hit.key, False), (served.hit.key, True):
        desk.tier.feedback(key, wrong)
    desk.tier.settle()
    assert desk.standing.reported_wrong == 1
    assert desk.tier.look(served.question).reason is Reason.AUDIT


def test_what_cannot_be_read_or_looked_up_is_a_labelled_miss(open_desk, caplog):
    desk = open_desk()
    assert desk.ask("bike " * 2000, str).reason is Reason.UNREADABLE
    assert desk.tier.archive.size() == 0

    def fail(*_):
        raise StoreError("the archive is down")

    desk.tier.archive.nearest = fail
    assert desk.tier.look(Question(scope="s", text="a secret bike")).reason is Reason.INDEX_ERROR

    def refuse(texts):
        raise EncoderError("the encoder is down")

    broken = copy.copy(english())
    broken.encode = refuse
    assert open_desk(broken).ask().reason is Reason.ENCODER_ERROR
    assert "the encoder is down" in caplog.text
    assert "secret" not in caplog.text


def test_a_cross_encoder_can_veto_an_offer(open_desk):
    class Doubter:
        name, opinion = "doubter", 1.0

        def score(self, pairs):
            return [self.opinion]

    desk = open_desk(cross_encoder=(doubter := Doubter()))
    question = desk.until_served(3).question
    doubter.opinion = 0.1
    assert desk.tier.look(question).reason is Reason.GUARD


def test_a_near_duplicate_frame_is_served_under_the_same_prompt_only(open_desk):
    tier, rng = open_desk().tier, np.random.default_rng(0)
    original, altered = receipt(rng)

    def look(picture, text="What is the total?", images=True):
        return tier.look(Question(scope="s", text=text, image=picture, rules=SemanticPolicy(images=images)))

    for number in range(60):
        if (lookup := look(filmed(original, rng))).hit:
            break
        tier.learn(lookup, ModelAnswer(str(number), "The total is 12.50."))
        tier.settle()
    assert lookup.hit
    assert number > 5
    assert not lookup.question.image, "a lookup that waits to be learned must not hold the picture"
    assert look(filmed(altered, rng)).reason is Reason.NO_NEIGHBOUR
    assert look(filmed(original, rng), "Which shop is it?").reason is Reason.NO_NEIGHBOUR
    assert look(filmed(original, rng), images=False).reason is Reason.ABSENT
    assert look(b"not a picture").reason is Reason.UNREADABLE
