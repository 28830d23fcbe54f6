"""The response headers that tell the caller the outcome."""

from askonce.core.errors import RequestError
from askonce.core.outcome import Outcome, Reason, Result
from askonce.exchange.messages import JSON_TYPE, Header, Reply
from askonce.protocols.base import Api

OWN_HEADERS = frozenset((b"askonce-result", b"askonce-reason", b"askonce-entry"))

_RESULTS = {result: (b"askonce-result", result.encode()) for result in Result}
_STATUS = {
    Result.HIT: (b"cache-status", b"askonce; hit"),
    Result.SEMANTIC: (b"cache-status", b"askonce; hit; detail=semantic"),
    Result.STALE: (b"cache-status", b"askonce; hit; detail=stale"),
    Result.SHARED: (b"cache-status", b"askonce; fwd=miss; collapsed"),
}
_FORWARDED_FOR = {
    Reason.EXPIRED: b"stale",
    Reason.INVALIDATED: b"stale",
    Reason.NO_CACHE: b"request",
    Reason.MAX_AGE: b"request",
    Reason.PARTIAL: b"partial",
}


def labels(outcome: Outcome) -> list[Header]:
    result, reason = outcome.result, outcome.reason
    if (status := _STATUS.get(result)) is not None:
        found = [_RESULTS[result], status, (b"age", b"%d" % outcome.age)]
    else:
        why = b"bypass" if result is Result.BYPASS else _FORWARDED_FOR.get(reason or Reason.ABSENT, b"miss")
        word = (reason or Reason.ABSENT).encode()
        found = [
            _RESULTS[result],
            (b"askonce-reason", word),
            (b"cache-status", b"askonce; fwd=%s; detail=%s" % (why, word)),
        ]
    if outcome.entry:
        found.append((b"askonce-entry", outcome.entry.encode()))
    return found


def refusal(error: RequestError, api: Api) -> Reply:
    """One of askonce's own errors, in the shape of the API that was called."""
    body = api.error(error.status, error.code, f"askonce: {error}")
    headers = [JSON_TYPE, (b"content-length", b"%d" % len(body))]
    if error.retry_after is not None:
        headers.append((b"retry-after", b"%d" % error.retry_after))
    if error.code == "not_cached":
        # Both official SDKs would otherwise try a 504 again.
        headers.append((b"x-should-retry", b"false"))
    return Reply(error.status, headers, body, error=error)
