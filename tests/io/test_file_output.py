"""Output formats, and committing output whole."""

import enum
import os
import shutil
import subprocess
import sys
import threading
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from daskmr import (
    InputError,
    OutputError,
    PlanError,
    read_csv,
    read_jsonl,
    read_pairs,
    read_parquet,
    read_text,
    write_to,
)
from daskmr.core.context import TaskContext, running
from daskmr.core.metrics import MARKED, TaskMetrics
from daskmr.io.files.storage import LOCAL, LocalStorage

AWKWARD = [
    "a\tb",
    "a\nb",
    "a\r\nb",
    "a\rb",
    "a\\tb",
    "a\\",
    '"a',
    "a,b;c",
    " é ",
    "007",
    "",
    "null",
]
PAIRS = [(f"{text}{number}", text) for number, text in enumerate(AWKWARD)]
READERS = {"tsv": read_pairs, "csv": read_csv, "jsonl": read_jsonl, "parquet": read_parquet}
posix = pytest.mark.skipif(os.name != "posix", reason="needs links or permissions")


def read_back(files, format, path):
    source = READERS[format](path)
    if format == "tsv":
        return files.pairs(source, 3)
    return [(record["key"], record["value"]) for record in files.records(source, 3)]


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("partitions", [[PAIRS[:5], [], PAIRS[5:]], [[], []]], ids=["some", "none"])
def test_output_reads_back_in_order(files, format, partitions):
    suffixes = [""] if format == "parquet" else ["", ".gz", ".bz2", ".xz", ".zst"]
    for path in [f"f.{format}{suffix}" for suffix in suffixes] + [f"d.{format}{suffixes[-1]}/"]:
        files.write(path, *partitions)
        assert read_back(files, format, path) == [pair for part in partitions for pair in part]
    assert not [name for name in files.tree() if ".daskmr-" in name]


def test_a_folder_has_a_part_for_each_partition(files):
    files.write("out/", [("a", 1)], [], [("b", 2)])
    tree = files.tree("out")
    assert b"part-00002" in tree.pop(".daskmr.json")
    assert tree.pop("_SUCCESS") == b""
    assert tree == {"part-00000": b"a\t1\n", "part-00001": b"", "part-00002": b"b\t2\n"}
    files.write(write_to("out", format="jsonl", compression="gzip"), [("a", 1)])
    assert list(files.tree("out")) == [".daskmr.json", "_SUCCESS", "part-00000.jsonl.gz"]


