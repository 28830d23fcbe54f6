"""Real `llama-server` replicas for benchmarks: `python -m benchmarks.llama` prepares the model.

Get the server from llama.cpp's releases, or with `micromamba create -p DIR -c conda-forge llama.cpp`.
"""

import argparse
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import platformdirs

from benchmarks.llama_model import MODEL, convert


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--llama-server", default="llama-server", help="the program, if it is not on PATH")
    parser.add_argument("--gguf", type=Path, help=f"a model file; by default {MODEL} is converted once")


def model_file(options: argparse.Namespace) -> Path:
    if options.gguf:
        return options.gguf
    path = platformdirs.user_cache_path("askonce") / "benchmarks" / f"{MODEL.split('/')[1]}-Q8_0.gguf"
    if not path.exists():
        convert(path)
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command: list[str], ready_url: str, **options) -> Iterator[None]:
    """Run a server for the length of the block."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            deadline = time.monotonic() + 120
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()
            process.wait()


@contextmanager
def servers(options: argparse.Namespace, count: int, *flags: str) -> Iterator[list[str]]:
    """The URLs of this many fresh servers, on one thread each."""
    program = shutil.which(options.llama_server)
    if not program:
        sys.exit(f"{options.llama_server} was not found. Install llama.cpp, or pass --llama-server PATH.")
    with ExitStack() as stack:
        urls = []
        for _ in range(count):
            port = free_port()
            urls.append(f"http://127.0.0.1:{port}")
            command = [program, "--model", str(model_file(options)), "--alias", "smol", "--threads", "1"]
            command += ["--host", "127.0.0.1", "--port", str(port), *flags]
            stack.enter_context(running(command, f"{urls[-1]}/health"))
        yield urls


@contextmanager
def gateway(upstreams: list[str], data_dir: Path, *flags: str) -> Iterator[str]:
    """The URL of `askonce serve` in front of these replicas."""
    port = free_port()
    command = [sys.executable, "-m", "askonce", "serve", "--port", str(port), "--data-dir", str(data_dir)]
    command += [f"--upstream={url}" for url in upstreams]
    with running([*command, *flags], f"http://127.0.0.1:{port}/_askonce/health"):
        yield f"http://127.0.0.1:{port}"


def _answers(url: str) -> bool:
    try:
        return httpx2.get(url, trust_env=False).is_success
    except httpx2.TransportError:
        return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    print(model_file(parser.parse_args()))
