"""Which would-be hits go to the model as audits."""

from collections.abc import Callable


class AuditSchedule:
    """For one domain. It never looks at the question, so the audits are a fair sample of the hits."""

    def __init__(self, random: Callable[[], float]) -> None:
        self._random = random
        self._until_due = random()
        self._run = 0

    def note_trial(self) -> None:
        """A miss that would show a change as well as an audit does."""
        self._run = 0

    def due(self, rate: float, longest_run: float) -> bool:
        # Gaps of random but bounded length: independent draws would leave long runs unchecked.
        self._until_due -= rate
        self._run += 1
        if self._until_due > 0 and self._run <= longest_run:
            return False
        self._until_due, self._run = 0.5 + self._random(), 0
        return True
