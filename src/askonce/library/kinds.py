"""The kinds of value that can be stored beyond what MessagePack holds: each taken apart, and rebuilt.

Rebuilding calls only the code in this file. A stored value can name a class that is already loaded, and
set its fields; it can neither import a module nor call a function.
"""

import dataclasses
import enum
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, Generic, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from askonce.library import classes


class Kind(NamedTuple):
    code: int
    """Stored, so never reused."""
    take_apart: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]


class Unsupported(TypeError):
    def __init__(self, cls: type) -> None:
        super().__init__(f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins."))


def _clock(moment: datetime | time) -> list[Any]:
    return [moment.replace(tzinfo=None).isoformat(), moment.tzinfo, moment.fold]


def _from_clock(cls: Any) -> Callable[[Any], Any]:
    return lambda parts: cls.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])


_FACTORIES = {factory.__name__: factory for factory in (list, dict, set, int, float, str)}


def _take_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if factory is value.default_factory:
            return [name, dict(value)]
    raise Unsupported(defaultdict)


EXACT: dict[type, Kind] = {
    int: Kind(1, hex, lambda digits: int(digits, 16)),
    str: Kind(
        2, lambda text: text.encode(errors="surrogatepass"), lambda data: data.decode(errors="surrogatepass")
    ),
    tuple: Kind(3, list, tuple),
    set: Kind(4, list, set),
    frozenset: Kind(5, list, frozenset),
    bytearray: Kind(6, bytes, bytearray),
    complex: Kind(7, lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    range: Kind(8, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    Decimal: Kind(9, str, Decimal),
    Fraction: Kind(10, lambda number: list(number.as_integer_ratio()), lambda parts: Fraction(*parts)),
    UUID: Kind(11, str, UUID),
    date: Kind(12, date.isoformat, date.fromisoformat),
    datetime: Kind(13, _clock, _from_clock(datetime)),
    time: Kind(14, _clock, _from_clock(time)),
    timedelta: Kind(
        15, lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)
    ),
    timezone: Kind(16, lambda zone: list(zone.__getinitargs__()), lambda parts: timezone(*parts)),
    ZoneInfo: Kind(17, lambda zone: "" + zone.key, ZoneInfo),
    type(Path()): Kind(18, str, Path),
    PurePosixPath: Kind(19, str, PurePosixPath),
    PureWindowsPath: Kind(20, str, PureWindowsPath),
    OrderedDict: Kind(21, lambda mapping: dict(mapping.items()), OrderedDict),
    Counter: Kind(22, dict, Counter),
    defaultdict: Kind(23, _take_defaultdict, lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1])),
    deque: Kind(24, lambda queue: [list(queue), queue.maxlen], lambda parts: deque(*parts)),
}
UNORDERED = (EXACT[set], EXACT[frozenset])
IMMUTABLE = (bytes, str, int, float, complex, range, Decimal, Fraction, UUID, date, time, timedelta, PurePath)


def _class_kind(
    code: int, test: Callable[[type], bool], state: Callable[[Any], Any], build: Callable[[Any, Any], Any]
) -> tuple[Callable[[type], bool], Kind]:
    def rebuild(parts: list[Any]) -> Any:
        cls = classes.find(parts[0])
        if not test(cls):
            raise Unsupported(cls)
        return build(cls, parts[1])

    return test, Kind(code, lambda value: [classes.label(type(value)), state(value)], rebuild)


def _attributes(value: Any) -> dict[str, Any]:
    fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
    others = getattr(value, "__dict__", {})
    return fields | {name: held for name, held in others.items() if name != "__orig_class__"}


