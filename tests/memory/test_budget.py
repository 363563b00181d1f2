"""Memory and time follow the budget, whatever the records are like."""

import dataclasses
import mmap
import random
import tracemalloc
from collections import Counter
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from PIL import Image

from daskmr import Job, MapReduceTask, agg, from_pairs
from daskmr.columnar.columns import from_values
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.shuffling.ordering import sorted_run
from daskmr.io.objects import PartitionSplit
from daskmr.memory.blocks import Store, stream
from daskmr.memory.copying import footprint
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Reduce, Sort
from daskmr.runtime.spec import TaskSpec
from daskmr.runtime.task import run_task
from daskmr.serialize import dump_code
from daskmr.shuffle.routing import Router
from daskmr.shuffle.sorting import Order
from tests.spilled import time_indexing

MB = 2**20
SMALL = {"workers": 1, "memory": "4MB"}
#: Each job below handles this many large things, which take 20 MB together.
LARGE = 200


@contextmanager
def peak_under(limit):
    Job().reduce(counted).run(["warm"], workers=1)
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit


def large(n):
    return f"{n * 7919 % 1000:03}{n}" + "x" * 100_000


def late(n):
    return large(n) if n >= 800 else str(n)


def scattered(n):
    return large(n) if n % 5 == 4 else str(n)


def counted(key, values):
    yield 0, sum(1 for _ in values)


def one(key, value):
    yield 0, 1


def first(key, values):
    yield key, values[0]


OPERATORS = {
    "reduce": lambda job: job.reduce(counted),
    "sorted values": lambda job: job.reduce(counted, sort_values=True),
    "combine": lambda job: job.combine(first).reduce(counted),
    "count": lambda job: job.fold(agg.count),
    "max": lambda job: job.fold(agg.max),
    "sort": lambda job: job.sort(),
    "sort by value": lambda job: job.sort(by="value"),
    "top": lambda job: job.top(900, by=lambda key, value: len(f"{key}{value}")),
    "join": lambda job: job.join({}, how="outer"),
}


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    "pair", [lambda n: (n % 3, late(n)), lambda n: (scattered(n), n)], ids=["values", "keys"]
)
def test_records_may_grow_in_mid_stream(operator, pair):
    def mapper(_, n):
        yield pair(n)

    job = OPERATORS[operator](Job().map(mapper)).map(one)
    with peak_under(6 * MB):
        assert len(job.run(range(1000), **SMALL))


def test_a_sum_of_lists_is_emptied_as_it_grows():
    def mapper(_, n):
        yield n % 20, [late(n)]

    with peak_under(6 * MB):
        result = Job().map(mapper).fold(agg.sum).map(one).run(range(1000), **SMALL)
    assert len(result) == 20


def test_a_sum_of_arrays_stays_in_its_table():
    job = Job().map(lambda _, n: [(0, np.ones(10_000))]).fold(agg.sum)
    result = job.run(range(100), **SMALL)
    assert result.figures.stages[0].tasks[0].records_out == 1
    assert result.to_dict()[0][0] == 100


@pytest.mark.parametrize("output", [None, "out.tsv", "out.csv", "out.jsonl"])
def test_a_generator_and_a_writer_may_meet_large_records_late(tmp_path, output):
    Job().run(["warm"], output=output and tmp_path / f"warm-{output}", workers=1)
    with peak_under(6 * MB):
        result = Job().run(map(late, range(1000)), output=output and tmp_path / output, **SMALL)
    assert len(result) == 1000


def test_a_group_may_have_a_few_heavy_values_among_many_light_ones():
    def mapper(_, n):
        yield 0, large(n) if n % 100 == 0 else None

    with peak_under(6 * MB):
        assert list(Job().map(mapper).reduce(counted).run(range(20_000), **SMALL)) == [(0, 20_000)]


def test_a_huge_group_that_waits_for_its_turn_stays_on_disk():
    task = MapReduceTask(verbose=False, workers=1, memory="2MB")
    task.map(lambda _, n: [("late" if n else "first", large(n))])
    task.reduce(lambda key, values: [(key, [text[:-100_000] for text in values])])
    task([0])
    with peak_under(10 * MB):
        answer = task(range(LARGE))
    starts = [large(n)[:-100_000] for n in range(LARGE)]
    assert answer == [("first", starts[:1]), ("late", starts[1:])]


