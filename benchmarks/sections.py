"""The sections of the benchmark, in the order in which they run."""

from collections.abc import Callable, Iterable

from benchmarks.gateway import rates
from benchmarks.harness.report import Row, Section
from benchmarks.harness.rig import Rig

Measure = Callable[[Rig, Section], None]


def _own(rows: Callable[[Rig], Iterable[Row]]) -> tuple[str, Measure]:
    """Titled by the function's docstring. Rows yielded before a failure are kept."""
    return (rows.__doc__ or "").splitlines()[0], lambda rig, section: section.rows.extend(rows(rig))


SECTIONS: dict[str, tuple[str, Measure]] = {
    "hits": _own(rates.hits),
    "misses": _own(rates.misses),
    "peers": _own(rates.peers),
    "apis": _own(rates.apis),
    "sizes": _own(rates.sizes),
    "workers": _own(rates.workers),
}
