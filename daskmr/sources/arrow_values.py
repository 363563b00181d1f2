"""Arrow arrays as Python values and as pandas Series. Both forms hold the same values."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daskmr.sinks.columns import MapItems

if TYPE_CHECKING:
    import pandas as pd

# Parts of the names of the types whose values ``to_pylist`` does not give as they are.
_SPECIAL = ("map<", "time64[ns]", "extension<pandas.")


def python_values(array: pa.Array) -> list[Any]:
    """Return the values of ``array``. Raises ``ValueError`` if one has no exact Python form."""
    kind = array.type
    if not any(name in str(kind) for name in _SPECIAL):
        return array.to_pylist()  # type: ignore[no-any-return]
    if pa.types.is_time(kind):
        return python_values(array.cast(pa.time64("us")))  # The cast refuses to drop nanoseconds.
    if isinstance(kind, pa.BaseExtensionType):  # Arrow would give a period as its serial number.
        from daskmr.kernels.series import as_values

        return as_values(array.to_pandas())
    values: list[Any]
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        values = [dict(zip(names, row)) for row in zip(*map(python_values, array.flatten()))]
    elif pa.types.is_map(kind):
        lists = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        pairs = zip(*map(python_values, lists.flatten().flatten()))
        values = [MapItems(islice(pairs, n or 0)) for n in lists.value_lengths().to_pylist()]
    else:
        items = iter(python_values(array.flatten()))
        values = [list(islice(items, n or 0)) for n in array.value_lengths().to_pylist()]
    return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist())]


def pandas_series(array: pa.Array | pa.ChunkedArray) -> pd.Series[Any]:
    """Return a Series with the values of ``array``, and a dtype that ``as_series`` would choose."""
    import pandas as pd

    from daskmr.kernels.series import as_series, nullable

    kind, types = array.type, pa.types
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    is_text = types.is_string(kind) or types.is_large_string(kind)
    is_moment = types.is_timestamp(kind) or types.is_duration(kind) or types.is_date(kind)
    if not (is_number or is_text or is_moment or types.is_dictionary(kind)):
        return as_series(python_values(array))
    if array.null_count and is_number:
        filled = array.fill_null(pa.scalar(0).cast(kind))
        numbers = filled.to_numpy(zero_copy_only=False)
        return nullable(numbers, array.is_null().to_numpy(zero_copy_only=False))
    dtypes = {kind: pd.StringDtype()} if array.null_count and is_text else {}
    return array.to_pandas(types_mapper=dtypes.get, use_threads=False)  # type: ignore[no-any-return]


def frame_of_columns(columns: Mapping[str, pd.Series[Any]], rows: int) -> pd.DataFrame:
    """Return a frame that owns its data, and has ``rows`` rows even if it has no columns."""
    import pandas as pd

    return pd.DataFrame(dict(columns), index=pd.RangeIndex(rows), copy=True)
