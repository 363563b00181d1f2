"""Pairs as a Dask DataFrame."""

from __future__ import annotations

from typing import Any

import dask
import dask.dataframe as dd
import dask.threaded
import pandas as pd
from dask.bag.core import Bag
from dask.delayed import delayed

from daskmr.records import Pair
from daskmr.sinks.columns import as_columns
from daskmr.sinks.frames import to_frame


def _dtypes(pairs: list[Pair]) -> list[dict[Any, Any]]:
    return [to_frame(pairs).dtypes.to_dict()] if pairs else []


def _common(dtypes: list[Any]) -> Any:
    """Return a dtype that holds every partition's column exactly; None stands for no column."""
    names = {str(dtype) for dtype in dtypes if dtype is not None}
    if names <= {"int64", "Int64"} and (len(names) > 1 or any(dtype is None for dtype in dtypes)):
        return "Int64"
    if len(names) > 1 or (names == {"bool"} and any(dtype is None for dtype in dtypes)):
        return object
    return next(dtype for dtype in dtypes if dtype is not None)


def _frame(pairs: list[Pair], dtypes: dict[Any, Any]) -> pd.DataFrame:
    columns, nothing = as_columns(pairs), [None] * len(pairs)
    return pd.DataFrame(
        {name: pd.Series(columns.get(name, nothing), dtype=dtype) for name, dtype in dtypes.items()}
    )


def to_dask_dataframe(pairs: Bag, client: Any) -> Any:
    """Return ``pairs`` as a frame. Dask needs its columns first, so they are read once for that."""
    found = pairs.map_partitions(_dtypes).compute(scheduler=client or dask.threaded.get)
    names = dict.fromkeys(name for part in found for name in part)
    dtypes = {name: _common([part.get(name) for part in found]) for name in names}
    dtypes = dtypes or {"key": object, "value": object}
    frames = [delayed(_frame)(part, dtypes) for part in pairs.to_delayed()]
    # Dask would otherwise turn every column of Python objects into strings.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(frames, meta=_frame([], dtypes))