class Colour(str, enum.Enum):  # noqa: UP042 - the older spelling is the one whose str() differs
    RED = "red"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.5, "1.5"),
        (None, ""),
        (Colour.RED, "red"),
        (np.int64(3), "3"),
        (date(2024, 1, 2), "2024-01-02"),
        (("é", None, {1: np.arange(2)}), '["é",null,{"1":[0,1]}]'),
        (np.zeros(2000, int), "[" + ",".join("0" * 2000) + "]"),
        (b"a\tb", "a\\tb"),
        ("a\\b", "a\\\\b"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_tsv_cell_is_the_same_whatever_shares_its_batch(files, value, text):
    files.write("f.tsv", [("k", value)], [("k", value), (1, 2)], [("k", value), ("\n", ())])
    assert Path("f.tsv").read_text("utf-8").split("\n")[0:4] == [
        *[f"k\t{text}"] * 2,
        "1\t2",
        f"k\t{text}",
    ]


def test_txt_writes_a_lone_key_or_value_as_the_line(files):
    files.write("f.txt", [(None, "C:\\a\tb"), ("b", None), ("c", 1)], [(None, "d\ne")])
    assert Path("f.txt").read_bytes() == b"C:\\a\tb\nb\nc\t1\nd\\ne\n"


def test_json_output_is_exact(files):
    values = [float("nan"), [None, float("-inf")], 10**30, "\ud800", {"a": None}, None, 0.1]
    files.write("f.jsonl", list(enumerate(values)))
    assert repr(read_back(files, "jsonl", "f.jsonl")) == repr(list(enumerate(values)))


@dataclass
class Tagged:
    tags: set


LETTERS = list("abcdefghijkl")


@pytest.mark.parametrize("path", ["f.tsv", "f.csv", "f.jsonl", "f.parquet"])
def test_a_set_is_written_in_sorted_order(files, path):
    def written(*values):
        files.write(path, [(value, value) for value in values])
        return Path(path).read_bytes()

    letters = set(LETTERS)
    assert written(letters, None) == written(LETTERS, None)
    assert written({"a": [letters]}) == written({"a": [LETTERS]})
    assert written({(8, 1), (10, 2), (9, 3)}) == written([[8, 1], [9, 3], [10, 2]])
    if path != "f.parquet":
        assert written([Tagged(letters), deque([letters])]) == written(
            [{"tags": LETTERS}, [LETTERS]]
        )
        mixed = {None, "b", 10, 2.5, frozenset(LETTERS), frozenset("z")}
        assert written(mixed) == written([2.5, 10, "b", LETTERS, ["z"], None])


@pytest.mark.parametrize("path", ["f.tsv", "f.csv", "f.jsonl"])
@pytest.mark.parametrize("key", [1, True, None, date(2024, 1, 2)], ids=str)
def test_dict_keys_that_would_have_one_name_are_refused(files, path, key):
    name = {"True": "true", "None": "null"}.get(str(key), str(key))
    for value in {key: "a", name: "b"}, [{"n": {key: "a", name: "b"}}]:
        with pytest.raises(OutputError, match=f"would both be '{name}'"):
            files.write(path, [("k", value)])
    files.write(path, [("k", [{key: "a", "other": "b"}])])
    assert name in Path(path).read_text()


def test_text_that_would_run_as_a_formula_stays_text(files):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1", b"=1"]
    safe = [-5, -0.5, "-5", "+1.5e3", "a=1", float("-inf")]
    task = TaskContext(TaskMetrics(0))
    token = running.set(task)
    files.write("f.csv", [("k", {"=x": value}) for value in risky + safe])
    running.reset(token)
    marked = [f"'{text}" for text in [*risky[:-1], "=1"]]
    assert [row["'=x"] for row in files.records(read_csv("f.csv"))] == marked + list(map(str, safe))
    assert task.metrics.tallies[MARKED] == len(risky)
    files.write("f.tsv", [("k", "=1+1")])
    assert Path("f.tsv").read_bytes() == b"k\t=1+1\n"


@pytest.mark.parametrize("path", ["f.csv", "f.csv.gz", "d.csv/", "f.parquet", "d.parquet/"])
def test_dict_values_are_columns_even_if_they_differ(files, path):
    values = [{"a": None}, {"a": None}, {"a": 1, "b": "x\ny"}, {"c": 2}, {"b": "z", "a": 0.5}]
    pairs = list(zip("pqrst", values))
    files.write(path, pairs[:3], [], pairs[3:])
    source = read_csv(path, types={"a": float, "c": int}) if "csv" in path else read_parquet(path)
    assert [{name: v or None for name, v in row.items()} for row in files.records(source)] == [
        {"key": key, "a": None, "b": None, "c": None} | value for key, value in pairs
    ]
    if path == "d.parquet/":
        assert pq.read_table(path).num_rows == 5


@pytest.mark.parametrize(
    "values",
    [
        (1, "a"),
        ("a", b"a"),
        (0.5, True),
        (2**60 + 1, 0.5),
        (2**70, 1),
        (date(2024, 1, 2), datetime(2024, 1, 2, 3)),
        (["a"], [b"a"]),
        (object(), None),
        (time(1, tzinfo=UTC), None),
        ({b"a": 1}, None),
    ],
    ids=lambda values: "-".join(type(value).__name__ for value in values),
)
def test_parquet_refuses_values_that_it_would_change(files, values):
    pairs = list(enumerate(values))
    for partitions in [pairs], [pairs[:1], pairs[1:]]:
        with pytest.raises(OutputError, match=r"cannot write f\.parquet: .*holds one type"):
            files.write("f.parquet", *partitions)
    assert files.tree() == {}


@pytest.mark.parametrize(
    "value", [object(), iter([1]), pd.Series({"a": 1}), pd.DataFrame({"a": [1]})], ids=type
)
def test_a_value_with_no_json_form_is_named(files, value):
    with pytest.raises(OutputError, match=r"cannot write f\.jsonl: [\s\S]+ has no JSON form"):
        files.write("f.jsonl", [("k", value)])


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("f.xlsx", {}, "cannot tell a format"),
        ("f", {"format": "xml"}, "format= must be"),
        ("f", {"compression": "zip"}, "compression= must be"),
        ("f.csv", {"compression": "gzip"}, r"must end in \.gz"),
        ("f.parquet.gz", {}, "compressed inside"),
        (5, {}, "must be a path"),
    ],
)
def test_a_senseless_output_is_refused_at_once(path, options, message):
    with pytest.raises(PlanError, match=message):
        write_to(path, **options)


