"""Retries, time-outs that a task keeps for itself, and calls that overlap."""

import asyncio
import logging
import os
import random
import re
import signal
import threading
import time
import traceback
from collections import Counter
from functools import partial

import pytest

from daskmr import CheckError, Job, JobError, MapReduceTask, PlanError, agg, count, emit, process
from daskmr.engine.local import supervising
from daskmr.plan.policies import CallPolicy, overridden
from daskmr.runtime.tries import trying
from daskmr.serialize.side_files import side_file
from tests.waiting import until

KINDS = ["in turn", "threads", "async"]
MISSING = object()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(trying, "FIRST_WAIT", 0.001)


def mapping(kind, fn, job=None, **options):
    """Add the generator function ``fn`` to a job, to be called in one of the three ways."""

    async def awaiting(key, value):
        for pair in fn(key, value):
            await asyncio.sleep(0)
            yield pair

    awaiting.__name__ = fn.__name__
    options = {"concurrency": 1 if kind == "in turn" else 4, **options}
    return (job or Job()).map(awaiting if kind == "async" else fn, **options)


def first_time(folder, name):
    try:
        (folder / str(name)).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_try_leaves_no_pair_no_count_and_no_change_to_its_record(kind, where, tmp_path):
    def flaky(index, record):
        count("calls")
        yield record.pop("n"), MISSING
        if index % 10 == 0 and first_time(tmp_path, index):
            raise ConnectionError

    result = mapping(kind, flaky, retries=1).run([{"n": n} for n in range(20)], **where)
    assert list(result) == [(n, MISSING) for n in range(20)]
    assert result.counters == {"calls": 20}
    assert sum(task.tallies[trying.RETRIED] for task in result.figures.tasks()) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_that_keeps_failing_is_named_or_set_aside(kind, tmp_path):
    (path := tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(60)))
    tries = Counter()

    def inverse(_, line):
        tries[line] += 1
        yield line, 1 // (int(line) % 25 - 7)

    job = mapping(kind, inverse, retries=2)
    with pytest.raises(JobError, match=r"in.txt:8: ZeroDivision.*last of 3 tries") as caught:
        job.run(path, workers=1, memory="64kB")
    assert tries["7"] == 3 and caught.value.record == "7"
    with pytest.raises(ZeroDivisionError):
        caught.value.replay()
    result = job.run(path, workers=1, skip_errors=3)
    assert [bad.place for bad in result.rejected] == [f"{path}:{n}" for n in (8, 33, 58)]
    assert len(result) == 57


def test_waits_grow_are_random_and_leave_the_shared_generator_alone(monkeypatch):
    waits, state = [], random.getstate()
    monkeypatch.setattr(trying, "FIRST_WAIT", 1)
    ours, sleep = threading.get_ident(), time.sleep  # Other threads must still sleep.
    monkeypatch.setattr(
        time, "sleep", lambda wait: (waits.append if threading.get_ident() == ours else sleep)(wait)
    )
    Job().map(lambda _, n: [(n, 1 / n)], retries=7).run([1] + [0] * 40, workers=1, skip_errors=40)
    for retry, longest in enumerate([1, 2, 4, 8, 16, 30, 30]):
        assert longest / 2 < max(waits[retry::7]) <= longest and len(set(waits[retry::7])) == 40
    assert random.getstate() == state


@pytest.mark.parametrize("kind", KINDS)
def test_a_mistake_in_the_job_is_not_tried_again(kind):
    calls = []

    def unpaired(key, value):
        calls.append(value)
        yield value

    with pytest.raises(JobError, match=r"must give .key, value. pairs"):
        mapping(kind, unpaired, retries=3).run([1], workers=1, skip_errors=1)
    assert calls == [1]


def test_threads_overlap_up_to_the_limit_and_keep_the_order():
    together, inside, most = threading.Barrier(5), set(), []

    def meet(index, n):
        inside.add(n)
        together.wait(60)
        most.append(len(inside))
        inside.remove(n)
        yield n, n

    assert list(Job().map(meet, concurrency=5).run(range(40), workers=1)) == [
        (n, n) for n in range(40)
    ]
    assert max(most) == 5


def test_later_records_go_on_while_the_first_hangs_but_only_within_the_budget():
    def job_until(last):
        started, reached = [], asyncio.Event()

        async def call(index, text):
            started.append(index)
            if index == last:
                reached.set()
            if index == 0:
                await reached.wait()
            return [(index, text)]

        return Job().map(call, timeout=0.3 if last == 399 else 60), started

    job, _ = job_until(300)
    records = ["x" * 1000] * 400
    assert [key for key, _ in job.run(records, workers=1)] == list(range(400))
    job, started = job_until(399)
    with pytest.raises(JobError, match="record 0: TimeoutError"):
        job.run(records, workers=1, memory="4MB")
    assert len(started) < 300


