"""Whole jobs over files and frames, in this process, on the pool and on a cluster."""

import gzip
from collections import Counter
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import (
    InputError,
    Job,
    JobError,
    OutputError,
    agg,
    read_csv,
    read_jsonl,
    read_pairs,
    read_parquet,
)
from daskmr.engine import planning


def words():
    return Job().map(lambda _, line: [(word, 1) for word in line.split()]).fold(agg.sum)


def test_a_folder_of_plain_and_compressed_files(files, where):
    files.make("in/a.txt", "\ufeffa b\r\n")
    files.make("in/deep/b.txt.gz", gzip.compress(b"a\nb"))
    files.make("in/empty.txt")
    assert words().run("in", **where).to_dict() == {"a": 2, "b": 2}


def test_csv_files_are_summed_by_column_name(files, where):
    files.make("1.csv", 'k,t,n\na,"x\ny\nz",1\n')
    files.make("2.csv", "n;k\n2;a\n")
    job = Job().map(lambda _, row: [(row["k"], row["n"])]).fold(agg.sum)
    source = read_csv("*.csv", types={"n": lambda cell: int(cell)})
    assert job.run(source, partitions=7, **where).to_dict() == {"a": 3}


def test_one_file_has_the_lines_in_input_order(files, where):
    job = Job().map(lambda _, line: [(None, line.upper())])
    job.run(files.make("f", "c\na\nb\n"), output="out.txt", partitions=3, **where)
    assert Path("out.txt").read_bytes() == b"C\nA\nB\n"


def test_a_new_run_leaves_only_its_own_output_and_a_failed_one_the_old(files, where):
    Job().run({"a": 1, "b": 2, "c": 0}, output="out/", partitions=3, **where)
    Job().run({"d": 4}, output="out/", partitions=1, **where)
    before = files.tree()
    assert list(before) == ["out", "out/.daskmr.json", "out/_SUCCESS", "out/part-00000"]
    with pytest.raises(JobError, match="ZeroDivisionError"):
        Job().map(lambda k, v: [(k, 1 / v)]).run({"a": 1, "b": 0}, output="out/", **where)
    with pytest.raises(OutputError, match="an input of this job"):
        Job().run("out", output="out/", **where)
    assert files.tree() == before
    assert list(Job().run(read_pairs("out"), **where)) == [("d", "4")]


def test_a_bad_record_fails_the_job_or_is_set_aside(files, where):
    source = read_jsonl(files.make("f.jsonl", "{}\n{x\n{}\n"))
    with pytest.raises(InputError, match=r"f\.jsonl:2: not valid JSON") as caught:
        Job().run(source, **where)
    assert caught.value.record == "{x"
    result = Job().run(source, skip_errors=1, **where)
    assert list(result) == [("f.jsonl", {})] * 2
    assert [(entry.place, entry.record) for entry in result.rejected] == [("f.jsonl:2", "{x")]


def test_the_skip_budget_is_for_the_whole_job_and_both_kinds_of_failure(files, where):
    def mapper(_, number):
        yield "seen", 1
        yield "sum", 10 // number

    job, source = Job().map(mapper).fold(agg.sum), read_jsonl(files.make("f", "x\n1\n\n0\n2\n"))
    result = job.run(source, skip_errors=2, partitions=3, **where)
    assert result.to_dict() == {"seen": 2, "sum": 15}
    assert [entry.place for entry in result.rejected] == ["f:1", "f:4"]
    with pytest.raises(JobError, match="skip_errors=1"):
        job.run(source, skip_errors=1, partitions=3, output="out/", **where)
    assert list(files.tree()) == ["f"]


def test_bytes_that_do_not_decode_are_placed(files, where):
    with pytest.raises(InputError, match=r"f:3: .*encoding="):
        words().run(files.make("f", b"a\nb\ncaf\xe9\n"), partitions=2, **where)


def test_the_report_counts_cells_that_were_marked_as_text(files, where):
    result = Job().run({"a": "=1+1", "b": "@x", "c": -1}, output="f.csv", **where)
    assert Path("f.csv").read_text() == "key,value\na,'=1+1\nb,'@x\nc,-1\n"
    (line,) = (line for line in str(result.report).splitlines() if "marked" in line)
    assert "2" in line


