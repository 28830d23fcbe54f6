"""Cut a text into tokens and give each its kind."""

import re
import unicodedata

from askonce.answers.memo import memoized
from askonce.answers.numerals import in_digits
from askonce.answers.words import HAN, stem
from askonce.semantic.guards import chinese, english
from askonce.semantic.guards.tokens import Kind, Token

_LETTER = rf"[^\W\d_{HAN}]"
_PIECE = re.compile(
    rf"""(?P<plain>(?<![^\ ])(?:[a-z]++(?:\ |(?=[,?]|$)))+)  # Most of a question, taken in one step.
    |(?P<han>[{HAN}]+)
    |(?P<code>[A-Za-z0-9._+-]{{1,64}}@[A-Za-z0-9.-]*[A-Za-z0-9]
        |(?<![A-Za-z0-9])--?[A-Za-z]+
        |(?:[A-Za-z]+|[A-Z]{{1,5}}-)\d(?:[._-]?[A-Za-z0-9])*
        |[A-Za-z]{{2,}}(?:(?:_|\.(?=[a-z]))[A-Za-z0-9]+)+)
    |(?P<number>(?:(?<![A-Za-z0-9)])-)?\.?\d+(?:[.,:/-]\d+)*)
    |(?P<word>{_LETTER}+)
    |(?P<pause>[.,;:?!。、—\n]|(?<=[{HAN}])~|(?<=[^\d\s]\s)-(?=\s))
    |(?P<quote>["«»《》「」])
    |(?P<operator>[=<>/*+^|&]+)
    |(?P<sign>[$€£¥]|(?<=\d)\ ?%)""",
    re.VERBOSE,
)
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_CASE_MATTERS = re.compile(r"^-|\d[a-z]")
_CASED_UNITS = {f"{size}b{rate}": f"{size}bit{rate}" for size in "KMGT" for rate in ("", "ps")}
_CASED_UNITS |= {f"m{unit}": f"milli{unit}" for unit in ("W", "Wh", "V", "A", "Ah", "Hz", "Pa", "J", "Ω")}
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁻ⁿ]+")
_PRICE = re.compile(r"([$€£¥]) ?(\d+(?:[.,]\d+)*)")
_SUBSCRIPT = re.compile("[₀-₉]+")
_PLAIN_FORMS = str.maketrans("‘’“”−⁄′", "''\"\"-/'")
_LEXICON = english.LEXICON | chinese.LEXICON
_PHRASE_STARTS = {phrase[:end] for phrase in _LEXICON for end in range(1, len(phrase) + 1)}
_PAUSE = Token(Kind.PAUSE, "")
_FILLER = Token(Kind.FILLER, "")
# Looking a member up on its enum is slow, and these are needed for every word.
_WORD, _OPENING, _GREETING = Kind.WORD, Kind.OPENING, Kind.GREETING


def normalised(text: str) -> str:
    """The text with one spelling for quotes, prices, full-width forms, contractions and numerals."""
    if not text.isascii():
        # Unicode's own normalisation would turn 2³ into 23.
        text = _SUBSCRIPT.sub(r"_\g<0>", _SUPERSCRIPT.sub(r"^\g<0>", text.encode(errors="replace").decode()))
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_FORMS)
    text = _PRICE.sub(r" \2\1 ", in_digits(english.spell_out(text)))
    if not text.isascii():
        return chinese.spell_out(text)
    return text.lower() if (text.isupper() or text.istitle()) and text.count(" ") > 2 else text


def scan(text: str) -> list[Token]:
    """The tokens of a `normalised` text. Its symbols are left to `symbols.expressions_in`."""
    return _looked_up(_pieces(text))


def _pieces(text: str) -> list[Token]:
    tokens: list[Token] = []
    quoted = False
    for found in _PIECE.finditer(text):
        piece = found[0]
        match found.lastgroup:
            case "plain":
                tokens += map(_name if quoted else _word, piece.split())
            case "han":
                tokens += [Token(Kind.NAME, piece)] if quoted else chinese.cut(piece)
            case "code":
                tokens.append(Token(Kind.FIGURE, piece if _CASE_MATTERS.search(piece) else piece.lower()))
            case "number":
                numbers = [piece.replace(",", "")] if _THOUSANDS.fullmatch(piece) else piece.split(",")
                tokens += [Token(Kind.FIGURE, number) for number in numbers]
            case "word":
                named = quoted or _is_name(found, opening=not tokens or tokens[-1] is _PAUSE)
                word = _CASED_UNITS.get(piece, piece)
                tokens.append(Token(Kind.NAME if named else Kind.WORD, word.casefold()))
            case "pause":
                tokens.append(_PAUSE)
            case "quote":
                quoted = not quoted
            case "operator":
                tokens.append(_FILLER)  # It keeps its operands apart, so that exchanging them is seen.
            case "sign":
                tokens.append(Token(Kind.WORD, piece.strip()))
    return tokens


@memoized(32_768)
def _word(text: str) -> Token:
    return Token(Kind.WORD, text)


def _name(text: str) -> Token:
    return Token(Kind.NAME, text)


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
        return not word.startswith("Thank") and stem(word.lower()) not in english.DAYS
    return listed.kind not in (Kind.GREETING, Kind.DATE, Kind.WORD)


def _looked_up(pieces: list[Token]) -> list[Token]:
    """Replace the longest listed phrase at each place by its meaning."""
    tokens: list[Token] = []
    start, opening = 0, True
    while start < len(pieces):
        meaning, length = _longest_phrase(pieces, start, opening)
        tokens += meaning
        last = meaning[-1].kind
        opening = last is _PAUSE.kind or (opening and last is _FILLER.kind)
        start += length
    return tokens


def _longest_phrase(pieces: list[Token], start: int, opening: bool) -> tuple[tuple[Token, ...], int]:
    """The tokens that the pieces from `start` on stand for, and how many pieces that takes."""
    first = pieces[start]
    if first.kind is not _WORD:
        return (first,), 1
    phrase, end, longest = first.text, start + 1, None
    while phrase in _PHRASE_STARTS:
        if phrase in _LEXICON and (meaning := _meaning(phrase, opening, pieces[end : end + 2])):
            longest = meaning, end - start
        if end == len(pieces) or pieces[end].kind is not _WORD:
            break
        following = pieces[end].text
        phrase, end = f"{phrase} {following}" if following.isascii() else phrase + following, end + 1
    return longest or ((_stemmed(first),), 1)


def _meaning(phrase: str, opening: bool, following: list[Token]) -> tuple[Token, ...]:
    meaning = _MEANINGS[phrase]
    if meaning[0].kind is _OPENING:
        return (_FILLER,) if opening else ()
    if meaning[0].kind is _GREETING:
        return (_FILLER,) if following[:1] in ([], [_PAUSE]) and (opening or len(following) < 2) else ()
    return meaning


@memoized(32_768)
def _stemmed(token: Token) -> Token:
    if not token.text.isascii():
        return token
    bare = stem(token.text)
    if bare in english.DAYS:
        return Token(Kind.DATE, bare)
    ending = "ing" if token.text.endswith("ing") else "ed" if token.text.endswith("ed") else ""
    return Token(Kind.WORD, bare, ending if bare != token.text else "")


_MEANINGS = {
    phrase: tuple(_stemmed(token) if token.kind is Kind.WORD else token for token in meaning)
    for phrase, meaning in _LEXICON.items()
}
