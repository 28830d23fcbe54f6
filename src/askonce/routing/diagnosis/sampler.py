"""The doctor in a live gateway: it sees a bounded sample of requests, after they have been answered."""

import logging
import time
from collections import deque
from typing import NamedTuple

from askonce.core.errors import RequestError
from askonce.core.outcome import Usage
from askonce.protocols.body import loose
from askonce.proxy.plan import Plan
from askonce.proxy.upstream import UpstreamRequest
from askonce.routing.diagnosis.alarm import shows_reuse
from askonce.routing.diagnosis.doctor import Doctor, observed
from askonce.routing.diagnosis.findings import Diagnosis, Reuse

log = logging.getLogger("askonce.prefix")

_MOST_WAITING = 128
_LARGEST_BODY = 2_000_000
_MOST_WAITING_BYTES = 8_000_000
# Examining a long prompt costs several times as much as forwarding it, so the doctor does most of its work
# when somebody asks for the findings. Unasked, it does enough to raise the alarm.
_SHARE_UNASKED, _SAVED_UNASKED, _LONGEST_ROUND = 0.001, 0.03, 0.002
_SLOWER_WHILE_REUSED = 10
"""The alarm is for prompts without reuse, so there is little to look for while most answers report some."""
_SHARE_ASKED, _SAVED_ASKED = 0.01, 0.25
_KEEP_PROMPTS_SECONDS = 600


class SampledRequest(NamedTuple):
    plan: Plan
    body: bytes
    query: bytes
    usage: Usage
    started: float
    ended: float


class _Allowance:
    """CPU time that accrues as a share of one core, up to a most that can be saved."""

    def __init__(self, share: float, most: float) -> None:
        self._share, self._most = share, most
        self._seconds, self._counted = most, time.monotonic()

    def available(self) -> float:
        earlier, self._counted = self._counted, time.monotonic()
        self._seconds = min(self._most, self._seconds + (self._counted - earlier) * self._share)
        return self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds


class DiagnosisSampler:
    def __init__(self, service: str) -> None:
        self._service = service
        self._doctor = Doctor()
        self._waiting: deque[SampledRequest] = deque()
        self._waiting_bytes = 0
        self._unasked = _Allowance(_SHARE_UNASKED, _SAVED_UNASKED)
        self._asked = _Allowance(_SHARE_ASKED, _SAVED_ASKED)
        self._forgot = time.monotonic()
        self._alarmed: set[str] = set()

    def offer(self, call: UpstreamRequest, started: float) -> None:
        """The latest requests are kept, so that whoever asks learns about the traffic of the moment."""
        request, size = call.request, len(call.request.body)
        if size <= _LARGEST_BODY:
            usage, now = call.outcome.usage, time.monotonic()
            self._waiting.append(SampledRequest(call.plan, request.body, request.query, usage, started, now))
            self._waiting_bytes += size
            while len(self._waiting) > _MOST_WAITING or self._waiting_bytes > _MOST_WAITING_BYTES:
                self._take_oldest()

    def do_round(self) -> None:
        now = time.monotonic()
        if now - self._forgot > _KEEP_PROMPTS_SECONDS:
            self._forgot, self._waiting_bytes = now, 0
            self._waiting.clear()
            self._doctor.forget_prompts()
        if self._waiting and self._unasked.available() > 0:
            reused = sum(shows_reuse(sample.usage) for sample in self._waiting)
            is_well = reused > len(self._waiting) / 2 and not self._alarmed
            spent = self._work(self._unasked, _LONGEST_ROUND)
            self._unasked.spend(spent * _SLOWER_WHILE_REUSED if is_well else spent)

    def catch_up(self) -> None:
        """Works for longer than usual, because somebody is waiting for the findings."""
        self._asked.spend(self._work(self._asked, _SAVED_ASKED))

    def diagnosis(self, reuse: Reuse) -> Diagnosis:
        diagnosis = self._doctor.diagnosis(reuse)
        for alarm in diagnosis.alarms:
            if alarm.model not in self._alarmed:
                log.warning("Service %s, model %a: %s", self._service, alarm.model, alarm.message)
        self._alarmed = {alarm.model for alarm in diagnosis.alarms}
        return diagnosis

    def _work(self, allowance: _Allowance, longest: float) -> float:
        """Returns the CPU time that it took."""
        start, seconds = time.thread_time(), min(longest, allowance.available())
        while self._waiting and time.thread_time() - start < seconds:
            self._examine(self._take_oldest())
        return time.thread_time() - start

    def _take_oldest(self) -> SampledRequest:
        sample = self._waiting.popleft()
        self._waiting_bytes -= len(sample.body)
        return sample

    def _examine(self, sample: SampledRequest) -> None:
        try:
            request = observed(sample.plan, loose(sample.body), sample.query)
            request.usage, request.started, request.ended = sample.usage, sample.started, sample.ended
            self._doctor.examine(request)
        except (RequestError, RecursionError):
            return