@dataclasses.dataclass
class Box:
    content: object


def nested(value, depth):
    return nested(Box([value]), depth - 1) if depth else value


@pytest.mark.parametrize(
    "make",
    [
        lambda: Image.new("L", (1024, 1024)),
        lambda: nested(bytes(MB), 20),
        lambda: [0] * 50 + [bytes(MB)] + [0] * 50,
        lambda: {**dict.fromkeys(range(99)), "x" * MB: 0},
        lambda: np.array([None, bytes(MB)], object),
        lambda: (lambda data: lambda: data)(bytes(MB)),
        lambda: (1, 1 << 8 * MB),
    ],
    ids=["image", "deep", "middle", "dict key", "object array", "closure", "int"],
)
def test_a_value_is_weighed_wherever_its_bulk_is(make):
    assert MB < footprint(make()) < 1.2 * MB


@pytest.mark.parametrize("size", [1, 8, 100])
def test_a_set_is_weighed_with_its_hash_table(size):
    members = set(range(1000, 1000 + size))
    real = members.__sizeof__() + sum(member.__sizeof__() for member in members)
    assert real <= footprint(members) < 1.5 * real


class Canvas:
    """Pickles as one number, and takes a megabyte that Python knows nothing of."""

    def __init__(self, shade):
        self.shade, self.pixels = shade, mmap.mmap(-1, MB)
        self.pixels.write(b"x" * MB)

    def __reduce__(self):
        return Canvas, (self.shade,)


