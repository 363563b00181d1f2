"""Tasks that stop early, and leave the rest of their input to others.

Most of these callbacks close their task's gate themselves, so no test depends on a clock.
"""

import gzip
import os
import random
import time
from collections import Counter

import pandas as pd
import pytest

import daskmr
from daskmr import Job, JobError, agg, read_csv, read_jsonl
from daskmr.core.context import current
from daskmr.core.parts import Stopping
from daskmr.engine.balancing import Schedule
from daskmr.mrjob.job import MRJob

LINES = [f"{n} {'word' * (n % 5)}" for n in range(400)]
MODEL = None


def stop_at(number, every=37, tasks=3):
    if number % every == every - 1 and (gate := current().gate):
        gate.close(tasks)


def numbered(path, line):
    number = int(line.split()[0])
    daskmr.count("calls")
    stop_at(number)
    yield number % 7, number


def listed(key, values):
    yield key, list(values)


def tasks_of(result, stage=0):
    return result.figures.stages[stage].tasks


@pytest.fixture
def packed(tmp_path):
    path = tmp_path / "lines.gz"
    path.write_bytes(gzip.compress("\n".join(LINES).encode()))
    return path


@pytest.fixture
def anywhere(where, monkeypatch):
    """In this process too, tasks have gates."""
    if where == {"workers": 1}:
        monkeypatch.setattr("daskmr.engine.execution.stopping_for", lambda *_: Stopping())
    return where


@pytest.fixture(params=["pool", "cluster"])
def on_workers(request):
    is_pool = request.param == "pool"
    return {"workers": 2} if is_pool else {"client": request.getfixturevalue("cluster")}


@pytest.mark.parametrize(
    ("kind", "where"),
    [("gzip", "in-process"), ("gzip", "pool"), ("text", "pool"), ("list", "cluster")],
    indirect=["where"],
)
def test_each_record_is_called_once_and_keeps_its_place(kind, packed, anywhere, tmp_path):
    log, plain = tmp_path / "log", tmp_path / "lines.txt"
    plain.write_text("\n".join(LINES))

    def logged(path, line):
        with open(log, "a") as file:
            file.write(line + "\n")
        return numbered(path, line)

    source = {"gzip": packed, "text": plain, "list": LINES}[kind]
    result = Job().map(logged).run(source, **anywhere)
    assert list(result) == [(n % 7, n) for n in range(400)]
    assert sorted(log.read_text().splitlines()) == sorted(LINES)
    assert result.counters["calls"] == result.figures.stages[0].total("records_in") == 400
    assert len(tasks_of(result)) > 8
    assert result.figures.stages[0].done() == pytest.approx(1)


