import gzip
import io
import os
import random
import re
import subprocess
import sys

import pytest

from daskmr import Job, JobError, read_csv, read_parquet, read_text
from daskmr.core.context import current
from daskmr.monitor import bars
from tests.waiting import until


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture
def run(monkeypatch):
    """Runs a job with stderr on a terminal, which shows bars at once, and returns what it got."""

    def run(job, source, stream=None, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream := stream or Terminal())
            patch.setattr(bars, "DELAY_SECONDS", 0)
            job.run(source, **options)
        return stream.getvalue()

    return run


def test_a_bar_moves_while_its_only_task_runs(run, where, tmp_path, frequent_updates):
    half_way = r"\r1/1 map slow +[3-6]\d%\|.*\| 00:\d\d<0\d:\d\d, +[\d.]+ records/s"
    seen = tmp_path / "seen"

    class Watched(Terminal):
        def flush(self):
            if re.search(half_way, self.getvalue()):
                seen.touch()

    def slow(index, value):
        until(lambda: index != 12 or seen.exists())
        yield index, value

    shown = run(Job().map(slow), range(25), Watched(), partitions=1, **where)
    assert re.search(half_way, shown)
    assert re.search(r"\r1/1 map slow +100%\|█+\|[^\r]*\n$", shown)
    shares = [int(share) for share in re.findall(r"(\d+)%", shown)]
    assert shares == sorted(shares)


def test_each_stage_leaves_one_line_of_plain_text(run):
    def mapper(key, value):
        yield key, value

    def reducer(key, values):
        yield key, len(values)

    reducer.__name__ = "\x1b[2J\n."
    lines = run(Job().map(mapper).reduce(reducer), [0], workers=1).split("\n")
    first, second, rest = (line.rpartition("\r")[2] for line in lines)
    assert first.startswith("1/2 map mapper") and second.startswith(r"2/2 reduce \x1b[2J\n")
    assert len(first) == len(second) < 80 and not rest


def test_a_failure_starts_on_a_line_of_its_own(run):
    def fails(key, value):
        until(lambda: sys.stderr.getvalue())
        raise ValueError

    with pytest.raises(JobError):
        run(Job().map(fails), [0], stream := Terminal(), workers=1)
    assert stream.getvalue().endswith("\n") and "100%" not in stream.getvalue()


def test_the_option_overrules_the_terminal(run):
    assert run(Job(), [0], workers=1, progress=False) == ""
    assert run(Job(), [0], io.StringIO(), workers=1) == ""
    assert "100%|###" in run(Job(), [0], io.StringIO(), workers=1, progress=True)


def gauged(key, value):
    yield key, current().progress.done(current().metrics.records_in)


@pytest.mark.parametrize("kind", ["txt", "txt.gz", "csv", "parquet", "groups"])
def test_a_task_knows_how_far_it_has_come(tmp_path, kind):
    generator = random.Random(0)
    lines = ["x" + generator.randbytes(100).hex() for _ in range(16_000)]
    path, job = tmp_path / f"data.{kind}", Job().map(gauged)
    if kind == "groups":
        source, job = lines, Job().reduce(gauged)
    elif kind == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table({"x": lines}), path, row_group_size=500)
        source = read_parquet(path)
    else:
        data = "\n".join(lines).encode()
        path.write_bytes(gzip.compress(data, 1) if kind == "txt.gz" else data)
        source = (read_csv if kind == "csv" else read_text)(path)
    tasks = 1 if kind == "txt.gz" else 2
    result = job.run(source, workers=1, partitions=tasks, compile=False)
    shares = [share for _, share in result][-result.figures.stages[-1].tasks[-1].records_out :]
    assert max(abs(share - n / len(shares)) for n, share in enumerate(shares)) < 0.1


def on_a_terminal(code, typed=b""):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    try:
        done = subprocess.run(
            [sys.executable, "-c", code], input=typed, stdout=subprocess.PIPE, stderr=theirs
        )
        os.write(theirs, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(ours, 65536)
    finally:
        os.close(ours)
        os.close(theirs)
    assert done.returncode == 0, shown
    return done.stdout.decode(), shown.decode().removesuffix("end")


def test_a_terminal_gets_a_bar_only_after_a_second_and_nothing_is_loaded_before():
    printed, shown = on_a_terminal(
        "import sys, types, daskmr\n"
        "from daskmr.monitor import bars\n"
        "def run_for(seconds, job, started=bars.Bars.stage_started):\n"
        "    def set_clock(self, job, stage):\n"
        "        bars.time = types.SimpleNamespace(time=lambda: job.started + seconds)\n"
        "        started(self, job, stage)\n"
        "    bars.Bars.stage_started = set_clock\n"
        "    job.run([0], workers=1)\n"
        "run_for(0.99, daskmr.Job())\n"
        "print({'tqdm', 'daskmr.monitor.figures', 'daskmr.monitor.pages'} & set(sys.modules))\n"
        "def naps(key, value): pass\n"
        "run_for(1.01, daskmr.Job().map(naps))\n"
    )
    assert printed == "set()\n"
    assert shown.startswith("\r1/1 map naps") and "100%" in shown


def test_a_bar_waits_while_a_debugger_has_the_terminal(run, monkeypatch):
    import bdb

    ticks, written = [], []

    def counted(self, job, progressed=bars.Bars.job_progressed):
        ticks.append(progressed(self, job))

    def next_tick():
        before = len(ticks)
        until(lambda: len(ticks) > before)
        written.append(sys.stderr.getvalue())

    class Pausing(bdb.Bdb):
        def user_line(self, frame):
            next_tick()  # This one may have begun before the debugger did.
            next_tick()
            self.set_continue()

    def stops(key, value):
        before = sys.gettrace()
        Pausing().set_trace()
        sys.settrace(before)

    monkeypatch.setattr(bars.Bars, "job_progressed", counted)
    assert "100%" in run(Job().map(stops), [0], workers=1)
    assert written[0] == written[1]
