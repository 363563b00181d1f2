"""Parquet and pandas values are read and written unchanged, on every path and under any split."""

import pickle
import struct
import subprocess
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import InputError, Job, OutputError, agg, from_pairs, read_jsonl, read_parquet
from daskmr.engine import planning
from daskmr.engine.partitions import Partitions

FAR = datetime(9999, 12, 31, 23, 59, 59, 999999)
FINE = pd.Timestamp("1969-12-31 23:59:58.000000007")
NEAR = datetime(2024, 1, 2, 3, 4, 5, 6)
TEXT_TO_INT = pa.map_(pa.string(), pa.int64())


def each_row(path, row):
    yield None, row["x"]


def each_frame(frame):
    return None, frame["x"]


def values_on_every_path(source, **where):
    """Return the column ``x``, having checked that rows and frames agree, however it is split."""
    first, *others = (
        [value for _, value in job.run(source, partitions=partitions, **(where or {"workers": 1}))]
        for job in (Job().map(each_row), Job().map_batches(each_frame))
        for partitions in (1, 5)
    )
    assert others == [first] * 3
    return first


@pytest.fixture(autouse=True)
def compile_small_inputs(monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)


def write_as_spark(column, **options):
    options |= {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"x": column}), "f.parquet", **options)


def test_int96_has_dates_of_any_year(files, where):
    moments = [FAR, datetime(1, 1, 1), None, NEAR]
    write_as_spark(moments)
    assert values_on_every_path(read_parquet("f.parquet"), **where) == moments


def test_int96_keeps_its_nanoseconds_and_may_be_nested(files):
    for column in (
        pa.array([FINE, None, NEAR], pa.timestamp("ns")),
        pa.array([[FINE], [], [NEAR]], pa.list_(pa.timestamp("ns"))),
        pa.array([[("a", FAR)], None], pa.map_(pa.string(), pa.timestamp("us"))),
        pa.StructArray.from_arrays(
            [pa.array([FAR, None]), pa.array([FINE, NEAR], pa.timestamp("ns"))], ["far", "fine"]
        ),
    ):
        write_as_spark(column)
        assert values_on_every_path(read_parquet("f.parquet")) == column.to_pylist()


def test_int96_before_1970_as_older_versions_of_arrow_wrote_it(files):
    def int96(hour, julian_day):
        return struct.pack("<qi", hour * 3600 * 10**9, julian_day)

    late = datetime(2400, 1, 1)
    write_as_spark([datetime(1970, 1, 1, 1), late], compression="none")
    data = Path("f.parquet").read_bytes()
    files.make("f.parquet", data.replace(int96(1, 2440588), int96(-1, 2440588)))
    assert values_on_every_path(read_parquet("f.parquet")) == [datetime(1969, 12, 31, 23), late]


def by_id(path, row):
    yield row["id"], row["x"]


def test_an_evenly_spaced_pandas_index_is_a_column(files, where):
    frame = pd.DataFrame({"x": range(7)}, pd.RangeIndex(100, 30, -10, name="id"))
    frame.to_parquet("f.parquet", row_group_size=3)
    assert pq.read_schema("f.parquet").names == ["x"]
    for job in Job().map(by_id), Job().map_batches(lambda rows: (rows["id"], rows["x"])):
        result = job.run(read_parquet("f.parquet"), partitions=3, **where)
        assert list(result) == list(frame["x"].items())
    only_ids = files.records(read_parquet("f.parquet", columns=["id"]), count=2, size=16)
    assert only_ids == [{"id": label} for label in frame.index]


def test_an_index_that_is_unnamed_or_describes_other_rows_is_no_column(files):
    frame = pd.DataFrame({"x": [1, 2, 3]})
    frame.to_parquet("a.parquet")
    pq.write_table(pa.Table.from_pandas(frame.rename_axis("id")).slice(1), "b.parquet")
    assert files.records(read_parquet("*.parquet")) == [{"x": n} for n in (1, 2, 3, 2, 3)]


