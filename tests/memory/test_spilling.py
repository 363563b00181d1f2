import dataclasses
import errno
import gc
import os
import pickle
import random
import stat
import tracemalloc
from collections import Counter

import dask
import numpy as np
import psutil
import pytest

from daskmr import Job, OutputError, agg, from_pairs
from daskmr.memory import blocks
from daskmr.memory.batches import weigh

TINY = {"memory": "100KB", "partitions": 2}


def tallies(result):
    return sum((task.tallies for task in result.figures.tasks()), Counter())


def spilled(result):
    return sum(task.bytes_spilled for task in result.figures.tasks())


def total(key, values):
    yield key, sum(values)


def one_key(index, value):
    yield "all", value


def test_a_huge_group_streams_from_disk(where):
    def look(key, values):
        assert not isinstance(values, list)
        ends = values[0], values[-1], values[5:8], next(reversed(values))
        yield len(values), (list(values) == list(values) == list(range(20_000)), *ends)

    result = Job().map(one_key).reduce(look).run(range(20_000), **TINY, **where)
    assert list(result) == [(20_000, (True, 0, 19_999, [5, 6, 7], 19_999))]
    assert tallies(result)["spills of a key's values"] and spilled(result)


def test_a_huge_group_is_sorted_on_disk_and_can_be_passed_on():
    values = random.Random(0).choices(range(300), k=20_000)
    job = Job().map(one_key).reduce(lambda k, v: [(k, {"all": v})], sort_values=lambda n: n % 10)
    result = job.run(values, workers=1, **TINY)
    assert list(result) == [("all", {"all": sorted(values, key=lambda n: n % 10)})]
    assert tallies(result)["spills of values to sort"]


def test_many_keys_are_grouped_through_disk(where):
    result = Job().reduce(total).run(range(20_000), **TINY, **where)
    assert result.to_dict() == {n: n for n in range(20_000)}
    assert tallies(result)["spills of a bucket with too many keys"] and spilled(result)


def test_many_runs_are_merged_in_passes(where):
    values = random.Random(0).sample(range(20_000), 20_000)
    result = Job().sort(by="value").run(values, **TINY, **where)
    assert [value for _, value in result] == list(range(20_000))
    assert tallies(result)["spills of too many runs to merge at once"] and spilled(result)


@pytest.mark.parametrize("hot", ["left", "right"])
def test_a_join_survives_a_hot_key_on_either_side(hot):
    many = [("hot", n) for n in range(2500)] + [(n, n) for n in range(1200)]
    few = [("hot", "x"), ("hot", "y"), *((n, "z") for n in range(0, 1200, 2))]
    left, right = (many, few) if hot == "left" else (few, many)
    result = Job().join(from_pairs(right)).run(from_pairs(left), workers=1, **TINY)
    table = {}
    for key, value in right:
        table.setdefault(key, []).append(value)
    assert Counter(result) == Counter((k, (v, r)) for k, v in left for r in table.get(k, ()))
    assert tallies(result)["spills of a key's values"]


def test_a_small_side_is_not_shuffled():
    result = Job().join({2: "two"}, how="left").run(["a", "b", "c"], workers=1, partitions=2)
    assert list(result) == [(0, ("a", None)), (1, ("b", None)), (2, ("c", "two"))]
    assert {stage.arrival for stage in result.figures.stages} == {"source"}


@pytest.mark.parametrize("job", [Job().fold(agg.sum), Job().combine(total).reduce(total)], ids=repr)
def test_a_combiner_that_saves_nothing_is_bypassed_until_it_does(job):
    pairs = [(n, 1) for n in range(5000)] + [("hot", 1)] * 50_000
    result = job.run(from_pairs(pairs), workers=1, memory="100KB")
    assert result.to_dict() == {**dict.fromkeys(range(5000), 1), "hot": 50_000}
    assert tallies(result)["combine tables emptied early"]
    assert 4000 < tallies(result)["pairs past the combiner"] < 8000
    assert result.figures.stages[0].tasks[0].records_out < 8000


