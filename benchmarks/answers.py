"""Reduce an answer, in whichever format it was written, to something small that can be compared."""

import gzip
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import pyarrow.parquet as pq

from benchmarks import everyday
from benchmarks.everyday.answers import entries

Digest: TypeAlias = tuple[int, int] | list[tuple[bytes, float]]

#: How far two floats of an answer may differ, as a share, unless the job has a `TOLERANCE`.
ROUNDING = 1e-9

# Tools spell a tuple key as ('a', 'b'), as ["a","b"] or as two columns, and some quote text.
# No input holds these characters where they could reach an answer.
COMMAS_TO_TABS = bytes.maketrans(b",", b"\t")
PUNCTUATION = b"\"'()[] \r"


def _batches(file: Path) -> Iterator[bytes]:
    """Whole lines of key and value."""
    if file.suffix == ".parquet":
        for batch in pq.ParquetFile(file).iter_batches():
            pairs = zip(batch["key"].to_pylist(), batch["value"].to_pylist())
            yield "".join(f"{key}\t{value}\n" for key, value in pairs).encode()
        return
    with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
        if file.suffix == ".csv":
            stream.readline()
        while batch := stream.read(2**20) + stream.readline():
            if file.suffix == ".jsonl":
                rows = map(json.loads, batch.splitlines())
                batch = "".join(f"{row['key']}\t{row['value']}\n" for row in rows).encode()
            yield batch


def _table_digest(output: Path) -> Digest:
    """The number of rows in a file or a partitioned folder, and a checksum that ignores order."""
    import pandas as pd
    import pyarrow.dataset as ds

    format = output.suffix[1:].replace("jsonl", "json")
    frame = ds.dataset(output, format=format, partitioning="hive").to_table().to_pandas()
    hashes = pd.util.hash_pandas_object(frame[sorted(frame)], index=False)
    return len(frame), int(hashes.sum()) + hash(tuple(sorted(frame)))


def digest(job: ModuleType, output: Path) -> Digest:
    """Comparable within this process only, since it may use Python's hash."""
    if hasattr(job, "SHAPE"):
        return _table_digest(output)
    parts = sorted(output.glob("part-*")) if output.is_dir() else [output]
    if job.__name__.startswith(everyday.__name__):
        lines = (line for part in parts for b in _batches(part) for line in b.splitlines())
        return entries(lines, getattr(job, "ORDERED", False))
    batches = (b.translate(COMMAS_TO_TABS, PUNCTUATION) for part in parts for b in _batches(part))
    if getattr(job, "FLOATS", False):
        fields = (line.rpartition(b"\t") for batch in batches for line in batch.splitlines())
        return sorted((key, float(value)) for key, _, value in fields)
    count = checksum = 0
    for batch in batches:
        count += batch.count(b"\n")
        if getattr(job, "ORDERED", False):
            checksum = zlib.crc32(batch, checksum)
        else:
            checksum += sum(map(hash, batch.splitlines()))
    return count, checksum


def agree(one: Digest, other: Digest, tolerance: float = ROUNDING) -> bool:
    if isinstance(one, tuple) or isinstance(other, tuple):
        return one == other
    return len(one) == len(other) and all(
        a[0] == b[0] and math.isclose(a[1], b[1], rel_tol=tolerance, abs_tol=1e-12)
        for a, b in zip(one, other)
    )
