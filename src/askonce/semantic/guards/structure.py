"""Differences between two questions that use nearly the same words."""

from collections import Counter
from collections.abc import Collection, Set
from itertools import groupby, pairwise

from askonce.answers.words import opposites
from askonce.semantic.guards import chinese, english
from askonce.semantic.guards.reading import ParsedQuestion

LIGHT = english.LIGHT | chinese.LIGHT

_CLOSED = frozenset({"whether", "can", "should", "must"})
_LOOSE = frozenset({"how", "where"})
_OWNERS = {"my", "your"}
_ENDS = {"from", "to"}
_PREPOSITIONS = {"from", "to", "with", "by", "for", "in", "at"}


def difference(asked: ParsedQuestion, known: ParsedQuestion) -> str | None:
    """What makes the two mean different things, however varied their group is."""
    if bool(asked.denied) != bool(known.denied) and asked.asks == known.asks:
        return "negation"
    if _recasts(asked, known, _ENDS) or _trades_places(asked, known):
        return "direction"
    return None


def nuance(asked: ParsedQuestion, known: ParsedQuestion) -> str | None:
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


def contradiction(asked: ParsedQuestion, known: ParsedQuestion) -> str | None:
    """What can still be told apart when two questions are worded differently."""
    if len(asked.denied) != len(known.denied):
        return "negation"
    if _open_kinds(asked) != _open_kinds(known) and _open_kinds(asked) and _open_kinds(known):
        return "question_type"
    if (asked.asks <= _CLOSED and _open_kinds(known)) or (known.asks <= _CLOSED and _open_kinds(asked)):
        return "question_type"
    return "direction" if _recasts(asked, known, _ENDS) else None