@pytest.mark.parametrize("path", ["new/deep/out/", "new/f.tsv", "old/", "old.tsv"])
def test_a_failed_job_changes_nothing_and_keeps_its_own_error(files, path):
    files.write("old/", [("a", 1)])
    files.write("old.tsv", [("a", 1)])
    before = files.tree()

    def failing():
        yield [("b", 2)]
        raise OSError("the mapper's own") from KeyError("its cause")

    sink, _ = files.stage(path, [("c", 3)])
    with pytest.raises(OSError, match="the mapper's own") as caught:
        sink.write(1, failing())
    assert isinstance(caught.value.__cause__, KeyError)
    sink.abort()
    assert files.tree() == before


def test_only_the_attempt_whose_receipt_counts_is_published(files):
    sink, _ = files.stage("out/", [("first", 1)])
    receipt = sink.write(0, [[("second", 1)]])
    sink.write(0, [[("third", 1)]])
    sink.commit([receipt])
    assert files.records(read_text("out")) == ["second\t1"]


def test_a_worker_that_cannot_see_the_staging_folder_fails(files):
    sink, _ = files.stage("out/")
    shutil.rmtree("out")
    with pytest.raises(OutputError, match="cannot write out/"):
        sink.write(0, [[("a", 1)]])
    assert files.tree() == {}
    sink.abort()


def break_move(monkeypatch, number, action):
    """Run ``action`` just after the move with this number. Return the names moved to."""
    targets = []

    def move(source, target):
        LocalStorage.move(LOCAL, source, target)
        targets.append(os.path.basename(target))
        if len(targets) == number:
            action()

    monkeypatch.setattr(LOCAL, "move", move, raising=False)
    return targets


def test_the_marker_comes_last(files, monkeypatch):
    targets = break_move(monkeypatch, 0, None)
    files.write("out/", [("a", 1)], [("b", 2)])
    assert targets[-3:] == ["part-00000", "part-00001", "_SUCCESS"]


