"""Which files a folder or a pattern stands for, and which files are not text."""

import bz2
import gzip
import lzma
import os
import sys
import zlib

import fsspec
import pyarrow as pa
import pytest

from daskmr import InputError, Job, PlanError, read_csv, read_jsonl, read_parquet, read_text
from daskmr.engine.local import pool
from daskmr.io.files import listing
from daskmr.io.files.storage import LocalStorage
from daskmr.io.formats import write_to
from daskmr.mrjob._adapter.inputs import read_input
from daskmr.mrjob.protocol import TextValueProtocol

posix = pytest.mark.skipif(os.name != "posix", reason="needs links")


@pytest.mark.parametrize("paths", ["t", "t/*", "t/**/*.csv", "t/_day=*/"])
def test_a_partition_is_not_hidden(files, paths):
    files.make("t/_day=1/a.csv", "n\n5\n")
    files.make("t/_temporary/_day=2/a.csv", "n\n6\n")
    assert files.records(read_csv(paths)) == [{"n": "5", "_day": "1"}]


def test_files_that_are_still_being_copied_are_left_out(files):
    for name in "a.txt", "b.txt._COPYING_", "c.txt.crdownload", "d.txt_.gstmp", "~$a.txt":
        files.make(f"in/{name}", name)
    assert files.records(read_text("in")) == files.records(read_text("in/*")) == ["a.txt"]
    for named in "in/b.txt._COPYING_", "in/*._COPYING_":
        assert files.records(read_text(named)) == ["b.txt._COPYING_"]


def test_a_job_reads_partitions_and_no_unfinished_file(files, where):
    files.make("t/_day=1/a.txt", "a")
    files.make("t/_day=1/b.txt._COPYING_", "b")
    assert [line for _, line in Job().run("t", **where)] == ["a"]