@pytest.mark.parametrize(
    "make",
    [lambda n: Image.new("L", (1024, 1024), 7), lambda n: np.ones(MB // 8)[:2], Canvas],
    ids=["image", "view", "canvas"],
)
def test_a_workers_real_memory_follows_the_budget(make, where):
    def resident():
        return psutil.Process().memory_info().rss

    def produce(pairs):
        make(0)
        before = resident()
        for _, n in pairs:
            yield "all", make(n)
        yield "growth", resident() - before

    def consume(key, values):
        yield key, values[0] if key == "growth" else isinstance(values, list)

    job = Job().map_partitions(produce).reduce(consume)
    found = job.run(range(70), memory="16MB", partitions=1, **where).to_dict()
    assert found["growth"] < 45 * MB
    assert found["all"] == isinstance(make(0), np.ndarray), "only the small copies fit in a list"


@pytest.mark.parametrize("alike", [False, True], ids=["differing early", "differing late"])
def test_large_sort_keys_do_not_fill_the_driver(alike):
    def mapper(_, n):
        yield large(n)[::-1] if alike else large(n), n

    job = Job().map(mapper).sort().map(lambda key, n: [(n, None)])
    job.run([0], workers=2)
    with peak_under(6 * MB):
        result = job.run(range(LARGE), workers=2, memory="4MB")
    assert [n for n, _ in result] == sorted(range(LARGE), key=lambda n: next(mapper(0, n)))
    assert max(task.records_out for task in result.figures.stages[-1].tasks) < 0.8 * LARGE


def test_a_task_that_merges_its_runs_does_not_hold_all_their_large_keys(tmp_path):
    (path := tmp_path / "lines.txt").write_text(
        "".join(f"{n} {large(n % 90)}\n" for n in range(LARGE))
    )
    job = Job().map(lambda _, line: [(*line.split()[::-1],)]).sort().map(lambda _, n: [(int(n), 0)])
    with peak_under(5 * MB):
        result = job.run(path, workers=1, memory="2MB", partitions=2, compile=False)
    assert [n for n, _ in result] == sorted(range(LARGE), key=lambda n: large(n % 90))


def test_the_passes_of_a_merge_do_not_make_its_blocks_heavier(monkeypatch):
    sizes, keep = [], Store.keep
    monkeypatch.setattr(
        Store, "keep", lambda store, data: sizes.append(len(data)) or keep(store, data)
    )
    job = Job().map(lambda _, n: [(n % 70, "" if n % 100 else large(n))]).sort().map(one)
    assert len(job.run(range(100 * LARGE), compile=False, **SMALL)) == 100 * LARGE
    assert max(sizes) < 3 * len(large(0))


def test_large_sort_keys_on_a_cluster(cluster):
    job = Job().map(lambda _, n: [(large(n), n)]).sort().map(lambda key, n: [(n, None)])
    result = job.run(range(40), client=cluster, memory="4MB")
    assert [n for n, _ in result] == sorted(range(40), key=large)


def test_a_sender_that_runs_again_may_cut_its_runs_elsewhere():
    step, rng = Sort(number=1), random.Random(0)
    shares = [[(rng.randrange(3), (task, n)) for n in range(1000)] for task in range(2)]

    def sent(budget):
        setup = TaskSpec("send", 2, budget)
        inputs = ([PartitionSplit(False, share)] for share in shares)
        return [
            run_task(Stage(1, (ops.Read(), ops.WriteShuffle(step))), setup, *task)[0]
            for task in enumerate(inputs)
        ]

    once, again = sent(100_000), sent(MB)
    route = Router.of(step, 6).route([output.summary for output in once])
    found = []
    for target in range(len(route.sizes)):
        segments = route.deal(again if target % 2 else once)[target]
        [output] = run_task(
            Stage(2, (ops.MergeSorted(step), ops.Write())),
            TaskSpec("receive", 6, MB),
            target,
            segments,
        )
        found += stream(output.segments[0].blocks)
    assert len(route.sizes) > 3
    assert found == sorted(shares[0] + shares[1])


def test_a_top_that_outgrows_the_budget_keeps_the_earlier_of_equals(where):
    pairs = [(n, n * 7919 % 50) for n in range(4000)]
    result = Job().top(2500).run(from_pairs(pairs), memory="100KB", partitions=2, **where)
    assert list(result) == sorted(pairs, key=lambda pair: -pair[1])[:2500]


def many(_, count):
    for n in range(abs(count)):
        yield n % 3, n
    assert count > 0


def test_one_record_may_yield_more_than_fits_under_skip_errors():
    with peak_under(2 * MB):
        job = Job().map(many).fold(agg.count)
        result = job.run([45_000], skip_errors=1, workers=1, memory="1MB")
    assert result.to_dict() == dict.fromkeys(range(3), 15_000)


def test_a_skipped_record_takes_its_spilled_pairs_with_it(where):
    result = Job().map(many).run([2000, -2000, 3], skip_errors=1, memory="100KB", **where)
    assert list(result) == [*many(0, 2000), *many(0, 3)]
    tallies = sum((task.tallies for task in result.figures.tasks()), Counter())
    assert tallies["spills of one record's pairs"] == 2


def test_what_cannot_be_pickled_may_pass_between_mappers_under_skip_errors():
    def generators(_, count):
        for n in range(count):
            yield n, (m for m in [n])

    job = Job().map(generators).map(lambda n, rest: [(0, sum(rest))]).fold(agg.sum)
    assert list(job.run([1500], skip_errors=1, workers=1, memory="100KB")) == [(0, 1500 * 1499 / 2)]


def test_indexing_a_spilled_group_costs_about_what_iterating_does():
    job = Job().map(lambda _, n: [(0, n * n)]).reduce(time_indexing)
    [(same, ratio)] = job.run(range(40_000), workers=1, memory="1MB")
    assert same and ratio < 8


def test_one_huge_row_is_not_taken_for_typical_of_its_columns():
    rows = Columns(*(from_values(["x" * MB, *map(str, range(5000))]) for _ in range(2)))
    assert 2 * MB < sorted_run(rows, Order()).weight < 4 * MB


def test_a_task_with_its_own_copy_of_the_reducer_leaves_a_heavy_group_on_disk(tmp_path):
    step = Reduce(counted, number=1)
    setup = TaskSpec("heavy", 2, 4 * MB, shared_folder=str(tmp_path))
    source = PartitionSplit(False, ((0, large(n)) for n in range(LARGE)))
    [sent] = run_task(Stage(1, (ops.Read(), ops.WriteShuffle(step))), setup, 0, [source])
    code = dump_code(Stage(2, (ops.GroupByHash(step), ops.CallReducer(step), ops.Write())))
    with peak_under(6 * MB):
        [output] = run_task(code, setup, 0, sent.segments)
    assert list(stream(output.segments[0].blocks)) == [(0, LARGE)]
