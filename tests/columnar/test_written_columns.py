"""Columns are written as the same pairs would be from rows."""

import gzip
import os
import random
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from daskmr import Job, OutputError, write_to
from daskmr.columnar.columns import Tuples
from daskmr.columnar.columns.text import Text
from daskmr.io.cells import cells
from daskmr.runtime import writing
from tests.columnar.both_paths import tallies
from tests.columnar.values import as_rows, maker, stored

EXAMPLES = int(os.environ.get("DASKMR_EXAMPLES", "8"))
SUFFIXES = ["tsv", "txt", "csv", "jsonl", "parquet", "tsv.gz"]


@pytest.fixture(autouse=True)
def short_columns(monkeypatch):
    monkeypatch.setattr(writing, "_LEAST_COLUMN_ROWS", 1)


def written(source, path):
    try:
        counts = tallies(Job().run(source, output=path, workers=1, progress=False))
    except OutputError:
        return "refused"
    if path.suffix == ".parquet":
        return repr((pq.read_schema(path), pq.read_table(path).to_pylist()))
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes(), counts


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_columns_give_the_bytes_of_rows(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    for seed in range(EXAMPLES):
        rng = random.Random(f"{suffix}{seed}")
        shapes = [(maker(rng), maker(rng)) for _ in range(1 if suffix == "parquet" else 3)]
        batches = [[(key(), value()) for _ in range(30)] for key, value in shapes]
        assert written(stored(*batches), path) == written(as_rows(*batches), path), seed


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_usual_columns_never_become_rows(tmp_path, monkeypatch, suffix):
    source = stored([(f"k\t{n},", {"n": n, "words": ["é"] * (n % 3)}) for n in range(300)])
    monkeypatch.setattr(writing, "KEPT_BYTES", -1)
    if suffix != "jsonl":  # Python escapes the strings of JSON.
        monkeypatch.delattr(Text, "tolist")
    monkeypatch.setattr(Tuples, "tolist", None)
    monkeypatch.setattr("daskmr.columnar.columns.Dicts.tolist", None)
    assert len(Job().run(source, output=tmp_path / f"out.{suffix}", workers=1)) == 300


SHAPES = [
    {"key": None},
    {"key": ("part", "k"), "value": "v", "exact": True},
    {"key": ("part", None), "partition_by": "part"},
    {"key": ("part", "k"), "value": ("b", "a"), "partition_by": "part"},
]


def tree(source, folder, suffix, shape):
    """Return each file of the output, or what a Parquet file holds."""
    try:
        Job().run(
            source, output=write_to(folder, format=suffix, **shape), workers=1, progress=False
        )
    except OutputError:
        return "refused"
    return {
        part.relative_to(folder): repr(
            (pq.read_schema(part), pq.ParquetFile(part).read().to_pylist())
        )
        if suffix == "parquet"
        else part.read_bytes()
        for part in folder.rglob("part-*")
    }


@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl", "parquet"])
def test_named_and_partitioned_columns_give_the_bytes_of_rows(tmp_path, suffix):
    for seed in range(EXAMPLES):
        rng = random.Random(f"named{suffix}{seed}")
        parts = rng.choice([["a", "b/", None], [1, 2], [date(2024, 1, 1), None], [0.0, -0.0]])
        key, a, b = (maker(rng) for _ in range(3))
        pairs = [((rng.choice(parts), key()), {"a": a(), "b": b()}) for _ in range(40)]
        options = tmp_path / "t", suffix, SHAPES[seed % len(SHAPES)]
        batches = pairs[:20], pairs[20:]
        assert tree(stored(*batches), *options) == tree(as_rows(*batches), *options), seed


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("shape", SHAPES[2:], ids=["fields", "picked"])
def test_a_table_of_usual_columns_never_becomes_rows(tmp_path, monkeypatch, suffix, shape):
    def pair(n):
        moment = datetime(2024, 1, 1 + n % 3, n % 24)
        times = {"a": moment, "b": moment.date(), "utc": moment.replace(tzinfo=UTC)}
        others = {"long": timedelta(n)} if suffix != "jsonl" else {}
        return (moment.date(), f"k{n}"), {**times, **others, "gaps": n % 2 or None, "none": None}

    pairs = list(map(pair, range(300)))
    expected = tree(as_rows(pairs), tmp_path / "t", suffix, shape)
    source = stored(pairs)
    monkeypatch.setattr(writing, "KEPT_BYTES", -1)
    monkeypatch.setattr(Tuples, "tolist", None)
    monkeypatch.setattr("daskmr.columnar.columns.Dicts.tolist", None)
    if suffix == "parquet":
        monkeypatch.setattr("daskmr.io.formats.parquet.encoding.to_array", None)
    assert tree(source, tmp_path / "t", suffix, shape) == expected
    assert len(expected) == 3


def test_a_frame_of_named_columns_is_made_with_no_string_in_between(monkeypatch):
    batches = [[((f"é{n}", n), {"tag": "x" * (n % 3)}) for n in range(size)] for size in (30, 1)]
    expected = Job().run(as_rows(*batches), workers=1).to_pandas(key=("name", "n"))
    monkeypatch.setattr(writing, "_LEAST_COLUMN_ROWS", 20)
    result = Job().run(stored(*batches), workers=1)
    assert [block.in_columns for block in result.source.blocks] == [True, False]
    monkeypatch.delattr(Text, "tolist")
    pd.testing.assert_frame_equal(result.to_pandas(key=("name", "n")), expected)


def test_floats_are_spelled_by_repr():
    rng = np.random.default_rng(0)
    scaled = rng.random(100 * EXAMPLES) * 10.0 ** rng.integers(-7, 19, 100 * EXAMPLES)
    floats = np.concatenate([scaled, scaled.round(2), np.frombuffer(rng.bytes(8000)), [np.nan]])
    assert cells(floats).tolist() == list(map(repr, floats.tolist()))
