"""Arrow arrays as Python values and as DataFrames. Both forms hold the same values."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daskmr.io.sinks.columns import MapItems

if TYPE_CHECKING:
    import pandas as pd

# Parts of the names of the types whose values ``to_pylist`` does not give as they are.
_SPECIAL = ("map<", "time64[ns]", "extension<pandas.")
_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
_TEXTS = (pa.types.is_string, pa.types.is_large_string)
_EXACT_WITH_GAPS = (
    pa.types.is_timestamp,
    pa.types.is_duration,
    pa.types.is_date,
    pa.types.is_dictionary,
)


def python_values(array: pa.Array) -> list[Any]:
    """Return the values of ``array``. Raises ``ValueError`` if one has no exact Python form."""
    kind = array.type
    if not any(name in str(kind) for name in _SPECIAL):
        return array.to_pylist()  # type: ignore[no-any-return]
    if pa.types.is_time(kind):
        return python_values(array.cast(pa.time64("us")))  # The cast refuses to drop nanoseconds.
    if isinstance(kind, pa.BaseExtensionType):  # Arrow would give a period as its serial number.
        from daskmr.io.series import as_values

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


def pandas_frame(table: pa.Table, given: Mapping[str, list[Any]]) -> pd.DataFrame:
    """Return ``table`` as a new frame, with the dtypes that ``as_series`` would choose.

    The columns in ``given`` take those values in place of the table's.
    """
    import pandas as pd

    from daskmr.io.series import as_series, nullable

    others = {}
    for name, column in zip(table.column_names, table.columns):
        is_number = any(test(column.type) for test in _NUMBERS)
        is_text = any(test(column.type) for test in _TEXTS)
        if name in given:
            others[name] = as_series(given[name])
        elif is_number and column.null_count:
            filled = column.fill_null(pa.scalar(0).cast(column.type))
            others[name] = nullable(filled.to_numpy().copy(), column.is_null().to_numpy().copy())
        elif is_text and column.null_count:
            others[name] = column.to_pandas(types_mapper=lambda _: pd.StringDtype())
        elif not (is_number or is_text or any(test(column.type) for test in _EXACT_WITH_GAPS)):
            others[name] = as_series(python_values(column.combine_chunks()))
    plain = table.drop_columns(list(others))
    # A file that pandas wrote names some columns as an index, but here they are fields.
    frame: pd.DataFrame = plain.to_pandas(ignore_metadata=True, use_threads=False)
    if not others:
        return frame
    return pd.concat([frame, pd.DataFrame(others)], axis=1).reindex(columns=table.column_names)
