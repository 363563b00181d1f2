"""Reading from and committing to S3, against a moto server on loopback."""

import gzip
import pickle
import shutil
from pathlib import Path

import fsspec
import pytest
import s3fs
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import LocalFileSystem

from daskmr import (
    InputError,
    Job,
    JobError,
    OutputError,
    agg,
    read_csv,
    read_parquet,
    read_text,
    write_to,
)
from daskmr.core.context import TaskContext, running
from daskmr.core.metrics import TaskMetrics
from daskmr.io.files import commit, part_folder, remote
from daskmr.io.formats.paths import read_paths
from tests.io.mock_s3 import mock_s3


@pytest.fixture(scope="module")
def store():
    with mock_s3() as store:
        yield store


def test_a_listing_of_over_a_thousand_objects_is_whole(store, files):
    names = [f"many/{number:04}.txt" for number in range(1005)]
    for name in [*names, "many/_SUCCESS", "many/_temporary/0.txt", "many/marker/", "many2/0.txt"]:
        store.put(name, name.encode())
    for spelling in "many", "many/*.txt":
        source = store.read(read_text, spelling).pinned()
        assert source.files() == [f"s3://bucket/{name}" for name in names]
    (batch,) = source.splits(1005)[-1].batches()
    assert list(batch.pairs(iter(batch.records()))) == [(f"s3://bucket/{names[-1]}", names[-1])]


def test_objects_are_read_by_range_or_decompressed(store, files):
    data = b'id,t\n1,"a\nb\nc\nd"\n2,e\n'
    store.put("in/t [1].csv", data)
    store.put("in/t.csv.gz", gzip.compress(data))
    rows = [{"id": "1", "t": "a\nb\nc\nd"}, {"id": "2", "t": "e"}]
    assert files.records(store.read(read_csv, "in/t [1].csv"), count=3) == rows
    assert files.records(store.read(read_csv, "in/")) == rows * 2


def test_a_commit_replaces_only_its_own_parts(store, files):
    files.write(store.output("out [1]/"), [("a", 1)], [("b", 2)])
    store.put("out [1]/_notes", b"mine")
    sink, _ = files.stage(store.output("out [1]/"), [("failed", 0)])
    assert files.records(store.read(read_text, "out [1]")) == ["a\t1", "b\t2"]
    sink.abort()
    with pytest.raises(OutputError, match="an input of this job"):
        files.write(sink, [], inputs=store.read(read_text, "out [1]").files())
    files.write(sink, [("c", 3)])
    assert store.keys("out [1]") == [
        "out [1]/.daskmr.json",
        "out [1]/_SUCCESS",
        "out [1]/_notes",
        "out [1]/part-00000",
    ]
    assert files.records(store.read(read_text, "out [1]")) == ["c\t3"]


def test_partitions_become_one_object(store, files):
    files.write(store.output("one/f.parquet"), [("a", 1)], [("b", 2)])
    assert store.keys("one") == ["one/f.parquet"]
    records = files.records(store.read(read_parquet, "one/f.parquet"), count=2)
    assert records == [{"key": "a", "value": 1}, {"key": "b", "value": 2}]


def test_a_remote_path_is_a_local_copy_while_the_task_runs(store, files):
    store.put("raw/f.bin", b"data")
    task = TaskContext(TaskMetrics(0))
    token = running.set(task)
    with task.cleanup:
        (copy,) = files.records(store.read(read_paths, "raw"))
        assert Path(copy).read_bytes() == b"data"
    running.reset(token)
    assert not Path(copy).exists()


def test_what_is_missing_is_named_and_secrets_are_not(store):
    source, sink = (
        store.read(read_text, "no/*.txt"),
        write_to("s3://absent/out/", storage_options=store.options),
    )
    with pytest.raises(InputError, match=r"s3://bucket/no/\*\.txt: no file") as reading:
        source.size()
    with pytest.raises(OutputError, match="cannot write s3://absent/out/") as writing:
        sink.prepare([])
    assert "secret" not in f"{source!r} {sink!r} {sink} {reading.value} {writing.value}"
    assert not store.system.exists("absent")


def test_a_job_runs_from_store_to_store_on_worker_processes(store, files):
    store.put("words.txt", b"a b\nb a\nb\n")
    job = Job().map(lambda _, line: [(word, 1) for word in line.split()]).fold(agg.sum).sort()
    job.run(store.read(read_text, "words.txt"), output=store.output("counts/"), workers=2)
    assert files.records(store.read(read_text, "counts")) == ["a\t2", "b\t3"]


def test_an_empty_object_does_not_hide_the_folder_of_its_name(store, files):
    for key, data in {"logs": b"", "logs/sub": b"", "logs/sub/a.txt": b"a", "both": b"b"}.items():
        store.put(key, data)
    store.put("both/c.txt", b"c")
    for spelling in "logs/", "logs", "log*", "logs/*", "logs/**/*.txt", "logs/*/a.txt":
        assert store.read(read_text, spelling).files() == ["s3://bucket/logs/sub/a.txt"]
    assert files.records(store.read(read_text, "both")) == ["b"]
    assert files.records(store.read(read_text, "both/")) == ["c"]


def test_an_object_that_is_replaced_is_refused(store, files, monkeypatch):
    monkeypatch.setattr(remote, "_READ_AHEAD_BYTES", 4)
    store.put("replaced/f", b"a\n" * 10)
    sources = [store.read(read_text, name).pinned() for name in ("replaced", "replaced/f")]
    batches = files.batches(sources[0], size=2)
    next(batches)
    store.put("replaced/f", b"b\n" * 10)
    for reading in batches, *map(files.batches, sources):
        with pytest.raises(InputError, match=r"replaced/f: .*its ETag is different"):
            list(reading)


