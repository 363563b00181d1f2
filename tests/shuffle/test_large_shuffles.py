"""What a shuffle does so that it can grow: the same answers, in fewer and larger pieces."""

import random
from collections import Counter

import pytest

from daskmr import Job
from daskmr.engine import graphs, planning
from daskmr.engine.runner import Outputs
from daskmr.memory.spilled import SpilledValues
from daskmr.shuffle import buckets, routing


def record(path, line):
    yield line[:8], line[9:]


def ends(key, values):
    yield key, (len(values), values[0], values[-1])


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    rng, path = random.Random(0), tmp_path_factory.mktemp("large") / "lines"
    path.write_text("".join(f"{rng.randrange(30_000):08} {n:040}\n" for n in range(60_000)))
    return path


@pytest.fixture
def outputs(monkeypatch):
    """The outputs of each stage's tasks, with their segments."""
    stages, make = [], Outputs.__init__

    def noting(self, found):
        stages.append([output.segments for output in found])
        make(self, found)

    monkeypatch.setattr(Outputs, "__init__", noting)
    return stages


def tallies(result):
    return sum((task.tallies for task in result.figures.tasks()), Counter())


@pytest.mark.parametrize("compile", [False, True])
def test_each_sender_of_a_large_sort_writes_one_run(compile, lines, outputs, monkeypatch):
    monkeypatch.setattr("daskmr.shuffle.sorting._RUNS", 2)
    options = {"workers": 1, "partitions": 3, "memory": "2MB", "compile": compile}
    result = Job().map(record).sort(reverse=True).run(lines, **options)
    pairs = [(line[:8], line[9:]) for line in lines.read_text().splitlines()]
    assert list(result) == sorted(pairs, key=lambda pair: pair[0], reverse=True)
    assert list(map(len, outputs[0])) == [1, 1, 1]
    assert any(block.in_columns for block in outputs[0][0][0].blocks) == compile
    assert max(task.records_in for task in result.figures.stages[1].tasks) < 23_000


def test_a_sorts_sample_is_bounded(lines, monkeypatch):
    counts, choose = [], routing._choose_bounds

    def counting(summaries, *arguments):
        counts.extend(len(summary.samples) for summary in summaries)
        return choose(summaries, *arguments)

    monkeypatch.setattr(routing, "_choose_bounds", counting)
    monkeypatch.setattr(routing, "_STAGE_SAMPLES", 100)
    Job().map(record).sort().run(lines, workers=1, partitions=2, memory="4MB")
    assert counts == [50, 50]


def test_a_bucket_that_does_not_fit_is_cut_again_in_columns(lines, monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    monkeypatch.setattr("daskmr.plan.sizing.Sizing.bucket_bits", lambda *_: 2)
    job = Job().map(record).reduce(ends)
    result = job.run(lines, workers=1, memory="4MB")
    assert list(result) == list(job.run(lines, workers=1, compile=False))
    found = tallies(result)
    assert found["spills of a bucket with too many keys"] == 4
    assert found["batches of groups compiled"] >= 16 and not found["batches of groups fell back"]


def test_a_sender_joins_its_blocks_if_the_stage_would_have_too_many(lines, outputs, monkeypatch):
    job, options = Job().map(record).reduce(ends), {"workers": 1, "memory": "1MB", "compile": False}
    monkeypatch.setattr("daskmr.plan.sizing.Sizing.bucket_bits", lambda *_: 6)
    expected = list(job.run(lines, **options))
    monkeypatch.setattr(buckets, "_MOST_STAGE_BLOCKS", 0)
    assert list(job.run(lines, **options)) == expected
    before, after = (sum(len(each.blocks) for each in outputs[n][0]) for n in (0, 2))
    assert before > 10 * after == 640


@pytest.mark.parametrize(("memory", "are_inline"), [("100MB", True), ("100kB", False)])
def test_tiny_blocks_travel_in_the_index_and_arrive_joined(
    memory, are_inline, outputs, monkeypatch
):
    monkeypatch.setattr("daskmr.engine.execution.INLINE_BYTES", 0)
    monkeypatch.setattr("daskmr.shuffle.segments._LISTED_BLOCKS", 100)
    monkeypatch.setattr("daskmr.plan.sizing.Sizing.lanes", lambda *_: 3)
    received, unpack = [], graphs._unpack
    monkeypatch.setattr(graphs, "_unpack", lambda *a: received.append(unpack(*a)) or received[-1])
    job = Job().map(lambda _, n: [(n % 200, n)]).reduce(lambda key, ns: [(key, list(ns))])
    result = job.run(range(4000), workers=1, partitions=10, memory=memory)
    assert result.to_dict() == {key: list(range(key, 4000, 200)) for key in range(200)}
    sent = [block for task in outputs[0] for segment in task for block in segment.blocks]
    assert {isinstance(block.data, bytes) for block in sent} == {are_inline}
    segments = [segment for task in received for segment in task]
    assert max(Counter(segment.slot for segment in segments).values()) == 3
    assert (max(len(segment.blocks) for segment in segments) == 1) == are_inline


@pytest.mark.parametrize(("partitions", "is_compiled"), [(2, True), (5, False)])
def test_tiny_tasks_are_not_compiled(partitions, is_compiled, lines, monkeypatch, capsys):
    monkeypatch.setattr(planning, "_SMALL_TASKS", 2)
    Job().map(record).explain(lines, workers=1, partitions=partitions)
    assert ("an input under 5.00 MiB is not compiled" in capsys.readouterr().out) != is_compiled


def test_a_hot_keys_columns_spill_as_they_are(lines, monkeypatch):
    def hot(path, line):
        yield "hot", (line[9:], int(line[:8]))

    def read(key, values):
        yield key, (list(values), values[40_000], values[-1], values[20_000:20_003])

    lengths, write = [], SpilledValues.write_column
    monkeypatch.setattr(SpilledValues, "write_column", lambda *a: lengths.append(a[2]) or write(*a))
    [(_, found)] = Job().map(hot).reduce(read).run(lines, workers=1, memory="16MB")
    values = [(line[9:], int(line[:8])) for line in lines.read_text().splitlines()]
    assert found == (values, values[40_000], values[-1], values[20_000:20_003])
    assert sum(lengths) > 20_000
