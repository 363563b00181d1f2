"""``map_batches``: the frames that it gets, and the pairs that its columns stand for."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from daskmr import Job, JobError, agg, from_pairs, read_csv, read_jsonl, read_parquet

SALES = pd.DataFrame({"store": ["b", "a", "b", "é"], "units": [1, 2, 3, 4], "price": [0.5] * 4})
REVENUE = {"b": 2.0, "a": 1.0, "é": 2.0}


def revenue(sales):
    return sales["store"], sales["units"] * sales["price"]


def test_a_fold_of_parquet(tmp_path, where):
    SALES.set_index("store").to_parquet(tmp_path / "a.parquet")
    result = Job().map_batches(revenue).fold(agg.sum).run(read_parquet(tmp_path), **where)
    assert result.to_dict() == REVENUE


def test_every_source_of_dicts_gives_their_fields(tmp_path):
    SALES.to_csv(tmp_path / "a.csv", index=False)
    SALES.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for source in (
        SALES,
        SALES.to_dict("records"),
        read_csv(tmp_path / "a.csv", types={"units": int, "price": float}),
        read_jsonl(tmp_path / "a.jsonl"),
    ):
        assert Job().map_batches(revenue).fold(agg.sum).run(source, workers=1).to_dict() == REVENUE


def test_other_records_are_the_column_value(text):
    job = Job().map_batches(lambda frame: (frame["value"].str.len(), 1)).fold(agg.sum)
    assert job.run(text(["a", "bb", "c"]), workers=1).to_dict() == {1: 2, 2: 1}


def test_row_steps_come_before_and_after():
    job = (
        Job()
        .map(lambda key, n: [((key, "x"), {"n": n + 1})])
        .map_batches(lambda frame: (frame.index, frame["n"] * 2))
        .map(lambda key, n: [(key[0], n)])
    )
    assert list(job.run(from_pairs([("a", 1), ("b", 2)]), workers=1)) == [("a", 4), ("b", 6)]


COLUMNS = {
    "int8": pd.Series([3, 1, 3, 2], dtype="int8"),
    "uint64": pd.Series([2**63, 1, 2**63, 2], dtype="uint64"),
    "float32": pd.Series([0.1, 0.2, 0.1, 3], dtype="float32"),
    "nullable": pd.Series([3, 1, 3, 2], dtype="Int64"),
    "bool": pd.Series([True, False, True, True]),
    "text": SALES["store"],
    "category": SALES["store"].astype("category"),
    "moments": pd.Series(pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-02", "2021-01-01"])),
    "dates": pd.Series([dt.date(2020, 1, day) for day in (2, 1, 2, 3)]),
    "mixed": pd.Series([1, 2.5, 1.0, Decimal(7)], dtype=object),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_columns_stand_for_the_pairs_of_tolist(name):
    frame = pd.DataFrame({"x": COLUMNS[name], "n": [1, 2, 3, 4]})
    rows = list(zip(frame["x"].tolist(), frame["n"].tolist()))
    for columns, pairs in (
        (lambda f: (f["x"], f["n"]), rows),
        (lambda f: (f["n"] % 2, f["x"]), [(n % 2, x) for x, n in rows]),
        (lambda f: ((f["x"], "k"), f[["n", "n"]]), [((x, "k"), (n, n)) for x, n in rows]),
    ):
        for end in (
            lambda job: job,
            lambda job: job.fold(agg.max),
            lambda job: job.fold(agg.count),
            lambda job: job.reduce(lambda key, values: [(key, list(values))]),
            lambda job: job.sort(reverse=True),
            lambda job: job.top(2),
        ):
            ours = end(Job().map_batches(columns)).run(frame, workers=1)
            assert repr(list(ours)) == repr(list(end(Job()).run(from_pairs(pairs), workers=1)))


def test_a_join_with_a_small_table_follows():
    job = Job().map_batches(lambda f: (f["store"], f["units"])).join({"a": "north"})
    assert list(job.run(SALES, workers=1)) == [("a", (2, "north"))]


def test_missing_keys_are_one_key():
    frame = pd.DataFrame({"k": [1.0, np.nan, np.nan], "n": [1, 2, 3]})
    result = Job().map_batches(lambda f: (f["k"], f["n"])).fold(agg.sum).run(frame, workers=1)
    assert sorted(map(repr, result)) == ["(1.0, 1)", "(nan, 5)"]


@pytest.mark.parametrize(
    ("fn", "pairs"),
    [
        (lambda f: ("rows", 1), [("rows", 1)] * 4),
        (lambda f: (["sum"], [f["units"].sum().item()]), [("sum", 10)]),
        (lambda f: (None, np.array([1, 2])), [(None, 1), (None, 2)]),
        (lambda f: ([1, 2.5], np.int8(3)), [(1, 3), (2.5, 3)]),
        (lambda f: (f["store"][:0], 1), []),
        (lambda f: None, []),
    ],
)
def test_scalars_lists_and_arrays(fn, pairs):
    assert repr(list(Job().map_batches(fn).run(SALES, workers=1))) == repr(pairs)


def test_the_input_is_not_changed():
    def spoil(frame):
        frame["units"] *= 0
        return frame["store"], frame["units"]

    frame = SALES.copy()
    assert set(Job().map_batches(spoil).run(frame, workers=1).to_pandas()["value"]) == {0}
    assert frame.equals(SALES)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda f: f["missing"], r"from .*a\.csv:2: KeyError: 'missing'"),
        (lambda f: f, r"must return \(keys, values\), but gave the DataFrame"),
        (lambda f: (f["store"], [1]), r"one length, but have \[1, 4\] rows"),
    ],
)
def test_errors_name_the_step_and_the_batch(tmp_path, fn, message):
    SALES.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(JobError, match=rf"step 1 \(map_batches .*{message}"):
        Job().map_batches(fn).run(read_csv(tmp_path / "a.csv"), workers=1)


def test_a_frame_holds_a_lone_surrogate():
    result = Job().run({"a": "\udc80"}, workers=1, progress=False)
    assert result.to_pandas()["value"].tolist() == ["\udc80"]
