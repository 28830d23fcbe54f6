"""Promise 7 on the data folder: damage that SQLite does not notice must not undo an invalidation."""

import shutil
from contextlib import contextmanager, suppress

import pytest

from askonce.core.errors import StoreError
from askonce.core.invalidation import Change, within
from askonce.runtime.blocking import BlockingRuntime, run
from askonce.settings.store import StoreSettings
from askonce.stores.sqlite.store import SqliteStore

MARKER = "depends:doc:3"
INVALIDATION = Change(marks=(MARKER,))


@contextmanager
def opened(folder):
    store = SqliteStore(folder, StoreSettings(), BlockingRuntime())
    try:
        yield store
    finally:
        run(store.close())


def is_current(store, begun):
    """Whether an answer that was begun under this ledger, and depends on the marker, would be served."""
    with suppress(StoreError):
        run(store.ledger())
        return within(begun.epoch, {MARKER: begun.counter}, run(store.markers([MARKER])))
    return False


def after_some_changes(store):
    for number in range(100):
        run(store.record(Change(marks=(f"depends:other:{number}",))))
    return run(store.ledger())


def damaged_copies(folder, around, scratch):
    """A copy of the folder for each byte in or beside the text, with that byte lowered."""
    data = (folder / "default.sqlite3").read_bytes()
    starts = [at for at in range(len(data)) if data.startswith(around.encode(), at)]
    assert starts
    for at in (at for start in starts for at in range(start - 8, start + len(around) + 4)):
        copy = shutil.copytree(folder, scratch / str(at), ignore=shutil.ignore_patterns("*.reserve"))
        (copy / "default.sqlite3").write_bytes(data[:at] + bytes([data[at] // 2]) + data[at + 1 :])
        yield copy


def test_a_damaged_marker_does_not_bring_an_answer_back(tmp_path):
    with opened(tmp_path / "data") as store:
        begun = after_some_changes(store)
        assert is_current(store, begun)
        run(store.record(INVALIDATION))
    for copy in damaged_copies(tmp_path / "data", MARKER, tmp_path):
        with opened(copy) as store:
            assert not is_current(store, begun), copy.name


def test_an_invalidation_on_a_damaged_counter_works_or_is_refused(tmp_path):
    with opened(tmp_path / "data") as store:
        begun = after_some_changes(store)
    (tmp_path / "data/default.pulse").unlink()
    for copy in damaged_copies(tmp_path / "data", begun.epoch, tmp_path):
        with opened(copy) as store, suppress(StoreError):
            run(store.record(INVALIDATION))
            assert not is_current(store, begun), copy.name


@pytest.mark.parametrize("damaged", [True, False])
def test_an_invalidation_that_was_lost_with_the_log_ends_every_answer(tmp_path, damaged):
    with opened(tmp_path / "data") as store:
        begun = after_some_changes(store)
    with opened(tmp_path / "data") as store:
        after = run(store.record(INVALIDATION))
        # These are the files as a killed process leaves them: the change is still in the log.
        copy = shutil.copytree(tmp_path / "data", tmp_path / "killed")
    if damaged:
        log = copy / "default.sqlite3-wal"
        log.write_bytes(log.read_bytes().replace(MARKER.encode(), MARKER.upper().encode()))
    with opened(copy) as store:
        assert not is_current(store, begun)
        assert is_current(store, after) == (not damaged)


def test_a_database_that_is_replaced_while_the_ledger_is_read_is_left_at_the_next_request(tmp_path):
    with opened(tmp_path) as reader, opened(tmp_path) as writer:
        begun = run(reader.ledger())
        run(writer.record(Change(marks=("depends:other",))))
        follow = reader._quick.follow

        def follow_and_be_overtaken():
            reader._quick.follow = follow
            follow()
            writer._files.discard()
            run(writer.record(INVALIDATION))

        reader._quick.follow = follow_and_be_overtaken
        run(reader.ledger())
        assert not is_current(reader, begun)


def test_a_name_with_a_nul_in_it_is_invalidated_like_any_other(tmp_path):
    with opened(tmp_path) as store:
        run(store.record(Change(marks=("depends:a\0b",), floors={"floor:a\0b": 7})))
        found = run(store.markers(["depends:a", "depends:a\0b", "floor:a\0b"]))
    assert found.values == {"depends:a\0b": 1, "floor:a\0b": 7}