COLUMNS = {
    "int8": ([-128, 1], pa.int8()),
    "int64": ([2**60 + 1, -1], pa.int64()),
    "uint64": ([1, 2**64 - 1], pa.uint64()),
    "float32": ([0.5, float("inf")], pa.float32()),
    "bool": ([True, False], pa.bool_()),
    "text": (["", "é"], pa.large_string()),
    "bytes": ([b"\xff", b""], pa.binary()),
    "dictionary": (["b", "a"], pa.dictionary(pa.int8(), pa.string())),
    "null": ([None, None], pa.null()),
    "decimal": ([Decimal("0.01"), Decimal("9" * 36)], pa.decimal128(38, 2)),
    "date": ([date.min, date.max], pa.date32()),
    "time": ([time(1, 2, 3, 4), time()], pa.time64("ns")),
    "microseconds": ([FAR, NEAR], pa.timestamp("us")),
    "nanoseconds": ([NEAR, FINE], pa.timestamp("ns")),
    "zone": ([NEAR.replace(tzinfo=ZoneInfo("Asia/Tokyo"))] * 2, pa.timestamp("us", "Asia/Tokyo")),
    "duration": ([timedelta(1), pd.Timedelta(1)], pa.duration("ns")),
    "uuid": ([uuid.UUID(int=1).bytes] * 2, pa.uuid()),
    "list": ([[], [2**60 + 1, None]], pa.list_(pa.int64())),
    "nested nanoseconds": ([[NEAR], [FINE]], pa.list_(pa.timestamp("ns"))),
    "struct": ([{"n": None}, {"n": 2**64 - 1}], pa.struct({"n": pa.uint64()})),
    "map": ([[], [("a", 2**60 + 1), ("b", None)]], TEXT_TO_INT),
    "map of text": ([[("a", "b")], []], pa.map_(pa.string(), pa.string())),
    "map by number": ([[], [(1, [2])]], pa.map_(pa.int64(), pa.list_(pa.int64()))),
    "nested map": (
        [{"m": [[]]}, {"m": [None, [("a", 1)]]}],
        pa.struct({"m": pa.list_(TEXT_TO_INT)}),
    ),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_parquet_column_is_read_and_copied_unchanged(files, name):
    (one, other), kind = COLUMNS[name]
    column = pa.array([None, one, None, other, other], kind)
    pq.write_table(pa.table({"x": column}), "f.parquet")
    values = values_on_every_path(read_parquet("f.parquet"))
    assert values == column.to_pylist()
    pairs = [("k", {"x": value}) for value in values]
    for partitions in [pairs], [[pair] for pair in pairs]:
        files.write("copy.parquet", *partitions)
        assert pq.read_table("copy.parquet")["x"].to_pylist() == values


def test_a_map_column_is_copied_as_a_map(files, where):
    table = pa.table({"m": pa.array([[], [("a", 1), ("b", 2)], None], TEXT_TO_INT)})
    pq.write_table(table, "f.parquet")
    Job().sort().run(read_parquet("f.parquet"), output="copy.parquet", partitions=3, **where)
    assert pq.read_table("copy.parquet", columns=["m"]).equals(table)


def test_periods_and_intervals_are_not_read_as_numbers(files):
    months = [pd.Period("2020-01", "M"), None]
    frame = pd.DataFrame({"x": pd.array(months), "span": pd.interval_range(0, 2)})
    frame.to_parquet("f.parquet")
    Job().run(read_parquet("f.parquet"), output="copy.parquet", workers=1, partitions=2)
    assert values_on_every_path(read_parquet("copy.parquet")) == months
    # In a new process, pandas has not yet told Arrow about these types.
    script = (
        "import daskmr; print(list(daskmr.Job().run(daskmr.read_parquet('f.parquet'), workers=1)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert str({"x": months[0], "span": pd.Interval(0, 1)}) in printed


@pytest.mark.parametrize("job", [Job(), Job().map_batches(each_frame)], ids=["rows", "frames"])
def test_a_time_of_day_is_not_cut_short(files, job):
    pq.write_table(pa.table({"x": pa.array([1001], pa.time64("ns"))}), "f.parquet")
    with pytest.raises(InputError, match=r"f\.parquet:1: .*column 'x' .*no Python form"):
        job.run(read_parquet("f.parquet"), workers=1)


def x_or_none(path, row):
    yield row.get("x"), 1


def test_each_file_of_a_table_is_read_with_its_own_schema(files):
    columns = [pa.array([1], pa.int8()), [2**60 + 1], [0.5], [None], ["a"], [True]]
    for number, column in enumerate(columns):
        pq.write_table(pa.table({"x": column}), f"{number}.parquet")
    expected = [1, 2**60 + 1, 0.5, None, "a", True]
    assert repr(values_on_every_path(read_parquet("*.parquet"))) == repr(expected)
    pq.write_table(pa.table({"y": [1]}), "9.parquet")
    result = Job().map(x_or_none).run(read_parquet("*.parquet"), workers=1)
    assert repr([key for key, _ in result]) == repr([*expected, None])


TOKYO, LONDON = (NEAR.replace(tzinfo=zone) for zone in (ZoneInfo("Asia/Tokyo"), UTC))


@pytest.mark.parametrize(
    ("values", "read_back"),
    [
        ([1, 2**63], None),
        ([Decimal("0.5"), 2**63 - 1], None),
        ([[TOKYO], [LONDON]], None),
        ([[pd.NA], [1]], [[None], [1]]),
        ([{"d": {}}, {"d": {"a": 1}}], [{"d": {"a": None}}, {"d": {"a": 1}}]),
        ([Counter("aab"), Counter(), Counter("c")], [[("a", 2), ("b", 1)], [], [("c", 1)]]),
    ],
    ids=str,
)
def test_a_parquet_column_is_the_same_in_one_batch_and_in_several(files, values, read_back):
    pairs = [("k", {"x": value}) for value in values]
    for partitions in [pairs], [[pair] for pair in pairs]:
        files.write("f.parquet", *partitions)
        assert pq.read_table("f.parquet")["x"].to_pylist() == (read_back or values)


@pytest.mark.parametrize(
    "values", [(-1, 2**63), (FAR, FINE), ([FAR], [FINE]), (np.True_, 2), (NEAR, LONDON)], ids=str
)
def test_a_column_that_cannot_be_exact_is_refused_however_it_is_split(files, values):
    pairs = list(enumerate(values))
    for partitions in [pairs], [pairs[:1], pairs[1:]]:
        with pytest.raises(OutputError, match="column 'value'"):
            files.write("f.parquet", *partitions)


@dataclass
class Tagged:
    tags: object


@pytest.mark.parametrize("path", ["f.tsv", "f.csv"])
def test_a_set_within_an_object_is_written_in_sorted_order(files, path):
    numbers = {8, 1, 16}
    assert list(numbers) != sorted(numbers)
    values = [Tagged(numbers), SimpleNamespace(a=[Tagged({frozenset(numbers), 0})])]
    files.write(path, list(enumerate(values)))
    text = Path(path).read_text()
    assert "Tagged(tags={1, 8, 16})" in text
    assert "namespace(a=[Tagged(tags={0, frozenset({1, 8, 16})})])" in text


def test_json_gives_a_duration_and_a_period_their_units(files):
    files.write("f.jsonl", [(np.timedelta64(5, "ns"), pd.Period("2020-01", "M"))])
    assert files.records(read_jsonl("f.jsonl")) == [{"key": "5 nanoseconds", "value": "2020-01"}]


FIELDS = {
    "day": [None, date(2024, 1, 2), date.max],
    "time": [time(1), None, time(2)],
    "price": [Decimal("0.5"), Decimal("0.125"), None],
    "bytes": [b"\xff", None, b""],
    "flag": [True, False, None],
    "id": [None, 2**60 + 1, 3],
    "unsigned": [1, 2**64 - 1, None],
    "number": [1, 0.5, None],
    "text": [None, "a", "b"],
    "moment": [None, NEAR, NEAR],
    "nothing": [None] * 3,
}


def test_a_dask_dataframe_can_be_written_as_parquet(files, where):
    rows = [dict(zip(FIELDS, row)) for row in zip(*FIELDS.values())]
    frame = Job().run(dict(enumerate(rows)), partitions=3, **where).to_dask_dataframe()
    options = {"scheduler": where.get("client", "sync")}
    frame.to_parquet(Path("out").absolute(), write_index=False, compute_kwargs=options)
    assert pq.read_table("out", columns=list(FIELDS)).to_pydict() == FIELDS
    assert pd.read_parquet("out")["day"].tolist()[1:] == FIELDS["day"][1:]


@pytest.mark.parametrize(
    "values",
    [
        [2**60 + 1, 0.5],
        [np.int64(2**60 + 1), None],
        [2**64 - 1, -1],
        [(1, 2), (3, 4)],
        [[{"a": 1}], [{"b": 2}]],
        [[2**60 + 1], [0.5]],
        [TOKYO, LONDON],
    ],
    ids=str,
)
def test_frames_of_a_result_change_no_value(values):
    for partitions in 1, 2:
        result = Job().run(from_pairs(enumerate(values)), partitions=partitions, workers=1)
        for frame in result.to_pandas(), result.to_dask_dataframe().compute(scheduler="sync"):
            found = [None if value is pd.NA else value for value in frame["value"].tolist()]
            assert list(map(str, found)) == list(map(str, values))


def test_a_result_that_stays_on_the_cluster_can_be_pickled(cluster):
    job = Job().map(lambda _, n: [(n, bytes([n]) * 2**19)])
    result = job.run(range(40), client=cluster)
    assert isinstance(result.source, Partitions)
    copy = pickle.loads(pickle.dumps(result))
    assert list(copy) == list(result)
    assert Job().fold(agg.count).run(copy, workers=1).to_dict() == dict.fromkeys(range(40), 1)
