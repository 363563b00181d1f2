"""Compiled reducers and later mappers, what falls back around them, and what ``explain`` says."""

import itertools
import os
import random
from collections import Counter

import pytest

from daskmr import Job, JobError, agg, count
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.engine import planning
from daskmr.mrjob.job import MRJob
from daskmr.plan.steps import Hooks, Map, PerTask, PlainForm
from daskmr.runtime.compiled import arguments, partitions, path_choice
from daskmr.runtime.compiled import running as compiled
from tests.columnar.both_paths import same, tallies


@pytest.fixture(autouse=True)
def small_and_untimed(monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    monkeypatch.setattr(arguments, "JOINED_BYTES", 4000)
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 2000)


@pytest.fixture
def sales(tmp_path):
    def write(odd=(), rows=1500, seed=0):
        rng = random.Random(seed)
        lines = [f"k{rng.randrange(300)},{rng.randrange(-50, 50)}" for _ in range(rows)]
        for line in odd:
            lines.insert(rng.randrange(rows), line)
        path = tmp_path / "sales.txt"
        path.write_text("".join(f"{line}\n" for line in lines))
        return str(path)

    return write


def units(path, line):
    name, amount = line.split(",")
    yield name, int(amount)


def ends(name, amounts):
    yield name, (amounts[0], amounts[-1], len(amounts))


def spread(name, three):
    first, last, _ = three
    yield name, last - first


def ratio(name, amounts):
    yield name, 100 // amounts[0]


@pytest.mark.parametrize("sort_values", [False, True, lambda n: -abs(n)])
def test_a_reducer_and_the_mapper_after_it_run_compiled(sales, sort_values):
    job = Job().map(units).reduce(ends, sort_values=sort_values).map(spread)
    counts = same(job, sales())
    assert counts["batches of groups compiled"] and counts["batches of pairs compiled"]
    assert not [name for name in counts if "fell back" in name]


@pytest.mark.parametrize("sort_values", [False, True])
def test_a_refused_group_gives_the_reducers_own_answer_or_error(sales, sort_values):
    def careful(name, amounts):
        try:
            yield name, 100 // amounts[0]
        except ZeroDivisionError:
            yield name, amounts

    source = sales(["zero,5", "zero,0", "nought,0"])
    counts = same(Job().map(units).reduce(careful, sort_values=sort_values), source)
    assert counts["batches of groups compiled"] and counts["records of groups fell back"]
    assert same(Job().map(units).reduce(ratio, sort_values=sort_values), source)["errors"]


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("made", [0, 1, 3, 5000])
@pytest.mark.parametrize("value", [7, "text", 2**80])
def test_the_pairs_of_refused_records_keep_their_places(sales, seed, made, value):
    def careful(path, line):
        count("lines")
        try:
            name, amount = line.split(",")
            yield name, int(amount)
        except ValueError as error:  # Only Python has the error itself.
            count(type(error).__name__)
            for n in range(made):
                yield f"{line} {n}", value

    source = sales(["", "a,b", "a,1,2"], rows=500, seed=seed)
    counts = same(Job().map(careful), source, memory="4MB")
    assert counts["records fell back"] == 3 and not counts["batches fell back"]


def test_hooks_run_once_however_often_a_task_falls_back(sales):
    def create():
        count("set up")
        start, finish = (lambda word=word: [(word, 1)] for word in ("start", "finish"))
        return Hooks(careful, start, finish, lambda: careful)

    def careful(path, line):
        try:
            yield "sum", int(line.split(",")[1])
        except IndexError:
            yield "odd", 1

    step = Map(PerTask(create, PlainForm(lambda: careful, is_bare=False)))
    job, source = Job().then(step).fold(agg.count), sales(["?"] * 5)
    assert same(job, source)["records fell back"] == 5
    result = job.run(source, workers=1)
    assert result.to_dict() == {"start": 1, "sum": 1500, "odd": 5, "finish": 1}
    assert result.counters == {"set up": 1}


def test_a_mapper_is_not_compiled_if_the_next_may_change_what_it_reads(sales, capsys):
    seen = {"none"}

    def unseen(path, line):
        if line[:3] not in seen:
            yield line[:3], 1

    def note(key, one):
        seen.add(key)
        yield key, one

    job, source = Job().map(unseen).map(note).fold(agg.sum), sales()
    job.explain(source, workers=1)
    assert "step 2 (map note) may change 'seen', which it reads" in capsys.readouterr().out
    assert set(job.run(source, workers=1).to_dict().values()) == {1}


@pytest.mark.parametrize(("seconds", "is_beaten"), [(1.0, True), (1e-5, False)])
def test_compiled_code_steps_aside_only_where_it_loses(sales, monkeypatch, seconds, is_beaten):
    """Here the clock moves by a millisecond when it is read, and by ``seconds`` for each batch."""
    ticks, spent, run = itertools.count(), Counter(), Evaluator.run

    def slowly(*given):
        spent["compiled"] += seconds
        return run(*given)

    monkeypatch.setattr(compiled, "clock", lambda: next(ticks) / 1000 + spent["compiled"])
    monkeypatch.setattr(Evaluator, "run", slowly)
    monkeypatch.setattr(path_choice, "UNTIMED_SECONDS", 0)
    counts = same(Job().map(units).fold(agg.sum), sales(rows=20_000))
    left = counts["batches left to Python, which was quicker"]
    assert left > counts["batches compiled"] if is_beaten else not left


