import threading

import pytest

from askonce.core.errors import SettingsError
from askonce.semantic.archive import records, redis_records, sqlite_records, view
from askonce.semantic.archive.opening import open_archive
from askonce.semantic.archive.records import PAGE, ArchiveLimits, Record, RecordMarkers
from tests.semantic.archive.helpers import add, nearest, settle, vector


@pytest.fixture
def two(opened, location):
    return opened(*location), opened(*location)


def test_what_one_process_adds_or_removes_another_sees(two):
    one, other = two
    assert nearest(other, 0) == []
    ids = [add(one, seed, notes=b"n", version=1.5) for seed in range(6)]
    settle(other)
    expected = Record("s", "d", "k3", "q3", "a3", version=1.5, notes=b"n", vector=vector(3), id=ids[3])
    assert [archive.nearest("s", vector(3), 6)[0] for archive in two] == [expected] * 2
    assert other.store.markers(ids[4]) == [RecordMarkers(ids[5], "k5", "epoch", {"all": 5})]
    one.erase(other.keyed("k3"))
    settle(other)
    assert [set(nearest(archive, 3)) for archive in two] == [set(ids) - {ids[3]}] * 2
    assert [record.question for record in other.records(ids[4:1:-1])] == ["q4", "q2"]
    assert (other.size(), other.pulse().erasures, other.keyed("k3")) == (5, 1, [])


def test_a_new_answer_replaces_the_record_of_its_entry(two):
    one, other = two
    add(one, 1)
    nearest(other, 1)
    add(one, 1, answer="newer \ud800")
    settle(other)
    assert [[r.answer for r in archive.nearest("s", vector(1), 5)] for archive in two] == [["newer ?"]] * 2


def test_scopes_are_searched_apart_and_a_domain_spans_them(two):
    archive = two[0]
    own = add(archive, 0, "small")
    others = [add(archive, seed, "large", near=99) for seed in range(1, 20)]
    add(archive, 20, "elsewhere", domain="another")
    assert nearest(archive, 99, 5, "small") == [own]
    assert archive.newest("d", 30) == [*others[::-1], own]
    assert archive.newest("d", 1) == others[-1:]


def test_a_lookup_in_a_loaded_scope_does_not_touch_the_store(two, monkeypatch):
    archive = two[0]
    ids = [add(archive, 1)]
    assert nearest(archive, 1) == ids
    for call in ("records", "embeddings", "changes"):
        monkeypatch.setattr(archive.store, call, None)
    assert nearest(archive, 1) == ids


def test_a_record_that_is_erased_while_a_lookup_reads_it_is_not_kept(two, monkeypatch):
    one, other = two
    id, read = add(one, 1), other.store.records

    def read_then_erase(ids):
        found = read(ids)
        one.erase([id])
        settle(other)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(other.store, "records", read_then_erase)
        other.records([id])
    assert other.records([id]) == []


@pytest.mark.parametrize("location", ["sqlite", "valkey"], indirect=True)
def test_a_large_scope_is_loaded_whole_before_any_lookup_asks_for_it(opened, location):
    writer = opened(*location)
    ids = [add(writer, 0)]
    for number in range(PAGE + 10):
        writer.store.add(
            Record("s", "d", str(number), "", "", vector=bytes([1] * 64)), RecordMarkers(0, "", "", {}), 0
        )
    settle(writer)
    restarted = opened(*location)
    settle(restarted)
    assert nearest(restarted, 0, 1) == ids[:1]
    # This process opened the archive while it was empty, so its first lookup reads only the newest page.
    assert nearest(writer, 0, 1) != ids[:1]
    settle(writer)
    assert nearest(writer, 0, 1) == ids[:1]


def test_a_slow_load_holds_up_neither_the_start_nor_changes(opened, tmp_path, monkeypatch):
    for module in (view, sqlite_records):
        monkeypatch.setattr(module, "PAGE", 10)
    writer = opened(tmp_path)
    ids = [add(writer, seed) for seed in range(25)]
    read, go_on, embeddings = threading.Event(), threading.Event(), sqlite_records.SqliteRecords.embeddings

    def stalling_at_the_last_page(store, scope, before):
        page = embeddings(store, scope, before)
        if len(page[0]) < 10:
            read.set()
            go_on.wait()
        return page

    monkeypatch.setattr(sqlite_records.SqliteRecords, "embeddings", stalling_at_the_last_page)
    archive = opened(tmp_path)
    try:
        read.wait()
        assert set(nearest(archive, 0)) == set(ids[-10:])
        ids.append(add(archive, 25))
        archive.erase(ids[:1])
    finally:
        go_on.set()
    settle(archive)
    assert set(nearest(archive, 0, 25)) == set(ids[1:])


