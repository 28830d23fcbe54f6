"""Choosing the replica for a prompt: the seconds queued at each, less the seconds that its cache would save.

It does no I/O. The caller supplies the time and reports what came back.
"""

import os
from collections import Counter, deque
from collections.abc import Sequence

import msgspec

from askonce.core.outcome import Usage
from askonce.routing import prefix_table
from askonce.routing.prefix_table import PrefixHashes
from askonce.routing.replica_model import ROW, ReplicaModel
from askonce.settings.routing import PrefixSettings

_WINDOW = 4096
_HOT = 1.25
# A prefix in seven of the last eight requests is hot at once, as a new system prompt is after a release.
_LATEST, _SURGE = 8, 7


class TrafficStats:
    """What one router has seen lately: which prefixes are popular, and whether other routers are at work."""

    def __init__(self, peers_known: bool) -> None:
        self._peers_known = peers_known
        self._trunks: Counter[int] = Counter()
        self._latest: deque[list[int]] = deque(maxlen=_LATEST)
        self._requests = 0
        self._usual_size = 0.0
        self._reuses = 0
        self._unforeseen = 0.0

    def count_trunks(self, trunks: list[int]) -> None:
        """Count one request, with the prefixes that it shares with other conversations."""
        for trunk in trunks:
            self._trunks[trunk] += 1
        self._latest.append(trunks)
        self._requests += 1
        if self._requests >= _WINDOW:
            self._trunks = Counter({key: uses // 2 for key, uses in self._trunks.items() if uses > 1})
            self._requests //= 2

    def is_hot(self, trunk: int, replicas: int) -> bool:
        """A prefix is hot if it has more traffic than one replica's share."""
        return (
            self._trunks[trunk] * replicas >= _HOT * self._requests
            or sum([trunk in trunks for trunks in self._latest]) >= _SURGE
        )

    def usual_size(self, size: int) -> float:
        """Count one prompt, and return the mean size of recent ones."""
        self._usual_size += (size - self._usual_size) / 100 if self._usual_size else size
        return self._usual_size

    def count_reuse(self, foreseen: bool) -> None:
        """A conversation went on. If this router did not foresee that, another served its last turn."""
        self._reuses += 1
        self._unforeseen += ((not foreseen) - self._unforeseen) / min(self._reuses + 12, 64)

    @property
    def peers(self) -> float:
        """From 0 to 1: how sure it is that other routers send to the same replicas."""
        return 1.0 if self._peers_known else min(1.0, max(0.0, (self._unforeseen - 0.08) * 10))


# These three are shares of the time that a usual prompt takes uncached, so they suit engines of any speed.
# What a move must gain, so that noise never takes a conversation from its replica.
_PATIENCE = 0.5
# How much each answer being generated slows the next.
_PER_ANSWER = 0.01
# The advantage of a prompt's home, which is just enough to decide between idle replicas.
_HOME = 0.02
# A replica this far above the mean of recent requests attracts no new conversations.
_CROWDED, _CROWD_SLACK, _CROWD_WINDOW = 1.04, 2, 200
_HOLDER_SLACK = 8


class PromptFacts(msgspec.Struct, frozen=True, gc=False):
    """What is known of a prompt. Lengths are in bytes."""

    size: int
    usual_size: float
    hot: int
    """The prefix that is worth a copy everywhere, so that holding it earns a replica nothing."""
    held: dict[ReplicaModel, tuple[int, int]]
    """The replicas that were sent more than that before: how much, and at which stamp."""
    owner: ReplicaModel | None
    """The replica that served this conversation's previous turn."""
    home: ReplicaModel
    """Where a router that knows nothing of this conversation would look for it."""
    peers: float
    """From 0 to 1: how sure it is that there are such routers."""


def cheapest(
    prompt: PromptFacts, replicas: Sequence[ReplicaModel], reuse_weight: float, now: float
) -> ReplicaModel:
    """The replica with the lowest cost: its queue in seconds, less the prefill that it saves."""
    count = len(replicas)
    waits, flights, recent, rates = zip(*[replica.load(now) for replica in replicas], strict=True)
    mean = sum(recent) / count
    if mean > _CROWD_WINDOW:
        for replica in replicas:
            replica.fade(0.9)
    limit = mean * _CROWDED + _CROWD_SLACK
    rate = sum(rates) / count
    worth, usual = reuse_weight / rate, prompt.usual_size / rate
    patience, per_answer = _PATIENCE * usual, _PER_ANSWER * usual

    gains = {
        replica: (length - prompt.hot) * replica.belief(stamp) * worth
        for replica, (length, stamp) in prompt.held.items()
    }
    toward_home = _HOME * usual + prompt.peers * (patience + (prompt.size - prompt.hot) * worth) / 2
    gains[prompt.home] = gains.get(prompt.home, 0) + toward_home
    if prompt.owner:
        gains[prompt.owner] += patience

    # A replica that has many requests only because it answers them quickly is not crowded.
    busy = sum(flights) / count - 2
    costs = [
        wait + flight * per_answer + (patience if requests > limit and flight >= busy else 0.0)
        for wait, flight, requests in zip(waits, flights, recent, strict=True)
    ]
    for replica, gain in gains.items():
        index = replicas.index(replica)
        # Leaving this replica would cost reuse, so an excess that chance can explain is allowed.
        chance = 1.3 * mean**0.5 if prompt.peers else min(mean**0.5, _HOLDER_SLACK) * (replica in prompt.held)
        if replica is prompt.owner or recent[index] <= limit + chance or flights[index] < busy:
            costs[index] = waits[index] + flights[index] * per_answer - gain
    return replicas[costs.index(min(costs))]


def home_of(key: int, replicas: Sequence[ReplicaModel]) -> ReplicaModel:
    """Rendezvous hashing: when a replica comes or goes, only its own keys move."""
    factor, mask = key >> 34 | 1, key & 0x3FFFFFFF
    scores = [(replica.hash ^ mask) * factor % 0x3FFFFFDD for replica in replicas]
    return replicas[scores.index(max(scores))]


_ROWS_BYTES = prefix_table.SEATS * ROW * 8
# Engines cache whole blocks, and some skip short prompts, so smaller differences than this prove nothing.
_TELLING_BYTES = 1024
_ROUNDING = 1.25


class Assignment(msgspec.Struct, gc=False):
    """One request on its way to a replica."""

    replica: ReplicaModel
    started: float
    size: int
    mark: float
    """The replica's total of work, this request included."""
    work: float
    """Bytes of this prompt that the replica probably has to prefill."""
    shared: int
    """Bytes that other conversations have too."""
    held: int
    """Bytes that this replica was sent before."""
    age: int
    """Bytes of other prompts that the replica has taken in since then."""
    foreseen: bool | None
    """Whether the conversation's previous turn was known; None for a first turn."""
    waited: float = 0.0
    """Seconds until the answer began."""


class Placement(msgspec.Struct, array_like=True, gc=False):
    """A choice that one router has made, as the others are told of it."""

    key: int
    """Names the placement. Without `hashes`, it names state that only this replica has."""
    replica: str
    hashes: PrefixHashes | None = None
    work: float = 0.0
    rate: float = 0.0
    """The replica's speed of prefill, as that router has measured it."""


class Router:
    def __init__(self, memory: memoryview, settings: PrefixSettings) -> None:
        """`memory` starts as zeros. Routers that are given the same memory act as one."""
        self._rows = memory[:_ROWS_BYTES].cast("d")
        self._prefix_table = prefix_table.PrefixTable(memory[_ROWS_BYTES:])
        self._weight = settings.reuse_weight
        self._traffic = TrafficStats(settings.several_gateways)
        self.news: list[Placement] | None = None
        """The placements that other gateways have not been told of yet. None if there are none to tell."""

    def seat(self, name: str, seat: int) -> ReplicaModel:
        return ReplicaModel(name, seat, self._rows[seat * ROW : (seat + 1) * ROW])

    def route(self, hashes: PrefixHashes, replicas: Sequence[ReplicaModel], now: float) -> Assignment:
        deepest, seat, stamp, trunks = self._survey(hashes)
        shared = hashes.cuts[trunks[-1]] if trunks else 0
        known = hashes.cuts[deepest] if deepest >= 0 else 0
        # A hot prefix is worth a copy on every replica. A cooler one gives its conversations one home.
        hot = max((at for at in trunks if self._traffic.is_hot(hashes.keys[at], len(replicas))), default=-1)
        cool = [at for at in trunks if at > hot]
        home = home_of(hashes.keys[cool[-1]] if cool else hashes.lasting_key(hot + 1), replicas)

        held = self._holders(hashes, cool, replicas)
        foreseen = known >= hashes.resumed if hashes.resumed > shared else None
        owner = None
        if foreseen is False and self._traffic.peers:
            # Another router served the last turn, most likely at the conversation's home.
            owner = home
        elif known > shared and (owner := next((r for r in replicas if r.seat == seat), None)):
            held[owner] = known, stamp
        size = hashes.cuts[-1]
        prompt = PromptFacts(
            size,
            self._traffic.usual_size(size),
            hashes.cuts[hot] if hot >= 0 else 0,
            held,
            owner,
            home,
            self._traffic.peers,
        )
        replica = cheapest(prompt, replicas, self._weight, now) if len(replicas) > 1 else home

        length, stamp = held.get(replica) or self._holders(hashes, trunks, [replica]).get(replica, (0, 0))
        age = prefix_table.age(stamp, replica.sent)
        work = size - length * replica.belief(stamp)
        self._place(hashes, deepest, trunks, replica, work, now)
        replica.in_flight += 1
        if self.news is not None:
            key = int.from_bytes(os.urandom(8))
            self._prefix_table.mark(key, replica.seat, replica.sent)
            self.news.append(Placement(key, replica.name, hashes, work, replica.rate))
        return Assignment(replica, now, size, replica.sent, work, shared, length, age, foreseen)

    def follow(self, placement: Placement, replica: ReplicaModel, now: float) -> None:
        """Count another router's choice. Of the routers that share memory, only the first to hear does."""
        if self._prefix_table.marked(placement.key, replica.seat) is not None:
            return
        self._prefix_table.mark(placement.key, replica.seat, replica.sent)
        if placement.hashes is not None:
            replica.hear_rate(placement.rate)
            deepest, _, _, trunks = self._survey(placement.hashes)
            self._place(placement.hashes, deepest, trunks, replica, placement.work, now)

    def _survey(self, hashes: PrefixHashes) -> tuple[int, int, int, list[int]]:
        deepest, seat, stamp, trunks = self._prefix_table.survey(hashes)
        trunks = sorted({*trunks, hashes.preamble} - {-1})[-2:]
        self._traffic.count_trunks([hashes.keys[at] for at in trunks])
        return deepest, seat, stamp, trunks

    def _place(
        self,
        hashes: PrefixHashes,
        deepest: int,
        trunks: list[int],
        replica: ReplicaModel,
        work: float,
        now: float,
    ) -> None:
        replica.enqueue(work, now)
        sent = replica.sent
        self._prefix_table.record(hashes, deepest, replica.seat, sent)
        for at in trunks:
            self._prefix_table.mark(hashes.keys[at], replica.seat, sent)

    def began(self, assignment: Assignment, now: float) -> None:
        """The first byte of a successful answer has arrived."""
        assignment.replica.reached(assignment.mark, now)
        assignment.waited = now - assignment.started

    def ended(self, assignment: Assignment, usage: Usage) -> None:
        """Call once for every assignment, however the request ended."""
        assignment.replica.in_flight -= 1
        if not assignment.waited:
            return
        if usage.cached is None or not usage.prompt:
            if assignment.foreseen is not None:
                self._traffic.count_reuse(assignment.foreseen)
            if assignment.foreseen is not False:
                least_work = assignment.work - assignment.held * (_ROUNDING - 1)
                assignment.replica.learn_rate(least_work, assignment.waited, is_counted=False)
            return
        cached = assignment.size * usage.cached / usage.prompt
        assignment.replica.learn_rate(assignment.size - cached, assignment.waited, is_counted=True)
        floor = assignment.shared if assignment.held > assignment.shared else 0
        if assignment.held - floor >= _TELLING_BYTES:
            assignment.replica.learn_horizon(assignment.age, kept=cached > (floor + assignment.held) / 2)
        if cached > max(assignment.held, assignment.shared) * _ROUNDING + _TELLING_BYTES:
            self._traffic.count_reuse(foreseen=False)
        elif cached > assignment.shared and assignment.held > assignment.shared:
            self._traffic.count_reuse(foreseen=True)

    def remember(self, key: int, replica: ReplicaModel) -> None:
        """Record that only this replica has some state, such as a stored response."""
        self._prefix_table.mark(key, replica.seat, replica.sent)
        if self.news is not None:
            self.news.append(Placement(key, replica.name))

    def recall(self, key: int, replicas: Sequence[ReplicaModel]) -> ReplicaModel | None:
        return next((r for r in replicas if self._prefix_table.marked(key, r.seat) is not None), None)

    def _holders(
        self, hashes: PrefixHashes, trunks: list[int], replicas: Sequence[ReplicaModel]
    ) -> dict[ReplicaModel, tuple[int, int]]:
        return {
            replica: (hashes.cuts[at], stamp)
            for at in trunks
            for replica in replicas
            if (stamp := self._prefix_table.marked(hashes.keys[at], replica.seat)) is not None
        }
