"""A zip or a tar gives the pairs of the folder that it was made from. Also ``read_files``."""

import gzip
import io
import os
import tarfile
import zipfile
from http.server import SimpleHTTPRequestHandler

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import (
    InputError,
    Job,
    agg,
    read_csv,
    read_files,
    read_json,
    read_jsonl,
    read_parquet,
    read_text,
    write_to,
)
from daskmr.core.context import current, own_task
from daskmr.io.formats.paths import read_paths
from tests.io.servers import serving

ZIPS = {"stored.zip": 0, "a.ZIP": zipfile.ZIP_DEFLATED, "lzma.zip": zipfile.ZIP_LZMA}
TARS = {"a.tar": "w", "a.tar.gz": "w:gz", "a.tgz": "w:gz", "a.tar.xz": "w:xz"}
every_kind = pytest.mark.parametrize("name", [*ZIPS, *TARS])
main_kinds = pytest.mark.parametrize("name", ["a.ZIP", "a.tar", "a.tar.gz"])
LINES = b"".join(b"%d\n" % n for n in range(300))


def packed(name, members):
    """Return an archive of ``(path, bytes)`` members. Text in place of bytes makes a link."""
    file = io.BytesIO()
    if name in ZIPS:
        with zipfile.ZipFile(file, "w") as archive:
            for path, data in members:
                info = zipfile.ZipInfo(path)
                info.external_attr = (0o120777 if isinstance(data, str) else 0o100644) << 16
                archive.writestr(info, data, ZIPS[name])
        return file.getvalue()
    with tarfile.open(fileobj=file, mode=TARS[name]) as archive:
        for path, data in members:
            info = tarfile.TarInfo(path)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.type, info.size = tarfile.DIRTYPE if path.endswith("/") else info.type, len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


@pytest.fixture
def pack(files):
    return lambda name, members: files.make(name, packed(name, members.items()))


@every_kind
def test_an_archive_gives_what_its_folder_gives_in_any_number_of_tasks(files, pack, name):
    members = {
        "./top/": b"",
        "./top/.DS_Store": b"\0\0\0\1Bud1\xff",
        "./top/_SUCCESS": b"x",
        "./top/a.txt": LINES,
        "./top/deep/empty": b"",
        "./top/deep/" + "é" * 80 + ".txt.gz": gzip.compress(b"x\n\xff\ny"),
        "__MACOSX/top/._a.txt": b"\0\5\x16\7\xff",
    }
    pack(name, members)
    for path, data in list(members.items())[1:]:
        files.make(f"folder/{path}", data)

    def audit(top, count):
        placed, rejected = files.audit(read_text(top), count, 200)
        places = [*(place for place, _ in placed), *(bad.place for bad in rejected)]
        return [record for _, record in placed], [
            p.replace(os.sep, "/").removeprefix(top) for p in places
        ]

    expected = audit("folder", 1)
    assert len(expected[1]) == 303
    for count in 1, 2, 9:
        assert audit(name, count) == expected
    assert [path for path in os.listdir() if path != "folder"] == [name]


@every_kind
def test_every_reader_takes_the_members_that_a_pattern_chooses(files, pack, name):
    table = io.BytesIO()
    pq.write_table(pa.table({"n": ["1", "2"]}), table, row_group_size=1)
    pack(
        name,
        {
            "README": b"hello",
            "t/day=3/a.csv": b"n\n1\n2\n",
            "t/day=3/a.json": b'[{"n": "1"}, {"n": "2"}]',
            "t/day=3/a.jsonl": b'{"n": "1"}\n{"n": "2"}',
            "t/day=3/a.parquet": table.getvalue(),
        },
    )
    readers = {"csv": read_csv, "json": read_json, "jsonl": read_jsonl, "parquet": read_parquet}
    for suffix, read in readers.items():
        expected = [(f"{name}/t/day=3/a.{suffix}", {"n": n, "day": "3"}) for n in "12"]
        assert files.pairs(read(f"{name}/**/*.{suffix}"), 3) == expected
    assert files.pairs(read_files(f"{name[0]}*{name[1:]}/README")) == [(f"{name}/README", b"hello")]
    assert len(files.pairs(read_files(f"{name}/t/"))) == 4
    with pytest.raises(FileNotFoundError, match=r"/\*\.csv: no member"):
        files.pairs(read_csv(f"{name}/*.csv"))
    with pytest.raises(InputError, match=r"a\.parquet: this is not text"):
        files.pairs(read_text(name))


def test_members_are_sorted_and_shared_out_unless_the_archive_is_one_stream(files, pack):
    for name, order, tasks in ("a.ZIP", "ab", 2), ("a.tar", "ab", 4), ("a.tar.gz", "ba", 1):
        source = read_text(pack(name, {"b": LINES, "a": LINES}))
        assert "".join(dict.fromkeys(path[-1] for path, _ in files.pairs(source))) == order
        assert len(source.splits(4)) == tasks


