"""Stored values of users' and libraries' classes.

A stored value can name a class of one of these kinds that is already loaded, and set its fields. It cannot
import a module, or choose a function to call.
"""

import dataclasses
import enum
import sys
from collections.abc import Callable
from copy import deepcopy
from datetime import timezone
from typing import Any, Generic

import msgspec

from askonce.library import classes
from askonce.library.kinds import EXACT, Kind, Unsupported


def _class_kind(
    code: int, test: Callable[[type], bool], state: Callable[[Any], Any], build: Callable[[Any, Any], Any]
) -> tuple[Callable[[type], bool], Kind]:
    def rebuild(parts: list[Any]) -> Any:
        cls = classes.find(parts[0])
        if not test(cls):
            raise Unsupported(cls)
        return build(cls, parts[1])

    return test, Kind(code, lambda value: [classes.label(type(value)), state(value)], rebuild)


def _take_dataclass(value: Any) -> dict[str, Any]:
    fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
    return fields | classes.attributes(value)


def _take_named_tuple(value: Any) -> list[Any]:
    if classes.attributes(value):
        raise Unsupported(type(value))
    return list(value)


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


def _rebuild_struct(cls: Any, fields: dict[str, Any]) -> Any:
    struct = cls(**deepcopy(fields))
    # Its __post_init__ has just run a second time.
    for name, held in fields.items():
        msgspec.structs.force_setattr(struct, name, held)
    return struct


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
    _class_kind(41, _is_plain_dataclass, _take_dataclass, _with_attributes),
    _class_kind(
        42, lambda cls: issubclass(cls, tuple) and hasattr(cls, "_fields"), _take_named_tuple, tuple.__new__
    ),
    _class_kind(
        43,
        classes.is_pydantic,
        _take_model,
        lambda cls, state: _with_attributes(cls, dict(zip(_PYDANTIC_STATE, state, strict=False))),
    ),
    _class_kind(44, lambda cls: issubclass(cls, msgspec.Struct), msgspec.structs.asdict, _rebuild_struct),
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
