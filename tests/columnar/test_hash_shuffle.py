"""Pairs are hashed, cross the shuffle and are grouped as columns, in the order that rows have."""

import datetime as dt
import math
import pickle
import random

import numpy as np
import pytest

from daskmr import Job
from daskmr.columnar.columns import Coded, Lists, Mixed, Tuples, as_text, as_words, from_values
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.comparing.hashing import column_hashes
from daskmr.columnar.shuffling import grouping
from daskmr.columnar.shuffling.grouping import PartialGroups, cogrouped, sort_keys
from daskmr.core.equality import groupable
from daskmr.runtime.columns import hash_columns
from daskmr.shuffle.hashing import stable_hash
from tests.columnar.both_paths import same, same_and_compiled, tallies
from tests.columnar.test_sorted_runs import by_both, by_number, by_word, lines

INTS = [0, 1, -1, -2, 2**32, 2**61 - 1, 2**61, -(2**61), 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 2.0**61, -1e300, 5e-324, 2.0**-61]
#: These two strings have the same hash.
COLLIDING = ["plumless", "buckeroo"]


def some_text(rng, longest):
    size = rng.choice([0, 1, 7, 8, 9, 16, 17, 47, 48, 49, 191, 192, 193, 300, rng.randrange(60)])
    size = min(size, longest)
    at = rng.randrange(size + 1)
    return "x" * at + rng.choice(["", "\0", "é", "\n"]) + "x" * (size - at)


def some_span(rng):
    return dt.timedelta(rng.choice([-9999, -1, 0, 20_000]), rng.choice([0, 7]), rng.choice([0, 1]))


def some_keys(rng, rows, depth=2):
    """Return a column of any type, in which many keys repeat."""
    kind = rng.randrange(-3, 11 if depth else 7)
    longest = rng.choice([5, 6, 13, 14, 300])
    if kind < 6:
        make = [
            lambda: some_text(rng, longest),
            lambda: rng.choice([*COLLIDING, "", None]),
            lambda: rng.choice([*INTS, rng.randrange(-(2**63), 2**63)]),
            lambda: rng.choice([*FLOATS, rng.uniform(-9, 9) * 10.0 ** rng.randrange(-99, 99)]),
            lambda: rng.choice([1.0, math.nan, math.inf]),
            lambda: rng.random() < 0.5,
            lambda: some_span(rng),
            lambda: dt.datetime(1970, 1, 1) + some_span(rng),
            lambda: (dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + some_span(rng)).astimezone(
                dt.timezone(dt.timedelta(hours=rng.choice([0, -5])))
            ),
        ][kind]
        pool = [make() for _ in range(rng.choice([1, 4, 60]))]
        return from_values(rng.choices(pool, k=rows), fresh=True)
    codes = np.array(rng.choices(range(3), k=rows))
    if kind == 6:
        return Coded(codes, [dt.date(2020, 1, 1), dt.date(2020, 1, 2), dt.date(2020, 1, 1)])
    if kind == 7:
        return Lists.of_lengths(some_keys(rng, codes.sum() + 1, depth - 1), codes, tuple)
    if kind == 8:
        _, tags, counts = np.unique(codes, return_inverse=True, return_counts=True)
        return Mixed(tags, tuple(some_keys(rng, count, depth - 1) for count in counts))
    fields = tuple(some_keys(rng, rows, depth - 1) for _ in range(rng.randint(1, 3)))
    return Tuples(fields, tuple if kind == 9 else list)


@pytest.mark.parametrize("seed", range(3))
def test_columns_are_hashed_and_grouped_as_their_keys_are(seed):
    rng = random.Random(seed)
    for _ in range(50):
        column = some_keys(rng, rng.choice([1, 2, 150]))
        keys = list(map(groupable, column.tolist()))
        hashes = column_hashes(column)
        assert hashes.tolist() == list(map(stable_hash, keys))
        assert (column_hashes(as_words(column)) == hashes).all()
        assert repr(as_text(as_words(column)).tolist()) == repr(column.tolist())
        groups = {}
        for row, key in enumerate(keys):
            groups.setdefault(key, []).append(row)
        # Hashes of one bit make nearly all keys collide.
        for used in hashes, hashes & 1:
            rows, starts = sort_keys(column, used)
            expected = sorted(groups.values(), key=lambda group: used[group[0]])
            assert [part.tolist() for part in np.split(rows, starts[1:])] == expected


def test_strings_of_every_size_keep_their_text_and_their_hashes():
    for size in range(140):
        for keys in [("abcdé" * 30)[:size], "z" * size], ["z" * size] * 2, ["z" * size, "", "a"]:
            for column in from_values(keys), as_words(from_values(keys)):
                assert column.tolist() == keys
                assert column_hashes(column).tolist() == list(map(stable_hash, keys))


def test_chunks_of_any_shapes_are_joined_as_rows_would_be(examples=60):
    for rng in map(random.Random, range(examples)):
        # Equal seeds give columns of one shape, whose strings may then stay spelled as words.
        seeds = [(rng.choice(pair), rng.choice(pair)) for pair in [(rng.random(), 0.5)] * 3]
        chunks = [Columns(*(some_keys(random.Random(s), 20) for s in two)) for two in seeds]
        groups = {}
        for keys, values in chunks:
            for key, value in zip(keys.tolist(), values.tolist()):
                groups.setdefault(groupable(key), []).append(value)
        chunks = [Columns(*map(as_words, chunk)) for chunk in chunks]
        parts = [pickle.loads(pickle.dumps(PartialGroups.grouping(chunk))) for chunk in chunks]
        keys, lists = cogrouped([parts]).as_groups()
        expected = sorted(groups.items(), key=lambda group: stable_hash(group[0]))
        assert repr(list(zip(keys.tolist(), lists.tolist()))) == repr(expected)


