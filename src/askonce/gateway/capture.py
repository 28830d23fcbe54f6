"""What a gateway leaves for the offline tools: the settings that make its keys, and captured traffic."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from askonce.core.errors import SettingsError
from askonce.engine.faults import log
from askonce.gateway.app import Gateway
from askonce.monitoring.capture_erasure import CaptureEraser
from askonce.proxy.context import Observer
from askonce.settings.model import Settings
from askonce.tools.transfer.profile import KeySettings

_SWEEP_SECONDS = 1


def _open_capture(settings: Settings, eraser: CaptureEraser) -> Observer | None:
    if settings.capture.file is None:
        return None
    from askonce.monitoring.capture import Capture

    file = settings.folder / Path(settings.capture.file).expanduser()
    capture = Capture(settings.capture, file, eraser)
    try:
        capture.prepare()
    except OSError as error:
        raise SettingsError(f"capture.file: {file} cannot be written: {error.strerror}") from error
    return capture


@asynccontextmanager
async def capturing(gateway: Gateway) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Yields a function that brings the captures up to date with the erasures of end users."""
    engine, observers = gateway.engine, gateway.proxy.observers
    capture: Observer | None = None
    eraser, sweeping = CaptureEraser(engine, gateway.settings), asyncio.Lock()

    async def publish(settings: Settings) -> None:
        with engine.faults:
            await KeySettings.of(settings).publish(engine.store)

    async def sweep() -> None:
        async with sweeping:
            with engine.faults:
                await eraser.sweep()

    def follow(settings: Settings) -> None:
        nonlocal capture
        if capture is not None:
            observers.remove(capture)
            capture = None
        if (capture := _open_capture(settings, eraser)) is not None:
            observers.append(capture)
        gateway.proxy.reads_bypassed_answers = capture is not None

    def reconfigure(settings: Settings) -> None:
        engine.runtime.spawn(publish(settings))
        try:
            follow(settings)
        except SettingsError as error:
            log.warning("nothing is captured: %s", error)

    follow(gateway.settings)
    await publish(gateway.settings)
    gateway.reconfigured.append(reconfigure)
    gateway.assembly.janitor.repeat(sweep, _SWEEP_SECONDS)
    # Users may have been erased while this gateway was stopped.
    await sweep()
    yield sweep
