"""Where a cluster keeps blocks, how they reach other workers, and what happens if they are lost."""

import errno
import gc
import glob
import os
import subprocess
import sys
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import dask
import dask.bag
import fsspec.config
import pytest
from distributed import get_worker

from daskmr import ClusterError, Job, JobError, OutputError, PlanError, count
from daskmr.engine.cluster import holders, leases, outputs, serving
from daskmr.memory.blocks import BlockFile, LostBlocks, fetch
from tests.io.mock_s3 import mock_s3


def spread(index, name):
    count("inputs")
    return ((n % 50, f"{name}{n:0200}") for n in range(1000))


def ends(key, values):
    yield key, (len(values), values[0], values[-1])


JOBS = {
    "reduce": Job().map(spread).reduce(ends),
    "sort": Job().map(spread).sort(by="value"),
    "join": Job().map(spread).join({7: "a", 99: "b"}, how="outer"),
}
NAMES = list("abcd")


def files_on(client):
    def listed(dask_worker):
        return glob.glob(f"{dask_worker.local_directory}/daskmr-*/*.blocks")

    return [file for found in client.run(listed).values() for file in found]


@pytest.fixture
def private_disks(cluster):
    def configure(direct):
        dask.config.set({"daskmr.direct-reads": direct})

    with dask.config.set({"daskmr.direct-reads": False}):
        cluster.run(configure, False)
        yield
        cluster.run(configure, True)


@pytest.mark.parametrize("name", JOBS)
def test_workers_that_share_no_disk_serve_each_other(name, cluster, private_disks, results_stay):
    def requests(dask_worker):
        return dask_worker.digests_total[serving.SERVED_BYTES]

    before = sum(cluster.run(requests).values())
    result = JOBS[name].run(NAMES, client=cluster, partitions=4)
    assert sum(cluster.run(requests).values()) > before + 100_000
    assert list(result) == list(JOBS[name].run(NAMES, workers=1))
    assert list(Job().run(result, client=cluster, partitions=3)) == list(result)


def test_an_index_of_many_blocks_stays_in_its_file(cluster, private_disks, monkeypatch):
    def limit(blocks):
        sys.modules["daskmr.shuffle.segments"]._LISTED_BLOCKS = blocks

    indexes, take = [], outputs.ClusterOutputs._take
    monkeypatch.setattr(
        outputs.ClusterOutputs, "_take", lambda *a: indexes.append(a[1].index) or take(*a)
    )
    cluster.run(exec, "import daskmr.shuffle.segments")
    cluster.run(limit, 0)
    try:
        result = JOBS["sort"].run(NAMES, client=cluster)
    finally:
        cluster.run(limit, 20_000)
    assert list(result) == list(JOBS["sort"].run(NAMES, workers=1))
    assert indexes and all(isinstance(index[0], BlockFile) for index in indexes)


def test_a_lost_file_runs_its_sender_again_and_only_that(cluster, after_stage, tmp_path):
    def noted(index, name):
        (tmp_path / f"{name} {os.urandom(8).hex()}").touch()
        return spread(index, name)

    after_stage(1, lambda files: os.remove(files[2].path))
    result = Job().map(noted).reduce(ends).run(NAMES, client=cluster, partitions=4)
    assert list(result) == list(JOBS["reduce"].run(NAMES, workers=1))
    assert Counter(name[0] for name in os.listdir(tmp_path)) == {"a": 1, "b": 1, "c": 2, "d": 1}
    assert result.counters == {"inputs": 4}


def test_a_result_is_made_again_after_its_rejects_are_published(cluster, results_stay, tmp_path):
    options = {"skip_errors": 1, "rejects": tmp_path / "bad.jsonl", "client": cluster}
    job = Job().map(lambda index, name: [(index, name + "")]).map(spread)
    result = job.run(["a", None, "b"], partitions=2, **options)
    pairs, rejects = list(result), (tmp_path / "bad.jsonl").read_text()
    lose_files(result)
    assert list(result) == pairs
    assert [path.read_text() for path in tmp_path.iterdir()] == [rejects]
    assert rejects.count("\n") == 1


def test_all_that_a_holder_has_lost_is_made_again_at_once(cluster, results_stay):
    result = Job().map(spread).run(NAMES[:3], client=cluster, partitions=3)
    stage = result.source.output.outputs
    lose_files(result)
    one_of_each = {output.file.holder: output.file.id for output in stage.outputs}
    stage.mend(LostBlocks(one_of_each.values(), "a task missed these first"), [])
    assert all(os.path.exists(output.file.path) for output in stage.outputs)


def test_a_sender_that_fails_the_second_time_fails_the_job(cluster, after_stage, tmp_path):
    seen = {}

    def fickle(index, name):
        if os.listdir(tmp_path):
            raise ValueError("not again")
        return spread(index, seen.setdefault(name, name))

    def lose(files):
        os.remove(files[1].path)
        (tmp_path / "lost").touch()

    after_stage(1, lose)
    with pytest.raises(JobError, match="not again"):
        Job().map(fickle).reduce(ends).run(["a", "b"], client=cluster, partitions=2)


