"""Records, their places and their errors never depend on where files are cut."""

import csv
import io
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from daskmr import InputError, read_csv, read_jsonl, read_parquet, read_text
from daskmr.columnar import Unsupported
from daskmr.columnar.kernels import csv_lines
from daskmr.io.files.lines import LineFormat, LineReader, split_lines
from daskmr.io.formats.csv import dialect

quick = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
ENDS = st.sampled_from(["\n", "\r\n", "\r"])
SIZES = st.integers(1, 40)


def text_of(*pieces, size):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


def cuts(data):
    """Numbers of splits: the last cuts the file at every byte."""
    return 1, 2, 3, 7, len(data) + 1


@quick
@given(
    text=text_of("a", "é", "€", " ", "\n", "\r", "\r\n", "\x0b", "\x0c", "…", size=25),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "gb18030"]),
    size=SIZES,
)
def test_lines_are_those_of_open(files, text, encoding, size):
    data = text.encode(encoding)
    files.make("f", data)
    lines = [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]
    expected = [(f"f:{number}", line) for number, line in enumerate(lines, 1)]
    for count in cuts(data):
        source = read_text("f", encoding=encoding)
        assert files.audit(source, count, size) == (expected, [])
        raw = b"".join(batch.utf8() for batch in files.batches(source, count, size))
        assert raw.decode() == io.StringIO(text, newline=None).read()


@quick
@given(
    st.lists(st.sampled_from([b"a", b"\xff", b"\r", b"\n", b"\xef\xbb\xbf"]), max_size=20), SIZES
)
def test_raw_lines_are_those_of_a_binary_file(files, parts, size):
    data = b"".join(parts)
    expected = [line.removesuffix(b"\n") for line in io.BytesIO(data)]
    source = read_text(files.make("f", data))
    for count in cuts(data):
        pieces = [piece for split in source.splits(count) for piece in split.pieces]
        chunks = [chunk for piece in pieces for chunk in LineReader(piece, LineFormat(None), size)]
        assert [line for c in chunks for line in split_lines(c.data, is_text=False)] == expected


@quick
@given(
    rows=st.lists(
        st.tuples(*[text_of("a", '"', ",", ";", "\n", " ", "é", size=5)] * 2), max_size=5
    ),
    style=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    delimiter=st.sampled_from(",;\t"),
    end=ENDS,
    top=st.sampled_from(["", "\ufeff", "\n\n", 'A "title\n']),
    size=SIZES,
)
def test_csv_rows_are_those_written(files, rows, style, delimiter, end, top, size):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=style, lineterminator="\n")
    writer.writerows([("x\nx", "y"), *rows])
    data = (top + text.getvalue()).replace("\n", end).encode()
    rows = [(x.replace("\n", end), y.replace("\n", end)) for x, y in rows]
    expected = [{f"x{end}x": x, "y": y} for x, y in rows if x or y]
    source = read_csv(files.make("f", data), skip_lines=1 if "title" in top else None)
    for count in cuts(data):
        assert files.records(source, count, size) == expected


def outcome(files, source, count, size):
    try:
        return files.audit(source, count, size)
    except InputError as error:
        return error.place, error.problem


@settings(quick, max_examples=150)
@given(
    header=st.sampled_from(["x,y\n", "x, y\n", "x,y\r\n"]),
    body=text_of("a", '"', '"', ",", ",", "\n", "\n", "\r", " ", size=24),
    size=SIZES,
)
def test_broken_csv_fails_alike_wherever_it_is_cut(files, monkeypatch, header, body, size):
    monkeypatch.setattr(dialect, "_FIRST_LOOK_BYTES", 2)
    source = read_csv(files.make("f", header + body), delimiter=",")
    whole = outcome(files, source, 1, 1000)
    for count in cuts(header + body):
        assert outcome(files, source, count, size) == whole


