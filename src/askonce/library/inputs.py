"""All that a function reads beside its arguments: variables, and the project's code that it can reach.

The walk starts at the function and follows each variable that its bytecode names. Of a module, class or
object of the project, it follows the attributes whose names occur anywhere in the code reached so far. That
may reach more code, so the walk is repeated until it finds no new name.
"""

import builtins
import dataclasses
import enum
import io
import operator
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from importlib.util import resolve_name
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from askonce.library import installed, value_classes, values
from askonce.library.bytecode import UNUSED, WRITES, Import, Names, Use, names_in, nested_code
from askonce.library.definitions import MemoMark, defaults_of, mark_of
from askonce.library.project import Project, top_package
from askonce.library.value_types import Unsupported
from askonce.library.watch import (
    CONTAINERS,
    MISSING,
    Attribute,
    Item,
    Reader,
    Watch,
    WorkingState,
    content_of,
    own_attributes,
    working_state,
)

_OMITTED = object()
_TALLIES = (*CONTAINERS, int, float, str, type(None))
_SETTING_TYPES = (str, int, float, bool)
_ORDINARY_BASES = ("builtins", "abc", "typing", "typing_extensions")
_GENERATED_METHODS = ("__repr__", "__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__")


class _Route(NamedTuple):
    """How the walk came to a value."""

    ignored: frozenset[str]
    is_captured: bool = True
    """Through closures and defaults alone, and no global."""


