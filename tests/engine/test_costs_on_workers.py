"""Memory and time, measured inside the worker that runs the callbacks."""

import time
from collections import Counter

import psutil
import pytest

from daskmr import Job, agg
from tests.spilled import time_indexing

MB = 2**20

pytestmark = pytest.mark.parametrize("where", ["pool", "cluster"], indirect=True)


def resident():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("skip_errors", [0, 1])
def test_one_record_may_yield_tiny_values_and_then_many_large_ones(skip_errors, where):
    def produce(index, count):
        before = resident()
        for number in range(100):
            yield "all", number
        for _ in range(count):
            yield "all", bytes([index + 1]) * MB
        yield "growth", resident() - before

    def consume(key, values):
        yield key, values[0] if key == "growth" else len(values)

    job = Job().map(produce).reduce(consume)
    found = job.run([40], memory="4MB", skip_errors=skip_errors, **where).to_dict()
    assert found["all"] == 140 and found["growth"] < 24 * MB


def test_indexing_a_spilled_group_is_quick(where):
    job = Job().map(lambda _, count: ((0, n * n) for n in range(count))).reduce(time_indexing)
    [(same, ratio)] = job.run([40_000], memory="1MB", **where)
    assert same and ratio < 8


def test_a_sum_of_counters_takes_linear_time(where):
    def counters(index, count):
        start = time.thread_time()
        for number in range(count):
            yield "sum", Counter([number])
        yield "seconds", time.thread_time() - start

    def seconds(count):
        found = Job().map(counters).fold(agg.sum).run([count], **where).to_dict()
        assert len(found["sum"]) == count
        return found["seconds"]

    # Sixteen times the values would take 256 times as long, if each step copied the sum.
    assert seconds(8000) < 60 * seconds(500)
