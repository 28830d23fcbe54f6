"""Time askonce beside its limits and peers. Markdown goes to stdout, progress to stderr."""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.harness.report import Section
from benchmarks.harness.rig import Rig
from benchmarks.sections import SECTIONS


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all of: {', '.join(SECTIONS)}")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only these rows, and their references")
    parser.add_argument("--seconds", type=int, default=1, help="length of one run (default: 1)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each row (default: 3)")
    parser.add_argument("--entries", type=int, default=100_000, help="the largest store or log")
    parser.add_argument("--trace", type=Path, help="a recorded trace in Mooncake's format, for routing")
    parser.add_argument("--speed", type=float, default=20, help="of the routed traffic (default: 20)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after each section")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if min(options.seconds, options.repeats, options.speed) < 1 or options.entries < 1000:
        parser.error("--seconds, --repeats and --speed start at 1, and --entries at 1000")
    return options


def _run(name: str, options: argparse.Namespace) -> Section:
    title, measure = SECTIONS[name]
    section, began = Section(name, title), time.monotonic()
    print(f"{name}:", file=sys.stderr)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="askonce-benchmark-") as folder,
            Rig(
                Path(folder),
                options.rows,
                options.seconds,
                options.repeats,
                options.entries,
                options.trace,
                options.speed,
            ) as rig,
        ):
            measure(rig, section)
    except Exception as error:
        section.failure = f"{type(error).__name__}: {error}"
    section.seconds = round(time.monotonic() - began, 1)
    print(f"{name} took {section.seconds} s", file=sys.stderr)
    return section


def main() -> None:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    setting = (
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f} at the start; "
        f"medians of {options.repeats} runs of {options.seconds} s."
    )
    print(setting, end="\n\n", flush=True)
    sections = []
    for name in options.sections or SECTIONS:
        sections.append(_run(name, options))
        print(sections[-1].markdown(), flush=True)
        if options.json:
            report = msgspec.json.encode({"setting": setting, "sections": sections})
            options.json.write_bytes(msgspec.json.format(report))
    if failed := [section.name for section in sections if not section.sound]:
        sys.exit(f"not everything could be measured in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
