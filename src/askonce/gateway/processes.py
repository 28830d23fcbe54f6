"""`askonce serve` as processes: one worker or several under a supervisor, and the signals that stop them."""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from askonce.core.errors import AskonceError
from askonce.gateway.app import Gateway
from askonce.gateway.launch import Launch
from askonce.gateway.logs import set_up_logging
from askonce.gateway.plugins import PLUGINS
from askonce.gateway.server import bind, serving, url_of
from askonce.runtime.descriptors import raise_descriptor_limit
from askonce.settings.admin_access import address_file, write_private
from askonce.settings.model import Settings

log = logging.getLogger("askonce")

_STOPS = (signal.SIGINT, signal.SIGTERM)
_CANNOT_START = 3
"""A worker's exit status when another try would fail in the same way."""


def serve(launch: Launch) -> bool:
    """Runs until it is signalled. Raises AskonceError, or returns False, if the gateway could not start."""
    settings = launch.load(os.environ)
    set_up_logging(settings)
    raise_descriptor_limit()
    with bind(settings) as listener:
        # Built here for several workers too, so that a bad setting is told once and plainly.
        gateway = Gateway(launch, PLUGINS, os.environ, settings)
        announced = _announced(settings, url_of(listener))
        if settings.workers == 1:
            _work(gateway, listener, announced)
            return True
        with announced:
            return _supervise(launch, settings, listener)


@contextlib.contextmanager
def _announced(settings: Settings, url: str) -> Iterator[None]:
    file = address_file(settings)
    with contextlib.suppress(OSError):
        write_private(file, url, replace=True)
    store = "Redis" if settings.store.shared else settings.folder
    log.info("listening on %s (base URL for OpenAI: %s/v1), with entries in %s", url, url, store)
    yield
    with contextlib.suppress(OSError):
        if file.read_text(encoding="utf-8").strip() == url:
            file.unlink()


def _work(gateway: Gateway, listener: socket.socket, announced: AbstractContextManager[None]) -> None:
    async def until_stopped() -> None:
        loop, task, stopped = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
        assert task is not None

        def stop(number: int) -> None:
            # A second Ctrl-C does not wait for the requests under way.
            if stopped.is_set() and number == signal.SIGINT:
                task.cancel()
            stopped.set()

        async with serving(gateway, listener):
            _on_stop(lambda number: loop.call_soon_threadsafe(stop, number))
            # Full collections would walk every module and memo while requests wait.
            gc.freeze()
            gc.set_threshold(5000, 2, 60)
            # A background thread that computes must soon let the event loop have the interpreter again.
            sys.setswitchinterval(0.001)
            with announced:
                await stopped.wait()

    with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError):
        if sys.platform == "win32":
            asyncio.run(until_stopped())
        else:
            import uvloop

            uvloop.run(until_stopped())


def _on_stop(handler: Callable[[int], object]) -> None:
    for stop in _STOPS:
        signal.signal(stop, lambda number, _: handler(number))


def _supervise(launch: Launch, settings: Settings, listener: socket.socket) -> bool:
    """Replace each worker that dies. Returns False if one could not start."""

    def start() -> BaseProcess:
        # It gets the supervisor's settings, because by now the file may name another store.
        worker = multiprocessing.get_context("spawn").Process(
            target=_worker, args=(launch, settings, listener)
        )
        worker.start()
        return worker

    stopped, sound = threading.Event(), True
    _on_stop(lambda _: stopped.set())
    workers = [start() for _ in range(settings.workers)]
    while sound and not stopped.wait(0.1):
        wait([worker.sentinel for worker in workers], timeout=0.1)
        for place, worker in enumerate(workers):
            sound = sound and worker.exitcode != _CANNOT_START
            if worker.exitcode is not None and sound and not stopped.is_set():
                log.warning("worker %s ended with status %s, and is replaced", worker.pid, worker.exitcode)
                workers[place] = start()
    listener.close()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
    return sound


def _worker(launch: Launch, settings: Settings, listener: socket.socket) -> None:
    set_up_logging(settings)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        _work(Gateway(launch, PLUGINS, os.environ, settings), listener, contextlib.nullcontext())
    except AskonceError as error:
        log.error("%s", error)
        sys.exit(_CANNOT_START)


def _stop_with_parent() -> None:
    """An orphan would keep the port from the next start."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
