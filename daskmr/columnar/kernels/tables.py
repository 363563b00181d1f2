"""Columns of records, and those of Arrow's tables. Only the fields in use are converted.

Arrow's arrays are read from their buffers. Its own conversions import pandas, which takes longer
than many a job.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmr.columnar import BadRows, Unsupported, require
from daskmr.columnar.columns import (
    Column,
    Dicts,
    Lists,
    Nones,
    Nullable,
    Objects,
    as_maps,
    merged,
    repeated,
)
from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.moments import DAY, FIRST, LAST, Moments
from daskmr.columnar.columns.shapes import with_nulls
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.numbers import widened

if TYPE_CHECKING:
    import pyarrow as pa

_DTYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
}
_OFFSETS = {"string": "int32", "large_string": "int64"}
#: The microseconds in a tick of each type of time.
_MICROSECONDS = {
    "date32[day]": DAY,
    "timestamp[s]": 10**6,
    "timestamp[ms]": 1000,
    "timestamp[us]": 1,
}


class Records(ABC):
    """A column of dicts whose fields are converted when they are asked for."""

    kind = dict

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array) -> Any:
        """Return the given rows."""

    @abstractmethod
    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""

    @abstractmethod
    def plain(self) -> Column:
        """Return the rows with all their fields converted."""

    @abstractmethod
    def truth(self) -> Array:
        """Return ``bool(row)``."""

    @abstractmethod
    def has(self, name: str) -> Array:
        """Return ``name in row``."""

    @abstractmethod
    def present(self, name: str) -> Column:
        """Return ``row[name]``, which every row has."""

    def in_transit(self) -> Any:
        """Return the rows in the form that is cheapest to move, if they have one."""
        return self

    def stacked_lazily(self, columns: Sequence[Any]) -> Any:
        """Return the rows of ``columns``, which include this one, if no field need be converted."""
        return None

    def among_empty(self, rows: Array, size: int) -> Any:
        """Return a column of this ``size`` with these records in ``rows``, and ``{}`` elsewhere."""
        return _among(self, rows, size, {})

    def names(self) -> Lists:
        """Return ``list(row)``."""
        entries: Any = as_maps(self.plain()).entries
        return Lists(entries.items.fields[0], entries.starts, entries.ends)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return np.fromiter(map(len, self.tolist()), np.int64, len(self))

    def field(self, name: str) -> Column:
        """Return ``row[name]``."""
        has = self.has(name)
        if has.all():
            return self.present(name)
        rest = self.take(np.flatnonzero(has)).present(name) if has.any() else None
        raise BadRows("a field that the record lacks", ~has, rest)

    def get(self, name: str, default: Any = None) -> Any:
        """Return ``row.get(name, default)``."""
        has = self.has(name)
        if has.all():
            return self.present(name)
        if not has.any():
            return repeated(default, len(self))
        rows = np.flatnonzero(has)
        found = self.take(rows).present(name)
        # Records that are merged with anything else have all their fields converted.
        if default is None and not isinstance(found, Nones | Nullable):
            return with_nulls(found, has)
        if isinstance(found, Records) and default == {} and type(default) is dict:
            return found.among_empty(rows, len(self))
        if isinstance(found, Lists) and default == [] and type(default) is list:
            starts, ends = np.zeros((2, len(self)), np.int64)
            starts[rows], ends[rows] = found.starts, found.ends
            return Lists(found.items, starts, ends)
        return _among(found, rows, len(self), default)


def _among(column: Any, rows: Array, size: int, default: Any) -> Column:
    """Return a column of this ``size`` with ``column`` in ``rows``, and ``default`` elsewhere."""
    others = np.delete(np.arange(size), rows)
    return merged([(rows, column), (others, repeated(default, len(others)))])


class NamedFields(Records):
    """Records that all have the fields ``names``. ``field`` makes the whole column of one."""

    def __init__(self, names: Sequence[str], size: int, field: Callable[[str], Column]) -> None:
        self._names, self._size, self._field = list(names), size, cache(field)
        #: Which of all the rows this column has, if not all.
        self._rows: Array | None = None

    def __len__(self) -> int:
        return self._size if self._rows is None else len(self._rows)

    def take(self, rows: Array) -> NamedFields:
        some = copy.copy(self)
        some._rows = rows if self._rows is None else self._rows.take(rows)
        return some

    def tolist(self) -> list[Any]:
        return self.plain().tolist()

    def plain(self) -> Column:
        return _dicts(self._names, self.present)

    def truth(self) -> Array:
        return np.full(len(self), bool(self._names))

    def has(self, name: str) -> Array:
        return np.full(len(self), name in self._names)

    def present(self, name: str) -> Column:
        column = self._field(name)
        return column if self._rows is None else column.take(self._rows)


def table_records(tables: list[pa.Table], python_values: Callable[[Any], list[Any]]) -> NamedFields:
    """Return the rows of some Arrow tables. ``python_values`` converts what no column can hold."""
    import pyarrow as pa

    def decoded(field: pa.Field) -> pa.Field:
        is_coded = pa.types.is_dictionary(field.type)
        return field.with_type(field.type.value_type) if is_coded else field

    def converted(name: str) -> Column:
        array = whole.column(name)
        with suppress(Unsupported):
            return from_arrow(array)
        try:
            return Objects([value for one in array.chunks for value in python_values(one)])
        except Exception:
            raise Unsupported("a value that Python cannot hold") from None

    if any(table.schema != tables[0].schema for table in tables):
        tables = [table.cast(pa.schema(map(decoded, table.schema))) for table in tables]
    require(all(table.schema == tables[0].schema for table in tables), "files that differ")
    whole = pa.concat_tables(tables)
    return NamedFields(whole.schema.names, len(whole), converted)


def _dicts(names: list[str], field: Callable[[str], Column]) -> Dicts:
    require(0 < len(names) == len(set(names)), "fields without names of their own")
    return Dicts(tuple(names), tuple(map(field, names)))


def from_arrow(array: Any) -> Column:
    """Return a column whose ``tolist()`` equals ``array.to_pylist()``."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        try:
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        except pa.ArrowException:  # Such as categories that together outgrow their codes.
            raise Unsupported("files that differ") from None
    if array.null_count == len(array):
        return Nones(len(array))
    valid = _bits(array, 0) if array.null_count else None
    column = _values(array, valid)
    return column if valid is None else Nullable(column, valid)