@main_kinds
def test_archives_are_opened_in_a_folder_and_within_each_other(files, name):
    inner = [(kind, packed(kind, [("x", b"1")])) for kind in ("a.tgz", "stored.zip")]
    files.make(f"in/{name}", packed(name, inner))
    paths = [os.path.join("in", f"{name}/{kind}/x") for kind, _ in inner]
    assert files.pairs(read_text("in"), 2) == [(path, "1") for path in paths]
    assert files.records(read_paths("in")) == [os.path.abspath(f"in/{name}")]
    data = b""
    for _ in range(6):
        data = packed(name, [(name, data)])
    with pytest.raises(InputError, match="within each other more than 4 deep"):
        files.pairs(read_text(files.make(name, data)))


@main_kinds
def test_links_are_read_as_in_a_folder(files, pack, name):
    pack(name, {"latest": "logs/a", "logs/a": b"1", "here": "logs", "logs/b": "../.b", ".b": b"2"})
    assert files.pairs(read_text(name)) == [(f"{name}/logs/a", "1"), (f"{name}/logs/b", "2")]
    with pytest.raises(InputError, match="links to '/elsewhere', outside the archive"):
        files.pairs(read_text(pack(name, {"a": "/elsewhere"})))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_hard_link_is_a_file(files, name):
    os.link(files.make("in/a", "1"), "in/b")
    with tarfile.open(name, TARS[name]) as archive:
        archive.add("in")
    assert files.pairs(read_text(name)) == [(f"{name}/in/a", "1"), (f"{name}/in/b", "1")]


def test_names_are_read_as_macos_and_windows_write_them(files):
    data = packed("stored.zip", [("top\\caf__.txt", b"1")]).replace(b"__", "é".encode())
    assert files.pairs(read_text(files.make("a.zip", data))) == [("a.zip/top/café.txt", "1")]


@every_kind
def test_an_archive_that_is_cut_off_loses_nothing_in_silence(files, name):
    data = packed(name, [("a", LINES), ("b", LINES)])
    # In a plain tar: within a member, just before a header, and within that header.
    for size in [1000, 2048, 2100] if name == "a.tar" else [0, len(data) // 2, len(data) - 5]:
        with pytest.raises(InputError, match=f"{name}.*(not a whole|cut off)"):
            files.audit(read_text(files.make(name, data[:size])))


def test_other_faults_of_an_archive_are_named(files):
    zipped, tar = (packed(name, [("a", b"hello"), ("b", b"1")]) for name in ("stored.zip", "a.tar"))
    flags = zipped.index(b"PK\1\2") + 8
    delta = [("t/_delta_log/0.json", b""), ("t/a.parquet", b"")]
    for name, data, message in [
        ("a.zip", zipped.replace(b"hello", b"jello"), "a.zip/a: .* fails its checksum"),
        ("a.zip", zipped[:flags] + b"\1" + zipped[flags + 1 :], "a.zip/a: .* has a password"),
        ("a.tar", tar[:1024] + b"?" + tar[1025:], "a.tar: .* damaged"),
        ("a.tar", gzip.compress(tar), "a.tar: this is not an archive but gzip data"),
        ("a.tgz", gzip.compress(gzip.compress(tar)), "not an archive but gzip data"),
        ("a.tar", tar + tar, "another archive follows"),
        ("a.tgz", packed("a.tgz", [("a", b"1"), ("./a", b"2")]), "a.tgz/a: .* two members"),
        ("a.tar", packed("a.tar", delta), "'t' is a Delta Lake table"),
    ]:
        with pytest.raises(InputError, match=message):
            files.audit(read_files(files.make(name, data)))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_plain_members_of_a_tar_may_lie_between_any_others(files, name, form):
    paths = ["a", "b", "c" * 100, "d" * 90 + "/" + "e" * 90, "f é", "g", "h", "i"]
    sizes = [1, 0, 511, 512, 513, 70_000, 1024, 3]
    members = {path: LINES.ljust(size)[:size] for path, size in zip(paths, sizes)}
    with tarfile.open(name, TARS[name], format=form) as archive:
        for path, data in members.items():
            info = tarfile.TarInfo(path)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    found = files.audit(read_files(name))[0]
    assert found == [(f"{name}/{path}", data) for path, data in members.items()]


@main_kinds
def test_an_archive_is_pinned_and_is_never_replaced_by_the_job_that_reads_it(files, pack, name):
    source = read_text(pack(name, {"a": b"old"})).pinned()
    assert source.files() == [os.path.abspath(name)]
    pack(name, {"a": b"new"})
    with pytest.raises(InputError, match="not the file that the job started with"):
        files.pairs(source)


def test_a_job_reads_archives_anywhere(files, pack, where):
    names = [pack(name, {"a": LINES, "b": LINES}) for name in ("a.ZIP", "a.tar", "a.tgz")]
    counts = Job().fold(agg.count).run(read_text(names), **where).to_dict()
    assert counts == {f"{name}/{member}": 300 for name in names for member in "ab"}


def test_read_files_gives_each_file_as_bytes_or_as_text(files):
    contents = {"a.png": b"\x89PNG\r\n", "b": b"", "c": "\ufeffé\r\nx\r".encode(), "d": b"\xe9"}
    names = [files.make(name, data) for name, data in contents.items()]
    for count, size in (1, 10**6), (3, 1):
        assert files.pairs(read_files(names), count, size) == list(contents.items())
        placed, rejected = files.audit(read_files(names, "utf-8"), count, size)
        assert placed == [("b", ""), ("c", "é\nx\n")]
        assert [bad.place for bad in rejected] == ["a.png", "d"]
    assert files.records(read_files("d", encoding="cp1252")) == ["é"]


def test_a_file_or_member_past_the_limit_is_refused_before_it_is_read(files, pack, monkeypatch):
    for name in files.make("big", bytes(101)), pack("a.ZIP", {"big": bytes(101)}):
        with pytest.raises(InputError, match=r"big: .*max_record=100 bytes: the file has 101"):
            read_files(name, max_record=100).pinned()
    cut_off = packed("a.tgz", [("big", os.urandom(10**6))])[: 10**5 * 5]
    files.make("a.tgz", cut_off), files.make("big.gz", gzip.compress(bytes(10**6)) + b"not gzip")
    for name in "a.tgz", "big.gz":
        with pytest.raises(InputError, match=r"big(\.gz)?: .*max_record=100 bytes"):
            files.records(read_files(name, max_record=100))
    monkeypatch.setattr("daskmr.io.files.input_file.MOST_LOADED_BYTES", 100)
    with pytest.raises(InputError, match=r"big: .* over the 100 bytes that are loaded"):
        files.records(read_parquet("a.ZIP"))


def test_mappers_of_whole_files_compile(files, monkeypatch):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)

    def words(path, text):
        for word in text.split():
            yield word, path

    names = [files.make(name, text) for name, text in [("a", "x\ny"), ("b", ""), ("c", "é")]]
    result = Job().map(words).run(read_files(names, encoding="utf-8"), workers=1)
    assert list(result) == [("x", "a"), ("y", "a"), ("é", "c")]
    assert result.figures.tasks()[0].tallies["batches compiled"]