@settings(quick, max_examples=400)
@given(
    rows=st.lists(
        st.tuples(
            text_of("a", '"', '""', "\n", "\r", " ", "\0", "\ufeff", "NA", size=3),
            text_of("1", "0", "0x", "-", "+", ".", "e", " ", "_", "inf", "9" * 19, '"', size=3),
        ),
        min_size=1,
        max_size=2,
    ),
    kind=st.sampled_from([str, int, float]),
)
def test_a_csv_table_has_exactly_the_records(files, rows, kind):
    files.make("f", "x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    source = read_csv("f", delimiter=",", types={"y": kind})
    try:
        batches = list(files.batches(source))
    except InputError as error:
        assert "never closes" in error.problem
        return
    for batch in batches:
        if (table := batch.table()) is not None:
            assert repr(table.to_pylist()) == repr(batch.records())
        with suppress(Unsupported):
            assert repr(csv_lines.records(*batch.csv()).tolist()) == repr(batch.records())


def test_ordinary_csv_is_split_without_arrow(files):
    files.make("f", 'id,t,n,x\r\n007,"a,""é""",1,\r\n8,,,\r\n')
    (batch,) = files.batches(read_csv("f", types={"n": int, "x": float}))
    assert csv_lines.records(*batch.csv()).tolist() == batch.records()


def test_ordinary_csv_comes_as_a_table(files):
    files.make("f", 'id,t,n\r\n007,"a,\r\n""b""",1\r\n\r\n8,,\r\n')
    (batch,) = files.batches(read_csv("f", types={"n": int}))
    expected = [{"id": "007", "t": 'a,\r\n"b"', "n": 1}, {"id": "8", "t": "", "n": None}]
    assert batch.table().to_pylist() == batch.records() == expected


@pytest.mark.parametrize("odd", ["3,c\n4,d\n", "3,c", '3,"c\n"\n', "\n3,c\n", "\n3,c\r4,d\n"])
def test_small_csv_files_each_get_their_own_table(files, odd):
    for number, text in enumerate(["n,t\n1,a\n", "n,t\n" + odd, "n,t\n5,e\n", "t,n\nf,6\n"]):
        files.make(f"in/{number}", text)
    batches = list(files.batches(read_csv("in", types={"n": int})))
    assert [batch.table().to_pylist() for batch in batches] == [b.records() for b in batches]
    assert [batch.records()[0]["n"] for batch in batches] == [1, 3, 5, 6]


JSON = st.recursive(
    st.none() | st.integers(-(2**80), 2**80) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@quick
@given(st.lists(JSON, max_size=4), ENDS, st.booleans(), SIZES)
def test_json_records_are_those_written(files, values, end, escaped, size):
    text = end.join(json.dumps(value, ensure_ascii=escaped) for value in values)
    source = read_jsonl(files.make("f", text))
    for count in cuts(text):
        assert repr(files.records(source, count, size)) == repr(values)


@pytest.mark.parametrize("group", [1, 4, 100])
def test_parquet_is_cut_between_any_two_rows(files, group):
    pq.write_table(pa.table({"n": range(23)}), "f", row_group_size=group)
    expected = [(f"f:{n + 1}", {"n": n}) for n in range(23)]
    for count in 1, 2, 5, 23, 60:
        assert files.audit(read_parquet("f"), count, size=40) == (expected, [])
    assert [len(list(s.batches())) > 0 for s in read_parquet("f").splits(4)] == [True] * 4


@quick
@given(st.lists(text_of("a", "bb", "\n", size=30), min_size=1, max_size=5), st.integers(1, 30))
def test_several_files_keep_their_order(files, texts, count):
    names = [files.make(f"f{number}", text) for number, text in enumerate(texts)]
    expected = [(name, line) for name, text in zip(names, texts) for line in text.splitlines()]
    assert files.pairs(read_text(names), count) == expected
    assert 1 <= len(read_text(names).splits(count)) <= count
