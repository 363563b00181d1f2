import collections
import datetime as dt
import math
import operator
import pickle
import statistics
from concurrent.futures import ThreadPoolExecutor

import dask.bag as db
import numpy as np
import pandas as pd
import pytest

import daskmr
from daskmr import Fold, Job, JobError, agg, from_pairs

Point = collections.namedtuple("Point", "x y")


def words(index, line):
    for word in line.split():
        yield word, 1


def total(key, values):
    yield key, sum(values)


def listed(key, values):
    yield key, list(values)


def one_key(index, value):
    yield "k", value


def added(found, value):
    found.add(value)
    return found


def test_words_are_counted_across_partitions(where):
    for job in Job().map(words).fold(agg.sum), Job().map(words).combine(total).reduce(total):
        assert job.run(["a b", "a b"], partitions=2, **where).to_dict() == {"a": 2, "b": 2}


def test_the_order_of_the_output_does_not_depend_on_where_it_ran(where):
    job = Job().map(lambda i, n: [(f"k{n % 50}", n)]).reduce(listed).map(one_key).reduce(listed)
    assert list(job.run(range(200), **where)) == list(job.run(range(200), workers=1, partitions=5))


def test_ties_in_top_do_not_depend_on_partitions():
    job = Job().map(words).fold(agg.sum).top(3)
    runs = [list(job.run(list("abcdefghij"), workers=1, partitions=n)) for n in (1, 2, 7)]
    assert runs[0] == runs[1] == runs[2]


def test_each_key_gets_its_own_accumulator(where):
    pairs = from_pairs([("a", 1), ("b", 2), ("a", 3), ("b", 4)])
    result = Job().fold(Fold(set, added, operator.or_)).run(pairs, partitions=2, **where)
    assert result.to_dict() == {"a": {1, 3}, "b": {2, 4}}


@pytest.mark.parametrize("partitions", [1, 2, 4])
def test_a_sum_that_starts_from_ten_does_so_once(partitions, where):
    job = Job().map(one_key).fold(Fold(lambda: 10, operator.add, operator.add))
    assert list(job.run([1, 1, 1, 1], partitions=partitions, **where)) == [("k", 14)]


def test_a_fold_needs_its_merge_and_must_return_its_accumulator():
    with pytest.raises(TypeError, match="merge"):
        Fold(int, lambda n, value: n + 1)
    with pytest.raises(JobError, match="add returned None; it must return the accumulator"):
        Job().fold(Fold(list, list.append, operator.add)).run([1], workers=1)


def test_a_combiner_may_change_the_key(where):
    job = Job().combine(lambda key, values: [("j", sum(values))]).reduce(total)
    assert list(job.run(from_pairs([("k", 1), ("k", 2)]), partitions=2, **where)) == [("j", 3)]


def test_values_can_be_read_twice(where):
    job = Job().map(one_key).reduce(lambda key, values: [(sum(values), len(list(values)))])
    assert list(job.run([1, 2], **where)) == [(3, 2)]


def test_numbers_sort_as_numbers(where):
    pairs = from_pairs([(100, 100), (9, 9), (10, 10)])
    assert [key for key, _ in Job().sort().run(pairs, **where)] == [9, 10, 100]
    job = Job().map(one_key).reduce(listed, sort_values=True)
    assert list(job.run(pairs, **where)) == [("k", [9, 10, 100])]
    job = Job().map(one_key).reduce(listed, sort_values=operator.neg)
    assert list(job.run(pairs, **where)) == [("k", [100, 10, 9])]


def test_values_keep_their_types(where):
    cycle = []
    cycle.append(cycle)
    values = [(1, 2), collections.Counter("aab"), Point(1, 2), {1: 2}, cycle, bytearray(2), 1]
    [(_, back)] = Job().map(one_key).reduce(listed).run(values, **where)
    assert list(map(type, back)) == list(map(type, values))
    assert repr(back) == repr(values)


