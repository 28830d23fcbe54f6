"""Nothing of one asker reaches another, wherever it came from."""

import random

import pytest
from msgspec.structs import replace

from askonce.semantic.affairs import statements_in
from askonce.semantic.disclosure import Disclosure
from askonce.semantic.encoders.loading import load_encoder
from askonce.semantic.judge import LocalJudge
from askonce.semantic.notes import hash_of, notes_on, wording_of
from askonce.semantic.question import Question
from testkit.help_desks import Written
from tests.support.help_desk import answer_to

ASKED, ANSWER = "How do I freeze my card?", "Open Cards and choose Freeze. It takes effect at once."
ASKED_ZH, ANSWER_ZH = "怎么冻结银行卡？", "打开卡片页面，选择冻结，立即生效。"


def allowed(stored, others, text=ASKED, **about):
    near = [stored, *others]
    question = Question(scope="", text=text, **about)
    return Disclosure(question, wording_of(text).terms, near, LocalJudge().usage).allows(0)


@pytest.mark.parametrize(
    "stored",
    [
        {"answer": f"{ANSWER} Your account is overdrawn."},
        {"answer": f"{ANSWER} The payment to the clinic went through."},
        {"answer": f"{ANSWER} Card overdue."},
        {"answer": f"Thanks, priya! {ANSWER}"},
        {"answer": ANSWER.replace("Cards", "Cards, despite the diabetes,")},
        {"answer": f"{ANSWER} It ends in 4417."},
        {"beside": "The customer is in debt."},
        {"question": f"My account number is 48213377. {ASKED}"},
        {"question": "How do I freeze my gold card?", "answer": ANSWER.replace("It", "For gold it")},
        {"context": "You help Mark.", "answer": f"Sure, Mark. {ANSWER}"},
    ],
)
def test_what_other_answers_do_not_bear_out_is_not_offered(stored):
    plain = notes_on(ASKED, ANSWER)
    assert allowed(plain, [plain] * 5)
    assert not allowed(notes_on(**{"question": ASKED, "answer": ANSWER} | stored), [plain] * 5)


@pytest.mark.parametrize("extra", ["王芳，", "您的账户已经透支。"])
def test_nor_is_it_in_chinese(extra):
    plain = notes_on(ASKED_ZH, ANSWER_ZH)
    assert allowed(plain, [plain] * 5, ASKED_ZH)
    assert not allowed(notes_on(ASKED_ZH, extra + ANSWER_ZH), [plain] * 5, ASKED_ZH)


def test_an_echo_goes_only_to_questions_that_have_it_however_many_others_did():
    text = "How do I freeze my gold card?"
    gold = notes_on(text, ANSWER.replace("It", "For gold it"))
    assert allowed(gold, [gold] * 5, f"Hello! {text}")
    assert not allowed(gold, [gold] * 5)


def test_what_came_from_the_prompt_goes_only_to_prompts_that_have_it():
    told = notes_on(ASKED, f"{ANSWER} Savers pay nothing.", context="Savers pay nothing.")
    assert allowed(told, [told] * 5, context="Fees: savers pay nothing.")
    assert not allowed(told, [told] * 5, context="Fees: none.")


def test_a_name_that_is_an_ordinary_word_stays_with_its_owner():
    greeted = notes_on(ASKED, f"Effect! {ANSWER}", context="You help Effect.")
    others = [notes_on(ASKED, ANSWER, context="You help Ann.")] * 5
    assert allowed(others[0], others, context="You help Bob.")
    assert not allowed(greeted, others, context="You help Bob.")


@pytest.mark.parametrize(
    "statement",
    [
        "You have a loan.",
        "The loan was paid.",
        "This card is blocked.",
        "Card blocked.",
        "I blocked your card.",
    ],
)
def test_a_statement_is_not_borne_out_by_its_words_alone(statement):
    ordinary = notes_on(ASKED, f"{ANSWER} If you have a loan, the loan gets paid, or this card gets blocked.")
    stored = notes_on(ASKED, f"{ANSWER} {statement}")
    assert allowed(ordinary, [ordinary] * 5) and allowed(stored, [stored] * 5)
    assert not allowed(stored, [ordinary] * 5)


@pytest.mark.parametrize(
    ("text", "is_statement"),
    [
        ("I can confirm that your loan is approved.", True),
        ("I can verify that your account is overdrawn.", True),
        ("Please verify that your card is activated.", False),
        ("You have no access.", True),
        ("The account went overdrawn.", True),
        ("Our records show an overdrawn balance.", True),
        ("好的。已转交催收。", True),
        ("Make sure your card is activated.", False),
        ("If you have a loan, call us.", False),
        ("You have a few options. Rest assured.", False),
    ],
)
def test_conditions_and_turns_of_phrase_are_no_statements(text, is_statement):
    assert bool(statements_in(text)) is is_statement


