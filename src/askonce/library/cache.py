"""`Cache` and `AsyncCache`."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

from msgspec.structs import replace

from askonce.core.errors import RequestError, SettingsError
from askonce.core.invalidation import read_selector
from askonce.engine.invalidator import read_labels
from askonce.library import scopes
from askonce.library.computation import Computation
from askonce.library.lineage import last_outcome
from askonce.library.memoizing import Keyed, is_async, memoize
from askonce.library.options import FunctionOptions, KeyOptions
from askonce.library.session import Observer, Session, tell
from askonce.library.sessions import Sessions
from askonce.runtime.blocking import run
from askonce.settings.loading import load_settings
from askonce.settings.model import Settings

if TYPE_CHECKING:
    import httpx2

    from askonce.library.recorded import RecordedRun
    from askonce.library.transports import AsyncTransport, BlockingTransport

P = ParamSpec("P")
T = TypeVar("T")


class Flags(TypedDict, total=False):
    """The flags of `askonce serve` that apply to a program."""

    store: str | None
    namespace: str | None
    preset: Literal["support"]
    one_account: bool
    ignore_text: list[str]
    ttl: float | str
    reuse_sampled: bool
    offline: bool
    semantic: Literal["off", "shadow", "on", "read-only"]
    error_budget: float
    encoder: str
    memory_mb: float
    disk_mb: float


class Selection(TypedDict, total=False):
    """Give one of these. `tenant` may also stand beside another, which it then confines to that tenant."""

    depends: Iterable[str]
    tenant: str
    access: str
    model: str
    credential: str
    entry: str
    user: str | int
    all: bool


class BaseCache:
    scope = staticmethod(scopes.scope)
    last_outcome = staticmethod(last_outcome)

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        on_outcome: Observer | None = None,
        recordings: str | os.PathLike[str] | None = None,
        refresh: bool = False,
        **flags: Unpack[Flags],
    ) -> None:
        """Keywords override ASKONCE_* variables, which override the `config` file."""
        given = {**flags, "data_dir": None if data_dir is None else os.fspath(data_dir)}
        settings = load_settings(None if config is None else Path(config), given, os.environ)
        if settings.data_dir is not None:
            settings = replace(settings, data_dir=str(settings.folder))
        # A gateway may share the file. Its services, callers and workers do not apply to a program.
        settings = replace(settings, services={}, callers={}, workers=1)
        self._recorded: RecordedRun | None = None
        if recordings is not None:
            from askonce.library import recorded

            self._recorded = recorded.RecordedRun(
                Path(recordings), settings, refresh, partial(tell, on_outcome)
            )
            # Functions may run offline, since their calls are replayed. To record anew, they must run.
            defaults = replace(settings.defaults, cache=settings.defaults.cache and not refresh)
            settings = replace(settings, offline=False, defaults=defaults)
        elif refresh:
            raise SettingsError("refresh needs recordings, the folder to record anew")
        self._sessions = Sessions(settings, on_outcome, _is_place_shared(settings, given))
        # A program that only records must not need a data folder.
        if recordings is None or data_dir is not None:
            self._sessions.verify()

    def __cache_key__(self) -> str:
        """It does not matter to a function's identity which cache it has captured."""
        return ""

    @overload
    def memoize(self, function: Callable[P, T], /, **options: Unpack[FunctionOptions]) -> Callable[P, T]: ...

    @overload
    def memoize(
        self, /, **options: Unpack[FunctionOptions]
    ) -> Callable[[Callable[P, T]], Callable[P, T]]: ...

    def memoize(self, function: Any = None, /, **options: Unpack[FunctionOptions]) -> Any:
        """Keep a function's or coroutine's results, by its code, its arguments and the present scope."""
        decorate = partial(memoize, sessions=self._sessions, options=options)
        return decorate if function is None else decorate(function)

    def _computation(
        self, session: Session, key: object, compute: Callable[[], Any], options: KeyOptions
    ) -> Computation:
        job, scope = Keyed(key, compute, self._sessions, options), scopes.current_scope.get()
        return Computation(session, scope, job, job.cache_request(scope), (), {})


def _is_place_shared(settings: Settings, given: Mapping[str, object]) -> bool:
    """Whether the store is the default one, or one that only an environment variable names."""
    if settings.store.namespace:
        return not settings.store.shared and settings.data_dir is None
    if settings.store.shared:
        return given.get("store") is None and bool(os.environ.get("ASKONCE_STORE"))
    return given["data_dir"] is None and (
        settings.data_dir is None or bool(os.environ.get("ASKONCE_DATA_DIR"))
    )


