"""Terms that reverse each other."""

from collections import defaultdict

from askonce.semantic.guards import chinese, english

_LISTED: defaultdict[str, set[str]] = defaultdict(set)
for _pair in f"{english.OPPOSITES} {chinese.OPPOSITES}".split():
    _one, _other = map(english.stem, _pair.split("/"))
    _LISTED[_one].add(_other)
    _LISTED[_other].add(_one)


def opposites(term: str) -> set[str]:
    """Listed opposites, and whatever a reversing prefix would make of the term, be it a word or not."""
    found = set(_LISTED.get(term, ()))
    if len(term) > 3:
        for prefix in english.REVERSING_PREFIXES:
            found.add(term.removeprefix(prefix) if term.startswith(prefix) else prefix + term)
    return found