@pytest.mark.parametrize("step", range(1, 9))
def test_an_interrupt_at_any_step_of_a_commit_restores_the_old_output(files, monkeypatch, step):
    def interrupt():
        raise KeyboardInterrupt

    files.write("out/", [("a", 1)], [("b", 2)], [("c", 3)])
    before = files.tree()
    break_move(monkeypatch, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write("out/", [("x", 1)], [("y", 2)])
    assert files.tree() == before


@pytest.mark.parametrize("step", range(1, 9))
def test_a_killed_commit_is_never_read_and_the_next_run_mends_it(files, monkeypatch, step):
    files.write("out/", [("a", 1)], [("b", 2)], [("c", 3)])
    break_move(monkeypatch, step, lambda: shutil.copytree("out", "killed"))
    files.write("out/", [("x", 1)], [("y", 2)])
    Path("killed/part-00009").touch()
    for spelling in "killed", "killed/part-*", "*ed/*9":
        with pytest.raises(InputError, match="has not finished replacing"):
            read_text(spelling).size()
    Path("killed/part-00009").unlink()
    halfway = files.tree("killed")
    files.stage("killed/", [("failed", 1)])[0].abort()
    assert files.tree("killed") == halfway
    files.write("killed/", [("z", 1)])
    assert files.records(read_text("killed")) == ["z\t1"]
    assert list(files.tree("killed")) == [".daskmr.json", "_SUCCESS", "part-00000"]


def test_two_jobs_that_commit_at_once_do_not_mix(files, monkeypatch):
    other, receipts = files.stage("out/", [("b", 1)])
    thread = threading.Thread(target=other.commit, args=[receipts])
    break_move(monkeypatch, 2, lambda: (thread.start(), thread.join(0.1)))
    files.write("out/", [("a", 1)], [("a", 2)])
    thread.join()
    assert files.records(read_text("out")) == ["b\t1"]


def test_other_files_in_the_folder_are_kept(files):
    files.write("out/", [("a", 1)], [("b", 2)])
    files.make("out/notes.txt", "mine")
    files.write("out/", [("c", 3)])
    assert list(files.tree("out")) == [".daskmr.json", "_SUCCESS", "notes.txt", "part-00000"]


@pytest.mark.parametrize("name", ["part-00000", "part-00007", "_SUCCESS"])
def test_a_part_that_daskmr_did_not_write_is_never_replaced(files, name):
    sink, receipts = files.stage("out/", [("a", 1)])
    files.make(f"out/{name}", "theirs")
    with pytest.raises(OutputError, match=f"{name}, which daskmr did not write"):
        sink.commit(receipts)
    sink.abort()
    with pytest.raises(OutputError, match="did not write"):
        sink.prepare([])
    assert files.tree("out") == {name: b"theirs"}


def test_a_part_that_was_edited_is_no_longer_daskmrs(files):
    files.write("out/", [("a", 1)])
    files.make("out/part-00000", "corrected by hand")
    with pytest.raises(OutputError, match="part-00000, which daskmr did not write"):
        files.write("out/", [("a", 1)])


@pytest.mark.parametrize("path", ["out/", "f.tsv"])
def test_a_job_never_replaces_its_input(files, path):
    files.write(path, [("a", 1)])
    before = files.tree()
    with pytest.raises(OutputError, match="an input of this job"):
        files.write(path, [("b", 2)], inputs=read_text(".").files())
    assert files.tree() == before


@posix
def test_an_input_is_recognised_through_a_link(files):
    os.symlink(files.make("f.tsv", "a"), "link.tsv")
    for read, written in ("f.tsv", "link.tsv"), ("link.tsv", "f.tsv"):
        with pytest.raises(OutputError, match="an input of this job"):
            files.write(written, [], inputs=read_text(read).files())


@posix
def test_new_files_follow_the_umask_and_replaced_ones_keep_their_mode(files):
    os.chmod(files.make("private.tsv"), 0o600)
    umask = os.umask(0o027)
    try:
        sink, receipts = files.stage("out/", [("a", 1)])
        assert os.stat(os.path.dirname(sink.folders()[0])).st_mode & 0o066 == 0
        sink.commit(receipts)
        files.write("private.tsv", [("a", 1)])
    finally:
        os.umask(umask)
    modes = {name: os.stat(name).st_mode & 0o777 for name in files.tree()}
    assert modes == {
        "out": 0o750,
        "out/.daskmr.json": 0o640,
        "out/_SUCCESS": 0o640,
        "out/part-00000": 0o640,
        "private.tsv": 0o600,
    }


def test_a_file_in_the_way_of_a_folder_is_named(files):
    with pytest.raises(OutputError, match="a file has that name"):
        files.write(files.make("out"), [("a", 1)])


@pytest.mark.parametrize("path", ["out/", "out/f.tsv"])
def test_a_killed_drivers_folder_is_removed_and_a_live_ones_is_not(files, path):
    script = f"import daskmr; s = daskmr.write_to({path!r}); s.prepare([]); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    files.make("out/.daskmr-notes/mine.txt", "mine")
    with subprocess.Popen([sys.executable, "-u", "-c", script], **pipes) as driver:
        driver.stdout.readline()
        files.write(path, [("a", 1)])
        assert len(list(Path("out").glob(".daskmr-*"))) == 2
        driver.kill()
    files.stage(path)[0].abort()
    assert [folder.name for folder in Path("out").glob(".daskmr-*")] == [".daskmr-notes"]


def test_a_file_system_that_can_only_rename_is_written(files):
    class Renaming(MemoryFileSystem):
        cp_file = fsspec.AbstractFileSystem.cp_file

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("renaming://"))

        def mv(self, source, target):
            self.store[target] = self.store.pop(source)

    fsspec.register_implementation("renaming", Renaming, clobber=True)
    files.write("renaming://out/f.tsv", [("a", 1)])
    assert Renaming().cat_file("/out/f.tsv") == b"a\t1\n"
    Renaming().rm("/out", recursive=True)


