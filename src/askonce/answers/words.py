"""Facts about words that the comparer and the guards share: stems, synonyms, opposites and units."""

import re
from collections import defaultdict
from collections.abc import Sequence

from askonce.answers.memo import memoized

HAN = "\u3400-\u9fff"
"""The range of Chinese characters, for use in a pattern."""
SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭"
    "曾肖田董潘袁蔡蒋余杜叶程魏苏吕丁沈姚卢姜崔谭陆范汪廖"
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = "january february march april may june july august september october november december"
CHINESE_WEEKDAYS = {
    prefix + day: f"周{number}"
    for prefix in ("周", "星期", "礼拜")
    for day, number in zip("一二三四五六日天", "12345677", strict=True)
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

_OPPOSITES = """
    enable/disable open/close start/stop add/remove add/delete buy/sell send/receive before/after
    increase/decrease increase/reduce increase/lower maximum/minimum more/less most/least high/low
    higher/lower highest/lowest early/late earliest/latest first/last accept/reject accept/decline
    approve/reject allow/block show/hide deposit/withdraw login/logout upgrade/downgrade upload/download
    import/export include/exclude incoming/outgoing above/below over/under domestic/international
    internal/external public/private credit/debit lend/borrow join/leave arrive/depart pause/resume
    encrypt/decrypt
    valid/expired success/failure succeed/fail approve/deny allow/forbid allow/prohibit required/optional
    mandatory/optional true/false cheap/expensive fast/slow rise/fall
    ascending/descending leading/trailing big/small long/short hot/cold left/right old/new up/down"""
CHINESE_OPPOSITES = """
    开通/关闭 打开/关闭 绑定/解绑 冻结/解冻 锁定/解锁 加密/解密 增加/减少 提高/降低 调高/调低
    添加/删除 买入/卖出 转入/转出 导入/导出 存款/取款 充值/提现 上传/下载 升级/降级 登录/退出
    注册/注销 安装/卸载 开始/结束 同意/拒绝 显示/隐藏 最高/最低 最多/最少 最早/最晚 最大/最小
    之前/之后 提前/延期 国内/国外 境内/境外 收款/付款 订阅/退订 成功/失败 免费/收费 允许/禁止"""
_REVERSING_PREFIXES = ("un", "de", "dis", "in", "im", "ir", "il", "non", "anti")
_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")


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


@memoized(32_768)
def stem(word: str) -> str:
    bare = _uninflected(word)
    return _CANONICAL.get(bare, bare)


_LISTED: defaultdict[str, set[str]] = defaultdict(set)
for _pair in f"{_OPPOSITES} {CHINESE_OPPOSITES}".split():
    _one, _other = map(stem, _pair.split("/"))
    _LISTED[_one].add(_other)
    _LISTED[_other].add(_one)


@memoized(32_768)
def opposites(term: str) -> frozenset[str]:
    """The stem's listed opposites, and whatever a reversing prefix would make of it, be it a word or not."""
    found = set(_LISTED.get(term, ()))
    if len(term) > 3:
        for prefix in _REVERSING_PREFIXES:
            found.add(term.removeprefix(prefix) if term.startswith(prefix) else prefix + term)
    return frozenset(found)


_COURTESIES = """
    help assist assistance happy glad sorry apologize understand appreciate question concern further
    additional feel let know need ask reach out contact customer support team rest assure ensure provide
    follow step guide process information detail necessary certainly course hope anything else like want make
    get more other all through once now best way possible"""
COURTESIES = frozenset(map(stem, _COURTESIES.split()))
"""Words that an assistant uses whatever its subject."""
_MANNERS = """
    able absolutely access accordingly accurate accurately action address after ahead allow along
    alternatively always answer anytime apology app applicable appropriate around assured attention
    availability available away back based before below better brief bring button call carefully case cause
    certain channel chat choose clarification clarify clear clearly click come common complete convenient
    cooperation correct couple day dedicated definitely delighted depend different difficulty direct
    directly doubt during easily easy either email encounter enjoy enter essential every exact example
    experience experienced explain face feature feedback few finally find fine first free general genuinely
    give go good great greatly guidance hear helpful hour important include inconvenience inform inquiry
    instruction interested issue keep kind kindly label later live log look many matter mention menu method
    mind moment most much navigate necessary next nice note number often online open option over page
    patience phone platform pleasant pleased pleasure point prefer priority problem proceed prompt promptly
    query quick quickly ready recommend regard related relevant remember request require right satisfaction
    say screen section see service share sign similar simple simply sincerely situation smooth smoothly
    solution something soon specific start still tab take tell thing throughout time together touch trouble
    try typically up use using usually valuable vary via visit wait walk website welcome well wish within
    wonderful work"""
_CHINESE_MANNERS = "希望帮助协到问题其他感谢咨询很高兴解答明白祝生活愉快抱歉带来便理耐心随时联系我们需如下"
_CHINESE_PAIRS = (first + second for first in _CHINESE_MANNERS for second in _CHINESE_MANNERS)
MANNERS = COURTESIES.union(map(stem, _MANNERS.split()), _CHINESE_MANNERS, _CHINESE_PAIRS)
"""The courtesies, and the words of any help desk's instructions. Alone, they say nothing about a person."""

UNITS = {
    stem(spelling): spellings.split()[0]
    for spellings in (
        *(
            "second sec 秒",
            "minute min 分钟",
            "hour hr 小时",
            "day 天 日 工作日",
            "week 周",
            "month 月",
            "year 年",
        ),
        *(
            "dollar usd $ 美元",
            "euro eur € 欧元",
            "pound gbp £ 英镑",
            "yuan rmb ¥ 元 块",
            "cent",
            "percent %",
        ),
        *("kb", "mb", "gb", "tb", "mg", "g gram 克", "kg kilogram 公斤", "lb", "oz", "ml", "l litre liter"),
        *("mm", "cm", "metre meter 米", "km kilometre kilometer 公里", "mile", "°c celsius", "°f fahrenheit"),
    )
    for spelling in spellings.split()
}
"""The stem of each way to write a unit, with the unit's name."""
_CURRENCY_SIGNS = frozenset("$€£¥")


def unit_at(order: Sequence[str], place: int) -> str | None:
    """The unit of the figure at this place among a text's terms, as in "$5" or "5 working days"."""
    if place and order[place - 1] in _CURRENCY_SIGNS:
        return UNITS[order[place - 1]]
    # The first figure of a range has the unit of the second.
    if place + 1 < len(order) and order[place + 1].isdigit():
        place += 1
    for term in order[place + 1 : place + 3]:
        if term[0].isdigit() or term in _CURRENCY_SIGNS:
            break
        if term in UNITS:
            return UNITS[term]
    return None