def test_a_result_is_not_changed_by_the_jobs_that_read_it(where):
    def merged_in_place(key, counters):
        counters[0].update(counters[1])
        yield key, counters[0]["x"]

    given = [collections.Counter("x"), collections.Counter("x")]
    first = Job().map(one_key).run(given, **where)
    for _ in range(2):
        assert list(Job().reduce(merged_in_place).run(first, **where)) == [("k", 2)]
    assert given == [{"x": 1}, {"x": 1}]


def test_a_float_sum_is_the_same_every_time(where):
    job = Job().map(one_key).fold(agg.sum)
    assert list(job.run([1e16, 1.0, -1e16, 1.0], partitions=2, **where)) == [("k", 0.0)]


def test_empty_input_gives_an_empty_result(where):
    job = Job().reduce(listed).fold(agg.count).sort().join([], how="outer").top(2)
    assert list(job.run([], **where)) == []


def test_print_never_enters_the_data(where):
    job = Job().map(lambda i, word: print(word) or [(word, 1)]).fold(agg.sum)
    assert list(job.run(["a"], **where)) == [("a", 1)]


def test_counters_add_up(where):
    def counting(index, number):
        daskmr.count("seen")
        daskmr.count("total", number)

    assert Job().map(counting).run(range(6), **where).counters == {"seen": 6, "total": 15}


@pytest.mark.parametrize("partitions", [1, 3])
def test_built_in_aggregates(partitions):
    values = [1e9 + n for n in (4, 7, 13, 16, 7)]
    names = "sum", "count", "min", "max", "mean", "variance", "distinct"
    job = Job().map(one_key).fold({**{n: getattr(agg, n) for n in names}, "top": agg.top(2)})
    assert job.run(values, workers=1, partitions=partitions).to_dict()["k"] == {
        "sum": sum(values),
        "count": 5,
        "min": 1e9 + 4,
        "max": 1e9 + 16,
        "mean": statistics.mean(values),
        "variance": pytest.approx(statistics.variance(values), rel=1e-7),
        "distinct": set(values),
        "top": [1e9 + 16, 1e9 + 13],
    }


@pytest.mark.parametrize("partitions", [1, 2, 3])
def test_a_nan_is_the_minimum_wherever_it_falls(partitions):
    job = Job().map(one_key).fold(agg.min)
    assert math.isnan(job.run([2, math.nan, 1], workers=1, partitions=partitions).to_dict()["k"])


def test_sum_adds_as_python_does_but_never_text():
    def summed(*values):
        return Job().map(one_key).fold(agg.sum).run(values, workers=1).to_dict()["k"]

    assert repr(summed(True)) == "1"
    assert summed(np.True_, np.True_) == 2
    assert summed(dt.timedelta(1), dt.timedelta(2)) == dt.timedelta(3)
    with pytest.raises(JobError, match="cannot sum '1'; convert it first"):
        summed("1", "2")


def test_sum_leaves_the_mappers_objects_alone():
    ones = [1]
    result = Job().map(lambda i, v: [("k", ones)]).fold(agg.sum).run(range(3), workers=1)
    assert (list(result), ones) == ([("k", [1, 1, 1])], [1])


def test_every_kind_of_source(where):
    pairs = [(0, "a"), (1, "b"), (2, "c")]
    bag = db.from_sequence("ABC", npartitions=2).map(lambda letter: letter.lower())
    earlier = Job().run(dict(pairs), workers=1)
    bag_of_pairs = from_pairs(db.from_sequence(pairs, npartitions=2))
    for source in list("abc"), iter("abc"), dict(pairs), bag, bag_of_pairs, earlier:
        assert list(Job().run(source, **where)) == pairs


def test_records_that_look_like_dask_tasks_are_data(where):
    assert list(Job().run([(len, "abc")], **where)) == [(0, (len, "abc"))]


def test_a_job_can_join_with_a_generator_more_than_once():
    job = Job().join(from_pairs((key, "right") for key in "a"))
    for _ in range(2):
        assert list(job.run({"a": "left"}, workers=1)) == [("a", ("left", "right"))]


