from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askonce.semantic.guards.verdict import objection
from testkit.traps import passing, read_rows

HERE = Path(__file__).parent
SHARED = HERE.parents[3] / "shared" / "data" / "traps.jsonl"

LOCKER = [
    "How do I lock my locker?",
    "How can I secure the locker at the gym?",
    "What is the way to lock a gym locker?",
    "I want to secure my locker",
    "How do I close and lock the locker door?",
    "How does the locker door close?",
    "Steps to secure a locker with a padlock",
    "Can I lock the locker with my own padlock?",
]
MOVING = [
    "How do I move photos from the phone to the laptop?",
    "How can I copy photos onto my laptop?",
    "Copy pictures off the phone",
    "How do I transfer my album to a computer?",
    "Move an album to the computer",
    "How to transfer phone photos",
]


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_no_trap_passes_and_most_close_rewordings_do(lang):
    rows = [row for row in read_rows(HERE / "traps.tsv") if row["lang"] == lang]
    assert passing(rows, "trap") == []
    assert len(passing(rows, "rewording")) > len(rows) / 2


def test_traps_hidden_in_grammar_words_mostly_fail():
    rows = read_rows(HERE / "subtle_traps.tsv")
    assert len(passing(rows, "trap")) <= len(rows) / 8


@pytest.mark.skipif(not SHARED.exists(), reason="needs the evaluation data")
@pytest.mark.parametrize("lang", ["en", "zh"])
def test_evaluation_traps(lang):
    rows = [row for row in read_rows(SHARED) if row["lang"] == lang]
    assert passing(rows, "trap") == []
    assert len(passing(rows, "rewording")) >= 30


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("At the gym, how would someone go about keeping a locker secure?", None),
        ("Is there a trick to getting the locker door to lock?", None),
        ("How do I unlock my locker?", "opposite"),
        ("How do I open my locker?", "opposite"),
        ("How do I lock my lokcer?", None),
        ("how do i lock my damn locker", None),
        ("how do i lock mylocker", None),
        ("Hwo do I secure the locker", None),
        ("How do I lock my locker for guests?", "new_content"),
        ("How do I lock my locker remotely?", "new_content"),
        ("I do not want to secure my locker", "negation"),
        ("Why lock the locker?", "question_type"),
        ("How do I lock my bike?", "missing_content"),
        ("At the gym in Lisbon, how would someone secure a locker?", "name"),
        ("Thanks!", "no_content"),
    ],
)
def test_a_varied_group_frees_the_wording_but_not_the_meaning(question, reason):
    assert objection(question, LOCKER) == reason


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("What will you charge me for sending 500 euros overseas?", None),
        ("What will you charge me for sending 600 euros overseas?", "figure"),
        ("What will you charge me for sending 500 dollars overseas?", "figure"),
        ("What will you charge me for sending 500 euros to Peru?", "name"),
        ("What will you charge me for sending 500 euros overseas tomorrow?", "date"),
        ("What will you not charge me for sending 500 euros overseas?", "negation"),
        ("What is the fee for transferring 500 euros locally?", "new_content"),
        ("What is the express fee for transferring 500 euros abroad by phone?", "new_content"),
    ],
)
def test_one_wording_vouches_for_a_thorough_rewording_with_the_same_facts(question, reason):
    assert objection(question, ["What is the fee for transferring 500 euros abroad?"] * 2) == reason


def test_direction_counts_in_a_varied_group():
    assert objection("How do I move photos from the laptop to the phone?", MOVING) == "direction"
    assert objection("How do I move photos to the laptop from the phone?", MOVING) is None


def test_unlisted_greetings_do_not_make_a_group_varied():
    greetings = ["Ahoy!", "Yo buddy.", "Dear team,", "Greetings, friend.", "Howdy.", "Morning folks."]
    familiar = [f"{greeting} How do I lock my locker?" for greeting in greetings]
    assert objection("Lock my locker remotely overnight: how?", familiar) == "new_content"
    assert objection("How can I lock the locker?", familiar) is None


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_unlisted_greetings_do_not_make_a_look_alike_a_rewording(lang):
    forms = {
        "en": ["{}", "Dear team, {}", "{} Best wishes.", "Howdy! {} Stay safe.", "yo {}"],
        "zh": ["{}", "客服小姐姐，{}", "{}，祝好。", "早上好！{}，盼回复。"],
    }[lang]
    rows = [row for row in read_rows(HERE / "traps.tsv") if row["lang"] == lang]
    pairs = [
        (a.format(row["trap"]), b.format(row["question"])) for row in rows for a, b in permutations(forms, 2)
    ]
    assert [(trap, known) for trap, known in pairs if objection(trap, [known]) is None] == []


def test_one_answer_for_many_figures_does_not_extend_to_another():
    forms = ["Is {} prime?", "Is {} a prime number?", "Check if {} is prime", "Is the number {} indivisible?"]
    familiar = [form.format(number) for number in (7, 11, 13) for form in forms]
    assert objection("Is 9 prime?", familiar) == "figure"
    assert objection("Is eleven prime?", familiar) is None


@pytest.mark.parametrize(
    ("known", "trap"),
    [
        ("Wie kann ich die Karte sperren?", "Wie kann ich die Karte entsperren?"),
        ("Puis-je payer par carte ?", "Puis-je ne pas payer par carte ?"),
        ("Как включить уведомления?", "Как выключить уведомления?"),
        ("パスワードを変更できます", "パスワードを変更できません"),
    ],
)
def test_other_languages_err_towards_a_miss(known, trap):
    assert objection(trap, [known]) is not None
    assert objection(f"{known} ", [known]) is None


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text('ab I1.-,"$(万三点不了没吗的\x00') | st.text())
def test_any_text_agrees_with_itself(text):
    assert objection(text, [text]) in (None, "no_content")
    objection(text + "\ud800", LOCKER)


@pytest.mark.parametrize(
    ("known", "asked", "reason"),
    [
        ("What happens if I miss the train?", "What happens when I miss the train?", None),
        ("Why do I pay the deposit?", "When do I pay the deposit?", "question_type"),
        ("A command to list files", "A command for listing files", None),
        ("The fan rattles, what is wrong?", "The fan rattles, what is wrong with it?", None),
        ("How do I pay a card?", "How do I pay with a card?", "direction"),
    ],
)
def test_grammar_words_count_only_where_they_change_the_meaning(known, asked, reason):
    assert objection(asked, [known]) == reason


@pytest.mark.parametrize("unit", ["周五", "个星期五", "周末", "个礼拜", "个月", "季度"])
def test_this_next_and_last_keep_dates_apart_even_if_those_words_are_idle_elsewhere(unit):
    questions = [f"{relative}{unit}食堂开门吗？" for relative in ("这", "下", "上", "下下")]
    for asked, known in permutations(questions, 2):
        assert objection(asked, [known], is_idle={"上", "下"}.__contains__), (asked, known)


def test_two_spellings_of_a_relative_date_are_one():
    assert objection("本周五食堂开门吗？", ["这个星期五食堂开门吗？"]) is None


def test_an_idle_word_may_not_take_the_place_of_its_opposite():
    asked, known = "How do I turn the volume up?", "How do I turn the volume down?"
    assert objection(asked, [known], is_idle={"up", "down"}.__contains__) == "opposite"
