"""Pairs as a pandas DataFrame."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd

from daskmr.records import Pair
from daskmr.sinks.columns import as_columns

_EXACT_IN_A_FLOAT = 2**53


def to_frame(pairs: Iterable[Pair]) -> pd.DataFrame:
    """Return a frame with the columns ``key`` and ``value``, or a column for each dict field."""
    columns = as_columns(list(pairs))
    return pd.DataFrame({name: _series(values) for name, values in columns.items()})


def _series(values: list[Any]) -> pd.Series[Any]:
    """Let pandas choose the dtype, unless it would round integers by making them floats."""
    series = pd.Series(values)
    if series.dtype.kind != "f":
        return series
    if set(map(type, values)) == {int, type(None)}:
        return pd.Series(values, dtype="Int64" if series.abs().max() < 2**63 else object)
    if series.abs().max() >= _EXACT_IN_A_FLOAT and int in map(type, values):
        return pd.Series(values, dtype=object)
    return series
