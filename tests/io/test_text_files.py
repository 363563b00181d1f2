"""Finding files, decompressing and decoding them."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import subprocess
import sys
import traceback
import tracemalloc
from http.server import SimpleHTTPRequestHandler
from importlib import import_module
from pathlib import Path

import fsspec
import pytest

from daskmr import InputError, PlanError, read_csv, read_jsonl, read_pairs, read_parquet, read_text
from daskmr.core import mounts
from daskmr.core.context import own_task
from daskmr.io.files.compression import CODECS
from daskmr.io.formats.choosing import read_in_format
from daskmr.io.formats.paths import read_paths
from tests.io.servers import serving

COMPRESS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": import_module(CODECS["zstd"].module).compress,
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes or permissions")


@pytest.mark.parametrize(
    ("data", "encoding", "lines"),
    [
        (b"\xef\xbb\xbfa", None, ["a"]),
        (b"\xef\xbb\xbfa", "utf-8-sig", ["a"]),
        (b"\xef\xbb\xbf", None, []),
        (b"", None, []),
        (b"\n", None, [""]),
        (b"x\ry\n", None, ["x", "y"]),
        (b"aa\r\nbb\r\n", None, ["aa", "bb"]),
        (b"aa\nbb", None, ["aa", "bb"]),
        ("a\x0b\x0c\x85\u2028b\n".encode(), None, ["a\x0b\x0c\x85\u2028b"]),
        (b"a" * 100 + b"\nb", None, ["a" * 100, "b"]),
        (b"caf\xe9\n", "latin-1", ["café"]),
        ("\ufeffċ\nb".encode("utf-16-le"), "utf-16-le", ["ċ", "b"]),
    ],
)
def test_lines(files, data, encoding, lines):
    source = read_text(files.make("f", data), encoding=encoding)
    assert files.records(source) == files.records(source, count=5, size=4) == lines


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (b"a\ncaf\xe9\nb\n", None),
        (b"a\ncaf\x81\nb\n", "cp1252"),
        ("a\n\ud800x\nb\n".encode("utf-16", "surrogatepass"), "utf-16"),
    ],
)
def test_bytes_that_do_not_decode_name_their_line(files, data, encoding):
    source = read_text(files.make("f.txt", data), encoding=encoding)
    with pytest.raises(InputError, match=r"f\.txt:2: .*encoding="):
        files.records(source, count=2)
    placed, rejected = files.audit(source)
    assert placed == [("f.txt:1", "a"), ("f.txt:3", "b")]
    assert [entry.place for entry in rejected] == ["f.txt:2"]


def test_an_unknown_encoding_is_refused_at_once():
    for name in "utf-9", "hex":
        with pytest.raises(PlanError, match=name):
            read_text("f", encoding=name)


@pytest.mark.parametrize("suffix", COMPRESS)
def test_every_member_of_an_archive_is_read_in_one_split(files, suffix):
    source = read_text(
        files.make("f" + suffix, COMPRESS[suffix](b"a\nb") + COMPRESS[suffix](b"c\n"))
    )
    assert len(source.splits(4)) == 1
    assert files.records(source, 4, size=2) == ["a", "bc"]
    assert files.records(read_text(files.make("empty" + suffix))) == []


@pytest.mark.parametrize("suffix", COMPRESS)
def test_a_damaged_archive_is_named(files, suffix):
    whole = COMPRESS[suffix](b"".join(b"%d\n" % n for n in range(1000)))
    for data in whole[:-1], whole[:50], whole + whole[:50]:
        with pytest.raises(InputError, match=rf"cut\{suffix}: .*cut off"):
            files.audit(read_text(files.make("cut" + suffix, data)))
    with pytest.raises(InputError, match=rf"plain\{suffix}: cannot be read as"):
        files.records(read_text(files.make("plain" + suffix, "not compressed at all\n")))


def test_an_archive_without_its_suffix_is_named(files):
    with pytest.raises(InputError, match=r"f: .*gzip.*suffix"):
        files.records(read_text(files.make("f", gzip.compress(b"a\n"))))


@pytest.mark.parametrize(
    ("read", "start", "filler"), [(read_text, b"a\n", b"x"), (read_csv, b'a\n"', b"x\n")]
)
def test_a_huge_record_is_refused_without_being_read_whole(files, read, start, filler):
    files.make("f.gz", gzip.compress(start) + gzip.compress(filler * 2**20) * 500)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"f\.gz:2: .*max_record=100,000"):
            files.audit(read("f.gz", max_record=100_000))
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("size", [1, 4, 100])
def test_the_record_limit_is_exact(files, count, size):
    files.make("f", "ab\r\n12345\r\ncd\n")
    assert files.records(read_text("f", max_record=5), count, size) == ["ab", "12345", "cd"]
    with pytest.raises(InputError, match="f:2"):
        files.records(read_text("f", max_record=4), count, size)


def test_a_folder_is_read_in_order_without_its_hidden_files(files):
    for name in "b", "a/2", "a/1", "_SUCCESS", ".a.crc", ".git/x", "_temporary/0/y", "a.b":
        files.make(f"in/{name}", name)
    expected = [(os.path.join("in", *name.split("/")), name) for name in ("a/1", "a/2", "a.b", "b")]
    for spelling in "in", Path("in"), "in/*", "in/**", "in/**/*":
        pairs = files.pairs(read_text(spelling), 3)
        assert [(os.path.normpath(key), line) for key, line in pairs] == expected
    assert files.records(read_text(["in/_SUCCESS", "in/_t*/*/y"])) == ["_SUCCESS", "_temporary/0/y"]


@pytest.mark.parametrize("name", ["_a.txt", "day/_temporary/0/part-00000"])
def test_a_folder_does_not_seem_empty_because_all_its_data_is_left_out(files, name):
    def spellings():
        fsspec.filesystem("memory").put("_in/", "/left-out/", recursive=True)
        archives = [shutil.make_archive("in", kind, "_in") for kind in ("zip", "gztar")]
        return "_in", "memory://left-out/", *archives

    files.make("_in/.gitkeep")
    assert [files.records(read_text(path)) for path in spellings()] == [[]] * 4
    files.make(f"_in/{name}", "a line")
    for path in spellings():
        with pytest.raises(
            InputError, match=r"no files but under names that start with _.* '_[at]"
        ):
            files.records(read_text(path))
    files.make("_in/_SUCCESS")
    assert [files.records(read_text(path)) for path in spellings()] == [[]] * 4
    fsspec.filesystem("memory").rm("/left-out", recursive=True)


def test_spaces_and_brackets_are_part_of_a_name(files, monkeypatch):
    files.make("in [1]/data [2].txt", "literal")
    files.make("in [1]/data 2.txt", "pattern")
    assert files.pairs(read_text("in [1]/data [2].txt")) == [("in [1]/data [2].txt", "literal")]
    assert files.records(read_text("in [1]/*.txt")) == ["pattern", "literal"]
    monkeypatch.chdir("in [1]")
    assert files.pairs(read_text("data [0-9].txt")) == [("data 2.txt", "pattern")]


@pytest.mark.parametrize("name", ["nothing.txt", "*.nothing", "no/where/*"])
def test_missing_input_is_named(files, name):
    with pytest.raises(FileNotFoundError) as caught:
        read_text([files.make("there"), name]).size()
    assert str(caught.value).startswith(f"{name}: no ")


def test_a_worker_never_takes_a_missing_or_shortened_file_for_an_empty_one(files):
    source = read_text(files.make("f", "a\nb\n"))
    splits = source.splits(2)
    files.make("f", "a\n")
    with pytest.raises(InputError, match=r"f: .*it shrank"):
        list(splits[1].batches())
    os.remove("f")
    with pytest.raises(InputError, match=r"f: .*cannot see it"):
        list(splits[0].batches())


def test_a_source_sees_the_files_of_each_run(files):
    source = read_text("*.txt")
    files.make("a.txt", "a")
    assert (source.size(), files.records(source)) == (1, ["a"])
    pinned = source.pinned()
    files.make("b.txt", "b")
    assert files.records(pinned) == ["a"]
    assert (source.size(), files.records(source)) == (2, ["a", "b"])


def test_a_worker_in_a_container_finds_the_file_under_its_mount(files, monkeypatch, tmp_path):
    (split,) = read_text(files.make("host/f", "a")).splits(1)
    os.rename("host", "mount")
    monkeypatch.setenv("DASKMR_MOUNT", str(tmp_path / "mount"))
    with mounts.mounted_from(((tmp_path / "host").as_posix(),)):
        (batch,) = split.batches()
    assert list(batch.pairs(iter(batch.records()))) == [("host/f", "a")]


@posix
def test_links_are_followed_but_not_in_circles(files):
    files.make("in/a", "a")
    files.make("elsewhere/b", "b")
    os.symlink("../elsewhere", "in/linked")
    os.symlink(".", "in/loop")
    assert files.records(read_text("in")) == ["a", "b"]
    os.symlink("gone", "in/broken")
    with pytest.raises(InputError, match="broken"):
        read_text("in").size()


@posix
def test_a_pipe_is_refused(files):
    os.mkfifo("pipe")
    for name in "pipe", "pi*":
        with pytest.raises(InputError, match="pipe: workers cannot share a pipe"):
            read_text(name).size()


def test_a_url_is_streamed_and_its_secrets_are_never_shown(files):
    files.make("f.txt.gz", gzip.compress(b"a\nb\n"))
    with serving(SimpleHTTPRequestHandler) as host:
        url = f"http://me:%s@{host}/%s?v=1&X-Amz-Signature=%s"
        source = read_text(url % ("hush", "f.txt.gz", "hush"))
        pairs = files.pairs(source, count=3)
        with pytest.raises(InputError, match="absent") as caught:
            read_text(url % ("hush", "absent", "hush")).size()
    assert pairs == [(url % ("***", "f.txt.gz", "***"), line) for line in "ab"]
    assert "hush" not in f"{source} {caught.value}"


def test_small_files_share_tasks_evenly(files):
    for number in range(100):
        files.make(f"in/{number:03}", "a\n")
    assert [len(split.pieces) for split in read_text("in").splits(4)] == [25] * 4


def test_each_path_is_a_split_of_its_own(files):
    names = [files.make("a.gz", "not opened as gzip"), files.make("b")]
    assert len(read_paths(names).splits(1)) == 2
    assert files.pairs(read_paths(names)) == [(name, os.path.abspath(name)) for name in names]


@pytest.mark.parametrize("read", [read_text, read_csv, read_jsonl, read_parquet])
def test_an_empty_file_has_no_records(files, read):
    assert files.records(read(files.make("f")), count=3) == []


@pytest.mark.parametrize("paths", [5, [b"f"], "", io.StringIO])
def test_what_is_not_a_path_is_refused(paths):
    with pytest.raises(PlanError, match="expected a path"):
        read_text(paths)


def test_the_suffix_chooses_a_reader(files):
    files.make("t/a.CSV.gz", gzip.compress(b"n\n1\n"))
    assert files.records(read_in_format("t")) == [{"n": "1"}]
    assert files.records(read_in_format("t", format="text")) == ["n", "1"]
    assert files.records(read_in_format(files.make("t/b.jsonl", "[1]"))) == [[1]]
    with pytest.raises(PlanError, match=r"is csv and .* is jsonl"):
        read_in_format("t")


def test_local_text_and_csv_load_no_heavy_library(files):
    script = """
