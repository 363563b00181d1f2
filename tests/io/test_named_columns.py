"""``key=``, ``value=`` and ``exact=``, as daskmr and other programs read them back."""

import json
import pickle
import shutil
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest

from daskmr import (
    Job,
    OutputError,
    PlanError,
    agg,
    from_pairs,
    read_csv,
    read_jsonl,
    read_parquet,
    union,
    write_to,
)
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text

HERE = {"workers": 1}
TEXTS = ["a,b", "a\tb", 'a "b"', "a\nb", "a\\b", " é ", "=1+1", "region"]
PAIRS = [((text, n), {"cents": n * 10, "share": n + 0.5}) for n, text in enumerate(TEXTS)]
ROWS = [{"region": region, "day": day, **value} for (region, day), value in PAIRS]


@dataclass(frozen=True)
class Point:
    x: int
    y: int


def by_others(path):
    """Return the rows of a file according to DuckDB, pyarrow and pandas."""
    if path.endswith(".parquet"):
        table, frame = pq.read_table(path), pd.read_parquet(path)
    elif path.endswith(".jsonl"):
        table, frame = pyarrow.json.read_json(path), pd.read_json(path, lines=True)
    else:
        mark = "," if path.endswith(".csv") else "\t"
        options = pyarrow.csv.ParseOptions(delimiter=mark, newlines_in_values=True)
        table = pyarrow.csv.read_csv(path, parse_options=options)
        frame = pd.read_csv(path, sep=mark)
    found = duckdb.sql(f"from '{path}'")
    rows = [dict(zip(found.columns, row)) for row in found.fetchall()]
    return [rows, table.to_pylist(), frame.to_dict("records")]


@pytest.mark.parametrize("path", ["f.csv", "f.tsv", "f.jsonl", "f.parquet"])
def test_other_programs_read_named_columns_back_equal(files, path):
    files.write(write_to(path, key=("region", "day"), exact=True), PAIRS[:3], [], PAIRS[3:])
    assert repr(by_others(path)) == repr([ROWS] * 3)


@pytest.mark.parametrize(
    ("names", "pair", "row"),
    [
        ({"key": "word", "value": "n"}, ("a", 1), {"word": "a", "n": 1}),
        ({"value": ("low", "high")}, ("a", [1, 2]), {"key": "a", "low": 1, "high": 2}),
        ({"key": ("a", None), "value": None}, ((1, 2), 3), {"a": 1}),
        ({"key": None, "value": ("b", "a")}, (0, {"a": 1, "b": 2, "c": 3}), {"b": 2, "a": 1}),
        ({"key": None, "value": ("a", ("b", "c"))}, (0, (1, None)), {"a": 1, "b": None, "c": None}),
        ({"key": None, "value": "doc"}, (0, {"a": 1}), {"doc": {"a": 1}}),
        ({"key": None}, (0, {"key": 1, "value": 2}), {"key": 1, "value": 2}),
        ({"key": None}, (0, Counter("aa")), {"a": 2}),
        ({"key": None}, (0, 5), {"value": 5}),
        (
            {"key": ("y",), "value": ("a", "b")},
            (Point(1, 2), np.arange(2)),
            {"y": 2, "a": 0, "b": 1},
        ),
        ({"key": "value"}, (0, 5), {"value": 0, "value_": 5}),
        ({"key": "id"}, (0, {"id": 1, "id_": 2}), {"id": 0, "id_": 1, "id__": 2}),
        ({"key": ("a", "a_")}, ((0, 1), {"a": 2}), {"a": 0, "a_": 1, "a__": 2}),
    ],
    ids=str,
)
def test_files_and_frames_have_the_same_columns(files, names, pair, row):
    files.write(write_to("f.jsonl", **names), [pair])
    files.write(write_to("f.parquet", **names), [pair])
    result = Job().run(from_pairs([pair]), **HERE)
    found = [json.loads(Path("f.jsonl").read_text()), *pq.read_table("f.parquet").to_pylist()]
    found += result.to_pandas(**names).to_dict("records")
    assert repr(found) == repr([row] * 3)


