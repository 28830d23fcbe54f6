"""Ordinary Python that a cache in between must not change."""

import asyncio
import sys
from collections import namedtuple
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import pytest

from askonce import IdentityError, SettingsError, UnstoredWarning, in_context, last_outcome, scope


class Marked:
    __slots__ = ("mark",)


@dataclass
class Passage(Marked):
    text: str


class Pair(namedtuple("Pair", "left right")):
    pass


def test_what_an_object_holds_beside_its_fields_is_never_dropped(cache):
    passage, pair = Passage("a"), Pair(1, 2)
    passage.mark = pair.mark = 7
    kept = cache.memoize(lambda: SimpleNamespace(passage=passage))
    assert [kept().passage.mark, kept().passage.mark, last_outcome().result] == [7, 7, "hit"]
    with pytest.warns(UnstoredWarning):
        assert [cache.get_or_compute("pair", lambda: pair).mark for _ in "12"] == [7, 7]
    with pytest.raises(IdentityError):
        cache.memoize(lambda given: given.mark)(pair)


def test_a_class_that_is_defined_again_gets_the_hits(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := ModuleType("notebook"))
    cell = "import dataclasses\n@dataclasses.dataclass\nclass Row:\n    text: str"
    exec(cell, vars(notebook))
    old = cache.get_or_compute("row", lambda: notebook.Row("a"))
    exec(cell, vars(notebook))
    assert type(cache.get_or_compute("row", list)) is notebook.Row is not type(old)


def test_a_result_that_refuses_to_name_its_length_is_returned(cache):
    class Sparse:
        def __len__(self):
            raise TypeError("ambiguous")

    with pytest.warns(UnstoredWarning):
        assert type(cache.get_or_compute("matrix", Sparse)) is Sparse


def test_stop_iteration_reaches_the_caller_as_it_was_raised(cache):
    with pytest.raises(StopIteration):
        cache.memoize(lambda: next(iter(())))()


async def test_a_scope_is_never_lost_on_the_way_into_a_coroutine(cache):
    @cache.memoize
    async def tenant():
        return 1

    async def asking():
        await tenant()
        return last_outcome().tenant

    async with scope(tenant="acme"):
        carried = in_context(asking)
    assert await asyncio.gather(carried(), asking()) == ["acme", ""]
    with pytest.raises(SettingsError, match="not a decorator"):
        scope(tenant="acme")(asking)
    with pytest.raises(SettingsError, match="generator"):
        in_context(lambda: (yield))
