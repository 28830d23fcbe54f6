"""What is believed about one replica: its queue, its speed and how long its KV cache keeps a prefix.

The figures lie in a row that workers share without locks. Each is an estimate that later answers pull
back into line, so a lost update or a killed worker leaves no lasting error. Work is in bytes of prompt.

A replica's horizon is how much new work it takes before its KV cache drops a prefix.
"""

import math
import struct

import xxhash

from askonce.routing import prefix_table

ROW = 9
_OWNER, _SENT, _DONE, _DONE_AT, _RATE, _TIMINGS, _HORIZON, _EMPTIED, _RECENT = range(ROW)
# This reads _SENT to _RATE and _RECENT in one call, because every decision needs them for every replica.
_read_load = struct.Struct("8x 4d 24x d").unpack

_FIRST_RATE = 20_000.0
_FIRST_HORIZON = 16e6
_LEAST_HORIZON = 1024.0
# A prefix that is probably gone still breaks ties, so that its answer can correct the belief.
_DOUBT = 0.1


class ReplicaModel:
    def __init__(self, name: str, seat: int, row: "memoryview[float]") -> None:
        self.name = name
        self.seat = seat
        self.hash = xxhash.xxh3_64_intdigest(name.encode()) >> 34 | 1
        self.in_flight = 0
        """The requests that this process has open there."""
        self._row = row
        sound = all(0 <= value < 2**62 for value in row)
        if not (sound and row[_OWNER] == self.hash and row[_RATE] >= 1):
            row[_SENT], row[_DONE_AT] = row[_SENT] if sound else 0, 0
            row[_RATE], row[_TIMINGS] = _FIRST_RATE, 0
            row[_RECENT] = 0
            self.restart()
            row[_OWNER] = self.hash

    @property
    def sent(self) -> float:
        return self._row[_SENT]

    @property
    def recent(self) -> float:
        """A count of its requests, in which older ones weigh less."""
        return self._row[_RECENT]

    @property
    def rate(self) -> float:
        """Bytes of prefill a second; 0 before the first answer has been timed."""
        return self._row[_RATE] if self._row[_TIMINGS] else 0.0

    def hear_rate(self, rate: float) -> None:
        """Take in another router's estimate. Estimates err on the slow side, so only a faster one counts."""
        if rate > self._row[_RATE]:
            self._row[_RATE] = (self._row[_RATE] + rate) / 2

    def fade(self, factor: float) -> None:
        self._row[_RECENT] *= factor

    def catch_up(self, recent: float) -> None:
        self._row[_RECENT] = max(self._row[_RECENT], recent)

    def restart(self) -> None:
        """It is new or was down: nothing is queued there, and its cache is probably empty."""
        row = self._row
        row[_DONE] = row[_EMPTIED] = row[_SENT] = row[_SENT] + _LEAST_HORIZON
        row[_HORIZON] = _FIRST_HORIZON

    def load(self, now: float) -> tuple[float, int, float, float]:
        """Seconds of prefill queued, requests in flight, recent requests, and bytes of prefill a second."""
        sent, done, done_at, rate, recent = _read_load(self._row)
        left = (sent - done) / rate - abs(now - done_at)
        return left if left > 0.0 else 0.0, self.in_flight, recent, rate

    def belief(self, stamp: int) -> float:
        """How likely it still holds what it was sent at this stamp."""
        row = self._row
        age = prefix_table.age(stamp, row[_SENT])
        return 1.0 if age <= row[_HORIZON] and age <= row[_SENT] - row[_EMPTIED] + 512 else _DOUBT

    def enqueue(self, work: float, now: float) -> None:
        row = self._row
        if not self.load(now)[0]:
            row[_DONE], row[_DONE_AT] = row[_SENT], now
        row[_SENT] += work
        row[_RECENT] += 1

    def reached(self, mark: float, now: float) -> None:
        """An answer has begun, so all that was queued before it is done."""
        row = self._row
        if mark >= row[_DONE]:
            row[_DONE], row[_DONE_AT] = mark, now

    def learn_rate(self, work: float, seconds: float, *, is_counted: bool) -> None:
        """Queueing and generation only ever add to `seconds`, so this follows the fastest answers.

        `is_counted` says that the replica reported the work. One such timing is better than the first guess.
        """
        row = self._row
        row[_TIMINGS] += 1
        step = 1 / row[_TIMINGS]
        lowest, highest = row[_RATE] / (1.003 + step), row[_RATE] * (1.05 + 4 * step)
        if is_counted and step == 1:
            highest = math.inf
        row[_RATE] = min(max(work / seconds, lowest, 1.0), highest)

    def learn_horizon(self, age: int, kept: bool) -> None:
        """A prefix of this age turned out to be cached, or not."""
        row = self._row
        if kept == (age > row[_HORIZON]):
            beyond = max(age * 1.25 if kept else age / 1.25, _LEAST_HORIZON)
            row[_HORIZON] = (row[_HORIZON] * beyond) ** 0.5
