import gc
import glob
import os
import pickle
import tracemalloc
from contextlib import suppress

import dask
import pytest
from distributed import Future, SchedulerPlugin

from daskmr import ClusterError, Job, JobError, agg, from_pairs
from daskmr.engine.cluster import driver_store, results, runner
from daskmr.plan.sizing import Sizing

MB = 2**20


class Watch(SchedulerPlugin):
    """Notes what the scheduler is given, and what the workers give."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.tasks = self.graph_bytes = self.largest = 0

    def update_graph(self, scheduler, *, tasks, **details):
        self.tasks += len(tasks)
        specs = [scheduler.tasks[key].run_spec for key in tasks]
        self.graph_bytes = max(self.graph_bytes, len(pickle.dumps(specs)))

    def transition(self, key, start, finish, *details, **named):
        if finish == "memory":
            self.largest = max(self.largest, self.scheduler.tasks[key].nbytes)


@pytest.fixture
def watch(cluster):
    scheduler = cluster.cluster.scheduler
    watch = Watch(scheduler)
    scheduler.add_plugin(watch, name="watch")
    yield watch
    scheduler.remove_plugin("watch")


def block_files(folder):
    """Return the size of each, while another thread may be removing them."""
    sizes = []
    for file in glob.glob(f"{glob.escape(str(folder))}/**/*.blocks", recursive=True):
        with suppress(FileNotFoundError):
            sizes.append(os.path.getsize(file))
    return sizes


def multiply(index, key):
    return ((key or n % 50, f"{n * 7919 % 10007:01000}") for n in range(6000))


def ends(key, values):
    yield key, (len(values), values[0], values[-1], sum(n * int(v) for n, v in enumerate(values)))


@pytest.mark.parametrize(
    ("job", "keys"),
    [
        (Job().map(multiply), [0, 0]),
        (Job().map(multiply).reduce(ends), ["hot", "hot"]),
        (Job().map(multiply).sort(by="value"), [0, 0]),
        (Job().map(multiply).join({"hot": 1, 7: 2}, how="outer"), ["hot", 0]),
    ],
    ids=["map", "one key", "sort", "join"],
)
def test_dask_moves_only_references(job, keys, cluster, watch):
    result = job.run(keys, client=cluster, memory="2MB")
    assert list(result) == list(job.run(keys, workers=1))
    assert watch.largest < MB and watch.graph_bytes < MB  # Each mapper makes 6 MB.


def test_a_large_generator_streams_there_and_its_result_streams_back(cluster, watch, monkeypatch):
    monkeypatch.setattr(results, "_BYTES_AT_ONCE", 4 * MB)
    size, sent = 40 * MB, []

    def read(*reference, read=driver_store.DriverStore.read):
        sent.append(len(piece := read(*reference)))
        return piece

    monkeypatch.setattr(driver_store.DriverStore, "read", read)
    pairs = ((n, bytes([n % 256]) * 10_000) for n in range(size // 10_000))
    tracemalloc.start()
    try:
        result = Job().run(from_pairs(pairs), client=cluster, memory="12MB")
        # This process is the scheduler too, so it has about five copies of each piece in flight.
        assert tracemalloc.get_traced_memory()[1] < 0.75 * size
        tracemalloc.reset_peak()
        assert all(pair == (n, bytes([n % 256]) * 10_000) for n, pair in enumerate(result))
        assert tracemalloc.get_traced_memory()[1] < 0.4 * size  # Each partition is half.
    finally:
        tracemalloc.stop()
    assert len(result) == size // 10_000
    assert watch.graph_bytes < 2 * MB and max(sent) < 2 * MB


def test_a_large_closure_leaves_the_driver_once(cluster, watch, monkeypatch):
    table, sent, read = os.urandom(12 * MB), [], driver_store.DriverStore.read
    monkeypatch.setattr(
        driver_store.DriverStore, "read", lambda *reference: sent.append(1) or read(*reference)
    )
    job = Job().map(lambda index, n: [(n, table[n])])
    assert list(job.run(range(12), client=cluster, partitions=12)) == list(enumerate(table[:12]))
    assert (len(sent), watch.graph_bytes < MB) == (1, True)

    def copies(dask_worker):
        return sum(
            entry["total"] > 12 * MB
            for entry in dask_worker.transfer_incoming_log
            if any("code" in key[0] for key in entry["keys"])
        )

    assert max(cluster.run(copies).values()) <= 1


def test_a_worker_stops_waiting_for_code_that_never_comes(cluster, monkeypatch, eventually):
    def give_up(client, *request):
        client.cancel([Future(key, client) for key in client.futures.keys() - before])

    def busy(dask_worker):
        return len(dask_worker.state.executing)

    before, table = set(cluster.futures), bytes(2 * MB)
    monkeypatch.setattr(driver_store, "_answer", give_up)
    with pytest.raises(ClusterError, match="cancelled"):
        Job().map(lambda index, n: [(n, table[n])]).run([1], client=cluster)
    eventually(lambda: not any(cluster.run(busy).values()))


def test_input_that_has_gone_from_the_drivers_disk_is_an_error(cluster, monkeypatch):
    monkeypatch.setattr(driver_store, "fetch", lambda stored: open(f"{stored[0]}-gone"))  # noqa: SIM115
    with pytest.raises(ClusterError, match="input that the driver no longer has"):
        Job().run([bytes(2 * MB)], client=cluster)


def test_a_result_feeds_the_next_job_in_place(cluster, results_stay, monkeypatch):
    first = Job().run(range(100), client=cluster)
    monkeypatch.setattr(driver_store.DriverStore, "splits", None)
    assert Job().map(lambda _, n: [("sum", n)]).fold(agg.sum).run(
        first, client=cluster
    ).to_dict() == {"sum": 4950}


def test_a_limit_reads_only_the_start_of_a_large_result(cluster, watch):
    first = Job().map(multiply).run([0] * 12, client=cluster, partitions=12)
    watch.tasks = 0
    assert list(Job().run(first, limit=3, client=cluster)) == list(multiply(0, 0))[:3]
    assert watch.tasks < 10  # The Result has twelve partitions.


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        (Job("doomed").map(multiply).reduce(lambda key, values: 1 / 0), "by zero"),
        (Job("doomed").map(lambda index, key: [(key, 1)]).sort(), "cannot be sorted"),
    ],
    ids=["in a task", "between stages"],
)
def test_a_failed_job_leaves_nothing_on_the_cluster(job, problem, cluster, eventually):
    with pytest.raises(JobError, match=problem) as caught:
        job.run([0, "a"], client=cluster, partitions=2)
    eventually(
        lambda: not any("doomed" in str(key) for key in list(cluster.cluster.scheduler.tasks))
    )
    assert caught.value.__traceback__


def test_many_rounds_grow_neither_graph_nor_memory_nor_disk(
    cluster, results_stay, tmp_path, eventually, monkeypatch
):
    monkeypatch.setattr(runner, "LONGEST_LINEAGE", 5)
    scheduler, job = cluster.cluster.scheduler, Job().map(lambda key, n: [(key, (n[0] + 1, n[1]))])
    state, early = from_pairs((n, (0, os.urandom(12_000))) for n in range(100)), []

    def in_use():
        held = sum(worker.nbytes for worker in list(scheduler.workers.values()))
        return len(scheduler.tasks), held, sum(block_files(tmp_path))

    def has_not_grown():
        return all(now <= 1.5 * max(before) for now, before in zip(in_use(), zip(*early)))

    gc.collect()
    gc.disable()  # Nothing may wait for the cycle collector.
    try:
        with dask.config.set(temporary_directory=str(tmp_path)):
            for _ in range(25):
                state = job.run(state, client=cluster)
                if len(early) < runner.LONGEST_LINEAGE + 2:
                    early.append(in_use())
                else:
                    # The scheduler hears a moment later that the round before was let go.
                    eventually(has_not_grown)
    finally:
        gc.enable()
    assert {rounds for _, (rounds, _) in state} == {25}
    del state
    eventually(lambda: not block_files(tmp_path))


@pytest.mark.parametrize(("lanes", "most"), [(2, 120), (25, 650)])
def test_tasks_grow_in_proportion_to_partitions_and_lanes(lanes, most, cluster, watch, monkeypatch):
    monkeypatch.setattr(Sizing, "lanes", lambda sizing, blocks: lanes)
    job = Job().map(lambda _, n: [(n % 500, n)]).reduce(lambda key, ns: [(key, sum(ns))])
    result = job.run(range(1000), client=cluster, partitions=40)
    assert result.to_dict() == {n: 2 * n + 500 for n in range(500)}
    assert 80 + 3 * lanes < watch.tasks < most  # Senders times lanes would be 1,000.


def test_a_result_on_a_closed_client_says_so(cluster, results_stay):
    with type(cluster)(cluster.scheduler.address, set_as_default=False) as client:
        result = Job().run(range(5), client=client)
    with pytest.raises(ClusterError, match=r"the Client is closed\. A large Result stays"):
        list(result)
