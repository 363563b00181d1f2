"""``skip_errors`` as a share of the records, and the file that ``rejects=`` names."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.json
import pytest

from daskmr import (
    DaskmrError,
    Job,
    JobError,
    MapReduceTask,
    OutputError,
    PlanError,
    agg,
    from_pairs,
    read_jsonl,
)
from daskmr.options import count_or_share

HERE = {"workers": 1}


def number(path, line):
    yield "n", int(line)


def fails_on_odd(key, value):
    yield key, 1 // (1 - value % 2)


def records(path="bad.jsonl"):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def test_workers_write_each_bad_record_with_its_place_and_error(files, where):
    lines = [f"x{n}" if n % 100 == 7 else str(n) for n in range(300)]
    source = str(Path(files.make("in.txt", "\n".join(lines))).resolve())
    options = {"skip_errors": 0.01, "rejects": "bad.jsonl", "partitions": 3, **where}
    result = Job().map(number).fold(agg.count).run(source, **options)
    problem = "ValueError: invalid literal for int() with base 10: "
    expected = [
        {"place": f"{source}:{n + 1}", "record": f"x{n}", "error": f"{problem}'x{n}'"}
        for n in (7, 107, 207)
    ]
    assert list(result) == [("n", 297)]
    assert records() == [bad._asdict() for bad in result.rejected] == expected
    assert pyarrow.json.read_json("bad.jsonl").to_pylist() == expected
    assert pd.read_json("bad.jsonl", lines=True).to_dict("records") == expected
    assert duckdb.sql("from 'bad.jsonl'").fetchall() == [tuple(e.values()) for e in expected]


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_share_is_of_all_records_however_the_bad_ones_are_spread(files, partitions):
    def value(path, record):
        yield "n", record["n"]

    files.make("in.jsonl", '{"n": \n{}\n{\n' + '{"n": 1}\n' * 97)
    job, options = Job().map(value), {"partitions": partitions, "rejects": "bad.jsonl", **HERE}
    assert len(job.run(read_jsonl("in.jsonl"), skip_errors=0.03, **options)) == 97
    before = files.tree()
    with pytest.raises(JobError, match=r"in\.jsonl:1: .*3 of 100 records .*skip_errors=0\.029"):
        job.run(read_jsonl("in.jsonl"), skip_errors=0.029, output="out.csv", **options)
    assert files.tree() == before


def test_a_share_covers_a_joined_source_and_later_mappers(files):
    files.make("other.jsonl", "{\n" + "1\n" * 3)
    job = Job().join(read_jsonl("other.jsonl"), how="left").fold(agg.count).map(fails_on_odd)
    source = from_pairs([("other.jsonl", 0)] * 3 + [("unmatched", 0)] * 2 + [("odd", 0)])
    with pytest.raises(JobError, match="3 of 10 records"):
        job.run(source, skip_errors=0.29, **HERE)
    assert list(job.run(source, skip_errors=0.3, **HERE)) == [("unmatched", 1)]


def test_no_bad_record_leaves_an_empty_file_in_place_of_the_last_runs(files):
    files.make("bad.jsonl", "stale")
    Job().run([1], skip_errors=1, rejects="bad.jsonl", **HERE)
    assert files.tree() == {"bad.jsonl": b""}


def test_a_record_with_no_json_form_is_still_written(files):
    def second(key, value):
        yield key, value[1]

    Job().map(second).run([{2: 3}, 1j, "ab"], skip_errors=2, rejects="bad.jsonl", **HERE)
    assert [bad["record"] for bad in records()] == ['{"2":3}', "1j"]
    Job().run(files.make("in.txt", b"caf\xe9\nok\n"), skip_errors=1, rejects="bad.jsonl", **HERE)
    assert [bad["record"] for bad in records()] == ["caf\\xe9"]


def test_records_of_any_shape_are_text_so_that_the_file_is_a_table(files):
    lines = ['{"n":', '{"n":"x"}', '{"n":[1]}', "[1]"]
    source = read_jsonl(files.make("in.jsonl", "\n".join([*lines, '{"n":1}'])))
    job = Job().map(lambda path, record: [(path, record["n"] + 1)])
    job.run(source, skip_errors=4, rejects="out/_bad.jsonl", output="out", **HERE)
    assert pyarrow.json.read_json("out/_bad.jsonl")["record"].to_pylist() == lines
    assert len(Job().run("out", **HERE)) == 1


def test_more_bad_records_than_fit_in_memory_are_all_written(files, capsys):
    files.make("in.txt", "1\n" + "".join(f"x{n:01000}\n" for n in range(2000)))
    options = {"memory": "8MB", "rejects": "bad.jsonl", "workers": 2}
    result = Job().map(number).run("in.txt", skip_errors=1.0, **options)
    assert [bad["place"] for bad in records()] == [f"in.txt:{n + 2}" for n in range(2000)]
    assert "skipped 2,000 records in all" in capsys.readouterr().err
    assert sum(len(task.rejected) for task in result.figures.tasks()) < 500
    assert result.skipped == 2000
    with pytest.raises(DaskmrError, match="2,000 records that were set aside were too many"):
        len(result.rejected)
    with pytest.raises(JobError, match="one more bad record than skip_errors=1500"):
        Job().map(number).run("in.txt", skip_errors=1500, partitions=2, **options)


def test_the_jobs_of_a_loop_share_one_file(files):
    task = MapReduceTask(verbose=False)
    with task.repeated(2) as loop:

        @loop.map
        def halve(key, value):
            yield key, value // 2 // (1 - value % 2)

    assert task([4, 2, 5], skip_errors=2, rejects="bad.jsonl", **HERE) == [(0, 1)]
    assert [bad["record"] for bad in records()] == ["5", "1"]
    before = files.tree()
    with pytest.raises(JobError):
        task([4, 2, 7], skip_errors=1, rejects="bad.jsonl", **HERE)
    assert files.tree() == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"skip_errors": 1.5}, PlanError, "a share of the records from 0.0 to 1.0"),
        ({"skip_errors": float("nan")}, PlanError, "a share of the records"),
        ({"skip_errors": 0, "rejects": "bad.jsonl"}, PlanError, "say how many"),
        ({"rejects": 5}, PlanError, "rejects must be a path"),
        ({"rejects": "bad.csv"}, PlanError, "JSON Lines"),
        ({"rejects": "a.jsonl", "output": "./a.jsonl"}, PlanError, "are both"),
        ({"rejects": "out/a.jsonl", "output": "./out/"}, PlanError, "take it for data"),
        ({"rejects": "in.jsonl"}, OutputError, "an input of this job"),
    ],
)
def test_senseless_options_are_refused(files, options, error, message):
    files.make("in.jsonl", "1\n")
    with pytest.raises(error, match=message):
        Job().run(read_jsonl("in.jsonl"), **{"skip_errors": 1, **HERE, **options})
    assert files.tree() == {"in.jsonl": b"1\n"}


def test_a_command_line_spells_a_count_or_a_share():
    assert repr(list(map(count_or_share, ["1", "1.0", "0.07", "7%"]))) == "[1, 1.0, 0.07, 0.07]"
    for text in "-1", "2.0", "101%", "many":
        with pytest.raises(PlanError, match="neither a count nor a share"):
            count_or_share(text)