def test_few_keys_are_grouped_by_their_numbers(monkeypatch, examples=60):
    monkeypatch.setattr(grouping, "_SAMPLE_ROWS", 30)
    sorts = []
    monkeypatch.setattr(grouping, "sort_keys", lambda *a: sorts.append(a) or sort_keys(*a))
    for rng in map(random.Random, range(examples)):
        keys, groups = some_keys(rng, 60), {}
        for row, key in enumerate(keys.tolist()):
            groups.setdefault(groupable(key), (key, []))[1].append(row)
        found = grouping.grouped(Columns(keys, np.arange(60)))
        assert repr(list(zip(*(side.tolist() for side in found)))) == repr(list(groups.values()))
    assert 0 < len(sorts) < 0.7 * examples


def test_many_keys_are_grouped_by_their_numbers_if_most_rows_repeat_one(monkeypatch):
    monkeypatch.delattr(grouping, "sort_keys")
    keys = np.random.default_rng(0).permutation(np.arange(800_000).clip(0, 70_000))
    found = grouping.grouped(Columns(keys, np.arange(len(keys))))
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    assert np.array_equal(found.keys, keys[np.sort(firsts)])
    assert np.array_equal(found.values.flattened(), firsts[places].argsort(kind="stable"))
    assert np.array_equal(found.keys.repeat(found.values.lengths()), keys[found.values.flattened()])


def stacking(key, values):
    seen = []
    for value in values:
        yield key, seen.pop() if len(seen) > 2 else value
        seen.append(value)


@pytest.mark.parametrize(
    "by", [True, lambda value: str(value)[::-1][:3]], ids=["value", "function"]
)
def test_columns_sort_the_values_of_a_reducer_that_is_not_compiled(by, text):
    job = Job().map(by_word).reduce(stacking, sort_values=by)
    assert same(job, text(lines(300)))["batches of groups sorted in columns"]


def test_columns_sort_the_values_in_a_task_that_may_stop_early(text):
    job, path = Job().map(by_word).reduce(stacking, sort_values=True), text(lines(300))
    result = job.run(path, workers=2)
    assert list(result) == list(job.run(path, workers=1, compile=False))
    assert tallies(result)["batches of groups sorted in columns"]


def test_python_sorts_values_whose_ranks_the_reducer_may_change(text):
    sign = [1]

    def flipping(key, values):
        sign[0] = -sign[0]
        yield from stacking(key, values)

    job = Job().map(by_word).reduce(flipping, sort_values=lambda value: sign[0] * len(str(value)))
    assert not tallies(job.run(text(lines(300)), workers=1))["batches of groups sorted in columns"]


@pytest.fixture
def in_columns(monkeypatch):
    """A list that says of each attempt to group some buckets in columns whether it succeeded."""
    outcomes, attempt = [], hash_columns._in_columns

    def watched(*arguments):
        outcomes.append(bool(found := attempt(*arguments)))
        return found

    monkeypatch.setattr(hash_columns, "_in_columns", watched)
    return outcomes


def listed(key, values):
    yield key, list(values)


@pytest.mark.parametrize("memory", ["100MB", "600kB"])
@pytest.mark.parametrize("mapper", [by_word, by_number, by_both])
def test_columns_and_rows_cross_in_hash_order(text, monkeypatch, in_columns, mapper, memory):
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 2000)
    source = text([*lines(500), f"a,{2**70},falls back", *lines(501, COLLIDING)])
    other = {"a": 1, 7: 2, (True, "z"): 3}
    for job in Job().map(mapper).reduce(listed), Job().map(mapper).join(other, how="outer"):
        assert same(job, source, memory=memory)["batches compiled"]
    assert any(in_columns)


def test_groups_are_counted_as_on_rows(text, in_columns):
    job, source = Job().map(by_word).reduce(listed), text(lines(900))
    same_and_compiled(job, source, partitions=3)
    ours, pythons = (job.run(source, workers=1, compile=on).figures for on in (True, False))
    for metric in "heavy_keys", "records_in":
        assert getattr(ours.tasks()[-1], metric) == getattr(pythons.tasks()[-1], metric)
    assert ours.tasks()[-1].tallies["groups"] == 9
    assert in_columns and all(in_columns)


def test_a_huge_key_spills_while_the_others_stay_in_columns(text, in_columns):
    source = text([*lines(8000, ["a"]), *lines(100)])
    counts = same(Job().map(by_word).reduce(listed), source, memory="1MB")
    assert counts["spills of a key's values"]
    assert in_columns.count(False) == 1 < len(in_columns)


def test_a_few_pairs_for_many_buckets_travel_as_rows(tmp_path, monkeypatch):
    def mapper(_, line):
        word, number = line.split()
        yield word, (int(number), word)

    def reducer(word, values):
        yield word, list(values)

    (path := tmp_path / "lines").write_text("".join(f"w{n % 90} {n}\n" for n in range(900)))
    monkeypatch.setattr(hash_columns, "hashed_run", None)
    job = Job().map(mapper).reduce(reducer)
    result = job.run(path, workers=1, partitions=20)
    assert tallies(result)["batches compiled"]
    expected = {f"w{k}": [(n, f"w{k}") for n in range(k, 900, 90)] for k in range(90)}
    assert result.to_dict() == expected


def test_large_partial_groups_give_their_values_as_lists():
    pairs = Columns(as_words(from_values(["a", "b"] * 20)), as_words(from_values(["x", "y"] * 20)))
    assert dict(PartialGroups.grouping(pairs).lists()) == {"a": ["x"] * 20, "b": ["y"] * 20}