def same_figures(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
    other_units = dict(asked.measures - known.measures).keys() & dict(known.measures - asked.measures).keys()
    return asked.figures == known.figures and not other_units


def reverses(asked: ParsedQuestion, unseen: Set[str], known: ParsedQuestion) -> bool:
    """Whether a new term is the opposite of one that went, and at least half of the others stayed."""
    lost = known.terms - asked.terms
    return 2 * (len(lost) - 1) <= len(known.terms) and any(opposites(term) & lost for term in unseen)


def negates(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
    """Whether the one that is negated denies something that the other says."""
    return (
        bool(asked.denied & known.terms or known.denied & asked.terms) and len(asked.terms ^ known.terms) <= 2
    )


def asks_something_else(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
    """Whether the same words are put as another kind of question, such as "why" for "how" or for "can I".

    People put one problem as "how", "where", "can I" or a plain statement, so those are not told apart.
    """
    ours, theirs = _open_kinds(asked), _open_kinds(known)
    pointed = (ours - _LOOSE and (theirs or known.asks <= _CLOSED)) or (theirs - _LOOSE and ours)
    return bool(pointed) and len((asked.terms ^ known.terms) - LIGHT) <= 1


def is_idle_change(asked: ParsedQuestion, gained: Set[str], known: ParsedQuestion, lost: Set[str]) -> bool:
    """Whether only light words came or went, and none took the place of another."""
    return gained | lost <= LIGHT and _places(asked, gained).isdisjoint(_places(known, lost))


def is_reworded(asked: ParsedQuestion, gained: Set[str], known: ParsedQuestion, lost: Set[str]) -> bool:
    """Whether words were replaced at several places. A look-alike changes one, or only adds or drops."""
    # A clause with nothing in common may be a mere greeting, and must not pass for a second place.
    gained, lost = (
        (gained - LIGHT) & _in_common_clauses(asked, known),
        (lost - LIGHT) & _in_common_clauses(known, asked),
    )
    if not (gained and lost) or 3 * len(asked.terms & known.terms) < len(known.terms - LIGHT):
        return False
    # So may words that come before anything else.
    return max(len(_places(asked, gained) - {""}), len(_places(known, lost) - {""})) > 1 or (
        min(len(_places(asked, gained)), len(_places(known, lost))) > 1
    )


def _in_common_clauses(question: ParsedQuestion, other: ParsedQuestion) -> set[str]:
    return {term for clause in question.clauses if not other.terms.isdisjoint(clause) for term in clause}


def replaced_terms(asked: ParsedQuestion, unseen: Set[str], known: ParsedQuestion) -> list[str] | None:
    """If `asked` is `known` with content put in, replaced or dropped at one place: the terms that went."""
    if asked.asks != known.asks or not asked.terms - unseen <= known.terms:
        return None
    now, before = _content(asked), _content(known)
    for end in (0, -1):
        while now and before and now[end] == before[end]:
            del now[end], before[end]
    return before if set(now) <= unseen and len(before) <= max(len(now), 1) else None


def adds_condition(asked: ParsedQuestion, new: Set[str]) -> bool:
    """Whether new words stand where a condition does: "for students", "remotely", "适合老人的"."""
    return any(marker not in (*_OWNERS, "to") and term in new for term, marker in asked.roles) or any(
        a in new and (b == "<of>" or a.endswith("ly")) for a, b in pairwise([*asked.order, ""])
    )


def _open_kinds(question: ParsedQuestion) -> frozenset[str]:
    """The question words that ask for something in particular. "What" can stand for any of them."""
    return question.asks - _CLOSED - {"what", "nothing"}


def _places(question: ParsedQuestion, changed: Set[str]) -> set[str]:
    """For each run of changed terms, the unchanged term that comes before it."""
    places, last = set(), ""
    for term in _content(question):
        if term in changed:
            places.add(last)
        elif term not in LIGHT:
            last = term
    return places


def _content(reading: ParsedQuestion) -> list[str]:
    return [word for word in reading.order if word in reading.terms]


def _denies_something_else(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
    if len(asked.denied) != len(known.denied):
        return True
    return asked.denied != known.denied and (asked.denied | known.denied) <= (asked.terms & known.terms)


def _trades_places(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
    """Whether the same terms fill other slots of the same frame, as in "is a square a rectangle"."""
    if asked.terms != known.terms or _content(asked) == _content(known):
        return False
    (frame, slots), (its_frame, its_slots) = _slots(asked), _slots(known)
    return frame == its_frame and (slots != its_slots or _turns_round(asked, known))


def _slots(question: ParsedQuestion) -> tuple[list[list[str]], list[set[str]]]:
    """What stands between the runs of terms, and the terms of each run."""
    runs = [(is_term, list(run)) for is_term, run in groupby(question.order, question.terms.__contains__)]
    frame = [run for is_term, run in runs[1:-1] if not is_term]
    return frame, [set(run) for is_term, run in runs if is_term]


def _turns_round(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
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


def _swaps_neighbours(asked: ParsedQuestion, known: ParsedQuestion) -> bool:
    """Chocolate milk is not milk chocolate, and "who follows me" is not "who do I follow"."""
    before, now = set(pairwise(known.order)), set(pairwise(asked.order))
    movable = (asked.terms - asked.dates) | {"<i>", "<you>"}
    return any((b, a) in before and a in movable and b in movable for a, b in now - before)


def _recasts(asked: ParsedQuestion, known: ParsedQuestion, rivals: Collection[str]) -> bool:
    """Whether a term has changed its part: from it against to it, mine against yours."""
    return any(
        term == other and marker in rivals and rival in rivals
        for term, marker in asked.roles - known.roles
        for other, rival in known.roles - asked.roles
    )


def _means(reading: ParsedQuestion) -> set[str]:
    """Markers that cannot be left out: paying a card is not paying with one. "A to B" implies its "from"."""
    markers = {"<with>", "<by>", *([] if "<to>" in reading.order else ["<from>"])}
    # In "what is wrong with it", nothing follows that could be a means.
    return markers.intersection([word for word in reading.order if word][:-1])