@pytest.mark.parametrize(
    ("log", "folder", "format"),
    [
        ("_delta_log/00000000000000000001.json", "year=1", "Delta Lake"),
        (".hoodie/hoodie.properties", "2024/01", "Hudi"),
        ("metadata/00001-ab.metadata.json", "data/year=1", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(files, log, folder, format):
    part = f"lake/t/{folder}/removed.parquet"
    files.write(part, [("a", 1)])
    files.make("lake/metadata/notes.txt")
    assert len(files.records(read_parquet("lake/**/*.parquet"))) == 1
    files.make(f"lake/t/{log}", "{}")
    for paths in "lake", "lake/t", f"lake/t/{folder}", "lake/**/*.parquet":
        with pytest.raises(InputError, match=f"the folder 't' is an? {format} table"):
            read_parquet(paths).size()
    assert len(files.records(read_parquet([part]))) == 1


@pytest.mark.parametrize("others", [1, 30])
def test_a_remote_table_is_found_among_few_folders_or_many(others):
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/lake/{name}/a.parquet": b"x" for name in [*range(others), "t"]})
    memory.pipe("/lake/t/_delta_log/0.json", b"{}")
    for paths in "memory://lake", "memory://lake/*/*.parquet":
        with pytest.raises(InputError, match="'t' is a Delta Lake table"):
            read_parquet(paths).size()
    memory.rm("/lake", recursive=True)


@posix
@pytest.mark.parametrize("paths", ["dir", "dir/**", "dir/**/*", "dir/**/*.txt", "dir/*/**/*.txt"])
def test_links_never_make_a_file_count_twice(files, paths):
    files.make("dir/sub/a.txt", "a")
    for link, target in ("sub/up", ".."), ("sub/back", ".."), ("latest", "sub"):
        os.symlink(target, f"dir/{link}")
    os.symlink("a.txt", "dir/sub/current.txt")
    assert files.pairs(read_text(paths)) == [("dir/sub/a.txt", "a")]


@posix
def test_a_link_leads_out_of_a_folder_but_not_above_it(files):
    files.make("outside/b.txt", "b")
    files.make("unrelated.txt", "c")
    os.mkdir("dir")
    for link, target in ("out", "../outside"), ("top", ".."), ("also.txt", "../unrelated.txt"):
        os.symlink(target, f"dir/{link}")
    for paths in "dir", "dir/**/*.txt":
        assert files.pairs(read_text(paths)) == [("dir/also.txt", "c"), ("dir/out/b.txt", "b")]


@pytest.mark.parametrize(
    ("suffix", "compress"), [(".bgz", gzip.compress), (".deflate", zlib.compress)]
)
def test_the_codecs_of_bgzip_and_hadoop_are_read(files, suffix, compress):
    data = compress(b"n\n" + b"1\n" * 20_000) + compress(b"2\n")
    rows = files.records(read_csv(files.make(f"f.csv{suffix}", data)), 2, size=999)
    assert rows == [{"n": "1"}] * 20_000 + [{"n": "2"}]
    with pytest.raises(InputError, match="cut off"):
        files.records(read_text(files.make(f"cut{suffix}", data[:-2])))
    with pytest.raises(PlanError, match="cannot tell a format"):
        write_to(f"out.csv{suffix}")


SAMPLE = b"".join(b"%d\n" % number for number in range(300))


@pytest.mark.parametrize(
    ("data", "what"),
    [
        (gzip.compress(SAMPLE), r"gzip data.*\.gz"),
        (bz2.compress(SAMPLE), "bz2 data"),
        (lzma.compress(SAMPLE), "xz data"),
        (zlib.compress(SAMPLE), "zlib data"),
        (pa.compress(SAMPLE, "zstd", asbytes=True), "zstd data"),
        (pa.compress(SAMPLE, "lz4", asbytes=True), "LZ4 data; decompress it"),
        (b"PK\x03\x04" + SAMPLE, "an archive"),
        (b"\x89PNG\r\n\x1a\n" + SAMPLE, "a PNG image"),
    ],
    ids=lambda value: value[:3] if isinstance(value, str) else "",
)
def test_what_is_not_text_is_named_whatever_the_options(files, data, what):
    files.make("f", data)
    sources = [read("f") for read in (read_text, read_csv, read_jsonl)]
    sources += [read_text("f", encoding="latin-1"), read_input(["f"], TextValueProtocol().read)]
    for source in sources:
        for split in source.splits(2):
            with pytest.raises(InputError, match=f"f: this is not text but {what}"):
                next(split.batches())


def test_a_job_that_skips_errors_does_not_skip_a_whole_file(files, where):
    with pytest.raises(InputError, match="f: this is not text but gzip"):
        Job().run(files.make("f", gzip.compress(SAMPLE)), skip_errors=10**6, **where)


def test_text_in_a_wide_encoding_is_not_skipped_line_by_line(files):
    for bits in 16, 32:
        with pytest.raises(InputError, match=f"pass encoding='utf-{bits}'"):
            files.audit(read_text(files.make("f", "a\nb\n".encode(f"utf-{bits}"))))


def test_text_that_only_resembles_a_signature_is_read(files):
    for line in "BZh9 is a word", "PAR1,PAR2", "%PDF-files", "SEQ", "x" * 257 + "ustar":
        assert files.records(read_text(files.make("f", line))) == [line]
    with pytest.raises(InputError, match=r"f\.lz4: this is not text but LZ4"):
        read_text(files.make("f.lz4", b"\0\0\0\x01")).size()


def test_many_tiny_files_are_read_in_order_by_workers_that_start_early(files, monkeypatch):
    # With this module loaded, the job may be for a cluster, and so starts no workers early.
    monkeypatch.delitem(sys.modules, "distributed", raising=False)
    monkeypatch.setattr(listing, "_MANY_FILES", 30)
    events, pin = [], LocalStorage.pin
    monkeypatch.setattr(pool, "warm_up", lambda *_: events.append("workers"))
    monkeypatch.setattr(LocalStorage, "pin", lambda *given: events.append("pin") or pin(*given))
    expected = [(os.path.join("in", f"{n:02}.txt"), "x" * 100 * n) for n in range(1, 31)]
    for name, line in expected:
        files.make(name, line + "\n")
    assert list(Job().run("in", workers=2)) == expected
    assert events[:31] == ["workers"] + ["pin"] * 30


def test_a_link_keeps_its_suffix_in_a_path_that_goes_up(files):
    files.make("sub/other")
    os.symlink(files.make("blob", gzip.compress(b"hi\n")), "a.gz")
    assert files.pairs(read_text("sub/../a.gz")) == [("sub/../a.gz", "hi")]


def test_the_order_of_a_set_decides_nothing(files):
    names = [files.make(letter, letter) for letter in "abcdefgh"]
    assert files.records(read_text(set(names))) == names
    with pytest.raises(PlanError, match="columns in order"):
        read_csv("a", names=set(names))
