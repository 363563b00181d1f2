"""``partition_by=``: its folders, its memory, its commit, and reading it back."""

import shutil
import tracemalloc
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

import duckdb
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest

from daskmr import (
    InputError,
    Job,
    OutputError,
    agg,
    from_pairs,
    read_csv,
    read_jsonl,
    read_parquet,
    read_text,
    write_to,
)
from daskmr.core.context import TaskContext
from daskmr.core.metrics import TaskMetrics
from daskmr.io.files import partitions
from daskmr.io.files.commit import LocalStaging
from daskmr.io.regrouping import Lines, Numbered, grouped
from daskmr.memory.budget import TaskMemory
from tests.io.test_file_output import break_move

HERE = {"workers": 1}
READERS = {"parquet": read_parquet, "csv": read_csv, "jsonl": read_jsonl}
AWKWARD = [
    *["..", ".", "a/b", "a\\b", "../../x", "C:", "a=b", "%2F", "a+b", "a b", " a ", "a.", "*?"],
    *["None", "NULL", "null", "CON", "nul.txt", "a\nb", "\0", "", "x.crdownload", "Thumbs.db"],
    *["US", "us", "Us", "é", "É", normalize("NFD", "é"), "日本", "😀", "a.zip", "_x", '<|>"'],
]


def table(format="parquet", path="t/", **options):
    return write_to(
        path, **{"format": format, "key": "k", "value": "n", "partition_by": "k", **options}
    )


def read_back(files, format="parquet", path="t"):
    records = files.records(READERS[format](path), 2)
    return sorted(((record["k"], int(record["n"])) for record in records), key=lambda pair: pair[1])


def numbered(values):
    return [(value, n) for n, value in enumerate(values)]


@pytest.mark.parametrize("format", READERS)
def test_other_programs_read_a_table_back_equal(files, format):
    rows = [{"n": n, "region": "nsw"[n % 3], "year": 2020 + n % 2} for n in range(12)]
    pairs = [(row["year"], {"region": row["region"], "n": row["n"]}) for row in rows]
    output = write_to("t", format=format, key="year", partition_by=("region", "year"))
    files.write(output, pairs[:7], [], pairs[7:])
    assert Path(f"t/region=n/year=2020/part-00000.{format}").is_file()
    found = duckdb.sql(f"select n, region, year from 't/**/*.{format}' order by n").fetchall()
    assert found == [tuple(row.values()) for row in rows]
    dataset = ds.dataset("t", format=format.removesuffix("l"), partitioning="hive")
    # Starting a cluster sets OMP_NUM_THREADS=1, with which Arrow's threaded scan of JSON hangs.
    arrow = dataset.to_table(use_threads=False)
    assert arrow.sort_by("n").to_pylist() == rows
    if format == "parquet":
        assert pd.read_parquet("t").sort_values("n").to_dict("records") == rows


def test_a_job_writes_it_anywhere_and_the_next_reads_it_with_its_types(files, where):
    def by_day(index, n):
        yield ("ns"[n % 2], date(2024, 1, 1 + n % 3)), n

    path = Path("t").resolve()
    job = Job().map(by_day).fold({"total": agg.sum})
    output = write_to(path, format="parquet", key=("region", "day"), partition_by="day")
    result = job.run(range(12), output=output, partitions=2, **where)
    again = Job().run(read_parquet(path, key=("region", "day")), **where)
    assert {key: {"total": row["total"]} for key, row in again} == result.to_dict()


