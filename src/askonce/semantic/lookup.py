"""The tier's reply to one question, which the front hands back once it knows how the request ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from askonce.core.outcome import Reason
from askonce.semantic.question import Question

if TYPE_CHECKING:
    from askonce.semantic.learning.neighbourhood import Vote
    from askonce.semantic.learning.records import Card


class Probe(NamedTuple):
    """A question as the index sees it."""

    scope: str
    domain: str
    """Names the evidence that applies."""
    card: "Card"
    frame: bytes = b""


class Answer(NamedTuple):
    """What the model said, and where it is stored."""

    key: str
    text: str
    whole: str = ""
    """Whatever else a hit would show."""
    version: float = 0.0
    """Tells it from a later answer under the same key."""
    epoch: str = ""
    guards: Mapping[str, int] = {}
    """As in the entry's head: the invalidations that erase it."""


@dataclass(slots=True)
class Lookup:
    question: Question
    budget: float
    auditable: bool = True
    """There is a model to ask."""
    reason: Reason | None = None
    """Why there is nothing to serve."""
    offers: dict[str, float] = field(default_factory=dict)
    """The entries to try, best first, each with the version of it that was learned."""
    probe: Probe | None = None
    vote: "Vote | None" = None
    signs: list[float] = field(default_factory=list)
    risk: float = 1.0
    eligible: bool = False
    """Only the budget could stand against the offer."""
    audit: bool = False
    """It could have been served, and goes to the model as a check."""

    @property
    def keys(self) -> list[str]:
        return list(self.offers)

    @property
    def similarity(self) -> float:
        return self.vote.similarity if self.vote else 0.0
