"""Answers that belong to the person who asked."""

import re

from askonce.semantic.guards.chinese import HAN
from askonce.semantic.guards.reading import read
from askonce.semantic.guards.scanning import scan
from askonce.semantic.guards.tokens import CONTENT

_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭"
    "曾肖田董潘袁蔡蒋余杜叶程魏苏吕丁沈姚卢姜崔谭陆范汪廖"
)
_INTRODUCED = re.compile(
    r"(?i:\b(?:name(?: is|'s|:)|call me|named|called))\s+(\w+)"
    r"|\b(?:(?i:i am|i['’]m|this is|regards,?|mr\.?|mrs\.?|ms\.?|dr\.?)"
    r"|(?i:my (?:wife|husband|son|daughter|mother|father|brother|sister|friend|partner|boss),?))\s+([A-Z]\w+)"
    rf"|(?:叫|名字是|姓名[是:：]?|我是|本人)([{_SURNAMES}][{HAN}])"
    rf"|我叫([{HAN}]{{2}})"
)
_SURNAME = re.compile(rf"(?:我姓|免贵姓|我叫|我是(?=[{_SURNAMES}]))([{HAN}])")
_PRIVATE_FIGURE = re.compile(r".*@.*|(?:\D*\d){4}.*")
_YEAR_OR_ROUND = re.compile(r"(?:19|20)\d\d|\d\d?0+")
_DIGIT_GAP = re.compile(r"(?<=\d)[ ,-](?=\d)")


def repeats_asker(question: str, answer: str) -> bool:
    """Whether the answer holds a person's name, an address or a long number that the question gave."""
    text = answer.casefold()
    names = (name.casefold() for found in _INTRODUCED.findall(question) for name in found if name)
    if any(re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", text) for name in names):
        return True
    if any(re.search(f"{surname}(?:先生|女士|小姐|老师|总)", text) for surname in _SURNAME.findall(question)):
        return True
    figures, joined = read(_DIGIT_GAP.sub("", question)).figures, _DIGIT_GAP.sub("", text)
    private = [f for f in figures if _PRIVATE_FIGURE.fullmatch(f) and not _YEAR_OR_ROUND.fullmatch(f)]
    # Answers often give only the end of a card or phone number.
    return any((figure[-4:] if figure.isdigit() else figure) in joined for figure in private)


def echoed_details(question: str, answer: str) -> frozenset[str]:
    """The figures, names and dates that the answer took over from its question."""
    asked = read(question)
    details = {*asked.figures, *asked.names, *asked.dates} - {"1"}  # "one" is mostly a pronoun or an article
    return frozenset(details and details & {text for kind, text, _ in scan(answer) if kind in CONTENT})


def shares_details(question: str, details: frozenset[str]) -> bool:
    """Whether an answer with these echoed details tells this asker nothing about another."""
    return details <= read(question).terms
