"""CSV cells, names and rows come through unchanged, on every path and under any split."""

import csv
import io
from pathlib import Path

import pytest

from daskmr import InputError, Job, agg, from_pairs, read_csv, write_to
from daskmr.engine import planning


def read_every_way(files, text, **options):
    """Return the records, having checked that cuts, tables and frames make no difference."""
    source = read_csv(files.make("f.csv", text), **options)
    records = files.records(source)
    for count, size in (1, 1000), (3, 7), (len(text), 1):
        assert files.records(source, count, size) == records
    for batch in files.batches(source, 3):
        table = batch.table()
        assert table is None or table.to_pylist() == batch.records()
    return records


def by_name(path, row):
    yield row["name"], row["n"]


@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
@pytest.mark.parametrize("inside", ["\r\n", "\n", "\r"])
def test_a_line_break_in_a_cell_is_the_one_that_csv_gives(files, end, inside):
    text = f'id,note{end}1,"two{inside}lines"{end}2,"{inside}"{end}'
    assert read_every_way(files, text) == list(csv.DictReader(io.StringIO(text, newline="")))


def test_a_job_reads_joined_files_with_line_breaks_and_repeated_names(files, monkeypatch, where):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    text = 'name,n,n,\r\n"two\r\nlines",1,5,x\r\nb,2,6,y\r\n' * 3
    source = read_csv(files.make("f.csv", text), types={"n": int})
    in_frames = Job().map_batches(lambda frame: (frame["name"], frame["n"]))
    for job, compiled in (Job().map(by_name), True), (Job().map(by_name), False), (in_frames, True):
        result = job.fold(agg.sum).run(source, compile=compiled, partitions=2, **where)
        assert result.to_dict() == {"two\r\nlines": 3, "b": 6}
        assert not any(task.tallies["batches fell back"] for task in result.figures.tasks())


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("a,b,a", ["a", "b", "a.1"]),
        ("a,a,a.1", ["a", "a.2", "a.1"]),
        ("a,,b", ["a", "", "b"]),
        (",,b", ["", ".1", "b"]),
        ("a,b,", ["a", "b", ""]),
        ("a, a ,a", ["a", "a.1", "a.2"]),
    ],
)
@pytest.mark.parametrize("row", ["1,2,3", "x,y,z"])
def test_repeated_and_empty_names_become_distinct(files, header, names, row):
    records = read_every_way(files, f"{header}\n{row}\n{row}\n")
    assert records == [dict(zip(names, row.split(",")))] * 2


def test_a_late_cell_under_an_empty_name_is_kept(files):
    records = read_every_way(files, "a,b,,\n" + "1,2,,\n" * 25 + "3,4,,note\n")
    assert records == [{"a": "1", "b": "2"}] * 25 + [{"a": "3", "b": "4", ".1": "note"}]


@pytest.mark.parametrize(
    "text",
    [
        ",2020,2020,x\ncity,low,high,high\nOslo,1,2,3\n",
        "Staff,May,,,\na,b,c,d,e\nv,w,x,y,z\n",
        "Staff,,May\n\na,b,c\nx,y,z\n",
    ],
)
def test_a_row_of_titles_is_not_taken_for_a_header_with_gaps(files, text):
    with pytest.raises(InputError, match=r"f:1: .*title above the header.*skip_lines=0"):
        files.records(read_csv(files.make("f", text)))
    assert len(files.records(read_csv("f", skip_lines=0))) == 2


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        (["a,b\nx,y\n", "a,b\n", "a,b\nz,w\n"], {}),
        (["\ufeffid,t\r\n1,x\r\n", "\ufeffid,t\r\n2,y\r\n"], {"types": {"id": int}}),
        (["id,t\n1,x\n", '"id","t"\r\n"2","y"\r\n'], {}),
        (["id,t\n1,x", 'id,t\n2,"y"', "\ufeffid,t\n3,z"], {}),
        (['id,t\n1,"x\nid,t\ny"\n', 'id,t\n2,"\nid,t\n"\n'], {}),
        (['"i\nd","5"" t"\n1,x\n'] * 2, {}),
        (["sep=;\nid;t\n1;x\n"] * 2, {}),
        (["Staff,\n\nid,t\n1,x\n2,y\n"] * 2, {}),
        (["id,id,\n1,x,\n"] * 2, {}),
        (["id,t\n1,x\n"] * 2, {"names": ["a", "b"], "skip_lines": 1}),
        (["id\n1\n2\n"] * 2, {}),
        (["\ufeffword\na\n"] * 2, {}),
        (["word\na\n"] * 2, {"joined": True}),
    ],
    ids=repr,
)
def test_joined_files_give_the_records_of_the_files(files, parts, options):
    names = [files.make(f"{number}.csv", part) for number, part in enumerate(parts)]
    expected = files.records(read_csv(names, **options))
    assert expected
    assert read_every_way(files, "".join(parts), **options) == expected


