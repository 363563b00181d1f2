"""Workers that die. These tests share one cluster, since its workers take seconds to start."""

import _thread
import gc
import os
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import dask
import psutil
import pytest
from distributed import futures_of

from daskmr import ClusterError, InputError, Job, JobError, count, from_pairs, side_file
from daskmr.engine.cluster import runner
from daskmr.engine.local import child
from tests import faults
from tests.clusters import loopback_cluster
from tests.io.servers import serving


@pytest.fixture(scope="module")
def _expendable():
    with loopback_cluster() as client:
        yield client


@pytest.fixture
def expendable(_expendable, eventually):
    """A Client of two workers, which a test may kill. They are restarted."""

    def whole():
        # The scheduler alone would count one that has just been killed, or is still starting.
        nannies = _expendable.cluster.workers.values()
        up = {nanny.worker_address for nanny in nannies if nanny.pid}
        running = all(nanny.process.status.name == "running" for nanny in nannies)
        return running and len(up) == 2 and up == _expendable.nthreads().keys()

    eventually(whole)
    return _expendable


def kill_all(client, eventually):
    before = client.run(os.getpid)
    for pid in before.values():
        psutil.Process(pid).kill()
    eventually(lambda: not before.keys() & client.nthreads().keys())


@pytest.mark.parametrize("seed", [3, 6])
def test_random_kills_on_the_pool_change_nothing(seed):
    assert faults.on_pool(seed) >= 1


@pytest.mark.skipif(os.name != "posix", reason="writes to the pipe's descriptor")
def test_a_pool_worker_may_die_halfway_through_sending_its_result(tmp_path):
    def cut_off(index, n):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.write(child._Caller.pipe.fileno(), (1000).to_bytes(4) + b"the start")
            psutil.Process().kill()
        yield n, n

    assert list(Job().map(cut_off).run([1], workers=2)) == [(1, 1)]


@pytest.mark.parametrize("seed", [4, 7])
def test_random_kills_on_a_cluster_change_nothing(seed, expendable):
    assert faults.on_cluster(seed, expendable) >= 1


def test_every_kind_of_result_is_made_again(expendable, results_stay, eventually, monkeypatch):
    """One test for all, since workers take seconds to come back."""
    monkeypatch.setattr(runner, "LONGEST_LINEAGE", 4)
    table = {n: str(n) * 300 for n in range(2000)}

    def multiply(index, n):
        count("inputs")
        return ((n, table[1000 + i % 1000] + str(i)) for i in range(3000))

    def lengths(key, values):
        yield key, (len(values), values[0], values[-1])

    def results(**where):
        supplied = Job().run(from_pairs((n, str(n) * 20) for n in range(30_000)), **where)
        multiplied = Job().map(multiply).run([1, 1], memory="1MB", **where)
        reduced = Job().reduce(lengths).run(multiplied, memory="1MB", **where)
        looped = from_pairs([(0, 0), (1, 0)])
        for _ in range(runner.LONGEST_LINEAGE + 3):
            looped = Job().map(lambda key, n: [(key, n + 1)]).run(looped, **where)
        return [supplied.to_bag(), multiplied, reduced, looped]

    bag, *found = results(client=expendable)
    expected_bag, *expected = results(workers=1)
    gc.collect()
    kill_all(expendable, eventually)
    assert bag.compute(scheduler=expendable) == expected_bag.compute(scheduler="sync")
    assert list(map(list, found)) == list(map(list, expected))
    assert found[0].counters == {"inputs": 2}


def test_committed_output_is_never_written_again(cluster, results_stay, tmp_path):
    result = Job().run(range(10), output=f"{tmp_path}/out/", client=cluster)
    assert not futures_of(result.to_bag())
    assert list(result) == list(enumerate(range(10)))


def test_a_record_that_kills_its_worker_is_named_and_no_bystander(expendable, tmp_path):
    def crash(path, line):
        if line == "poison":
            os._exit(1)
        yield line, 1

    for name in "abcd":
        (tmp_path / name).write_text("poison\n" if name == "c" else "sugar!\n")
    with pytest.raises(JobError, match=r"map 'crash'.*WorkerCrash.*exit code 1") as caught:
        Job().map(crash).run(tmp_path, client=expendable, partitions=4)
    assert (caught.value.place, caught.value.record) == (f"{tmp_path / 'c'}:1", "poison")


