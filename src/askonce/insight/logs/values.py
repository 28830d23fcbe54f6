"""Times and durations as logs write them. Each function raises ValueError with the cause."""

import math
import re
from datetime import UTC, datetime

_YEAR_FIRST = re.compile(r"^(\d{4})[/.-](\d{1,2})[/.-](\d{1,2})(?:([ T])(\d{1,2}):)?")
_DECIMAL_COMMA = re.compile(r"^\d+,(\d{1,2}|\d{4,})$|^0,\d+$")
_YEAR_5138 = 1e11


def moment(text: str) -> float:
    """Unix time in seconds or any of their thousandths, or ISO 8601, which is UTC unless it names a zone."""
    try:
        value = float(text)
    except ValueError:
        return _calendar(text)
    if not 0 <= value < math.inf:
        raise ValueError(f"{text!r} is not a time")
    while value >= _YEAR_5138:
        value /= 1000
    return value


def _calendar(text: str) -> float:
    try:
        parsed = datetime.fromisoformat(_YEAR_FIRST.sub(_padded, text.strip()).upper().removesuffix(" UTC"))
    except ValueError:
        raise ValueError(
            f"cannot read the time {text[:40]!r}; write it as 2025-01-31T09:30:00Z or in Unix seconds"
        ) from None
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def _padded(match: re.Match[str]) -> str:
    year, month, day, gap, hour = match.groups()
    return f"{year}-{month:0>2}-{day:0>2}" + (f"{gap}{hour:0>2}:" if gap else "")


def amount(text: str, what: str) -> float:
    """A comma is a decimal mark where it cannot be a thousands mark; otherwise it is refused."""
    try:
        value = float(text.replace(",", ".") if "," in text and _DECIMAL_COMMA.match(text) else text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"cannot read the {what} {text[:40]!r}; write a plain number, such as 1200 or 1.2")
    return value