class Inputs:
    """One pass of the walk. `find_inputs` gives the last one."""

    def __init__(self, project: Project, known: Names) -> None:
        self._project = project
        self._known = known
        self._numbers: dict[tuple[int, _Route], int] = {}
        self._visited: list[object] = []
        self._pending: deque[tuple[object, str, _Route]] = deque()
        self.description: list[Any] = []
        """Plain values, one for each object visited. They refer to each other by position."""
        self.exceeds_definition = False
        """False if the function depends on nothing but its own code and the constants that it captured."""
        self.watch = Watch()
        self.states: dict[WorkingState, None] = {}
        self.cell_values: dict[int, object] = {}
        """What stands for the content of each cell that is working state, by the cell's id."""
        self.opaque: list[tuple[str, object]] = []
        """The objects whose content cannot be described, each with the variable that led to it."""
        self.names = Names()
        self.code: set[CodeType] = set()
        self.memoized: set[MemoMark] = set()
        self.installed_classes: set[str] = set()

    def walk(self, mark: MemoMark, others: Iterable[object]) -> None:
        route = _Route(mark.ignored)
        self.description.append(self._memoized(mark, route))
        self.description.append([self._value(other, "", route) for other in others])
        while self._pending:
            value, name, route = self._pending.popleft()
            try:
                self.description.append(self._visit(value, name, route))
            except Exception:
                # Some objects refuse to be inspected. That must not break the function which uses them.
                self.description.append(None)
                self.opaque.append((name, value))
        if self.names.mentions("environ", "getenv"):
            self.description.append(self._environment(mark.ignored))

    def _value(self, value: Any, name: str, route: _Route) -> Any:
        """A constant is described in place. Anything else is given a number, and visited later."""
        cls = type(value)
        if cls in values.SCALARS:
            self._note_templates([value])
            return value
        if value is MISSING:
            return ["missing"]
        if cls is tuple or cls is frozenset:
            return self._items(value, name, route)
        if cls is CodeType:
            return self._code(value, route)
        if (text := installed.constant_text(value)) is not None:
            return ["constant", text]
        number = self._numbers.setdefault((id(value), route), len(self._visited))
        if number == len(self._visited):
            self._visited.append(value)
            self._pending.append((value, name, route))
        return [number]

    def _items(self, items: Any, name: str, route: _Route) -> Any:
        kind = type(items).__name__
        if isinstance(items, dict):
            return [kind, self._items(list(items), name, route), self._items([*items.values()], name, route)]
        listed = sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)
        if values.SCALARS.issuperset(map(type, listed)):
            self._note_templates(listed)
            return [kind, listed]
        return [kind, [self._value(item, name, route) for item in listed]]

    def _note_templates(self, constants: Iterable[object]) -> None:
        """A format string such as "{settings.tone}" reads attributes that no bytecode names."""
        if self._known.mentions("format", "format_map"):
            for constant in constants:
                if type(constant) is str and "{" in constant:
                    self.names.add_template(constant)

    def _variable(self, holder: object, name: str, read: Reader, use: Use, route: _Route) -> Any:
        if name in route.ignored:
            return _OMITTED
        value, writes = read(), self._known.writes(name)
        cls = type(value)
        grows = Use.APPEND in writes or (Use.AUGMENT in writes and issubclass(cls, list | str))
        is_read = Use.READ in use or (Use.COUNT in use and not grows)
        if not is_read and (value is MISSING or issubclass(cls, _TALLIES)):
            # A log or a counter that is only written to cannot change the result.
            return _OMITTED
        # A sequence that is read as it grows is a history, and each item of it counts.
        if (writes or use & WRITES) and not (grows and issubclass(cls, (*CONTAINERS, str))):
            state = working_state(holder, name, read)
            self.states[state] = None
            read, value = state.value, state.value()
            if type(holder) is CellType and not issubclass(cls, CONTAINERS):
                self.cell_values[id(holder)] = value
        self.watch.binding(name, read, value)
        if type(holder) is not CellType and not installed.is_implied(name, value):
            self.exceeds_definition = True
        if cls is str and str(value).isidentifier():
            self.names.strings.add(str(value))
        return self._value(value, name, route)

    def _variables(self, namespace: Mapping[str, Any], uses: Mapping[str, Use], route: _Route) -> Any:
        found = [
            [name, self._variable(namespace, name, Item(namespace, name), use, route)]
            for name, use in uses.items()
        ]
        return [pair for pair in found if pair[1] is not _OMITTED]

    def _attributes(self, holder: object, uses: Mapping[str, Use], route: _Route) -> Any:
        reader = partial(Item, vars(holder)) if isinstance(holder, type) else partial(Attribute, holder)
        found = [[name, self._variable(holder, name, reader(name), uses[name], route)] for name in uses]
        return [pair for pair in found if pair[1] is not _OMITTED]

    def _used(self, names: Iterable[str], always: Collection[str] = ()) -> dict[str, Use]:
        """Those of these attributes that reachable code may use, with what it does to each."""
        known = self._known
        return {
            name: known.attributes.get(name, Use.READ)
            for name in sorted(name for name in list(names) if type(name) is str)
            if name in known.attributes or name in always or (known.reflects and not name.startswith("__"))
        }

    def _visit(self, value: Any, name: str, route: _Route) -> Any:
        cls = type(value)
        if cls is FunctionType:
            if (mark := mark_of(value)) is None:
                return self._function(value, route)
            self.memoized.add(mark)
            self.exceeds_definition = True
            return [mark.options, self._memoized(mark, route._replace(ignored=route.ignored | mark.ignored))]
        if cls is BuiltinFunctionType:
            return [value.__qualname__, self._value(value.__self__, name, route)]
        if cls is MethodType:
            return self._items([value.__func__, value.__self__], name, route)
        if issubclass(cls, ModuleType):
            return self._module(value, route)
        if issubclass(cls, type):
            return self._class(value, route)
        if top_package(cls.__module__) == "askonce":
            return None
        return [self._value(cls, name, route), self._content(value, name, route)]

    def _memoized(self, mark: MemoMark, route: _Route) -> Any:
        function = mark.function
        if type(function) is FunctionType and mark_of(function) is None:
            described = self._function(function, route, mark.covered)
        else:
            described = self._value(function, "", route)
        return [described, self._value(mark.accept, "accept", route)]

    def _function(self, function: FunctionType, route: _Route, covered: Collection[str] = ()) -> Any:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._project.owns(function.__globals__):
            return self._installed_function(function, cells, route)
        names, beyond = names_in(code), route._replace(is_captured=False)
        self.names.add(names)
        self.code.update(nested_code(code))
        # IPython's autoreload keeps a function and replaces these.
        self.watch.binding(code.co_name, Attribute(function, "__code__"), code)
        if function.__defaults__:
            self.watch.binding(code.co_name, Attribute(function, "__defaults__"), function.__defaults__)
        captured = [
            self._variable(cell, name, partial(content_of, cell), names.variables.get(name, Use.READ), route)
            for name, cell in cells.items()
        ]
        return [
            [function.__name__, self._value(function.__doc__, "", route), self._code(code, route)],
            [value for value in captured if value is not _OMITTED],
            self._value(defaults_of(function, covered), code.co_name, route),
            self._globals(function, names, beyond),
            self._attributes(function, self._used(vars(function)), route),
            [self._import(wanted, function.__globals__, beyond) for wanted in names.imports],
        ]

    def _code(self, code: CodeType, route: _Route) -> Any:
        constants = self._items(code.co_consts, "", route)
        return [code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, constants]

    def _globals(self, function: FunctionType, names: Names, route: _Route) -> Any:
        namespace = function.__globals__
        named = {name for code in nested_code(function.__code__) for name in code.co_names}
        uses = {name: use for name, use in names.variables.items() if name in named}
        if names.mentions("globals", "eval"):
            self.watch.size("globals()", namespace)
            uses = {name: Use.READ for name in sorted(namespace) if not name.startswith("__")} | uses
        built_in = [name for name in uses if name not in namespace and hasattr(builtins, name)]
        if built_in:
            self.watch.binding(built_in[0], partial(namespace.keys().isdisjoint, built_in), True)
        return self._variables(namespace, {n: use for n, use in uses.items() if n not in built_in}, route)

    def _import(self, wanted: Import, namespace: dict[str, Any], route: _Route) -> Any:
        """An import inside a function. The module is loaded now only if the function is sure to load it."""
        try:
            name = resolve_name("." * wanted.level + wanted.module, namespace.get("__package__"))
            if not self._project.owns_unloaded(name):
                return None
        except (ImportError, ValueError):
            return None
        if wanted.certain:
            # If this fails, the function meets the same error itself.
            with suppress(Exception):
                __import__(wanted.module, namespace, None, wanted.names, wanted.level)
        self.exceeds_definition = True
        return self._variables(sys.modules, dict.fromkeys((top_package(name), name), Use.READ), route)

    def _installed_function(self, function: FunctionType, cells: dict[str, CellType], route: _Route) -> Any:
        """An installed function is identified by its name and by what it wraps, and not by its state."""
        changing = names_in(function.__code__).variables
        held = []
        for name, cell in cells.items():
            value = content_of(cell)
            is_kept = (
                type(value) in values.SCALARS or callable(value) or self._project.owns_class(type(value))
            )
            if is_kept and not changing.get(name, UNUSED) & WRITES:
                self.watch.binding(name, partial(content_of, cell), value)
                held.append(self._value(value, name, route))
        # `registry` holds the implementations of a singledispatch function.
        wrapped = [vars(function).get(name) for name in ("__wrapped__", "registry")]
        return [function.__module__, function.__qualname__, held, self._items(wrapped, "", route)]

    def _module(self, module: ModuleType, route: _Route) -> Any:
        namespace, route = vars(module), route._replace(is_captured=False)
        if self._project.owns(namespace):
            self.exceeds_definition = True
            self.watch.size(module.__name__, namespace)
            uses = self._used(namespace, ("__getattr__",))
        else:
            uses = {n: Use.READ for n in self._known_of(namespace) if installed.is_setting(namespace[n])}
        return [module.__name__, self._variables(namespace, uses, route)]

    def _known_of(self, names: Collection[str]) -> list[str]:
        return sorted(name for name in self._known.attributes if name in names)

    def _class(self, cls: Any, route: _Route) -> Any:
        title = [cls.__module__.replace("__mp_main__", "__main__"), cls.__qualname__]
        if not self._project.owns_class(cls):
            self.installed_classes.add(".".join(title))
            return title
        self.exceeds_definition = True
        members = dict(vars(cls))
        self.watch.size(cls.__name__, vars(cls))
        # Python calls the special methods, and a framework may use any member of its subclass.
        has_framework = any(
            not self._project.owns_class(base) and base.__module__ not in _ORDINARY_BASES
            for base in cls.__mro__
        )
        always = [
            name
            for name, member in members.items()
            if (_is_written_method(cls, name, member) if name.startswith("__") else has_framework)
            and (type(member) is FunctionType or not name.startswith("_"))
        ]
        related = [*cls.__bases__, *members.get("_member_map_", {}).values()]
        if self._known.mentions("__subclasses__"):
            related += self.watch.result(cls.__name__, partial(type.__subclasses__, cls))
        return [
            [*title, self._value(members.get("__doc__"), "", route), installed.schema_of(cls)],
            self._items(related, cls.__name__, route),
            self._attributes(cls, self._used(members, always), route),
        ]

    def _content(self, value: Any, name: str, route: _Route) -> Any:
        """What an instance holds."""
        cls = type(value)
        if hasattr(cls, "__cache_key__"):
            with suppress(Unsupported):
                return self.watch.result(name, lambda: values.encode(value.__cache_key__()))
        if issubclass(cls, enum.Enum):
            return [value._name_, self._value(value._value_, name, route)]
        if cls is ContextVar:
            self.exceeds_definition = True
            self.watch.binding(name, partial(value.get, MISSING), held := value.get(MISSING))
            return self._value(held, name, route)
        if cls in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
            self.names.reflects |= cls is not operator.itemgetter
            return self._value(value.__reduce__(), name, route)
        # A buffer whose content the code never asks for is only a log.
        if cls in (io.StringIO, io.BytesIO) and self._known.mentions("getvalue"):
            self.exceeds_definition = True
            return self.watch.result(name, value.getvalue)
        if installed.is_array(value):
            self.exceeds_definition = True
            return self.watch.result(name, partial(installed.array_digest, value))
        parts = [self._builtin_part(value, name, route)]
        if (named := installed.contents_of(cls)) is not None:
            parts.append(self._items([getattr(value, part, None) for part in named], name, route))
            if "template" in named:
                self.watch.binding(name, Attribute(value, "template"), value.template)
        if self._project.owns_class(cls) or installed.is_record(cls):
            parts.append(self._instance(value, name, route))
        elif parts == [None]:
            parts.append(self._installed_object(value, name, route))
        return parts

    def _builtin_part(self, value: Any, name: str, route: _Route) -> Any:
        cls = type(value)
        if issubclass(cls, CONTAINERS):
            self.exceeds_definition = True
            return self._items(self.watch.container(name, value), name, route)
        if issubclass(cls, tuple | frozenset):
            return self._items(value, name, route)
        return next(
            (base.__repr__(value) for base in (str, bytes, int, float) if issubclass(cls, base)), None
        )

    def _instance(self, value: Any, name: str, route: _Route) -> Any:
        cls = type(value)
        held = value_classes.attributes(value) | own_attributes(value)
        for hidden in ("__pydantic_extra__", "__pydantic_private__"):
            held |= held.pop(hidden, None) or {}
        # A record is often used whole, as by `asdict` or in an f-string.
        fields = installed.fields_of(value) if installed.is_record(cls) else ()
        if not (self._project.owns_class(cls) or installed.is_namespace(cls)):
            return self._attributes(value, {n: _use_by_package(n, held.get(n)) for n in fields}, route)
        if not (dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen):  # type: ignore[attr-defined]
            self.watch.attribute_count(name, value)
        # An attribute that starts out on the class, such as `calls = 0`, moves here when it is assigned.
        inherited = [n for n, use in self._known.attributes.items() if use & WRITES and _is_default(cls, n)]
        kept = [n for n in held if not isinstance(getattr(cls, n, None), cached_property)]
        return self._attributes(value, self._used([*kept, *inherited], fields), route)

    def _installed_object(self, value: Any, name: str, route: _Route) -> Any:
        """A client, a connection or an index: only its settings and the code that it wraps can be seen."""
        held = dict(own_attributes(value))
        endpoint = [n for n in held if installed.is_endpoint_setting(n, held[n])]
        endpoint = endpoint or [n for n in installed.INNER_CLIENTS if held.get(n) is not None]
        settings = [n for n in self._known_of(held) if installed.is_setting(held[n])]
        uses = {n: Use.READ for n in held if n in endpoint or self._leads_to_project(held[n])}
        if not (endpoint or "__wrapped__" in uses or route.is_captured):
            self.opaque.append((name, value))
            settings += [n for n in held if not n.startswith("_") and type(held[n]) in _SETTING_TYPES]
        uses |= {n: _use_by_package(n, held[n]) for n in settings if not n.isupper()}
        # Django and its like load their settings when they are first read.
        constants = [
            [n, self.watch.result(n, partial(installed.lazy_setting, value, n))]
            for n in sorted(self._known.attributes)
            if n.isupper() and n not in route.ignored and installed.lazy_setting(value, n) is not None
        ]
        self.exceeds_definition |= bool(constants)
        return [self._attributes(value, uses, route), constants]

    def _leads_to_project(self, value: Any) -> bool:
        if type(value) is FunctionType:
            return "__wrapped__" in vars(value) or self._project.owns(value.__globals__)
        return self._project.owns_class(value if issubclass(type(value), type) else type(value))

    def _environment(self, ignored: Collection[str]) -> Any:
        """The code reads environment variables, so each of its constants may be the name of one."""
        names = sorted(name for name in self.names.strings if name.isupper() or name in os.environ)
        found = [[n, self.watch.result(n, partial(os.environ.get, n))] for n in names if n not in ignored]
        self.exceeds_definition |= any(value is not None for _, value in found)
        return found


