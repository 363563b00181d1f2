"""A pandas DataFrame as a source of ``(index label, row as a dict)`` pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from daskmr.core.records import BATCH_BYTES, Batch, Pair, Source, Split
from daskmr.errors import InputError, shorten
from daskmr.io.series import as_values
from daskmr.io.sinks.columns import as_dicts

_BYTES_PER_CELL = 12


def from_frame(frame: pd.DataFrame) -> Source:
    """Return a source of the rows of ``frame``. Each task is sent only its own rows."""
    _check_columns(frame)
    return _FrameSource(frame)


def frame_pairs(frame: pd.DataFrame) -> Iterator[Pair]:
    """Yield the pairs of one partition of a Dask DataFrame."""
    _check_columns(frame)
    for batch in _FrameSplit(frame, 0).batches():
        yield from batch.pairs(iter(batch.records()))


def _check_columns(frame: pd.DataFrame) -> None:
    if not frame.columns.is_unique:
        name = shorten(frame.columns[frame.columns.duplicated()][0])
        raise InputError(f"the DataFrame has two columns named {name}; rename one")


def _row_bytes(frame: pd.DataFrame) -> int:
    return _BYTES_PER_CELL * (1 + len(frame.columns))


@dataclass(eq=False)
class _FrameSource(Source):
    frame: pd.DataFrame

    def size(self) -> int:
        return max(len(self.frame) * _row_bytes(self.frame), int(self.frame.memory_usage().sum()))

    def splits(self, count: int) -> Sequence[Split]:
        rows = len(self.frame)
        count = max(1, min(count, rows))
        cuts = pairwise(rows * share // count for share in range(count + 1))
        return [_FrameSplit(self.frame.iloc[start:end], start) for start, end in cuts]

    def __str__(self) -> str:
        return f"a DataFrame of {len(self.frame):,} rows"


@dataclass(eq=False)
class _FrameSplit(Split, Batch):
    """Consecutive rows, of which the first is row ``start`` of the whole."""

    rows: pd.DataFrame
    start: int

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        step = max(1, size // _row_bytes(self.rows))
        for start in range(0, len(self.rows), step):
            yield _FrameSplit(self.rows.iloc[start : start + step], self.start + start)

    def records(self) -> list[Any]:
        if self.rows.columns.empty:
            return [{} for _ in range(len(self.rows))]
        columns = [as_values(column) for _, column in self.rows.items()]
        return as_dicts(self.rows.columns.tolist(), zip(*columns))

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(as_values(self.rows.index.to_series()), records)

    def frame(self) -> pd.DataFrame:
        return self.rows.copy()

    def place(self, index: int) -> str:
        return f"the row labelled {shorten(self.rows.index[index : index + 1].tolist()[0])}"

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.start + len(self.rows):,} of the DataFrame"