def test_the_first_failure_in_input_order_is_the_one_that_is_raised():
    second_failed = threading.Event()

    def fail(index, n):
        if index == 0:
            second_failed.wait(60)
        second_failed.set()
        raise ValueError(index)

    with pytest.raises(JobError, match="record 0: ValueError: 0"):
        Job().map(fail, concurrency=2).run(range(9), workers=1)


@pytest.mark.parametrize("second", KINDS)
@pytest.mark.parametrize("first", KINDS)
def test_a_later_step_names_the_record_that_its_pair_came_from(first, second):
    def twice(index, n):
        shared = [n]
        yield index, shared
        shared[0] = -n
        yield index, shared

    def picky(index, held):
        yield index, 1 / (held[0] + 17)

    job = mapping(second, picky, mapping(first, twice, retries=1), retries=1)
    with pytest.raises(JobError, match=r"step 2 .* at record 17: ZeroDivision") as caught:
        job.run(range(90), workers=1)
    assert caught.value.record == [-17]


@pytest.mark.parametrize("kind", KINDS)
def test_the_pairs_of_one_call_may_outgrow_the_budget(kind):
    def many(index, n):
        for i in range(n):
            yield i % 2, "x" * 100

    result = mapping(kind, many, retries=1).fold(agg.count).run([900], workers=1, memory="64kB")
    assert result.to_dict() == {0: 450, 1: 450}
    assert any(task.tallies["spills of one record's pairs"] for task in result.figures.tasks())


@pytest.mark.parametrize("kind", ["threads", "async"])
def test_overlapping_calls_share_one_copy_of_a_side_file(kind, tmp_path):
    (path := tmp_path / "table").write_text("x" * 10**6)
    file = side_file(path)

    def read(index, n):
        yield os.fspath(file), os.path.getsize(file)

    [(copy, size)] = set(mapping(kind, read).run(range(12), workers=2, partitions=1))
    assert size == 10**6 and not os.path.exists(copy)


def test_every_way_to_be_async_is_taken():
    async def fetch(scale, key, n):
        await asyncio.sleep(0)
        count("calls")
        return [(key, scale * n)] if n else None

    class Fetcher:
        async def __call__(self, key, n):
            return await fetch(2, key, n)

    jobs = [Job().map(partial(fetch, 2)), Job().map(Fetcher())]
    jobs += [Job().map(lambda k, n: fetch(2, k, n), retries=1, concurrency=c) for c in (1, 3)]

    async def in_a_notebook():
        return [job.run([0, 1, 2], workers=1) for job in jobs]

    for result in asyncio.run(in_a_notebook()):
        assert (list(result), result.counters) == ([(1, 2), (2, 4)], {"calls": 3})
    with pytest.raises(PlanError, match="only a mapper may be"):
        Job().reduce(Fetcher())


@pytest.mark.parametrize("kind", ["threads", "async"])
def test_an_exit_or_a_cancellation_in_a_call_is_a_failure(kind):
    def leave(key, error):
        raise error
        yield

    with pytest.raises(JobError, match="SystemExit: 3"):
        mapping(kind, leave).run([SystemExit(3)], workers=1)
    if kind == "async":
        with pytest.raises(JobError, match="was cancelled"):
            mapping(kind, leave).run([asyncio.CancelledError()], workers=1)


def spin(key, n):
    while n == 1:
        try:  # noqa: SIM105
            time.sleep(0.001)
        except Exception:
            pass
    yield key, n


async def hang(key, n):
    if n == 1:
        await asyncio.Event().wait()
    yield key, n


