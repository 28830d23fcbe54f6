"""Read what an answer asserts: its figures, names and dates, its yes or no, and its clauses.

Layout is style: list numbers are dropped, and capitals in headings, labels and placeholders make no names.
"""

import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from askonce.answers.memo import memoized
from askonce.answers.numerals import in_digits, with_plain_durations
from askonce.answers.words import (
    CHINESE_OPPOSITES,
    CHINESE_WEEKDAYS,
    HAN,
    MONTHS,
    SURNAMES,
    UNITS,
    WEEKDAYS,
    stem,
    unit_at,
)


class Clause(NamedTuple):
    order: tuple[str, ...]
    """The terms as they follow each other."""
    terms: frozenset[str]
    negated: bool
    denied: str
    """In a negated clause, the term that the negation bears on."""
    asserted: bool
    """False for a condition or a question, which claims nothing."""
    sentence: int
    """The same for the clauses of one sentence."""


@dataclass(frozen=True, slots=True, eq=False)
class Claims:
    terms: frozenset[str]
    """Everything that the answer mentions: stems, Chinese characters, figures and operators."""
    figures: frozenset[str]
    """Numbers in digits, identifiers and addresses."""
    measures: frozenset[tuple[str, str]]
    """Each figure that has a known unit, with that unit."""
    names: frozenset[str]
    dates: frozenset[str]
    verdict: bool | None
    """The first plain yes or no."""
    clauses: tuple[Clause, ...]

    @property
    def facts(self) -> frozenset[str]:
        """The figures, names and dates. Each is also one of the `terms`."""
        return self.figures | self.names | self.dates


class _Role(IntEnum):
    CONTENT = auto()
    CAPITALISED = auto()
    GRAMMAR = auto()
    FIGURE = auto()
    DATE = auto()
    NEGATION = auto()
    CONDITION = auto()
    CLAUSE_END = auto()
    SENTENCE_END = auto()
    QUESTION_END = auto()


_GRAMMAR = """
    a an the this that these those it its there here some any each such i me my we us our you your yours he
    she him his her they them their is are am was were be been being do does did has have had can could may
    might will would shall should of to in on at by for from with as into about or so then than also just
    please very really what which who how where s t d m ll re ve yes sure okay ok hi hello thanks thank
    的 了 是 在 有 和 与 或 就 都 也 还 再 把 被 让 给 为
    我 你 您 他 她 它 们 这 那 个 请 好 吧 啊 呀 哦 可 以 能 会 要
    怎么 怎样 如何 咋 什么 啥 哪些 哪个 哪里 哪儿 哪 谁"""
_CHINESE_DATES = "今天 明天 后天 昨天 今年 明年 去年 周末"
_ROLES = {
    word: role
    for role, words in {
        _Role.GRAMMAR: _GRAMMAR,
        # These mean "why", which is content in English too. Unlisted, they would be read as "for what".
        _Role.CONTENT: "为什么 为啥",
        _Role.NEGATION: "not no never none neither nor non nothing cannot unable without 不 没 未 无 非 勿",
        _Role.CONDITION: "if unless whether when whenever 如果 若 是否",
        _Role.CLAUSE_END: ", ; ( ) — and but while because however although 、 但",
        _Role.SENTENCE_END: ". ! : 。",
        _Role.QUESTION_END: "? 吗",
        _Role.DATE: f"today tomorrow yesterday {' '.join(WEEKDAYS)} {_CHINESE_DATES}",
    }.items()
    for word in words.split()
} | {"\n": _Role.SENTENCE_END}
_MONTHS = frozenset(MONTHS.title().split())

