import numpy as np
import pytest

from askonce.semantic.learning import groups
from askonce.semantic.learning.claims import Clash, claims_of, clash
from askonce.semantic.learning.records import Detail, Record, card_of
from askonce.semantic.learning.reputation import Reputations
from askonce.semantic.learning.risk import fit, ladder
from askonce.semantic.learning.terms import Frequencies, Likeness, terms_of

FILLER = " Open the app, go to your account page and follow the steps that are shown there."


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Delivery takes 3 days.", "Delivery takes 5 days."),
        ("Delivery takes three days.", "Expect it after five days."),
        ("Delivery takes 3 days.", "Delivery takes 3 to 5 days."),
        ("Delivery is quick.", "Delivery is quick. It costs 4 pounds."),
        ("Please write to Marta.", "Please write to Owen."),
        ("The shop opens on Monday.", "The shop opens on Friday."),
        ("Yes, that is the rule.", "No, that is the rule."),
        ("This plan includes roaming.", "This plan does not include roaming."),
        ("Roaming is enabled on your plan.", "Roaming is disabled on your plan."),
        ("The colour of that model is red.", "The colour of that model is blue."),
        ("三个工作日内到账。", "五个工作日内到账。"),
        ("这项业务的负责人是张伟。", "这项业务的负责人是李娜。"),
        ("这张卡可以在境外使用。", "这张卡不可以在境外使用。"),
    ],
)
def test_answers_that_differ_in_one_point_clash(one, other):
    assert clash(claims_of([one + FILLER]), claims_of([other + FILLER]))
    assert clash(claims_of([other + FILLER]), claims_of([one + FILLER]))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Delivery takes 3 days.", "Sure! Expect your parcel after three days."),
        ("Steps:\n1. Open Cards.\n2. Tap Freeze.", "Tap Freeze, which is under Cards."),
        ("The conductor may ask for proof of age.", "The conductor can ask for proof of age."),
        ("It takes 3-5 days.", "Allow between 3 and 5 days."),
        (
            "Open the Cards tab, where all of your cards are.",
            "Open the Cards tab. 2. All of your cards are there.",
        ),
        ("24小时内生效。", "您好，系统更新不超过二十四小时。"),
    ],
)
def test_rewordings_do_not(one, other):
    assert not clash(claims_of([one + FILLER]), claims_of([other + FILLER]))


def test_a_terse_figure_is_no_list_number():
    assert clash(claims_of(["Sure. 3. Anything else?"]), claims_of(["Sure. 5. Anything else?"]))


def test_a_settled_group_notices_an_added_sentence():
    settled = claims_of([FILLER] * 20)
    assert clash(claims_of([f"{FILLER} This service is suspended during maintenance work."]), settled)
    assert not clash(claims_of([f"Gladly.{FILLER}"]), settled)


def profile(answer, topic, ids):
    rng, centre = np.random.default_rng(ids[0]), np.random.default_rng(topic).normal(size=64)
    cards = [card_of((centre + rng.normal(size=64)).astype(np.float32), terms_of(str(id))) for id in ids]
    detail = Detail("s", "d", "k", "q", answer)
    return groups.Profile(
        [Record(id, 1, card, detail) for id, card in zip(ids, cards, strict=True)], Frequencies()
    )


@pytest.mark.parametrize(
    ("topic", "ids", "together"),
    [(1, range(11, 30, 2), True), (2, range(11, 30, 2), False), (1, range(40, 50), False)],
    ids=["mixed", "other questions", "one after the other"],
)
def test_two_wordings_merge_only_if_nothing_foretells_which_a_question_gets(topic, ids, together):
    one = profile("Reserve a rack and your bicycle travels free in the rear coach.", 1, range(10, 30, 2))
    other = profile("Nothing is charged for a bicycle, provided that you reserve its rack.", topic, ids)
    [likeness] = one.likeness([other])
    assert groups.belong_together(one, other, likeness, 0.3, True) is together
    assert groups.should_part(one, other, 0.3) is (topic == 2)