def test_any_text_makes_a_safe_folder_of_its_own(files):
    pairs = numbered([*AWKWARD, None])
    files.write(table(), pairs[::2], pairs[1::2])
    folders = [path.name for path in Path("t").glob("k=*")]
    assert len({normalize("NFC", name).casefold() for name in folders}) == len(pairs)
    assert len(files.tree()) == 2 * len(pairs) + len(["t", "_SUCCESS", ".daskmr.json"])
    for name in folders:
        assert PureWindowsPath(name).name == name == name.rstrip(". ")
        assert name.isprintable() and not set(name) & set('<>:"|?*')
    assert {"k=a%2Fb", "k=us", "k=%55%53", "k=日本", "k=__HIVE_DEFAULT_PARTITION__"} < set(folders)
    assert read_back(files) == pairs
    assert duckdb.sql("select k, n from 't/*/*.parquet' order by n").fetchall() == pairs
    arrow = ds.dataset("t", partitioning="hive").to_table().sort_by("n")
    assert [(row["k"], row["n"]) for row in arrow.to_pylist()] == pairs


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize(
    "values",
    [
        ["007", "", "__HIVE_DEFAULT_PARTITION__"],
        [-1, 10**30],
        [True, False],
        [0.0, -0.0, 1e300, float("nan")],
        [Decimal("1.0"), Decimal("1.00")],
        [date(2024, 2, 29)],
        [datetime(2024, 1, 2, 3, 4, 5, 6), datetime(2024, 1, 2, tzinfo=UTC)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_partition_columns_come_back_with_their_types(files, format, values):
    pairs = numbered([None, *values])
    files.write(table(format), pairs[:1], pairs[1:])
    assert repr(read_back(files, format)) == repr(pairs)


def test_types_reach_a_partition_that_is_read_alone_and_no_other_table(files):
    files.write(table("csv", "run=1/"), [(np.int64(5), 0), (pd.NA, 1)])
    assert files.records(read_csv("run=1/k=5")) == [{"n": "0", "run": "1", "k": 5}]
    assert files.records(read_csv("run=1/k=5/*.csv", types={"k": float}))[0]["k"] == 5.0
    shutil.copytree("run=1/k=5", "run=1/k=other")
    assert files.records(read_csv("run=1/k=other"))[0]["k"] == "other"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_table_in_an_archive_keeps_its_types(files, kind):
    pairs = numbered([date(2024, 1, 1), None])
    files.write(table("csv"), pairs)
    for root, folder in ("t", "."), (".", "t"):
        archive = shutil.make_archive("in/a", kind, root, folder)
        assert read_back(files, "csv", archive) == pairs
    assert read_back(files, "csv", f"{archive}/t/k=2024*") == pairs[:1]
    assert read_back(files, "csv", shutil.make_archive("outer", "gztar", "in")) == pairs


@pytest.mark.parametrize("value", ["n", ("n", "m")])
def test_a_csv_row_is_kept_if_only_its_folder_has_a_value(files, value):
    files.write(table("csv", value=value), [("a", None), ("a", None), ("b", None)])
    placed, _ = files.audit(read_csv("t", types={"n": int}), 2)
    assert [(place[-2:], row["k"], row["n"]) for place, row in placed] == [
        (":2", "a", None),
        (":3", "a", None),
        (":2", "b", None),
    ]


def test_a_field_of_records_becomes_a_folder_and_the_rest_stays_as_it_came(files):
    records = [{"a": 1, "lang": "en"}, {"b": 2}, {"lang": "en"}]
    files.write(write_to("t.jsonl", key=None, partition_by="lang"), list(enumerate(records)))
    assert Path("t.jsonl/lang=en/part-00000.jsonl").read_text() == '{"a":1}\n{}\n'
    assert files.records(read_jsonl("t.jsonl")) == [{"b": 2, "lang": None}, *records[::2]]
    files.write(write_to("t.csv", key=None, partition_by="lang"), list(enumerate(records)))
    assert Path("t.csv/lang=en/part-00000.csv").read_text() == 'a,b,value\n1,,\n"",,\n'


def test_a_table_is_written_by_fewer_tasks_than_a_plain_folder(files, capsys):
    with open("in.txt", "wb") as file:
        file.truncate(100 * 2**20)
    for output, tasks in ("t/", 4), (table(), 2):
        Job().explain("in.txt", output=output, workers=2)
        assert f"{tasks} tasks" in capsys.readouterr().out


def test_lines_of_text_are_parted_by_their_key(files):
    files.write(table("txt"), [(1, "a\tb"), (2, "c"), (1, "d")])
    assert files.records(read_text("t")) == ["a\tb", "d", "c"]


def test_an_empty_table_has_its_columns(files):
    files.write(table(), [(1, 1)])
    files.write(table(), [], [])
    assert list(files.tree("t")) == [".daskmr.json", "_SUCCESS", "part-00000.parquet"]
    assert duckdb.sql("from 't/**/*.parquet'").columns == list(pd.read_parquet("t")) == ["k", "n"]


@pytest.mark.parametrize(
    ("options", "values", "message"),
    [
        ({}, [1, "1"], "has both int and str"),
        ({}, [1, True], "has both bool and int"),
        ({}, [(1, 2), 1], r"holds \(1, 2\), but a folder is named by"),
        ({}, ["x" * 300, "a"], "too long for a folder"),
        ({}, ["\ud800", "a"], "not valid text"),
        ({}, [1, 2, 3, 4], "over 3 folders"),
        ({"value": ..., "partition_by": ("k", "value")}, [1, 2], "leaves none for the files"),
        ({"value": ..., "partition_by": "dya"}, [1, 2], "'dya', but no value has such a field"),
    ],
)
def test_values_that_cannot_be_folders_are_refused(files, monkeypatch, options, values, message):
    monkeypatch.setattr(partitions, "MOST_FOLDERS", 3)
    pairs = numbered(values)
    for tasks in [pairs], [pairs[:1], pairs[1:]]:
        with pytest.raises(OutputError, match=message):
            files.write(table(**options), *tasks)
    assert files.tree() == {}


def test_a_new_table_replaces_all_of_the_old_and_nothing_else(files):
    files.write(table(), [("old", 0), ("kept", 1)])
    files.make("t/notes/mine.txt")
    files.write(table(), [("kept", 2), ("new", 3)])
    assert read_back(files, path="t/k=*") == [("kept", 2), ("new", 3)]
    with pytest.raises(OutputError, match="an input of this job"):
        files.write(table(), [], inputs=read_parquet("t/k=new").files())
    files.write("t/", [("plain", 4)])
    assert list(files.tree("t")) == [
        ".daskmr.json",
        "_SUCCESS",
        "notes",
        "notes/mine.txt",
        "part-00000",
    ]
    files.make("t/k=theirs/data_0.parquet")
    with pytest.raises(OutputError, match=r"k=theirs/data_0\.parquet, which daskmr did not write"):
        files.write(table(), [("new", 5)])


@pytest.mark.parametrize("step", range(1, 10))
def test_a_commit_that_stops_at_any_step_shows_no_mixture(files, monkeypatch, step):
    def interrupt():
        shutil.copytree("t", "killed")
        raise KeyboardInterrupt

    files.write(table("csv"), [("a", 0), ("b", 1)])
    before = files.tree("t")
    break_move(monkeypatch, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write(table("csv"), [("b", 2), ("c", 3)])
    assert files.tree("t") == before
    for spelling in "killed", *(part.parent for part in Path("killed").glob("k=*/part-*")):
        with pytest.raises(InputError, match="has not finished replacing"):
            read_csv(spelling).size()
    files.write(table("csv", "killed/"), [("z", 4)])
    assert read_back(files, "csv", "killed") == [("z", 4)]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_one_file_is_open_at_a_time_and_a_small_budget_spills(files, monkeypatch, format):
    open_files, opened = [], LocalStaging.open_on_worker

    @contextmanager
    def counted(staging, path):
        assert not open_files
        with opened(staging, path) as file:
            open_files.append(path)
            yield file
        open_files.pop()

    monkeypatch.setattr(LocalStaging, "open_on_worker", counted)
    pairs = [(n * 7 % 100, n) for n in range(15_000)]
    options = {"memory": "1MB", "partitions": 1, **HERE}
    result = Job().run(from_pairs(pairs), output=table(format), **options)
    assert result.figures.tasks()[0].tallies["spills of a partitioned output"]
    assert len(list(Path("t").glob("k=*/*"))) == 100
    assert read_back(files, format) == pairs


def test_ten_thousand_groups_come_whole_and_in_order_within_the_budget(tmp_path):
    budget, count = 4 * 2**20, 10_000
    numbers = np.random.default_rng(0).permutation(2 * count) % count

    def parts():
        for start in range(0, len(numbers), 200):
            lines = b"".join(b"%400d\n" % place for place in range(start, start + 200))
            yield Numbered(numbers[start : start + 200], Lines.of(lines), None)

    task, found, groups = TaskContext(TaskMetrics(0)), np.full(len(numbers), -1), 0
    tracemalloc.start()
    try:
        with task.cleanup:
            memory = TaskMemory(task, budget, str(tmp_path), None)
            for number, pieces in grouped(parts(), lambda: count, memory):
                places = [int(line) for piece in pieces for line in piece.rows.data.split()]
                assert places == sorted(places)
                found[places], groups = number, groups + 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found.tolist(), groups) == (numbers.tolist(), count)
    assert peak < budget < task.metrics.bytes_spilled


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_rows_keep_their_line_breaks_and_get_the_columns_that_come_later(files, format):
    values = [{"a": 'x\n"y"\n'}, {"a": "z"}, {"a": '"'}, {"a": "\n!", "b": "late"}, {"a": "end"}]
    output = write_to("t", format=format, key="k", partition_by="k")
    files.write(output, list(zip([1, 2, 2, 1, 1], values)), [(2, {"c": "other"})])
    found = [{name: v for name, v in r.items() if v} for r in files.records(READERS[format]("t"))]
    expected = [(1, values[0]), (1, values[3]), (1, values[4]), (2, values[1]), (2, values[2])]
    assert found == [{**value, "k": k} for k, value in [*expected, (2, {"c": "other"})]]
