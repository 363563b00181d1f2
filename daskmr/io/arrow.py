"""Python values as Arrow arrays and back. A value that would change on the way is an error.

Values that share a batch and values in different batches get their type from the same function,
``common_type``, so the outcome does not depend on where the batches end.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import reduce
from itertools import accumulate, chain, islice
from typing import TYPE_CHECKING, Any
from uuid import UUID

import pyarrow as pa

from daskmr.io.columns import MapItems, is_missing

if TYPE_CHECKING:
    import pandas as pd

    from daskmr.columnar.columns import Column

_MAPS = (MapItems, Counter)
_LISTS = (list, tuple, set, frozenset)
#: The type of dicts and maps that are all empty. Parquet has no struct without fields.
_EMPTY = pa.map_(pa.string(), pa.null())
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


def plain_array(values: list[Any]) -> pa.Array | None:
    """Build the usual columns without ``pa.array``, which imports pandas in every worker."""
    kinds = set(map(type, values))
    buffers: list[Any]
    if kinds == {int}:
        try:
            kind, buffers = pa.int64(), [array("q", values)]
        except OverflowError:
            return None
    elif kinds == {float}:
        kind, buffers = pa.float64(), [array("d", values)]
    elif kinds == {str}:
        text = "".join(values)
        lengths = map(len, values if text.isascii() else map(str.encode, values))
        kind, buffers = pa.string(), [array("i", accumulate(lengths, initial=0)), text.encode()]
    else:
        return None
    return pa.Array.from_buffers(kind, len(values), [None, *map(pa.py_buffer, buffers)])


def repeated_array(value: object, rows: int) -> pa.Array | None:
    """Return an array with ``value`` in every row, if it is of a usual type."""
    with suppress(UnicodeError):
        if value is None:
            return pa.nulls(rows)
        if type(value) is date:
            days = array("i", [(value - date(1970, 1, 1)).days]) * rows
            return pa.Array.from_buffers(pa.date32(), rows, [None, pa.py_buffer(days)])
        if (single := plain_array([value])) is not None:
            return pa.repeat(single[0], rows)
    return None


def column_array(column: Column) -> pa.Array | None:
    """Return what ``to_array`` would for the rows of ``column``, if that needs no row."""
    import numpy as np

    from daskmr.columnar.columns import Coded, Dicts, Lists, Moments, Nones, Nullable
    from daskmr.columnar.columns.moments import DAY
    from daskmr.columnar.columns.text import Text
    from daskmr.columnar.kernels.formatting import glued

    def built(kind: pa.DataType, *parts: Any, children: Any = None) -> pa.Array:
        buffers = [None, *map(pa.py_buffer, parts)]
        return pa.Array.from_buffers(kind, len(column), buffers, children=children)

    def offsets(lengths: Any) -> Any:
        return np.concatenate(([0], lengths.cumsum())).astype(np.int32)

    match column:
        case _ if not len(column):
            return None
        case np.ndarray():
            is_bool = column.dtype.kind == "b"
            data = np.packbits(column, bitorder="little") if is_bool else column.copy()
            return built(pa.from_numpy_dtype(column.dtype), data)
        case Text() if column.sizes.sum() < 2**31:
            return built(pa.string(), offsets(column.sizes), glued([column]).buffer.data)
        case Nones():
            return pa.nulls(len(column))
        case Nullable() if column.valid.any() and (present := column_array(column.column)):
            if not (pa.types.is_nested(present.type) or present.null_count):
                valid = pa.py_buffer(np.packbits(column.valid, bitorder="little"))
                return pa.Array.from_buffers(
                    present.type, len(column), [valid, *present.buffers()[1:]]
                )
        case Coded() if column.kind is date:
            days = Moments.of(column.objects).micros // DAY
            return built(pa.date32(), days.astype(np.int32).take(column.codes))
        case Moments() if column.kind is not date and column.offsets is None:
            is_moment = column.kind is datetime
            return built((pa.timestamp if is_moment else pa.duration)("us"), column.micros.copy())
        case Moments() if column.offsets is not None and not column.offsets.any():
            return built(pa.timestamp("us", "UTC"), column.micros.copy())
        case Lists() if column.kind in (list, tuple) and (
            items := column_array(column.flattened())
        ):
            return built(pa.list_(items.type), offsets(column.lengths()), children=[items])
        case Dicts() if all(type(name) is str for name in column.names):
            fields = list(map(column_array, column.fields))
            return pa.StructArray.from_arrays(fields, column.names) if all(fields) else None
    return None


def to_array(values: list[Any]) -> pa.Array:
    """Return an array of ``values``. A set becomes a sorted list, and a ``Counter`` a map."""
    if (plain := plain_array(values)) is not None:
        return plain
    if any(map(is_missing, set(map(type, values)))):
        values = [None if is_missing(type(value)) else value for value in values]
    classes = [kind for kind in dict.fromkeys(map(type, values)) if kind is not type(None)]
    shapes = {next((s for s in (_MAPS, _LISTS, dict) if issubclass(c, s)), None) for c in classes}
    if len(shapes) > 1:
        raise TypeError("they are of different kinds")
    shape = next(iter(shapes), None)
    if shape is not None:
        return _nested_array(shape, values)
    if len(classes) <= 1:
        return _array_of_one_class(values)
    groups = ([value for value in values if type(value) is kind] for kind in classes)
    return pa.array(values, reduce(common_type, (_array_of_one_class(g).type for g in groups)))


def _array_of_one_class(values: list[Any]) -> pa.Array:
    present = [value for value in values if value is not None]
    first = next(iter(present), None)
    if isinstance(first, int) and max(present) >= 2**63:
        return pa.array(values, pa.uint64())
    if isinstance(first, UUID):
        return pa.array([value and value.bytes for value in values], pa.uuid())
    if isinstance(first, time) and any(value.tzinfo for value in present):
        raise TypeError("a time of day would lose its time zone")
    if isinstance(first, datetime) and len({value.tzinfo is None for value in present}) > 1:
        raise TypeError("some have a time zone and some have none")
    if type(first).__module__.startswith("pandas"):
        import pandas as pd

        # Arrow drops nanoseconds unless it is told, and knows periods only as a pandas array.
        if isinstance(first, datetime) and any(value.nanosecond for value in present):
            return pa.array(values, pa.timestamp("ns", pa.array([first]).type.tz))
        if isinstance(first, timedelta) and any(value.nanoseconds for value in present):
            return pa.array(values, pa.duration("ns"))
        if isinstance(first, pd.Period | pd.Interval):
            return pa.array(pd.array(values))
    return pa.array(values)


def _nested_array(shape: object, values: list[Any]) -> pa.Array:
    is_null = pa.array([value is None for value in values])
    if shape is not _LISTS and not any(values):
        return pa.array(values, _EMPTY)
    if shape is dict:
        rows = [value or {} for value in values]
        names = list(dict.fromkeys(chain.from_iterable(rows)))
        if not all(isinstance(name, str) for name in names):
            raise TypeError("the keys of a dict must be strings")
        fields = [to_array([row.get(name) for row in rows]) for name in names]
        return pa.StructArray.from_arrays(fields, names, mask=is_null)
    lists = list(map(_items, values))
    offsets = pa.array(accumulate(map(len, lists), initial=0), pa.int32())
    items = list(chain.from_iterable(lists))
    if shape is _LISTS:
        return pa.ListArray.from_arrays(offsets, to_array(items), mask=is_null)
    keys, mapped = map(list, zip(*items))
    return pa.MapArray.from_arrays(offsets, to_array(keys), to_array(mapped), mask=is_null)


def _items(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        from daskmr.io.json_form import sorted_items

        return sorted_items(value)
    return value.items() if isinstance(value, dict) else value or ()


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return a type for the values of both. A struct gets the fields of both."""
    types = pa.types
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second

    def both(is_kind: Any) -> bool:
        return bool(is_kind(first) and is_kind(second))

    for one, other in (first, second), (second, first):
        if one == _EMPTY and (types.is_map(other) or types.is_struct(other)):
            return other
        if one == pa.uint64() and types.is_integer(other):
            return one
        if types.is_decimal(one) and types.is_integer(other):
            return common_type(one, pa.decimal128(20))
        # Arrow would allow these two, which change the values.
        if (types.is_decimal(one) and types.is_floating(other)) or (
            types.is_string(one) and types.is_binary(other)
        ):
            raise TypeError(f"it has both {first} and {second}")
    if both(types.is_list):
        return pa.list_(common_type(first.value_type, second.value_type))
    if both(types.is_map):
        keys = common_type(first.key_type, second.key_type)
        return pa.map_(keys, common_type(first.item_type, second.item_type))
    if both(types.is_struct):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = common_type(fields.get(field.name, pa.null()), field.type)
        return pa.struct(fields)
    if both(types.is_timestamp) and first.tz and second.tz:
        second = pa.timestamp(second.unit, first.tz)  # As Arrow does within one array.
    schemas = [pa.schema({"": kind}) for kind in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise TypeError(f"it has both {first} and {second}") from None


def widened(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    """Return ``column`` in a type that ``common_type`` gave. Raises if a value would change."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    # Arrow has no cast from an empty map to a struct.
    return pa.array(column.to_pylist(), kind) if pa.types.is_nested(kind) else column.cast(kind)


def python_values(array: pa.Array) -> list[Any]:
    """Return the values of ``array``. Raises ``ValueError`` if one has no exact Python form."""
    kind = array.type
    if not any(name in str(kind) for name in _SPECIAL):
        return array.to_pylist()  # type: ignore[no-any-return]
    if pa.types.is_time(kind):
        return python_values(array.cast(pa.time64("us")))  # The cast refuses to drop nanoseconds.
    if isinstance(kind, pa.BaseExtensionType):  # Arrow would give a period as its serial number.
        from daskmr.io.frames import as_values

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

    from daskmr.io.frames import as_series, nullable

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