@pytest.mark.parametrize("kind", ["keyed", "files", "frame", "parquet", "columns"])
def test_each_kind_of_batch_keeps_its_keys_when_it_is_cut(kind, tmp_path):
    frame = pd.DataFrame({"n": range(100), "name": [f"n{n}" for n in range(100)]})
    frame.to_csv(tmp_path / "a.csv"), frame.to_parquet(tmp_path / "a.parquet")
    for number in range(30):
        (tmp_path / f"{number:02}.txt").write_text(str(number))
    source = {
        "keyed": lambda: read_csv(tmp_path / "a.csv", key="name"),
        "files": lambda: daskmr.read_files(tmp_path / "*.txt"),
        "frame": lambda: frame.set_index("name"),
        "parquet": lambda: daskmr.read_parquet(tmp_path / "a.parquet"),
        "columns": lambda: (
            Job()
            .map_batches(lambda frame: (frame["n"], -frame["n"]))
            .run(pd.DataFrame({"n": range(9000)}), workers=1)
        ),
    }[kind]()

    def mapper(key, value):
        stop_at(current().progress.worked(current().metrics.records_in), every=1 + len(whole) // 6)
        yield key, value

    whole = list(Job().run(source, workers=1))
    result = Job().map(mapper).run(source, workers=2)
    assert list(result) == whole
    assert len(tasks_of(result)) > 2


@pytest.mark.parametrize(
    "job",
    [
        Job().map(numbered).reduce(listed),
        Job().map(numbered).fold(daskmr.Fold(list, lambda a, n: [*a, n], lambda a, b: a + b)),
        Job().map(numbered).fold(agg.sum),
        Job().map(numbered).sort(),
        Job().map(numbered).top(9, by="key"),
        Job().map(numbered).join({n: -n for n in range(5)}),
        Job().map(numbered).join({n: -n for n in range(5)}, how="outer"),
    ],
)
def test_later_steps_get_the_pairs_in_input_order(job, packed):
    result = job.run(packed, workers=2, memory="20kB")
    assert len(tasks_of(result)) > 8 or len(tasks_of(result, 1)) > 8
    assert list(result) == list(job.run(packed, workers=1))


def passed_on(key, value):
    daskmr.count("calls")
    stop_at(key, every=23)
    yield key, value if isinstance(value, int | tuple) else list(value)


@pytest.mark.parametrize(
    ("job", "where"),
    [
        (Job().reduce(passed_on), "cluster"),
        (Job().reduce(passed_on), "pool"),
        (Job().fold(agg.sum).map(passed_on), "pool"),
        (Job().sort().map(passed_on), "pool"),
        (Job().join(dict.fromkeys(range(90), 1), how="outer").map(passed_on), "pool"),
    ],
    indirect=["where"],
)
def test_a_stage_after_a_shuffle_is_shared_too(job, where):
    pairs = daskmr.from_pairs([(n % 100, n) for n in range(300)])
    result, whole = job.run(pairs, **where), job.run(pairs, workers=1)
    assert list(result) == list(whole)
    assert result.counters == whole.counters
    assert len(tasks_of(result, -1)) > 2


def test_bad_lines_and_headers_count_once_across_many_batches(tmp_path):
    rows = [f"{n},x" if n % 50 else "n,text\nonly one cell" for n in range(1, 3000)]
    path = tmp_path / "rows.csv.gz"
    path.write_bytes(gzip.compress("\n".join(["n,text", *rows]).encode()))

    def mapper(path, row):
        stop_at(number := int(row["n"]), every=301)
        yield number, 1 // (number % 777)

    job, options = Job().map(mapper), {"skip_errors": 100, "memory": "20kB"}
    result, whole = (job.run(read_csv(path), workers=n, **options) for n in (2, 1))
    assert len(tasks_of(result)) > 8
    assert list(result) == list(whole)
    assert result.rejected == whole.rejected and len(whole.rejected) == 62
    tallies = [
        sum((task.tallies for task in tasks_of(each)), Counter()) for each in (result, whole)
    ]
    assert tallies[0] == tallies[1] != {}


def test_the_first_error_is_raised_though_a_later_part_fails_sooner(packed, on_workers, tmp_path):
    has_failed = tmp_path / "failed"

    def mapper(path, line):
        number = int(line.split()[0])
        stop_at(number, every=10 if number < 10 else 10**6, tasks=2)
        deadline = time.monotonic() + 5
        while number == 50 and not has_failed.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        if number in (50, 399):
            has_failed.touch()
            raise ValueError(number)

    with pytest.raises(JobError) as caught:
        Job().map(mapper).run(packed, **on_workers)
    assert caught.value.place == f"{packed}:51"
    assert caught.value.record == LINES[50]
    assert isinstance(caught.value.__cause__, ValueError)


def test_the_same_bad_record_is_one_too_many(packed):
    def mapper(path, line):
        stop_at(number := int(line.split()[0]))
        yield number, 1 // (number % 11)

    for workers in 1, 2:
        with pytest.raises(JobError, match="one more bad record") as caught:
            Job().map(mapper).run(packed, workers=workers, skip_errors=12)
        assert caught.value.place == f"{packed}:133"


def test_a_partition_is_one_file_of_the_output(packed, tmp_path):
    Job().map(numbered).run(
        packed, output=daskmr.write_to(f"{tmp_path}/out/", format="jsonl"), workers=2
    )
    assert len([name for name in os.listdir(tmp_path / "out") if name.startswith("part")]) == 1
    values = [record["value"] for _, record in Job().run(read_jsonl(tmp_path / "out"), workers=1)]
    assert values == list(range(400))


@pytest.mark.parametrize("every", [1, 90])
def test_random_numbers_are_those_of_whole_tasks(packed, every):
    def job(stops):
        def mapper(path, line):
            number = int(line.split()[0])
            stop_at(number, every=37 if stops else 10**6)
            yield number, number % every == every - 1 and random.random()

        random.seed(5)
        return Job().map(mapper).run(packed, workers=2)

    shared, whole = job(True), job(False)
    assert len(tasks_of(shared)) > len(tasks_of(whole)) == 1
    assert list(shared) == list(whole)


def drawn(key, values):
    yield key, random.random()


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (Job().map(numbered), {"partitions": 1}),
        (Job().map(numbered), {"limit": 300}),
        (Job().map(numbered).map_partitions(lambda pairs: [(0, len(list(pairs)))]), {}),
        (Job().map(numbered).reduce(drawn), {}),
        (Job().map(numbered).fold(agg.sum).map_partitions(lambda pairs: [next(iter(pairs))]), {}),
    ],
)
def test_what_could_tell_keeps_whole_tasks(job, options, packed):
    assert len(tasks_of(job.run(packed, workers=2, **options))) == 1


