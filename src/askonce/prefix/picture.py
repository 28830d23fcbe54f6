"""Which replica was last sent which prefix, in a fixed table that workers can share.

A slot is one machine word and a newer key simply takes it, so there are no locks and no eviction pass.
A lost or mistaken slot costs a prefill, never a wrong answer.
"""

from askonce.prefix.trail import Trail

SEATS = 256
TRUNK_FORKS = 4
"""A prefix that this many prompts have branched from belongs to no single conversation."""

# From the high bits down: tag (24), forks (3), seat (8), stamp (29).
_TAG, _FORKS, _SEAT = 40, 37, 29
_FORK_BITS = 7 << _FORKS
_BELOW_TAG = (1 << _TAG) - 1
_TAG_BITS = (1 << 64) - 1 - _BELOW_TAG
_KEPT_BITS = _TAG_BITS | _FORK_BITS
_STAMP_BITS = (1 << _SEAT) - 1
_STAMP_UNIT = 256
_SPREAD = 0x9E3779B97F4A7C15
_SALTS = [(seat + 1) * _SPREAD % 2**64 for seat in range(SEATS)]


class Picture:
    def __init__(self, memory: memoryview) -> None:
        self._slots = memory.cast("Q")
        self._size = len(self._slots)

    def survey(self, trail: Trail) -> tuple[int, int, int, list[int]]:
        """The deepest known cut (or -1), its seat and stamp, and the cuts that are trunks."""
        slots, size = self._slots, self._size
        deepest, found, trunks = -1, 0, []
        for index, key in enumerate(trail.keys):
            word = slots[key % size]
            if word ^ key <= _BELOW_TAG:
                deepest, found = index, word
                if word >> _FORKS & 7 >= TRUNK_FORKS:
                    trunks.append(index)
        return deepest, found >> _SEAT & SEATS - 1, found & _STAMP_BITS, trunks

    def record(self, trail: Trail, fork: int, seat: int, sent: float) -> None:
        """The prompt, which left the known prefixes at the cut `fork`, goes to this seat."""
        slots, size = self._slots, self._size
        place = seat << _SEAT | _stamp(sent)
        for key in trail.keys:
            slot = key % size
            word = slots[slot]
            slots[slot] = (key & _TAG_BITS if word ^ key > _BELOW_TAG else word & _KEPT_BITS) | place
        if fork >= 0:
            slot = trail.keys[fork] % size
            word = slots[slot]
            if word & _FORK_BITS != _FORK_BITS:
                slots[slot] = word + (1 << _FORKS)

    def marked(self, key: int, seat: int) -> int | None:
        """The stamp at which this seat was marked with this key."""
        salted = key ^ _SALTS[seat]
        word = self._slots[salted % self._size]
        return word & _STAMP_BITS if word ^ salted <= _BELOW_TAG else None

    def mark(self, key: int, seat: int, sent: float) -> None:
        """For what several replicas hold at once, such as a system prompt."""
        salted = key ^ _SALTS[seat]
        self._slots[salted % self._size] = salted & _TAG_BITS | _stamp(sent)


def age(stamp: int, sent: float) -> int:
    """Bytes of new prompt that a replica has taken in since it got this stamp."""
    return (_stamp(sent) - stamp & _STAMP_BITS) * _STAMP_UNIT


def _stamp(sent: float) -> int:
    return int(sent) // _STAMP_UNIT & _STAMP_BITS