def find_inputs(project: Project, mark: MemoMark, others: Sequence[object] = ()) -> Inputs:
    """`others` are the classes and functions that a call brings with its arguments."""
    known = Names()
    while True:
        inputs = Inputs(project, known)
        inputs.walk(mark, others)
        before = dict(known.variables), dict(known.attributes), known.reflects
        known.add(inputs.names)
        if before == (known.variables, known.attributes, known.reflects):
            return inputs


def _use_by_package(name: str, value: object) -> Use:
    """An installed package's code is not read. It may count in any number, and fill in a private field."""
    may_be_assigned = type(value) in (int, float) or (value is None and name.startswith("_"))
    return Use.READ | Use.ASSIGN if may_be_assigned else Use.READ


def _is_default(cls: type, name: str) -> bool:
    return any(type(vars(base).get(name, MISSING)) in values.SCALARS for base in cls.__mro__)


def _is_written_method(cls: type, name: str, member: object) -> bool:
    """The comparisons that a dataclass is given read every field, but say nothing about what is used."""
    if type(member) is not FunctionType or name.startswith("__annotate"):
        return False
    code = getattr(member, "__wrapped__", member).__code__ if name in _GENERATED_METHODS else None
    return not (code and code.co_filename == "<string>" and dataclasses.is_dataclass(cls))
