"""Weigh the replicas for one prompt: the seconds queued at each, less the seconds its cache would save."""

from collections.abc import Sequence

import msgspec

from askonce.prefix.replica import Replica

# Seconds that a move must gain, so that noise never takes a conversation from its replica.
_PATIENCE = 0.5
# Seconds by which each answer being generated slows the next.
_PER_ANSWER = 0.01
# Seconds in favour of a prompt's home: enough to decide between idle replicas.
_HOME = 0.03
# A replica this far above the mean of recent requests attracts no new conversations.
_CROWDED, _CROWD_SLACK, _CROWD_WINDOW = 1.06, 2, 200


class Bid(msgspec.Struct, frozen=True, gc=False):
    """What is known of a prompt. Lengths are in bytes."""

    size: int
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
    worth = reuse_weight * count / sum(rates)

    gains = {
        replica: (length - bid.hot) * replica.belief(stamp) * worth
        for replica, (length, stamp) in bid.held.items()
    }
    toward_home = _HOME + bid.peers * (_PATIENCE + (bid.size - bid.hot) * worth) / 2
    gains[bid.home] = gains.get(bid.home, 0) + toward_home
    if bid.owner:
        gains[bid.owner] += _PATIENCE

    # A replica that has many requests only because it answers them quickly is not crowded.
    busy = sum(flights) / count - 2
    costs = [
        wait + flight * _PER_ANSWER + (_PATIENCE if requests > limit and flight >= busy else 0)
        for wait, flight, requests in zip(waits, flights, recent, strict=True)
    ]
    for replica, gain in gains.items():
        index = replicas.index(replica)
        # Where leaving would cost reuse, an excess that may be chance is let pass.
        chance = mean**0.5 if bid.peers or replica in bid.held else 0
        if replica is bid.owner or recent[index] <= limit + chance or flights[index] < busy:
            costs[index] = waits[index] + flights[index] * _PER_ANSWER - gain
    return replicas[costs.index(min(costs))]


def home_of(key: int, replicas: Sequence[Replica]) -> Replica:
    """Rendezvous hashing: when a replica comes or goes, only its own keys move."""
    factor, mask = key >> 34 | 1, key & 0x3FFFFFFF
    scores = [(replica.hash ^ mask) * factor % 0x3FFFFFDD for replica in replicas]
    return replicas[scores.index(max(scores))]