@pytest.mark.parametrize(
    "job",
    [
        Job().sort(by="value"),
        Job().reduce(lambda key, values: [(key, values[0])]),
        Job().map(one_key).reduce(lambda key, values: ((key, value) for value in values)),
        Job().fold(agg.max),
    ],
    ids=repr,
)
def test_memory_follows_the_budget_not_the_data(job):
    job.run(["warm"], workers=1)
    tracemalloc.start()
    try:
        result = job.run((f"{n:0>6000}"[::-1] for n in range(4000)), workers=1, memory="4MB")
        assert sum(1 for _ in result) == 4000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6e6, "the data takes 24 MB"


def test_temporary_files_are_private_and_go_with_the_result(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        result = Job().sort().run(range(50_000), workers=2)
    [root] = tmp_path.iterdir()
    assert os.name == "nt" or stat.S_IMODE(root.stat().st_mode) == 0o700
    assert len([folder for folder in root.iterdir() if folder.is_dir()]) == 1
    gc.disable()
    try:
        del result
        assert not list(tmp_path.iterdir())
    finally:
        gc.enable()


def test_many_rounds_do_not_grow_on_disk(tmp_path):
    step = Job().map(lambda key, value: [((key + 1) % 300, value)]).reduce(lambda k, v: [(k, v[0])])
    result, files = {n: str(n) * 300 for n in range(300)}, []
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        for _ in range(12):
            result = step.run(result, workers=2)
            files.append(len(list(tmp_path.rglob("*"))))
    assert result.to_dict() == {(n + 12) % 300: str(n) * 300 for n in range(300)}
    assert max(files) <= files[0] + 1


def test_a_full_disk_names_the_folder_and_the_setting(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(blocks.tempfile, "mkstemp", full)
    job = Job().map(lambda key, n: enumerate(range(n))).sort()
    with dask.config.set({"temporary-directory": str(tmp_path)}), pytest.raises(OutputError) as e:
        job.run([50_000], workers=1)
    assert str(tmp_path) in str(e.value)
    assert "No space left" in str(e.value) and "temporary-directory" in str(e.value)
    assert not list(tmp_path.rglob("*.blocks"))


@dataclasses.dataclass(slots=True)
class Slotted:
    body: str


@pytest.mark.parametrize(
    "batch",
    [
        [pickle.loads(pickle.dumps(np.zeros(2000), protocol=5))] * 499,
        [Slotted("x" * 16_000)] * 499,
        [{**dict.fromkeys(range(12)), "body": "x" * 16_000}] * 499,
        [(1, "x" * 16_000, 2, 3, 4)] * 499,
        ["x" * 32_000, 1] * 250,
    ],
    ids=["array", "slots", "late field", "second field", "alternating"],
)
def test_large_values_are_noticed_wherever_they_are_held(batch):
    assert 4e6 < weigh([("key", value) for value in batch]) < 16e6


def test_many_spilled_keys_share_a_file():
    def descriptors(key, values):
        yield key, len(psutil.Process().open_files())

    pairs = from_pairs((n % 30, n) for n in range(24_000))
    result = Job().reduce(descriptors, sort_values=True).run(pairs, workers=1, memory="64kB")
    assert tallies(result)["spills of values to sort"] == 30
    assert max(result.to_dict().values()) - min(result.to_dict().values()) < 3


def test_a_join_has_one_order_on_any_budget():
    job = Job().join(dict.fromkeys(range(2000), "right"), how="left")
    ample, tight = (job.run(range(2100), workers=1, memory=m, partitions=2) for m in (None, "64kB"))
    assert list(tight) == list(ample)
    assert len(tight.figures.stages) > len(ample.figures.stages)


def test_spilled_values_compare_as_a_list_does():
    def compare(key, values):
        others = sorted(values), values[::-1], values[:-1], tuple(values)
        yield key, [values == other for other in others]

    job = Job().map(lambda _, number: [(0, number)]).reduce(compare)
    result = job.run(range(3000), workers=1, memory="100KB")
    assert tallies(result)["spills of a key's values"]
    assert list(result) == [(0, [True, False, False, False])]
