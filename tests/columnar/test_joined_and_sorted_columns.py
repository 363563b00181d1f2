"""Joins, sorts and ``top`` give in columns what Python gives."""

import os
import random
from collections import Counter
from itertools import chain

import pytest

from daskmr import Job, JobError, plan
from daskmr.engine import join_order
from daskmr.plan.sizing import Sizing
from daskmr.runtime import joining, writing
from daskmr.runtime.columns import sort_columns
from tests.columnar.both_paths import tallies
from tests.columnar.values import as_rows, maker, stored

EXAMPLES = int(os.environ.get("DASKMR_EXAMPLES", "6"))
KEYS = [
    lambda n: n,
    lambda n: f"a-long-shared-prefix-{n}é",
    lambda n: (n % 3, str(n)),
    lambda n: n / 4,
    lambda n: n if n % 2 else float(n),
    lambda n: [n % 5, n],
]


@pytest.fixture(autouse=True)
def short_columns(monkeypatch):
    monkeypatch.setattr(writing, "_LEAST_COLUMN_ROWS", 1)
    monkeypatch.setattr(sort_columns, "_LEAST_RUN_PAIRS", 1)
    monkeypatch.setattr(sort_columns, "_LEAST_RUN_WEIGHT", 20_000)
    monkeypatch.setattr(writing, "_LEAST_BLOCK_PAIRS", 1)


def batches(rng, key, count=3, length=40):
    value, spread = maker(rng), rng.choice([5, 60, 1000])
    return [[(key(rng.randrange(spread)), value()) for _ in range(length)] for _ in range(count)]


def partly_stored(rng, lists):
    return stored(*lists, in_columns=lambda number: number == 0 or rng.random() < 0.8)


def run(job, source, **options):
    return job.run(source, workers=1, progress=False, **options)


@pytest.mark.parametrize("hows", [["inner", "left", "outer"], ["semi", "anti"]], ids="/".join)
@pytest.mark.parametrize("way", ["broadcast", "hash", "hash, in order"])
def test_joins_give_the_pairs_of_rows(monkeypatch, way, hows):
    monkeypatch.setattr("daskmr.columnar.shuffling.joining._MOST_PAIRS", 97)
    if way == "hash":
        monkeypatch.setattr(join_order, "LOOKUP_BYTES", 0)
    if way == "hash, in order":
        monkeypatch.setattr(Sizing, "fits_in_every_task", lambda self, size: False)
    counts = Counter()
    for seed in range(EXAMPLES):
        rng = random.Random(f"{way}{seed}")
        key, how = KEYS[seed % len(KEYS)], rng.choice(hows)
        left, right = batches(rng, key), batches(rng, rng.choice([key] * 3 + KEYS), 2, 20)
        expected = run(Job().join(as_rows(*right), how=how), as_rows(*left), compile=False)
        job = Job().join(partly_stored(rng, right), how=how)
        found = run(job, partly_stored(rng, left), partitions=rng.choice([1, 3]))
        assert repr(list(found)) == repr(list(expected)), seed
        counts += tallies(found)
    assert counts["batches joined in columns"]


def test_a_step_after_a_broadcast_join_names_the_record_that_failed():
    def fails(key, both):
        yield key, 1 / (both[0] - 77)

    source = stored([(n % 10, n) for n in range(50)], [(n % 10, n) for n in range(50, 100)])
    job = Job().join(stored([(7, "a"), (7, "b"), (3, "c")])).map(fails)
    for compiles in True, False:
        with pytest.raises(JobError, match="record 77"):
            run(job, source, compile=compiles)


