"""Pairs as a Dask DataFrame."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import dask.threaded
import pandas as pd
import pyarrow as pa
from dask.bag.core import Bag
from dask.delayed import delayed

from daskmr.core.records import Pair
from daskmr.io.arrow import common_type, to_array
from daskmr.io.frames import as_series, column_of, with_none, without_gaps
from daskmr.io.naming import Naming

# pandas keeps these as objects, or may, and Dask cannot write a column of objects to Parquet.
# Lists and dicts stay objects: pandas cannot read back a file that it wrote from nested dtypes.
_ARROW_CLASSES = frozenset({date, time, Decimal, bytes, str, int})
_REFUSALS = (TypeError, ValueError, OverflowError, pa.ArrowException)


class _Kind(NamedTuple):
    """What decides the dtype of a column, from its values in one partition."""

    #: The dtype of the values without their gaps, or None if there are only gaps.
    dtype: Any = None
    has_gaps: bool = True
    #: Their Arrow type, if they are of one of the ``_ARROW_CLASSES``.
    arrow_type: pa.DataType | None = None


def _describe(pairs: list[Pair], naming: Naming) -> list[dict[str, _Kind]]:
    return (
        [{name: _kind_of(values) for name, values in naming.table(pairs).items()}] if pairs else []
    )


def _kind_of(values: list[Any]) -> _Kind:
    present = without_gaps(values)
    if not present:
        return _Kind()
    classes, arrow_type = set(map(type, present)), None
    if len(classes) == 1 and classes <= _ARROW_CLASSES:
        with suppress(*_REFUSALS):
            arrow_type = to_array(present).type
    return _Kind(column_of(present).dtype, len(present) < len(values), arrow_type)


def _dtype(parts: list[_Kind]) -> tuple[Any, bool]:
    """Return a dtype for the column of every partition, and whether it surely changes no value."""
    has_gaps = any(part.has_gaps for part in parts)
    parts = [part for part in parts if part.dtype is not None]
    dtypes = {part.dtype for part in parts}
    if len(dtypes) == 1 and not pd.api.types.is_object_dtype(dtype := parts[0].dtype):
        needs_mask = has_gaps and dtype.kind in "iub"
        return as_series([dtype.type(), None]).dtype if needs_mask else dtype, True
    if {dtype.kind for dtype in dtypes} == {"i", "f"}:
        return float, False
    if all(part.arrow_type is not None for part in parts):
        with suppress(TypeError):
            kind = reduce(common_type, (part.arrow_type for part in parts), pa.null())
            if pa.types.is_decimal128(kind):  # Dask tries the dtype out with the number 1.
                kind = common_type(kind, pa.decimal128(1))
            return pd.ArrowDtype(kind), False
    return object, True


def _changed(pairs: list[Pair], dtypes: dict[str, Any], naming: Naming) -> list[str]:
    """Return the columns that their dtype would change, as by rounding."""
    columns = naming.table(pairs)

    def is_kept(values: list[Any], dtype: Any) -> bool:
        with suppress(*_REFUSALS):
            found = pd.Series(values, dtype=dtype).tolist()
            return all(new == old or old != old for new, old in zip(found, values))
        return False

    return [
        n for n, dtype in dtypes.items() if not is_kept(without_gaps(columns.get(n, [])), dtype)
    ]


def _frame(pairs: list[Pair], dtypes: dict[str, Any], naming: Naming) -> pd.DataFrame:
    columns, series = naming.table(pairs), {}
    for name, dtype in dtypes.items():
        values = with_none(columns.get(name, [None] * len(pairs)))
        series[name] = pd.Series(values, dtype=dtype)
    return pd.DataFrame(series)


def to_dask_dataframe(pairs: Bag, client: Any, naming: Naming) -> Any:
    """Return ``pairs`` as a frame. Dask needs its dtypes first, so they are read for that."""
    scheduler = client or dask.threaded.get
    found = pairs.map_partitions(_describe, naming).compute(scheduler=scheduler)
    names = naming.ordered(name for part in found for name in part) or naming.header()
    choices = {name: _dtype([part.get(name, _Kind()) for part in found]) for name in names}
    dtypes = {name: dtype for name, (dtype, _) in choices.items()}
    if doubtful := {name: dtype for name, (dtype, is_sure) in choices.items() if not is_sure}:
        changed = pairs.map_partitions(_changed, doubtful, naming).compute(scheduler=scheduler)
        dtypes |= dict.fromkeys(changed, object)
    frames = [delayed(_frame)(part, dtypes, naming) for part in pairs.to_delayed()]
    # Dask would otherwise turn every column of Python objects into strings.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(frames, meta=_frame([], dtypes, naming))
