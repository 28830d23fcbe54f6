"""Chinese grammar words, everyday words that mean the same, and how Chinese text is cut into words."""

import re

import rjieba

from askonce.answers.words import CHINESE_WEEKDAYS, HAN
from askonce.semantic.guards.tokens import Kind, Lexicon, Token, lexicon, literally

_GREETINGS = """你好, 您好, 你们好, 哈喽, 嗨, 在吗, 亲, 劳驾, 打扰, 打扰了, 不好意思, 辛苦了,
    谢谢, 谢谢你, 谢谢您, 多谢, 感谢, 非常感谢"""
_OPENINGS = """请, 请教, 想问, 问一下, 问下, 想问问, 我想问, 咨询一下, 想知道, 我想知道,
    告诉我, 帮我, 给我, 帮忙, 麻烦, 麻烦你, 麻烦您, 麻烦问"""
_GRAMMAR = """得, 了, 着, 呢, 啊, 呀, 吧, 哦, 哈, 啦, 喔, 把, 将, 就, 要, 想, 想要, 需要, 该,
    请问, 一下, 这, 这个, 那, 那个, 个, 进行, 到底, 究竟, 里, 里面, 的话, 如果, 关于"""
_RELATIVE = {"本": "本 这 这个", **{word: f"{word} {word}个" for word in ("上", "下", "上上", "下下")}}
_PERIODS = {"周": "周", "星期": "周", "礼拜": "周", "月": "月", "季度": "季度"}


def _relative_dates() -> Lexicon:
    """In "下周五" the 下 is part of the date. On its own it is often idle, as in "查下"."""
    dates: Lexicon = {}
    for relative, spellings in _RELATIVE.items():
        for prefix in spellings.split():
            for spelling, period in _PERIODS.items():
                dates[prefix + spelling] = (Token(Kind.DATE, relative + period),)
            for spelling, day in {**CHINESE_WEEKDAYS, "周末": "周末"}.items():
                dates[prefix + spelling] = Token(Kind.DATE, f"{relative}周"), Token(Kind.DATE, day)
    return dates


LEXICON: Lexicon = {
    **literally(Kind.GREETING, _GREETINGS),
    **literally(Kind.OPENING, _OPENINGS),
    **lexicon(Kind.FILLER, {"": _GRAMMAR}),
    **literally(Kind.FILLER, "是, 有, 在"),
    **lexicon(Kind.PAUSE, {"": "但, 但是, 可是, 不过, 而且, 却"}),
    **lexicon(Kind.NEGATION, {"not": "不, 没, 没有, 未, 无, 无法, 没法, 非, 别, 勿, 不了"}),
    **lexicon(
        Kind.VERB,
        {
            "past": "已, 已经, 曾经, 过",
            "future": "会",
            "can": "能, 可以, 可, 能够, 支持",
            "should": "应该, 应当",
            "must": "必须, 一定要",
        },
    ),
    **lexicon(
        Kind.ASKS,
        {
            "how": "怎么, 如何, 怎样, 咋, 怎么办, 咋办, 怎么弄, 怎么操作, 如何操作",
            "what": "什么, 啥, 哪些, 哪个, 哪种, 哪几种",
            "why": "为什么, 为啥, 为何, 怎么回事, 咋回事, 什么原因, 什么情况",
            "when": "什么时候, 啥时候, 何时, 几时, 几点, 什么时间, 哪天, 几号",
            "where": "哪里, 哪儿, 哪, 在哪, 去哪, 去哪里, 去哪儿, 何处, 什么地方",
            "who": "谁",
            "how much": "多少, 几",
            "how long": "多久, 多长时间, 多少时间, 几天, 多少天",
            "whether": "吗, 么, 嘛, 是否",
        },
    ),
    **lexicon(
        Kind.ROLE,
        {
            "from": "从, 自, 由",
            "to": "到, 至, 往, 给, 成",
            "at": "向, 对",
            "for": "为",
            "with": "用",
            "of": "的",
            "my": "我的, 我们的",
            "your": "你的, 您的, 你们的",
        },
    ),
    **lexicon(Kind.PERSON, {"i": "我, 我们", "you": "你, 您, 你们"}),
    **literally(Kind.DATE, "今天, 明天, 后天, 昨天, 前天, 今晚, 明晚, 昨晚, 今年, 明年, 去年, 前年"),
    **literally(Kind.DATE, "周末, 工作日"),
    **_relative_dates(),
    **{spelling: (Token(Kind.DATE, day),) for spelling, day in CHINESE_WEEKDAYS.items()},
    **lexicon(
        Kind.WORD,
        {
            "修改": "修改, 更改, 变更, 改",
            "更换": "更换, 换, 兑换",
            "开通": "开通, 开启, 启用",
            "关闭": "关闭, 关掉",
            "取消": "取消, 撤销",
            "删除": "删除, 删掉",
            "查看": "查看, 查询, 查",
            "购买": "购买, 买",
            "登录": "登录, 登陆",
            "账号": "账号, 帐号, 账户, 帐户",
            "解释": "解释, 说明",
            "显示": "显示, 提示",
            "安装": "安装, 装",
            "领取": "领取, 领",
            "和": "和, 与, 跟, 及",
            "账": "账, 帐",
            "元": "元, 块, 块钱",
            "星期": "星期, 礼拜",
        },
    ),
    "能否": (Token(Kind.VERB, "can"), Token(Kind.ASKS, "whether")),
    "可否": (Token(Kind.VERB, "can"), Token(Kind.ASKS, "whether")),
    "了吗": (Token(Kind.VERB, "past"), Token(Kind.ASKS, "whether")),
}

