"""pandas DataFrames as a job's input and as its result, with no value changed on the way.

Left to itself, pandas turns integers into floats as soon as a gap or a float is among them. A
value would then depend on which others share its batch.

In a Dask DataFrame, dates, times, decimals and bytes have Arrow dtypes, so ``to_parquet`` can write
them. Lists, tuples and dicts stay Python objects, for which it needs ``schema=None`` or an Arrow
schema.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise, repeat
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import BATCH_BYTES, Pair, RecordBatch, Source, Split
from daskmr.errors import InputError, shorten
from daskmr.io.columns import as_dicts
from daskmr.io.naming import Naming
from daskmr.io.writers import converted
from daskmr.memory.blocks import Block, load

_GAPS = frozenset({type(None), type(pd.NA), type(pd.NaT)})
_EXACT_IN_A_FLOAT = 2**53
_BYTES_PER_CELL = 12
_UNNAMED = Naming()


def without_gaps(values: Iterable[Any]) -> list[Any]:
    """Return the values that are not ``None``, ``NA`` or ``NaT``."""
    return [value for value in values if type(value) not in _GAPS]


def with_none(values: Iterable[Any]) -> list[Any]:
    """Return ``values`` with ``None`` for each ``NA`` or ``NaT``."""
    return [None if type(value) in _GAPS else value for value in values]


def as_series(values: Sequence[Any]) -> pd.Series[Any]:
    """Return a Series with a nullable dtype if there are gaps, and of objects if types differ.

    >>> [str(as_series(values).dtype) for values in ([1, 2], [1, None], [1, 2.5])]
    ['int64', 'Int64', 'object']
    """
    types = set(map(type, values))
    if types in ({int}, {float}):
        with suppress(OverflowError):  # NumPy is several times quicker than pandas' inference.
            dtype = np.int64 if int in types else np.float64
            return pd.Series(np.fromiter(values, dtype, len(values)), copy=False)
    present = values if types.isdisjoint(_GAPS) else without_gaps(values)
    kind = "string" if types == {str} else pd.api.types.infer_dtype(present, skipna=False)
    if kind.startswith("mixed") or kind in ("integer-na", "empty"):
        return pd.Series(values, dtype=object)
    try:
        series = pd.Series(present)
        if len(present) == len(values):
            return series
        if series.dtype.kind not in "iufb":
            return pd.Series(values, dtype="string" if kind == "string" else series.dtype)
    except UnicodeError:  # pandas keeps strings as UTF-8, which has no lone surrogates.
        return pd.Series(values, dtype=object)
    is_gap = np.array([type(value) in _GAPS for value in values])
    numbers = np.zeros(len(values), series.to_numpy().dtype)
    numbers[~is_gap] = series
    return nullable(numbers, is_gap)


def nullable(numbers: NDArray[Any], is_gap: NDArray[np.bool_]) -> pd.Series[Any]:
    """Return integers, floats or bools with gaps. A NaN among them stays a NaN."""
    if numbers.dtype.kind == "f":
        floats = numbers.astype(np.promote_types(numbers.dtype, np.float32))
        return pd.Series(pd.arrays.FloatingArray(floats, is_gap))
    array = pd.arrays.BooleanArray if numbers.dtype.kind == "b" else pd.arrays.IntegerArray
    return pd.Series(array(numbers, is_gap))


def has_gaps(series: pd.Series[Any]) -> bool:
    """Tell whether any value may be missing. In a NumPy column of floats, NaN is a value."""
    is_numpy_float = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
    return not is_numpy_float and series.hasnans


def as_values(series: pd.Series[Any]) -> list[Any]:
    """Return the values of ``series`` as Python objects, with ``None`` for each gap."""
    values = series.tolist()
    if not has_gaps(series):
        return values
    return [None if is_gap else value for value, is_gap in zip(values, series.isna().tolist())]


def frame_of(records: Sequence[Any], keys: Sequence[Any] | None = None) -> pd.DataFrame:
    """Return dicts with a column for each field, and other records as the column ``value``."""
    are_dicts = all(map(isinstance, records, repeat(dict)))
    columns = _columns(records) if are_dicts else {"value": list(records)}
    series = {name: as_series(values) for name, values in columns.items()}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(records)))
    return frame if keys is None else frame.set_axis(pd.Index(as_series(keys)))


def _columns(records: Sequence[dict[Any, Any]]) -> dict[Any, list[Any]]:
    """Return a list for each field, with ``None`` where a record lacks it."""
    fields = list(chain.from_iterable(map(dict.keys, records)))
    names = fields[: len(records[0])] if records else []
    # A dict has no name twice, so this holds only if all have the same fields in the same order.
    if fields == names * len(records):
        cells = list(chain.from_iterable(map(dict.values, records)))
        return {name: cells[at :: len(names)] for at, name in enumerate(names)}
    return {name: list(map(dict.get, records, repeat(name))) for name in dict.fromkeys(fields)}


def to_frame(pairs: Iterable[Pair], naming: Naming = _UNNAMED) -> pd.DataFrame:
    """Return a frame of the columns that ``naming`` makes of the pairs."""
    rows = list(pairs)
    columns = naming.table(rows) if rows else {name: [] for name in naming.header()}
    return pd.DataFrame({name: column_of(values) for name, values in columns.items()})


def stored_frame(blocks: Sequence[Block], naming: Naming = _UNNAMED) -> pd.DataFrame | None:
    """Do what ``to_frame`` does with no pair made, if the blocks have the same named columns."""
    if not any(block.in_columns for block in blocks):
        return None
    from daskmr.columnar.shuffling.storing import load_columns

    batches = (load_columns(block) if block.in_columns else load(block) for block in blocks)
    tables: list[Any] = [converted(b, naming.table, naming.table_of_columns) for b in batches]
    if len(set(map(tuple, tables))) > 1:
        return None
    return pd.DataFrame({name: _joined([table[name] for table in tables]) for name in tables[0]})


def _joined(parts: list[Any]) -> pd.Series[Any]:
    """Return one Series of some lists and columns."""
    import pyarrow as pa

    from daskmr.columnar.columns.text import Text
    from daskmr.io.arrow import column_array, plain_array

    if all(isinstance(part, np.ndarray) and part.dtype == parts[0].dtype for part in parts):
        return pd.Series(np.concatenate(parts), copy=False)
    # The last pairs of a task are often too few for columns, and must not turn all into rows.
    if all(isinstance(part, list | Text | np.ndarray) for part in parts):
        with suppress(UnicodeError):
            arrays: list[Any] = [
                plain_array(part) if isinstance(part, list) else column_array(part)
                for part in parts
            ]
            if all(array and array.type == arrays[0].type for array in arrays):
                series: pd.Series[Any] = pa.chunked_array(arrays).to_pandas().copy()
                return series
    return column_of([*chain(*(p if isinstance(p, list) else p.tolist() for p in parts))])


def column_of(values: list[Any]) -> pd.Series[Any]:
    """Let pandas choose the dtype, unless it would round integers or hide their type."""
    present = without_gaps(values)
    kind = pd.api.types.infer_dtype(present, skipna=False)
    if kind in ("integer", "boolean") or (kind != "floating" and _has_large_ints(present)):
        return as_series(values)
    try:
        return pd.Series(values)
    except UnicodeEncodeError:  # Arrow holds pandas' strings, and refuses a lone surrogate.
        return pd.Series(values, dtype=object)


def _has_large_ints(values: list[Any]) -> bool:
    """Tell whether ``values`` has an integer that a float might round."""
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, Integral)}
    return bool(kinds) and any(abs(int(v)) > _EXACT_IN_A_FLOAT for v in values if type(v) in kinds)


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


@lazy_dataclass(eq=False)
class _FrameSource(Source):
    frame: pd.DataFrame

    def size(self) -> int:
        return max(len(self.frame) * _row_bytes(self.frame), int(self.frame.memory_usage().sum()))

    def splits(self, count: int) -> Sequence[Split]:
        rows = len(self.frame)
        count = max(1, min(count, rows))
        cuts = pairwise(rows * share // count for share in range(count + 1))
        return [_FrameSplit(self.frame.iloc[start:end], start) for start, end in cuts]

    def header(self) -> Sequence[str]:
        return list(self.frame.columns)

    def __str__(self) -> str:
        return f"a DataFrame of {len(self.frame):,} rows"


@lazy_dataclass(eq=False)
class _FrameSplit(Split, RecordBatch):
    """Consecutive rows, of which the first is row ``start`` of the whole."""

    rows: pd.DataFrame
    start: int

    def batches(self, size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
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
