"""Whole jobs, in each place, on files that other tests give straight to a reader or a writer."""

import gzip
import os
import zlib
from http.server import SimpleHTTPRequestHandler

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import LocalFileSystem

from daskmr import InputError, Job, read_parquet, read_text
from daskmr.io.files import part_folder
from tests.io.servers import serving


def lines(source, where):
    return [line for _, line in Job().run(source, **where)]


def test_a_table_with_a_log_is_refused(files, where):
    files.write("t/removed.parquet", [("a", 1)])
    files.make("t/_delta_log/00000000000000000001.json", "{}")
    with pytest.raises(InputError, match="Delta Lake"):
        Job().run(read_parquet("t"), **where)


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_links_in_a_circle_give_each_line_once(files, where):
    files.make("dir/sub/a.txt", "a")
    os.symlink("..", "dir/sub/up")
    os.symlink("..", "dir/sub/back")
    assert lines("dir/**/*.txt", where) == ["a"]


def test_other_codecs_are_read_or_named(files, where):
    files.make("in/a.bgz", gzip.compress(b"a\n"))
    files.make("in/b.deflate", zlib.compress(b"b\n"))
    assert lines("in", where) == ["a", "b"]
    for name, data in ("LZ4", b"\x04\x22\x4d\x18\x64\x40"), ("PNG", b"\x89PNG\r\n\x1a\n"):
        with pytest.raises(InputError, match=name):
            lines(read_text(files.make("f", data + bytes(20)), encoding="latin-1"), where)


def test_the_url_of_a_folder_is_refused(files, where):
    files.make("logs/a.txt", "a")
    with serving(SimpleHTTPRequestHandler) as host, pytest.raises(InputError, match="index page"):
        lines(f"http://{host}/logs/", where)


class NoExclusiveFiles(ArrowFSWrapper):
    """The local disk, with the modes that HDFS has."""

    protocol = "noexclusive"

    def __init__(self):
        super().__init__(LocalFileSystem())


def test_a_folder_is_written_without_exclusive_files(files, where, tmp_path, monkeypatch):
    def register(system=NoExclusiveFiles):
        fsspec.register_implementation(system.protocol, system, clobber=True)

    class Registering:
        """Makes the file system known wherever a task is unpickled."""

        def __reduce__(self):
            return register, ()

    monkeypatch.setattr(part_folder, "_SETTLING_SECONDS", 0)
    register()
    job = Job().map(lambda index, text, _=Registering(): [(text, index)])  # noqa: B008
    job.run(["a"], output=f"noexclusive://{tmp_path.as_posix()}/out/", **where)
    written = files.tree("out")
    assert (written["part-00000"], written["_SUCCESS"]) == (b"a\t0\n", b"")