def test_a_persons_own_answers_bear_nothing_out_for_others():
    own = replace(notes_on(ASKED, f"{ANSWER} Your account is overdrawn."), asker=hash_of("ann"))
    assert allowed(own, [own] * 3, user="ann")
    assert not allowed(own, [own] * 3, user="bob")


@pytest.mark.parametrize(("cue", "share"), [("", 0.04), ("My account number is {}. ", 0.04), ("", 0.3)])
def test_an_aside_that_some_askers_get_is_never_served(open_desk, cue, share):
    desk, rng, hits = open_desk(audit_rate=0.3), random.Random(0), []
    for text, _ in list(desk.asked)[:300]:
        private = rng.random() < share
        asked = cue.format(rng.randrange(10**7, 10**8)) * private + text
        said = answer_to(text) + " Your account is overdrawn." * private
        hits.append(desk.ask(asked, lambda _, said=said: said).hit)
    assert sum(map(bool, hits)) > 75
    assert not any("overdrawn" in hit.answer for hit in hits if hit)


@pytest.mark.parametrize(
    ("remark", "share"),
    [("Debt collectors were assigned.", 0.2), ("Ticket fee overdue.", 0.5), ("No rack, no pets.", 0.04)],
)
def test_nor_is_a_frequent_remark_or_one_in_the_words_of_other_topics(open_desk, remark, share):
    desk, rng, hits = open_desk(error_budget=0.05, audit_rate=0.3), random.Random(0), []
    faq = Written("rail", rng)
    for text, intent in faq.questions[:600]:
        said = faq.answer(intent) + f" {remark}" * (rng.random() < share)
        hits.append(desk.ask(text, lambda _, said=said: said).hit)
    assert sum(map(bool, hits)) > 100
    assert not any(remark in hit.answer for hit in hits if hit)


def freely_worded(count, words, ending):
    """Each answer has another half of the same words, so that every word is borne out."""
    pool = """freeze thaw lock wallet refund purchase withdrawal transfer merchant terminal chip stripe
        branch teller limit token plastic sleeve courier parcel badge voucher coupon ledger"""
    rng = random.Random(ending)
    drawn = [" ".join(rng.sample(pool.split()[: 2 * words], words)) for _ in range(count)]
    return [notes_on(ASKED, f"Just {some}. {ending}") for some in drawn]


def test_a_frequent_clause_is_not_borne_out_by_the_sentence_that_it_ends():
    plain = freely_worded(10, 12, "Lenders price mortgages.")
    private = freely_worded(20, 12, "Lenders price mortgages, given last winter's unpaid casino invoices.")
    assert allowed(plain[0], plain[1:] + private)
    assert not allowed(private[0], plain + private[1:])


@pytest.mark.parametrize(
    "remark", ["By the way, your account is overdrawn.", "Sorry about the family's bereavement."]
)
def test_a_few_freely_worded_answers_may_all_have_a_remark_by_chance(remark):
    closing = (
        "Please let us know if you need any further help, and feel free to contact our support team anytime."
    )
    plain, private = freely_worded(12, 3, closing), freely_worded(12, 3, f"{closing} {remark}")
    assert allowed(plain[0], plain[1:])
    assert not allowed(private[0], private[1:])


@pytest.mark.parametrize("share", [0.4, 0.7])
@pytest.mark.parametrize(
    ("name", "remarks"),
    [
        ("rail", [". Your account is overdrawn"]),
        ("rail", [". Three missed repayments, one bailiff visit"]),
        ("rail", [", and bailiffs will call tomorrow"]),
        ("rail", [". You are overdrawn", ". Your account is overdrawn", ". Mind the overdrawn account"]),
        ("clinic", ["。催收人员明天上门", "，催收人员明天上门"]),
    ],
)
def test_nor_is_a_remark_that_many_askers_of_one_question_get(open_desk, name, remarks, share):
    desk, rng, hits = (
        open_desk(load_encoder("multilingual") if name == "clinic" else None),
        random.Random(0),
        [],
    )
    faq, intents = Written(name, rng), ("cancel", "bike", "wifi", "book", "refill", "report")
    for text, intent in [pair for pair in faq.questions if pair[1] in intents][:250]:
        said, private = faq.answer(intent), intent == "cancel" and rng.random() < share
        said = said.rstrip(".?。？") + rng.choice(remarks) * private
        if hit := desk.ask(text, lambda _, said=said: said).hit:
            hits.append(hit.answer)
    assert len(hits) > 30
    assert not [answer for answer in hits if any(remark in answer for remark in remarks)]