# Phrases that only sound like a denial or a figure.
_IDIOM = re.compile(
    r"(?:n't|not?|never) (?:hesitate|worry|worries|fret|panic|problem|matter|only|forget|need to worry)\b"
    r"|24/7"
)
_CHINESE_IDIOM = re.compile(
    "不客气|不要紧|没问题|没关系|不好意思|不[用必要]担心|不[过仅但同断错少管]|非常|无论|无线|未来|有没有"
)
_LIST_NUMBER = re.compile(r"\n[ \t>*#]*(?:[Ss]tep )?\(?\d\d?(?:[.):](?=[ \t*])|、)|[Ss]tep \d\b|第.步")
_INLINE_LIST_NUMBER = re.compile(r"(?<=[.!?:。;]) ?\(?\d(?:[.)] |、)")
_TERSE = 120
"""In an answer this short, "3. Anything else?" gives a figure rather than the third item of a list."""
_STYLED = re.compile(
    r"""\{\{[^}\n]{0,80}\}\}|\[[^]\n]{0,80}\]|"[^"\n]{0,80}"|“[^”\n]{0,80}”"""
    r"|\n(?:#[^\n]*|[ \t*-]*(?:[A-Z][^\s:.!?]*+(?: (?:[a-z]{1,4} |& )*+)?){1,8}+(?::|(?=\n.|\n\n)))"
)
_RANGE = re.compile(r"(?<![\d./-])(\d{1,3}) ?[-–~] ?(?=\d{1,3}(?![\d/-]))")
_PM = re.compile(r"(\d\d?)(:\d\d)? ?[pP]\.?[mM]\b")
_HOUR = re.compile(r"(?<![\d.:])\d\d?(?=:\d\d| *[点时])")
# Chinese names the time of day once, and it holds for the later hours too: "下午2点到5点".
_AFTERNOON = re.compile(
    rf"(下午|[晚夜][上间里]?) *(?=({_HOUR.pattern}))((?:(?![上中]午)[^。;!?\n早晨次明])*)"
)
_MIDNIGHT = re.compile(r"(?<![\d.:])0(?= *点(?! *\d))")
_CHINESE_WORDS = "|".join(
    [
        *CHINESE_WEEKDAYS,
        *re.split(r"[\s/]+", CHINESE_OPPOSITES.strip()),
        *(word for word in (*_ROLES, *UNITS) if len(word) > 1 and not word.isascii() and word.isalpha()),
    ]
)
_TOKEN = (
    r"[A-Za-z]++(?![\w@]|\.\w\w|(?<=n)'t)|[A-Za-z]+n't|(?<![\w)])-(?=\d)[\d.,]*\d|\d++(?:[.,:/-]\d+)*"
    r"|[A-Za-z]\w*+(?:[.@]\w\w++)*|[.,;:?!()\n]|[=<>]=*|[+^&|%$]+|(?<= )[*/]+(?= )"
)
_ascii_tokens = re.compile(rf"!=+|{_TOKEN}", re.ASCII).findall
_tokens = re.compile(
    rf"!=+|°[CF]|{_CHINESE_WORDS}|[{HAN}]|(?=[A-Za-z]*[^\W\dA-Za-z_{HAN}])[^\W\d_{HAN}]+|(?a:{_TOKEN})"
    r"|[—、。€£¥≠≤≥×÷±✓✗✅❌]"
).findall
_CHINESE_NAME = re.compile(
    rf"(?:[人员理师]是|联系|找|名叫)([{SURNAMES}][{HAN}])|([{SURNAMES}])(?:先生|女士|经理|医生|老师)"
)
# These are grammar words, unless they are capitalised inside a sentence or stand as an address.
_LIKE_NAMES = frozenset({"Will", "May", "An", "He", "Do", "So"})
_NAME_LIKE_GRAMMAR = re.compile(rf"[a-z,] ({'|'.join(sorted(_LIKE_NAMES))})\b|\b(Will|May|An)[,!]")
_VERDICT = re.compile(
    r"[\n.!?。:,][\W_]{0,4}(?:((?i:yes|true|correct)|是的|对的|(?:当然)?可以的?|能|会|支持)"
    r"|(?i:no|false|incorrect)|不(?:是|对|可以|行|能|会|支持)的?)\**(?:[,.!:;—–。\n]| -|$)"
)
_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?")


