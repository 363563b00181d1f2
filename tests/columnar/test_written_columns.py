"""Columns are written as the same pairs would be from rows."""

import gzip
import os
import random

import numpy as np
import pyarrow.parquet as pq
import pytest

from daskmr import Job, OutputError
from daskmr.columnar.columns import Tuples
from daskmr.columnar.text import Text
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


def test_floats_are_spelled_by_repr():
    rng = np.random.default_rng(0)
    scaled = rng.random(100 * EXAMPLES) * 10.0 ** rng.integers(-7, 19, 100 * EXAMPLES)
    floats = np.concatenate([scaled, scaled.round(2), np.frombuffer(rng.bytes(8000)), [np.nan]])
    assert cells(floats).tolist() == list(map(repr, floats.tolist()))
