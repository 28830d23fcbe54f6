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
    |(?P<quote>["“”«»《》「」])
    |(?P<bracket>[()\[\]【】])
    |(?P<mute>['`—–¿¡]|~(?!\d)|\#(?=\d)|(?<={_LETTER})-|-(?={_LETTER}))
    |(?P<symbol>\S)""",
    re.VERBOSE,
)
_FORMULA = re.compile(r"[+*/^=<>|&]|[A-Za-z0-9][(\[]")
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_INNER_HYPHEN = re.compile(r"(?<=[a-z]{2})-(?=[a-z]{2})")
_CASE_MATTERS = re.compile(r"^-|\d[a-z]")
_BITS = re.compile(r"[KMGT]b")
_LEXICON = english.LEXICON | chinese.LEXICON
_LONGEST_PHRASE = 5
_PHRASE_STARTS = {phrase[:end] for phrase in _LEXICON for end in range(1, len(phrase) + 1)}
_PAUSE = Token(Kind.PAUSE, "")
_FILLER = Token(Kind.FILLER, "")


def scan(text: str) -> list[Token]:
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).replace("’", "'")
    text = alpha2digit(_INNER_HYPHEN.sub(" ", english.spell_out(text)), "en", 0)
    if text.isascii() and (text.isupper() or text.istitle()) and text.count(" ") > 2:
        text = text.lower()
    return _looked_up(_pieces(text if text.isascii() else chinese.spell_out(text)))


def _pieces(text: str) -> list[Token]:
    tokens: list[Token] = []
    quoted, formula = False, _FORMULA.search(text)
    for found in _PIECE.finditer(text):
        piece = found[0]
        match found.lastgroup:
            case "han":
                tokens += [Token(Kind.NAME, piece)] if quoted else chinese.cut(piece)
            case "code":
                tokens.append(Token(Kind.FIGURE, piece if _CASE_MATTERS.search(piece) else piece.lower()))
            case "number":
                tokens.append(
                    Token(Kind.FIGURE, piece.replace(",", "") if _THOUSANDS.fullmatch(piece) else piece)
                )
            case "word":
                named = quoted or _is_name(found, opening=not tokens or tokens[-1] is _PAUSE)
                word = f"{piece}it" if _BITS.fullmatch(piece) else piece
                tokens.append(Token(Kind.NAME if named else Kind.WORD, word.casefold()))
            case "pause":
                tokens.append(_PAUSE)
            case "quote":
                quoted = not quoted
            case "symbol":
                tokens.append(Token(Kind.WORD, piece))
            case "bracket" if formula:
                tokens.append(Token(Kind.WORD, piece))
    return tokens


def _is_name(found: re.Match[str], *, opening: bool) -> bool:
    """Capitals, or a place where no grammar word can stand, keep "IT", "plan A" and "7am" as content."""
    word, (start, end) = found[0], found.span()
    before, after = found.string[start - 1 : start], found.string[end : end + 1]
    listed = _LEXICON.get(word.casefold(), (None,))[0]
    if before.isdigit():
        return listed is not None
    if before.isalpha() or after.isalpha():
        return True
    if not word[0].isupper() or word == "I" or (opening and (len(word) == 1 or not word.isupper())):
        return False
    if listed is None:
        return not word.startswith("Thank") and english.stem(word.lower()) not in english.DAYS
    return listed.kind not in (Kind.GREETING, Kind.DATE, Kind.WORD)


def _looked_up(pieces: list[Token]) -> list[Token]:
    """Replace the longest listed phrase at each place by its meaning."""
    tokens: list[Token] = []
    start, opening = 0, True
    while start < len(pieces):
        phrase, length = "", 1
        meaning: tuple[Token, ...] = (pieces[start],)
        for count, (kind, text, _) in enumerate(pieces[start : start + _LONGEST_PHRASE], 1):
            phrase += f" {text}" if phrase and text.isascii() else text
            if kind is not Kind.WORD or phrase not in _PHRASE_STARTS:
                break
            if found := _meaning(phrase, opening, pieces[start + count : start + count + 2]):
                meaning, length = found, count
        tokens += map(_stemmed, meaning)
        opening = tokens[-1].kind is Kind.PAUSE or (opening and tokens[-1].kind is Kind.FILLER)
        start += length
    return tokens


def _meaning(phrase: str, opening: bool, following: list[Token]) -> tuple[Token, ...]:
    meaning = _LEXICON.get(phrase, ())
    if meaning and meaning[0].kind is Kind.OPENING:
        return (_FILLER,) if opening else ()
    if meaning and meaning[0].kind is Kind.GREETING:
        return (_FILLER,) if following[:1] in ([], [_PAUSE]) and (opening or len(following) < 2) else ()
    return meaning


def _stemmed(token: Token) -> Token:
    if token.kind is not Kind.WORD or not token.text.isascii():
        return token
    stem = english.stem(token.text)
    if stem in english.DAYS:
        return Token(Kind.DATE, stem)
    ending = "ing" if token.text.endswith("ing") else "ed" if token.text.endswith("ed") else ""
    return Token(Kind.WORD, stem, ending if stem != token.text else "")
