"""What the upstream's response headers say about reusing its answer."""

import re

from askonce.core.errors import RequestError
from askonce.core.markers import split_dependency
from askonce.engine.ask import Findings
from askonce.engine.flight import NO_FINDINGS
from askonce.exchange import headers as names
from askonce.exchange.messages import Header, header

_TERMS = frozenset((b"askonce-depends", b"cache-groups", b"askonce-ttl"))
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"(?:;(?:[^,"]|"(?:[^"\\]|\\.)*")*)?|([^",\s][^,]*)')
_PRIVATE = Findings(ttl=0)


def read_terms(headers: list[Header], obey_cache_control: bool) -> Findings:
    """A TTL of 0 means neither store nor share, which also goes for terms that cannot be read."""
    if not obey_cache_control and _TERMS.isdisjoint(dict(headers)):
        return NO_FINDINGS
    ttls = [
        names.seconds(value) or 0 for value in names.items(names.text_of(header(headers, b"askonce-ttl")))
    ]
    if obey_cache_control:
        ttls += _cache_control(headers)
    try:
        depends = names.items(header(headers, b"askonce-depends").decode())
        depends += _groups(header(headers, b"cache-groups").decode())
        for dependency in depends:
            split_dependency(dependency)
    except (RequestError, UnicodeDecodeError):
        return _PRIVATE
    return Findings(tuple(depends), min(ttls, default=None))


def _groups(value: str) -> list[str]:
    """RFC 9875 lists quoted strings; bare names count too, since dropping one keeps a stale answer."""
    return [
        re.sub(r"\\(.)", r"\1", quoted) or bare.strip()
        for quoted, bare in _QUOTED.findall(value)
        if quoted or bare
    ]


def _cache_control(headers: list[Header]) -> list[float]:
    control = names.directives(names.text_of(header(headers, b"cache-control")))
    if control.keys() & {"no-store", "no-cache", "private"}:
        return [0]
    if (limit := control.get("s-maxage", control.get("max-age"))) is None:
        return []
    return [
        max((names.seconds(limit) or 0) - (names.seconds(names.text_of(header(headers, b"age"))) or 0), 0)
    ]
