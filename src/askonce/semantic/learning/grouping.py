"""File each new answer under a group, and merge or divide groups as their members accumulate."""

import secrets
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from askonce.semantic.archive.base import Archive
from askonce.semantic.learning import groups
from askonce.semantic.learning.groups import SAMPLE, Profile
from askonce.semantic.learning.records import Record
from askonce.semantic.learning.terms import Frequencies

Judge = Callable[[Record, Record], bool | None]
"""Whether the second record's answer would do for the first's question; None if it cannot say."""

_MOST_RIVALS = 24
_MOST_PROFILES = 2048
_PROFILE_SECONDS = 30.0
_MOST_MOVED = 5000
_JOINS_BETWEEN_REVIEWS = 8


class Placement(NamedTuple):
    group: int
    rivals: list[Profile]
    """The other groups that were considered."""
    stranger: float | None
    """The answer's greatest likeness to a group with clearly other questions."""


def new_group() -> int:
    return secrets.randbits(62) + 1


class Grouping:
    """Used by one thread. Other processes may regroup too: at worst that leaves a group split for a while."""

    def __init__(self, archive: Archive, judge: Judge | None) -> None:
        self._archive = archive
        self._judge = judge
        self._profiles: dict[int, tuple[float, Profile]] = {}

    def forget(self, stale: Collection[int] | None = None) -> None:
        for group in list(self._profiles) if stale is None else stale:
            self._profiles.pop(group, None)

    def place(self, new: Record, nearby: Sequence[int], words: Frequencies, bar: float) -> Placement:
        """Choose among the groups of the question's neighbours, the likeliest first."""
        rivals = [p for group in nearby[:_MOST_RIVALS] if (p := self._profile(group, words))]
        answer = Profile([new], words)
        ranked = sorted(zip(answer.likeness(rivals), rivals, strict=True), key=lambda pair: -pair[0])
        home = groups.home_of(answer, ranked, rivals[0], bar) if rivals else None
        for rival in dict.fromkeys([home or ranked[0][1], rivals[0]] if self._judge and rivals else []):
            ruling = self._ruling(new, rival.members[0])
            if ruling is not False:
                home = rival if ruling else home
                break
            home = None
        if home is None:
            return Placement(new_group(), rivals, None)
        # One that is above the bar may be the same answer, given to other questions too.
        strangers = (likeness for likeness, rival in ranked if likeness < bar and groups.apart(home, rival))
        others = [rival for rival in rivals if rival is not home]
        return Placement(home.group, others, next(strangers, None))

    def settle(
        self, added: Record, rivals: list[Profile], words: Frequencies, bar: float, rewords: bool
    ) -> dict[int, int]:
        """Review the group that a record has joined. Returns the new group of each record that moved."""
        _, known = self._profiles.get(added.group, (0, None))
        home = Profile([added, *(known.members[: SAMPLE - 1] if known else ())], words)
        self._keep(home)
        for likeness, rival in sorted(zip(home.likeness(rivals), rivals, strict=True), key=lambda p: -p[0]):
            alike = groups.belong_together(home, rival, likeness, bar, rewords) or (
                groups.same_in_other_words(home, rival, likeness, bar, rewords)
            )
            if alike and self._ruling(added, rival.members[0]) is not False:
                return self._merge(home, rival)
        if home.size < _JOINS_BETWEEN_REVIEWS or added.id % _JOINS_BETWEEN_REVIEWS:
            return {}
        if self._judge is None:
            return self._divide(home, words, bar)
        # A judge's groups need not be alike in words, so only their questions suggest which to put to it.
        closest = min(rivals, key=lambda rival: groups.separation(home, rival), default=None)
        return self._merge(home, closest) if closest and self._ruling(added, closest.members[0]) else {}

    def _merge(self, one: Profile, other: Profile) -> dict[int, int]:
        small, large = sorted((one, other), key=lambda profile: profile.size)
        return self._move(self._archive.members(small.group, _MOST_MOVED), large.group)

    def _divide(self, whole: Profile, words: Frequencies, bar: float) -> dict[int, int]:
        for parts in whole.divisions(bar):
            leaving, staying = (Profile(part, words) for part in sorted(parts, key=len))
            if groups.should_part(leaving, staying, bar):
                break
        else:
            return {}
        members = self._archive.members(whole.group, _MOST_MOVED)
        answers = [Profile([member], words) for member in members]
        pulls = zip(leaving.likeness(answers), staying.likeness(answers), strict=True)
        leaves = [leave > stay for leave, stay in pulls]
        sides = [
            [m for m, left in zip(members, leaves, strict=True) if left == side] for side in (True, False)
        ]
        if not all(sides):
            return {}
        # The sample may merely have lacked the answers that bridge the two.
        leaving, staying = (Profile(side[: 4 * SAMPLE], words) for side in sides)
        return self._move(sides[0], new_group()) if groups.should_part(leaving, staying, bar) else {}

    def _move(self, records: list[Record], group: int) -> dict[int, int]:
        self._archive.regroup([record.id for record in records], group)
        self.forget({group, *(record.group for record in records)})
        return {record.id: group for record in records}

    def _ruling(self, new: Record, known: Record) -> bool | None:
        if self._judge is None or new.detail.answer == known.detail.answer:
            return None
        return self._judge(new, known)

    def _profile(self, group: int, words: Frequencies) -> Profile | None:
        until, profile = self._profiles.get(group, (0.0, None))
        if until > time.monotonic():
            return profile
        self._profiles.pop(group, None)
        members = self._archive.members(group, SAMPLE)
        return self._keep(Profile(members, words)) if members else None

    def _keep(self, profile: Profile) -> Profile:
        if len(self._profiles) >= _MOST_PROFILES:
            del self._profiles[next(iter(self._profiles))]
        until, _ = self._profiles.get(profile.group, (time.monotonic() + _PROFILE_SECONDS, None))
        self._profiles[profile.group] = until, profile
        return profile
