"""The replicas of one service, and the choice among those that take requests."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from askonce.gateway.replicas.member import Member
from askonce.prefix.costs import home_of
from askonce.prefix.replica import Replica
from askonce.prefix.roster import Place
from askonce.prefix.router import Router, Ticket
from askonce.prefix.trail import Trail


class Need(NamedTuple):
    """What a request's replica should be chosen by."""

    trail: Trail | None = None
    session: int | None = None
    stored: int | None = None
    """The key of the stored response that it reads or continues."""


class Pool:
    def __init__(self, make_router: Callable[[], Router]) -> None:
        self.members: dict[str, Member] = {}
        self.router: Router | None = None
        """Made when there first is a choice."""
        self._make_router = make_router
        self._replicas: dict[Member, Replica] = {}

    def arrange(self, places: dict[str, Place]) -> None:
        """Requests in flight hold on to their member, so they finish whatever changes here."""
        self.members = {url: self.members.get(url) or Member(url) for url in places}
        if self.router is None and len(places) > 1:
            self.router = self._make_router()
        recent = self._usual_recent()
        known, self._replicas = self._replicas, {}
        for url, member in self.members.items():
            joins = member.draining or member not in known
            seat, member.draining = places[url]
            if self.router is not None:
                replica = known.get(member)
                if replica is None or replica.seat != seat:
                    replica = self.router.seat(url, seat)
                if joins:
                    replica.catch_up(recent)
                self._replicas[member] = replica

    def recovered(self, member: Member) -> None:
        if replica := self._replicas.get(member):
            replica.restart()
            replica.catch_up(self._usual_recent())

    def choose(
        self, need: Need, tried: Collection[Member], now: float
    ) -> tuple[Member, Ticket | None] | None:
        """None once every replica has been tried."""
        untried = [m for m in self.members.values() if not (m.draining or m in tried)]
        # Health is a guess. When all seem down, trying beats refusing.
        members = [member for member in untried if member.up] or untried
        if not members:
            return None
        if self.router is None:
            return members[0], None
        replicas = [self._replicas[member] for member in members]
        pinned = None if need.stored is None else self.router.recall(need.stored, replicas)
        if pinned is None and need.session is not None:
            pinned = home_of(need.session, replicas)
        if need.trail is not None:
            ticket = self.router.route(need.trail, [pinned] if pinned else replicas, now)
            return self.members[ticket.replica.name], ticket
        if pinned is not None:
            return self.members[pinned.name], None
        return min(members, key=lambda member: (member.in_flight, member.last_chosen)), None

    def _usual_recent(self) -> float:
        """A newcomer starts level with the others, or it would get every new conversation."""
        counts = [replica.recent for member, replica in self._replicas.items() if not member.draining]
        return sum(counts) / len(counts) if counts else 0.0
