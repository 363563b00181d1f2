"""Stuck records and profiles. Each slow call lasts until the terminal has named it."""

import asyncio
import gc
import importlib.util
import re
import sys
import threading
import time

import pytest

from daskmr import Job, from_pairs
from daskmr.core.metrics import ProgressUpdate, TaskMetrics
from daskmr.monitor import slowness
from daskmr.monitor.bars import Bars
from daskmr.monitor.figures import figures_of
from daskmr.runtime.watching import profiling
from tests.monitor.stand_ins import metrics_of


@pytest.fixture
def held(tmp_path, monkeypatch, frequent_updates):
    """Give a function that waits until stderr has some text, and one that runs a job."""
    shown = tmp_path / "stderr"
    monkeypatch.setattr("daskmr.engine.observers.STUCK_SECONDS", 0.05)

    def wait(text):
        deadline = time.monotonic() + 30
        while text not in shown.read_text("utf-8") and time.monotonic() < deadline:
            time.sleep(0.01)

    def run(job, source, **options):
        with monkeypatch.context() as patch, shown.open("w", encoding="utf-8") as file:
            patch.setattr(sys, "stderr", file)
            result = job.run(source, progress=True, **options)
        return shown.read_text("utf-8"), result.report

    return wait, run


def test_the_terminal_and_the_report_name_a_stuck_record(held, where):
    wait, run = held

    def mapper(index, item):
        if item == "hangs":
            wait("on record 1")
        yield item, 1

    shown, report = run(Job().map(mapper), ["a", "hangs", "b"], partitions=1, **where)
    assert re.search(r"daskmr: task 0 of stage 1 has spent .* on record 1: 'hangs' \(at ", shown)
    [slowest] = report.to_dict()["slowest"]
    assert (slowest["place"], slowest["record"]) == ("record 1", "'hangs'")
    assert "on record 1: 'hangs'" in str(report) and report.to_dict()["stuck"] == []
    lines = report.to_dict()["profile"]["lines"]
    assert ("wait", __file__) in {(line["function"], line["file"]) for line in lines}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("role", ["reducer", "second mapper", "concurrent", "async", "retried"])
def test_any_callback_is_named_by_its_own_arguments(held, monkeypatch, role, is_large):
    wait, run = held
    monkeypatch.setattr("daskmr.engine.execution.is_large", lambda *arguments: is_large)

    def doubled(key, value):
        yield key, 2 * value

    def waits(key, value):
        if key == "b":
            wait(named)
        yield key, 0

    async def awaits(key, value):
        if value == 2:
            await asyncio.to_thread(wait, named)
        yield key, 0

    job, named = {
        "reducer": (Job().reduce(waits), "on the key 'b': 2 values"),
        "second mapper": (Job().map(doubled).map(waits), "on record 1: 4"),
        "concurrent": (Job().map(waits, concurrency=2), "on record 1: 2 (at test_slowness.py"),
        "async": (Job().map(awaits), "on record 1: 2 (at test_slowness.py"),
        "retried": (Job().map(waits, retries=1).map(doubled), "on record 1: 2"),
    }[role]
    shown, _ = run(job, from_pairs([("a", 1), ("b", 2), ("b", 3), ("c", 4)]), workers=1)
    assert named in shown


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_a_runaway_regular_expression_is_named(monkeypatch):
    import signal

    class Named(Exception):
        pass

    class Terminal:
        def write(self, text):
            if "has spent" in text and entered and not shown:
                shown.append(text)
                signal.raise_signal(signal.SIGUSR1)

        def flush(self):
            pass

    def interrupt(number, frame):
        raise Named

    def mapper(index, text):
        with pytest.raises(Named):
            entered.append(text)
            re.match("(a+)+$", text)

    shown, entered, before = [], [], signal.signal(signal.SIGUSR1, interrupt)
    monkeypatch.setattr("daskmr.engine.observers.STUCK_SECONDS", 0)
    monkeypatch.setattr("daskmr.runtime.watching.heartbeat._STARVED_SECONDS", 0.02)
    monkeypatch.setattr(sys, "stderr", Terminal())
    try:
        Job().map(mapper).run(["a" * 60 + "!"], workers=1, progress=True)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert "on record 0: 'aaaa" in shown[0]
    assert signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL
    assert sys.getswitchinterval() == pytest.approx(0.005)