async def _invalidate(session: Session, selection: Selection) -> None:
    from askonce.monitoring.entries import invalidate_directly

    fields: dict[str, Any] = dict(selection)
    # If it were simply left out, it would widen the selector from one tenant to all of them.
    if unset := [name for name, value in fields.items() if value is None]:
        raise SettingsError(f"invalidate: {unset[0]} is None")
    if "depends" in fields:
        fields["depends"] = [names] if isinstance(names := fields["depends"], str) else list(names)
    if type(fields.get("user")) is int:
        fields["user"] = str(fields["user"])
    try:
        await invalidate_directly(session.engine, session.settings, read_selector(fields))
    except RequestError as error:
        # A program takes the id from an outcome, and cannot know whether that answer has expired since.
        if error.status != 404:
            raise
        logging.getLogger("askonce").warning("invalidate: %s", error)


async def _set_versions(session: Session, labels: Mapping[str, str | None]) -> dict[str, str]:
    return await session.engine.invalidator.set_labels(read_labels(dict(labels)))


class Cache(BaseCache):
    """A cache for SDK calls and Python functions. Safe to share among threads, and across a fork."""

    def http_client(self, package: ModuleType | None = None, /, **options: Any) -> "httpx2.Client":
        """A client for an SDK, as in `OpenAI(http_client=...)`. It takes the options of `httpx2.Client`.

        It is made with httpx if the SDKs that are imported need that. To choose, pass `httpx` or `httpx2`.
        """
        from askonce.library.transports import make_client

        return make_client(self._recorded or self._sessions, package, options, awaited=False)  # type: ignore[no-any-return]

    def http_transport(self, **options: Any) -> "BlockingTransport":
        """For an SDK that makes its own client, as in `ollama.Client(transport=...)`."""
        from askonce.library.transports import BlockingTransport

        return BlockingTransport(self._recorded or self._sessions, options)

    def get_or_compute(self, key: object, compute: Callable[[], T], **options: Unpack[KeyOptions]) -> T:
        """Return the result kept under this key in the present scope, or call `compute` and keep that."""
        if is_async(compute):
            raise SettingsError("get_or_compute was given a coroutine function: use AsyncCache for those")
        return self._computation(self._sessions.blocking(), key, compute, options).wait()  # type: ignore[no-any-return]

    def invalidate(self, **selection: Unpack[Selection]) -> None:
        """Once this returns, nobody on the same store gets those answers. Raises StoreError otherwise."""
        run(_invalidate(self._sessions.blocking(), selection))

    def set_versions(self, labels: Mapping[str, str | None]) -> dict[str, str]:
        """Set the operator's labels, for everyone on the same store. Returns all that are now in force."""
        return run(_set_versions(self._sessions.blocking(), labels))

    def close(self) -> None:
        """Stop the routine work and close the connections. Using the cache again reopens them."""
        if self._recorded is not None:
            self._recorded.settle()
        self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncCache(BaseCache):
    """`Cache`, awaited on asyncio."""

    def http_client(self, package: ModuleType | None = None, /, **options: Any) -> "httpx2.AsyncClient":
        """A client for an SDK, as in `AsyncOpenAI(http_client=...)`. See `Cache.http_client`."""
        from askonce.library.transports import make_client

        return make_client(self._recorded or self._sessions, package, options, awaited=True)  # type: ignore[no-any-return]

    def http_transport(self, **options: Any) -> "AsyncTransport":
        """For an SDK that makes its own client, as in `ollama.AsyncClient(transport=...)`."""
        from askonce.library.transports import AsyncTransport

        return AsyncTransport(self._recorded or self._sessions, options)

    async def get_or_compute(
        self, key: object, compute: Callable[[], Awaitable[T]], **options: Unpack[KeyOptions]
    ) -> T:
        return await self._computation(self._sessions.on_loop(), key, compute, options).result()  # type: ignore[no-any-return]

    async def invalidate(self, **selection: Unpack[Selection]) -> None:
        await _invalidate(self._sessions.on_loop(), selection)

    async def set_versions(self, labels: Mapping[str, str | None]) -> dict[str, str]:
        return await _set_versions(self._sessions.on_loop(), labels)

    async def close(self) -> None:
        if self._recorded is not None:
            await self._recorded.recorder.settle(self._recorded.on_loop())
        await self._sessions.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
