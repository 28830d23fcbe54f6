"""Filing an export's entries under another store's service and credential."""

from collections import Counter
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from askonce.core.entry import Entry, Head
from askonce.core.errors import AskonceError
from askonce.core.markers import marker, selectable
from askonce.core.notes import alias_of, salt_of, snapshot_marker
from askonce.engine.ask import key_of, labelled
from askonce.exchange.identity import partition_of
from askonce.exchange.messages import Request
from askonce.exchange.plan import Plan
from askonce.exchange.planner import CACHED, Planner
from askonce.exchange.stored import unpack
from askonce.insight.portable.credential import NO_CREDENTIAL, VERSION_HEADER, Credential
from askonce.insight.portable.depot import BATCH, Depot, Parcel
from askonce.insight.portable.format import read_entries

OTHER_CREDENTIAL = "of another credential"
OTHER_TENANT = "of another tenant than the key's"
_PATHS = {api.name: path for path, api in CACHED.items()}


def credentials_in(path: Path) -> Counter[str]:
    """Reads the whole file, so that a damaged one is refused before anything is stored."""
    abouts = (entry.head.about for entry in read_entries(path))
    return Counter(about.credential or NO_CREDENTIAL for about in abouts if about.api in _PATHS)


def choose_source(found: Counter[str], chosen: str | None) -> str | None:
    """Answers of several credentials are never merged under one."""
    listing = ", ".join(f"{name} ({count:,})" for name, count in found.most_common(10))
    if chosen is None and len(found) > 1:
        raise AskonceError(f"the file has entries of several credentials; choose one with --from: {listing}")
    if chosen is not None and chosen not in found:
        raise AskonceError(f"the file has no entries of the credential {chosen}; it has {listing or 'none'}")
    return chosen or next(iter(found), None)


class Refiling:
    def __init__(self, planner: Planner, credential: Credential, labels: dict[str, str]) -> None:
        self._planner = planner
        self._credential = credential
        self._salt = salt_of(labels)
        self._plans = lru_cache(1024)(self._make_plans)

    def _make_plans(self, api: str, model: str) -> list[Plan]:
        """Of requests that reach the same service, with the same credential, as live ones will."""
        path, body = _PATHS[api], msgspec.json.encode({"model": model})
        # The API's version is in the entry's content already, so any will do.
        ways = self._credential.ways(path, {VERSION_HEADER: "any"})
        headers = ([(name.encode(), value.encode()) for name, value in way] for way in ways)
        return [self._planner.plan(Request("POST", path, b"", one, body))[0] for one in headers]

    def parcels(self, entry: Entry) -> list[Parcel]:
        """One for each way to send the key; none if the key is bound to another tenant."""
        about = entry.head.about
        if about.api not in _PATHS:
            return [Parcel(entry)]
        plans = self._plans(about.api, about.model)
        return [self._refiled(entry, plan) for plan in plans if plan.caller.tenant in ("", about.tenant)]

    def _refiled(self, entry: Entry, plan: Plan) -> Parcel:
        """The old guards stay, beside those of the new name."""
        head, about = entry.head, entry.head.about
        caller, target = plan.caller, plan.service
        key = labelled(key_of(about.content, target.id, partition_of(plan)), self._salt)
        alias, snapshot = alias_of(target.id, about.model), unpack(entry.payload).answer.model
        names = [
            *selectable("entry", [key], about.tenant),
            *selectable("credential", filter(None, (*caller.fingerprints, target.held_key)), about.tenant),
            marker("replaced", key),
            marker("voucher", plan.voucher),
            *([snapshot_marker(alias, snapshot)] if snapshot else []),
        ]
        about = replace(about, service=target.name, credential="".join(caller.fingerprints[:1]))
        head = replace(head, key=key, about=about, guards=dict.fromkeys(names, head.stamp) | head.guards)
        return Parcel(Entry(head, entry.payload), alias, snapshot)


def renewed(head: Head, now: float) -> Head:
    later = now - head.started
    return replace(
        head, started=now, fresh_until=head.fresh_until + later, keep_until=head.keep_until + later
    )


async def import_entries(
    path: Path, refiling: Refiling, depot: Depot, source: str | None, renew_at: float | None
) -> None:
    batch: list[list[Parcel]] = []
    for entry in read_entries(path):
        about = entry.head.about
        if renew_at is not None:
            entry = Entry(renewed(entry.head, renew_at), entry.payload)
        if about.api in _PATHS and (about.credential or NO_CREDENTIAL) != source:
            depot.fates[OTHER_CREDENTIAL] += 1
        elif ways := refiling.parcels(entry):
            batch.append(ways)
        else:
            depot.fates[OTHER_TENANT] += 1
        if len(batch) == BATCH:
            await _deposit(depot, batch)
            batch = []
    await _deposit(depot, batch)


async def _deposit(depot: Depot, batch: list[list[Parcel]]) -> None:
    await depot.deposit([ways[0] for ways in batch])
    await depot.uncounted().deposit([parcel for ways in batch for parcel in ways[1:]])
