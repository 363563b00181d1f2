"""Records as columns, from Arrow's tables or from JSON. Only the fields in use are converted.

Arrow's arrays are read from their buffers. Its own conversions import pandas, which takes longer
than many a job.
"""

from __future__ import annotations

import copy
import re
import sys
from abc import ABC, abstractmethod
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.columns import Column, Nones, Nullable, from_values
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


class Records(ABC):
    """A column of dicts."""

    _size: int
    #: Which of the source's records this column has, if not all.
    _rows: Array | None = None

    def __len__(self) -> int:
        return self._size

    def take(self, rows: Array) -> Records:
        """Return the given rows."""
        some = copy.copy(self)
        some._size, some._rows = len(rows), rows if self._rows is None else self._rows[rows]
        return some

    @abstractmethod
    def field(self, name: str, optional: bool = False) -> Column:
        """Return ``row[name]``, or ``row.get(name)`` if it is ``optional``."""

    @abstractmethod
    def has(self, name: str) -> Array:
        """Return ``name in row``."""


class TableRecords(Records):
    """The rows of some Arrow tables."""

    def __init__(self, tables: list[pa.Table]) -> None:
        import pyarrow as pa

        def decoded(field: pa.Field) -> pa.Field:
            is_coded = pa.types.is_dictionary(field.type)
            return field.with_type(field.type.value_type) if is_coded else field

        if any(table.schema != tables[0].schema for table in tables):
            tables = [table.cast(pa.schema(map(decoded, table.schema))) for table in tables]
        require(all(table.schema == tables[0].schema for table in tables), "files that differ")
        self._table = pa.concat_tables(tables)
        self._size = len(self._table)

    def field(self, name: str, optional: bool = False) -> Column:
        if name not in self._table.schema.names:
            require(optional, "a field that the records lack")
            return Nones(len(self))
        column = from_arrow(self._table.column(name))
        return column if self._rows is None else column.take(self._rows)

    def has(self, name: str) -> Array:
        return np.full(len(self), name in self._table.schema.names)


class JsonRecords(Records):
    """JSON Lines. ``names`` has the fields that earlier batches needed, to find in one pass."""

    def __init__(self, data: bytes, names: list[str]) -> None:
        require(data.isascii() or Buffer(data).text, "text that is not UTF-8")
        self._lines = data.splitlines()
        self._size = len(self._lines)
        self._names = names
        self._records: list[Any] = []
        # Python refuses an int of more digits, but a field that is passed over is never converted.
        digits = sys.get_int_max_str_digits()
        if digits and max(map(len, self._lines), default=0) > digits:
            require(not re.search(rb"(?<!\d)\d{%d}" % digits, data), "a very long number")
        self._decode()

    def _decode(self) -> None:
        import msgspec

        try:  # The list is filled in place, because the results of ``take`` share it.
            self._records[:] = map(_decoder(tuple(self._names)).decode, self._lines)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise Unsupported("a line that is not a plain JSON object") from None

    def _values(self, name: str) -> list[Any]:
        """Return a field of each record, or ``...`` where there is none."""
        if name not in self._names:
            self._names.append(name)
            self._decode()
        rows = self._rows
        records = self._records if rows is None else map(self._records.__getitem__, rows.tolist())
        return list(map(attrgetter(f"f{self._names.index(name)}"), records))

    def field(self, name: str, optional: bool = False) -> Column:
        values = self._values(name)
        try:
            return from_values(values)
        except Unsupported:
            if not optional:
                raise
        return from_values([None if value is ... else value for value in values])

    def has(self, name: str) -> Array:
        return np.array([value is not ... for value in self._values(name)], bool)


@lru_cache(maxsize=16)
def _decoder(names: tuple[str, ...]) -> Any:
    import msgspec

    renames = {f"f{number}": name for number, name in enumerate(names)}
    fields = [(field, Any, ...) for field in renames]
    return msgspec.json.Decoder(msgspec.defstruct("Record", fields, rename=renames, gc=False))


def parse_json(text: Text, names: list[str]) -> Records:
    """Return ``json.loads(row)``, for rows that each hold an object."""
    text.require_copyable()
    records = JsonRecords(text.as_lines(), names)
    require(len(records) == len(text), "JSON over several lines")
    return records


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
