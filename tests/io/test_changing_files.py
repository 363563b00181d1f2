"""A job reads its files as they were when it started, or it refuses."""

import gzip
import math
import os
import pickle
import shutil
import time
import zlib
from pathlib import Path

import fsspec
import pytest

from daskmr import InputError, Job, agg, read_csv, read_jsonl, read_pairs, read_parquet
from daskmr import read_text as text
from daskmr.core import mounts
from daskmr.core.context import own_task
from daskmr.engine import planning
from daskmr.io.files import listing
from daskmr.io.files.fingerprints import GREW, Care, pinning_with
from daskmr.io.files.opening import changed_file
from daskmr.io.formats.paths import read_paths
from daskmr.mrjob._adapter.inputs import read_input
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.protocol import TextValueProtocol

LINES = b"".join(b"%05d\n" % number for number in range(5000))
EDITED = LINES.replace(b"02500", b"77777")
CHANGED = "log: this is not the file that the job started with"


@pytest.fixture
def large(monkeypatch):
    """Treat small files as very large ones are treated: at first only their ends are read."""
    monkeypatch.setattr(listing, "_CHECKSUM_BYTES", 0)
    monkeypatch.setattr(listing, "_OPENING_BYTES", Care().most_bytes)


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def rewrite(path, data=EDITED, seconds_later=1):
    before = os.stat(path)
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:  # The system's clock moves in ticks.
        Path(path).write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + seconds_later * 10**9))


def replace(path, data):
    Path("new").write_bytes(data)
    shutil.copystat(path, "new")
    os.replace("new", path)


def rotate(path):
    os.rename(path, f"{path}.1")
    Path(path).write_bytes(b"later\n" * 9000)