def test_a_callback_that_saves_and_restores_the_switch_interval_keeps_it(monkeypatch):
    def mapper(index, item):
        while (saved := sys.getswitchinterval()) == usual:
            time.sleep(0.001)
        sys.setswitchinterval(1)
        time.sleep(0.02)
        sys.setswitchinterval(saved + 1e-7)

    monkeypatch.setattr("daskmr.runtime.watching.heartbeat._watched", set())
    usual = sys.getswitchinterval()
    Job().map(mapper).run([0], workers=1)
    assert sys.getswitchinterval() == usual


def test_a_task_runs_even_if_no_thread_can_watch_it(monkeypatch):
    def start(thread, start=threading.Thread.start):
        if thread.name == "daskmr heartbeat":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    assert list(Job().run([7], workers=1)) == [(0, 7)]


def test_a_look_at_a_thread_never_collects_garbage_nor_leaves_the_collector_off(monkeypatch):
    monkeypatch.setattr(sys, "_current_frames", lambda: {1: gc.isenabled()})
    assert profiling.frame_of(1) == (sys.version_info >= (3, 12)) and gc.isenabled()


def test_a_silent_task_is_named_until_it_ends():
    job = metrics_of("held", is_over=False)
    update = ProgressUpdate(1, 1, 0.5, 3, 3, 3, 0, "w", 1, False, [], {}, None, silent=12)
    job.stages[0].updates[1] = update
    [task] = figures_of(job)["stuck"]
    assert "task 1 of stage 1 has been silent for 12.0 s" in slowness.described(task, "")
    job.stages[0].tasks.append(TaskMetrics(1))
    assert figures_of(job)["stuck"] == []


def test_a_profile_has_the_users_time_against_ours_and_their_hottest_lines():
    result = Job().run([0], workers=1)
    here = __file__, sys._getframe().f_lineno, "hot"
    [task] = result.figures.tasks()
    task.profile = {here: 2, (*here[:2], "<genexpr>"): 1, "daskmr's own work": 1}
    rows = [" ".join(line.split()) for line in str(result.report).splitlines()]
    assert "your functions 3.00 s 75%" in rows and "daskmr's own work 1.00 s 25%" in rows
    assert any(re.fullmatch(r"test_slowness.py:\d+ in hot: here = .* 75%", row) for row in rows)
    assert "nothing is compiled if the input is under 2 MiB" in " ".join(rows)


def test_a_profile_knows_the_modules_that_it_looks_for():
    for module in *profiling._ON_BEHALF, profiling._WAITS_FOR_PROGRAMS:
        assert importlib.util.find_spec(module)


def test_a_bar_takes_no_pace_from_resumed_tasks():
    job = metrics_of("resumed", is_over=False)
    job.stages[0].started -= 10
    job.stages[0].tasks[0].resumed = True
    assert re.search(r" 50%.*<\?, +0.00 records/s", Bars()._line(job, job.stages[0], 0))
    assert figures_of(job)["stages"][0]["tasks_resumed"] == 1


def test_the_report_says_what_kept_a_step_from_compiling(tmp_path, monkeypatch):
    def mapper(path, line):
        with open(path):
            yield line, 1

    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 1)
    (path := tmp_path / "lines.txt").write_text("a\nb\n")
    report = Job().map(mapper).run(path, workers=1).report
    [reason] = report.to_dict()["not_compiled"]
    assert reason.startswith("step 1 (map mapper) is not compiled: ") and "open" in reason
    assert "Not compiled" in str(report) and "Not compiled" in report._repr_html_()


@pytest.mark.parametrize("is_large", [False, True])
def test_a_hot_key_is_estimated_before_its_task_has_started(monkeypatch, is_large):
    monkeypatch.setattr("daskmr.engine.execution.is_large", lambda *arguments: is_large)
    job = Job().map(lambda _, n: [("hot" if n % 5 else str(n % 999), 1)]).reduce(lambda *_: None)
    job = job.run(range(30_000), workers=1, partitions=4).figures
    stage = job.stages[1]
    stage.finished, stage.tasks = 0, [min(stage.tasks, key=lambda task: task.records_in)]
    [hot] = slowness.heavy_keys(job, stage)
    assert (hot["key"], hot["exact"]) == ("'hot'", False)
    assert hot["share"] == pytest.approx(0.8, abs=0.15)