@pytest.mark.parametrize(("seconds", "is_beaten"), [(1.0, True), (1e-5, False)])
def test_a_function_of_a_partition_steps_aside_too(sales, monkeypatch, capsys, seconds, is_beaten):
    ticks, spent, run = itertools.count(), Counter(), Evaluator.run

    def slowly(*given):
        spent["compiled"] += seconds
        return run(*given)

    def added(pairs):
        amount = 0
        for _, number in pairs:
            amount += number
            count("pairs")
        yield "sum", amount

    def whole(pairs):
        amount = 0
        for _, number in pairs:
            amount += number
        if amount < 10_000:
            print("a sample")
        yield "sum", amount

    stored = Job().map(lambda _, line: [(line, 2)]).run(sales(rows=5000), workers=1)
    monkeypatch.setattr(partitions, "perf_counter", lambda: next(ticks) / 100 + spent["compiled"])
    monkeypatch.setattr(Evaluator, "run", slowly)
    monkeypatch.setattr(path_choice, "UNTIMED_SECONDS", 0)
    partitions._choice_for.cache_clear()
    for function, counters in (whole, {}), (added, {"pairs": 5000}):
        for _ in range(3):
            result = Job().map_partitions(function).run(stored, workers=1)
            assert list(result) == [("sum", 10_000)] and result.counters == counters
    assert tallies(result)["partitions left to Python, which was quicker"] == is_beaten
    assert tallies(result)["partitions compiled"] == (not is_beaten)
    assert not capsys.readouterr().out


def test_explain_tries_a_sample_and_calls_no_function(sales, capsys):
    def careful(path, line):
        name, amount = line.split(",")
        try:
            yield name, int(amount)
        except ValueError:
            print("called".upper())

    def printing(name, three):
        print("called".upper())

    def explained(job, source):
        job.explain(source, workers=1)
        text = capsys.readouterr().out
        assert "CALLED" not in text
        return text

    job = Job().map(careful).reduce(ends).map(printing).reduce(ends)
    text = explained(job, sales(["a,?"], rows=99))
    assert "in a sample of 100 records, 1 fell back" in text
    assert "(reduce ends) is compiled to columnar code, which did all of a sample" in text
    assert f"(map printing) is not compiled: {__file__}:" in text
    assert "step 4 (reduce ends) is compiled to columnar code, but is untried" in text
    source = sales()
    with open(source, "w") as file:
        file.write("a,?\n" * 50)
    assert "(map careful) is not compiled" in explained(job, source)
    assert "batches compiled" not in tallies(job.run(source, workers=1))


def test_explain_tries_ranks_and_what_follows_a_join(sales, capsys):
    def explained(job):
        job.explain(sales(rows=99), workers=1)
        return capsys.readouterr().out

    def called(name, amount):
        yield name, amount + len(os.listdir())

    job = Job().map(units)
    assert "a sample of 99 pairs" in explained(job.sort(by=lambda name, n: -n))
    assert f"is not compiled: {__file__}:" in explained(job.top(3, by=lambda name, n: {n}))
    joined = job.join({f"k{n}": n for n in range(300)}).map(lambda name, two: [(name, sum(two))])
    assert explained(joined).count("which did all of a sample of 99 records") == 2
    later = job.map(called).map(lambda name, n: [(name, -n)])
    assert "is not compiled: it gets its pairs one by one from step 2" in explained(later)


def steps_to_one(path, line):
    n, steps = int(line), 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    yield line, 100 // steps


@pytest.mark.parametrize("bad", ["x", "1"])
def test_an_endless_loop_on_a_record_after_one_that_raises(bad, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("daskmr.columnar.compiler.patience.PATIENCE_SECONDS", 0.1)
    (path := tmp_path / "n.txt").write_text("6\n" * 300 + f"{bad}\n0\n")
    Job().map(steps_to_one).explain(str(path))
    assert "a call that takes very long" in capsys.readouterr().out
    with pytest.raises(JobError, match=r"n\.txt:301"):
        Job().map(steps_to_one).run(str(path), workers=1)


def test_explain_sets_a_task_up_only_if_that_leaves_no_trace(sales, capsys, tmp_path):
    source, log, seen = sales(rows=99), str(tmp_path / "log"), []

    class Reads(MRJob):
        def mapper_init(self):
            seen.append("started")
            with open(os.path.normpath(source)) as file:
                self.first = file.readline()

        def mapper(self, _, line):
            yield self.first, line.replace("k", "")

    class Writes(Reads):
        def mapper_init(self):
            self.first = open(log, "w").close()

    class Makes(Reads):
        def mapper(self, _, line):
            yield line, os.mkdir(log)

    class Aliases(Reads):
        def mapper(self, _, line):
            system = os
            yield line, system.mkdir(log)

    harmful = (Writes, "uses `open`"), (Makes, "uses `os`"), (Aliases, "uses `os`")
    for job, verdict in (Reads, "all of a sample"), *harmful:
        job([source, "-r", "inline"]).make_runner().explain()
        assert verdict in capsys.readouterr().out
        assert not seen and not os.path.exists(log)