LIGHT = frozenset({"也", "时", "中", "现在", "目前", "知道", "问", "操作"})
"""See `english.LIGHT`."""

_ARTICLE = re.compile("(?<!第) 1 个(?![半月小星礼钟工])")
_EITHER_WAY = re.compile(rf"([{HAN}]{{1,2}})[不没]\1([{HAN}]*)")
_CLOSING_NOT = re.compile(rf"(?:(?<=了)没有?|(?<=[{HAN}])不)(?![{HAN}A-Za-z\d ])")
_GRAMMAR_INSIDE = re.compile(r"(没有|无法|不了|[不没未]|^[无非](?![常线])|^啥|^什么|一下$)")
_IN_A_PRODUCT = re.compile(r"(?<=[A-Za-z])中(?=怎|如何|的)")
_DAY_OF_MONTH = re.compile(r"(月 ?\d+ ?)号")
_MOVEMENT = re.compile(r"(.+)([到至往给成])")
_NAME_TAGS = {"ns", "nt", "nrt"}


is_han = re.compile(f"[{HAN}]+").fullmatch


def spell_out(text: str) -> str:
    """Write questions that only sound negative (能不能, 到了没) with 吗, and dates in one way."""
    text = _ARTICLE.sub("", text)
    text = _EITHER_WAY.sub(r"\1\2吗", _CLOSING_NOT.sub("吗", text))
    return _DAY_OF_MONTH.sub(r"\1日", _IN_A_PRODUCT.sub("里", text))


def cut(run: str) -> list[Token]:
    """Words, with the grammar words that the dictionary joins to them set apart."""
    tokens = []
    for word, tag in rjieba.tag(run, False):
        if word in LEXICON:
            tokens.append(Token(Kind.WORD, word))
        elif tag in _NAME_TAGS:
            tokens.append(Token(Kind.NAME, word))
        else:
            moving = _MOVEMENT.fullmatch(word) if tag == "v" and word != "完成" else None
            parts = [
                part
                for piece in (moving.groups() if moving else [word])
                for part in _GRAMMAR_INSIDE.split(piece)
            ]
            tokens += [Token(Kind.WORD, part) for part in parts if part]
    return tokens
