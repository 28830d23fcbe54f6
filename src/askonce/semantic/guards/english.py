"""English grammar words, courtesies, and phrases that mean the same."""

import re

from askonce.answers.words import MONTHS, WEEKDAYS, stem
from askonce.semantic.guards.tokens import Kind, Lexicon, Token, lexicon, literally

_GREETINGS = """
    hi, hello, hey, hi there, hello there, hey there, good morning, good afternoon, good evening, thanks,
    thank you, thx, many thanks, thanks a lot, thanks in advance, thanks so much, thank you so much,
    thank you very much, cheers, much appreciated, sorry, sorry to bother you, excuse me, quick question,
    a question, i have a question, i need help, can you help, ok, okay, um"""
_OPENINGS = """
    kindly, i was wondering, i wonder, just wondering, tell me, let me know, give me, show me, help me,
    i want to know, i would like to know, i need to know, do you know, i would like, i want, i need,
    can you, could you, would you, do you"""
_GRAMMAR = """
    a, an, the, about, that, this, these, those, it, its, there, some, any, be, been, being, so, just,
    really, exactly, actually, currently, go about, s, please, pls"""

DAYS = frozenset({*WEEKDAYS, "weekend", "weekday"})

LEXICON: Lexicon = {
    **literally(Kind.GREETING, _GREETINGS),
    **literally(Kind.OPENING, _OPENINGS),
    **lexicon(Kind.FILLER, {"": _GRAMMAR}),
    **lexicon(Kind.PAUSE, {"": "and, but, if, whether, because"}),
    **lexicon(Kind.NEGATION, {"not": "not, no, never, none, neither, nor, non, unable"}),
    **lexicon(
        Kind.VERB,
        {
            "present": "is, are, am, do, does",
            "perfect": "has, have",
            "past": "was, were, did, had",
            "future": "will, would",
            "can": "can, could, may i, is it possible, is it allowed, is there a way, "
            "am i able to, am i allowed to",
            "should": "should, shall, ought",
            "must": "must, do i have to, do i need to, do i need, is it necessary",
        },
    ),
    **lexicon(
        Kind.ASKS,
        {
            "how": "how, what is the way, what is the best way, what are the steps, what do i do, "
            "what should i do",
            "what": "what, which, what about, how about, explain, tell me about",
            "why": "why, how come, what caused, what causes, what is the reason",
            "when": "when, what time, how soon, what day, what date",
            "where": "where",
            "who": "who, whom, whose",
            "how much": "how much, how many",
            "how long": "how long, how fast, how quickly",
            "how often": "how often, how frequently",
        },
    ),
    **lexicon(
        Kind.ROLE,
        {
            "from": "from, out of",
            "to": "to, into, onto, towards, toward",
            "with": "with, using, via, through",
            "by": "by",
            "for": "for",
            "in": "in, during, inside",
            "at": "at, on",
            "of": "of",
            "my": "my, our",
            "your": "your, ur",
        },
    ),
    **lexicon(Kind.PERSON, {"i": "i, me, we, us, myself", "you": "you, u, ya"}),
    **literally(Kind.DATE, ", ".join(["today", "tonight", "tomorrow", "yesterday", *DAYS, *MONTHS.split()])),
    **lexicon(
        Kind.DATE,
        {
            f"{which} {period}": f"{which} {period}"
            for which in ("last", "this", "next")
            for period in ("week", "weekend", "month", "quarter", "year", *WEEKDAYS)
        },
    ),
    **lexicon(
        Kind.WORD,
        {
            "enable": "turn on, switch on",
            "disable": "turn off, switch off",
            "login": "log in, log into, log on, sign in, sign into",
            "logout": "log out, log off, sign out",
            "register": "sign up",
            "setup": "set up",
            "dollar": "$, usd",
            "euro": "€, eur",
            "pound": "£",
            "yuan": "¥",
            "percent": "%, per cent",
        },
    ),
    "without": (Token(Kind.NEGATION, "not"), Token(Kind.WORD, "without")),
    "no longer": (Token(Kind.NEGATION, "not"), Token(Kind.WORD, "anymore")),
}

_LIGHT = """
    want wanna need gotta try know tell wonder help assist assistance way possible able use something someone
    somehow still also now kindly basically damn goddamn bloody fuck freaking"""
LIGHT = frozenset(map(stem, _LIGHT.split()))
"""Words that say little by themselves, so adding or dropping one is a rewording. Replacing one may not be."""

_CONTRACTIONS = {
    "can't": "can not",
    "cannot": "can not",
    "cant": "can not",
    "won't": "will not",
    "wont": "will not",
    "n't": " not",
    "'re": " are",
    "'m": " am",
    "'ve": " have",
    "'ll": " will",
    "'d": " would",
}
_CONTRACTION = re.compile(r"(?:\b(?:can'?t|cannot|won'?t)|n't|(?<=\w)'(?:re|m|ve|ll|d))\b", re.I)
_BARE_NOT = re.compile(r"\b(do|does|did|is|are|was|were|has|have|could|would|should)nt\b", re.I)
_IS = re.compile(r"\b(what|where|when|who|how|why|it|that|there)'?s\b(?<!\bits)", re.I)
_CLOCK = re.compile(r"(?<=\d)(?::00)? ?([ap])\.?m\b", re.I)


def spell_out(text: str) -> str:
    """Write contractions and times of day in one way."""
    if "'" in text or "nt" in text or "cannot" in text.lower() or "NT" in text:
        text = _CONTRACTION.sub(lambda found: _CONTRACTIONS.get(found[0].lower(), found[0]), text)
        text = _BARE_NOT.sub(r"\1 not", text)
    return _IS.sub(r"\1 is", _CLOCK.sub(r"\1m", text))
