"""Workers stay for as long as they are of use, and nothing that they start outlives its job."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import psutil
import pytest

from daskmr import Job, JobError
from daskmr.engine.local import child, pool, processes
from tests.engine.local.test_processes import run, start
from tests.waiting import have_ended, status, until

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs fork, signals or resource limits")
SLEEP = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]


@posix_only
def test_a_job_in_another_process_lets_that_exit_and_leaves_the_scripts_workers_alone(tmp_path):
    script = """
        import multiprocessing, os, warnings
        from concurrent.futures import ProcessPoolExecutor
        from daskmr import Job

        def workers():
            return set(Job().map(lambda k, v: [(os.getpid(), 1)]).run([0], workers=2).to_dict())

        warnings.simplefilter("ignore", DeprecationWarning)
        own, context = workers(), multiprocessing.get_context("fork")
        child = context.Process(target=lambda: print(*workers()))
        child.start()
        child.join()
        with ProcessPoolExecutor(1, context) as executor:
            print(*executor.submit(workers).result())
        with context.Pool(1) as daemons:
            print(*daemons.apply(workers))
        assert workers() == own
        print(*own)
    """
    pids = run(tmp_path, script).split()
    assert len(set(pids)) == 4
    until(lambda: have_ended(pids))


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_that_is_killed_with_a_forked_pool_open_is_replaced(tmp_path):
    def forks(key, value):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
            forked = executor.submit(os.getpid).result()
            if not (tmp_path / "orphans").exists():
                (tmp_path / "orphans").write_text(f"{forked} {subprocess.Popen(SLEEP).pid}")
                psutil.Process().kill()
            yield key, executor.submit(abs, value).result()

    assert list(Job().map(forks).run([-7], workers=2)) == [(0, 7)]
    assert have_ended((tmp_path / "orphans").read_text().split())


BUSY_JOB = f"""
    import os, signal, subprocess, sys
    from daskmr import Job

    def busy(key, value):
        plain = subprocess.Popen({SLEEP})
        detached = subprocess.Popen({SLEEP}, start_new_session=True)
        print(os.getpid(), plain.pid, detached.pid, flush=True)
        sum(range(10**12))  # No other thread of this worker can run in the meantime.

    Job().map(busy).run([0], workers=2)
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_workers_and_their_subprocesses_pause_and_end_with_the_driver(name, tmp_path):
    with start(tmp_path, BUSY_JOB) as driver:
        try:
            pids = list(map(int, driver.stdout.readline().split()))
            driver.send_signal(signal.SIGSTOP)
            until(lambda: set(map(status, pids)) == {psutil.STATUS_STOPPED})
            driver.send_signal(signal.SIGCONT)
            until(lambda: psutil.STATUS_STOPPED not in map(status, pids))
            driver.send_signal(signal.Signals[name])
            until(lambda: have_ended(pids))
            driver.communicate(timeout=20)
        finally:
            driver.kill()


@pytest.mark.parametrize("where", ["pool", "cluster"], indirect=True)
def test_a_failed_job_ends_the_subprocesses_of_its_other_tasks(where, tmp_path):
    def mapper(key, value):
        if value == "waits":
            with subprocess.Popen(SLEEP) as sleeper:
                (tmp_path / str(sleeper.pid)).touch()
                # This wait is interrupted. Without the block's own wait after it, the worker would
                # warn of a running subprocess in whichever job collects this one's garbage.
                sleeper.wait()
        while not os.listdir(tmp_path):
            time.sleep(0.02)
        raise ValueError("no good")

    with pytest.raises(JobError, match="no good"):
        Job().map(mapper).run(["waits", "fails"], **where)
    until(lambda: have_ended(os.listdir(tmp_path)))


def test_at_exit_a_worker_runs_its_exit_handlers_and_its_subprocesses_end(tmp_path):
    script = f"""
        import atexit, subprocess, sys
        from daskmr import Job

        def mapper(key, value):
            atexit.register(print, "goodbye")
            sys.helper = subprocess.Popen({SLEEP})
            print(sys.helper.pid)

        print("hello")
        Job().map(mapper).run([0], workers=2)
    """
    hello, pid, goodbye = run(tmp_path, script).split()
    assert (hello, goodbye) == ("hello", "goodbye")
    assert have_ended([pid])