def test_a_few_rows_are_looked_up_in_a_table_of_columns(monkeypatch):
    monkeypatch.setattr(joining.Joiner, "_lookup", None)
    table = stored([(n // 2, {"kind": "ab"[n % 2], "n": n}) for n in range(200)])
    # No column holds a set, so that batch is joined as rows.
    source = stored([(7, "x")], [(3.0, {1}), (-1, {2})], in_columns=lambda number: number == 0)
    found = run(Job().join(table, how="left"), source)
    assert [(key, right and tuple(right.values())) for key, (_, right) in found] == [
        (7, ("a", 14)),
        (7, ("b", 15)),
        (3.0, ("a", 6)),
        (3.0, ("b", 7)),
        (-1, None),
    ]


@pytest.mark.parametrize("key", [int, str, float])
def test_rows_are_looked_up_in_a_large_table_with_no_dict_of_its_keys(monkeypatch, key):
    if key is not float:
        monkeypatch.setattr("daskmr.columnar.shuffling.joining.Table._numbers_by_key", None)
    table = stored([(key(n // 2), n) for n in range(1000)])
    rows = [(3, {1}), ("3", {2}), (-1, {3}), ("", {4})]
    source = stored([(key(7), "x")], rows, in_columns=lambda number: number == 0)
    found = [(key, right) for key, (_, right) in run(Job().join(table), source)]
    assert found == [(key(7), 14), (key(7), 15), (key(3), 6), (key(3), 7)]


def test_rows_with_tuples_as_keys_are_looked_up_with_no_dict_either(monkeypatch):
    monkeypatch.setattr("daskmr.columnar.shuffling.joining.Table._numbers_by_key", None)
    table = stored([((n // 2, "ab"[n % 2]), n) for n in range(1000)])
    keys = [(3, "b"), (3, "c"), (-1, "a"), (3,), (3, "a", 0), ("a", 3), (4, "a")]
    rows = [(key, {1}) for key in keys]
    source = stored([((7, "a"), "x")], rows, in_columns=lambda number: number == 0)
    found = [(key, right) for key, (_, right) in run(Job().join(table), source)]
    assert found == [((7, "a"), 14), ((3, "b"), 7), ((4, "a"), 8)]


def test_a_large_value_is_not_copied_for_each_pair():
    job = Job().join(stored([(1, list(range(5000)))])).map(lambda _, both: [(0, len(both[1]))])
    result = run(job, stored([(1, n) for n in range(50)]))
    assert list(result) == [(0, 5000)] * 50
    assert not tallies(result)["batches joined in columns"]


def by_both(key, value):
    return key, 1


def groups(key, values):
    yield key, list(values)


@pytest.mark.parametrize("memory", [None, "60kB"])
def test_sorts_give_the_pairs_of_python(memory):
    counts, stored_in_columns = Counter(), 0
    for seed in range(EXAMPLES):
        rng = random.Random(f"{memory}{seed}")
        lists = batches(rng, KEYS[seed % len(KEYS)], 4, 60)
        pairs, reverse = [*chain(*lists)], rng.random() < 0.5
        source, options = partly_stored(rng, lists), {"memory": memory, "partitions": 1 + seed % 3}
        in_order = sorted(pairs, key=lambda pair: pair[0], reverse=reverse)
        result = run(
            Job().sort(by=rng.choice(["key", by_both]), reverse=reverse), source, **options
        )
        assert repr(list(result)) == repr(in_order), seed
        counts += tallies(result)
        stored_in_columns += result.source.has_columns()

        best = run(Job().top(7, by=rng.choice(["key", by_both])), source, **options)
        assert repr(list(best)) == repr(sorted(pairs, key=lambda pair: pair[0], reverse=True)[:7])
        counts += tallies(best)

        job = Job().then(plan.Reduce(groups, order="key"))
        expected = run(job, as_rows(*lists), compile=False)
        assert repr(list(run(job, source, **options))) == repr(list(expected)), seed
    assert stored_in_columns and counts["batches ranked in columns"]


def test_columns_that_have_no_common_order_are_refused():
    source = stored([(n, 0) for n in range(50)], [(str(n), 0) for n in range(50)])
    with pytest.raises(JobError, match="cannot be sorted together"):
        run(Job().sort(), source, partitions=1)