@pytest.mark.parametrize("lazy", [False, True], ids=["pandas", "dask"])
def test_frames_go_in_and_come_out(where, lazy):
    frame = pd.DataFrame({"k": list("aba"), "n": [1, 2, 3]}, index=[10, 20, 30])
    job = Job().map(lambda label, row: [(row["k"], label + row["n"])])
    job = job.fold({"total": agg.sum, "rows": agg.count}).sort()
    result = job.run(dd.from_pandas(frame, npartitions=2) if lazy else frame, **where)
    expected = {"key": ["a", "b"], "total": [44, 22], "rows": [2, 1]}
    assert result.to_pandas().to_dict("list") == expected
    scheduler = where.get("client", "sync")
    assert result.to_dask_dataframe().compute(scheduler=scheduler).to_dict("list") == expected


@pytest.mark.parametrize("output", ["f.csv", "d.csv/"])
def test_a_marked_column_name_is_counted_once_in_each_file(files, where, output):
    job = Job().map(lambda _, line: [(line, {"=x": 1})])
    result = job.run(files.make("in.txt", "a\nb\nc\n"), output=output, partitions=3, **where)
    marks = sum(content.count(b"'=x") for content in files.tree().values() if content)
    counted = sum(task.tallies["cells marked as text"] for task in result.figures.tasks())
    assert counted == marks == (1 if output == "f.csv" else 3)


def by_year(path, row):
    yield (row["year"], row["city"]), row["n"]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_the_folders_of_a_partitioned_table_are_columns(files, monkeypatch, format):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    for folder in "year=2020/city=A%2FB", "year=2021/n=9/city=__HIVE_DEFAULT_PARTITION__":
        files.write(f"t/{folder}/x=1.{format}", [("a", {"n": 1}), ("b", {"n": 2})])
    source, years, gap = {
        "csv": (read_csv("t", types={"year": int, "n": int}), (2020, 2021), ""),
        "jsonl": (read_jsonl("t"), ("2020", "2021"), None),
        "parquet": (read_parquet("t"), ("2020", "2021"), None),
    }[format]
    keys = list(zip(years, ["A/B", gap]))
    if format == "jsonl":
        assert [(row["year"], row["city"]) for row in files.records(source)[::2]] == keys
        return
    assert files.records(source)[0] == {"key": "a", "n": 1, "year": years[0], "city": "A/B"}
    for batch in files.batches(source):
        assert batch.table().to_pylist() == batch.frame().to_dict("records") == batch.records()
    result = Job().map(by_year).fold(agg.sum).run(source, workers=1)
    assert result.to_dict() == dict.fromkeys(keys, 3)
    assert sum(task.tallies["batches compiled"] for task in result.figures.tasks())


def test_options_reach_the_columns_in_folder_names(files):
    files.write("t/year=new/city=A/f.parquet", [("a", 1), ("b", 2)])
    assert files.records(read_parquet("t", columns=["year"])) == [{"year": "new"}] * 2
    (batch,) = files.batches(read_parquet("t", columns=["year"]))
    assert batch.table().to_pylist() == batch.frame().to_dict("records") == batch.records()
    assert files.records(read_parquet("t", columns=["value"])) == [{"value": 1}, {"value": 2}]
    with pytest.raises(InputError, match=r"f\.csv: column 'year' holds 'new'"):
        files.records(read_csv(files.make("year=new/f.csv", "n\n1\n"), types={"year": int}))


def by_text(path, row):
    yield row["text"], 1


@pytest.mark.parametrize("gap", ["none", None])
def test_parquet_text_is_the_same_with_a_dictionary_and_without(files, monkeypatch, gap):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    texts = [text for text in ["é", "a", gap, "", "late"] for _ in range(9_000)]
    table = pa.table({"text": texts, "n": range(len(texts))})
    for name, coded in ("a", True), ("b", False), ("c", True):
        pq.write_table(table, f"{name}.parquet", use_dictionary=coded, row_group_size=30_000)
    source = read_parquet("*.parquet")
    assert files.records(read_parquet("a.parquet"), count=3) == table.to_pylist()
    first = next(files.batches(source))
    assert pa.types.is_dictionary(first.table()["text"].type)
    assert first.frame().dtypes.equals(table.to_pandas().dtypes)
    for partitions in 1, 7:
        result = Job().map(by_text).fold(agg.sum).run(source, workers=1, partitions=partitions)
        assert result.to_dict() == Counter(texts * 3)
        tallies = sum((task.tallies for task in result.figures.tasks()), Counter())
        assert tallies["batches compiled"] and not tallies["batches fell back"]
