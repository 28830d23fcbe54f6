"""One request's stay on a replica, from the choice to the end of the answer."""

import time

from askonce.core.errors import CutStream
from askonce.core.outcome import NO_USAGE
from askonce.exchange.messages import Header, Response
from askonce.exchange.turn import Turn
from askonce.gateway.replicas.clinic import Clinic
from askonce.gateway.replicas.member import Member
from askonce.gateway.replicas.needs import stored_response
from askonce.prefix.router import Router, Ticket
from askonce.protocols.registry import EMBEDDINGS, RESPONSES


class Lease:
    """Once answered, it stands in for the response, and so sees its first byte and its end."""

    status = 0
    headers: list[Header]
    _response: Response | None = None
    _closed = False

    def __init__(
        self, turn: Turn, member: Member, router: Router | None, ticket: Ticket | None, clinic: Clinic | None
    ) -> None:
        self._turn = turn
        self._member = member
        self._router = router
        self._ticket = ticket
        self._clinic = clinic
        self._seeks_id = ticket is not None and turn.plan.api is RESPONSES
        self._started = member.last_chosen = time.monotonic()
        member.in_flight += 1
        member.requests += 1

    def answered(self, response: Response) -> None:
        self._response, self.status, self.headers = response, response.status, response.headers
        self._member.answered(well=not is_failure(response.status))

    @property
    def arrived(self) -> bool:
        return self._response is not None and self._response.arrived

    async def read(self) -> bytes:
        assert self._response is not None
        try:
            chunk = await self._response.read()
        except CutStream:
            self._member.answered(well=False)
            raise
        router, ticket = self._router, self._ticket
        if router is not None and ticket is not None and self.status == 200:
            if not ticket.waited:
                router.began(ticket, time.monotonic())
            if self._seeks_id and (key := stored_response(chunk)) is not None:
                self._seeks_id = False
                router.remember(key, ticket.replica)
        return chunk

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._member.in_flight -= 1
        if self._response is not None:
            self._response.close()
        turn, api = self._turn, self._turn.plan.api
        usage = turn.outcome.usage if self.status == 200 else NO_USAGE
        if self._router is not None and self._ticket is not None:
            self._router.ended(self._ticket, usage)
        if self.status == 200 and api is not None:
            if api is not EMBEDDINGS:
                self._member.reuse.count(usage.prompt, usage.cached)
            if self._clinic is not None:
                self._clinic.offer(turn, self._started)


def is_failure(status: int) -> bool:
    """501 only says that the replica has no such feature."""
    return status >= 500 and status != 501