def test_a_dask_frame_takes_the_same_names():
    result = Job().run(from_pairs(PAIRS), partitions=2, **HERE)
    frame = result.to_dask_dataframe(key=("region", "day")).compute(scheduler="sync")
    assert frame.to_dict("records") == ROWS


def test_records_are_written_exactly_as_they_came(files):
    lines = '{"b":1,"a":{"c":[1.5,null]}}\n{}\n{"key":"é","value":NaN,"b":null}\n'
    files.make("in.jsonl", lines)
    Job().run(read_jsonl("in.jsonl"), output=write_to("out.jsonl", key=None), **HERE)
    assert Path("out.jsonl").read_text("utf-8") == lines


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_table_has_every_field_and_every_row(files, partitions):
    source = from_pairs(enumerate([{}, {"a": 1}, {"b": 2, "a": 3}]))
    Job().run(source, output=write_to("f.csv", key=None), partitions=partitions, **HERE)
    assert Path("f.csv").read_text() == 'value,a,b\n"",,\n,1,\n,3,2\n'


def test_a_lone_column_keeps_its_empty_cells_and_those_like_its_header(files):
    files.write(write_to("f.csv", key=None, value="n"), [(0, "n"), (0, None), (0, "fun")])
    assert Path("f.csv").read_text() == 'n\n"n"\n""\nfun\n'


@pytest.mark.parametrize("path", ["f.csv", "f.tsv"])
@pytest.mark.parametrize("text", ["a;", "a;b", "a|b;c", "a,b", "a\tb", 'a "b"'])
def test_a_lone_column_has_no_cell_that_passes_for_several(files, path, text):
    pairs = [(0, text)] * 3
    files.write(write_to(path, key=None), pairs)
    assert files.records(read_csv(path)) == [{"value": text}] * 3
    writer = write_to(path, key=None).writer
    columns = Columns(Text.of(["k"] * 3), Text.of([text] * 3))
    assert writer.encoded(columns, None) == writer.encoded(pairs, None)


@pytest.mark.parametrize("path", ["f.csv", "f.tsv"])
@pytest.mark.parametrize("names", [("a\tb",), ("a\tb", "c"), ("a;b", "c"), ("a,b", "c")])
def test_a_name_that_holds_a_delimiter_is_read_back(files, path, names):
    for row in ("1",) * len(names), names:
        files.write(write_to(path, key=None, value=names), [(0, row)] * 3)
        assert files.records(read_csv(path)) == [dict(zip(names, row))] * 3


def test_a_named_tuple_gives_the_fields_that_are_named_and_is_otherwise_renamed(files):
    pairs = [(0, namedtuple("Place", "x y")(1, 2))]
    for names, text in (("y", "x"), "y,x\n2,1\n"), (("y",), "y\n2\n"), (("a", "b"), "a,b\n1,2\n"):
        files.write(write_to("f.csv", key=None, value=names), pairs)
        assert Path("f.csv").read_text() == text


def test_text_is_the_one_column_that_is_left(files):
    files.write(write_to("f.txt", key=None), [("a", "b\tc"), ("d", {"e": 1})])
    assert Path("f.txt").read_text() == 'b\tc\n{"e":1}\n'


def test_only_exact_csv_leaves_a_formula_unmarked(files, capsys):
    for exact, text in (True, "=k,value\n@a,-b\n"), (False, "'=k,value\n'@a,'-b\n"):
        output = write_to("f.csv", key="=k", exact=exact)
        Job().run(from_pairs([("@a", "-b")]), output=output, **HERE)
        assert Path("f.csv").read_text() == text
        assert ("3 CSV cells" in capsys.readouterr().err) is not exact


def nothing(key, value):
    return False


TOTALS = Job().filter(nothing).fold({"n": agg.count, "most": agg.max}).sort()


