"""Mixed tenants, streams and invalidations under injected faults, with every answer checked."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path
from statistics import median

import msgspec
import uvloop

from benchmarks.harness.report import Row, table
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.growth import thirds
from benchmarks.soak.run import Findings, Plan, soak

_ROUNDS = 9
"""A run has up to this many rounds of faults, or more if it is long, so that rounds can be compared."""


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    names = sorted({name for faults in FAULTS.values() for name in faults})
    parser.add_argument("--requests", type=int, default=1_000_000, help="at least, over all stores")
    parser.add_argument("--stores", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--faults", nargs="+", choices=names, default=names, metavar="|".join(names))
    parser.add_argument("--fault-seconds", type=float, default=1.5, help="how long a fault lasts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the logs and data")
    parser.add_argument("--json", type=Path, metavar="FILE")
    return parser.parse_args()


def _row(findings: Findings) -> Row:
    parts = thirds(findings.samples) if findings.samples else []

    def by_thirds(figure: str) -> str:
        return ", ".join(f"{median(getattr(one, figure) for one in part):.0f}" for part in parts)

    return {
        "Store": findings.store,
        "Seconds": findings.seconds,
        "Requests": findings.requests,
        **dict(sorted(findings.results.items())),
        "Invalidations acknowledged": findings.invalidations.get("acknowledged", 0),
        "refused": findings.invalidations.get("refused", 0),
        "Faults": sum(findings.faults.values()),
        "MB by thirds": by_thirds("megabytes"),
        "Connections by thirds": by_thirds("connections"),
        "at rest": findings.at_rest.connections,
        "Other descriptors by thirds": by_thirds("descriptors"),
        "Offences": sum(findings.offences.values()),
    }


def main() -> None:
    options, found = _options(), []
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    chosen = {store: [name for name in FAULTS[store] if name in options.faults] for store in options.stores}
    stores = [store for store, faults in chosen.items() if faults]
    if not stores:
        sys.exit("none of these faults applies to these stores")
    with tempfile.TemporaryDirectory(prefix="askonce-soak-") as scratch:
        for store in stores:
            share = -(-options.requests // len(stores))
            calm = min(share // (_ROUNDS * len(chosen[store])), 5000)
            plan = Plan(store, share, chosen[store], options.fault_seconds, calm, options.seed)
            found.append(uvloop.run(soak(plan, Path(options.keep or scratch, store).absolute())))
            if options.json:
                options.json.write_bytes(msgspec.json.format(msgspec.json.encode(found)))
    print(table([_row(findings) for findings in found]))
    for findings in found:
        for line in (*(f"{count} × {kind}" for kind, count in findings.offences.items()), *findings.examples):
            print(f"\n- {findings.store}: {line}")
    sys.exit(any(findings.offences for findings in found))


if __name__ == "__main__":
    main()
