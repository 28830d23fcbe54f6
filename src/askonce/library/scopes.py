"""Who a block of code is working for. Follows the context of threads and tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import ParamSpec, TypeVar

from askonce.core.digest import digest_of
from askonce.core.errors import SettingsError
from askonce.core.markers import LONGEST_NAME, scope_markers
from askonce.library.lineage import depends_on

P = ParamSpec("P")
T = TypeVar("T")

_NO_PERMISSIONS = ("(none)",)
"""A caller with no permissions is not one whose permissions were never stated."""


class Scope:
    __slots__ = ("access", "depends", "digest", "headers", "markers", "tenant", "versions")

    def __init__(
        self, tenant: str, access: tuple[str, ...], versions: dict[str, str], depends: tuple[str, ...]
    ) -> None:
        self.tenant, self.access, self.versions, self.depends = tenant, access, versions, depends
        labels = [f"{name}={value}" for name, value in sorted(versions.items())]
        self.digest = digest_of(tenant, access, labels, depends)
        self.markers = tuple(scope_markers(tenant, access))
        fields = {b"tenant": [tenant], b"access": access, b"versions": labels, b"depends": depends}
        self.headers = [
            (b"askonce-" + name, ", ".join(held).encode()) for name, held in fields.items() if any(held)
        ]


current_scope = ContextVar("askonce.scope", default=Scope("", (), {}, ()))  # noqa: B039


@contextmanager
def scope(
    *,
    tenant: str = ...,  # type: ignore[assignment]
    access: Iterable[str] = ...,  # type: ignore[assignment]
    versions: Mapping[str, str | int] | None = None,
    depends: Iterable[str] = (),
) -> Iterator[None]:
    """Key every cached call in the block by these.

    An inner block replaces `tenant` and `access`, and adds to `versions` and `depends`. None is refused
    for the first two: a lookup that found no tenant must not fall into the partition that all share.
    """
    outer = current_scope.get()
    added = _names("depends", depends)
    labels = {_name("versions", name, ",="): _label(value) for name, value in (versions or {}).items()}
    inner = Scope(
        outer.tenant if tenant is ... else _name("tenant", tenant, ""),  # type: ignore[comparison-overlap]
        outer.access if access is ... else _names("access", access) or _NO_PERMISSIONS,  # type: ignore[comparison-overlap]
        outer.versions | labels,
        tuple(sorted({*outer.depends, *added})),
    )
    depends_on(*added)
    token = current_scope.set(inner)
    try:
        yield
    finally:
        current_scope.reset(token)


def in_context(function: Callable[P, T]) -> Callable[P, T]:
    """Carry the present scope and cached call into other threads, which otherwise start with neither."""
    context = copy_context()

    @wraps(function)
    def carried(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return carried


def _label(value: object) -> str:
    return _name("versions", str(value) if type(value) is int else value, ",")


def _names(option: str, given: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise SettingsError(f"{option} takes a list of names, not {given!r}")
    return tuple(
        sorted({_name(option, name, ",") for name in ([given] if isinstance(given, str) else given)})
    )


def _name(option: str, name: object, separators: str) -> str:
    """The rules of the gateway's headers, so that one invalidation means the same to both."""
    if not isinstance(name, str) or not name.strip(", \t\r\n"):
        raise SettingsError(f"{option} takes a name, not {name!r}")
    if len(name) > LONGEST_NAME:
        raise SettingsError(f"{option} takes names of up to {LONGEST_NAME} characters")
    if found := [separator for separator in separators if separator in name]:
        raise SettingsError(f"{option}: {name!r} holds {found[0]!r}, which separates names")
    return str.strip(name)