@pytest.mark.parametrize(
    ("job", "names", "header"),
    [
        (Job().filter(nothing), {"key": ("a", "b"), "value": ("c", "d")}, "a,b,c,d"),
        (Job().filter(nothing).sort(), {"key": None}, "id,name"),
        (Job().join({"other": 1}, how="semi"), {"key": None}, "id,name"),
        (TOTALS, {"key": ("region", "day")}, "region,day,n,most"),
        (TOTALS, {}, "key,n,most"),
        (TOTALS.map(lambda key, value: None), {"key": "word"}, "word,value"),
    ],
)
def test_an_empty_result_has_the_right_header(files, job, names, header):
    source = read_csv(files.make("in.csv", "id,name\n1,a\n"), key="id")
    for path in "f.csv", "d.parquet/":
        result = job.run(source, output=write_to(path, **names), **HERE)
    assert Path("f.csv").read_text() == f"{header}\n"
    assert pq.read_table("d.parquet").column_names == header.split(",")
    assert list(result.to_pandas(**names)) == header.split(",")
    assert list(result.to_dask_dataframe(**names).columns) == header.split(",")


def test_records_that_are_on_a_cluster_give_their_header(cluster, monkeypatch):
    monkeypatch.setattr("daskmr.engine.cluster.runner.GATHERED_BYTES", 0)
    records = Job().run({"k": {"a": 1, "b": "x"}}, client=cluster)
    assert list(Job().filter(nothing).run(records, client=cluster).to_pandas()) == ["key", "a", "b"]


def test_a_source_with_no_record_to_keep_still_gives_its_header(files):
    frame = pd.DataFrame({"a": [1], "b": ["x"]})
    frame[:0].to_csv("in.csv", index=False)
    frame[:0].to_parquet("in.parquet")
    both = union([], frame[["a"]], read_csv("in.csv"))
    empty = Job().filter(nothing).run(frame, **HERE)
    results = empty, pickle.loads(pickle.dumps(empty)), Job().run(empty, **HERE)
    frame[["a"]][:0].to_csv(files.make("t/b=x/in.csv"), index=False)
    frame[["a"]][:0].to_parquet(files.make("p/b=x/in.parquet"))
    files.make("t/b=w/blank.csv")
    tables = read_csv("in.csv", key="a"), read_parquet("in.parquet"), frame, frame[:0]
    tables += read_csv("t"), read_parquet(shutil.make_archive("p", "zip", "p"))
    tables += (dd.from_pandas(frame[:0], npartitions=1),)
    for source in *tables, both, *results:
        Job().filter(nothing).run(source, output=write_to("f.csv", key=None), **HERE)
        assert Path("f.csv").read_text() == "a,b\n"


@pytest.mark.parametrize(
    ("names", "pair", "message"),
    [
        ({"key": ("a", "b")}, ("xy", 1), r"key= has the names \('a', 'b'\), but 'xy' is not a"),
        ({"value": ("a", "b")}, (0, (1, 2, 3)), r"\(1, 2, 3\) is not a tuple of 2"),
        ({"value": ("a", "b")}, (0, {"a": 1}), "has no field 'b'"),
        ({"key": None}, (0, {1: 2}), "the field 1 cannot name a column"),
    ],
)
def test_a_pair_that_does_not_fit_the_names_is_shown(files, names, pair, message):
    with pytest.raises(OutputError, match=rf"cannot write f\.csv: .*{message}"):
        files.write(write_to("f.csv", **names), [pair])
    assert files.tree() == {}


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("f.csv", {"key": None, "value": None}, "no column at all"),
        ("f.csv", {"key": ("a", "b"), "value": "a"}, "two columns the name 'a'"),
        ("f.csv", {"key": 1}, "takes a column's name"),
        ("f.csv", {"value": ("a", date)}, "takes a column's name"),
        ("f.txt", {"key": "word"}, "holds one column"),
        ("t/", {"partition_by": "_id"}, "starts with a letter"),
        ("t/", {"partition_by": ("a", "a")}, "different ones"),
        ("t/", {"partition_by": "day", "value": "n"}, "but the columns are"),
        ("t/", {"partition_by": "key", "value": None}, "leaves none"),
    ],
)
def test_senseless_names_are_refused_at_once(path, options, message):
    with pytest.raises(PlanError, match=message):
        write_to(path, **options)