@pytest.mark.parametrize(
    "values",
    [
        (pd.Timestamp(0), pd.Timestamp(1)),
        (pd.Timestamp(1, tz="UTC"), None),
        (pd.Timedelta(1), pd.Timedelta(days=1)),
        tuple(map(datetime.fromisoformat, ["2024-01-01T00:00+01:00", "2024-07-01T00:00+02:00"])),
    ],
    ids=str,
)
def test_parquet_keeps_each_instant_exactly(files, values):
    pairs = list(enumerate(values))
    for partitions in [pairs], [pairs[:1], pairs[1:]]:
        files.write("f.parquet", *partitions)
        assert tuple(row["value"] for row in files.records(read_parquet("f.parquet"))) == values


@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl", "parquet"])
def test_the_gaps_of_pandas_are_written_as_none_is(files, suffix):
    files.write(f"a.{suffix}", [("a", 1), ("b", pd.NA), ("c", pd.NaT)])
    files.write(f"b.{suffix}", [("a", 1), ("b", None), ("c", None)])
    assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()


def test_a_numpy_moment_is_not_written_as_a_number(files):
    files.write("f.jsonl", [("k", np.datetime64(1, "ns"))])
    assert files.records(read_jsonl("f.jsonl"))[0]["value"] == "1970-01-01T00:00:00.000000001"


@pytest.mark.parametrize(("path", "read"), [("f.csv", read_csv), ("f.parquet", read_parquet)])
def test_the_order_of_columns_does_not_depend_on_the_partitions(files, path, read):
    pairs = [("a", {"n": 1}), ("b", {"n": 2}), ("c", 5)]
    for partitions in [pairs], [pairs[1:]], [pairs[:1], pairs[2:]]:
        files.write(path, *partitions)
        assert list(files.records(read(path))[0]) == ["key", "value", "n"]


def test_a_refused_output_does_not_show_its_password():
    with pytest.raises(PlanError, match=r"ftp://me:\*\*\*@127"):
        write_to("ftp://me:hush@127.0.0.1/f.xlsx")


def test_output_goes_to_a_mount_that_has_no_permissions(files, monkeypatch):
    def refuse(path, mode):
        raise PermissionError

    monkeypatch.setattr(os, "chmod", refuse)
    files.write("f.tsv", [("a", 1)])
    assert files.tree() == {"f.tsv": b"a\t1\n"}
