"""Weigh the replicas for one prompt: the seconds queued at each, less the seconds its cache would save."""

from collections.abc import Sequence

import msgspec

from askonce.prefix.replica import Replica

# These three are shares of the time that a usual prompt takes uncached, so they suit engines of any speed.
# What a move must gain, so that noise never takes a conversation from its replica.
_PATIENCE = 0.5
# How much each answer being generated slows the next.
_PER_ANSWER = 0.01
# In favour of a prompt's home: enough to decide between idle replicas.
_HOME = 0.02
# A replica this far above the mean of recent requests attracts no new conversations.
_CROWDED, _CROWD_SLACK, _CROWD_WINDOW = 1.04, 2, 200
_HOLDER_SLACK = 8


class Bid(msgspec.Struct, frozen=True, gc=False):
    """What is known of a prompt. Lengths are in bytes."""

    size: int
    usual_size: float
    hot: int
    """The prefix that is worth a copy everywhere, so that holding it earns a replica nothing."""
    held: dict[Replica, tuple[int, int]]
    """The replicas that were sent more than that before: how much, and at which stamp."""
    owner: Replica | None
    """Served this conversation's previous turn."""
    home: Replica
    """Where a router that knows nothing of this conversation would look for it."""
    peers: float
    """From 0 to 1: how sure it is that there are such routers."""


def cheapest(bid: Bid, replicas: Sequence[Replica], reuse_weight: float, now: float) -> Replica:
    count = len(replicas)
    waits, flights, recent, rates = zip(*[replica.load(now) for replica in replicas], strict=True)
    mean = sum(recent) / count
    if mean > _CROWD_WINDOW:
        for replica in replicas:
            replica.fade(0.9)
    limit = mean * _CROWDED + _CROWD_SLACK
    rate = sum(rates) / count
    worth, usual = reuse_weight / rate, bid.usual_size / rate
    patience, per_answer = _PATIENCE * usual, _PER_ANSWER * usual

    gains = {
        replica: (length - bid.hot) * replica.belief(stamp) * worth
        for replica, (length, stamp) in bid.held.items()
    }
    toward_home = _HOME * usual + bid.peers * (patience + (bid.size - bid.hot) * worth) / 2
    gains[bid.home] = gains.get(bid.home, 0) + toward_home
    if bid.owner:
        gains[bid.owner] += patience

    # A replica that has many requests only because it answers them quickly is not crowded.
    busy = sum(flights) / count - 2
    costs = [
        wait + flight * per_answer + (patience if requests > limit and flight >= busy else 0.0)
        for wait, flight, requests in zip(waits, flights, recent, strict=True)
    ]
    for replica, gain in gains.items():
        index = replicas.index(replica)
        # Where leaving would cost reuse, an excess that may be chance is let pass.
        chance = 1.3 * mean**0.5 if bid.peers else min(mean**0.5, _HOLDER_SLACK) * (replica in bid.held)
        if replica is bid.owner or recent[index] <= limit + chance or flights[index] < busy:
            costs[index] = waits[index] + flights[index] * per_answer - gain
    return replicas[costs.index(min(costs))]


def home_of(key: int, replicas: Sequence[Replica]) -> Replica:
    """Rendezvous hashing: when a replica comes or goes, only its own keys move."""
    factor, mask = key >> 34 | 1, key & 0x3FFFFFFF
    scores = [(replica.hash ^ mask) * factor % 0x3FFFFFDD for replica in replicas]
    return replicas[scores.index(max(scores))]