def test_a_lost_result_comes_back_unchanged_or_not_at_all(
    expendable, results_stay, eventually, tmp_path
):
    """Its input changes meanwhile. One test for all, since workers take seconds to come back."""
    pages = {"/steady": b"a\nb\n", "/live": b"a\nb\n"}

    class Unversioned(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pages[self.path])

    def lines(result):
        return [line for _, line in result]

    def run(source):
        return Job().run(source, client=expendable)

    files = {"rewritten": "a\nb\n", "grown": "a\nb\n", "completed": "a\nb"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with serving(Unversioned) as host:
        results = {name: run(tmp_path / name) for name in files}
        results |= {name[1:]: run(f"http://{host}{name}") for name in pages}
        assert list(map(lines, results.values())) == [["a", "b"]] * 5

        for name, content in zip(files, ["c\nd\n", "a\nb\nc\n", "a\nbc\n"]):
            (tmp_path / name).write_text(content)
        pages["/live"] = b"c\nd\n"
        kill_all(expendable, eventually)

        assert lines(results["grown"]) == lines(results["steady"]) == ["a", "b"]
        for name in "rewritten", "completed", "live":
            with pytest.raises(InputError, match=f"{name}: this is not the file that the job"):
                lines(results[name])


def test_blocks_in_scratch_outlive_their_worker(expendable, after_stage, tmp_path, eventually):
    def noted(index, name):
        (tmp_path / f"{name} {os.urandom(8).hex()}").touch()
        return ((n % 50, f"{name}{n:0200}") for n in range(1000))

    def ends(key, values):
        yield key, (len(values), values[0], values[-1])

    def kill(files):
        assert all(Path(file.path).is_relative_to(tmp_path / "scratch") for file in files)
        address = files[0].holder.address
        psutil.Process(expendable.run(os.getpid)[address]).kill()
        eventually(lambda: address not in expendable.nthreads())

    after_stage(1, kill)
    job = Job().map(noted).reduce(ends)
    result = job.run(list("abcd"), client=expendable, scratch=tmp_path / "scratch")
    pairs = list(result)
    assert len(list(tmp_path.glob("? *"))) == 4
    assert pairs == list(job.run(list("abcd"), workers=1))
    eventually(lambda: not os.listdir(tmp_path / "scratch"))


def test_a_worker_that_joins_in_mid_job_has_modules_and_side_files(expendable, project, tmp_path):
    project(own_late="def read(file):\n    with open(file) as text:\n        return text.read()")
    (tmp_path / "side").write_text("sent")
    side, old = side_file(tmp_path / "side"), set(expendable.run(os.getpid).values())

    def on_a_new_worker(index, n):
        import own_late

        if os.getpid() in old:
            for name in "side", "own_late.py":
                (tmp_path / name).unlink(missing_ok=True)
            os._exit(1)
        yield n, own_late.read(side)

    assert list(Job().map(on_a_new_worker).run([1], client=expendable)) == [(1, "sent")]


def test_ctrl_c_stops_the_tasks_that_are_running(expendable, tmp_path, eventually):
    def for_ever(index, n):
        Path(tmp_path, str(os.getpid())).touch()
        while True:
            time.sleep(0.01)

    def press():
        eventually(lambda: len(os.listdir(tmp_path)) == 3)
        psutil.Process().send_signal(2) if os.name == "posix" else _thread.interrupt_main()

    workers = expendable.run(os.getpid)
    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        Job().map(for_ever).run(
            range(8), output=tmp_path / "out.tsv", partitions=8, client=expendable
        )
    assert sorted(os.listdir(tmp_path)) == sorted(map(str, workers.values()))
    assert [
        expendable.submit(os.getpid, workers=[each], pure=False).result(20) for each in workers
    ] == [*workers.values()]
    eventually(lambda: not any(expendable.processing().values()))


def test_a_cluster_that_loses_all_workers_for_good_ends_the_job(tmp_path):
    def linger(index, n):
        time.sleep(0.01)
        leaving.touch()

    with loopback_cluster(1) as client, dask.config.set({"daskmr.worker-timeout": "0.3s"}):
        [nanny] = client.cluster.workers.values()
        leaving = tmp_path / "leaving"

        def close():
            while not leaving.exists():
                time.sleep(0.01)
            client.sync(nanny.close, timeout=1)

        threading.Thread(target=close, daemon=True).start()
        with pytest.raises(ClusterError, match=r"lost all its workers, and none came back in 0\.3"):
            Job().map(linger).run(range(10_000), client=client)
