import time

import numpy as np
import pytest

from askonce.core.errors import SettingsError
from askonce.semantic.archive.base import Guarded
from askonce.semantic.archive.vectors import SCANNED, Vectors
from askonce.semantic.learning.records import Detail, Neighbour, Record, card_of
from askonce.semantic.learning.terms import terms_of
from askonce.semantic.opening import open_archive

both_archives = pytest.mark.parametrize("place", ["embedded", "redis"], indirect=True)


def card(seed):
    return card_of(np.random.default_rng(seed).normal(size=32).astype(np.float32), terms_of(str(seed)))


def add(archive, seed, scope="s", group=1, now=100.0, answer="a"):
    record = Record(0, group, card(seed), Detail(scope, "d", f"k{seed}", f"q{seed}", answer))
    return archive.add(scope, record, Guarded(0, f"k{seed}", "epoch", {"all": seed}), now)


@pytest.fixture
def two(place):
    archives = open_archive(*place), open_archive(*place)
    yield archives
    for archive in archives:
        archive.close()


@both_archives
def test_what_one_process_adds_moves_or_removes_another_sees(two):
    one, other = two
    assert other.nearest("s", card(0).vector, 5) == []
    ids = [add(one, seed, group=2**62 - 1) for seed in range(6)]
    assert other.nearest("s", card(3).vector, 2)[0] == Neighbour(ids[3], 2**62 - 1, card(3))
    assert {near.group for archive in two for near in archive.nearest("s", card(0).vector, 9)} == {2**62 - 1}
    one.regroup(ids[:2], 7)
    other.tidy(0)
    assert [archive.nearest("s", card(0).vector, 1)[0].group for archive in two] == [7, 7]
    assert [record.id for record in other.members(7, 5)] == [ids[1], ids[0]]
    assert other.guarded(ids[4]) == [Guarded(ids[5], "k5", "epoch", {"all": 5})]
    one.remove(other.keyed("k3"), erasing=True)
    other.tidy(0)
    assert {neighbour.id for neighbour in other.nearest("s", card(3).vector, 9)} == set(ids) - {ids[3]}
    assert [record.detail.question for record in other.records(ids[4:1:-1])] == ["q4", "q2"]
    assert (other.size(), other.pulse().erasures, other.keyed("k3")) == (5, 1, [])


@both_archives
def test_a_small_scope_is_neither_crowded_out_nor_added_to(two):
    archive = two[0]
    own = add(archive, 1, "small")
    for _ in range(80):
        add(archive, 2, "large")
    assert [neighbour.id for neighbour in archive.nearest("small", card(2).vector, 64)] == [own]


@both_archives
def test_eviction_goes_by_age_then_use_and_counts_large_records_more(two):
    archive = two[0]
    oldest, idle, _ = (add(archive, seed, now=100 + seed) for seed in range(3))
    archive.touch([oldest], 200)
    assert archive.surplus(3, 0) == []
    assert archive.surplus(2, 0) == [idle]
    assert archive.surplus(3, 100.5) == [oldest]
    large = add(archive, 3, now=300, answer="a" * 10_000)
    assert archive.surplus(5, 0) == [idle]
    archive.remove([large])
    assert archive.surplus(3, 0) == []


@both_archives
def test_of_two_writers_of_one_revision_only_one_wins(two):
    one, other = two
    assert one.evidence("d") == (0, None)
    assert [archive.swap_evidence("d", 0, name) for archive, name in ((one, b"1"), (other, b"2"))] == [
        True,
        False,
    ]
    assert other.swap_evidence("d", 1, b"3")
    assert (one.evidence("d"), one.pulse().revisions) == ((2, b"3"), {"d": 2})


@both_archives
def test_the_tier_keeps_within_its_bounds(open_desk):
    desk = open_desk(mode="shadow", max_entries=10)
    for _ in range(15):
        desk.ask()
    assert desk.tier.size() == 10
    desk.tier.close()
    time.sleep(0.01)
    forgetful = open_desk(max_age=0.001).tier
    forgetful.settle()
    assert (forgetful.size(), forgetful.summary().evidence) == (0, [])


def test_the_graph_finds_what_the_scan_did():
    vectors, rows = Vectors(32), [(id, card(id).vector) for id in range(1, SCANNED + 100)]
    vectors.extend(rows)
    vectors.discard([7])
    scanned = [vectors.nearest(vector, 3) for _, vector in rows[:20]]
    steps = 0
    while vectors.link_some():
        steps += 1
    assert steps > 1
    assert [vectors.nearest(vector, 3) for _, vector in rows[:20]] == scanned
    vectors.discard([8])
    assert len(vectors) == len(rows) - 2
    assert not {7, 8} & {*vectors.nearest(rows[6][1], 5), *vectors.nearest(rows[7][1], 5)}


def test_a_server_without_vector_sets_is_refused_by_name(valkey_server):
    with pytest.raises(SettingsError, match=r"vector sets.*Redis 8"):
        open_archive(None, valkey_server.url, "n")


@both_archives
def test_another_format_is_refused_and_left_alone(two, place, monkeypatch):
    add(two[0], 1)
    with monkeypatch.context() as patch, pytest.raises(SettingsError, match="has format 1, and this"):
        patch.setattr("askonce.semantic.archive.base.FORMAT_VERSION", 2)
        open_archive(*place)
    assert two[1].size() == 1


def test_a_damaged_file_is_replaced(tmp_path):
    (tmp_path / "semantic.db").write_bytes(b"no database" * 1000)
    archive = open_archive(tmp_path)
    assert archive.records([add(archive, 1)])
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    archive.close()