@pytest.mark.parametrize(
    ("text", "options", "count"),
    [
        ("word\na\nword\n", {}, 2),
        ("0,1\n2,3\n0,1\n", {}, 2),
        ("a,b\nb,a\na,a\nxa,b\n", {}, 3),
        ("a,b\nx,y\na,b\n", {"joined": False}, 2),
        ("x,1\ny,2\nx,1\n", {"names": ["a", "b"], "skip_lines": 1}, 2),
    ],
)
def test_data_that_resembles_the_header_is_kept(files, text, options, count):
    assert len(read_every_way(files, text, **options)) == count


@pytest.mark.parametrize("before", [[], [("a", "1"), ("b", "2")]])
def test_a_written_row_that_equals_the_header_reads_back(files, before):
    pairs = [*before, ("key", "value"), ("a", "x\nkey,value\n")]
    files.write("f.csv", pairs)
    assert [tuple(row.values()) for row in files.records(read_csv("f.csv"))] == pairs


def test_a_written_row_that_equals_a_header_with_quotes_reads_back(files):
    rows = [{'a,"x"': "1", "b": "2"}, {'a,"x"': 'a,"x"', "b": "b"}]
    files.write(write_to("f.csv", key=None), list(enumerate(rows)))
    assert files.records(read_csv("f.csv")) == rows


@pytest.mark.parametrize("path", ["f.csv", "f.tsv", "parts.csv/"])
@pytest.mark.parametrize("last", [{"a": 'x\n,\n"",\n'}, {"a": 1, "b": "x\n,\n"}])
def test_written_rows_of_empty_cells_read_back(files, path, last):
    rows = [{"a": None}, {"a": ""}, {"a": "y"}, {"a": None}, last]
    files.write(write_to(path, key=None), list(enumerate(rows[:2])), list(enumerate(rows[2:])))
    expected = [{name: str(row.get(name) or "") for name in last} for row in rows]
    for count, size in (1, 1000), (4, 3):
        assert files.records(read_csv(path), count, size) == expected
    assert [row for _, row in files.audit(read_csv(path))[0]] == expected


def test_only_a_row_that_is_marked_as_an_empty_record_is_one(files, monkeypatch):
    text = 'name,n\r\nx,1\r\n,\r\n"",\r\n""\r\n"",""\r\n,\r\n'
    rows = [{"name": "x", "n": 1}, {"name": "", "n": None}]
    assert read_every_way(files, text, types={"n": int}) == rows
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    result = Job().map(by_name).run(read_csv("f.csv", types={"n": int}), workers=1)
    assert list(result) == [("x", 1), ("", None)]


def test_rows_after_a_repeated_header_keep_their_places(files):
    placed, _ = files.audit(read_csv(files.make("f", "n,t\n1,x\nn,t\n2,y\n")))
    assert [place for place, _ in placed] == ["f:2", "f:4"]


def test_a_joined_file_with_its_columns_in_another_order_is_refused(files):
    with pytest.raises(InputError, match=r"f:3: this is the header of another file"):
        files.records(read_csv(files.make("f", "n,t\n1,x\nt,n\ny,2\n")))


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("a,b\nx,y\na,b\na,b\n", "left out 2 CSV rows that repeated the header"),
        ("word\nword\n", "read 1 CSV row equal to the header as data"),
        ("t,c,n\nx,y,1\nTotal,,1\n,,\n", "a CSV row labelled as a total"),
        ("t,c,n\nx,y,1\nTotal,France,1\n", None),
        ("t,c,n\nx,y,1\nTotal,,1\nx,y,1\nx,y,2\n", None),
    ],
)
def test_a_doubtful_row_gets_one_line_on_stderr(files, capsys, text, notice):
    Job().run(read_csv(files.make("f", text)), workers=1, partitions=9)
    lines = capsys.readouterr().err.splitlines()
    assert [notice in line for line in lines] == ([True] if notice else [])


HARMLESS = ["-", "+", "=", "@", " - ", "--", "+/-", "->", "\tx", "\r", "-5%", "-1,234.5", " -$5"]
FORMULAS = ["=A1", "==", "-A1", "--1", "- x", "+1-2", "@x", "\t=1", "\n=1", '-"a"', "-5%+A1", "-é"]


def test_only_what_a_spreadsheet_would_evaluate_is_marked(files, capsys, where):
    def written(texts):
        Job().run(from_pairs(enumerate(texts)), output="f.csv", partitions=3, **where)
        with Path("f.csv").open(encoding="utf-8", newline="") as file:
            return [row["value"] for row in csv.DictReader(file)], capsys.readouterr().err

    assert written(HARMLESS) == (HARMLESS, "")
    cells, stderr = written(HARMLESS + FORMULAS)
    assert cells == HARMLESS + [f"'{text}" for text in FORMULAS]
    [line] = stderr.splitlines()
    assert f"marked {len(FORMULAS)} CSV cells" in line


def test_a_row_that_equals_a_skipped_line_is_a_title_only_above_a_header(files):
    text = "site,north\n\nk,v\na,b\nsite,north\nc,d\nsite,north\n"
    rows = [{"k": k, "v": v} for k, v in ("ab", ("site", "north"), "cd", ("site", "north"))]
    assert read_every_way(files, text, skip_lines=1) == rows
    assert read_every_way(files, text * 2, skip_lines=1) == rows * 2
