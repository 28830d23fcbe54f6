"""Whether a response may be given to this asker at this time. Times come from one monotonic clock."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from benchmarks.soak.reading import Unfinished, Unreadable, read
from benchmarks.soak.world import ASKERS, TTLS, Question, Stamp, prose, subject

FROM_UPSTREAM = ("miss", "bypass", "shared")
Scope = tuple[str, ...]
"""What an invalidation covers: ("all",), ("tenant", "acme"), ("depends", "doc:4", "acme") and so on."""


class Seen(NamedTuple):
    question: Question
    started: float
    status: int
    """0 if the connection failed or the body was cut: the caller knows that it has no answer."""
    result: str = ""
    entry: str = ""
    body: bytes = b""


class Offence(NamedTuple):
    kind: str
    detail: str


class Checker:
    def __init__(self) -> None:
        self._invalidations: defaultdict[Scope, list[tuple[float, float]]] = defaultdict(list)

    def acknowledged(self, scope: Scope, sent: float, returned: float) -> None:
        """Invalidations of one scope are made one after another."""
        self._invalidations[scope].append((returned, sent))

    def judge(self, seen: Seen, *, spoiled: bool = False, unreachable: bool = False) -> Offence | None:
        """`spoiled`: the upstream misbehaved on this topic. `unreachable`: the gateway was stopped."""
        if seen.status != 200:
            excused = (spoiled and seen.result in ("", *FROM_UPSTREAM)) or (unreachable and not seen.status)
            return None if excused else Offence("failed", f"status {seen.status}: {seen.body[:200]!r}")
        try:
            text, stamps = read(seen.question, seen.body)
        except Unfinished:
            # Whoever called gets the upstream's own ending, as without a cache. A waiter must see a cut.
            if spoiled and seen.result in ("miss", "bypass"):
                return None
            return Offence("partial", f"a stream ended cleanly after {seen.body[-120:]!r}")
        except Unreadable as error:
            passed_on = spoiled and seen.result in FROM_UPSTREAM
            return None if passed_on else Offence("partial", f"{error}: {seen.body[:200]!r}")
        return _misfit(seen, text, stamps) or self._outdated(seen, min(stamp.called for stamp in stamps))

    def _outdated(self, seen: Seen, called: float) -> Offence | None:
        question, age = seen.question, seen.started - called
        if question.sampled and age > 0:
            return Offence("reused", "a sampled request got an earlier answer")
        if age > TTLS[question.model] or seen.result == "stale":
            return Offence("expired", f"the answer was {age:.2f} s old, and no stale window is set")
        for scope in _scopes(seen):
            history = self._invalidations.get(scope, ())
            # A call between an invalidation's sending and its return may lie on either side of it.
            if (earlier := bisect_left(history, (seen.started,))) and called < history[earlier - 1][1]:
                ago = seen.started - history[earlier - 1][0]
                return Offence(
                    "stale", f"{scope} was invalidated {ago:.4f} s before; the answer is {age:.3f} s old"
                )
        return None


def _misfit(seen: Seen, text: str | None, stamps: list[Stamp]) -> Offence | None:
    question = seen.question
    if others := {stamp.asker for stamp in stamps} - {question.asker}:
        return Offence("leaked", f"the answer was computed for asker {others}")
    asked = [subject(question.api, question.model, one) for one in question.texts]
    reworded = seen.result == "semantic" and question.model == "faq"
    if not reworded and [stamp.subject for stamp in stamps] != asked:
        return Offence("wrong", "the answer is to another question")
    if text is not None and text != prose(question.topic):
        return Offence("wrong" if reworded else "partial", f"the text reads {text[:200]!r}")
    return None


def _scopes(seen: Seen) -> list[Scope]:
    question, (key, tenant, access) = seen.question, ASKERS[seen.question.asker]
    named = [("depends", name) for name in question.declared + question.learned]
    named += [("access", access), ("model", question.model), ("credential", key), ("entry", seen.entry)]
    return [("all",), ("tenant", tenant), *named, *((*scope, tenant) for scope in named)]
