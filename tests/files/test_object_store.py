"""Reading from and committing to S3, against a moto server on loopback."""

import gzip
import logging
from pathlib import Path

import pytest
import s3fs
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from daskmr import InputError, Job, OutputError, agg, read_csv, read_parquet, read_text, write_to
from daskmr.context import TaskContext, running
from daskmr.figures import TaskFigures
from daskmr.sources.paths import read_paths


class Store:
    def __init__(self, port):
        self.options = {
            "key": "dummy",
            "secret": "not-a-real-secret",
            "endpoint_url": f"http://127.0.0.1:{port}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        self.system = s3fs.S3FileSystem(use_listings_cache=False, **self.options)
        self.system.mkdir("bucket")

    def put(self, key, data):
        """Store an object without a request, since one test needs over a thousand."""
        s3_backends["123456789012"]["aws"].put_object("bucket", key, data)

    def keys(self, prefix):
        return [key.removeprefix("bucket/") for key in self.system.find(f"bucket/{prefix}")]

    def read(self, reader, key):
        return reader(f"s3://bucket/{key}", storage_options=self.options)

    def output(self, key):
        return write_to(f"s3://bucket/{key}", storage_options=self.options)


@pytest.fixture(scope="module")
def store():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        yield Store(server.get_host_and_port()[1])
        server.stop()


def test_a_listing_of_over_a_thousand_objects_is_whole(store, files):
    names = [f"many/{number:04}.txt" for number in range(1005)]
    for name in [*names, "many/_SUCCESS", "many/_temporary/0.txt", "many/marker/", "many2/0.txt"]:
        store.put(name, name.encode())
    for spelling in "many", "many/*.txt":
        source = store.read(read_text, spelling)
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
    task = TaskContext(TaskFigures(0))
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
