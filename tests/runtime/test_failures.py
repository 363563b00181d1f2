import math
import pickle
import sys
import threading
import traceback

import pytest

import daskmr
from daskmr import Fold, Job, JobError, PlanError, agg, from_pairs


def parse(path, line):
    yield line, 1 / int(line)


def passing(key, value):
    yield key, value


def total(key, values):
    yield key, sum(values)


@pytest.fixture
def numbers(tmp_path):
    path = tmp_path / "numbers.txt"
    path.write_text("1\n" * 700 + "0\n" + "2\n" * 300)
    return path


@pytest.mark.parametrize(
    ("job", "step"),
    [
        (Job().map(parse).fold(agg.sum), 1),
        (Job().map(parse).map(passing), 1),
        (Job().map(passing).map(parse).sort(), 2),
        (Job().map(parse).map_partitions(list), 1),
    ],
    ids=repr,
)
def test_a_failing_record_is_located(job, step, numbers, where):
    with pytest.raises(JobError) as caught:
        job.run(numbers, partitions=3, **where)
    error = caught.value
    assert f"step {step} (map 'parse') failed at {numbers}:701: ZeroDivisionError" in str(error)
    assert (error.key, error.record) == (str(numbers), "0")
    assert type(error.__cause__) is ZeroDivisionError
    [frame] = traceback.extract_tb(error.__cause__.__traceback__)
    assert (frame.filename, frame.line) == (__file__, "yield line, 1 / int(line)")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_failing_group_is_named_by_its_key(where):
    with pytest.raises(
        JobError, match=r"step 1 \(reduce 'total'\).*\n  key: 'b'\n  values: \['x'\]"
    ):
        Job().reduce(total).run({"a": 1, "b": "x"}, **where)


def stops(index, number):
    return [(number, next(iter(range(2 - number if number < 3 else 1))))]


def stops_in_a_generator(index, number):
    yield number, stops(index, number)


@pytest.mark.parametrize("mapper", [stops, stops_in_a_generator])
def test_stop_iteration_is_an_error_not_the_end(mapper, where):
    with pytest.raises(JobError, match="at record 2: StopIteration") as caught:
        Job().map(mapper).fold(agg.count).run(range(6), **where)
    assert type(caught.value.__cause__) is StopIteration


def stop(*arguments):
    raise StopIteration


@pytest.mark.parametrize(
    "job",
    [
        Job().map_partitions(stop),
        Job().combine(stop).reduce(total),
        Job().reduce(stop),
        Job().reduce(total, sort_values=stop),
        Job().fold(Fold(int, stop, max)),
        Job().sort(by=stop),
        Job().top(1, by=stop),
    ],
    ids=repr,
)
def test_stop_iteration_in_any_callback_is_an_error(job):
    with pytest.raises(JobError, match=r"step 1 .*StopIteration"):
        job.run([1, 2], workers=1)


def yields_text(key, value):
    yield "ab"


def yields_either(key, value):
    yield "ab" if key == 0 else (key, value)


@pytest.mark.parametrize(
    ("mapper", "message"),
    [
        (lambda key, value: ("ab", "cd"), r"the tuple \('ab', 'cd'\); try: yield key, value"),
        (lambda key, value: ((1, 2), (3, 4)), "or return a list of pairs"),
        (yields_text, "the str 'ab'"),
        (yields_either, "the str 'ab'"),
        (lambda key, value: [(1, 2, 3)], r"the tuple \(1, 2, 3\)"),
        (lambda key, value: {"ab": 1}, r"return its \.items\(\)"),
        (lambda key, value: 0, "the int 0"),
    ],
)
def test_a_callback_must_give_pairs(mapper, message):
    with pytest.raises(JobError, match=f"at record 0: it must give .* pairs.*{message}"):
        Job().map(mapper).fold(agg.count).run(["x"], workers=1)


@pytest.mark.parametrize("job", [Job().sort(by="value"), Job().top(1)], ids=repr)
@pytest.mark.parametrize("partitions", [1, 2])
def test_what_has_no_order_is_not_sorted(job, partitions):
    with pytest.raises(JobError, match=r"step 1 .* cannot be sorted together: .*'(int|str)'"):
        job.run([1, "a"], workers=1, partitions=partitions)
    for values in [3.0, math.nan, 1.0], [{1}, {2}]:
        with pytest.raises(JobError, match="neither equal nor in any order"):
            job.run(values, workers=1, partitions=partitions)


class Holder:
    def __init__(self):
        self.guard = threading.Lock()

    def mapper(self, key, value):
        yield key, value


def test_what_cannot_be_pickled_is_named_before_anything_runs(tmp_path, cluster):
    def first(key, value):
        (tmp_path / "ran").touch()

    for where in {"workers": 2}, {"client": cluster}:
        with pytest.raises(JobError, match=r"step 3 \(map 'mapper'\).* self\.guard is <unlocked"):
            Job().map(first).sort().map(Holder().mapper).run([1], **where)
    assert not (tmp_path / "ran").exists()


def test_a_value_that_cannot_be_pickled_is_named(where):
    with pytest.raises(JobError, match=r"step 1 .*<generator.* cannot be pickled"):
        Job().map(lambda key, value: [(key, (n for n in "ab"))]).run([1], **where)


class Picky(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code} {reason}")
        self.code = code


