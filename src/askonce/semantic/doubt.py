"""Answers often change together. Once one has changed, the others wait until the model gives them again."""

from msgspec import Struct

from askonce.semantic.tuning import TUNING


class Doubt(Struct):
    suspected: int = 0
    """The id of a record with a novel answer, which may yet turn out to be a fluke."""
    passes: int = 0
    """How many trials in doubt have passed since then."""
    changed: int = 0
    """The id of the latest such record that a second failure has borne out."""
    excess: int = 0
    """By how many the latest failures in doubt outnumber the passes."""

    def covers(self, confirmed: int) -> bool:
        """Whether an answer is in doubt, given the id of the record in which the model last gave it."""
        return confirmed < max(self.suspected, self.changed)

    def note(self, id: int, wrong: bool, novel: bool, in_doubt: bool) -> None:
        """Take in a trial. Its id is negative if the answer was not kept."""
        if in_doubt:
            self.excess = max(self.excess + (1 if wrong else -1), 0)
        if novel or (wrong and in_doubt):
            self.suspected, self.changed = 0, max(self.changed, self.suspected)
        elif in_doubt:
            self.passes += 1
            self.suspected = self.suspected if self.passes < TUNING.clearing else 0
        # This answer was given after any earlier suspicion arose, so its change may be a later one.
        if novel and not in_doubt and id > 0:
            self.suspected, self.passes = id, 0

    def excuse(self, id: int) -> None:
        """A ruling has found this trial right after all, so it raises no doubt."""
        if id == self.suspected:
            self.suspected = 0