@pytest.mark.parametrize("noise", [0.0, 0.002, 0.03])
def test_the_limit_keeps_the_budget_even_where_the_model_is_mistaken(noise):
    """The model cannot express errors that strike regardless of the signs."""
    served = wrong = 0.0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        signs = rng.normal(size=(3000, 2))
        truth = noise + (1 - noise) / (1 + np.exp(3 + 2.5 * signs[:, 0]))
        failed = rng.random(3000) < truth
        risks = fit(signs, failed).risks(signs)
        chosen = risks <= ladder(risks, risks, failed).limit(0.01)
        served, wrong = served + chosen.sum(), wrong + truth[chosen].sum()
    assert wrong <= 0.01 * served if noise < 0.01 else served < 0.01 * 60_000
    assert (served > 0.25 * 60_000) == (noise < 0.01)


def test_few_trials_vouch_for_no_small_budget():
    risks, wrong = np.full(50, 1e-4), np.zeros(50, bool)
    assert ladder(risks, risks, wrong).limit(0.01) == 0 < ladder(risks, risks, wrong).limit(0.05)


def test_two_answers_repeated_word_for_word_stay_apart_unless_the_model_rewords():
    one = profile("Cash withdrawals abroad use the network rate plus our markup.", 1, range(10, 16, 2))
    other = profile("Card payments abroad use the interbank rate of that moment.", 1, range(11, 17, 2))
    [likeness] = one.likeness([other])
    assert not groups.belong_together(one, other, likeness, 0.3, rewords=False)
    assert groups.belong_together(one, other, likeness, 0.3, rewords=True)


@pytest.mark.parametrize(
    ("one", "other", "found"),
    [
        (
            "If it is still blocked, tell us in chat.",
            "If it is still not allowed, tell us in chat.",
            Clash.DETAIL,
        ),
        (
            "If it is still allowed, tell us in chat.",
            "If it is still not allowed, tell us in chat.",
            Clash.FACT,
        ),
        ("We pay it back to your card in 2 days.", "We pay it back to your card in 3 days.", Clash.FACT),
    ],
)
def test_only_many_mixed_questions_overrule_a_reworded_detail_and_none_a_fact(one, other, found):
    assert clash(claims_of([one + FILLER]), claims_of([other + FILLER])) is found
    for size in 5, 24:
        ours = profile(one + FILLER, 1, range(10, 10 + 2 * size, 2))
        theirs = profile(other + FILLER, 1, range(11, 11 + 2 * size, 2))
        pair = ours, theirs, ours.likeness([theirs])[0], 0.3, True
        merged = groups.belong_together(*pair) or groups.same_in_other_words(*pair)
        assert merged is (found is Clash.DETAIL and size > 5)


def test_a_group_that_errs_gets_a_higher_risk_but_no_trial_speaks_for_itself():
    offered, risks = np.repeat([1, 2, 3], 20), np.full(60, 0.02)
    wrong = np.isin(np.arange(60), [0, 1, 2, 20])
    known = Reputations(offered, risks, wrong)
    assert known.adjust(1, 0.01) > known.adjust(2, 0.01) > known.adjust(9, 0.01) > known.adjust(3, 0.01)
    assert known.adjust(9, 0.01) == pytest.approx(0.01)
    assert known.tried[20] == pytest.approx(known.tried[40])


def test_likeness_among_many_is_their_cosine():
    rng, words = np.random.default_rng(0), Frequencies()
    bags = [terms_of(" ".join(map(str, rng.integers(60, size=rng.integers(1, 12))))) for _ in range(65)]
    for bag in bags:
        words.count(bag)
    _, rows = words.unit_rows(bags)
    found, apart = Likeness(words).among([bag.tobytes() for bag in bags]), ~np.eye(65, dtype=bool)
    assert found[apart] == pytest.approx((rows @ rows.T)[apart], abs=1e-5)
