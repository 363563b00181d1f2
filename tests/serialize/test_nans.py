"""A NaN that callbacks hold or name stays the same object, as it does in a plain loop."""

import math
import pickle
from decimal import Decimal

import numpy as np
import pytest

from daskmr import Job
from daskmr.serialize import dump_data, may_hold_marker

NAN, DECIMAL, FLOAT64 = float("nan"), Decimal("NaN"), np.float64("nan")
GAPS = {"gap": math.inf - math.inf}
NANS = {
    "decimal": lambda: DECIMAL,
    "float64": lambda: FLOAT64,
    "math": lambda: math.nan,
    "numpy": lambda: np.nan,
    "a global": lambda: NAN,
    "in a table": lambda: GAPS["gap"],
}


@pytest.mark.parametrize("nan", NANS.values(), ids=NANS)
def test_a_nan_stays_itself(nan, where):
    def mapper(key, value):
        yield from (("gaps", nan()), ("gaps", float("nan")), ("gaps", 1.5))

    def reducer(key, values):
        yield key, (sum(value is nan() for value in values), values.count(nan()), [nan()])

    [(_, (same, counted, [last]))] = Job().map(mapper).reduce(reducer).run([1, 2], **where)
    assert (same, counted) == (2, 2) and last is nan()


def test_a_nan_of_the_input_stays_itself_through_a_stage_that_has_none(where):
    job = Job().map(lambda key, value: [("gaps", value)])
    job = job.reduce(lambda key, values: [(key, [value is math.nan for value in values])])
    assert list(job.run([math.nan, NAN, 1.5], **where)) == [("gaps", [True, False, False])]


def test_a_job_without_a_nan_searches_nothing(where):
    list(Job().map(lambda key, value: [(key, NAN)]).run([1, 2], **where))
    pickled = pickle.dumps(NAN)
    job = Job().map(lambda key, value: [(key, may_hold_marker(pickled))])
    assert list(job.run([1, 2], **where)) == [(0, False), (1, False)]
    assert pickle.loads(dump_data(NAN)) is not NAN


def test_a_marker_stays_itself_in_the_later_tasks_of_a_thread_of_the_script():
    missing = object()
    job = Job().map(lambda key, value: [("gaps", missing)])
    job = job.reduce(lambda key, values: [(key, sum(value is missing for value in values))])
    assert job.to_bag(range(4), partitions=4).compute(scheduler="sync") == [("gaps", 4)]
