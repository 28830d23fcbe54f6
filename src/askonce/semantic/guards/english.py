"""English grammar words, and everyday words that mean the same."""

import re
from functools import lru_cache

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

_WEEKDAYS = "monday, tuesday, wednesday, thursday, friday, saturday, sunday"

DAYS = frozenset({*_WEEKDAYS.split(", "), "weekend", "weekday"})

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
            "how": "how, what is the way, what is the best way, what are the steps, what do i do",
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
            "your": "your",
        },
    ),
    **lexicon(Kind.PERSON, {"i": "i, me, we, us, myself", "you": "you"}),
    **literally(
        Kind.DATE,
        f"""today, tonight, tomorrow, yesterday, weekend, weekday, {_WEEKDAYS}, january, february, march,
        april, may, june, july, august, september, october, november, december""",
    ),
    **lexicon(
        Kind.DATE,
        {
            f"{which} {period}": f"{which} {period}"
            for which in ("last", "this", "next")
            for period in ("week", "weekend", "month", "quarter", "year", *_WEEKDAYS.split(", "))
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
            "percent": "%, per cent",
        },
    ),
    "without": (Token(Kind.NEGATION, "not"), Token(Kind.WORD, "without")),
    "no longer": (Token(Kind.NEGATION, "not"), Token(Kind.WORD, "anymore")),
}

_SAME = {
    "buy": "bought purchase",
    "change": "modify alter edit",
    "cost": "price",
    "fix": "repair resolve solve",
    "recommend": "suggest",
    "maximum": "max",
    "minimum": "min",
    "photo": "picture",
    "start": "begin began",
    "choose": "chose chosen select",
    "child": "children kid",
    "get": "got gotten",
    "big": "large",
    "write": "wrote written draft compose",
    "exchange": "swap",
    "increase": "raise",
    "pay": "paid",
    "send": "sent",
    "make": "made",
    "take": "took taken",
    "lose": "lost",
    "find": "found",
    "forget": "forgot forgotten",
    "steal": "stole stolen",
    "freeze": "froze frozen",
    "break": "broke broken",
    "withdraw": "withdrew withdrawn",
    "come": "came",
    "go": "went gone goes going",
    "see": "saw seen",
    "sell": "sold",
    "use": "used",
}

OPPOSITES = """
    enable/disable open/close start/stop add/remove add/delete buy/sell send/receive before/after
    increase/decrease increase/reduce increase/lower maximum/minimum more/less most/least high/low
    higher/lower highest/lowest early/late earliest/latest first/last accept/reject accept/decline
    approve/reject allow/block show/hide deposit/withdraw login/logout upgrade/downgrade upload/download
    import/export include/exclude incoming/outgoing above/below over/under domestic/international
    internal/external public/private credit/debit lend/borrow join/leave arrive/depart pause/resume
    encrypt/decrypt"""
REVERSING_PREFIXES = ("un", "de", "dis", "in", "im", "ir", "il", "non", "anti")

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
_CLOCK = re.compile(r"(?<=\d) ?([ap])\.?m\b", re.I)
_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")


def spell_out(text: str) -> str:
    text = _CONTRACTION.sub(lambda found: _CONTRACTIONS.get(found[0].lower(), found[0]), text)
    return _IS.sub(r"\1 is", _BARE_NOT.sub(r"\1 not", _CLOCK.sub(r"\1m", text)))


def _uninflected(word: str) -> str:
    """Only inflection goes: a full stemmer would join "internal" with "international"."""
    if len(word) > 3:
        word = re.sub(r"(?<=..)ie[sd]$", "y", word)
        word = re.sub(r"(?<![sui])s$", "", word)
    bare = re.sub(r"(?:(?<!e)ed|ing)$", "", word)
    if bare != word and len(bare) > 2 and re.search("[aeiouy]", bare):
        word = bare + "e" if _SHORT_SYLLABLE.fullmatch(bare) else re.sub(r"([^aeioulsfz])\1$", r"\1", bare)
    if len(word) > 3 and not _SHORT_SYLLABLE.fullmatch(word[:-1]):
        word = word.removesuffix("e")
    return re.sub(r"(?<=....)ll$", "l", word)


_CANONICAL = {
    _uninflected(word): _uninflected(same) for same, words in _SAME.items() for word in words.split()
}


@lru_cache(maxsize=32_768)
def stem(word: str) -> str:
    bare = _uninflected(word)
    return _CANONICAL.get(bare, bare)
