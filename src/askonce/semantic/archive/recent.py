"""The neighbours that lookups have lately read from SQLite, since popular questions share theirs."""

from collections.abc import Iterable
from itertools import islice

from askonce.semantic.archive.base import unpack_card
from askonce.semantic.archive.database import Connection, listed
from askonce.semantic.learning.records import Neighbour

_MOST = 10_000
_CARDS = "SELECT cards.id, grp, card FROM json_each(?) CROSS JOIN cards ON cards.id = value"


class RecentNeighbours:
    """Changed under the connection's lock, so a row that was read before a `forget` cannot outlast it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[int, Neighbour] = {}

    def of(self, ids: list[int]) -> list[Neighbour]:
        """In the order asked for, without those that are gone."""
        known = self._known
        if unknown := [id for id in ids if id not in known]:
            with self._connection.open() as database:
                for id, group, card in database.execute(_CARDS, (listed(unknown),)).fetchall():
                    known[id] = Neighbour(id, group, unpack_card(card))
                if len(known) > _MOST:
                    for id in set(islice(known, _MOST // 16)).difference(ids):
                        del known[id]
        return list(filter(None, map(known.get, ids)))

    def forget(self, ids: Iterable[int]) -> None:
        with self._connection.open():
            for id in ids:
                self._known.pop(id, None)
