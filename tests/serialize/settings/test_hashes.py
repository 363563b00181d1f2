"""``hash()`` in a callback gives what it gives in the script."""

import dataclasses
import datetime as dt
import enum
import os
from pathlib import PurePath

from hypothesis import given
from hypothesis import strategies as st

from daskmr import Job, agg
from daskmr.serialize.settings import hashing
from tests.waiting import meet


@dataclasses.dataclass(frozen=True)
class Point:
    name: str
    inner: object = None


class Colour(enum.Enum):
    RED = 1


class Caseless(str):
    def __hash__(self):
        return self.hash_in_lower_case()

    def hash_in_lower_case(self):
        return hash(self.lower())

    def __eq__(self, other):
        return self.lower() == other.lower()


def test_equal_strings_hash_to_one_key(where):
    job = Job().map(lambda _, text: [(hash(text), 1)]).fold(agg.sum)
    assert job.run(["same"] * 100, partitions=4, **where).to_dict() == {hash("same"): 100}


def test_a_hash_that_the_script_captured_is_found(on_workers):
    values = ["é", "€", "😀", b"b", ("a", 1.5, None), frozenset("ab"), dt.date(2020, 1, 2)]
    values += [dt.datetime(2020, 1, 2, 3), Point("a", Point("b")), Colour.RED, PurePath("a/b")]
    known, renamed = {hash(value): repr(value) for value in values}, hash
    job = Job().map(lambda _, value: [(known.get(renamed(value)), os.getpid())])
    found = job.run(values, **on_workers).to_dict()
    assert list(found) == list(map(repr, values))
    assert os.getpid() not in found.values()


def test_dicts_and_sets_work_beside_it(on_workers):
    def look(key, path):
        paths = {PurePath("a/b"): True}
        yield hash(path), (paths[path], {"word": True}[Caseless("WORD")])

    path = PurePath("a/b")
    assert list(Job().map(look).run([path], **on_workers)) == [(hash(path), (True, True))]


@given(
    st.recursive(
        st.text(st.characters()) | st.binary() | st.integers() | st.none() | st.dates(),
        lambda items: st.tuples(items, items) | st.frozensets(items, max_size=3),
        max_leaves=4,
    )
)
def test_the_computed_hash_is_pythons_own(value):
    assert hashing._hash_with(hashing.Key.here(), value) == hash(value)


def test_the_pools_workers_put_a_set_in_one_order(tmp_path):
    def spell(key, letters):
        yield "".join(set(letters)), meet(tmp_path, 2)

    [workers] = (
        Job().map(spell).fold(agg.distinct).run(["abcdefghij"] * 4, workers=2).to_dict().values()
    )
    assert len(workers) == 2