@pytest.mark.parametrize("fn", [spin, hang])
def test_a_call_that_is_overdue_is_stopped_and_shown(fn):
    job = Job().map(fn, timeout=0.2)
    with pytest.raises(JobError, match=r"record 0: TimeoutError: .* more than 0.2 s") as caught:
        job.run([1], workers=1)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[0].name == fn.__name__
    until(lambda: all(each.name != "daskmr call" for each in threading.enumerate()))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_runaway_regular_expression_is_stopped_without_a_new_process(tmp_path, monkeypatch):
    def match(index, text):
        count("calls")
        (tmp_path / f"pid {os.getpid()}").touch()
        if first_time(tmp_path, index):
            re.match("(a+)+$", text)
        yield index, len(list(tmp_path.glob("pid *"))) == 1

    monkeypatch.setattr(supervising, "GRACE_SECONDS", 30)
    job = Job().map(match, timeout=0.2, retries=9)
    result = job.run(["a", "a" * 60 + "b"], workers=2, partitions=1)
    assert list(result) == [(0, True), (1, True)] and result.counters == {"calls": 2}

    before = signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        with pytest.raises(JobError, match="record 0: TimeoutError"):
            Job().map(lambda _, text: re.match("(a+)+$", text), timeout=0.05).run(
                ["a" * 60 + "b"], workers=1
            )
        assert signal.getsignal(signal.SIGALRM) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    ("kind", "where"), [("threads", "pool"), ("async", "cluster")], indirect=["where"]
)
def test_log_records_of_overlapping_calls_reach_the_script(kind, where, caplog):
    def chatty(index, n):
        logging.getLogger("service").warning("call %d", n)
        yield from ()

    mapping(kind, chatty, timeout=60).run(range(3), **where)
    assert sorted(caplog.messages) == ["call 0", "call 1", "call 2"]


def test_trace_shows_only_the_try_that_counts(tmp_path, capsys):
    def flaky(index, n):
        yield n, (tmp_path / "7").exists()
        assert not first_time(tmp_path, n)

    mapping("async", flaky, retries=1).run([7], trace=True)
    assert capsys.readouterr().out == "flaky: (0, 7) -> (7, True)\n"


def test_explain_check_and_to_bag(capsys):
    job = Job().map(hang, retries=2, timeout=30)
    job.explain([0])
    policy = "is async; has up to 16 calls in flight in each task; tries each record up to 3 times"
    assert f"step 1 (map hang) {policy}; stops a call after 30 s" in capsys.readouterr().out
    assert "passed on 2 pairs" in job.check([0, 2])
    assert job.to_bag([0, 2], partitions=1).compute(scheduler="sync") == [(0, 0), (1, 2)]

    async def chancy(key, n):
        yield key, os.urandom(8)

    with pytest.raises(CheckError, match="nondeterministic"):
        Job().map(chancy).check([0])


def test_a_large_job_is_not_compiled_past_its_options(tmp_path, monkeypatch):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)
    (path := tmp_path / "in.txt").write_text("4\n5\n0\n")

    def number(path, line):
        yield line, int(line)

    def inverse(line, n):
        yield line, 20 // n

    for kind in "in turn", "threads":
        job = mapping(kind, inverse, Job().map(number), retries=1).fold(agg.sum)
        result = job.run(path, workers=1, skip_errors=1)
        assert result.to_dict() == {"4": 5, "5": 4}
        [bad] = result.rejected
        assert bad.place == f"{path}:3" and bad.error.endswith("(on the last of 2 tries)")


@pytest.mark.parametrize(
    "options",
    [
        *({"retries": value} for value in (-1, 1.5, True, None)),
        *({"timeout": value} for value in (0, -1, "5s", float("nan"), float("inf"))),
        *({"concurrency": value} for value in (0, 2.0, 10_001)),
        {"retry": 1},
    ],
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(PlanError, match=next(iter(options))):
        Job().map(spin, **options)


def test_the_front_ends_take_the_options_and_async_mappers(tmp_path):
    task = MapReduceTask(verbose=False, workers=1)

    @task.map(retries=1)
    async def doubled(index, n):
        assert not first_time(tmp_path, f"task {n}")
        yield index, 2 * n

    assert task([1, 2]) == [(0, 2), (1, 4)]
    with pytest.raises(PlanError, match="reduce has no option 'retries'"):
        task.reduce(spin, retries=1)

    with process(workers=1) as pipeline:
        pipeline.seed([1, 2])

        @pipeline.map(retries=1)
        async def emitted(n):
            emit(n, "before")
            await asyncio.sleep(0)
            assert not first_time(tmp_path, n)
            emit(n, "after")

        pipeline.map(lambda pair: emit(*pair), concurrency=2)
    assert list(pipeline.result) == [(1, "before"), (1, "after"), (2, "before"), (2, "after")]


def test_flags_give_every_mapper_an_option_in_place_of_its_own():
    steps = Job().map(hang, retries=2, timeout=9).map(spin).reduce(spin).steps
    first, second, last = (overridden(step, {"timeout": 1}) for step in steps)
    assert (first.policy, second.policy) == (CallPolicy(2, 1, None, True), CallPolicy(timeout=1))
    assert last is steps[2]
