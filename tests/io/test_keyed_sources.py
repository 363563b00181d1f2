"""``key=``: the same pairs and errors from every format, in rows and in columns."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import InputError, Job, JobError, PlanError, agg, read_csv, read_jsonl, read_parquet

ORDERS = [{"id": n, "who": f"c{n % 5}", "cents": None if n == 3 else n * 7} for n in range(40)]


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def table(request, files):
    """Writes records in one format, and returns their source."""

    def table(name, records, key):
        name = f"{name}.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(records), name)
            return read_parquet(name, key=key)
        if request.param == "jsonl":
            text = "".join(f"{json.dumps(record)}\n" for record in records)
            return read_jsonl(files.make(name, text), key=key)
        rows = [records[0], *(record.values() for record in records)]
        text = "".join(",".join(map(str, row)) + "\n" for row in rows).replace("None", "")
        types = {column: int for column, cell in records[0].items() if type(cell) is int}
        return read_csv(files.make(name, text), key=key, types=types)

    return table


@pytest.fixture
def in_columns(monkeypatch):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)


def tally(result, name):
    return sum(task.tallies[name] for task in result.figures.tasks())


def test_the_key_is_a_field_or_a_tuple_and_the_record_stays_whole(files, table):
    assert files.pairs(table("t", ORDERS, "who"), 3) == [(o["who"], o) for o in ORDERS]
    assert files.pairs(table("t", ORDERS, ("who",))) == [((o["who"],), o) for o in ORDERS]
    by_two = table("t", ORDERS, ["cents", "id"])
    assert files.pairs(by_two, 2, 50) == [((o["cents"], o["id"]), o) for o in ORDERS]


def spent(key, order):
    yield key, order["id"]


@pytest.mark.parametrize("key", ["who", ("who", "cents")])
def test_columns_give_what_rows_give(table, in_columns, key):
    orders, others = table("a", ORDERS, key), table("b", ORDERS[:4], key)
    for job, name, batches in [
        (Job(), "batches read as columns", 1),
        (Job().fold(agg.count), "batches read as columns", 1),
        (Job().join(others), "batches read as columns", 2),
        (Job().join(others, how="outer"), "batches read as columns", 2),
        (Job().join(others, how="semi").fold(agg.count), "batches read as columns", 2),
        (Job().map(spent).fold(agg.sum), "batches compiled", 1),
    ]:
        result = job.run(orders, workers=1)
        assert list(result) == list(job.run(orders, workers=1, compile=False))
        assert len(result) and tally(result, name) == batches


def test_a_join_by_key_runs_anywhere(files, where):
    orders = read_csv(files.make("o.csv", "who,n\na,1\nb,2\n"), key="who")
    names = read_jsonl(files.make("n.jsonl", '{"id": "b"}'), key="id")
    joined = Job().join(names).run(orders, **where)
    assert list(joined) == [("b", ({"who": "b", "n": "2"}, {"id": "b"}))]


def test_explain_tries_the_mapper_that_follows_a_join(table, in_columns, capsys):
    def amounts(who, sides):
        yield who, sides[0]["id"] + sides[1]["id"]

    Job().join(table("b", ORDERS[:4], "who")).map(amounts).explain(table("a", ORDERS, "who"))
    text = capsys.readouterr().out
    assert " by who of a." in text and "read as columns" in text and "which did all of" in text


@pytest.mark.parametrize("compile", [True, False])
def test_a_record_without_the_field_is_a_bad_record(files, in_columns, compile):
    lines = '{"k": 1}\n\n{"other": 1}\n[1]\n{"k": null}\n{"k": 2, "bad": true}\n'
    source, options = read_jsonl(files.make("f", lines), key="k"), {"compile": compile}
    with pytest.raises(InputError, match="f:3: this record has no field 'k' for key="):
        Job().fold(agg.count).run(source, workers=1, **options)
    result = Job().run(source, workers=1, skip_errors=2, **options)
    assert [key for key, _ in result] == [1, None, 2]
    assert [bad.place for bad in result.rejected] == ["f:3", "f:4"]

    def fussy(key, record):
        yield key, 1 // (key != 2)

    with pytest.raises(JobError, match="at f:6"):
        Job().map(fussy).run(source, workers=1, skip_errors=2, **options)


@pytest.mark.parametrize("job", [Job().fold(agg.count), Job().map_batches(lambda frame: (0, 1))])
def test_a_missing_column_fails_the_job_whatever_may_be_skipped(files, in_columns, job):
    source = read_csv(files.make("f.csv", "Customer,n\na,1\n"), key="customer")
    with pytest.raises(InputError, match=r"f.csv: there is no column .* did you mean 'Customer'"):
        job.run(source, workers=1, skip_errors=5)


def test_a_folder_of_a_partitioned_table_can_be_the_key(files):
    files.make("t/day=1/a.csv", "n\n5\n")
    assert files.pairs(read_csv("t", key="day")) == [("1", {"n": "5", "day": "1"})]


def test_a_key_that_names_no_field_is_refused():
    for key in 0, (), len, ("a", 1):
        with pytest.raises(PlanError, match="key= must be a field's name"):
            read_csv("f", key=key)
    with pytest.raises(PlanError, match="must be among columns="):
        read_parquet("f", key="a", columns=["b"])
