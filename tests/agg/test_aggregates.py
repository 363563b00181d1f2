"""The built-in aggregates give the right value, of one type, however the values are split."""

import collections
import datetime as dt
import math
import statistics
import sys
import time
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskmr import Job, JobError, agg, from_pairs

LARGE = 1_700_000_000_000_000_000
Point = collections.namedtuple("Point", "x y")


class Vector(tuple):
    def __add__(self, other):
        return Vector(a + b for a, b in zip(self, other))


def folded(aggregate, values, **options):
    pairs = from_pairs([("k", value) for value in values])
    return Job().fold(aggregate).run(pairs, **options or {"workers": 1}).to_dict()["k"]


def described(value):
    if isinstance(value, np.ndarray | pd.Series):
        return type(value), str(value.dtype), repr(value.tolist())
    return type(value), repr(value)


SUMS = [
    ([np.int64(LARGE)] * 6, 6 * LARGE),
    ([np.uint64(2**64 - 1), np.int64(-1), 3], 2**64 + 1),
    ([0, *[np.int8(100)] * 5], 500),
    ([np.True_] * 3, 3),
    ([np.float32(2**24), np.float32(1), np.float32(1)], 2.0**24 + 2),
    ([0.0, np.float16(60000), np.float16(60000)], 120000.0),
    ([np.array(LARGE)] * 6, 6 * LARGE),
    ([0, *[np.array([200, 1], "u1")] * 3], np.array([600, 3])),
    ([np.array([True, False])] * 3, np.array([3, 0])),
    ([np.array([LARGE, 1])] * 6, np.array([6 * LARGE, 6], object)),
    ([np.array([LARGE])] * 6 + [np.array([-LARGE])] * 6, np.array([0])),
    ([np.array([2**63], "u8")] * 2, np.array([2**64], object)),
    ([np.array([x], "f4") for x in (2**24, 1, 1)], np.array([2.0**24 + 2])),
    ([pd.Series([100], dtype="int8")] * 3, pd.Series([300])),
    ([pd.Series([LARGE])] * 6, pd.Series([6 * LARGE], dtype=object)),
    ([np.timedelta64(1, "D"), np.timedelta64(2, "h")], np.timedelta64(26, "h")),
    ([Counter(a=-1), Counter(a=-1, b=1), Counter(a=3, b=-1)], Counter(a=1)),
    ([[1], [2, 3], [], [4]], [1, 2, 3, 4]),
    ([Vector((1, 10)), Vector((2, 20))], Vector((3, 30))),
    ([0, Decimal("0.10"), Decimal("0.20")], Decimal("0.30")),
]


def test_sums_are_exact_and_of_one_type(where):
    pairs = from_pairs([(n, value) for n, (values, _) in enumerate(SUMS) for value in values])
    alone = Job().fold(agg.sum).run(pairs, partitions=7, **where).to_dict()
    in_a_dict = Job().fold({"sum": agg.sum}).run(pairs, partitions=2, **where).to_dict()
    for n, (_, expected) in enumerate(SUMS):
        assert described(alone[n]) == described(in_a_dict[n]["sum"]) == described(expected)


@pytest.mark.parametrize(("values", "expected"), SUMS)
def test_a_sum_does_not_depend_on_where_its_values_are_cut(values, expected):
    for cut in range(1, len(values)):
        parts = [agg.sum.summarise(values[:cut]), agg.sum.summarise(values[cut:])]
        assert described(agg.sum.conclude(parts)) == described(expected)
    # Values that pass a full table uncombined are their own accumulators.
    assert described(agg.sum.conclude(values)) == described(expected)


def test_the_mean_and_variance_of_large_numpy_ints(where):
    both = {"mean": agg.mean, "variance": agg.variance}
    assert folded(both, [np.int64(LARGE)] * 6, **where) == {"mean": 1.7e18, "variance": 0}
    assert folded(agg.variance, [np.int64(LARGE + n) for n in range(5)], **where) == 2.5
    of_arrays = folded(both, [np.array([LARGE, n]) for n in range(7)], **where)
    assert described(of_arrays["mean"]) == described(np.array([1.7e18, 3]))
    assert of_arrays["variance"].tolist() == pytest.approx([0, 14 / 3])


@pytest.mark.parametrize("kind", [np.bool_, np.uint8, np.int8, np.float16])
def test_the_mean_and_variance_of_narrow_numpy_types(kind):
    values = [kind(n) for n in (0, 127, 127, 127)]
    plain = [float(value) for value in values]
    for wrap in lambda value: value, lambda value: np.array([value]):
        assert folded(agg.mean, map(wrap, values)) == statistics.mean(plain)
        assert folded(agg.variance, map(wrap, values)) == statistics.variance(plain)