CHANGES = {
    "truncated": lambda path: os.truncate(path, 600),
    "rewritten at the same size": rewrite,
    "rewritten, with its time set back": lambda path: rewrite(path, seconds_later=0),
    "rewritten longer": lambda path: rewrite(path, b"first\n" + LINES),
    "replaced at the same size and time": lambda path: replace(path, EDITED),
    "replaced by a longer one": lambda path: replace(path, EDITED + b"more\n"),
    "rotated": rotate,
    "edited in the middle, and appended to": lambda path: rewrite(path, EDITED + b"more\n"),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_every_split_of_a_changed_file_is_refused(files, request, change, is_large):
    if is_large:
        request.getfixturevalue("large")
    splits = text(files.make("log", LINES)).splits(3)
    CHANGES[change]("log")
    for split in splits:
        with pytest.raises(InputError, match=CHANGED):
            next(split.batches())


@pytest.mark.parametrize("change", list(CHANGES)[:4])
def test_no_record_is_made_of_bytes_that_change_during_a_read(files, large, change):
    batches = files.batches(text(files.make("log", LINES)), size=600)
    assert len(next(batches).records()) == 100
    CHANGES[change]("log")
    with pytest.raises(InputError, match=CHANGED):
        next(batches)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot rename a file that is open")
@pytest.mark.parametrize("later", [b"", b"from a writer that still has it open\n"])
def test_a_log_that_is_rotated_during_a_read_fails_the_job(files, large, later):
    def rotating(path, line):
        if line == "00000":
            rotate("log")
            append("log.1", later)
        yield line, 1

    files.make("log", LINES + b"later\n" * 300_000)
    with pytest.raises(InputError, match=f"{CHANGED}: it was renamed"):
        Job().map(rotating).run("log", workers=1, partitions=1)


def test_a_small_file_with_the_same_content_is_the_same_file(files):
    source = text(files.make("log", LINES)).pinned()
    replace("log", LINES)
    os.utime("log", (0, 0))
    assert files.records(source, 2) == LINES.decode().split()


@pytest.mark.parametrize(
    ("read", "suffix"),
    [
        (text, "txt"),
        (read_csv, "csv"),
        (read_jsonl, "jsonl"),
        (read_parquet, "parquet"),
        (read_pairs, "tsv"),
        (read_pairs, "tsv.gz"),
        (read_paths, "txt"),
        (lambda path: read_input([path], TextValueProtocol().read), "txt"),
    ],
)
def test_every_reader_notices_a_change(files, read, suffix):
    files.write(f"f.{suffix}", [("a", 1), ("b", 2)])
    source = read(f"f.{suffix}").pinned()
    files.write(f"f.{suffix}", [("a", 3), ("b", 4)])
    with pytest.raises(InputError, match="not the file that the job started with"):
        files.audit(source, 2)


@pytest.mark.parametrize(
    ("before", "later", "lines"),
    [
        ("a\nb\n", "c\nhal", ["a", "b"]),
        ("a\nhal", "f\nc\n", ["a"]),
        ("hal", "f", []),
        ("a\nb", "", ["a", "b"]),
        ("a\nb", "\nc", ["a", "b"]),
        ("a\r\nb\r", "\nc\r\n", ["a", "b"]),
        ("a\rb\rhal", "f\r", ["a", "b"]),
        ("", "a\n", []),
    ],
)
def test_a_log_is_read_as_far_as_it_went_with_no_half_line(files, before, later, lines):
    source = text(files.make("log", before)).pinned()
    append("log", later.encode())
    for count in 1, 2, 3, 12:
        assert files.records(source, count, size=3) == files.records(source, count) == lines


@pytest.mark.parametrize(
    ("read", "whole", "records"),
    [
        (read_csv, 'n,t\n1,é\n2,"é"\n', [{"n": "1", "t": "é"}]),
        (read_jsonl, '[1]\n["é"]\n', [[1]]),
        (read_pairs, "a\t1\nb\té1\n", [("a", "1")]),
        (lambda path: read_input([path]), "a\né1\n", [b"a"]),
    ],
)
def test_every_line_reader_leaves_out_a_half_line(files, read, whole, records):
    source = read(files.make("log", whole.encode()[:-3])).pinned()
    append("log", whole.encode()[-3:])
    for count in 1, 4:
        assert [record for _, record in files.audit(source, count)[0]] == records


def test_a_compressed_log_may_grow_by_members_or_within_one(files):
    source = text(files.make("a.gz", gzip.compress(b"a\n"))).pinned()
    append("a.gz", gzip.compress(b"b\n")[:12])
    assert files.records(source) == ["a"]

    with gzip.open("b.gz", "wb") as log:
        log.write(LINES + b"hal")
        log.flush(zlib.Z_SYNC_FLUSH)
        source = text("b.gz").pinned()
        with pytest.raises(InputError, match=r"b\.gz: .*cut off or unfinished"):
            files.records(source)
        log.write(b"f\n")
    assert files.records(source) == files.records(source, size=7) == LINES.decode().split()


def test_a_copy_on_a_worker_is_compared_whichever_file_it_is(files, large, monkeypatch, tmp_path):
    for number in range(300):
        files.make(f"host/{number:03}.log", LINES[:9000] if number == 299 else "a\n")
    with pinning_with(Care(most_bytes=math.inf)):
        source = text("host").pinned()
    shutil.copytree("host", "mount")
    append("mount/299.log", b"later\n")
    monkeypatch.setenv("DASKMR_MOUNT", str(tmp_path / "mount"))
    with mounts.mounted_from(((tmp_path / "host").as_posix(),)):
        assert len(files.records(source, 2)) == 299 + 1500
        files.make("mount/257.log", "b\n")
        with pytest.raises(InputError, match=f"257.{CHANGED}"):
            files.records(source, 2)


def test_a_remote_file_is_checked_before_and_after_it_is_read(files):
    memory = fsspec.filesystem("memory")
    memory.pipe("/changing/log", LINES)
    source = text("memory://changing").pinned()
    batches = files.batches(source, size=600)
    next(batches)
    memory.pipe("/changing/log", EDITED)
    for reading in batches, files.batches(source):
        with pytest.raises(InputError, match=CHANGED):
            list(reading)
    memory.rm("/changing", recursive=True)


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="needs /proc")
def test_a_file_whose_size_means_nothing_is_read_to_its_end(files):
    assert files.records(text("/proc/version"), 2) == Path("/proc/version").read_text().splitlines()


