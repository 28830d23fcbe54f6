"""Find the statements in an answer that may be about its asker: "your account is overdrawn", "Loan approved."

Their words may all be ordinary ones, so that only the statement as a whole tells that it is personal.
"""

import re

from askonce.answers.claims import claims_of
from askonce.answers.words import MANNERS

_STATE = (
    r"(?:you(?:['’][rv]e| are| were| have| had| owe)"
    r"|(?:your|this|the)(?: \w+){1,3}? (?<!may )(?<!might )"
    r"(?:is|are|was|were|has|have|had|went|got|became))\b"
    r"(?! (?:to|any|\w+ing)\b)"
)
_DEED = r"(?:i|we)(?:['’]ve| have| had)?(?: just| now| already)? \w+[^e ]ed your\b"
_FINDING = r"(?:(?:our|your) (?:records?|system) (?:shows?|indicates?)|(?:i|we) (?:can )?(?:also )?see an?)\b"
# "Please verify that …" claims nothing, whereas "I can verify that …" does.
_SUPPOSED = (
    r"if|once|when|until|unless|whether|in case|ensure|ensuring|make sure"
    r"|(?<!\bi )(?<!\bwe )(?<!can )(?<!could )(?<!did )(?:check|verify)"
)
_ENGLISH = re.compile(
    rf"\b({_SUPPOSED})?(?(1)(?: that)?(?: all)? )((?:{_STATE}|{_DEED}|{_FINDING})[^.,;:!?\n]*)"
)
_HEADLINE = re.compile(
    r"(?:^|[a-z][.!?] )(?!(?:rest|get|stay|be|keep|if|please) )"
    r"((?:(?!the )[a-z]+ ){1,3}[a-z]+[^e ]ed(?: [a-z]+){0,3})(?=[.!])",
    re.MULTILINE,
)
_CHINESE = re.compile(
    r"[您你](?:的[^，。；！？\n]{1,6}?)?(?:已|目前|当前|是|被|有)[^，。；！？\n]*"
    r"|(?<![^。！？\s])\w{0,6}已\w{1,8}(?=[。！])"
)


def statements_in(answer: str) -> list[str]:
    """They are in lower case."""
    text = answer.lower()
    found = [statement for supposed, statement in _ENGLISH.findall(text) if not supposed]
    found += _HEADLINE.findall(text) + ([] if text.isascii() else _CHINESE.findall(text))
    return [statement.strip() for statement in found if _tells_something(statement)]


def _tells_something(statement: str) -> bool:
    """It may be a mere turn of phrase: "you have a few options", unlike "you have no options"."""
    said = claims_of(statement)
    return not said.terms <= MANNERS or any(clause.negated for clause in said.clauses)
