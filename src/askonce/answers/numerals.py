"""Rewrite English and Chinese numerals in digits, so that "three", "三" and "3" are one figure."""

import re
from decimal import Decimal
from fractions import Fraction

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {
    **{word: value for value, word in enumerate(_SMALL.split())},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), 2)},
    **{character: value for value, character in enumerate("零一二三四五六七八九")},
    "〇": 0,
    "两": 2,
}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8}

_DECIMAL = "[0-9]{1,15}(?:[.][0-9]{1,15})?"
_ENGLISH_WORDS = frozenset(word for word in (*_VALUES, *_SCALES) if word.isascii())
_ONES, _SCALE = "|".join(_SMALL.split()[1:10]), "hundred|thousand|million|billion"
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS.split())})(?:[ -](?:{_ONES}))?|{'|'.join(_SMALL.split())})\b"
_ENGLISH = re.compile(
    rf"\b(?:(?:{_BELOW_100}|a|(?<![.,]){_DECIMAL})(?: (?:{_SCALE})\b(?:(?: and)? {_BELOW_100})?){{1,8}}"
    rf"|{_BELOW_100})",
    re.IGNORECASE | re.ASCII,
)
_NOT_LETTERS = bytes(code if chr(code).isascii() and chr(code).isalpha() else 32 for code in range(256))

# A single character such as 一 or 千 is part of many ordinary words, so it counts only before a unit.
_UNITS = "个天日号周月年岁点分秒小元块角毛折次期倍位人件张台部本款份斤克吨米公千度层楼星级成晚"
_DIGITS = "零〇一二两三四五六七八九十"
_RUN = f"(?:[{_DIGITS}百万亿]|千(?![克米瓦卡])){{1,24}}+"
_CHINESE = re.compile(
    rf"(?=[\d{_DIGITS}百千万亿])(?:(?P<part>[百千万])分之(?P<share>{_DECIMAL}|{_RUN}(?:点[{_DIGITS}]{{1,8}})?)"
    rf"|(?<![\d.周期拜])(?:{_DECIMAL}[百千万亿]{{1,3}}(?![克米瓦卡])|(?<=[第双]){_RUN}"
    rf"|{_RUN}(?=[{_UNITS}])|(?!一一)[{_DIGITS}]{_RUN}))"
)
_PARTS = re.compile(rf"{_DECIMAL}|[a-z]+|\S").findall

_HALVES = {
    "hour": "30 minutes",
    "小时": "30 minutes",
    "year": "6 months",
    "年": "6 months",
    "percent": "0.5%",
}
_HALF = re.compile(r"half an? (hour|year|percent)|半(?<![个年]半)(?<![个年] 半)个?(小时|年)")
# "Within a day" gives a figure, and "five cards a day" does not.
_ONE_PERIOD = re.compile(r" (in|within|to|than|takes?|after) an? (?=(?:minute|hour|day|week|month|year)\b)")
_DURATION = re.compile(
    r"(?=\d)(?<![\d.])(?<!\d,)(?:(\d{1,4}) to )?(\d{1,4})[ -]*个?"
    r"(?:(second|minute|hour|week|month)s?\b|(秒|分钟|小时|周|星期|(?<=个)月))"
)
_CHINESE_PERIODS = {
    "秒": "second",
    "分钟": "minute",
    "小时": "hour",
    "周": "week",
    "星期": "week",
    "月": "month",
}
# Each period, and the one in which it is written wherever that gives a whole number.
_CONVERSIONS = {
    "second": (Fraction(1, 60), "minute"),
    "minute": (Fraction(1, 60), "hour"),
    "hour": (Fraction(1, 24), "day"),
    "week": (Fraction(7), "day"),
    "month": (Fraction(1, 12), "year"),
}


def in_digits(text: str) -> str:
    if not text.isascii():
        text = _CHINESE.sub(_chinese, text)
    # Most texts spell out no number, and looking their words up is ten times faster than the pattern.
    words = text.encode(errors="replace").lower().translate(_NOT_LETTERS).decode().split()
    return text if _ENGLISH_WORDS.isdisjoint(words) else _ENGLISH.sub(_english, text)


def with_plain_durations(text: str) -> str:
    """Write equal durations alike in a text that is `in_digits`: "60 seconds" and "within a minute"."""
    text = _HALF.sub(lambda half: f" {_HALVES[half[1] or half[2]]} ", _ONE_PERIOD.sub(r" \1 1 ", text))
    if text.isascii() and not any(period in text for period in _CONVERSIONS):
        return text
    return _DURATION.sub(_converted, text)


def _converted(duration: re.Match[str]) -> str:
    factor, period = _CONVERSIONS[duration[3] or _CHINESE_PERIODS[duration[4]]]
    amounts = [int(amount) * factor for amount in duration.group(1, 2) if amount]
    if any(amount.denominator > 1 for amount in amounts):
        return duration[0]
    return f" {' to '.join(map(str, amounts))} {period} "


def _english(numeral: re.Match[str]) -> str:
    return _written(_value([part for part in _PARTS(numeral[0].lower()) if part not in ("a", "and", "-")]))


def _chinese(numeral: re.Match[str]) -> str:
    if numeral["part"]:
        whole, _, fraction = numeral["share"].partition("点")
        share = _value(_PARTS(whole)) + _value(list(fraction)) / 10 ** len(fraction)
        return f" {_written(share * 100 / _SCALES[numeral['part']])}% "
    parts = _PARTS(numeral[0])
    if len(parts) == 2 and (first := _VALUES.get(parts[0])) and first + 1 == _VALUES.get(parts[1]):
        return f" {first}~{first + 1} "  # 两三天 is two or three days.
    if len(parts) > 2 and parts[-1] in _VALUES and _SCALES.get(parts[-2], 0) > 10:
        # 一万五 is short for 一万五千.
        return f" {_written(_value(parts[:-1]) + _VALUES[parts[-1]] * _SCALES[parts[-2]] // 10)} "
    return f" {_written(_value(parts))} "


def _value(parts: list[str]) -> Decimal:
    """A scale multiplies everything smaller before it, as in "two hundred and five thousand"."""
    amounts: list[Decimal] = []
    current = Decimal(0)
    for part in parts:
        if scale := _SCALES.get(part):
            while amounts and amounts[-1] < scale:
                current += amounts.pop()
            amounts.append((current or 1) * Decimal(scale))
            current = Decimal(0)
        else:
            # Chinese reads years digit by digit, and English adds the ones to the tens.
            shift = 1 if part.isascii() else 10
            current = current * shift + Decimal(_VALUES.get(part, part))
    return sum(amounts, current)


def _written(value: Decimal) -> str:
    return f"{value.normalize():f}"
