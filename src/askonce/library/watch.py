"""Noticing, cheaply enough for every call, that something a function reads has changed."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import is_not
from types import CellType, MappingProxyType
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Struct

from askonce.library.conditions import Condition, can_follow_a_dot, compiled
from askonce.library.values import SCALARS

MISSING = object()
"""The value of a variable that is not set."""
MAPPINGS = (dict, MappingProxyType)
CONTAINERS = (*MAPPINGS, list, set, deque, bytearray)

Reader = Callable[[], object]

_MOST_TEXTS_WATCHED = 64


class Attribute(Struct, frozen=True):
    """A reader that a watch can check without calling it."""

    holder: object
    name: str

    def __call__(self) -> object:
        return getattr(self.holder, self.name, MISSING)


class Item(Struct, frozen=True):
    """A reader that a watch can check without calling it."""

    holder: Mapping[str, object]
    name: str

    def __call__(self) -> object:
        return self.holder.get(self.name, MISSING)


class Watch:
    """A set of checks, each under the name of the variable that it belongs to.

    All are added before `has_changed` is first called.
    """

    def __init__(self) -> None:
        self._named: list[tuple[str, Condition]] = []
        self._container_names: list[str] = []
        self._containers: list[Collection[Any]] = []
        self._copies: list[Collection[Any]] = []
        self._views: list[Iterable[object]] = []
        self._items: list[object] = []
        self._mappings: list[Iterable[object]] = []
        self._keys: list[object] = []
        self._checks: list[Callable[[], object]] = []

    def _add(self, name: str, expression: str, *operands: object) -> None:
        self._named.append((name, Condition(expression, operands)))

    def binding(self, name: str, read: Reader, held: object) -> None:
        """`read` must go on returning this very object."""
        if type(read) is Item:
            self._add(name, "{}.get({}, {}) is {}", read.holder, read.name, MISSING, held)
        elif type(read) is Attribute and held is not MISSING and can_follow_a_dot(read.name):
            self._add(name, f"{{}}.{read.name} is {{}}", read.holder, held)
        else:
            self._add(name, "{}() is {}", read, held)

    def result(self, name: str, read: Callable[[], Any]) -> Any:
        """`read` must go on returning a value equal to its present one, which is returned."""
        self._add(name, "{}() == {}", read, held := read())
        return held

    def size(self, name: str, namespace: Sized) -> None:
        self._add(name, "len({}) == {}", namespace, len(namespace))

    def attribute_count(self, name: str, value: object) -> None:
        if type(value).__getattribute__ is object.__getattribute__ and (held := own_attributes(value)):
            self._add(name, "len({}.__dict__) == {}", value, len(held))
        else:
            self.result(name, lambda: len(own_attributes(value)))

    def container(self, name: str, live: Any) -> Any:
        """Watch one level of a container, and return a copy of that level."""
        copy = _shallow_copy(live)
        self._container_names.append(name)
        self._containers.append(live)
        self._copies.append(copy)
        # Equality is some ten times quicker than a test of identity, but it takes 1 for True and ignores the
        # order of a dictionary. So it is trusted only with texts, and a dictionary's keys are listed.
        is_mapping = isinstance(live, MAPPINGS)
        for view in (live, live.values()) if is_mapping else () if type(copy) is bytearray else (live,):
            items = list(view)
            if not set(map(type, items)) <= {str}:
                self._views.append(view)
                self._items += items
            elif is_mapping and view is live and len(items) > 1:
                self._mappings.append(live)
                self._keys += items
        return copy

    def has_changed(self) -> bool:
        checks = self._checks or self._compile()
        try:
            for holds in checks:
                if not holds():
                    return True
        except Exception:
            # An attribute is gone, a new item refuses to be compared, as an array does, or another thread is
            # changing a container.
            return True
        return False

    def _compile(self) -> list[Callable[[], object]]:
        conditions = [condition for _, condition in self._named]
        if self._containers:
            conditions.append(Condition("{} == {}", (self._containers, self._copies)))
        if self._keys:
            conditions.append(Condition("[*{}(*{})] == {}", (chain, tuple(self._mappings), self._keys)))
        if self._items:
            operands = is_not, chain, tuple(self._views), self._items
            conditions.append(Condition("not any(map({}, {}(*{}), {}))", operands))
        self._checks = compiled(conditions)
        return self._checks

    def first_change(self) -> str:
        """The name of a variable that has changed, for a message."""
        containers = zip(self._container_names, self._containers, self._copies, strict=True)
        named = chain(self._named, ((name, Condition("{} == {}", (a, b))) for name, a, b in containers))
        return next((name for name, condition in named if not _holds(condition)), "a variable")


def _holds(condition: Condition) -> bool:
    try:
        return bool(compiled([condition])[0]())
    except Exception:
        return False


def _shallow_copy(live: Any) -> Any:
    if isinstance(live, MAPPINGS):
        return dict(live)
    return next(kind(live) for kind in (list, set, deque, bytearray) if isinstance(live, kind))


def _deep_copy(value: Any, copies: dict[int, Any]) -> Any:
    """Copies the containers only. Any other object stays itself."""
    if not issubclass(type(value), CONTAINERS):
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = _shallow_copy(value)
        if isinstance(copy, dict | list):
            for key, item in list(copy.items() if isinstance(copy, dict) else enumerate(copy)):
                copy[key] = _deep_copy(item, copies)
    return copies[id(value)]


class WorkingState:
    """A variable that memoized code both reads and updates, such as a counter or a client made on first use.

    If those updates counted, every miss would change the key and no call could hit. So `value` leaves out
    what changes while such code runs, and follows what changes at any other time. One text in place
    of another is no bookkeeping, though, so that always counts.
    """

    def __init__(self, holder: object, read: Reader) -> None:
        self._holder = holder
        """This state is found by the holder's id. Keeping a reference stops Python from reusing that id."""
        self._read = read
        self._lock = threading.RLock()
        self._running = 0
        self._value = _deep_copy(self._look(), {})

    def value(self) -> object:
        if (self._texts if self._running else self._watch).has_changed():
            with self._lock:
                if (self._texts if self._running else self._watch).has_changed():
                    self._value = _deep_copy(self._look(), {})
        return self._value

    @contextmanager
    def updating(self) -> Iterator[None]:
        with self._lock:
            self.value()
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self.value()
                self._look()
                self._running -= 1

    def _look(self) -> object:
        """Watch the variable as it now stands, with the attributes of an object that it holds."""
        watch, live, seen = Watch(), self._read(), set()
        watch.binding("", self._read, live)
        pending = [live]
        if not callable(live) and type(attributes := own_attributes(live)) is dict:
            for name, held in list(attributes.items()):
                watch.binding("", partial(attributes.get, name), held)
        while pending:
            value = pending.pop()
            if issubclass(type(value), CONTAINERS) and id(value) not in seen:
                seen.add(id(value))
                copy = watch.container("", value)
                items = copy.values() if type(copy) is dict else copy
                pending += [item for item in items if type(item) not in SCALARS]
        self._watch, self._texts = watch, _watch_texts(self._read, live)
        return live


def _watch_texts(read: Reader, live: object) -> Watch:
    watch = Watch()
    if type(live) is str and live:
        watch.result("", read)
    elif type(live) is dict and len(live) <= _MOST_TEXTS_WATCHED:
        for key, item in list(live.items()):
            if type(item) is str and item:
                watch.result("", partial(live.get, key, item))
    return watch


def content_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def own_attributes(value: object) -> Any:
    """An object's dictionary, taken without running any code of a proxy or a lazy object."""
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, RuntimeError):
        return {}


_states: WeakValueDictionary[tuple[int, str], WorkingState] = WeakValueDictionary()
_of_modules: set[WorkingState] = set()
"""These are kept for good, so that a function which is defined again finds the same starting value."""


def working_state(holder: object, name: str, read: Reader) -> WorkingState:
    """All functions that update one variable share its state."""
    state = _states.get((id(holder), name))
    if state is None:
        state = _states.setdefault((id(holder), name), WorkingState(holder, read))
    if type(holder) is dict:
        _of_modules.add(state)
    return state
