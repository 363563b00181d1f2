"""Arrow's arrays and tables as columns. They are read from their buffers, with no kernel.

Arrow's own conversions import pandas, which takes longer than many a job.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.columns import Column, Nones, Nullable
from daskmr.columnar.numbers import widened
from daskmr.columnar.text import Text

if TYPE_CHECKING:
    import pyarrow as pa

_DTYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
}
_OFFSETS = {"string": "int32", "large_string": "int64"}


class Records:
    """A column of dicts, which all have the same fields."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @classmethod
    def of(cls, tables: list[pa.Table]) -> Records:
        """Return the rows of all ``tables``."""
        import pyarrow as pa

        def decoded(field: pa.Field) -> pa.Field:
            is_coded = pa.types.is_dictionary(field.type)
            return field.with_type(field.type.value_type) if is_coded else field

        if any(table.schema != tables[0].schema for table in tables):
            tables = [table.cast(pa.schema(map(decoded, table.schema))) for table in tables]
        require(all(table.schema == tables[0].schema for table in tables), "files that differ")
        return cls(pa.concat_tables(tables))

    def __len__(self) -> int:
        return len(self._table)

    def field(self, name: str, optional: bool = False, rows: Array | None = None) -> Column:
        """Return ``row[name]``, or ``row.get(name)`` if it is ``optional``, of any ``rows``."""
        present = name in self._table.schema.names
        require(present or optional, "a field that the records lack")
        column = from_arrow(self._table.column(name)) if present else Nones(len(self))
        return column if rows is None else column.take(rows)

    def has(self, name: str, rows: Array | None = None) -> Array:
        """Return ``name in row``, of any ``rows``."""
        return np.full(len(self if rows is None else rows), name in self._table.schema.names)

    def take(self, rows: Array) -> Records:
        """Return the given rows."""
        return _SomeRecords(self, rows)


class _SomeRecords(Records):
    def __init__(self, whole: Records, rows: Array) -> None:
        self._whole = whole
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def field(self, name: str, optional: bool = False, rows: Array | None = None) -> Column:
        return self._whole.field(name, optional, self._rows if rows is None else self._rows[rows])

    def has(self, name: str, rows: Array | None = None) -> Array:
        return self._whole.has(name, self._rows if rows is None else self._rows[rows])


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


def _values(array: pa.Array, valid: Array | None) -> Column:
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
            require(whole and buffer.text, "text that is not UTF-8")
        return Text(buffer, bounds[:-1], bounds[1:])
    if kind.startswith("dictionary") and not array.dictionary.null_count:
        codes = _values(array.indices, valid)
        assert isinstance(codes, np.ndarray)
        distinct = from_arrow(array.dictionary)
        column = distinct.take(codes)
        if isinstance(column, Text) and isinstance(distinct, Text) and len(distinct) < len(codes):
            column.coded = distinct, codes
        return column
    raise Unsupported(f"a field of type {kind}")
