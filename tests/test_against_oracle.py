import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskmr import Job, from_pairs
from daskmr.plan.steps import Reduce
from tests import oracle

partition_counts = st.sampled_from([None, 1, 2, 3, 7])
budgets = st.sampled_from([None, "16KiB"])
jobs = st.lists(oracle.steps, max_size=4)


def widened(pairs, times):
    """Enough pairs, with hot keys and with many keys, to overflow a tiny budget."""
    return pairs * times + [(f"key {n}", n) for n in range(20 * times)]


@settings(max_examples=150)
@given(jobs, oracle.pair_lists, partition_counts, budgets)
def test_generated_jobs_in_this_process(chosen, pairs, partitions, memory):
    pairs = widened(pairs, 8) if memory else pairs
    job, expected = oracle.build(chosen, pairs)
    result = job.run(from_pairs(pairs), workers=1, partitions=partitions, memory=memory)
    assert oracle.bag_of(result) == oracle.bag_of(expected)
    assert len(result) == len(expected)


def test_generated_jobs_everywhere(where):
    @settings(max_examples=10)
    @given(jobs, oracle.pair_lists, st.sampled_from([None, 3]), budgets)
    def agrees(chosen, pairs, partitions, memory):
        job, expected = oracle.build(chosen, widened(pairs, 3))
        source = from_pairs(widened(pairs, 3))
        result = job.run(source, partitions=partitions, memory=memory, **where)
        assert oracle.bag_of(result) == oracle.bag_of(expected)

    agrees()


@settings(max_examples=20)
@given(jobs, oracle.pair_lists, partition_counts)
def test_generated_jobs_as_lazy_bags(chosen, pairs, partitions):
    job, expected = oracle.build(chosen, pairs)
    bag = job.to_bag(from_pairs(pairs), partitions=partitions)
    assert oracle.bag_of(bag.compute(scheduler="sync")) == oracle.bag_of(expected)


def listed(key, values):
    yield key, list(values)


@settings(max_examples=40)
@given(oracle.pair_lists, partition_counts, budgets)
def test_values_arrive_in_input_order_and_keys_in_one_order(pairs, partitions, memory):
    pairs = widened(pairs, 8)
    job = Job().reduce(listed)
    result = list(job.run(from_pairs(pairs), workers=1, partitions=partitions, memory=memory))
    assert oracle.bag_of(result) == oracle.bag_of(oracle.groups(pairs))
    assert repr(result) == repr(list(job.run(from_pairs(pairs), workers=1)))


@settings(max_examples=40)
@given(oracle.pair_lists, partition_counts, budgets)
def test_keys_can_come_in_order_of_first_appearance(pairs, partitions, memory):
    pairs = widened(pairs, 8)
    job = Job().then(Reduce(listed, order="seen"))
    result = job.run(from_pairs(pairs), workers=1, partitions=partitions, memory=memory)
    assert repr(list(result)) == repr(oracle.groups(pairs))


def shaped(shape, length, seed):
    rng = random.Random(seed)
    ranks = [rng.randrange({"repeated": 3, "constant": 1}.get(shape, 500)) for _ in range(length)]
    if shape in ("sorted", "reversed"):
        ranks.sort(reverse=shape == "reversed")
    return list(zip(ranks, range(length)))


shapes = st.builds(
    shaped,
    st.sampled_from(["random", "sorted", "reversed", "repeated", "constant"]),
    st.sampled_from([0, 1, 5, 200, 1500]),
    st.integers(0, 9),
)


@settings(max_examples=60)
@given(shapes, st.sampled_from(["key", "value", "mod"]), st.booleans(), partition_counts, budgets)
def test_sort_and_top_are_stable(pairs, by, reverse, partitions, memory):
    rank = {"key": lambda k, v: k, "value": lambda k, v: v, "mod": lambda k, v: k % 7}[by]
    by = rank if by == "mod" else by
    options = {"workers": 1, "partitions": partitions, "memory": memory}
    result = Job().sort(by=by, reverse=reverse).run(from_pairs(pairs), **options)
    assert list(result) == sorted(pairs, key=lambda pair: rank(*pair), reverse=reverse)
    result = Job().top(4, by=by).run(from_pairs(pairs), **options)
    assert list(result) == sorted(pairs, key=lambda pair: rank(*pair), reverse=True)[:4]


@settings(max_examples=40)
@given(shapes, st.booleans(), partition_counts, budgets)
def test_keys_can_come_in_ascending_order(pairs, coarse, partitions, memory):
    rank = (lambda key: key // 10) if coarse else (lambda key: key)
    job = Job().then(Reduce(listed, order=rank if coarse else "key"))
    result = job.run(from_pairs(pairs), workers=1, partitions=partitions, memory=memory)
    assert list(result) == sorted(oracle.groups(pairs), key=lambda group: rank(group[0]))


def test_a_partitioner_chooses_each_keys_task():
    job = Job().then(Reduce(listed, order="key", partitions=3, partitioner=lambda key: key % 3))
    result = job.run(from_pairs((n, n) for n in range(9, -1, -1)), workers=1)
    assert [key for key, _ in result] == [0, 3, 6, 9, 1, 4, 7, 2, 5, 8]
    assert [task.records_out for task in result.figures.stages[-1].tasks] == [4, 3, 3]


@pytest.mark.parametrize("shape", ["random", "sorted", "reversed", "repeated", "constant"])
def test_a_sort_is_balanced(shape):
    result = Job().sort().run(from_pairs(shaped(shape, 8000, 1)), workers=1, partitions=4)
    sizes = [task.records_out for task in result.figures.stages[-1].tasks]
    assert sum(sizes) == 8000
    assert max(sizes) < 1.35 * 2000
