"""What is known of one entry, and whether it may be served."""

from msgspec import Struct

from askonce.core.entry import Head
from askonce.core.freshness import too_old
from askonce.core.ledger import EVERYTHING, Markers
from askonce.core.markers import marker
from askonce.core.notes import read_notes, salt_of
from askonce.engine.engine import Engine

_CAUSES = {
    EVERYTHING: "everything was invalidated",
    "entry": "this entry was removed, by its id, by feedback or by an audit",
    "replaced": "a newer answer replaced it",
    "labels": "its version labels were retired",
    "snapshot": "another snapshot now answers for its model",
    "voucher": "the upstream refused its credential",
    "response": "its stored response was deleted",
    "depends": "its dependency {} was invalidated",
    "unrevised": "its dependency {} has a new revision",
    "floor": "its dependency {} has a new revision",
}


class EntryStory(Struct):
    id: str
    verdict: str
    """fresh, stale, expired, invalidated or superseded."""
    why: list[str]
    api: str
    model: str
    policy: str
    service: str
    tenant: str
    access: list[str]
    credential: str
    """The fingerprint."""
    depends: tuple[str, ...]
    age: float
    fresh_for: float
    prompt_tokens: int | None
    completion_tokens: int | None
    computed_in: float


async def head_of(engine: Engine, key: str) -> Head | None:
    found = (await engine.store.get([key])).get(key) or engine.copies.get(key)
    return None if found is None else found.head


async def entry_story(engine: Engine, head: Head) -> EntryStory:
    now, about = engine.runtime.now(), head.about
    labels = read_notes((await engine.store.ledger()).notes).labels
    verdict, why = "invalidated", _invalidations(head, await engine.store.markers(head.guards))
    if not why:
        verdict = (
            "fresh"
            if too_old(head, now, 0, None) is None
            else "stale"
            if now < head.keep_until
            else "expired"
        )
        if marker("labels", salt_of(labels)) not in head.guards:
            verdict, why = "superseded", ["it belongs to other version labels than those now set"]
    access = [name.partition(":")[2] for name in head.guards if name.startswith(marker("access", ""))]
    return EntryStory(
        *(head.key, verdict, why, about.api, about.model, about.policy, about.service, about.tenant),
        *(access, about.credential, head.depends, now - head.started, max(head.fresh_until - now, 0)),
        *(about.usage.prompt, about.usage.completion, about.seconds),
    )


def _invalidations(head: Head, markers: Markers) -> list[str]:
    if head.epoch != markers.epoch:
        return ["the store has lost its bookkeeping since"]
    confined = marker("", "", head.about.tenant).removesuffix(":")
    raised = (name for name, limit in head.guards.items() if markers.values.get(name, 0) > limit)
    parts = (name.removeprefix(confined).partition(":") for name in raised)
    causes = (_CAUSES.get(kind, f"its {kind} {{}} was invalidated").format(value) for kind, _, value in parts)
    return list(dict.fromkeys(causes))