@main_kinds
def test_an_archive_is_read_from_a_web_server(files, pack, name):
    pack(name, {"a.csv": b"n\n1\n", "b.txt": b"\xff"})
    with serving(SimpleHTTPRequestHandler) as host:
        url = f"http://{host}/{name}"
        assert files.pairs(read_csv(f"{url}/*.csv"), 2) == [(f"{url}/a.csv", {"n": "1"})]
        placed, [bad] = files.audit(read_text(f"{url}?token=secret"))
        assert len(placed) == 2 and bad.place == f"{url}/b.txt:1"


@main_kinds
def test_a_checkpoint_tells_the_members_of_an_archive_apart(files, pack, name):
    pack(name, {"a": b"1", "b": b"2", "large": os.urandom(5000)})
    for member, line in "a1", "b2", "b2":
        result = Job().sort().run(f"{name}/{member}", workers=1, checkpoint="work")
        assert list(result) == [(f"{name}/{member}", line)]
    assert all(task.resumed for task in result.figures.tasks())


@main_kinds
def test_an_empty_result_has_the_header_of_a_member(files, pack, name):
    source = read_csv(pack(name, {"a.csv": b"x,y\n"}))
    Job().run(source, workers=1, output=write_to("out.csv", key=None))
    assert files.tree()["out.csv"] == b"x,y\n"


def test_a_small_compressed_tar_does_not_seem_done_at_its_first_member(pack):
    """A task that had nothing left to read would not share its slow work."""
    [split] = read_text(pack("a.tgz", {f"{n}.txt": b"x\n" for n in range(9)})).splits(2)
    with own_task():
        shares = [current().progress.share_read for _ in split.batches()]
    assert len(shares) == 9 and 0 < shares[0] < 0.6


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_gnu_tars_that_are_incremental_or_were_given_a_file_twice(files, name):
    def entry(path, data=b"", link=""):
        info = tarfile.TarInfo(path)
        info.size, info.linkname = len(data), link
        info.type = tarfile.LNKTYPE if link else tarfile.REGTYPE
        header = bytearray(info.tobuf(tarfile.GNU_FORMAT))
        header[345:356], header[148:156] = b"15316112267", b" " * 8
        header[148:155] = b"%06o\0" % sum(header)
        return header + data + bytes(-len(data) % 512)

    entries = entry("a", b"1"), entry("b/"), entry("b/c", b"2")
    entries += entry("a", link="a"), entry("d", link="a")
    data = b"".join(entries) + bytes(1024)
    files.make(name, data if name == "a.tar" else gzip.compress(data))
    expected = [(f"{name}/a", b"1"), (f"{name}/b/c", b"2"), (f"{name}/d", b"1")]
    assert files.pairs(read_files(name)) == expected
