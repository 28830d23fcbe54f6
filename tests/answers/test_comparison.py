import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.answers.claims import claims_of
from askonce.answers.comparison import Agreement, Conflict, compare, conflict

ADVICE = (
    " Open the app, go to your account page and follow the steps that are shown there. If anything is"
    " unclear, don't hesitate to ask: our support team answers questions about every product."
)
CONTRADICTIONS = [
    ("Yes, you can get a refund", "No, you cannot", Conflict.YES_NO),
    ("Good question. Yes, that is the rule.", "Thanks for asking! No, that is wrong.", Conflict.YES_NO),
    ("**Yes**, pets are welcome.", "**No** - leave them at home.", Conflict.YES_NO),
    ("可以，七天内退款。", "不可以，售出概不退换。", Conflict.YES_NO),
    ("Delivery takes 3 days.", "Delivery takes 5 days.", Conflict.FIGURE),
    ("Delivery takes three days.", "Expect it after five days.", Conflict.FIGURE),
    ("Delivery takes one day.", "Expect it after two days.", Conflict.FIGURE),
    ("Delivery takes 3 working days.", "Expect it after three weeks.", Conflict.FIGURE),
    ("It costs $5.", "You pay €5.", Conflict.FIGURE),
    ("Pay 3 euros within 5 days.", "Within 3 days, pay 5 euros.", Conflict.FIGURE),
    ("The result is -4.", "The result is 4.", Conflict.FIGURE),
    ("The result is 1.5.", "The result is 15.", Conflict.FIGURE),
    ("The score was 2 to 3.", "The score was 3 to 2.", Conflict.FIGURE),
    ("We close at 9 am.", "We close at 9 pm.", Conflict.FIGURE),
    ("晚上12点关门。", "中午12点关门。", Conflict.FIGURE),
    ("晚上9点关门，次日10点开门。", "晚上9点关门，次日22点开门。", Conflict.FIGURE),
    ("Mail billing@example.org.", "Send it to legal@example.org.", Conflict.FIGURE),
    ("三个工作日内到账。", "五个工作日内到账。", Conflict.FIGURE),
    ("手续费是百分之三。", "我们收取5%。", Conflict.FIGURE),
    ("The shop opens on Monday.", "Come on Friday.", Conflict.DATE),
    ("周一营业。", "请星期五来。", Conflict.DATE),
    ("Please write to Marta.", "Please write to Owen.", Conflict.NAME),
    ("这项业务的负责人是张伟。", "这项业务的负责人是李娜。", Conflict.NAME),
    ("This plan includes roaming.", "This plan does not include roaming.", Conflict.NEGATION),
    ("You can cancel the order.", "You can’t cancel the order.", Conflict.NEGATION),
    ("这张卡可以在境外使用。", "这张卡不可以在境外使用。", Conflict.NEGATION),
    ("Roaming is enabled on your plan.", "Roaming is disabled on your plan.", Conflict.OPPOSITE),
    ("The item is available.", "The item is unavailable.", Conflict.OPPOSITE),
    ("您的转账已经成功。", "您的转账已经失败。", Conflict.OPPOSITE),
    ("Write i == j to test that.", "Write i != j to test that.", Conflict.SYMBOL),
    ("The colour of that model is red.", "The colour of that model is blue.", Conflict.WORD),
    ("Lyon lies north of Nice.", "Nice lies north of Lyon.", Conflict.WORD),
]


@pytest.mark.parametrize("rest", ["", ADVICE], ids=["alone", "in a longer answer"])
@pytest.mark.parametrize(("one", "other", "kind"), CONTRADICTIONS)
def test_answers_that_differ_in_one_point_conflict(one, other, kind, rest):
    one, other = f"{one}\n{rest}", f"{other}\n{rest}"
    assert conflict(claims_of(one), claims_of(other)) is kind
    assert conflict(claims_of(other), claims_of(one)) is kind
    assert compare(one, other) is (Agreement.DOUBTFUL if kind is Conflict.WORD else Agreement.DIFFERENT)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Delivery takes 3 days.", "Sure! Expect the delivery after three days."),
        ("It costs $1,200.00.", "The price is twelve hundred dollars."),
        ("Steps:\n1. Open Cards.\n2. Tap Freeze.", "Tap Freeze in the Cards tab that you open."),
        ("The conductor may ask for proof of age.", "The conductor can ask for proof of age."),
        ("It takes 3-5 days.", "It takes between 3 and 5 days."),
        ("We close at 5 pm.", "We close at 17:00."),
        ("The link is valid for 24 hours.", "For one day, the link stays valid."),
        ("24小时内生效。", "您好，二十四小时内就会生效。"),
        ("日利率是万分之五。", "日利率为0.05%。"),
    ],
)
def test_rewordings(one, other):
    assert compare(one, other) is compare(other, one) is Agreement.REWORDED


def test_the_layout_of_a_long_answer_is_style():
    one = """I'm here to help! To return a bicycle, follow these steps:

### Before You Start
1. **Find Your Receipt**: it is in the "Order History" section of {{Shop Website}}.
2. Pack The Frame: use the original box, if you don't mind keeping it.
3. Book a collection with one of our couriers. They are available 24/7.

Don't hesitate to ask in our Live Chat."""
    other = """No problem. Returning Made Easy

Step 1: Look for the receipt under "My Purchases".
Step 2: Put the bicycle in its box.
Step 3: Arrange Pickup: a courier collects it.
Step 4: Follow the van on Google Maps.
Step 5: Wait for our confirmation."""
    assert conflict(claims_of(one), claims_of(other)) is None
    assert claims_of(one).figures == claims_of(other).figures == set()
    assert compare(f"{one} You have 30 days.", f"{other} Act within two weeks.") is Agreement.DIFFERENT


