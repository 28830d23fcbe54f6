"""Many small conditions, compiled into one expression.

A memoized function checks some for every variable and attribute that it reads, at every call. Python
specialises `holder.name is held` to a few nanoseconds, where a loop over readers takes ten times as long.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from keyword import iskeyword
from types import CodeType, FunctionType
from typing import NamedTuple

_MOST_IN_ONE_FUNCTION = 120
"""A long list of like objects then repeats the same few expressions, which are compiled only once."""


class Condition(NamedTuple):
    expression: str
    """It has a `{}` for each operand. No value is ever written into it."""
    operands: tuple[object, ...]


def can_follow_a_dot(name: str) -> bool:
    """The parser would normalise a name that is not ASCII, and so read another attribute."""
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def compiled(conditions: Sequence[Condition]) -> list[Callable[[], object]]:
    """Functions that all return true for as long as all the conditions hold."""
    functions: list[Callable[[], object]] = []
    for start in range(0, len(conditions), _MOST_IN_ONE_FUNCTION):
        some = conditions[start : start + _MOST_IN_ONE_FUNCTION]
        operands = tuple(operand for condition in some for operand in condition.operands)
        code = _code_of(" and ".join(condition.expression for condition in some), len(operands))
        functions.append(FunctionType(code, {}, None, operands))
    return functions


@lru_cache(maxsize=256)
def _code_of(expression: str, operands: int) -> CodeType:
    names = [f"v{number}" for number in range(operands)]
    function: FunctionType = eval(f"lambda {', '.join(names)}: {expression.format(*names)}", {})
    return function.__code__
