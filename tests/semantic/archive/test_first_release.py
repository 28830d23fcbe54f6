"""The archive as the first release stored it. Its gateway wrote the fixtures, and they never change."""

import shutil
from pathlib import Path

import pytest

from askonce.semantic.archive.archive import Archive
from askonce.semantic.archive.index import quantize
from askonce.semantic.archive.upkeep import ArchiveUpkeep
from askonce.semantic.encoders.loading import load_encoder
from testkit.gateways import until, verdict
from testkit.redis import Redis

FIXTURES = Path(__file__).parent / "version-1"
NAMESPACE = "kept"
LEARNED = [
    ("Can I bring a bike?", "Bicycles travel free on every train."),
    ("Hi, can I bring a bike?", "Bicycles travel free on every train."),
    ("May I take my bicycle along?", "Your bicycle travels free on every train."),
    ("When is lunch?", "Lunch is served at noon."),
    ("What time is lunch served?", "Lunch is served at noon."),
    ("I'm Priya. Where is my ticket?", "Hello Priya, it is in the app."),
    ("Is my £50 refund on its way?", "The £50 arrives within 3 days."),
    ("When is lunch?", "Lunch is served at noon."),  # Another tenant asked this one.
]


@pytest.fixture
def server(tmp_path):
    server = Redis(tmp_path / "redis")
    shutil.copy(FIXTURES / "dump.rdb", server.folder)
    with server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def archive(request, tmp_path, opened):
    if request.param == "redis":
        return opened(None, request.getfixturevalue("server").url, NAMESPACE)
    shutil.copytree(FIXTURES / "data", tmp_path / "data")
    return opened(tmp_path / "data" / f"{NAMESPACE}.semantic")


def all_records(archive):
    return archive.records([markers.id for markers in archive.store.markers(0)])


def test_questions_and_answers_are_kept_and_found(archive):
    kept = all_records(archive)
    assert [(record.question, record.answer) for record in kept] == LEARNED
    assert [record.question for record in kept if record.personal] == ["I'm Priya. Where is my ticket?"]
    assert archive.records(archive.newest(kept[0].domain, 100)) == kept[::-1]
    asked = quantize(load_encoder("english").encode(["At what time do you serve lunch?"])[0])
    assert archive.nearest(kept[0].scope, asked, 2) == [kept[4], kept[3]]
    assert archive.nearest(kept[7].scope, asked, 2) == [kept[7]]
    assert archive.pulse().revisions == {}


def test_they_can_be_erased(archive):
    kept = all_records(archive)
    archive.erase([kept[5].id], with_their_wordings=[kept[0].id])
    newest = archive.records(archive.newest(kept[0].domain, 100))
    assert all_records(archive) == newest[::-1] == [kept[n] for n in (3, 4, 6, 7)]


def test_the_vector_sets_leave_the_server(server, opened):
    assert server.client.keys("*:vectors:*")
    opened(None, server.url, NAMESPACE)
    assert server.client.keys("*:vectors:*") == server.client.keys("*:members:*") == []


async def test_a_gateway_takes_them_for_neighbours_of_new_questions(start, tmp_path, opened, monkeypatch):
    neighbours, nearest = set(), Archive.nearest

    def noted(*arguments):
        found = nearest(*arguments)
        neighbours.update(record.id for record in found)
        return found

    monkeypatch.setattr(Archive, "nearest", noted)
    shutil.copytree(FIXTURES / "data", tmp_path / "data")
    lasting = {"namespace": NAMESPACE, "ttl": 50 * 365 * 86400}
    gateway = await start("semantic.max_age = 2e9", semantic="on", encoder="english", **lasting)
    caller = {"authorization": "Bearer key", "askonce-tenant": "acme"}
    await gateway.ask("At what time do you serve lunch?", caller)
    assert verdict(await gateway.ask("When is lunch?", caller)) == "hit"
    await ArchiveUpkeep(gateway.gateway.assembly).sweep()
    archive = opened(tmp_path / "data" / f"{NAMESPACE}.semantic")
    await until(lambda: archive.size() == len(LEARNED) + 1)
    *own, of_another_tenant, _ = (record.id for record in all_records(archive))
    assert neighbours >= set(own) and of_another_tenant not in neighbours
