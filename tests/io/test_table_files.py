"""CSV, JSON Lines, Parquet and DataFrames as people really have them."""

import gzip
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import InputError, PlanError, read_csv, read_jsonl, read_parquet
from daskmr.io.frames import frame_pairs, from_frame, to_frame

CLEAN = [{"id": "007", "name": "Ann, B"}, {"id": "8", "name": "x;y"}]


@pytest.mark.parametrize(
    "text",
    [
        'id,name\n007,"Ann, B"\n8,x;y\n',
        'id;name\n007;Ann, B\n8;"x;y"\n',
        "id\tname\n007\tAnn, B\n8\tx;y",
        "id|name\n007|Ann, B\n8|x;y",
        '\ufeff"id","name"\r\n"007","Ann, B"\r\n"8","x;y"\r\n',
        'id,name\r\r\n007,"Ann, B"\r\r\n8,x;y\r\r\n',
        '\n,\nid,name\n\n007,"Ann, B"\n,\n  \n8,x;y\n,\n\n',
        "\n" * 100 + 'id,name\n007,"Ann, B"\n8,x;y\n',
        ' id ,name\xa0\n007,"Ann, B"\n8,x;y\n',
        'id, name\n007, "Ann, B"\n8, x;y\n',
        'id,name,,\n007,"Ann, B",,\n8,x;y\n',
        'id,name\n007,"Ann, B",\n8,x;y,\n',
        'sep=;\nid;name\n007;Ann, B\n8;"x;y"\n',
        'Staff list\nMay\n\nid,name\n007,"Ann, B"\n8,x;y\n',
        'Staff, in May;\n;\nid;name\n007;Ann, B\n8;"x;y"\n',
    ],
)
def test_every_way_to_save_a_table_gives_the_same_records(files, text):
    source = read_csv(files.make("f.csv", text))
    assert files.records(source) == files.records(source, count=9, size=5) == CLEAN


@pytest.mark.parametrize(
    "title", ["Staff list", "Staff list,,", "Staff, in May", "Staff,,May", "a\nb"]
)
@pytest.mark.parametrize("mark", ",;")
def test_a_title_that_touches_the_header_is_named_as_the_cause(files, title, mark):
    files.make("f.csv", title + "\na,b,c\n1,2,3\n4,5,6\n".replace(",", mark))
    with pytest.raises(InputError, match=r"f\.csv:\d: .*title.*skip_lines="):
        files.records(read_csv("f.csv"))
    source = read_csv("f.csv", skip_lines=1 + title.count("\n"))
    assert [record["c"] for record in files.records(source)] == ["3", "6"]