@pytest.mark.parametrize(
    ("one", "other", "agreement"),
    [
        ("The fee is 5 euros.", "the fee is  5 euros.\n", Agreement.SAME),
        ("Delivery takes 3 days.", "Delivery takes 3 to 5 days.", Agreement.DOUBTFUL),
        ("Delivery is quick.", "Delivery is quick. It costs 4 pounds.", Agreement.DOUBTFUL),
        (ADVICE, f"{ADVICE} This service is suspended during maintenance work.", Agreement.DOUBTFUL),
        ("Roaming is not enabled.", "Roaming is disabled.", Agreement.DOUBTFUL),
        ("You can get a refund.", "Unfortunately, we do not offer refunds.", Agreement.DIFFERENT),
        ("Sure. 3. Anything else?", "Sure. 5. Anything else?", Agreement.DIFFERENT),
        ("1", "2", Agreement.DIFFERENT),
        ("Paris", "London", Agreement.DIFFERENT),
        ("Yes", "No", Agreement.DIFFERENT),
        ('{"refund": true}', '{"refund": false}', Agreement.DIFFERENT),
        ("Open Settings and tap Reset.", "I cannot help with that.", Agreement.DIFFERENT),
    ],
)
def test_what_is_no_plain_rewording(one, other, agreement):
    assert compare(one, other) is compare(other, one) is agreement


def test_shared_courtesies_do_not_make_a_rewording():
    frame = (
        "I understand your concern, and I am happy to help. {} Rest assured that our customer support team"
        " will guide you through the process. If you have further questions, feel free to let me know."
    )
    lost = frame.format("Report the lost parcel to the courier, who searches the depot for the parcel.")
    assert (
        compare(lost, frame.format("Choose a longer password, and keep passwords secret."))
        is Agreement.DOUBTFUL
    )
    assert (
        compare(lost, "Tell the courier that the parcel is lost, so the depot is searched.")
        is Agreement.REWORDED
    )


def test_an_answer_that_covers_both_cases_contradicts_neither():
    one = f"Transfers are free. Transfers abroad are not free.{ADVICE}"
    assert (
        conflict(
            claims_of(one), claims_of(f"Transfers made abroad are not free, but transfers are free.{ADVICE}")
        )
        is None
    )


TEXTS = st.lists(st.sampled_from([*'1.-,:\n"$%万三点不是a ', "one ", "hundred ", "not ", "Ann ", "pm"])).map(
    "".join
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXTS | st.text(), TEXTS)
def test_any_texts_can_be_compared_and_none_contradicts_itself(one, other):
    claims = claims_of(one + "\ud800")
    assert conflict(claims, claims) is None
    assert claims.facts <= claims.terms
    assert compare(one, other) is compare(other, one)


def test_it_needs_nothing_from_the_semantic_extra():
    script = "import sys, askonce.answers.comparison; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"numpy", "rjieba", "onnxruntime"}.isdisjoint(loaded.stdout.split())


@pytest.mark.parametrize(
    "wordings",
    [
        ("It arrives within a minute.", "Allow 60 seconds.", "一分钟内到账。", "60秒内到账。"),
        ("It takes 24 to 48 hours.", "Allow 1-2 days."),
        ("Wait two weeks.", "Wait 14 days.", "请等两个星期。"),
        ("Half the time, it takes half an hour.", "It takes thirty minutes.", "需要半小时。"),
        ("We charge half a percent.", "We charge 0.5%."),
        ("The limit is a thousand pounds.", "The limit is £1,000."),
        ("下午2点到5点开放。", "14:00到17:00开放。", "下午两点至下午五点开放。"),
        ("请在晚上九点到十二点之间还款。", "请在21点到24点之间还款。", "请在晚9点到零点之间还款。"),
        ("别急，60秒内到账。", "别急，一分钟内到账。"),
        ("晚10点关门。", "晚上十点关门。", "22:00关门。", "We close at 10 pm."),
        ("早8点开门。", "8:00开门。"),
    ],
)
def test_equal_amounts_are_the_same_figures(wordings):
    [figures] = {claims_of(wording).figures for wording in wordings}
    assert figures


@pytest.mark.parametrize(
    ("answer", "names"),
    [("Sure, Will.", {"will"}), ("An! Open it.", {"an"}), ("Will it fit? So, yes.", set())],
)
def test_a_name_may_be_spelt_like_a_grammar_word(answer, names):
    assert claims_of(answer).names == names


@pytest.mark.parametrize(
    ("plain", "same", "why"),
    [
        ("How to close it?", "Where to close it?", "Why close it?"),
        ("邮箱怎么扩容？", "邮箱如何扩容？", "邮箱为什么扩容？"),
        ("有什么产品？", "有哪些产品？", "为啥有产品？"),
    ],
)
def test_question_words_but_why_are_grammar_in_both_languages(plain, same, why):
    assert claims_of(plain).terms == claims_of(same).terms < claims_of(why).terms