def test_limit_takes_the_first_records(tmp_path, where):
    (tmp_path / "in.txt").write_text("a\nb\nc\n")
    assert [line for _, line in Job().run(tmp_path / "in.txt", limit=2, **where)] == ["a", "b"]
    assert list(Job().run(iter(int, 1), limit=2, **where)) == [(0, 0), (1, 0)]


def test_output_is_a_folder_of_parts_in_order(tmp_path, where):
    job = Job().map(lambda i, letter: [(letter.upper(), i)]).sort()
    result = job.run(list("cab"), output=f"{tmp_path}/out/", partitions=3, **where)
    parts = sorted((tmp_path / "out").glob("part-*"))
    assert "".join(part.read_text() for part in parts) == "A\t1\nB\t2\nC\t0\n"
    assert list(result) == [("A", 1), ("B", 2), ("C", 0)]


def test_a_large_output_is_not_kept_twice(tmp_path):
    lines = (str(n) * 500 for n in range(5000))
    result = Job().run(lines, output=f"{tmp_path}/out/", workers=1)
    assert len(result) == 5000
    with pytest.raises(daskmr.DaskmrError, match=r"5,000 pairs were written to .*out"):
        list(result)


def test_to_dict_refuses_to_lose_a_pair():
    with pytest.raises(ValueError, match="the key 'k' comes 2 times"):
        Job().map(one_key).run([1, 2], workers=1).to_dict()


def test_a_dask_dataframe_has_the_columns_of_all_partitions():
    pairs = {"a": {"n": 2**60}, "b": {"tags": ["x"]}}
    frame = Job().run(pairs, workers=1, partitions=2).to_dask_dataframe().compute(scheduler="sync")
    assert list(frame["key"]) == ["a", "b"]
    assert frame["n"].iloc[0] == 2**60
    assert list(frame["tags"]) == [None, ["x"]]


@pytest.mark.parametrize("partitions", [1, 2])
def test_extremes_do_not_depend_on_where_an_unordered_value_falls(partitions):
    def folded(aggregate, values):
        result = Job().map(one_key).fold(aggregate).run(values, workers=1, partitions=partitions)
        return result.to_dict()["k"]

    assert folded(agg.max, list(pd.to_datetime(["2020", "2021", None, "2024"]))) is pd.NaT
    for aggregate in agg.max, agg.min, agg.top(1):
        with pytest.raises(JobError, match="neither equal nor in any order"):
            folded(aggregate, [(1.0, "a"), (2.0, "b"), (math.nan, "c"), (9.0, "d")])


@pytest.mark.parametrize("partitions", [1, 2])
def test_narrow_numpy_types_do_not_wrap_around(partitions):
    for aggregate, expected in (agg.sum, 400), (agg.mean, 200):
        job = Job().map(one_key).fold(aggregate)
        result = job.run([np.array([200], "u1")] * 2, workers=1, partitions=partitions)
        assert result.to_dict()["k"].tolist() == [expected]


def test_an_array_that_starts_from_ones_does_so_once():
    job = Job().map(one_key).fold(Fold(lambda: np.ones(2), operator.add, operator.add))
    assert job.run([1] * 4, workers=1, partitions=4).to_dict()["k"].tolist() == [5, 5]


def test_counts_from_a_callbacks_own_threads_are_kept(where):
    def threaded(pairs):
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda pair: daskmr.count("seen"), pairs))

    assert Job().map_partitions(threaded).run(range(50), **where).counters == {"seen": 50}


def test_a_pickled_result_outlives_the_original():
    saved = pickle.dumps(Job().run(range(50_000), workers=1))
    assert list(pickle.loads(saved)) == list(enumerate(range(50_000)))


def test_a_limit_leaves_the_other_source_of_a_join_whole_even_if_it_is_the_input():
    pairs = from_pairs([(1, "a"), (1, "b")])
    assert list(Job().join(pairs).run(pairs, limit=1, workers=1)) == [
        (1, ("a", "a")),
        (1, ("a", "b")),
    ]


def test_counts_and_sizes_may_be_numpy_numbers():
    result = Job().top(np.int64(2)).run([5, 7, 6], workers=1, memory=np.int64(2**28))
    assert result.head(np.int64(1)) == [(1, 7)]