def _bits(array: pa.Array, number: int) -> Array:
    packed = np.frombuffer(array.buffers()[number], np.uint8)
    end = array.offset + len(array)
    return np.unpackbits(packed, count=end, bitorder="little")[array.offset :].view(bool)


def _items(array: pa.Array, dtype: str, extra: int = 0) -> Array:
    items = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + extra)
    return items[array.offset :]


def _values(array: pa.Array, valid: Array | None) -> Any:
    kind = str(array.type)
    if kind in _DTYPES:
        items = _items(array, _DTYPES[kind])
        return widened(items if valid is None else np.where(valid, items, 0))
    if kind == "bool":
        return _bits(array, 1)
    if kind in _OFFSETS:
        bounds = _items(array, _OFFSETS[kind], 1).astype(np.intp)
        buffer = Buffer(array.buffers()[2][bounds[0] : bounds[-1]].to_pybytes())
        bounds -= bounds[0]
        if not buffer.ascii:  # Parquet's reader does not check its strings.
            whole = (buffer.padded.take(bounds) & 0xC0 != 0x80).all()
            require(whole and buffer.checked(), "text that is not UTF-8")
        return Text(buffer, bounds[:-1], bounds[1:])
    if kind.startswith("dictionary") and not array.dictionary.null_count:
        codes = _values(array.indices, valid)
        assert isinstance(codes, np.ndarray)
        distinct = from_arrow(array.dictionary)
        if isinstance(distinct, Text) and len(distinct) < len(codes):
            return distinct.decoded(codes)
        return distinct.take(codes)
    if kind.startswith("struct<"):
        return _dicts(
            [field.name for field in array.type], lambda name: from_arrow(array.field(name))
        )
    if kind.startswith(("list<", "large_list<")):
        bounds = _items(array, "int32" if kind[1] == "i" else "int64", 1).astype(np.intp)
        inner = from_arrow(array.values[bounds[0] : bounds[-1]])
        return Lists(inner, bounds[:-1] - bounds[0], bounds[1:] - bounds[0])
    if kind in _MICROSECONDS:
        items = _items(array, "int32" if kind.startswith("date") else "int64").astype(np.int64)
        ticks = items if valid is None else items * valid
        unit = _MICROSECONDS[kind]
        is_held = FIRST // unit <= ticks.min() and ticks.max() <= LAST // unit
        require(is_held, "a time that Python cannot hold")
        return Moments(ticks * unit, date if kind.startswith("date") else datetime)
    raise Unsupported(f"a field of type {kind}")
