"""Differences between two questions that use nearly the same words."""

from collections import Counter
from collections.abc import Collection, Set
from itertools import groupby, pairwise

from askonce.semantic.guards.reading import Reading

_OWNERS = {"my", "your"}
_ENDS = {"from", "to"}
_PREPOSITIONS = {"from", "to", "with", "by", "for", "in", "at"}


def difference(asked: Reading, known: Reading) -> str | None:
    """What makes the two mean different things, however varied their group is."""
    if bool(asked.denied) != bool(known.denied) and asked.asks == known.asks:
        return "negation"
    if _recasts(asked, known, _ENDS) or _trades_places(asked, known):
        return "direction"
    return None


def nuance(asked: Reading, known: Reading) -> str | None:
    """What may matter, as long as the group has not shown that wording is free."""
    if _denies_something_else(asked, known):
        return "negation"
    if asked.asks != known.asks:
        return "question_type"
    if "whether" in asked.asks and asked.links - known.links and known.links - asked.links:
        return "question_type"
    if asked.tense != known.tense:
        return "date"
    if asked.figures != known.figures:
        return "figure"
    if _recasts(asked, known, _OWNERS) or asked.persons ^ known.persons == {"i", "you"}:
        return "person"
    if any(
        (term, "ed" if ending == "ing" else "ing") in known.endings
        for term, ending in asked.endings - known.endings
    ):
        return "direction"
    if _recasts(asked, known, _PREPOSITIONS) or _means(asked) != _means(known):
        return "direction"
    return "direction" if _turns_round(asked, known) or _swaps_neighbours(asked, known) else None


def is_pointed_change(asked: Reading, unseen: Set[str], known: Reading) -> bool:
    """Whether `asked` is `known` with new content put in at one place, and nothing reworded around it."""
    if asked.asks != known.asks or not asked.terms - unseen <= known.terms:
        return False
    now, before = _content(asked), _content(known)
    new = [place for place, term in enumerate(now) if term in unseen]
    head, tail = now[: new[0]], now[new[-1] + 1 :]
    replaced = len(before) - len(head) - len(tail)
    return (
        0 <= replaced <= len(new) and before[: len(head)] == head and before[len(head) + replaced :] == tail
    )


def _content(reading: Reading) -> list[str]:
    return [word for word in reading.order if word in reading.terms]


def _denies_something_else(asked: Reading, known: Reading) -> bool:
    if len(asked.denied) != len(known.denied):
        return True
    return asked.denied != known.denied and (asked.denied | known.denied) <= (asked.terms & known.terms)


def _trades_places(asked: Reading, known: Reading) -> bool:
    """The same frame and the same terms in other slots: "is a square a rectangle"."""
    return (
        asked.terms == known.terms and _content(asked) != _content(known) and _frame(asked) == _frame(known)
    )


def _frame(reading: Reading) -> list[str]:
    slots = [slot for slot, _ in groupby("_" if word in reading.terms else word for word in reading.order)]
    return slots[slots.index("_") : len(slots) - slots[::-1].index("_")]


def _turns_round(asked: Reading, known: Reading) -> bool:
    """Whether three words stand in reverse order.

    Moving a phrase, as rewording does, never reverses three. Exchanging two around a pivot always does.
    """
    here, there = Counter(asked.order), Counter(known.order)
    places = {
        word: place for place, word in enumerate(known.order) if word and here[word] == there[word] == 1
    }
    highest = overtaken = -1
    for place in (places[word] for word in asked.order if word in places):
        if place < overtaken:
            return True
        if place < highest:
            overtaken = place
        highest = max(highest, place)
    return False


def _swaps_neighbours(asked: Reading, known: Reading) -> bool:
    """Chocolate milk is not milk chocolate, and "who follows me" is not "who do I follow"."""
    before, now = set(pairwise(known.order)), set(pairwise(asked.order))
    movable = (asked.terms - asked.dates) | {"<i>", "<you>"}
    return any((b, a) in before and a in movable and b in movable for a, b in now - before)


def _recasts(asked: Reading, known: Reading, rivals: Collection[str]) -> bool:
    """Whether a term has changed its part: from it against to it, mine against yours."""
    return any(
        term == other and marker in rivals and rival in rivals
        for term, marker in asked.roles - known.roles
        for other, rival in known.roles - asked.roles
    )


def _means(reading: Reading) -> set[str]:
    """Markers that cannot be left out: paying a card is not paying with one. "A to B" implies its "from"."""
    return {"<with>", "<by>", *([] if "<to>" in reading.order else ["<from>"])}.intersection(reading.order)
