"""Cut a text into tokens and give each its kind."""

import re
import unicodedata

from text_to_num import alpha2digit

from askonce.semantic.guards import chinese, english
from askonce.semantic.guards.tokens import Kind, Token

_LETTER = rf"[^\W\d_{chinese.HAN}]"
_PIECE = re.compile(
    rf"""(?P<han>[{chinese.HAN}]+)
    |(?P<code>[A-Za-z0-9._+-]{{1,64}}@[A-Za-z0-9.-]*[A-Za-z0-9]
        |(?<![A-Za-z0-9])--?[A-Za-z]+
        |(?:[A-Za-z]+|[A-Z]{{1,5}}-)\d(?:[._-]?[A-Za-z0-9])*
        |[A-Za-z]{{2,}}(?:(?:_|\.(?=[a-z]))[A-Za-z0-9]+)+)
    |(?P<number>(?:(?<![A-Za-z0-9)])-)?\.?\d+(?:[.,:/-]\d+)*)
    |(?P<word>{_LETTER}+)
    |(?P<pause>[.,;:?!。、\n]|(?<=[^\d\s]\s)-(?=\s))
    |(?P<mute>["'`()\[\]“”«»《》「」【】~—–¿¡]|\#(?=\d)|(?<={_LETTER})-|-(?={_LETTER}))
    |(?P<symbol>\S)""",
    re.VERBOSE,
)
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_INNER_HYPHEN = re.compile(r"(?<=[a-z])-(?=[a-z])")
_LEXICON = english.LEXICON | chinese.LEXICON
_LONGEST_PHRASE = 5
_PHRASE_STARTS = {phrase[:end] for phrase in _LEXICON for end in range(1, len(phrase) + 1)}
_PAUSE = Token(Kind.PAUSE, "")


def scan(text: str) -> list[Token]:
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).replace("’", "'")
    text = alpha2digit(_INNER_HYPHEN.sub(" ", english.spell_out(text)), "en", 0)
    return _looked_up(_pieces(text if text.isascii() else chinese.spell_out(text)))


def _pieces(text: str) -> list[Token]:
    tokens: list[Token] = []
    shouted = text.isupper() and text.isascii()
    for found in _PIECE.finditer(text):
        piece = found[0]
        match found.lastgroup:
            case "han":
                tokens += chinese.cut(piece)
            case "code":
                tokens.append(Token(Kind.FIGURE, piece if piece[0] == "-" else piece.lower()))
            case "number":
                tokens.append(
                    Token(Kind.FIGURE, piece.replace(",", "") if _THOUSANDS.fullmatch(piece) else piece)
                )
            case "word":
                opening = not tokens or tokens[-1] is _PAUSE
                named = not shouted and _is_name(found, opening)
                tokens.append(Token(Kind.NAME if named else Kind.WORD, piece.casefold()))
            case "pause":
                tokens.append(_PAUSE)
            case "symbol":
                tokens.append(Token(Kind.WORD, piece))
    return tokens


def _is_name(found: re.Match[str], opening: bool) -> bool:
    """Capitals, or a place where no grammar word can stand, keep "IT", "US", "plan A" and "7am" as content."""
    word, (start, end) = found[0], found.span()
    before, after = found.string[start - 1 : start], found.string[end : end + 1]
    if before.isdigit() or after.isalpha() or before.isalpha():
        return word.casefold() in _LEXICON or not before.isdigit()
    if len(word) == 1:
        return word.isupper() and word != "I" and not opening
    if word.isupper():
        return word != "OK"
    return word[0].isupper() and not opening and word.casefold() not in _LEXICON


def _looked_up(pieces: list[Token]) -> list[Token]:
    """Replace the longest listed phrase at each place by its meaning."""
    tokens: list[Token] = []
    start = 0
    while start < len(pieces):
        piece, phrase, length = pieces[start], "", 1
        meaning: tuple[Token, ...] = (piece,)
        for count, (kind, text) in enumerate(pieces[start : start + _LONGEST_PHRASE], 1):
            phrase += f" {text}" if phrase and text.isascii() else text
            if kind is not Kind.WORD or phrase not in _PHRASE_STARTS:
                break
            if phrase in _LEXICON:
                meaning, length = _LEXICON[phrase], count
        tokens += map(_stemmed, meaning)
        start += length
    return tokens


def _stemmed(token: Token) -> Token:
    if token.kind not in (Kind.WORD, Kind.NAME) or not token.text.isascii():
        return token
    stem = english.stem(token.text)
    if stem != token.text and stem in _LEXICON and _LEXICON[stem][0].kind is Kind.DATE:
        return _LEXICON[stem][0]
    return Token(token.kind, stem)
