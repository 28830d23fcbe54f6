"""All that is known about reuse for one model and policy. It holds numbers only, so scopes can pool it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from askonce.semantic.learning.signs import Signs
from askonce.semantic.learning.terms import Frequencies
from askonce.semantic.learning.watch import Watch, watch
from askonce.semantic.lookup import Audit

Table = NDArray[np.void]
WINDOW = 4000
RIGHT, UNRULED, WRONG = 1, 0, -1

_SIGNS = ("signs", "f4", len(Signs._fields))
_TRIAL = np.dtype([
    _SIGNS, ("record", "i8"), ("group", "i8"), ("offered", "i8"), ("offered_group", "i8"), ("eligible", "?"),
    ("predicted", "f4"), ("audit", "i1"), ("early", "?"), ("doubted", "?"), ("established", "?"),
    ("novel", "?"), ("ruling", "i1"),
])  # fmt: skip
_SIGHTING = np.dtype([_SIGNS, ("group", "i8"), ("source", "i8")])
_LAYOUT = repr((_TRIAL.descr, _SIGHTING.descr))


class Trial(NamedTuple):
    """A lookup that went to the model, which shows whether the offer would have been right."""

    signs: Signs
    record: int
    group: int
    offered: int
    offered_group: int
    eligible: bool
    """No guard or doubt stood against the offer."""
    predicted: float = 1.0
    """Its risk as it was seen then, or the budget if that is higher."""
    audit: Audit = Audit.NONE
    early: bool = False
    """Nothing could be served yet, so the trials of that time are a fair sample of the traffic."""
    doubted: bool = False
    """Such a lookup is never served, so its outcome says nothing about those that are."""
    established: bool = False
    """Many neighbours backed the offer."""
    novel: bool = False
    """Hardly any neighbour had the model's answer."""
    ruling: int = UNRULED
    """A person's verdict, which overrides the groups."""


class Sighting(NamedTuple):
    """A lookup that only the budget could keep from being served."""

    signs: Signs
    group: int
    source: int
    """A hash of the entry that was served, or 0."""


@dataclass
class Findings:
    """What one process has found since it last shared."""

    budget: float = 0.0
    label: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    retrials: dict[int, Trial] = field(default_factory=dict)
    """By record, each in the place of its earlier trial."""
    sightings: list[Sighting] = field(default_factory=list)
    moves: dict[int, int] = field(default_factory=dict)
    rulings: dict[int, int] = field(default_factory=dict)
    reports: list[int] = field(default_factory=list)
    strangers: list[float] = field(default_factory=list)
    question_words: Frequencies = field(default_factory=Frequencies)
    answer_words: Frequencies = field(default_factory=Frequencies)
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Evidence:
    budget: float = 0.0
    label: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    changed_at: int = 0
    """The last alarm in trials that have left the window."""
    trials: Table = field(default_factory=lambda: np.zeros(0, _TRIAL))
    sightings: Table = field(default_factory=lambda: np.zeros(0, _SIGHTING))
    reports: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    strangers: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    question_counts: NDArray[np.int32] = field(default_factory=lambda: Frequencies().counts)
    answer_counts: NDArray[np.int32] = field(default_factory=lambda: Frequencies().counts)

    @property
    def wrong(self) -> NDArray[np.bool_]:
        """Of each trial, by the groups as they stand now."""
        ruling, differ = self.trials["ruling"], self.trials["group"] != self.trials["offered_group"]
        return np.asarray(np.where(ruling == UNRULED, differ, ruling == WRONG))

    def watch(self) -> Watch:
        return watch(self.trials, self.wrong, self.changed_at)

    def _lasting_alarm(self) -> int:
        """One that has had ample time to lapse, and has not."""
        alarm = self.watch().changed_at
        return alarm if np.count_nonzero(self.trials["record"] > alarm) > WINDOW // 4 else self.changed_at

    def including(self, found: Findings) -> "Evidence":
        trials = np.concatenate([self.trials, np.array(found.trials, _TRIAL)])
        for row in np.flatnonzero(np.isin(trials["record"], list(found.retrials))).tolist():
            trials[row] = found.retrials[int(trials["record"][row])]
        _assign(trials, "record", "group", found.moves)
        _assign(trials, "offered", "offered_group", found.moves)
        _assign(trials, "record", "ruling", found.rulings)
        leaving = _leaving(trials)
        return replace(
            self,
            budget=found.budget or self.budget,
            label=found.label or self.label,
            counts=dict(found.counts + Counter(self.counts)),
            changed_at=self._lasting_alarm() if len(leaving) else self.changed_at,
            trials=np.delete(trials, leaving),
            sightings=np.concatenate([self.sightings, np.array(found.sightings, _SIGHTING)])[-WINDOW:],
            reports=np.append(self.reports, np.array(found.reports, np.int64))[-WINDOW:],
            strangers=np.append(self.strangers, np.array(found.strangers, np.float32))[-500:],
            question_counts=Frequencies(self.question_counts).plus(found.question_words).counts,
            answer_counts=Frequencies(self.answer_counts).plus(found.answer_words).counts,
        )

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(
            vars(self) | {"layout": _LAYOUT}, enc_hook=lambda array: array.tobytes()
        )

    @classmethod
    def unpack(cls, packed: bytes) -> "Evidence":
        values: dict[str, Any] = msgspec.msgpack.decode(packed)
        if values["layout"] != _LAYOUT:
            raise ValueError("the evidence has other columns")
        blanks = vars(cls())
        for name, blank in blanks.items():
            if isinstance(blank, np.ndarray):
                values[name] = np.frombuffer(values[name], blank.dtype)
        return cls(**{name: values[name] for name in blanks})


def _leaving(trials: Table) -> NDArray[np.intp]:
    """The oldest beyond the window. Half of it is kept for trials like the hits, which hits make rare."""
    like_hits = (trials["audit"] != Audit.NONE) | (trials["early"] & trials["eligible"])
    leaves = np.ones(len(trials), bool)
    leaves[np.flatnonzero(like_hits)[-WINDOW // 2 :]] = False
    return np.flatnonzero(leaves)[: max(len(trials) - WINDOW, 0)]


def _assign(trials: Table, by: str, column: str, values: dict[int, int]) -> None:
    if values:
        rows = np.flatnonzero(np.isin(trials[by], list(values)))
        trials[column][rows] = [values[key] for key in trials[by][rows].tolist()]
