"""Set up a checkout on a machine that has only Python 3.11 or later, and run it.

python dev.py demo [OPTIONS]    the demo
python dev.py test [OPTIONS]    the tests, with the servers, models and browser that they need
python dev.py lowest [OPTIONS]  the tests, with the oldest dependencies that pyproject.toml allows
python dev.py check             ruff, import-linter, and mypy for Linux, macOS and Windows
python dev.py clients [OPTIONS] real programs under `askonce run`, each client in its own environment
python dev.py bench [OPTIONS]   the benchmarks
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
UV = "uv==0.14.0"
COMPILE = "--compile-bytecode"
"""As pip does. Where Python may write no bytecode, each gateway would compile its libraries anew."""
TESTS = [
    ["python", "-m", "testkit.programs"],
    ["python", "-m", "tests.support.browser"],
    ["pytest", "-q", "-n", "auto", "--dist", "worksteal"],
]
TYPE_CHECKS = [
    ["mypy", "--platform", platform, "--cache-dir", f".mypy_cache/{platform}"]
    for platform in ("linux", "darwin", "win32")
]
TASKS = {
    "demo": [["askonce", "demo"]],
    "test": TESTS,
    "lowest": TESTS,
    "check": [["ruff", "check"], ["ruff", "format", "--check"], *TYPE_CHECKS, ["lint-imports", "--no-cache"]],
    "clients": [["python", "-m", "benchmarks.clients"]],
    "bench": [["python", "-m", "benchmarks"]],
}


def run(*command: object) -> None:
    environ = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    if status := subprocess.call([str(part) for part in command], cwd=ROOT, env=environ):
        sys.exit(status)


def install_uv() -> Path:
    folder = ROOT / ".tools" / "uv"
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    if not any(programs.glob("uv*")):
        venv.create(folder, with_pip=True)
        run(programs / "python", "-m", "pip", "install", "--quiet", UV)
    return programs / "uv"


def install_lowest(uv: Path) -> None:
    """The tools and clients that the tests use are the newest that fit beside the oldest dependencies."""
    folder = ROOT / ".tools" / "lowest"
    pins, forced = folder / "pins.txt", folder / "forced.txt"
    run(uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder)
    project = ["--quiet", "--python", folder, "--all-extras"]
    oldest = ["--resolution=lowest-direct", "--no-deps", "--output-file", pins]
    run(uv, "pip", "compile", *project, *oldest, "pyproject.toml")
    # The OpenAI SDK that the tests need asks for a newer jiter than askonce does, so that pin is forced.
    forced.write_text(next(pin for pin in pins.read_text().splitlines() if pin.startswith("jiter==")))
    limits = ["--constraint", pins, "--override", forced]
    run(uv, "pip", "install", COMPILE, *project, *limits, "--group=dev", "-r", "pyproject.toml", "-e", ".")
    os.environ["UV_PROJECT_ENVIRONMENT"] = str(folder)


def main(task: str = "", *options: str) -> None:
    if task not in TASKS:
        sys.exit(__doc__)
    uv = install_uv()
    # The benchmarks install their peers with uv if they find it.
    os.environ["PATH"] += os.pathsep + str(uv.parent)
    if task == "lowest":
        install_lowest(uv)
    else:
        groups = ["--no-dev"] if task == "demo" else []
        run(
            uv,
            "sync",
            "--quiet",
            "--locked",
            "--inexact",
            COMPILE,
            "--all-extras",
            "--python",
            sys.executable,
            *groups,
        )
    *earlier, last = TASKS[task]
    for command in (*earlier, [*last, *options]):
        run(uv, "run", "--no-sync", *command)


if __name__ == "__main__":
    main(*sys.argv[1:])