def lose_files(result):
    for output in result.source.output.outputs.outputs:
        os.remove(output.file.path)


def test_a_bag_hears_why_its_result_cannot_be_made_again(cluster, results_stay, tmp_path):
    (path := tmp_path / "text").write_text("a")
    source = dask.bag.from_sequence([path]).map(Path.read_text)
    before = files_on(cluster)
    result = Job().map(spread).run(source, client=cluster, partitions=1)
    for file in {path, *files_on(cluster)}.difference(before):
        Path(file).unlink(missing_ok=True)
    with pytest.raises(ClusterError, match="could not be made again: FileNotFoundError"):
        cluster.compute(result.to_bag()).result(20)


def test_a_persisted_bag_can_be_made_again_without_its_result(
    cluster, results_stay, tmp_path, monkeypatch, eventually
):
    def wait():
        while gate.exists():
            time.sleep(0.01)

    monkeypatch.setattr(leases, "_BAG_POLL_SECONDS", 0.02)
    result = Job().map(spread).run(["a"], client=cluster, scratch=tmp_path)
    # These take every worker's thread, so the Bag's tasks start only when the Result has gone.
    (gate := tmp_path / "gate").touch()
    busy = [cluster.submit(wait, workers=[w], pure=False) for w in cluster.nthreads()]
    eventually(lambda: all(cluster.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    bag = cluster.persist(result.to_bag())
    lose_files(result)
    del result
    gc.collect()
    gate.unlink()
    assert bag.count().compute(scheduler=cluster) == 1000
    del bag, busy
    eventually(lambda: not os.listdir(tmp_path))


def test_a_graph_that_dask_has_optimized_keeps_its_result(cluster, results_stay):
    parts = Job().run(range(10), client=cluster).to_bag().to_delayed()
    gc.collect()
    assert sum(map(len, dask.compute(*parts, scheduler=cluster))) == 10


def test_a_result_outlives_a_scheduler_that_has_forgotten_it(cluster, results_stay):
    result = Job().map(spread).run(["a"], client=cluster)
    result.source._lease.future.cancel()
    lose_files(result)
    assert result.to_bag().count().compute(scheduler=cluster) == 1000


def test_a_file_that_goes_in_mid_task_is_noticed_even_if_a_callback_hides_the_error(
    cluster, results_stay, tmp_path
):
    def careless(pairs):
        taken = len(list(islice(pairs, 1)))
        for file in doomed if not (tmp_path / "done").exists() else ():
            Path(file).unlink()
        (tmp_path / "done").touch()
        try:
            taken += sum(1 for _ in pairs)
        except Exception:
            taken += 0
        yield "pairs", taken

    first = Job().map(spread).run(NAMES, client=cluster, partitions=2)
    doomed = [output.file.path for output in first.source.output.outputs.outputs]
    second = Job().map_partitions(careless).run(first, client=cluster, partitions=1)
    assert list(second) == [("pairs", 4000)]


def test_a_result_that_is_lost_while_it_is_read_goes_on_where_it_was(
    cluster, results_stay, monkeypatch
):
    monkeypatch.setattr("daskmr.engine.cluster.results._BYTES_AT_ONCE", 4096)
    result = Job().map(spread).run(NAMES, client=cluster, partitions=1, memory="1MB")
    pairs = iter(result)
    first = list(islice(pairs, 1500))
    os.remove(result.source.output.outputs.outputs[0].file.path)
    assert [*first, *pairs] == list(Job().map(spread).run(NAMES, workers=1))


def test_a_task_that_gives_other_pairs_the_second_time_is_an_error(cluster, results_stay, tmp_path):
    def uneven(index, name):
        yield from islice(spread(index, name), 900 + len(os.listdir(tmp_path)))

    result = Job().map(uneven).run(["a"], client=cluster)
    (tmp_path / "changed").touch()
    os.remove(result.source.output.outputs.outputs[0].file.path)
    with pytest.raises(JobError, match="run again gave different pairs"):
        list(result)


def test_input_that_is_always_lost_ends_the_job(cluster, monkeypatch):
    take = outputs.ClusterOutputs._take

    def losing(self, output, *rest):
        if output.file:
            os.remove(output.file.path)
        take(self, output, *rest)

    monkeypatch.setattr(outputs.ClusterOutputs, "_take", losing)
    monkeypatch.setattr(outputs, "_MOST_FRUITLESS_TRIES", 2)
    with pytest.raises(ClusterError, match=r"lost its input 2 times in a row.*scratch="):
        JOBS["reduce"].run(["a"], client=cluster)


def test_a_worker_serves_its_own_blocks_by_id_and_nothing_else(cluster, results_stay, tmp_path):
    result = Job().map(spread).run(["a"], client=cluster)
    file = result.source.output.outputs.outputs[0].file
    (other := Path(file.path).with_name("other.blocks")).write_text("not a block")

    def ask(name):
        message = {"op": serving.READ_BLOCKS, "ranges": [(name, 3, 5)], "compress": False}
        return cluster.sync(cluster.scheduler.proxy, msg=message, worker=file.holder.address)

    assert bytes(ask(file.id)["data"]) == fetch((file, 3, 5))
    for name in other.name, str(other), file.path, f"./{file.id}":
        assert list(ask(name)["missing"]) == [name]
    with pytest.raises(LostBlocks, match="no longer on the worker"):
        file.holder.request([(file._replace(path=str(other)), 0, 5)]).result()


def test_blocks_go_with_their_job_or_result(cluster, results_stay, eventually):
    before = set(files_on(cluster))
    result = JOBS["sort"].run(NAMES, client=cluster, partitions=3)
    own = {output.file.path for output in result.source.output.outputs.outputs}
    eventually(lambda: set(files_on(cluster)) - before == own)
    bag = result.to_bag()
    del result
    assert bag.count().compute(scheduler=cluster) == 4000
    del bag
    with pytest.raises(JobError):
        Job().map(spread).reduce(lambda key, values: 1 / 0).run(NAMES, client=cluster)
    eventually(lambda: set(files_on(cluster)) <= before)


def test_blocks_go_when_the_driver_is_killed(cluster, tmp_path, eventually):
    script = f"""
import time, daskmr
job = daskmr.Job().map(lambda _, n: enumerate(range(n))).reduce(lambda *_: time.sleep(0.1))
job.run([50_000], client={cluster.scheduler.address!r}, scratch={str(tmp_path)!r})
"""
    with subprocess.Popen([sys.executable, "-c", script]) as driver:
        try:
            eventually(lambda: list(tmp_path.rglob("*.blocks")))
        finally:
            driver.kill()
    eventually(lambda: not os.listdir(tmp_path))


def test_scratch_may_be_an_object_store(cluster, after_stage, monkeypatch, eventually):
    def configure(options):
        fsspec.config.conf["s3"] = options

    def lose_one(files):
        assert len(store.keys("scratch")) == 2 and not any(os.path.exists(f.path) for f in files)
        store.system.rm(f"bucket/{store.keys('scratch')[0]}")

    with mock_s3() as store:
        monkeypatch.setitem(fsspec.config.conf, "s3", store.options)
        cluster.run(configure, store.options)
        after_stage(1, lose_one)
        result = JOBS["reduce"].run(NAMES, client=cluster, scratch="s3://bucket/scratch/")
        assert list(result) == list(JOBS["reduce"].run(NAMES, workers=1))
        eventually(lambda: not store.keys("scratch"))
        with pytest.raises(OutputError, match=r"cannot write to s3://absent/.*scratch="):
            JOBS["reduce"].run(NAMES, client=cluster, scratch="s3://absent")
        # The workers must be done with the mock before it stops.
        eventually(lambda: not any(cluster.run(_leases).values()))


def _leases(dask_worker):
    leased = list(serving.BlockServer.of(dask_worker)._leased.values())
    return [place for each in leased for place in each.places if serving.is_url(place)]


def test_scratch_on_one_machine_is_where_the_blocks_go(tmp_path):
    def look(key, values):
        yield len(list(tmp_path.rglob("*.blocks"))), None

    assert min(Job().map(spread).reduce(look).run(NAMES, workers=2, scratch=tmp_path)) == (2, None)
    with pytest.raises(PlanError, match="scratch must be a folder or a URL"):
        Job().run([], scratch=3)


def test_a_full_disk_names_the_folder_and_the_settings(cluster):
    def filling(index, name):
        def full(*arguments):
            tempfile.mkstemp = real
            raise OSError(errno.ENOSPC, "No space left on device")

        tempfile = sys.modules["tempfile"]
        real, tempfile.mkstemp = tempfile.mkstemp, full
        yield get_worker().local_directory, bytes(100_000)

    with pytest.raises(OutputError, match=r"daskmr-\w+: No space left.*temporary-dir.*scratch="):
        Job().map(filling).run(["a"], client=cluster)


@pytest.mark.parametrize(
    ("plain", "compressed", "share"), [(1e9, 4e8, 0), (1e7, 4e7, 0.95), (1e7, 1.1e7, 0.05)]
)
def test_replies_are_compressed_only_where_that_is_timed_to_pay(plain, compressed, share):
    link, size, choices = holders.Link(), 2**22, []
    for _ in range(200):
        choices.append(link.compresses(size))
        link.note(choices[-1], size, size / (compressed if choices[-1] else plain))
    assert sum(choices) / len(choices) == pytest.approx(share, abs=0.03)


def test_a_compressed_reply_has_the_same_bytes(cluster, results_stay, monkeypatch):
    result = Job().map(spread).run(["a"], client=cluster)
    file = result.source.output.outputs.outputs[0].file
    monkeypatch.setattr(holders.Link, "compresses", lambda link, size: True)
    assert file.holder.request([(file, 9, 90_000)]).result() == fetch((file, 9, 90_000))