import sys, daskmr
for read, output in (daskmr.read_text, "out/"), (daskmr.read_csv, "out.csv"):
    (split,) = read("f*").splits(1)
    sink = daskmr.write_to(output)
    sink.prepare([])
    sink.commit([sink.write(0, (list(b.pairs(iter(b.records()))) for b in split.batches()))])
print(sorted({"fsspec", "msgspec", "numpy", "pandas", "pyarrow"} & set(sys.modules)))
"""
    files.make("f", "a\nb\n")
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
    assert Path("out.csv").read_text() == "key,a\nf,b\n"


@pytest.mark.parametrize("suffix", COMPRESS)
def test_a_damaged_member_is_never_taken_for_the_end(files, suffix):
    member = COMPRESS[suffix](b"a\n")
    for rest in b"?" + member[1:] + member, member[:-5]:
        with pytest.raises(InputError, match=f"f{suffix}: (cannot be read as|.* cut off)"):
            files.records(read_text(files.make(f"f{suffix}", member + rest)))


def test_padding_between_xz_streams_is_passed_over(files):
    files.make("f.xz", (lzma.compress(b"a\n" * 10**5) + bytes(2**17)) * 2)
    assert files.records(read_text("f.xz")) == ["a"] * 2 * 10**5


@pytest.mark.parametrize("read", [read_text, read_csv, read_jsonl])
def test_a_format_that_is_not_text_is_named(files, read):
    files.make("f.7z"), files.make("f.XLSX"), files.make("f.parquet")
    for name, advice in ("f.7z", "unpack"), ("f.XLSX", "as CSV"), ("f.parquet", "read_parquet"):
        with pytest.raises(InputError, match=f"{name}: this is not text .*{advice}"):
            read(name).size()


@posix
@pytest.mark.parametrize("paths", [".", "*.parquet"])
def test_a_broken_link_is_not_an_empty_file(files, paths):
    os.symlink("gone", "f.parquet")
    with pytest.raises(InputError, match=r"f\.parquet: cannot be read"):
        files.records(read_parquet(paths))


def test_a_file_url_is_its_path(files):
    url = Path(files.make("a b/é.txt", "a")).absolute().as_uri()
    assert files.pairs(read_text(url)) == [(url, "a")]


def test_brackets_in_a_remote_folder_are_not_a_pattern(files):
    memory = fsspec.filesystem("memory")
    memory.pipe({"/brackets/d [1]/a.txt": b"right", "/brackets/d 1/a.txt": b"wrong"})
    pairs = files.pairs(read_text("memory://brackets/d [1]/*.txt"))
    assert pairs == [("memory://brackets/d [1]/a.txt", "right")]
    memory.rm("/brackets", recursive=True)


def test_a_line_of_spaces_between_pairs_is_blank(files):
    assert files.pairs(read_pairs(files.make("f", "a\t1\n  \n \t\n"))) == [("a", "1"), (" ", "")]


class Refusing(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("name", ["listed.txt", "unlisted.txt"])
@pytest.mark.parametrize("form", ["{0}@{1}", "{1}?password={0}", "{1}?sig={0}"])
def test_a_refusal_is_named_and_no_traceback_shows_the_secret(files, form, name):
    files.make("listed.txt", "a")
    with serving(Refusing) as host:
        url = "http://" + form.format("hush", f"{host}/{name}")
        with pytest.raises(InputError, match="cannot be read: 403") as caught:
            files.records(read_text(url))
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_the_copy_of_a_url_is_named_without_its_query(files):
    files.make("f.txt", "a")
    with serving(SimpleHTTPRequestHandler) as host, own_task():
        source = read_paths(f"http://{host}/f.txt?sig=hush")
        assert [Path(copy).name for copy in files.records(source)] == ["f.txt"]
        assert "hush" not in repr(source.splits(1))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_byte_order_mark_is_named(files, encoding):
    files.make("f", "hello, world\n".encode(encoding))
    with pytest.raises(InputError, match=f"pass encoding='{encoding}'"):
        files.records(read_text("f"))
    assert files.records(read_text("f", encoding=encoding)) == ["hello, world"]
    assert "".join(files.records(read_text("f", delimiter="\0"))) == "hello, world\n"
