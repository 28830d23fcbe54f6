"""Find the stored answer that a question is likeliest to have, and all that speaks for or against it."""

from askonce.core.outcome import Reason
from askonce.semantic.archive.base import Archive
from askonce.semantic.guards.asker import shares_details
from askonce.semantic.learning.neighbourhood import vote
from askonce.semantic.learning.records import Card, Neighbour, Record
from askonce.semantic.learning.rule import Rule
from askonce.semantic.lookup import Offer
from askonce.semantic.question import Question
from askonce.semantic.readers import Reader

_NEAREST_READ = 8


def best_offer(
    question: Question,
    card: Card,
    neighbours: list[Neighbour],
    reader: Reader,
    archive: Archive,
    rule: Rule,
    own: int = 0,
) -> Offer | None:
    """`own` is the question's record, if it has one that must not vouch for it."""
    if not neighbours:
        return None
    found = vote(card, reader.contenders(question, neighbours), rule.question_words, rule.watch)
    closest = found.members[:_NEAREST_READ]
    # The ids may come from memory, and another process may just have erased or regrouped their records.
    records = [r for r in archive.records(closest + reader.newest(found)) if r.group == found.group]
    nearest = [record for record in records[: len(closest)] if record.id in closest]
    if not nearest:
        return None
    sources = [] if reader.objects(question, found, nearest, own) else records
    entries = {r.detail.key: r.detail.version for r in sources if _may_offer(r, question.text)}
    twin, opinion = reader.signs(question, nearest)
    signs = found.signs._replace(objected=float(not sources), twin=twin, second_opinion=opinion)
    veto = None
    if found.similarity < question.rules.min_similarity:
        veto = Reason.NO_NEIGHBOUR
    elif not entries:
        veto = Reason.GUARD if len(found.members) > 1 else Reason.EVIDENCE
    elif found.doubted:
        veto = Reason.EVIDENCE
    return Offer(found._replace(signs=signs), entries, veto)


def _may_offer(record: Record, question: str) -> bool:
    detail = record.detail
    return not detail.personal and (not detail.echoes or shares_details(question, detail.echoes))