def test_columns_of_large_ints_have_the_right_mean(where):
    frame = pd.DataFrame({"n": [LARGE + n for n in range(7)], "small": np.full(7, 100, "i1")})
    folds = {"sum": agg.sum, "mean": agg.mean, "variance": agg.variance}
    for name in frame:
        job = Job().map_batches(lambda rows, name=name: ("k", rows[name]))
        values = frame[name].tolist()
        right = sum(values), sum(values) / 7, statistics.variance(values)
        assert job.fold(folds).run(frame, **where).to_dict() == {"k": dict(zip(folds, right))}
        assert job.fold(agg.mean).run(frame, **where).to_dict() == {"k": right[1]}


@settings(max_examples=60)
@given(st.lists(st.integers(-(2**70), 2**70), min_size=2, max_size=12), st.integers(1, 12))
def test_the_variance_of_ints_is_exact_under_any_split(values, length):
    chunks = [values[start : start + length] for start in range(0, len(values), length)]
    answer = agg.variance.conclude(list(map(agg.variance.summarise, chunks)))
    assert answer == float(statistics.variance(map(Fraction, values)))


@pytest.mark.parametrize("partitions", [1, 2, 3])
@pytest.mark.parametrize("kind", [Decimal, Fraction])
def test_a_variance_keeps_the_type_of_exact_numbers(kind, partitions):
    answer = folded(agg.variance, [0, 3, kind(6)], workers=1, partitions=partitions)
    assert described(answer)[0] is kind
    assert answer == 9


def test_durations_that_would_wrap_around_are_refused():
    century = np.timedelta64(dt.timedelta(days=36500), "ns")
    with pytest.raises(JobError, match="OverflowError"):
        folded(agg.mean, [century] * 3)


@pytest.mark.parametrize("values", [[(1, 10), (2, 20)], [Point(1, 10)]])
def test_tuples_are_refused_with_a_way_to_sum_their_fields(values, where):
    with pytest.raises(JobError, match=r"step 1 \(fold 'sum'\).*cannot sum the tuple") as refusal:
        folded(agg.sum, values, **where)
    advice = refusal.value.problem.partition("or use ")[2]
    job = eval(f"Job().{advice}")
    assert list(job.run(from_pairs([("k", (1, 10)), ("k", (2, 20))]), workers=1)) == [
        ("k", (3, 30))
    ]


@pytest.mark.parametrize("make", [lambda n: Counter([n]), lambda n: [n] * 20])
@pytest.mark.parametrize("aggregate", [agg.sum, {"sum": agg.sum}], ids=["alone", "in a dict"])
def test_summing_containers_takes_linear_time(make, aggregate):
    def seconds(count):
        values, start = list(map(make, range(count))), time.thread_time()
        folded(aggregate, values)
        return time.thread_time() - start

    seconds(1)
    # Sixteen times the values would take 256 times as long, if each step copied the sum.
    assert seconds(8000) < 60 * seconds(500)


@pytest.mark.parametrize("first", [Counter("a"), ["a"], np.ones(2), np.ones(2, int)])
def test_a_sum_leaves_the_callers_objects_alone(first):
    before = repr(first)
    job = Job().map(lambda index, _: [("k", first)])
    for aggregate in agg.sum, {"sum": agg.sum}:
        job.fold(aggregate).run(range(3), workers=1)
    assert repr(first) == before


@pytest.mark.parametrize("partitions", [1, 2, 5])
def test_the_first_of_equal_values_wins(partitions):
    folds = {"min": agg.min, "max": agg.max, "top": agg.top(2), "distinct": agg.distinct}
    answer = folded(folds, [1.0, True, 1, np.int8(1), Decimal(1)], workers=1, partitions=partitions)
    assert repr(answer) == "{'min': 1.0, 'max': 1.0, 'top': [1.0, True], 'distinct': {1.0}}"


@pytest.mark.parametrize("partitions", [1, 2, 4])
def test_distinct_values_are_the_same_when_keys_would_be(partitions):
    def distinct(value):
        job = Job().map(lambda index, _: [("k", value)]).fold(agg.distinct)
        return job.run(range(4), workers=1, partitions=partitions).to_dict()["k"]

    for value in ("a", math.nan), np.float32("nan"), Decimal("nan"), frozenset([math.nan]):
        assert len(distinct(value)) == 1
    with pytest.raises(JobError, match="equal only to itself"):
        distinct(object())


@pytest.mark.parametrize("partitions", [1, 2, 3])
def test_top_refuses_values_with_no_order_below_its_first(partitions):
    values = [(9, 0.0), (1, math.nan), (1, 2.0), (9, 1.0), (1, 3.0)]
    with pytest.raises(JobError, match="neither equal nor in any order"):
        folded(agg.top(3), values, workers=1, partitions=partitions)


def test_sums_are_the_same_where_numpy_is_not_imported(monkeypatch):
    monkeypatch.delitem(sys.modules, "numpy")
    assert agg.sum.summarise([True, 2, Fraction(1, 2)]) == Fraction(7, 2)
    assert agg.sum.summarise([[1], [2]]) == [1, 2]
    with pytest.raises(TypeError, match="cannot sum 'a'"):
        agg.sum.summarise(["a", "b"])