@pytest.mark.parametrize(
    ("text", "options", "records"),
    [
        ('id,t\n1,"a\nb"\n', {}, [{"id": "1", "t": "a\nb"}]),
        ('id,t\n1,"a\r\nb"\n', {}, [{"id": "1", "t": "a\r\nb"}]),
        ('id,t\n1,5" disk\n2, b \n', {}, [{"id": "1", "t": '5" disk'}, {"id": "2", "t": " b "}]),
        ('a\tb\n"x\t1\n', {"quoting": False}, [{"a": '"x', "b": "1"}]),
        ("a;b\n1,5;2,5\n", {}, [{"a": "1,5", "b": "2,5"}]),
        ("tag\na;b\nc\n", {}, [{"tag": "a;b"}, {"tag": "c"}]),
        (",n\n0,5\n", {}, [{"": "0", "n": "5"}]),
        ("a, ,b\n1,,2\n", {}, [{"a": "1", "": "", "b": "2"}]),
        ("a,b\n", {}, []),
        ("1;2,5\n", {"names": ["a", "b"], "delimiter": ";"}, [{"a": "1", "b": "2,5"}]),
        ("\ufeff1\t2\n", {"names": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ("x,y\n1,2\n", {"names": ["a", "b"], "skip_lines": 1}, [{"a": "1", "b": "2"}]),
        ("a\n" + "x" * 200_000, {}, [{"a": "x" * 200_000}]),
        ("{0},__import__('os')\n1,2\n", {}, [{"{0}": "1", "__import__('os')": "2"}]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_csv_records(files, text, options, records):
    assert files.records(read_csv(files.make("f", text), **options), count=3) == records


def test_each_file_has_its_own_header(files):
    files.make("in/1.csv", "n,x\n1,a\n")
    files.make("in/2.csv.gz", gzip.compress(b"x;n\nb;2\n"))
    assert files.records(read_csv("in", types={"n": int})) == [
        {"n": 1, "x": "a"},
        {"n": 2, "x": "b"},
    ]


@pytest.mark.parametrize(
    ("cell", "kind", "decimal", "value"),
    [
        (" 007 ", int, None, 7),
        ("5.0", int, None, 5),
        ("", int, None, None),
        (" ", float, None, None),
        ("1.5", float, None, 1.5),
        ("1.234", float, ".", 1.234),
        ("1.234", float, ",", 1234.0),
        ("1.234,5", Decimal, ",", Decimal("1234.5")),
        ("1,234", int, ".", 1234),
        ("1\xa0234,5", float, ",", 1234.5),
        ("1'234'567", int, ".", 1234567),
        ("\N{MINUS SIGN}3.5", float, None, -3.5),
        ("FALSE", bool, None, False),
        ("2024-02-01", date, None, date(2024, 2, 1)),
        ("a b", lambda cell: cell.split(), None, ["a", "b"]),
    ],
)
def test_types_convert(files, cell, kind, decimal, value):
    source = read_csv(files.make("f", f"k;v\na;{cell}\n"), types={"v": kind}, decimal=decimal)
    assert repr(files.records(source)) == repr([{"k": "a", "v": value}])


@pytest.mark.parametrize(
    ("cell", "kind", "decimal", "hint"),
    [
        ("1,234", int, None, "decimal="),
        ("1.000", int, None, "decimal="),
        ("1,5", float, None, "decimal="),
        ("1.234", float, None, "decimal="),
        ("1.5", float, ",", "decimal="),
        ("1 234", float, None, "decimal="),
        ("12 34", float, ",", "decimal="),
        ("$5", Decimal, None, "not a plain number"),
        ("01/02/2024", date, None, "ISO 8601"),
        ("maybe", bool, None, "true, false"),
    ],
)
def test_an_ambiguous_cell_is_never_guessed(files, cell, kind, decimal, hint):
    source = read_csv(files.make("f", f"k;v\n\na;{cell}\n"), types={"v": kind}, decimal=decimal)
    with pytest.raises(InputError, match=f"f:3: column 'v' holds .*{hint}"):
        files.records(source)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,b\n1,2\n3\n", "f:3: this row has 1 cell "),
        ("a,b\n1,2\n3,4,5\n", "f:3: this row has 3 cells"),
        ('a,b\n1,2\n3,"x"y\n', "f:3: a quoted cell is malformed"),
        ('a,b\n1,2\n3,"x\n4,5\n', "f:3: a quote opens here and never closes"),
        ("1,2,1\n1,2,3\n", "f:1: this line holds numbers, not column names; pass names="),
        ("a,b;c\n1,2;3\n", "f: .*delimiter="),
        ('{"a": 1, "b": 2}\n', "f: this is JSON"),
        (b"a,b\n1,caf\xe9\n", "f:2: .*encoding="),
        ("a,b\n1,2\n".encode("utf-16"), "f:1: .*encoding="),
        ("a,b\n1,2\n".encode("utf-16-le"), "f:1: .*encoding="),
        (b"\x14\x00\xff,a\n", "f:1: these bytes are not utf-8 text"),
    ],
)
def test_bad_csv_names_its_place_and_cause(files, data, message):
    with pytest.raises(InputError, match=message):
        files.records(read_csv(files.make("f", data)))


def test_bad_rows_are_set_aside_and_good_ones_keep_their_places(files):
    files.make("f", 'k,n\n"a\na",1\nb,x\n\nc\nd,4\n')
    placed, rejected = files.audit(read_csv("f", types={"n": int}))
    assert placed == [("f:2", {"k": "a\na", "n": 1}), ("f:7", {"k": "d", "n": 4})]
    assert [(entry.place, entry.record) for entry in rejected] == [("f:4", "b,x"), ("f:6", "c")]


def test_a_missing_column_is_named_even_if_errors_are_skipped(files):
    pq.write_table(pa.table({"Rating": [1]}), "f.parquet")
    files.make("f.csv", "Rating\n1\n")
    for source in (
        read_csv("f.csv", types={"rating": int}),
        read_parquet("f.p*", columns=["rating"]),
    ):
        with pytest.raises(InputError, match=r"f\.\w+: there is no column 'rating'.*mean 'Rating'"):
            files.audit(source)


@pytest.mark.parametrize(
    "options",
    [
        {"names": "ab"},
        {"names": ["a", "a"]},
        {"delimiter": "::"},
        {"decimal": "'"},
        {"skip_lines": -1},
        {"joined": "yes"},
        {"types": {"a": "int"}},
        {"max_record": "1MB"},
    ],
)
def test_senseless_options_are_refused_at_once(options):
    with pytest.raises(PlanError, match=f"{next(iter(options))}="):
        read_csv("f", **options)


def test_json_is_read_as_python_reads_it(files):
    lines = [
        str(10**30),
        "-9223372036854775809",
        "[NaN, 1e999]",
        '"\\ud800"',
        '{"a":1,"a":2}',
        "-0.0",
    ]
    for line in lines:
        source = read_jsonl(files.make("f", f"\ufeff{line}\r\n \r\n"))
        assert repr(files.records(source)) == repr([json.loads(line)])


def test_bad_json_is_placed(files):
    source = read_jsonl(
        files.make("f", b'{}\n{x\n\n1 2\n[1,\n2]\n"\xff"\n' + b"[" * 10**5 + b"\n{}")
    )
    with pytest.raises(InputError, match=r"f:2: not valid JSON: .* column 2") as caught:
        files.records(source)
    assert caught.value.record == "{x"
    placed, rejected = files.audit(source)
    assert placed == [("f:1", {}), ("f:9", {})]
    assert [entry.place for entry in rejected] == ["f:2", "f:4", "f:5", "f:6", "f:7", "f:8"]


def test_one_json_document_over_many_lines_is_named_as_the_cause(files):
    with pytest.raises(InputError, match=r"f:1: .*one whole value on each line"):
        files.records(read_jsonl(files.make("f", json.dumps([{"a": 1}], indent=1))))


def test_parquet_records_and_columns(files):
    rows = [{"a": 2**60, "b": ["x"], "c": date(2024, 1, 2)}, {"a": None, "b": [], "c": None}]
    pq.write_table(pa.Table.from_pylist(rows), "f")
    assert files.records(read_parquet("f")) == rows
    assert files.records(read_parquet("f", columns=[])) == [{}, {}]
    assert (
        files.records(read_parquet(files.make("f.gz", gzip.compress(Path("f").read_bytes()))))
        == rows
    )
    (batch,) = files.batches(read_parquet("f", columns=["c", "a"]))
    assert batch.table().to_pylist() == batch.records()
    assert list(batch.records()[0].items()) == [("c", date(2024, 1, 2)), ("a", 2**60)]


def test_what_is_not_parquet_is_named(files):
    pq.write_table(pa.table({"a": [1]}), "whole")
    for data in "a,b\n1,2\n", Path("whole").read_bytes()[:-9]:
        with pytest.raises(InputError, match="f: not a whole Parquet file"):
            files.records(read_parquet(files.make("f", data)))


def test_a_frame_gives_labels_and_rows_of_python_values(files):
    frame = pd.DataFrame(
        {"n": [2**60 + 1, 2, 3], "x": [0.5, 1.0, 2.0], 7: list("abc")}, list("pqp")
    )
    expected = list(zip("pqp", frame.to_dict("records")))
    assert repr(files.pairs(from_frame(frame), count=2, size=1)) == repr(expected)
    assert repr(list(frame_pairs(frame))) == repr(expected)
    assert files.pairs(from_frame(frame[:0]), count=2) == []
    with pytest.raises(InputError, match="two columns named 'n'"):
        from_frame(frame[["n", "n"]])


@pytest.mark.parametrize(
    ("pairs", "columns"),
    [
        ([], {"key": [], "value": []}),
        ([(("a", 1), [2])], {"key": [("a", 1)], "value": [[2]]}),
        ([("a", {"n": 1, "key": 2})], {"key": ["a"], "n": [1], "key_": [2]}),
        ([("a", {"n": 2**60 + 1}), ("b", {})], {"key": ["a", "b"], "n": [2**60 + 1, None]}),
        ([("a", 2**60 + 1), ("b", 0.5)], {"key": ["a", "b"], "value": [2**60 + 1, 0.5]}),
        ([("a", {1: 2})], {"key": ["a"], "value": [{1: 2}]}),
        ([("a", {"n": 1}), ("b", 5)], {"key": ["a", "b"], "value": [None, 5], "n": [1, None]}),
    ],
)
def test_pairs_become_a_frame_with_nothing_lost(pairs, columns):
    assert to_frame(iter(pairs)).to_dict("list") == columns


def test_a_gap_in_a_frame_is_none_unless_it_is_among_floats(files):
    kinds = ["Int64", "Float64", "string", "category", "datetime64[ns]", object, float]
    frame = pd.DataFrame({n: pd.Series([1, None], dtype=kind) for n, kind in enumerate(kinds)})
    *others, among_floats = files.records(from_frame(frame))[1].values()
    assert all(value is None for value in others)
    assert repr(among_floats) == "nan"
