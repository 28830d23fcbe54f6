"""One request at a replica, which is counted from the router's choice to the end of the answer."""

import time

from askonce.core.errors import CutStream
from askonce.core.outcome import NO_USAGE
from askonce.protocols.registry import RESPONSES
from askonce.proxy.http import Header, Response
from askonce.proxy.upstream import Relaying, UpstreamRequest, is_spent
from askonce.routing.diagnosis.sampler import DiagnosisSampler
from askonce.routing.inputs import stored_response
from askonce.routing.pool import Backend
from askonce.routing.router import Assignment, Router


class InFlightRequest(Relaying):
    """Once answered, it stands in for the response, and so sees its first byte and its end."""

    headers: list[Header]

    def __init__(
        self,
        call: UpstreamRequest,
        backend: Backend,
        router: Router | None,
        assignment: Assignment | None,
        sampler: DiagnosisSampler | None,
    ) -> None:
        self.relay = None
        self.status = 0
        self._response: Response | None = None
        self._closed = False
        self._call = call
        self._backend = backend
        self._router = router
        self._assignment = assignment
        self._sampler = sampler
        self._seeks_id = assignment is not None and call.plan.api is RESPONSES
        self._started = backend.last_chosen = time.monotonic()
        backend.in_flight += 1
        backend.requests += 1

    def answered(self, response: Response) -> None:
        self._response, self.status, self.headers = response, response.status, response.headers
        self._backend.answered(well=not is_failure(response.status))

    @property
    def arrived(self) -> bool:
        return self._response is not None and self._response.arrived

    @property
    def is_spent(self) -> bool:
        return is_spent(self._response)

    async def read(self) -> bytes:
        assert self._response is not None
        if isinstance(self._response, Relaying):
            self._response.relay = self._pass_on
        try:
            chunk = await self._response.read()
        except CutStream:
            self._backend.answered(well=False)
            raise
        self._see(chunk)
        return chunk

    def _pass_on(self, chunk: bytes) -> bool:
        self._see(chunk)
        # The router needs to see the first piece, and a response's id. The rest can go past it.
        if not self._seeks_id and isinstance(self._response, Relaying):
            self._response.relay = self.relay
        return self.relay is not None and self.relay(chunk)

    def _see(self, chunk: bytes) -> None:
        """A piece that the relay refuses comes here twice, which does no harm."""
        router, assignment = self._router, self._assignment
        if router is not None and assignment is not None and self.status == 200:
            if not assignment.waited:
                router.began(assignment, time.monotonic())
            if self._seeks_id and (key := stored_response(chunk)) is not None:
                self._seeks_id = False
                router.remember(key, assignment.replica)

    def close(self) -> None:
        if self._closed:
            return
        self._closed, self.relay = True, None
        self._backend.in_flight -= 1
        if self._response is not None:
            self._response.close()
        call, api = self._call, self._call.plan.api
        usage = call.outcome.usage if self.status == 200 else NO_USAGE
        if self._router is not None and self._assignment is not None:
            self._router.ended(self._assignment, usage)
        if self.status == 200 and api is not None:
            if api.has_prompt:
                self._backend.reuse.count(usage.prompt, usage.cached)
            if self._sampler is not None:
                self._sampler.offer(call, self._started)


def is_failure(status: int) -> bool:
    """501 only says that the replica has no such feature."""
    return status >= 500 and status != 501
