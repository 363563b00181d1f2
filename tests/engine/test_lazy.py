"""The graph of ``to_bag``."""

import pytest
from dask.callbacks import Callback

from daskmr import DaskmrError, Job
from daskmr.engine import lazy
from daskmr.shuffle.segments import Output


@pytest.fixture(autouse=True)
def small_waves(monkeypatch):
    monkeypatch.setattr(lazy, "_WAVE_TASKS", 4)


def test_partitions_do_not_all_wait_in_memory_while_caches_are_compared():
    squares, held = {}, []
    job = Job().map(lambda index, n: [(index, squares.setdefault(n, n * n))])

    def count_outputs(key, result, graph, state, worker):
        lists = [each for each in state["cache"].values() if isinstance(each, list) and each]
        held.append(sum(isinstance(each[0], Output) for each in lists))

    with Callback(posttask=count_outputs):
        bag = job.to_bag([1, 2, 3] * 16, partitions=16)
        assert bag.pluck(1).sum().compute(scheduler="sync") == 14 * 16
    assert 0 < max(held) <= 8


def test_a_partition_is_refused_if_its_cache_disagrees_with_that_of_an_earlier_wave():
    first = {}
    job = Job().map(lambda index, name: [(index, first.setdefault(name, index))])
    partitions = job.to_bag([*range(23), 1], partitions=8).to_delayed()
    assert partitions[0].compute(scheduler="sync") == [(0, 0), (1, 1), (2, 2)]
    with pytest.raises(DaskmrError, match="changes 'first'"):
        partitions[-1].compute(scheduler="sync")