def _with_attributes(cls: Any, attributes: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    for name, held in attributes.items():
        object.__setattr__(value, name, held)
    return value


def _is_plain_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and cls.__new__ is object.__new__


_PYDANTIC_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def _take_model(model: Any) -> list[Any]:
    # A root model has no slots for the last two.
    return [
        getattr(model, name, None) for name in _PYDANTIC_STATE[: 2 if model.__pydantic_root_model__ else 4]
    ]


_HEAP_TYPE = 1 << 9


def _base_of(cls: type) -> Any:
    """The built-in that a class written in Python extends, as LangChain's text and dictionaries do."""
    own = [inner for inner in cls.__mro__ if inner not in (str, list, dict, object, Generic)]
    if all(inner.__flags__ & _HEAP_TYPE and not vars(inner).get("__slots__") for inner in own):
        return next((base for base in (str, list, dict) if issubclass(cls, base)), None)
    return None


def _take_extension(value: Any) -> list[Any]:
    base = _base_of(type(value))
    content = (
        str.__str__(value) if base is str else dict(dict.items(value)) if base is dict else list.copy(value)
    )
    return [content, getattr(value, "__dict__", {})]


def _rebuild_extension(cls: type, parts: list[Any]) -> Any:
    (content, attributes), base = parts, _base_of(cls)
    value = base.__new__(cls, content)
    if base is not str:
        base.__init__(value, content)
    getattr(value, "__dict__", {}).update(attributes)
    return value


_BY_CLASS = (
    _class_kind(
        40, lambda cls: issubclass(cls, enum.Enum), lambda member: member.value, lambda cls, held: cls(held)
    ),
    _class_kind(41, _is_plain_dataclass, _attributes, _with_attributes),
    _class_kind(42, lambda cls: issubclass(cls, tuple) and hasattr(cls, "_fields"), list, tuple.__new__),
    _class_kind(
        43,
        classes.is_pydantic,
        _take_model,
        lambda cls, state: _with_attributes(cls, dict(zip(_PYDANTIC_STATE, state, strict=False))),
    ),
    _class_kind(
        44, lambda cls: issubclass(cls, msgspec.Struct), msgspec.structs.asdict, lambda cls, held: cls(**held)
    ),
    _class_kind(45, lambda cls: _base_of(cls) is not None, _take_extension, _rebuild_extension),
)


def _take_array(array: Any) -> list[Any]:
    from numpy.lib.format import dtype_to_descr

    if array.dtype.hasobject and array.dtype != object:
        raise Unsupported(type(array.dtype))
    items = list(array.flat) if array.dtype.hasobject else array.tobytes()
    return [dtype_to_descr(array.dtype), list(array.shape), items]


def _rebuild_array(parts: list[Any]) -> Any:
    import numpy

    description, shape, items = parts
    dtype = numpy.lib.format.descr_to_dtype(description)
    if dtype.hasobject:
        return numpy.fromiter(items, object, len(items)).reshape(shape)
    return numpy.ndarray(shape, dtype, bytearray(items))


_ARRAY = Kind(50, _take_array, _rebuild_array)
_ARRAY_SCALAR = Kind(51, lambda scalar: scalar.__array__(), lambda array: array[()])
_PYDANTIC_ZONE = Kind(52, lambda zone: zone.utcoffset(None), timezone)


def _take_url(url: Any) -> list[str]:
    return [type(url).__name__, str(url)]


def _rebuild_url(parts: list[str]) -> Any:
    from pydantic import networks

    cls = vars(networks)[parts[0]]
    if not issubclass(cls, networks.AnyUrl):
        raise Unsupported(cls)
    return cls(parts[1])


_PYDANTIC_URL = Kind(53, _take_url, _rebuild_url)

BY_CODE = {
    kind.code: kind
    for kind in (
        *EXACT.values(),
        *(kind for _, kind in _BY_CLASS),
        _ARRAY,
        _ARRAY_SCALAR,
        _PYDANTIC_ZONE,
        _PYDANTIC_URL,
    )
}


def kind_of(cls: type) -> Kind:
    if kind := EXACT.get(cls):
        return kind
    for test, kind in _BY_CLASS:
        if test(cls):
            return kind
    if numpy := sys.modules.get("numpy"):
        if cls is numpy.ndarray:
            return _ARRAY
        if issubclass(cls, numpy.generic):
            return _ARRAY_SCALAR
    if cls.__name__ == "TzInfo" and cls.__module__.startswith("pydantic_core"):
        return _PYDANTIC_ZONE
    if cls.__module__ == "pydantic.networks" and issubclass(cls, sys.modules[cls.__module__].AnyUrl):
        return _PYDANTIC_URL
    raise Unsupported(cls)