@pytest.mark.parametrize(
    ("before", "copied"), [(b"a\nhal", b"a\n"), (b"\0\nhal", b"\0\nhal")], ids=["text", "binary"]
)
def test_a_callback_that_opens_a_grown_file_gets_it_as_it_was(files, before, copied):
    source = read_paths(files.make("log", before)).pinned()
    append("log", b"f\n")
    with own_task():
        assert [Path(path).read_bytes() for path in files.records(source)] == [copied]


def changing(path, change):
    """Return a job that counts lines, and changes the file when it meets the first of them."""
    path = os.path.abspath(path)

    def mapper(_, line):
        if line == "00000":
            with open(path, "r+b") as file:
                change(file)
        yield len(line), 1

    return Job().map(mapper).fold(agg.sum)


def test_a_job_whose_input_is_truncated_publishes_nothing(files, where):
    job = changing(files.make("log", LINES + b"other\n" * 60_000), lambda file: file.truncate(600))
    with pytest.raises(InputError, match=f"{CHANGED}: it shrank"):
        job.run("log", output="out/", partitions=1, skip_errors=9, **where)
    assert list(files.tree()) == ["log"]


@pytest.mark.parametrize(("half", "rest"), [(b"", b"hal"), (b"hal", b"f\nnext\n")])
def test_a_job_reads_a_log_that_grows_under_it(files, where, half, rest):
    job = changing(files.make("log", LINES + half), lambda file: (file.read(), file.write(rest)))
    assert job.run("log", partitions=1, **where).to_dict() == {5: 5000}


def each_line(path, line):
    yield line, 1


