"""The tier's place in the exchange: which API requests have a question, and in which scope."""

import binascii
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from askonce.core.digest import digest, digest_of
from askonce.core.notes import alias_of, read_notes
from askonce.core.outcome import Outcome, Reason
from askonce.exchange.identity import partition_of
from askonce.exchange.messages import Reply
from askonce.exchange.plan import Plan
from askonce.exchange.turn import Turn
from askonce.protocols.base import Answer, Json
from askonce.semantic.advisor import Advisor
from askonce.semantic.question import Question

# Random digits in these would pass for the end of the asker's number; `logprobs` repeats the text at length.
_NOT_PROSE = frozenset(
    {
        "id",
        "item_id",
        "model",
        "system_fingerprint",
        "signature",
        "encrypted_content",
        "obfuscation",
        "logprobs",
    }
)


class Neighbours:
    """Both the exchange's `neighbours` and one of its observers."""

    def __init__(self, advisor: Advisor) -> None:
        self.advisor = advisor
        self.tier = advisor.tier
        self.halted = False
        """Past the operator's red line for wrong hits: the tier learns, and serves nothing."""

    async def consult(self, turn: Turn) -> Reply | None:
        if (question := question_of(turn)) is None:
            return None
        # Without a model to ask, an audit could only fail the request.
        reply, turn.semantic = await self.advisor.consult(
            turn, question, serve=turn.withheld is None and not self.halted, audit=not turn.exchange.offline
        )
        if self.halted and turn.outcome.reason is Reason.ABSENT:
            turn.outcome.reason = Reason.RED_LINE
        return reply

    def __call__(self, outcome: Outcome, turn: Turn | None) -> None:
        if turn is None or turn.semantic is None or not outcome.stored or outcome.status != 200:
            return
        if turn.head and turn.answer and (text := turn.api.text(turn.answer)):
            self.advisor.learn(turn.semantic, turn.head, text, _all_of(turn.answer))


def scope_of(plan: Plan, rest: Json, *more: object) -> str:
    """A request's exact identity with only the question left out; `rest` is the body without it."""
    assert plan.api is not None
    body, caller = digest(plan.api.identity(rest, plan.policy)), plan.caller
    marked = caller.question is not None
    return digest_of(
        body, plan.surroundings, plan.service.id, partition_of(plan), marked, caller.sample, more
    )


def question_of(turn: Turn) -> Question | None:
    plan, ledger = turn.plan, turn.look.ledger
    rules = plan.policy.semantic
    if rules.exclude or plan.batch or plan.reading.keeps_id or ledger is None or turn.body is None:
        return None
    if (asked := turn.api.question(turn.body)) is None:
        return None
    text, image, rest = plan.caller.question or asked.text, None, asked.without_text
    if rules.images and len(asked.images) == 1:
        try:
            text, image, rest = asked.text, binascii.a2b_base64(asked.images[0]), asked.without_images
        except ValueError:
            return None
    scope = scope_of(plan, rest, turn.look.salt, [ask.key for ask in plan.asks].index(turn.ask.key))
    snapshots = read_notes(ledger.notes).snapshots.get(alias_of(plan.service.id, plan.reading.model), {})
    return Question(
        scope=scope,
        text=text,
        image=image,
        service=plan.service.name,
        model=plan.reading.model,
        policy=plan.policy_name,
        generation=digest_of(
            plan.service.id, sorted(name for name, seen in snapshots.items() if seen.retired)
        ),
        rules=rules,
    )


def _all_of(answer: Answer) -> str:
    """Reasoning and citations go out with a hit too, and may speak of the asker."""
    if answer.document is not None:
        return "\n".join(text for _, text in _texts(msgspec.json.decode(answer.document)))
    # A stream cuts words apart, and a field's pieces follow one another under the same path.
    fields: defaultdict[str, list[str]] = defaultdict(list)
    for line in (answer.stream or b"").splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            for path, text in _texts(msgspec.json.decode(line.removeprefix(b"data:"))):
                fields[path].append(text)
    return "\n".join(map("".join, fields.values()))


def _texts(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in _NOT_PROSE:
                yield from _texts(item, f"{path}.{name}")
