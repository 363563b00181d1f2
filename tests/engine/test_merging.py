"""The tree of foldby, which merges the partial results of many map tasks."""

import os
import threading
from collections import Counter
from operator import add

import pytest
from distributed import get_worker

from daskmr import Fold, Job, JobError, agg
from daskmr.engine import merging, planning


def by_five(index, number):
    yield number % 5, number


def test_values_are_merged_in_foldbys_tasks_and_stay_in_order(cluster, tmp_path):
    def merge(earlier, later):
        if earlier and later:  # Not when it is only tried on empty accumulators.
            task = get_worker().get_current_task()[0]
            (tmp_path / f"{task} {os.urandom(8).hex()}").touch()
        return earlier + later

    job = Job().map(by_five).fold(Fold(list, lambda listed, n: [*listed, n], merge))
    result = job.run(range(200), client=cluster, partitions=40)
    assert result.to_dict() == {key: list(range(key, 200, 5)) for key in range(5)}
    merges = Counter(name.startswith("foldby") for name in os.listdir(tmp_path))
    # Two tasks of the tree each merge sixteen outputs, and the receivers the ten that are left.
    assert merges == {True: 5 * 2 * 15, False: 5 * 9}
    assert result.figures.stages[-1].arrival == "foldby"


EVERY = {
    "sum": agg.sum,
    "count": agg.count,
    "min": agg.min,
    "max": agg.max,
    "mean": agg.mean,
    "variance": agg.variance,
    "distinct": agg.distinct,
    "top": agg.top(3),
    "own": Fold(int, add, add, str),
}


def test_every_aggregate_has_the_same_answer_through_two_levels(monkeypatch):
    monkeypatch.setattr(merging, "FOLDBY_BRANCH", 4)
    job = Job().map(by_five).fold(EVERY)
    result = job.run(range(500), workers=2, partitions=17)
    assert list(result) == list(job.run(range(500), workers=1))
    assert result.figures.stages[-1].total("records_in") < 5 * 8


@pytest.mark.parametrize("fold", [agg.count, agg.max])
def test_columns_are_merged_too(fold, tmp_path, monkeypatch):
    def words(path, line):
        for word in line.split():
            yield word, len(line)

    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    (tmp_path / "in").write_text(
        "".join(f"a{n % 7} b{n % 3} {'c' * (n % 9)}\n" for n in range(999))
    )
    job = Job().map(words).fold(fold)
    result = job.run(tmp_path / "in", workers=2, partitions=16)
    assert list(result) == list(job.run(tmp_path / "in", workers=1, compile=False))
    assert result.figures.stages[-1].total("records_in") == len(result)


def test_only_a_combiner_that_is_a_plain_sum_gets_its_own_pairs(tmp_path, monkeypatch):
    def ones(path, line):
        yield line, 1

    def total(key, values):
        yield key, sum(values)

    def length(key, values):
        yield key, len(values)

    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    (tmp_path / "in").write_text("a\n" * 160)
    for combiner, arriving in (total, 1), (length, 16):
        job = Job().map(ones).combine(combiner).reduce(total)
        result = job.run(tmp_path / "in", workers=2, partitions=16)
        assert list(result) == [("a", 160)]
        assert result.figures.stages[-1].total("records_in") == arriving


def test_keys_that_all_differ_are_merged_only_once(monkeypatch):
    monkeypatch.setattr(merging, "FOLDBY_BRANCH", 2)
    sizes, merged, lock = [], merging._merged, threading.Lock()

    def watched(earlier, later):
        both = merged(earlier, later)
        with lock:
            sizes.append(len(both.outputs))
        return both

    monkeypatch.setattr(merging, "_merged", watched)
    job = Job().map(lambda index, n: [(f"{n:0100}", 1)]).fold(agg.sum)
    assert len(job.run(range(1600), workers=2, partitions=16)) == 1600
    assert max(sizes) == 8


def test_a_failure_in_the_tree_names_its_step():
    fold = Fold(int, add, lambda earlier, later: 1 // 0 if earlier else 0)
    with pytest.raises(JobError, match="by zero") as caught:
        Job().map(by_five).fold(fold).run(range(5, 85), workers=2, partitions=16)
    assert caught.value.step == 2