def test_a_compiled_job_reads_the_same_pinned_file(files, monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    job, source = Job().map(each_line).fold(agg.sum), text(files.make("log", "a\na\nhal")).pinned()
    append("log", b"f\n")
    result = job.run(source, workers=1)
    assert result.to_dict() == {"a": 2}
    assert sum(task.tallies["batches compiled"] for task in result.figures.tasks())
    rewrite("log", b"b\nb\nhalf\n")
    with pytest.raises(InputError, match=CHANGED):
        job.run(source, workers=1)


class Appending(MRJob):
    def mapper_raw(self, path, uri):
        with open(path, "a") as file:
            file.write("hal")
        yield "lines", len(Path(path).read_text().splitlines())


def test_a_file_that_changes_while_mapper_raw_has_it_is_refused(files):
    job = Appending([files.make("log", "a\n"), "--no-conf", "--num-cores", "2"])
    with job.make_runner() as runner, pytest.raises(Exception, match=f"{CHANGED}: it grew"):
        runner.run()


def touching(path, touch):
    """Return a job that counts lines, and calls ``touch`` on the file in each attempt."""
    path = os.path.abspath(path)

    def mapper(_, line):
        if line == "00000":
            before = os.stat(path)
            while os.stat(path).st_ctime_ns == before.st_ctime_ns:
                touch(path)
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        yield len(line), 1

    return Job().map(mapper).fold(agg.sum)


on_posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no time of a status change")


@on_posix
def test_a_backup_that_restores_the_times_does_not_fail_a_job(files, large, where, capsys):
    job = touching(files.make("log", LINES + b"other\n" * 90_000), lambda p: Path(p).read_bytes())
    assert job.run("log", partitions=1, **where).to_dict() == {5: 95_000}
    assert capsys.readouterr().err.count("log was touched") == 1


@on_posix
def test_a_rewrite_is_not_taken_for_a_backup(files, large):
    def edit(path):
        with open(path, "r+b") as file:
            file.seek(498_000)  # The job has yet to read this.
            file.write(os.urandom(2).hex().encode())

    job = touching(files.make("log", LINES + b"other\n" * 90_000), edit)
    with pytest.raises(InputError, match=f"{CHANGED}: its content is different"):
        job.run("log", partitions=1, workers=1)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_file_that_was_long_at_rest_is_refused(files, large, change, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(time, "time_ns", lambda: 2**63)
        source = text(files.make("log", LINES)).pinned()
    assert len(files.records(source, 2)) == 5000
    CHANGES[change]("log")
    with pytest.raises(InputError, match=CHANGED):
        files.records(source, 2)


LONG_LOG = LINES + b"older\n" * 90_000


def edit_and_append(file):
    """Edit a line that has been read and one that has not, but neither end of the file."""
    for place in 1200, len(LONG_LOG) - 6000:
        file.seek(place)
        file.write(b"a\nabc\n")
    file.seek(len(LONG_LOG))
    file.write(b"appended\n")


@pytest.fixture
def recent(monkeypatch):
    """Give a small file its checksums only as a larger one gets them: for being recent."""
    monkeypatch.setattr(listing, "_CHECKSUM_BYTES", 0)


def test_a_log_in_use_that_is_edited_as_it_grows_fails_the_job(files, recent, where):
    job = changing(files.make("log", LONG_LOG), edit_and_append)
    with pytest.raises(InputError, match=f"{CHANGED}: its content is different"):
        job.run("log", partitions=1, **where)


def test_a_log_at_rest_that_is_edited_as_it_grows_is_read_anew(files, recent, where, capsys):
    job = changing(files.make("log", LONG_LOG), edit_and_append)
    os.utime("log", (10**9, 10**9))
    assert job.run("log", partitions=1, **where).to_dict() == {5: 94_998, 1: 2, 3: 2, 8: 1}
    assert capsys.readouterr().err.count("log has grown, so the job starts again") == 1


def test_the_doubt_about_a_file_survives_pickling():
    assert pickle.loads(pickle.dumps(changed_file("log", GREW))).doubt == GREW


def test_a_bag_reads_a_grown_log_as_it_was_whenever_it_is_computed(files, large):
    job = Job().map(lambda _, line: [(len(line), 1)]).fold(agg.sum)
    bag = job.to_bag(files.make("log", LONG_LOG))
    append("log", b"appended\n")
    assert bag.compute(scheduler="sync") == [(5, 95_000)]
    with open("log", "r+b") as file:
        edit_and_append(file)
    with pytest.raises(InputError, match=f"{CHANGED}: its content is different"):
        bag.compute(scheduler="sync")


def test_each_split_of_an_edited_log_is_as_it_was_or_is_refused(files, recent):
    lines = [f"{number:06}" for number in range(60_000)]
    source = text(files.make("log", "\n".join(lines) + "\n")).pinned()
    append("log", b"appended\n")
    assert files.records(source, 7, size=5000) == files.records(source, size=2**20) == lines
    with open("log", "r+b") as file:
        file.seek(210_000)
        file.write(b"edited")
    first, middle, last = source.splits(3)
    for split, own in (first, lines[:20_000]), (last, lines[40_000:]):
        assert [line for batch in split.batches() for line in batch.records()] == own
    with pytest.raises(InputError, match=CHANGED):
        list(middle.batches())


def test_a_callback_that_opens_a_file_gets_no_edited_one(files, recent):
    source = read_paths(files.make("log", LINES)).pinned()
    rewrite("log")
    with own_task(), pytest.raises(InputError, match=CHANGED):
        files.records(source)


@on_posix
@pytest.mark.parametrize("change", CHANGES)
def test_a_long_listing_is_pinned_without_opening_its_files(files, large, change, monkeypatch):
    monkeypatch.setattr(listing, "_MANY_FILES", 1)
    files.make("log", LINES)
    with monkeypatch.context() as later, pinning_with(Care(trusts_status=True)):
        later.setattr(time, "time_ns", lambda: 2**63)
        later.delattr(os, "open")
        source = text("log").pinned()
    assert files.records(source) == LINES.decode().split()
    CHANGES[change]("log")
    with pytest.raises(InputError, match=CHANGED):
        files.records(source)
