"""Writing a store's servable entries to a file."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from askonce.core.entry import FORMAT_VERSION, Head
from askonce.core.errors import AskonceError
from askonce.core.ledger import survives
from askonce.core.markers import marker
from askonce.core.notes import read_notes, salt_of
from askonce.engine.engine import Engine
from askonce.insight.portable.credential import NO_CREDENTIAL
from askonce.insight.portable.format import End, Header, item_of, writing
from askonce.insight.portable.profile import published


class Choice(Struct, frozen=True):
    credential: str | None = None
    tenant: str | None = None
    model: str | None = None

    def takes(self, head: Head) -> bool:
        about = head.about
        return (
            self.credential in (None, about.credential or NO_CREDENTIAL)
            and self.tenant in (None, about.tenant)
            and self.model in (None, about.model)
        )


async def export_entries(engine: Engine, path: Path, choice: Choice) -> Counter[str]:
    """Those of the current version labels. Returns their number for each credential."""
    store = engine.store
    labels = read_notes((await store.ledger()).notes).labels
    current = marker("labels", salt_of(labels))
    counts: Counter[str] = Counter()
    seen: set[str] = set()
    cursor = ""
    with writing(path) as write:
        write(Header(FORMAT_VERSION, labels, await published(store)))
        while True:
            page = await store.scan(cursor)
            keys = {
                key
                for key, head in page.heads.items()
                if head and current in head.guards and choice.takes(head)
            }
            entries = (await store.get(keys - seen)).values()
            seen |= keys
            markers = await store.markers({name for entry in entries for name in entry.head.guards})
            for entry in entries:
                if entry.head.keep_until > engine.runtime.now() and survives(entry.head, markers):
                    write(item_of(entry))
                    counts[entry.head.about.credential or NO_CREDENTIAL] += 1
            if not (cursor := page.cursor):
                break
        if not counts:
            chosen = "" if choice == Choice() else " that match"
            raise AskonceError(f"the store has no valid entries{chosen}, so nothing was written")
        write(End(counts.total()))
    return counts