def test_a_lone_task_that_loads_a_model_is_shared(packed):
    def mapper(path, line):
        global MODEL
        if MODEL is None:
            MODEL = {"scale": 2}
        stop_at(number := int(line.split()[0]))
        yield number, MODEL["scale"] * number

    result = Job().map(mapper).run(packed, workers=2)
    assert list(result) == [(n, 2 * n) for n in range(400)]
    assert len(tasks_of(result)) > 8


@pytest.mark.parametrize("first", [0, 200])
def test_a_lone_task_may_still_keep_state_on_a_cluster(packed, cluster, first):
    seen = [0]

    def mapper(path, line):
        stop_at(number := int(line.split()[0]))
        if number >= first:
            seen[0] += 1
            yield number, seen[0]

    result = Job().map(mapper).run(packed, client=cluster)
    assert list(result) == list(zip(range(first, 400), range(1, 401)))


def test_a_task_that_runs_again_covers_the_same_records(packed, cluster, tmp_path):
    def mapper(path, line):
        number = int(line.split()[0])
        stop_at(number, every=11 if (tmp_path / "lost").exists() else 101)
        yield number, str(number) * 3000

    def reducer(key, values):
        yield key, len(values)

    class Loser(daskmr.core.metrics.Observer):
        def stage_finished(self, job, stage):
            if stage.number == 1:
                (tmp_path / "lost").touch()
                for path in tmp_path.glob("scratch/*/*"):
                    path.unlink()
                    removed.append(path)

    removed, job = [], Job().map(mapper).reduce(reducer)
    options = daskmr.options.Options(client=cluster, scratch=tmp_path / "scratch")
    source = daskmr.read_text(packed)
    pairs, _ = daskmr.engine.launch.run("lost", job.steps, source, None, options, [Loser()])
    assert len(removed) > 1
    assert sorted(pairs) == [(n, 1) for n in range(400)]


@pytest.mark.parametrize("kept", [slice(None), slice(1, None, 2), slice(0, 3)])
def test_planned_parts_run_as_they_are_with_tasks_for_the_gaps(packed, kept, monkeypatch):
    schedules, planned = [], []

    def schedule(partitions, slots, metrics, *_):
        schedules.append(Schedule(partitions, slots, metrics, planned if not schedules else ()))
        return schedules[-1]

    monkeypatch.setattr("daskmr.engine.execution.Schedule", schedule)
    job = Job().map(numbered).reduce(listed)
    expected = list(job.run(packed, workers=2))
    planned = [*schedules[0].parts.values()][kept] * 2
    schedules.clear()
    assert list(job.run(packed, workers=2, memory="1MB")) == expected
    assert set(planned) <= set(schedules[0].parts.values())


def test_idle_workers_take_over_from_a_slow_task(on_workers, tmp_path, monkeypatch):
    monkeypatch.setattr("daskmr.engine.balancing.SLOW_SECONDS", 50e-6)
    path, is_shared = tmp_path / "numbers.gz", tmp_path / "shared"
    path.write_bytes(gzip.compress("\n".join(map(str, range(9000))).encode()))

    def mapper(path, line):
        if current().metrics.partition:
            is_shared.touch()
        if not is_shared.exists():
            time.sleep(0.005)
        yield int(line), None

    result = Job().map(mapper).run(path, **on_workers)
    assert [key for key, _ in result] == list(range(9000))
    assert len(tasks_of(result)) > 2


class Plain(MRJob):
    def mapper(self, _, line):
        stop_at(number := int(line.split()[0]))
        yield number % 50, number

    def reducer(self, key, values):
        stop_at(key, every=9)
        yield key, list(values)


class WithFinal(Plain):
    def mapper_final(self):
        yield 0, -1


class WithOneReducer(Plain):
    def reducer_final(self):
        yield 0, -1


class WithReducerSetUp(Plain):
    def reducer_init(self):
        self.scale = 2


class Remembering(Plain):
    def mapper(self, _, line):
        stop_at(number := int(line.split()[0]))
        yield self.first(number), number

    def first(self, number):
        return vars(self).setdefault("number", number)


@pytest.mark.parametrize("kind", [Plain, WithFinal, WithOneReducer, WithReducerSetUp, Remembering])
def test_an_mrjob_is_shared_unless_its_instance_could_tell(kind, packed):
    result, whole = (kind([]).to_job().run(packed, workers=n) for n in (2, 1))
    assert list(result) == list(whole)
    assert (len(tasks_of(result)) > 1) == (kind not in (WithFinal, Remembering))