def uploads(store):
    return [upload["Key"] for upload in store.system.list_multipart_uploads("bucket")]


def begin_upload(store, key):
    """Leave what a worker leaves that is killed while it writes a large file."""
    return store.system.call_s3("create_multipart_upload", Bucket="bucket", Key=key)["UploadId"]


def test_a_job_reads_a_folder_that_has_an_empty_object_of_its_name(store, where):
    store.put("days", b"")
    store.put("days/a.txt", b"a")
    assert [line for _, line in Job().run(store.read(read_text, "days/"), **where)] == ["a"]


@pytest.mark.parametrize("where", ["pool", "cluster"], indirect=True)
def test_a_task_that_fails_in_mid_upload_leaves_no_upload(store, where):
    options = store.options
    output = write_to(
        "s3://bucket/large/", storage_options=options | {"default_block_size": 5 * 2**20}
    )

    def mapper(index, _):
        # More than one part of 5 MB, so that the upload has begun.
        for number in range(11):
            yield number, "x" * 2**20
        system = s3fs.S3FileSystem(use_listings_cache=False, **options)
        raise ValueError(f"{len(system.list_multipart_uploads('bucket'))} upload")

    with pytest.raises(JobError, match="1 upload"):
        Job().map(mapper).run([0], output=output, memory="8MB", **where)
    assert (uploads(store), store.keys("large")) == ([], [])


def test_a_failed_job_aborts_its_own_unfinished_uploads(store, files):
    sink, _ = files.stage(store.output("failed/"), [("a", 1)])
    begin_upload(store, sink.staging.new_path().removeprefix("bucket/"))
    other = begin_upload(store, "failed/theirs")
    sink.abort()
    assert (uploads(store), store.keys("failed")) == (["failed/theirs"], [])
    store.system.abort_mpu("bucket", "failed/theirs", other)


def test_a_task_that_outlasts_its_job_leaves_no_object(store, files):
    sink, _ = files.stage(store.output("late/"))
    on_worker = pickle.loads(pickle.dumps(sink))
    sink.abort()
    with pytest.raises(OutputError, match="staging folder has been removed"):
        on_worker.write(0, [[("a", 1)]])
    assert store.keys("late") == []


def test_the_next_job_removes_what_a_killed_driver_staged(store, files):
    live, _ = files.stage(store.output("killed/"), [("live", 1)])
    kept = store.keys("killed")
    killed, _ = files.stage(store.output("killed/"), [("killed", 1)])
    begin_upload(store, killed.staging.new_path().removeprefix("bucket/"))
    killed.staging._lock.release()  # As the system does when a process ends.
    files.stage(store.output("killed/"))[0].abort()
    assert (uploads(store), store.keys("killed")) == ([], kept)
    live.abort()


def test_a_folder_is_written_where_files_cannot_be_created_exclusively(
    files, monkeypatch, tmp_path
):
    class Hadoop(ArrowFSWrapper):
        def __init__(self):
            super().__init__(LocalFileSystem())

    monkeypatch.setattr(part_folder, "_SETTLING_SECONDS", 0)
    fsspec.register_implementation("likehdfs", Hadoop, clobber=True)
    url = f"likehdfs://{tmp_path.as_posix()}/out/"
    files.write(url, [("a", 1)], [("b", 2)])
    files.write(url, [("c", 3)])
    assert list(files.tree("out")) == [".daskmr.json", "_SUCCESS", "part-00000"]
    assert files.records(read_text(url), 2) == ["c\t3"]


def test_a_partitioned_table_is_replaced_whole_or_not_at_all(store, files, monkeypatch):
    def rows():
        records = files.records(store.read(read_csv, "table"))
        return sorted((record["day"], record["n"]) for record in records)

    shape = {"format": "csv", "key": "day", "value": "n", "partition_by": "day"}
    output = write_to("s3://bucket/table", storage_options=store.options, **shape)
    monkeypatch.setattr(commit, "_MOVES_AT_ONCE", 2)
    files.write(output, [(1, "a"), (2, "b")], [(2, "c")])
    before, move = store.keys("table"), remote.RemoteStorage.move

    def failing(storage, source, target):
        if "/table/day=4/" in target:
            raise OSError("the store is down")
        move(storage, source, target)

    with monkeypatch.context() as patch, pytest.raises(OutputError, match="the store is down"):
        patch.setattr(remote.RemoteStorage, "move", failing)
        files.write(output, [(2, "x"), (3, "y"), (4, "z")])
    assert (store.keys("table"), rows()) == (before, [(1, "a"), (2, "b"), (2, "c")])
    files.write(output, [("a/b", "x")])
    assert rows() == [("a/b", "x")]
    assert store.keys("table")[2:] == ["table/day=a%2Fb/part-00000.csv"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_the_members_of_an_archive_are_read_where_they_lie(store, files, kind):
    for name in "ba":
        files.make(f"top/{name}.csv", f"n\n{name}\n" + "1\n" * 50)
    archive = Path(shutil.make_archive("a", kind, "top"))
    store.put(archive.name, archive.read_bytes())
    records = files.records(store.read(read_csv, f"{archive.name}/*.csv"), 3)
    assert records == files.records(read_csv("top"))
