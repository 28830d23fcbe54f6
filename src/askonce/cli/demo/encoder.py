"""Fetching the demo's encoder in a process of its own, which can be stopped if the network stalls."""

import asyncio
import sys
from contextlib import suppress

from askonce.core.errors import AskonceError


async def fetch(name: str, seconds: float) -> str | None:
    """Returns why the encoder cannot be had."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-m",
        __name__,
        name,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        async with asyncio.timeout(seconds):
            said, _ = await process.communicate()
    except TimeoutError:
        return f"its encoder did not arrive within {seconds:g} s (--download-seconds allows longer)"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    return (
        (said.decode(errors="replace").strip() or "its encoder could not be loaded")
        if process.returncode
        else None
    )


def _prepare(name: str) -> int:
    try:
        import askonce.semantic.tier  # noqa: F401
        from askonce.semantic.encoders.loading import load_encoder

        load_encoder(name)
    except ModuleNotFoundError as error:
        print(f"it needs askonce's `semantic` extra, and {error.name} is not installed")
    except AskonceError as error:
        print(f"its encoder could not be downloaded: {error}")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(_prepare(sys.argv[1]))