def test_a_process_that_missed_removals_starts_again(opened, location, monkeypatch):
    one, other = opened(*location), opened(*location)
    ids = [add(one, seed) for seed in range(6)]
    settle(other)
    assert len(nearest(other, 0)) == 6
    monkeypatch.setattr(sqlite_records, "REMOVALS_KEPT", 1)
    one.erase(ids[:4])
    if isinstance(one.store, redis_records.RedisRecords):
        one.store._call("ZPOPMIN", "removals")
    settle(other)
    assert set(nearest(other, 0)) == {record.id for record in other.records(ids)} == set(ids[4:])


def test_a_store_that_was_emptied_leaves_nothing_in_memory(opened, location, request):
    archive = opened(*location)
    ids = [add(archive, seed) for seed in range(3)]
    assert len(nearest(archive, 0)) == 3
    if len(location) == 1:
        for file in location[0].iterdir():
            file.unlink()
    else:
        client = request.getfixturevalue(f"{request.node.callspec.id}_server").client
        client.delete(*client.keys(f"askonce:{location[2]}:*"))
    settle(archive)
    assert (nearest(archive, 0), archive.records(ids)) == ([], [])
    assert [add(archive, 5)] == nearest(archive, 5)


def test_eviction_goes_by_age_then_use_and_counts_large_records_more(two):
    archive = two[0]
    used, _, third, fourth = (add(archive, seed, now=100 + seed) for seed in range(4))
    archive.touch([used])
    settle(archive, 200)
    assert archive.size() == 4
    archive.limits = ArchiveLimits(3, 1000)
    settle(archive, 200)
    assert set(nearest(archive, 0)) == {used, third, fourth}
    settle(archive, 1100.5)
    assert set(nearest(archive, 0)) == {third, fourth}
    large = add(archive, 5, now=300, answer="a" * 5000)
    settle(archive, 300)
    assert set(nearest(archive, 0)) == {fourth, large}


def test_a_bad_answer_takes_its_other_wordings_with_it(two):
    one, other = two
    bad = add(one, 1, near=99, answer="Bicycles travel free on every train.")
    for seed in range(2, 60):
        add(one, seed, near=99, answer="On every train, your bicycle travels free.")
    add(one, 60, answer="Every train takes bicycles, and they travel free.")
    unrelated, elsewhere = add(one, 61), add(one, 62, "another scope", near=99)
    other.erase([], with_their_wordings=[bad])
    assert [markers.id for markers in one.store.markers(0)] == [unrelated, elsewhere]


def test_an_encoder_that_changed_its_dimensions_starts_the_scope_anew(two):
    archive = two[0]
    add(archive, 1)
    nearest(archive, 1)
    assert archive.nearest("s", b"\1\2", 5) == []
    newer = add(archive, 2, vector=b"\1\2")
    settle(archive)
    assert [record.id for record in archive.nearest("s", b"\1\2", 5)] == [newer]


def test_of_two_writers_of_one_revision_only_one_wins(two):
    one, other = two
    assert one.evidence("d") == (0, None)
    assert (one.swap_evidence("d", 0, b"1"), other.swap_evidence("d", 0, b"2")) == (True, False)
    assert (other.swap_evidence("d", 1, b"3"), one.swap_evidence("d", 1, b"4")) == (True, False)
    assert (one.evidence("d"), one.pulse().revisions) == ((2, b"3"), {"d": 2})


def test_another_format_is_refused_and_left_alone(two, location, monkeypatch):
    add(two[0], 1)
    with monkeypatch.context() as patch, pytest.raises(SettingsError, match="has format 1, and this"):
        patch.setattr(records, "FORMAT_VERSION", 2)
        open_archive(*location)
    assert two[1].size() == 1


def test_a_damaged_file_is_replaced_by_a_private_one(tmp_path, opened):
    (tmp_path / "semantic.db").write_bytes(b"no database" * 1000)
    archive = opened(tmp_path)
    assert archive.records([add(archive, 1)])
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_without_a_folder_it_works_in_memory(opened):
    archive = opened(None)
    assert [add(archive, 1)] == nearest(archive, 1)
