"""The files of a large folder travel in bundles, and are read just as they would be one by one."""

import gzip
import os
import pickle
import random
import time
import zipfile
from pathlib import Path

import pytest

from daskmr import InputError, PlanError, read_files, read_json, read_text
from daskmr.io.files import listing, storage
from daskmr.io.files.fingerprints import Care, pinning_with
from daskmr.io.files.shares import one_by_one
from daskmr.io.formats.choosing import input_format

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no ctime")


@pytest.fixture
def pin(files, monkeypatch):
    """Make a folder, and return what pins a source as a job would a day later."""
    monkeypatch.setattr(listing, "_MANY_FILES", 30)
    monkeypatch.setattr(storage, "MOST_FILES", 10)
    pick = random.Random(1).randrange
    for number in range(60):
        files.make(f"in/{number:02}.txt", f"{number}\n" * pick(1, 400))

    def pinned(source, bundles=True, **care):
        tomorrow = time.time_ns() + 24 * 3600 * 10**9
        with monkeypatch.context() as later, pinning_with(Care(**{"trusts_status": True} | care)):
            later.setattr(time, "time_ns", lambda: tomorrow)
            later.setattr(storage, "FEWEST_FILES", 3 if bundles else 1000)
            return source.pinned()

    return pinned


def bundles_in(source):
    return sum(bool(file.bundle) for file in source._bundled())


ODDITIES = {
    "none": lambda files: None,
    "hidden": lambda files: files.make("in/15.txt.inprogress", "x"),
    "empty": lambda files: files.make("in/15a.txt", ""),
    "large": lambda files: files.make("in/15a.txt", "line\n" * 20_000),
    "suffix": lambda files: files.make("in/15.txt.gz", gzip.compress(b"packed\n")),
    "folder": lambda files: [files.make(f"in/15/{n}.txt", f"{n}\n") for n in range(12)],
    "packed": lambda files: [files.make(f"in/z/{n}.gz", gzip.compress(b"z\n")) for n in range(5)],
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_bundles_change_neither_the_listing_nor_the_splits(files, pin, oddity):
    ODDITIES[oddity](files)
    bundled, plain = pin(read_text("in")), pin(read_text("in"), bundles=False)
    assert bundles_in(bundled) >= 4
    assert not bundles_in(plain)
    assert bundled.listing() == plain.listing()
    assert (bundled.size(), bundled.files()) == (plain.size(), plain.files())
    for count in 1, 2, 3, 7, 100:
        splits, expected = pickle.loads(pickle.dumps(bundled.splits(count))), plain.splits(count)
        assert [one_by_one(split.pieces) for split in splits] == [s.pieces for s in expected]
        assert list(map(str, splits)) == list(map(str, expected))
    assert files.pairs(bundled) == files.pairs(plain)


@pytest.mark.parametrize("pattern", ["in/*", "in/[0-3]*.txt", "in/*.txt*", "in/*.inprogress"])
def test_a_pattern_finds_in_bundles_what_it_finds_without(files, pin, pattern, monkeypatch):
    for name in ".15.txt", "_15.txt", "15.txt.inprogress", ".15.inprogress", "15.csv":
        files.make(f"in/{name}", "odd\n")
    bundled = pin(read_text(pattern))
    assert bundles_in(bundled) or "inprogress" in pattern
    monkeypatch.delattr(storage.LocalStorage, "glob_in_bundles")
    assert bundled.listing() == pin(read_text(pattern)).listing()


def test_a_pattern_still_refuses_output_that_is_half_replaced(files, pin):
    files.make("in/part-0.txt", "1")
    files.make("in/x.txt", "the largest of its bundle\n" * 99)
    files.make("in/y.txt", "1")
    files.make(f"in/{storage.JOURNAL}", "1")
    with pytest.raises(InputError, match="has not finished replacing"):
        pin(read_text("in/*.txt"))


@pytest.mark.parametrize("name", ["in", "in/*"])
def test_a_link_to_a_listed_file_is_still_left_out(files, pin, name):
    files.make("in/sub/other.txt", "other\n")
    expected = pin(read_text(name)).files()
    os.symlink("../15.txt", "in/sub/link.txt")
    assert pin(read_text(name)).files() == expected


@pytest.mark.parametrize("care", [{"trusts_status": False}, {"recent_seconds": 10**6}])
def test_files_that_need_checksums_get_them(pin, care):
    assert all(file.pin.blocks for file in pin(read_text("in"), **care).listing())


def test_a_file_that_has_just_been_written_is_in_no_bundle(pin, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: os.stat("in/00.txt").st_ctime_ns)
    assert not any(entry.bundle for entry in storage.LOCAL.walk_in_bundles("in"))


def test_the_folders_of_a_table_still_give_columns(files, pin):
    for number in range(40):
        files.make(f"table/day=7/{number:02}.json", f'{{"n": {number}}}')
    assert files.records(pin(read_json("table"))) == [{"n": n, "day": "7"} for n in range(40)]


def test_a_change_is_noticed_and_its_file_is_named(files, pin):
    source, path = pin(read_files("in")), Path("in/33.txt")
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The system's clock moves in ticks.
        path.write_bytes(b"x" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=r"33\.txt: this is not the file that the job started"):
        files.records(source)


def test_a_file_that_is_too_large_is_refused_before_any_task(files, pin):
    pin(read_files("in", max_record=1200))
    files.make("in/33.txt", "x" * 1201)
    with pytest.raises(InputError, match=r"33\.txt: .*the file has 1,201"):
        pin(read_files("in", max_record=1200))


def test_a_pattern_still_leads_into_each_of_many_archives(pin):
    for number in range(5):
        with zipfile.ZipFile(f"{number}.zip", "w") as archive:
            archive.writestr("wanted.txt", "yes")
            archive.writestr("other.txt", "no")
    listed = pin(read_text("*.zip/wanted.txt")).listing()
    assert [file.name for file in listed] == [f"{number}.zip/wanted.txt" for number in range(5)]


def test_compressed_files_each_name_their_own_format(files, monkeypatch):
    for name in *(f"{number}.csv.gz" for number in range(9)), "9.jsonl.gz":
        files.make(f"in/{name}", gzip.compress(b"1\n"))
    monkeypatch.setattr(time, "time_ns", lambda: 2**63)
    with pytest.raises(PlanError, match="several formats"):
        input_format(["in"])
