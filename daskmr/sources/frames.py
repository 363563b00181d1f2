"""A pandas DataFrame as a source of ``(index label, row as a dict)`` pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from daskmr.errors import InputError, shorten
from daskmr.records import BATCH_BYTES, Batch, Pair, Source, Split
from daskmr.sources.rows import as_dicts

if TYPE_CHECKING:
    import pandas as pd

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

    frame: pd.DataFrame
    start: int

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        rows = max(1, size // _row_bytes(self.frame))
        for start in range(0, len(self.frame), rows):
            yield _FrameSplit(self.frame.iloc[start : start + rows], self.start + start)

    def records(self) -> list[Any]:
        if self.frame.columns.empty:
            return [{} for _ in range(len(self.frame))]
        columns = [column.tolist() for _, column in self.frame.items()]
        return as_dicts(self.frame.columns.tolist(), zip(*columns))

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return zip(self.frame.index.tolist(), records)

    def place(self, index: int) -> str:
        return f"the row labelled {shorten(self.frame.index[index : index + 1].tolist()[0])}"

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.start + len(self.frame):,} of the DataFrame"
