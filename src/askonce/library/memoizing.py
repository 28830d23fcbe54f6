"""From a call to its key: memoized functions, and computations under a key of the caller's."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

from askonce.core.digest import digest, digest_of
from askonce.core.errors import SettingsError
from askonce.core.recent import Recent
from askonce.engine.request import CacheRequest
from askonce.library.arguments import ArgumentBinder, encode_key
from askonce.library.computation import Computation, from_memory
from askonce.library.definitions import MARK, MemoMark
from askonce.library.identity import Identity
from askonce.library.inputs import find_inputs
from askonce.library.lineage import Reach
from askonce.library.options import MemoOptions
from askonce.library.project import Project, calling_module, file_of, notebook_of, root_of
from askonce.library.questions import MarkedQuestion
from askonce.library.scopes import Scope, current_scope
from askonce.library.sessions import Sessions
from askonce.library.watch import content_of

log = logging.getLogger("askonce")

_SHORT = 256
_REQUEST_BYTES = 1000
_MOST_IDENTITIES = 64


class Memoized:
    """A memoized function, with all that stays the same from one call to the next."""

    def __init__(self, function: Callable[..., Any], sessions: Sessions, given: Mapping[str, Any]) -> None:
        options = dict(given)
        name, semantic = options.pop("name", None), options.pop("semantic", None)
        ignored = _names("ignore", options.pop("ignore", None))
        ignored_globals = _names("ignore_globals", options.pop("ignore_globals", None))
        self.title = title = name or getattr(function, "__qualname__", type(function).__qualname__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SettingsError(f"{title} is a generator, which cannot be memoized: return a list instead")
        self.options = MemoOptions(title, options, sessions.settings.defaults)
        self.binder = ArgumentBinder(function, ignored)
        self.question_place = self._find_question(semantic, sessions)
        user = calling_module()
        self.project = Project(user)
        self.home = getattr(inspect.unwrap(function), "__globals__", user)
        # Many a module is called `app`, and every notebook is called `__main__`.
        place = str(file_of(self.home)) if sessions.is_place_shared else ""
        self.surroundings = [ignored, place + notebook_of(self.home), *ignored_globals]
        digested = self.options.digest_with(digest_of(ignored, ignored_globals)).with_lifetimes
        self.mark = MemoMark(
            function, digested, self.options.accept, name, self.binder.covered, frozenset(ignored_globals)
        )
        self.unsettled_calls = 0
        """How many computations in a row have seen one of their inputs change."""
        self._recent_calls = sessions.recent_calls
        self._versions: dict[tuple[object, ...], FunctionVersion] = {}

    def _find_question(self, semantic: str | None, sessions: Sessions) -> int | None:
        if semantic is None:
            if self.options.template:
                raise SettingsError(f"template needs semantic=, which names the question of {self.title}")
            return None
        if semantic not in self.binder.names:
            raise SettingsError(f"semantic: {self.title} has no parameter called {semantic!r}")
        if sessions.settings.semantic.mode == "off":
            log.warning('%s matches exactly only: the cache was not made with semantic="on"', self.title)
        return self.binder.names.index(semantic)

    def identify(
        self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "tuple[FunctionVersion, CacheRequest]":
        """A repeat is recognised by a sample of each long argument and one comparison, without hashing it."""
        binder = self.binder
        bound: Sequence[Any] = (
            args if len(args) == binder.as_given and not kwargs else binder.bind(args, kwargs)
        )
        sample: list[object] = [None, scope.digest, scope.user]
        whole: object = bound
        others: tuple[object, ...] = ()
        for value in bound:
            kind = type(value)
            if kind is str:
                sample.append(value if len(value) <= _SHORT else value[:: len(value) >> 5])
            elif kind is int or value is None:
                sample.append(value)
            else:
                code: dict[object, None] = {}
                whole = encoded = binder.encode(bound, code)
                sample[3:] = [encoded if len(encoded) <= _SHORT else encoded[:: len(encoded) >> 6]]
                others = tuple(code)
                break
        version = self._versions.get(others)
        if version is None or version.has_changed():
            version = self.renew(others)
        sample[0] = version.digests.with_lifetimes
        known = self._recent_calls.get(probe := tuple(sample))
        if known is not None and known[0] == whole:
            return version, known[1]
        encoded = whole if isinstance(whole, bytes) else binder.encode(bound)
        request = self.options.cache_request(version.digests, scope, digest(encoded))
        self._recent_calls.put(probe, (whole, request), len(encoded) + _REQUEST_BYTES)
        return version, request

    def renew(self, others: tuple[object, ...]) -> "FunctionVersion":
        """This is first done at the first call, since helpers may be defined below the function."""
        version = FunctionVersion(self, others)
        if not self._versions and version.identity.tokens:
            log.info(
                "%s uses a mutable object: without name=, only this process finds its results", self.title
            )
        if len(self._versions) >= _MOST_IDENTITIES:
            self._versions = {key: kept for key, kept in list(self._versions.items()) if not key}
        self._versions[others] = version
        return version

    def owner(self) -> object:
        """The class that a method is defined in. Its other methods count even if `self` is ignored."""
        *path, _ = getattr(self.mark.function, "__qualname__", "").split(".")
        found = self.home.get(path[0]) if path else None
        for name in path[1:]:
            found = getattr(found, "__dict__", {}).get(name)
        return found if isinstance(found, type) else None


class FunctionVersion:
    """A memoized function while its code and its inputs stay as they are."""

    def __init__(self, memoized: Memoized, others: tuple[object, ...]) -> None:
        self._memoized, self._others = memoized, others
        self.identity = Identity(memoized.project, memoized.home, memoized.mark, [memoized.owner(), *others])
        self.function, self.options = memoized.mark.function, memoized.options
        self.mark: MemoMark | None = memoized.mark
        self.digests = self.options.digest_with(digest_of(self.identity.digest, *memoized.surroundings))
        self.has_changed = self.identity.watch.has_changed

    def reach(self) -> Reach:
        return self.identity.reach

    def running(self) -> AbstractContextManager[None]:
        return self.identity.running()

    def is_current(self) -> bool:
        memoized = self._memoized
        if not self.has_changed() or memoized.renew(self._others).digests == self.digests:
            memoized.unsettled_calls = 0
            return True
        memoized.unsettled_calls += 1
        if memoized.unsettled_calls == 2:
            name = self.identity.watch.first_change()
            message = "%s is not cached: it reads %r, which changes while it runs. If that cannot change "
            log.warning(message + "the result, pass ignore_globals=[%r]", memoized.title, name, name)
        return False

    def key_for(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        return self._memoized.identify(scope, args, kwargs)[1].key

    def question(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> MarkedQuestion | None:
        binder, place = self._memoized.binder, self._memoized.question_place
        if place is None:
            return None
        bound = list(binder.bind(args, kwargs))
        text, bound[place] = bound[place], None
        rest = [value for value in bound if value is not None]
        return MarkedQuestion(text, rest, binder.encode([*bound, place])) if type(text) is str else None


def memoize(function: Callable[..., Any], sessions: Sessions, options: Mapping[str, Any]) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(memoize(function.__func__, sessions, options))
    if not callable(function):
        raise SettingsError(f"memoize takes a function, and its options by name, not {function!r}")
    memoized = Memoized(function, sessions, options)
    identify = memoized.identify

    def blocking(*args: Any, **kwargs: Any) -> Any:
        session, scope = sessions.blocking(), current_scope.get()
        version, request = identify(scope, args, kwargs)
        if found := from_memory(session, scope, version, request):
            return found[0]
        return Computation(session, scope, version, request, args, kwargs).wait()

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        session, scope = sessions.on_loop(), current_scope.get()
        version, request = identify(scope, args, kwargs)
        if found := from_memory(session, scope, version, request):
            return found[0]
        return await Computation(session, scope, version, request, args, kwargs).result()

    wrapper = memoized.mark.wrapper = wraps(function)(awaited if is_async(function) else blocking)
    setattr(wrapper, MARK, memoized.mark)
    return wrapper


_reaches: Recent[tuple[object, ...], Reach] = Recent(1024)


class Keyed:
    """A call of `get_or_compute`. Its key alone names the result, whatever function computes it."""

    mark: MemoMark | None = None

    def __init__(
        self, key: object, function: Callable[[], Any], sessions: Sessions, given: Mapping[str, Any]
    ) -> None:
        if not callable(function):
            raise SettingsError(f"get_or_compute takes a function to call, not a {type(function).__name__}")
        options = dict(given)
        self.function: Callable[..., Any] = function
        self._key, self._question, self._user = key, options.pop("question", None), sessions.user
        self.options = MemoOptions("get_or_compute", options, sessions.settings.defaults)
        if self.options.template and self._question is None:
            raise SettingsError("template needs question, which holds the user's own question")
        place = ""
        if sessions.is_place_shared:
            folders = dict.fromkeys((Path.cwd(), root_of(self._user)))
            place = "\0".join(map(str, folders)) + notebook_of(self._user)
        self.digests = self.options.digest_with(place)

    def cache_request(self, scope: Scope) -> CacheRequest:
        arguments = digest(encode_key([self._key, self._question]))
        return self.options.cache_request(self.digests, scope, arguments)

    def reach(self) -> Reach:
        """It is remembered by the code, because the function itself is often a new lambda for each call."""
        function = self.function
        parts: list[object] = [function.func, *function.args] if isinstance(function, partial) else [function]
        parts += map(content_of, getattr(function, "__closure__", None) or ())
        shape = tuple(map(_shape_of, parts))
        if (reach := _reaches.get(shape)) is None:
            mark, project = MemoMark(function), Project(self._user)
            _reaches.put(shape, reach := Reach(find_inputs(project, mark), mark, project))
        return reach

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()

    def is_current(self) -> bool:
        return True

    def key_for(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        return self.cache_request(scope).key

    def question(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> MarkedQuestion | None:
        text = self._question
        return MarkedQuestion(text, self._key, encode_key(self._key)) if type(text) is str else None


def _shape_of(value: object) -> object:
    function = getattr(value, "__func__", value) if inspect.ismethod(value) else value
    if type(function) is not FunctionType:
        return type(function)
    return vars(function).get(MARK) or (function.__code__, id(function.__globals__))


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _names(option: str, given: str | Iterable[str] | None) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    if wrong := [name for name in names if not isinstance(name, str)]:
        raise SettingsError(f"{option} takes names in quotes, not a {type(wrong[0]).__name__}")
    return sorted(names)
