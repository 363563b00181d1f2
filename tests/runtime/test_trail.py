"""Calls that end their process, or that only its end can stop."""

import ctypes
import itertools
import os
import signal
import subprocess
import sys
import threading
from collections import deque

import pytest

from daskmr import DaskmrError, Job, JobError, count
from daskmr.engine.local import supervising
from daskmr.plan.stages import Choices, stages_for
from daskmr.runtime.watching.trail import Suspect, Trail
from tests.waiting import have_ended


def keep_the_lock():
    """Stay for ever in compiled code that heeds no signal, and lets no other thread in."""
    if os.name == "posix":  # This takes no processor time.
        deque(map(ctypes.PyDLL(None).sleep, itertools.repeat(1000)), maxlen=0)
    deque(itertools.repeat(None), maxlen=0)


def test_a_record_that_crashes_is_set_aside_and_the_rest_is_exact(tmp_path):
    (path := tmp_path / "in.txt").write_text("a b\nc poison\nd\nc poison\n")

    def words(path, line):
        for word in line.split():
            yield word, 1

    def fragile(word, one):
        count("words")
        yield word, one
        if word == "poison":
            os.kill(os.getpid(), signal.SIGTERM)

    result = Job().map(words).map(fragile).run(path, workers=2, partitions=1, skip_errors=2)
    assert [word for word, _ in result] == list("abcdc") and result.counters == {"words": 5}
    assert [bad.place for bad in result.rejected] == [f"{path}:2", f"{path}:4"]
    assert result.rejected[0].error.startswith("WorkerCrash: the call ended its process 2 times")


def test_of_the_calls_in_flight_only_the_one_that_crashes_is_blamed():
    def fragile(index, n):
        if n == 5:
            os._exit(3)
        threading.Event().wait(0.01)
        yield n, n

    job = Job().map(fragile, concurrency=4, timeout=60)
    with pytest.raises(JobError, match=r"record 5: WorkerCrash.*exit code 3") as caught:
        job.run(range(9), workers=2, partitions=1)
    with pytest.raises(DaskmrError, match="would do the same to this one"):
        caught.value.replay()


@pytest.mark.parametrize(
    ("where", "concurrency"), [("pool", 1), ("cluster", 3)], indirect=["where"]
)
def test_a_time_out_stops_compiled_code_that_keeps_the_lock(where, concurrency, monkeypatch):
    monkeypatch.setattr(supervising, "GRACE_SECONDS", 0.2)

    def stuck(index, n):
        count("calls")
        if n == 2:
            keep_the_lock()
        yield n, n

    client = where.get("client")
    workers = client and client.run(os.getpid)
    job = Job().map(stuck, timeout=0.3, concurrency=concurrency)
    result = job.run(range(5), partitions=1, skip_errors=1, **where)
    assert [n for n, _ in result] == [0, 1, 3, 4] and result.counters == {"calls": 4}
    [bad] = result.rejected
    assert (bad.place, bad.error.split(":")[0]) == ("record 2", "TimeoutError")
    assert workers == (client and client.run(os.getpid))


def test_a_process_in_which_a_call_was_left_behind_is_ended(tmp_path):
    def wait_once(index, n):
        if not (tmp_path / "pid").exists():
            (tmp_path / "pid").write_text(str(os.getpid()))
            threading.Event().wait()
        yield n, n

    job = Job().map(wait_once, timeout=0.3, retries=5, concurrency=2)
    assert list(job.run([1], workers=2)) == [(1, 1)]
    assert have_ended([(tmp_path / "pid").read_text()])


def test_a_plain_job_imports_none_of_this():
    program = """if True:
        import sys, daskmr
        def imported(*_):
            words = "tries", "trail", "supervising", "policies", "per_worker", "tenacity"
            return [(name, 1) for name in sys.modules if name.rpartition(".")[2] in words]
        print(list(daskmr.Job().map(imported).run([1], workers=2)) + imported())
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_call_is_blamed_only_if_it_was_alone_and_chance_is_ruled_out():
    def is_blamed(deaths, was_alone, cause, retries=0):
        return bool(Trail("", True, {7: Suspect(deaths, was_alone, cause)}).verdict(7, retries))

    assert not is_blamed(1, True, "signal SIGKILL") and is_blamed(2, True, "signal SIGKILL")
    assert not is_blamed(3, False, "signal SIGKILL")
    assert is_blamed(1, True, None) and not is_blamed(2, True, None, retries=2)


def test_each_kind_of_callback_leaves_a_mark_only_while_it_runs(tmp_path):
    trail, seen = Trail(str(tmp_path / "trail"), True), []

    def one(key, value):
        seen.append(trail.marks())
        yield key, value
        seen.append(trail.marks())

    def every(pairs):
        for pair in pairs:
            yield from one(*pair)

    job = Job().map(one).map_partitions(every).combine(one).reduce(one)
    stages = map(trail.following, stages_for(job.steps, Choices(True, {})))
    steps = [each.step for stage in stages for each in stage.operators if "Call" in repr(each)[:4]]
    for step in steps:
        for _ in step.fn(iter([("k", 1)])) if step.role == "map_partitions" else step.fn("k", 1):
            assert not trail.marks()
    assert seen == [[-trail.mark(step, "k", 1)] for step in steps for _ in "ab"]
    assert len(steps) == 4 and not trail.marks()