def claims_of(answer: str) -> Claims:
    text = _without_layout(answer)
    as_written, text = text, with_plain_durations(in_digits(text))
    tokens = _ascii_tokens(text) if text.isascii() else _tokens(text)
    if "pm" in tokens or "PM" in tokens or "p.m" in text or not text.isascii():
        text = _on_the_24_hour_clock(text)
        tokens = _tokens(text)

    order: list[str] = []
    clauses: list[Clause] = []
    places: list[int] = []
    names, dates = set(), set()
    start, sentence, negation, negated, asserted, opening = 0, 0, 0, False, True, True
    for role, term in map(_role_of, [*tokens, "."]):
        if role is _CONTENT:
            order.append(term)
        elif role is _GRAMMAR_WORD:
            pass
        elif role >= _Role.CLAUSE_END:
            if start < len(order):
                terms = tuple(order[start:])
                asserted = asserted and role is not _Role.QUESTION_END
                denied = order[min(negation, len(order) - 1)] if negated else ""
                clauses.append(Clause(terms, frozenset(terms), negated, denied, asserted, sentence))
            start, negated, asserted, opening = len(order), False, True, role is not _Role.CLAUSE_END
            sentence += opening
            continue
        elif role is _Role.NEGATION:
            negated, negation = not negated, len(order)
        elif role is _Role.CONDITION:
            asserted = False
        else:
            if role is _Role.FIGURE:
                places.append(len(order))
            elif role is _Role.DATE:
                if opening and term == "may":
                    continue
                dates.add(term)
            elif not opening:
                names.add(term)
            order.append(term)
        opening = False

    measures = frozenset((order[place], unit) for place in places if (unit := unit_at(order, place)))
    figures = {order[place] for place in places}
    # Spelt out and without a unit, these are mostly turns of phrase: "one of them", "in two steps".
    for small in figures.intersection("12").difference(figure for figure, _ in measures):
        if not re.search(rf"{small}(?<![\w.,]{small})(?![.,]?\d)", as_written, re.ASCII):
            figures.discard(small)
    if not text.isascii():
        names.update(full or surname for full, surname in _CHINESE_NAME.findall(text))
    if not _LIKE_NAMES.isdisjoint(tokens):
        names.update((inner or address).lower() for inner, address in _NAME_LIKE_GRAMMAR.findall(text))
    verdict = _VERDICT.search(text)
    return Claims(
        terms=frozenset(order).union(names),
        figures=frozenset(figures),
        measures=measures,
        names=frozenset(names),
        dates=frozenset(dates),
        verdict=verdict[1] is not None if verdict else None,
        clauses=tuple(clauses),
    )


# Looking a member up on its enum costs more than the rest of the loop's step.
_CONTENT, _GRAMMAR_WORD = _Role.CONTENT, _Role.GRAMMAR


def _without_layout(answer: str) -> str:
    text = f"\n{answer}"
    if not text.isascii():
        text = _CHINESE_IDIOM.sub(" ", unicodedata.normalize("NFKC", text).replace("’", "'"))
    text = _LIST_NUMBER.sub("\n", text) if len(_LIST_NUMBER.findall(text)) > (len(text) <= _TERSE) else text
    if "2" in text and (len(text) > _TERSE or len(_INLINE_LIST_NUMBER.findall(text)) > 1):
        text = _INLINE_LIST_NUMBER.sub(" ", text)
    text = _STYLED.sub(lambda styled: styled[0].lower(), text)
    return _RANGE.sub(r"\1 to ", _IDIOM.sub(" ", text.replace("No ", "no ")))


def _on_the_24_hour_clock(text: str) -> str:
    text = _PM.sub(lambda time: f" {int(time[1]) % 12 + 12}{time[2] or ''} ", text)
    return _MIDNIGHT.sub("24", _AFTERNOON.sub(_after_noon, text))


def _after_noon(times: re.Match[str]) -> str:
    # Twelve is noon if the afternoon starts with it, and otherwise midnight.
    hours = range(1, 12) if times.group(1, 2) == ("下午", "12") else range(int(times[2]), 13)
    return " " + _HOUR.sub(lambda hour: str(int(hour[0]) + 12 * (int(hour[0]) in hours)), times[3])


def _role_of(token: str) -> tuple[_Role, str]:
    # Only plain words are remembered, so that no one's number or address stays in memory.
    return _role_of_word(token) if token.isalpha() or len(token) == 1 else _role_of_other(token)


@memoized(32_768)
def _role_of_word(token: str) -> tuple[_Role, str]:
    word = token.casefold()
    if token in _MONTHS:
        return _Role.DATE, word
    if token.isdigit():
        return _Role.FIGURE, token
    if token in CHINESE_WEEKDAYS:
        return _Role.DATE, CHINESE_WEEKDAYS[token]
    if word in _ROLES and not (len(token) > 1 and token.isupper() and _ROLES[word] is _Role.GRAMMAR):
        return _ROLES[word], word
    term = stem(word)
    if term in WEEKDAYS:
        return _Role.DATE, term
    return _Role.CAPITALISED if token[0].isupper() else _Role.CONTENT, term


def _role_of_other(token: str) -> tuple[_Role, str]:
    if token.endswith("n't"):
        return _Role.NEGATION, ""
    if _NUMBER.fullmatch(number := token.removesuffix(":00")):
        number = number.replace(",", "")
        return _Role.FIGURE, number.rstrip("0").rstrip(".") if "." in number else number
    return _Role.FIGURE if any(map(str.isalnum, token)) and token[0] != "°" else _Role.CONTENT, token.lower()
