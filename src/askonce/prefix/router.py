"""Choose the replica for a prompt. Pure: the caller supplies the time and reports what came back."""

from collections.abc import Sequence

import msgspec

from askonce.core.outcome import Usage
from askonce.prefix import picture
from askonce.prefix.costs import Bid, cheapest, home_of
from askonce.prefix.habits import Habits
from askonce.prefix.replica import ROW, Replica
from askonce.prefix.trail import Trail
from askonce.settings.prefix import PrefixSettings

_ROWS_BYTES = picture.SEATS * ROW * 8
# Engines cache whole blocks, and some nothing short: smaller differences prove nothing.
_TELLING_BYTES = 1024
_ROUNDING = 1.25


class Ticket(msgspec.Struct, gc=False):
    """One request on its way to a replica."""

    replica: Replica
    started: float
    size: int
    mark: float
    """The replica's total of work, this request included."""
    work: float
    shared: int
    """Bytes that other conversations have too."""
    held: int
    """Bytes that this replica was sent before."""
    age: int
    foreseen: bool | None
    """Whether the conversation's previous turn was known; None for a first turn."""
    waited: float = 0.0
    """Seconds until the answer began."""


class Router:
    def __init__(self, memory: memoryview, settings: PrefixSettings) -> None:
        """`memory` starts as zeros. Routers that are given the same memory act as one."""
        self._rows = memory[:_ROWS_BYTES].cast("d")
        self._picture = picture.Picture(memory[_ROWS_BYTES:])
        self._weight = settings.reuse_weight
        self._habits = Habits(settings.several_gateways)

    def seat(self, name: str, seat: int) -> Replica:
        return Replica(name, seat, self._rows[seat * ROW : (seat + 1) * ROW])

    def route(self, trail: Trail, replicas: Sequence[Replica], now: float) -> Ticket:
        deepest, seat, stamp, trunks = self._picture.survey(trail)
        trunks = sorted({*trunks, trail.preamble} - {-1})[-2:]
        shared = trail.cuts[trunks[-1]] if trunks else 0
        known = trail.cuts[deepest] if deepest >= 0 else 0
        self._habits.note_trunks([trail.keys[at] for at in trunks])
        # A hot prefix is worth a copy on every replica. A cooler one gives its conversations one home.
        hot = max((at for at in trunks if self._habits.is_hot(trail.keys[at], len(replicas))), default=-1)
        cool = [at for at in trunks if at > hot]
        home = home_of(trail.keys[cool[-1]] if cool else trail.lasting_key(hot + 1), replicas)

        held = self._holders(trail, cool, replicas)
        foreseen = known >= trail.resumed if trail.resumed > shared else None
        owner = None
        if foreseen is False and self._habits.peers:
            # Another router served the last turn, most likely at the conversation's home.
            owner = home
        elif known > shared and (owner := next((r for r in replicas if r.seat == seat), None)):
            held[owner] = known, stamp
        size = trail.cuts[-1]
        bid = Bid(
            size,
            self._habits.usual_size(size),
            trail.cuts[hot] if hot >= 0 else 0,
            held,
            owner,
            home,
            self._habits.peers,
        )
        replica = cheapest(bid, replicas, self._weight, now) if len(replicas) > 1 else home

        length, stamp = held.get(replica) or self._holders(trail, trunks, [replica]).get(replica, (0, 0))
        age = picture.age(stamp, replica.sent)
        work = size - length * replica.belief(stamp)
        replica.enqueue(work, now)
        replica.in_flight += 1
        sent = replica.sent
        self._picture.record(trail, deepest, replica.seat, sent)
        for at in trunks:
            self._picture.mark(trail.keys[at], replica.seat, sent)
        return Ticket(replica, now, size, sent, work, shared, length, age, foreseen)

    def began(self, ticket: Ticket, now: float) -> None:
        """The first byte of a successful answer has arrived."""
        ticket.replica.reached(ticket.mark, now)
        ticket.waited = now - ticket.started

    def ended(self, ticket: Ticket, usage: Usage) -> None:
        """Call once for every ticket, however the request ended."""
        ticket.replica.in_flight -= 1
        if not ticket.waited:
            return
        if usage.cached is None or not usage.prompt:
            if ticket.foreseen is not None:
                self._habits.note_reuse(ticket.foreseen)
            if ticket.foreseen is not False:
                ticket.replica.learn_rate(ticket.work - ticket.held * (_ROUNDING - 1), ticket.waited)
            return
        cached = ticket.size * usage.cached / usage.prompt
        ticket.replica.learn_rate(ticket.size - cached, ticket.waited)
        floor = ticket.shared if ticket.held > ticket.shared else 0
        if ticket.held - floor >= _TELLING_BYTES:
            ticket.replica.learn_horizon(ticket.age, kept=cached > (floor + ticket.held) / 2)
        if cached > max(ticket.held, ticket.shared) * _ROUNDING + _TELLING_BYTES:
            self._habits.note_reuse(foreseen=False)
        elif cached > ticket.shared and ticket.held > ticket.shared:
            self._habits.note_reuse(foreseen=True)

    def remember(self, key: int, replica: Replica) -> None:
        """State that only this replica has, such as a stored response."""
        self._picture.mark(key, replica.seat, replica.sent)

    def recall(self, key: int, replicas: Sequence[Replica]) -> Replica | None:
        return next((r for r in replicas if self._picture.marked(key, r.seat) is not None), None)

    def _holders(
        self, trail: Trail, trunks: list[int], replicas: Sequence[Replica]
    ) -> dict[Replica, tuple[int, int]]:
        return {
            replica: (trail.cuts[at], stamp)
            for at in trunks
            for replica in replicas
            if (stamp := self._picture.marked(trail.keys[at], replica.seat)) is not None
        }
