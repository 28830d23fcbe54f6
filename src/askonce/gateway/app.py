"""The gateway: the proxy behind an HTTP server, with the admin API and the plugins that run beside it."""

import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from askonce.assembly import Assembly
from askonce.core.errors import CutStream, RequestError
from askonce.gateway.admin import ADMIN_PREFIX, Admin
from askonce.gateway.launch import Launch
from askonce.gateway.upload import Upload, too_large
from askonce.protocols import multipart, registry
from askonce.proxy.first_run import FirstRunWarnings
from askonce.proxy.http import Reply, Request, content_type, header
from askonce.proxy.proxy import MemoryHit
from askonce.proxy.response_headers import error_reply
from askonce.proxy.upstream import Upstream
from askonce.runtime.aio import AsyncioRuntime
from askonce.runtime.helper import HelperProcess
from askonce.settings.base import MEGABYTE
from askonce.settings.model import Settings
from askonce.upstream.client import UpstreamClient

log = logging.getLogger("askonce")

Plugin = Callable[["Gateway"], AbstractAsyncContextManager[object]]
"""Plugins are entered in order at the start, and add routes, observers and background work."""


class Gateway:
    upstream: Upstream
    client: UpstreamClient

    def __init__(
        self,
        launch: Launch,
        plugins: Sequence[Plugin],
        environ: Mapping[str, str],
        settings: Settings | None = None,
    ) -> None:
        self.launch = launch
        self.settings = settings or launch.load(environ)
        self.assembly = Assembly(self.settings, AsyncioRuntime(), environ)
        self.engine = self.assembly.engine
        self.proxy = self.assembly.proxy
        self.proxy.observers.append(FirstRunWarnings())
        self.admin = Admin(self.settings, environ)
        self.reconfigured: list[Callable[[Settings], None]] = []
        """Each is called with new settings once they are in force."""
        self._plugins = plugins
        self.request_limit = int(self.settings.limits.request_mb * MEGABYTE)

    def configure(self, settings: Settings) -> None:
        """Take new policies, services, callers and limits. Raises SettingsError, and then changes nothing."""
        self.proxy.configure(settings, self.assembly.environ)
        self.settings, self.client.limits = settings, settings.limits
        self.request_limit = int(settings.limits.request_mb * MEGABYTE)
        for listener in self.reconfigured:
            listener(settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises AskonceError if the store or a plugin cannot start."""
        async with AsyncExitStack() as stack:
            helper = HelperProcess()
            stack.push_async_callback(helper.close)
            self.proxy.compute = helper.compute
            stack.push_async_callback(self.assembly.close)
            await self.assembly.start()
            self.upstream = self.client = UpstreamClient()
            self.client.limits = self.settings.limits
            stack.push_async_callback(self.client.close)
            for plugin in self._plugins:
                await stack.enter_async_context(plugin(self))
            yield

    def is_admin(self, request: Request) -> bool:
        return request.path.startswith(ADMIN_PREFIX)

    def is_cached(self, request: Request) -> bool:
        return registry.match(request.method, request.path, request.query) is not None

    def error_reply(self, error: RequestError) -> Reply:
        return error_reply(error, registry.CHAT)

    def plan_at_once(self, request: Request) -> None:
        """For a whole request, before `answer_from_memory`."""
        if len(request.body) <= self.request_limit and not self.is_admin(request) and self.is_cached(request):
            try:
                self.proxy.plan_at_once(request)
            except Exception:
                # `answer` meets the same fault, and reports it.
                return

    def answer_from_memory(self, request: Request) -> MemoryHit | None:
        """None if the request needs waiting for, and so is one for `answer`."""
        try:
            return self.proxy.serve_from_memory(request, self.upstream)
        except Exception:
            return None

    async def answer(self, request: Request, upload: Upload) -> Reply:
        """Raises CutStream if the caller leaves during its request."""
        try:
            if self.is_admin(request):
                return await self.admin.handle(request, upload)
            await self._read(request, upload)
            return await self.proxy.handle(request, self.upstream)
        except RequestError as error:
            return self.proxy.reject(request, error)
        except CutStream:
            raise
        except Exception:
            log.exception("a request failed")
            return self.error_reply(RequestError(500, "internal_error", "the gateway failed; see its log"))

    async def _read(self, request: Request, upload: Upload) -> None:
        """Read all of the body for a cached API, and of any other request enough to route it."""
        limit, cached = self.request_limit, self.is_cached(request)
        if not request.path.startswith("/"):
            raise RequestError(400, "bad_path", "the request's path does not begin with /")
        if not upload.complete and cached:
            self._check_size(request, int(header(request.headers, b"content-length") or 0))
        body = await upload.read()
        if upload.more:
            body = await upload.read_past(body, limit if cached or body.startswith(b"{") else MEGABYTE)
        if cached:
            self._check_size(request, len(body))
        request.body, request.rest = body, upload if upload.more else None

    def _check_size(self, request: Request, size: int) -> None:
        """A file that is too large to cache is passed through. Any other model call is refused."""
        if size > self.request_limit and not multipart.is_form(content_type(request.headers)):
            raise too_large(self.request_limit)
