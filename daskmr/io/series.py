"""Python values as pandas Series and back, with no value changed on the way.

Left to itself, pandas turns integers into floats as soon as a gap or a float is among them. A
value would then depend on which others share its batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_GAPS = frozenset({type(None), type(pd.NA), type(pd.NaT)})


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
