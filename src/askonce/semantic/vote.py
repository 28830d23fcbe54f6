"""Let a question's neighbours vote, and say which of the stored records won."""

from typing import NamedTuple

from askonce.semantic.archive.records import Record
from askonce.semantic.domains import Profiles
from askonce.semantic.guards.verdict import objection
from askonce.semantic.judge import LocalJudge
from askonce.semantic.neighbours import Neighbourhood
from askonce.semantic.notes import Notes
from askonce.semantic.similarity import asked_in
from askonce.semantic.vocabulary import Halves, as_halves


class Forecast(NamedTuple):
    """What the neighbours say that the model will answer."""

    agreeing: list[Record]
    """The neighbours whose answers say that, the nearest first. There are at least two."""
    others: list[Record]
    surprises: list[int]
    """The ids of the answers that have contradicted it since the last one that agreed."""
    confirmed: int
    """The id of that last one."""
    judge: LocalJudge
    question: Halves
    """As that judge sees it."""


class Vote(NamedTuple):
    forecast: Forecast
    notes: list[Notes]
    """Those of the agreeing answers."""
    related: list[Notes]
    """Those of the other answers that have much in common with them."""
    candidates: list[tuple[int, float]]
    """The places and scores of the agreeing answers that could be certified, the best first."""

    def extends(self, other: "Vote") -> bool:
        """Whether the same answer won: most of those that agreed in the other vote agree in this one."""
        ours, theirs = ({record.id for record in vote.forecast.agreeing} for vote in (self, other))
        return 2 * len(ours & theirs) > len(theirs)


class Ballot:
    """One question, on which any number of votes may be taken."""

    def __init__(self, text: str, embedding: bytes, is_frame: bool, reader: Profiles) -> None:
        self._text, self._is_frame, self._reader = text, is_frame, reader
        self._vector = as_halves(reader.judge.similarity.vectors(asked_in([text], [embedding])))[0]

    def among(self, near: list[Record]) -> Vote | None:
        """None unless at least two answers agree."""
        if len(near) < 2:
            return None
        profiles = self._reader.of(near)
        around = self._without_look_alike(Neighbourhood(self._vector, profiles, self._reader.judge), near)
        if len(places := around.agreeing) < 2:
            return None
        agreeing = [near[place] for place in places]
        others = [near[place] for place in sorted(set(range(len(near))).difference(places))]
        # A surprise may look like the rest and contradict it in one word, so it confirms nothing.
        _, confirmed, latest = max(
            (not profiles[n].notes.surprised, near[n].id, place) for place, n in enumerate(places)
        )
        surprised = [record.id for record, one in zip(near, profiles, strict=True) if one.notes.surprised]
        surprises = [id for id in surprised if id > confirmed]
        return Vote(
            Forecast(agreeing, others, surprises, confirmed, self._reader.judge, self._vector),
            [profiles[place].notes for place in places],
            [profiles[place].notes for place in around.related],
            around.candidates(latest),
        )

    def _without_look_alike(self, around: Neighbourhood, near: list[Record]) -> Neighbourhood:
        """A look-alike that the guards tell from this question and from its group says nothing of either."""
        rival, is_idle = around.lone_rival, self._reader.judge.usage.is_idle
        if rival is None or self._is_frame or not objection(self._text, [near[rival].question], is_idle):
            return around
        rest = around.without(rival)
        group = [near[place].question for place in rest.agreeing]
        return rest if len(group) > 1 and objection(near[rival].question, group, is_idle) else around
