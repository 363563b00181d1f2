"""Pairs as a pandas DataFrame."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import pandas as pd

from daskmr.core.records import Pair
from daskmr.io.series import as_series, without_gaps
from daskmr.io.sinks.columns import as_columns

_EXACT_IN_A_FLOAT = 2**53


def to_frame(pairs: Iterable[Pair]) -> pd.DataFrame:
    """Return a frame with the columns ``key`` and ``value``, or a column for each dict field."""
    columns = as_columns(list(pairs))
    return pd.DataFrame({name: column_of(values) for name, values in columns.items()})


def column_of(values: list[Any]) -> pd.Series[Any]:
    """Let pandas choose the dtype, unless it would round integers or hide their type."""
    present = without_gaps(values)
    kind = pd.api.types.infer_dtype(present, skipna=False)
    if kind in ("integer", "boolean") or (kind != "floating" and _has_large_ints(present)):
        return as_series(values)
    return pd.Series(values)


def _has_large_ints(values: list[Any]) -> bool:
    """Tell whether ``values`` has an integer that a float might round."""
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, Integral)}
    return bool(kinds) and any(abs(int(v)) > _EXACT_IN_A_FLOAT for v in values if type(v) in kinds)
