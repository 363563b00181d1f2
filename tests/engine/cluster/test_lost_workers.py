import _thread
import gc
import os
import threading
import time
from pathlib import Path

import dask
import psutil
import pytest
from distributed import futures_of

from daskmr import ClusterError, Job, JobError, count, from_pairs
from daskmr.engine.cluster import runner
from daskmr.engine.local import child
from tests import faults
from tests.clusters import loopback_cluster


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
