"""Name a class in a stored value, and find it again without importing anything."""

import dataclasses
import enum
import os
import sys
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from askonce.core.digest import digest_of

_labels: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def label(cls: type) -> str:
    """Changes with the class's fields. A class made inside a function is known to this process alone."""
    known = _labels.get(cls)
    if known is None:
        path = f"{cls.__module__}:{cls.__qualname__}"
        layout = _layout(cls) if _look_up(path) is cls else os.urandom(12).hex()
        # A script's spawned workers know it by another name.
        known = f"{path.replace('__mp_main__:', '__main__:')}:{layout}"
        _labels[cls] = known
        _classes[known] = cls
    return known


def find(wanted: str) -> Any:
    # By its name first: a notebook's cell that is run again makes a new class, while the old one lives on.
    for cls in (_look_up(wanted.rpartition(":")[0]), _classes.get(wanted)):
        if isinstance(cls, type) and label(cls) == wanted:
            return cls
    raise LookupError(f"the class {wanted} has changed or is not loaded")


def attributes(value: object) -> dict[str, Any]:
    """All that an instance holds, in its dictionary or in slots, declared as a field or not."""
    state: Any = object.__getstate__(value)
    held = {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}
    return {name: inner for name, inner in held.items() if name != "__orig_class__"}


def is_pydantic(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def _look_up(path: str) -> object:
    module, _, qualified = path.partition(":")
    found: object = sys.modules.get(module)
    for name in qualified.split("."):
        # Not getattr, which would let a stored name set off a module's lazy imports.
        found = getattr(found, "__dict__", {}).get(name)
    return found


def _layout(cls: Any) -> str:
    fields: list[object]
    if dataclasses.is_dataclass(cls):
        fields = [(field.name, _type_name(field.type)) for field in dataclasses.fields(cls)]
    elif is_pydantic(cls):
        fields = [(name, _type_name(field.annotation)) for name, field in cls.model_fields.items()]
    elif issubclass(cls, enum.Enum):
        fields = [(name, repr(member.value)) for name, member in cls.__members__.items()]
    else:
        fields = list(getattr(cls, "_fields", None) or getattr(cls, "__struct_fields__", ()))
    return digest_of(fields)[:12]


def _type_name(annotation: object) -> str:
    return annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
