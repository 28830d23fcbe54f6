"""How a request ended: the one event that headers, logs and metrics all read."""

from enum import StrEnum

from msgspec import Struct


class Result(StrEnum):
    HIT = "hit"
    SEMANTIC = "semantic"
    SHARED = "shared"
    STALE = "stale"
    MISS = "miss"
    BYPASS = "bypass"


HIT, MISS = Result.HIT, Result.MISS
"""For the code that every hit runs, because Python 3.11 is slow to look up the member of an enum."""


class Reason(StrEnum):
    """Why a request bypassed or missed, or why its answer was not stored."""

    # Bypassed
    PATH = "path"
    SAMPLED = "sampled"
    HOSTED_TOOL = "hosted-tool"
    SERVER_STATE = "server-state"
    PREWARM = "prewarm"
    REMOTE_MEDIA = "remote-media"
    STORED_RESPONSE = "stored-response"
    AMBIGUOUS = "ambiguous"
    NO_STORE = "no-store"
    POLICY = "policy"
    ROLLOUT = "rollout"
    REJECTED = "rejected"
    LOST_SCOPE = "lost-scope"
    # Missed
    ABSENT = "absent"
    EXPIRED = "expired"
    INVALIDATED = "invalidated"
    NO_CACHE = "no-cache"
    MAX_AGE = "max-age"
    CREDENTIAL = "credential"
    FORM = "form"
    PARTIAL = "partial"
    UNSHARED = "unshared"
    STORE_ERROR = "store-error"
    SHADOW = "shadow"
    RED_LINE = "red-line"
    RULES = "rules"
    VARY = "vary"
    ASKED_AGAIN = "asked-again"
    # Missed by the semantic tier too
    NO_NEIGHBOUR = "no-neighbour"
    EVIDENCE = "evidence"
    GUARD = "guard"
    UNREADABLE = "unreadable"
    AUDIT = "audit"
    OVER_BUDGET = "over-budget"
    ENCODER_ERROR = "encoder-error"
    INDEX_ERROR = "index-error"
    # Not stored
    ERROR = "error"
    CUT = "cut"
    BLANK = "blank"
    LENGTH = "length"
    REFUSAL = "refusal"
    FILTERED = "filtered"
    UNKNOWN_FINISH = "unknown-finish"
    TOOL_CALL = "tool-call"
    INVALID_JSON = "invalid-json"
    MALFORMED = "malformed"
    TOO_LARGE = "too-large"
    PRIVATE = "private"
    SUPERSEDED = "superseded"
    UNACCEPTED = "unaccepted"
    CHANGED = "changed"


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """Token counts as the upstream reported them; None is unknown, not zero."""

    prompt: int | None = None
    """Every prompt token, the cached ones included."""
    completion: int | None = None
    cached: int | None = None
    """Prompt tokens that the upstream's prefix cache supplied."""
    cache_write: int | None = None
    """Prompt tokens that the upstream wrote to its prefix cache, which some providers charge more for."""


NO_USAGE = Usage()


class Outcome(Struct, gc=False):
    """Holds no prompt, answer or credential, so all of it may be logged."""

    result: Result
    reason: Reason | None = None
    api: str = ""
    model: str = ""
    policy: str = ""
    service: str = ""
    tenant: str = ""
    entry: str = ""
    status: int = 200
    age: float = 0.0
    """Seconds since the served answer's computation began."""
    usage: Usage = NO_USAGE
    """The tokens that a miss or bypass spent, or that any other result saved."""
    seconds: float = 0.0
    """The time from the request's arrival to the end of its reply."""
    called: bool = False
    """Whether this request went to the upstream."""
    waited: float = 0.0
    """Seconds spent waiting for another caller's computation."""
    stored: bool = False
    unstored: Reason | None = None
    """Why a fresh answer was not stored."""
    write_seconds: float = 0.0
    background: bool = False
    """True for a refresh or an audit, which no caller waited for."""