def test_a_worker_that_grows_stays():
    def grow():
        sys.model = b"x" * 350_000_000

    worker = pool.new_worker()
    try:
        pid = worker.call(os.getpid)
        worker.call(grow)
        assert worker.call(lambda: (os.getpid(), len(sys.model))) == (pid, 350_000_000)
    finally:
        processes.close([worker])


def test_what_a_worker_tells_arrives_before_its_call_fails(capsys):
    def talks():
        with ThreadPoolExecutor(4) as threads:
            for digit in "0123":
                threads.submit(child.tell, print, digit * 300_000)
        raise KeyError("done")

    worker = processes.ChildProcess(os.environ, [], None)
    try:
        with pytest.raises(KeyError, match="done"):
            worker.call(talks)
    finally:
        processes.close([worker])
    assert sorted(capsys.readouterr().out.split()) == [digit * 300_000 for digit in "0123"]


def test_an_idle_worker_exits_and_is_seen_to_have():
    worker = processes.ChildProcess(os.environ, [], idle_seconds=0)
    until(lambda: not worker.is_ready())
    with pytest.raises(processes.ProcessDied):
        worker.call(int)


def test_a_callback_can_use_the_scripts_shared_memory_and_manager():
    def reads(key, value):
        seen.append(memory.buf[0])

    memory = SharedMemory(create=True, size=1)
    worker = pool.new_worker()
    try:
        memory.buf[0] = 7
        with multiprocessing.get_context("spawn").Manager() as manager:
            seen = manager.list()
            worker.call(reads, 0, 0)
            processes.close([worker])
            assert list(seen) == [7]
    finally:
        memory.close()
        memory.unlink()  # This fails if the worker has deleted it.


def test_shared_memory_outlives_workers_that_started_before_the_script_had_any(tmp_path):
    script = """
        from daskmr import Job
        from daskmr.engine.local import pool, processes

        Job().run([0], workers=2)
        from multiprocessing.shared_memory import SharedMemory

        memory = SharedMemory(create=True, size=1)
        print(list(Job().map(lambda key, value: [(key, memory.buf[0])]).run([0], workers=2)))
        processes.close(pool._idle)
        memory.close()
        memory.unlink()  # This fails if a worker has deleted it.
    """
    assert run(tmp_path, script).strip() == "[(0, 0)]"


@posix_only
def test_a_worker_takes_one_file_descriptor_and_too_few_is_a_clear_error(tmp_path):
    script = """
        import os, resource, shutil, sys
        from daskmr import Job, JobError
        from daskmr.engine.local import pool

        def limit(count):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))

        Job().run([0], workers=2)
        # The driver holds the same descriptors for any program, and this one costs nothing.
        python, sys.executable = sys.executable, shutil.which("true")
        limit(32)
        try:
            Job().run(range(64), workers=64)
        except JobError as error:
            print(error)
        limit(80)
        pool.warm_up(64)
        sys.executable = python
        while any(worker.is_ready() for worker in pool._idle):
            pass
        print(len(Job().run(range(2), workers=2)))
    """
    error, length = run(tmp_path, script).splitlines()
    assert "cannot start another worker" in error and "Too many open files" in error
    assert "workers=" in error and length == "2"


@posix_only
def test_a_script_that_has_no_standard_streams_can_use_the_pool():
    job = "Job().map(lambda key, value: [(key, os.write(2, b'noise'))])"
    script = (
        f"import os; from daskmr import Job; assert list({job}.run([1], workers=2)) == [(0, 5)]"
    )
    closing = "import os, sys; os.closerange(0, 3); os.execv(sys.executable, sys.argv[1:])"
    command = [sys.executable, "-c", closing, sys.executable, "-c", script]
    assert subprocess.run(command, timeout=60, check=False).returncode == 0
