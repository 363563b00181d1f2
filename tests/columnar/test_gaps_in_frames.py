"""``map_batches`` gives back the values that it was given, whichever others share their batch."""

import json
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import Job, agg, from_pairs, read_csv, read_jsonl, read_parquet
from daskmr.io.frames import as_values, frame_of

IDS = [2**60 + 1, 2**60 + 2, None, 2**60 + 1, 7]


def sources_of(values, kind, folder):
    """Yield every source of records whose field ``x`` has ``values``."""
    records = [{"x": value, "n": 1} for value in values]
    yield records
    (folder / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    yield read_jsonl(folder / "a.jsonl")
    if kind is None:
        return
    pq.write_table(pa.Table.from_pylist(records), folder / "a.parquet")
    yield read_parquet(folder / "a.parquet")
    if kind is not str:
        for space in "", " ":  # Arrow reads the first file, and Python the second.
            cells = "".join(f"1,{space}{'' if value is None else value}\n" for value in values)
            (folder / "a.csv").write_text(f"n,{space}x\n{cells}")
            yield read_csv(folder / "a.csv", types={"x": kind, "n": int})


def test_ints_with_a_gap_are_counted_as_ints_and_none(tmp_path, where):
    job = Job().map_batches(lambda frame: (frame["x"] + 1, frame["n"])).fold(agg.sum)
    frame = pd.DataFrame({"x": pd.array(IDS, "Int64"), "n": 1})
    for source in [frame], sources_of(IDS, int, tmp_path):
        for each in source:
            counts = job.run(each, partitions=2, **where).to_dict()
            assert counts == {2**60 + 2: 2, 2**60 + 3: 1, None: 1, 8: 1}
            assert set(map(type, counts)) == {int, type(None)}


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (IDS, int),
        ([0.5, None, float("nan"), 2.0], float),
        ([True, None, False], bool),
        (["a", None, ""], str),
        ([2**64 - 1, None, 1], None),
        ([2**70, None, -1], None),
        ([2**60 + 1, 0.5, None, 1], None),
        (["\ud800", None, "a", 1, True], None),
        ([[1, None], None, {"a": 1}], None),
    ],
    ids=ascii,
)
def test_a_column_comes_back_as_it_was_under_any_split(tmp_path, values, kind):
    direct = Job().map_batches(lambda frame: (None, frame["x"]))
    after_a_step = Job().map(lambda key, row: [(row["x"], row)])
    jobs = direct, after_a_step.map_batches(lambda frame: (None, frame.index))
    for source in sources_of(values, kind, tmp_path):
        for job in jobs:
            for partitions in 1, 2, 9:
                result = job.run(source, partitions=partitions, workers=1)
                assert repr([value for _, value in result]) == repr(values)


def test_a_field_that_a_record_lacks_is_a_gap():
    job = Job().map_batches(lambda frame: (frame["id"], frame["name"].str.len()))
    records = [{"id": 2**60 + 1}, {"name": "ab"}]
    assert repr(list(job.run(records, workers=1))) == repr([(2**60 + 1, None), (None, 2)])


def test_the_gaps_of_a_dataframe_are_those_of_its_rows():
    kinds = ["Int64", "Float64", "string", "category", "datetime64[ns]", "int64[pyarrow]", float]
    columns = [pd.Series([1, None], dtype=kind) for kind in kinds]
    for column in [*columns, pd.Series(["a", float("nan")], dtype=object)]:
        frame = column.to_frame("x")
        rows = Job().map(lambda label, row: [(label, row["x"])]).run(frame, workers=1)
        frames = Job().map_batches(lambda rows: (rows.index, rows["x"])).run(frame, workers=1)
        assert repr(list(frames)) == repr(list(rows))


def test_a_frame_with_gaps_can_be_changed_in_place(tmp_path):
    def fill(frame):
        frame.loc[frame["x"].isna(), "x"] = 0
        frame.loc[:, "n"] = 2
        return frame["x"], frame["n"]

    for source in sources_of([5, None], int, tmp_path):
        assert list(Job().map_batches(fill).run(source, workers=1)) == [(5, 2), (0, 2)]


def test_a_csv_column_has_its_type_in_a_batch_with_only_gaps(tmp_path):
    (tmp_path / "a.csv").write_text("n,at\n1,\n")
    source = read_csv(tmp_path / "a.csv", types={"at": datetime})
    job = Job().map_batches(lambda frame: (frame["n"], frame["at"].dt.date))
    assert list(job.run(source, workers=1)) == [("1", None)]


def test_a_folder_fills_the_field_of_each_json_record_that_lacks_it(tmp_path):
    (tmp_path / "year=2020").mkdir()
    (tmp_path / "year=2020/a.jsonl").write_text('{"year": "1999"}\n{}\n')
    job = Job().map_batches(lambda frame: (frame["year"], 1))
    assert list(job.run(read_jsonl(tmp_path), workers=1)) == [("1999", 1), ("2020", 1)]


def test_bare_values_with_a_gap_stay_ints():
    job = Job().map_batches(lambda frame: (frame.index, frame["value"].tolist()))
    pairs = list(zip(IDS, IDS))
    assert repr(list(job.run(from_pairs(pairs), workers=1))) == repr(pairs)


@pytest.mark.parametrize(
    ("records", "columns"),
    [
        ([{"a": 1, "b": 2}, {"b": 3, "a": 4}], {"a": [1, 4], "b": [2, 3]}),
        ([{"a": 1, "b": 2}, {"a": 3}, {"b": 4, "a": 5}], {"a": [1, 3, 5], "b": [2, None, 4]}),
        ([{}, {"a": 2**63}, {"a": 1}], {"a": [None, 2**63, 1]}),
    ],
)
def test_a_field_keeps_its_column_whatever_the_order_of_fields(records, columns):
    assert {name: as_values(column) for name, column in frame_of(records).items()} == columns
