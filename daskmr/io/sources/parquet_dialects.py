"""What pandas, Spark and Hive put in Parquet files that Arrow does not read back by default."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa


def range_columns(parquet: Any) -> dict[str, range]:
    """Return a named index that pandas stored as a start and a step, in place of a column."""
    schema, found = parquet.schema_arrow, {}
    with suppress(ValueError, KeyError, TypeError):  # Other writers imitate this metadata.
        for index in schema.pandas_metadata["index_columns"]:
            if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None:
                found[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    # A file that has only some rows of the frame may still carry the whole frame's metadata.
    rows = parquet.metadata.num_rows
    return {name: r for name, r in found.items() if len(r) == rows and name not in schema.names}


def register_pandas_types(schema: pa.Schema) -> bool:
    """Teach Arrow pandas' periods and intervals if ``schema`` has them, and tell if it has."""
    names = ((field.metadata or {}).get(b"ARROW:extension:name", b"") for field in schema)
    if not any(name.startswith(b"pandas.") for name in names):
        return False
    import pandas as pd

    pa.array(pd.Series([], dtype="period[D]"))  # pandas registers its types on their first use.
    return True


def int96_columns(parquet: Any) -> list[str]:
    """Return the columns that hold, at any depth, timestamps in the old INT96 form.

    INT96 has nanoseconds and any year. Arrow's 64 bits hold either microseconds, or nanoseconds
    that wrap around outside the years 1677 to 2262. So these columns are read both ways.
    """
    paths = [column.path for column in parquet.schema if column.physical_type == "INT96"]
    names = parquet.schema_arrow.names if paths else []
    return [name for name in names if any(f"{path}.".startswith(f"{name}.") for path in paths)]


def finer_columns(coarse: pa.RecordBatch, fine: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns of ``fine``, in nanoseconds, that say more than those of ``coarse``."""
    # The unchecked cast wraps around as the reader did.
    return {
        name: column
        for name, column in zip(fine.schema.names, fine.columns)
        if not coarse[name].cast(column.type, safe=False).equals(column)
    }


def _is_misread(coarse: datetime, fine: Any) -> bool:
    """Tell whether the reading in microseconds is 2**64 nanoseconds too late.

    Older versions of Arrow wrote a moment before 1970 with a negative time of day, which has that
    effect. A date that really is so late wraps around to the same years, but then, as 2**64 ends
    in 616, to a moment that ends in 384 nanoseconds.
    """
    return bool(2262 <= coarse.year <= 2554 and fine.year < 1970 and fine.nanosecond != 384)


def with_nanoseconds(coarse: Any, fine: Any) -> Any:
    """Merge the two readings of a value: ``coarse`` in microseconds, ``fine`` in nanoseconds."""
    if isinstance(coarse, datetime):
        if _is_misread(coarse, fine):
            coarse = fine.replace(nanosecond=0).to_pydatetime()
        is_finer = getattr(fine, "nanosecond", 0) and fine.replace(nanosecond=0) == coarse
        return fine if is_finer else coarse
    if isinstance(coarse, dict):
        return {name: with_nanoseconds(item, fine[name]) for name, item in coarse.items()}
    if isinstance(coarse, list | tuple):
        return type(coarse)(map(with_nanoseconds, coarse, fine))
    return coarse