def test_the_users_own_exception_is_the_cause(where):
    def refuse(key, value):
        raise Picky(7, "no")

    with pytest.raises(JobError, match="Picky: 7 no") as caught:
        Job().map(refuse).run([1], **where)
    assert (type(caught.value.__cause__), caught.value.__cause__.code) == (Picky, 7)


def test_sys_exit_is_a_failure_like_any_other(where):
    with pytest.raises(JobError, match="at record 0: SystemExit: 3"):
        Job().map(lambda key, value: sys.exit(3)).run([1], **where)


def test_a_missing_file_is_named(tmp_path, where):
    with pytest.raises(FileNotFoundError, match=r"absent\.txt"):
        Job().run(tmp_path / "absent.txt", **where)


def half_done(index, text):
    daskmr.count("seen")
    yield "started", 1
    yield "sum", int(text)


def test_skipped_records_leave_no_trace(where):
    job = Job().map(half_done).fold(agg.sum)
    result = job.run(["1", "x", "2", "y"], skip_errors=2, partitions=2, **where)
    assert result.to_dict() == {"started": 2, "sum": 3}
    assert result.counters == {"seen": 2}
    assert [(bad.place, bad.record) for bad in result.rejected] == [
        ("record 1", "x"),
        ("record 3", "y"),
    ]
    assert result.rejected[0].error.startswith("ValueError: invalid literal")
    for partitions in 1, 2:
        with pytest.raises(JobError, match="one more bad record than skip_errors=1"):
            job.run(["1", "x", "2", "y"], skip_errors=1, partitions=partitions, **where)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Job([1, 2]), "the input goes to run"),
        (lambda: Job().map(lambda line: []), r"function of \(key, value\), got lambda\(line\)"),
        (lambda: Job().map("parse"), "got 'parse'"),
        (lambda: Job().reduce(agg.sum), "use fold"),
        (lambda: Job().fold(sum), "such as agg.sum"),
        (lambda: Job().combine(total).sort(), "must be followed by a reduce"),
        (lambda: Job().combine(total).run([1]), "must be followed by a reduce"),
        (lambda: Job().sort(by="count"), 'by="key"'),
        (lambda: Job().top(-1), "0 or more"),
        (lambda: Job().join({}, how="right"), 'how="inner"'),
        (lambda: Fold([], max, max), r"try: lambda: \[\]"),
        (lambda: Job().run(5), "a source is a path"),
        (lambda: Job().run([1], workers=0), "workers must be a whole number from 1"),
        (lambda: Job().run([1], worker=2), "no option 'worker'"),
        (lambda: Job().run([1], memory="lots"), "memory must be a size"),
        (lambda: Job().run([1], memory=500), "give a unit"),
        (lambda: Job().run([1], workers=2, client="tcp://127.0.0.1:1"), "either workers= or"),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(mistake, message):
    with pytest.raises(PlanError, match=message):
        mistake()


def test_from_pairs_wants_pairs():
    with pytest.raises(JobError, match=r"record 1: from_pairs takes .* got 'ab'"):
        Job().run(from_pairs([(1, 2), "ab"]), workers=1)


@pytest.mark.parametrize("memory", [None, "64kB"])
def test_sorting_values_fails_alike_in_memory_and_on_disk(memory):
    def rank(value):
        return next(iter(range(4999 - value)))

    pairs = [("k", n) for n in range(5000)]
    with pytest.raises(JobError, match="StopIteration"):
        Job().reduce(total, sort_values=rank).run(from_pairs(pairs), workers=1, memory=memory)
    job, source = Job().reduce(total, sort_values=True), from_pairs([("k", math.nan), *pairs])
    with pytest.raises(JobError, match="neither equal nor in any order"):
        job.run(source, workers=1, memory=memory)


def test_a_generator_that_failed_is_not_joined_with_again():
    job = Job().join(from_pairs((n, 1 / n) for n in (1, 0, 2)))
    with pytest.raises(ZeroDivisionError):
        job.run({1: 1}, workers=1)
    with pytest.raises(PlanError, match="partly used up"):
        job.run({1: 1}, workers=1)


def test_a_workers_traceback_marks_what_failed(where):
    def parse(index, text):
        yield 1 + int(text), index

    with pytest.raises(JobError) as caught:
        Job().map(parse).run(["x"], **where)
    [frame] = traceback.extract_tb(caught.value.__cause__.__traceback__)
    assert (frame.name, frame.line) == ("parse", "yield 1 + int(text), index")
    assert (frame.colno, frame.end_colno) == (18, 27)


def test_a_record_is_shown_in_its_own_order_whatever_it_holds():
    with pytest.raises(JobError, match=r"record: \{'b': 1, 'a': <an int of 20,001 bits>\}"):
        Job().map(lambda index, record: record["c"]).run([{"b": 1, "a": 2**20_000}], workers=1)


def test_calling_an_aggregate_says_how_to_use_it():
    with pytest.raises(PlanError, match=r"as it is: fold\(agg\.sum\)"):
        Job().fold(agg.sum())


def test_an_exception_that_cannot_give_its_message_still_names_its_record():
    class Mute(Exception):
        def __str__(self):
            return self.missing

    def mapper(key, value):
        if value == 1:
            raise Mute
        yield key, value

    with pytest.raises(JobError, match="at record 1: Mute") as caught:
        Job().map(mapper).run(range(3), workers=1)
    assert type(caught.value.__cause__) is Mute
    assert len(Job().map(mapper).run(range(3), workers=1, skip_errors=1)) == 2
