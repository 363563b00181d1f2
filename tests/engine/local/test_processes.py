"""Whole scripts, and what happens to the pool's processes."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

import daskmr
from daskmr import Job, JobError, agg
from daskmr.engine.local import pool
from tests.waiting import have_ended, meet, until


def start(folder, script, *arguments):
    (folder / "script.py").write_text(textwrap.dedent(script))
    (folder / "tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "script.py", *arguments],
        cwd=folder,
        env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(folder, script, *arguments):
    process = start(folder, script, *arguments)
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    return out


@pytest.mark.parametrize("place", ["pool", "cluster"])
def test_a_script_with_no_guard_its_own_classes_and_a_sibling(place, tmp_path, cluster):
    (tmp_path / "sibling.py").write_text("FACTOR = 1\ndef scaled(n):\n    return n * FACTOR\n")
    script = """
        import dataclasses, functools, sys
        import sibling
        from daskmr import agg
        from daskmr import Job

        OFFSET = 0

        @dataclasses.dataclass(frozen=True)
        class Parity:
            odd: bool
            def label(self):
                return self.odd + OFFSET

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        sibling.FACTOR = 10
        job = Job().map(lambda i, n: [(Parity(n % 2), sibling.scaled(fibonacci(n)))]).fold(agg.sum)
        sums = job.run(range(6), client=sys.argv[1] or None).to_dict()
        OFFSET = 100
        print(sums[Parity(0)], sums[Parity(1)], sorted(key.label() for key in sums))
        print([name for name in ("pandas", "pyarrow") if name in sys.modules])
    """
    address = cluster.scheduler.address if place == "cluster" else ""
    assert run(tmp_path, script, address) == "40 80 [100, 101]\n[]\n"
    assert not list((tmp_path / "tmp").glob("daskmr*"))


def test_importing_daskmr_loads_nothing_heavy(tmp_path):
    script = """
        import sys
        from daskmr import agg
        from daskmr import Job, read_text
        heavy = {"distributed", "pandas", "pyarrow", "numpy"}
        print(heavy & set(sys.modules))
        Job().fold(agg.count).run(read_text("script.py"))
        print(heavy & set(sys.modules))
    """
    assert run(tmp_path, script) == "set()\nset()\n"


def test_a_warm_pool_notices_what_has_changed(tmp_path, monkeypatch):
    def look(key, value):
        import changing

        yield changing.VALUE, (os.environ["DASKMR_TEST"], os.path.basename(os.getcwd()))

    for folder, value in ("a", "1"), ("a", "22"), ("b", "333"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "changing.py").write_text(f"VALUE = {value}")
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path / folder)
            patch.syspath_prepend(tmp_path / folder)
            patch.setenv("DASKMR_TEST", value)
            assert set(Job().map(look).run(range(4), workers=2)) == {(int(value), (value, folder))}


def test_each_task_gets_its_own_copy_of_what_a_callback_captures():
    seen, table = [], dict.fromkeys(range(50_000), 1)

    def counting(key, value):
        seen.append(value)
        yield value, table[value]

    assert list(Job().map(counting).run(range(6), workers=2, partitions=6)) == [
        (n, 1) for n in range(6)
    ]
    assert not seen


def test_a_few_slow_records_use_every_worker(tmp_path):
    def slow(key, value):
        yield meet(tmp_path, 2), 1

    assert list(Job().map(slow).fold(agg.sum).run(range(8), workers=2).to_dict().values()) == [4, 4]


def test_a_killed_worker_is_replaced_and_only_its_work_is_redone(tmp_path):
    def fragile(key, value):
        daskmr.count("seen")
        with open(tmp_path / "calls", "a") as log:
            log.write(str(value))
        if value == 4 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            psutil.Process().kill()
        yield value % 2, value

    job = Job().map(fragile).reduce(lambda key, values: [(key, values)])
    result = job.run(range(6), workers=2, partitions=3)
    assert result.to_dict() == {0: [0, 2, 4], 1: [1, 3, 5]}
    assert result.counters == {"seen": 6}
    assert sorted((tmp_path / "calls").read_text()) == list("0123445")


def test_a_task_that_always_kills_its_worker_outside_any_call_is_named():
    def fatal(pairs):
        if 3 in dict(pairs):
            os._exit(1)

    with pytest.raises(JobError, match=r"records 2 to 3: every worker that ran .* fatal.* died"):
        Job().map_partitions(fatal).run(range(4), workers=2)


SLOW_JOB = """
    import time
    from daskmr import Job

    def slow(key, value):
        print("working", flush=True)
        time.sleep(60)

    Job().sort().map(slow).run(range(100_000), workers=2, output="out/")
"""


def working(folder):
    process = start(folder, SLOW_JOB)
    assert "working" in process.stdout.readline()
    assert list((folder / "tmp").rglob("*.blocks"))
    return process, [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_ends_the_job_at_once_and_leaves_nothing(tmp_path):
    process, children = working(tmp_path)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=2)
    assert err.rstrip().endswith("KeyboardInterrupt")
    until(lambda: have_ended(children))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["script.py", "tmp"]


def test_a_later_run_cleans_up_after_a_killed_driver(tmp_path):
    process, children = working(tmp_path)
    tiny = "import daskmr; daskmr.Job().run([1], workers=1)"
    run(tmp_path, tiny)
    assert list((tmp_path / "tmp").rglob("*.blocks")), "a running job's files must stay"
    process.kill()
    process.communicate()
    until(lambda: have_ended(children))
    run(tmp_path, tiny)
    assert not list((tmp_path / "tmp").iterdir())


def test_workers_start_without_importing_dask(tmp_path):
    script = """
        import sys
        from daskmr import Job
        print(*Job().map(lambda path, line: [("dask" in sys.modules, 1)]).run("script.py", limit=1))
    """
    assert run(tmp_path, script) == "(False, 1)\n"


def test_workers_that_died_while_idle_are_not_blamed_on_a_task(tmp_path):
    def pids(workers):
        job = Job().map(lambda key, value: [(meet(tmp_path, 4), 1)])
        return job.run(range(workers), workers=workers).to_dict()

    pool.warm_up(4)
    killed = pids(4)
    for pid in killed:
        psutil.Process(pid).kill()
    assert not pids(2).keys() & killed
