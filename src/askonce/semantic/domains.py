"""What this process knows of each service, model and policy, kept in step with the other processes."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from askonce.semantic.archive.archive import Archive
from askonce.semantic.archive.records import Record
from askonce.semantic.audits import AuditSchedule
from askonce.semantic.evidence import Evidence, Ruling, Trial
from askonce.semantic.judge import FEWEST_FITTED, LocalJudge
from askonce.semantic.neighbours import Profile, profiles_of
from askonce.semantic.question import Question
from askonce.semantic.tuning import TUNING

_PREFIX = "trials:"
"""The first release kept evidence of another kind under the domain's bare name."""
_PROFILES_KEPT = 10_000
_SWAP_ATTEMPTS = 5
_UNFITTED = LocalJudge()
_unpack = msgspec.msgpack.Decoder(Evidence).decode


class Profiles:
    """A judge, and the records that it has read lately. They are replaced together."""

    def __init__(self, judge: LocalJudge) -> None:
        self.judge = judge
        self._known: dict[tuple[int, str], Profile] = {}

    def of(self, records: Sequence[Record]) -> list[Profile]:
        if len(self._known) > _PROFILES_KEPT:
            self._known = {}
        # A store that has lost its latest writes may give an id out again, but not for the same entry.
        known, names = self._known, [(record.id, record.key) for record in records]
        if new := {name: record for name, record in zip(names, records, strict=True) if name not in known}:
            known.update(zip(new, profiles_of(list(new.values()), self.judge), strict=True))
        return [known[name] for name in names]

    def keep(self, record: Record, profile: Profile) -> None:
        """Spare the next lookup the reading of a record that has just been judged."""
        self._known[record.id, record.key] = profile


class Domain:
    """Lookups read it from any thread. One thread calls `refit`, and another `share`."""

    def __init__(self, name: str, random: Callable[[], float]) -> None:
        self.name = name
        self.evidence = Evidence()
        """The shared evidence, with this process's own findings added."""
        self.profiles = Profiles(_UNFITTED)
        self.audits = AuditSchedule(random)
        self.revision = 0
        self._lock = threading.Lock()
        self._labels: dict[str, str | float] = {}
        self._events: list[Trial | Ruling] = []
        self._tallies: Counter[str] = Counter()
        self._refit_at = 0

    @property
    def has_news(self) -> bool:
        return bool(self._events or self._tallies)

    @property
    def needs_refit(self) -> bool:
        """Evidence that this process only shows, and never asks, needs no judge."""
        return bool(self._labels) and self.evidence.learned >= max(self._refit_at, 1)

    @property
    def is_starting(self) -> bool:
        """The evidence was gathered with a fitted judge, and this process has yet to fit its own."""
        return not self._refit_at and self.evidence.learned >= FEWEST_FITTED

    def describe(self, question: Question, budget: float) -> None:
        if self._labels.get("budget") != budget:
            kind = "text" if question.image is None else "frames"
            names = {"service": question.service, "model": question.model, "policy": question.policy}
            with self._lock:
                self._labels = {**names, "kind": kind, "budget": budget}
                self._label(self.evidence)

    def tally(self, name: str) -> None:
        with self._lock:
            self._tallies[name] += 1
            setattr(self.evidence, name, getattr(self.evidence, name) + 1)

    def add(self, event: Trial | Ruling) -> None:
        with self._lock:
            self._events.append(event)
            self.evidence.add(event)

    def refit(self, archive: Archive) -> None:
        """Fit the judge again, if enough has been learned since the last time."""
        if not self.needs_refit:
            return
        learned, newest = self.evidence.learned, archive.newest(self.name, TUNING.sample)
        # Once the tier serves, the latest answers are all to unfamiliar questions. The trials show the rest.
        tried = [id for trial in self.evidence.recent[:] if trial.id > 0 for id in (trial.id, trial.offered)]
        sample = list(dict.fromkeys([*tried, *newest]))[: TUNING.sample]
        records = archive.records(sorted(sample, reverse=True))
        # The model behind an embeddings URL may have changed, and only its latest vectors are comparable.
        records = [record for record in records if len(record.vector) == len(records[0].vector)]
        self.profiles = Profiles(LocalJudge(records))
        wait = max(int(learned * (TUNING.growth - 1)), FEWEST_FITTED // 2)
        self._refit_at = learned + min(wait, TUNING.sample)

    def share(self, archive: Archive) -> None:
        """Add this process's findings to the stored evidence, and take up those of the others."""
        with self._lock:
            events, tallies = self._events[:], self._tallies.copy()
        for _ in range(_SWAP_ATTEMPTS):
            revision, packed = archive.evidence(_PREFIX + self.name)
            evidence = self._with(_unpack(packed) if packed else Evidence(), events, tallies)
            if not (events or tallies):
                break
            if archive.swap_evidence(_PREFIX + self.name, revision, msgspec.msgpack.encode(evidence)):
                revision += 1
                break
        else:
            return
        with self._lock:
            self._events, self._tallies = self._events[len(events) :], self._tallies - tallies
            self.evidence, self.revision = self._with(evidence, self._events, self._tallies), revision

    def _with(self, evidence: Evidence, events: list[Trial | Ruling], tallies: Counter[str]) -> Evidence:
        self._label(evidence)
        for name, count in tallies.items():
            setattr(evidence, name, getattr(evidence, name) + count)
        for event in events:
            evidence.add(event)
        return evidence

    def _label(self, evidence: Evidence) -> None:
        if self._labels.get("budget", evidence.budget) != evidence.budget:
            evidence.band = -1
        for name, value in self._labels.items():
            setattr(evidence, name, value)
        evidence.certify()


class Domains:
    def __init__(self, archive: Archive, random: Callable[[], float]) -> None:
        self._archive = archive
        self._random = random
        self._domains: dict[str, Domain] = {}

    def __getitem__(self, name: str) -> Domain:
        return self._domains.get(name) or self._domains.setdefault(name, Domain(name, self._random))

    def all(self) -> list[Domain]:
        return list(self._domains.values())

    def share(self) -> int:
        """Bring every domain in step with the archive, and return the archive's count of erasures."""
        pulse = self._archive.pulse()
        stored = {name[len(_PREFIX) :]: n for name, n in pulse.revisions.items() if name.startswith(_PREFIX)}
        for name in {*stored, *self._domains.copy()}:
            domain = self[name]
            if domain.has_news or domain.revision != stored.get(name, 0):
                domain.share(self._archive)
        return pulse.erasures
