"""Columns of any type: how they are made from Python's values, cut, stacked and turned back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, TypeAlias

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.text import Text, encode, lines_of, ramps

_DTYPES: dict[type, type] = {int: np.int64, float: np.float64, bool: np.bool_}
_TYPES = {"i": int, "f": float, "b": bool}


@dataclass(frozen=True)
class Nones:
    """A column in which every row is ``None``."""

    rows: int

    def __len__(self) -> int:
        return self.rows

    def take(self, rows: Array) -> Nones:
        """Return the given rows."""
        return Nones(len(rows))

    def tolist(self) -> list[None]:
        """Return the rows as Python objects."""
        return [None] * self.rows


def _zipped(*fields: list[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*fields))


@dataclass(frozen=True)
class Tuples:
    """A column of tuples of one length, which is at least 1, or of such lists."""

    fields: tuple[Column, ...]
    kind: type = tuple

    def __len__(self) -> int:
        return len(self.fields[0])

    def take(self, rows: Array) -> Tuples:
        """Return the given rows."""
        return Tuples(tuple(field.take(rows) for field in self.fields), self.kind)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        rows = zip(*(field.tolist() for field in self.fields))
        return list(rows if self.kind is tuple else map(list, rows))

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return np.full(len(self), len(self.fields))

    def item(self, index: int) -> Column:
        """Return ``row[index]``."""
        require(-len(self.fields) <= index < len(self.fields), "an index out of range")
        return self.fields[index]


@dataclass(frozen=True)
class Nullable:
    """A column with ``None`` in the rows that are not ``valid``."""

    column: Column
    valid: Array

    def __len__(self) -> int:
        return len(self.valid)

    def take(self, rows: Array) -> Column:
        """Return the given rows, as a plainer column if they allow it."""
        valid = self.valid.take(rows)
        if valid.all():
            return self.column.take(rows)
        return Nullable(self.column.take(rows), valid) if valid.any() else Nones(len(rows))

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        rows = zip(self.column.tolist(), self.valid.tolist())
        return [value if valid else None for value, valid in rows]


@dataclass(frozen=True)
class Coded:
    """Row ``i`` is ``objects[codes[i]]``. These are dates and the like: no str and no number."""

    codes: Array
    objects: list[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Array) -> Coded:
        """Return the given rows."""
        return Coded(self.codes.take(rows), self.objects)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return list(map(self.objects.__getitem__, self.codes.tolist()))


@dataclass(frozen=True)
class Dicts:
    """A column of dicts that have the same keys, at least one, in the same order."""

    names: tuple[str, ...]
    fields: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.fields[0])

    def take(self, rows: Array) -> Dicts:
        """Return the given rows."""
        return Dicts(self.names, tuple(field.take(rows) for field in self.fields))

    def tolist(self) -> list[dict[str, Any]]:
        """Return the rows as Python objects."""
        rows = zip(*(field.tolist() for field in self.fields))
        return list(map(dict, map(zip, repeat(self.names), rows)))


@dataclass(frozen=True)
class Lists:
    """A column of lists, or of tuples, of any length: row ``i`` is ``items[starts[i]:ends[i]]``.

    Ranges may overlap and come in any order. The groups that a reducer gets are such a column.
    """

    items: Column
    starts: Array
    ends: Array
    kind: type = list

    @classmethod
    def of_lengths(cls, items: Column, lengths: Array, kind: type = list) -> Lists:
        """Cut ``items`` into consecutive rows of these ``lengths``."""
        ends = lengths.cumsum()
        return cls(items, ends - lengths, ends, kind)

    def __len__(self) -> int:
        return len(self.starts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lists.of_lengths, (self.flattened(), self.lengths(), self.kind)

    def take(self, rows: Array) -> Lists:
        """Return the given rows."""
        return Lists(self.items, self.starts.take(rows), self.ends.take(rows), self.kind)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.ends - self.starts

    def flattened(self) -> Column:
        """Return the items of all rows, in order."""
        is_whole = len(self) and self.starts[0] == 0 and self.ends[-1] == len(self.items)
        if is_whole and (self.starts[1:] == self.ends[:-1]).all():
            return self.items
        return self.items.take(ramps(self.starts, self.lengths()))

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        items, bounds = self.flattened().tolist(), self.lengths().cumsum().tolist()
        rows = [items[start:end] for start, end in pairwise([0, *bounds])]
        return rows if self.kind is list else list(map(self.kind, rows))


@dataclass(frozen=True)
class Mixed:
    """Rows of a few shapes. The rows whose ``tags`` are ``n`` are ``columns[n]``, in its order."""

    tags: Array
    columns: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.tags)

    def take(self, rows: Array) -> Column:
        """Return the given rows, as a plainer column if they allow it."""
        tags, columns = self.tags.take(rows), []
        for tag, column in enumerate(self.columns):
            places = (self.tags == tag).cumsum().take(rows[tags == tag]) - 1
            columns.append(column.take(places))
            if len(places) == len(rows):
                return columns[-1]
        return Mixed(tags, tuple(columns))

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        rests = [iter(column.tolist()) for column in self.columns]
        return list(map(next, map(rests.__getitem__, self.tags.tolist())))


@dataclass(frozen=True)
class Objects:
    """Any Python objects, as they are. Only compiled code has these: no stream does."""

    objects: list[Any]

    def __len__(self) -> int:
        return len(self.objects)

    def take(self, rows: Array) -> Objects:
        """Return the given rows."""
        return Objects(list(map(self.objects.__getitem__, rows.tolist())))

    def tolist(self) -> list[Any]:
        """Return the rows themselves, not copies."""
        return self.objects


#: An array holds int64, float64 or bool, and stands for Python's int, float or bool.
Column: TypeAlias = (
    Array | Text | Tuples | Dicts | Lists | Mixed | Nones | Nullable | Coded | Objects
)

_CLASSES: dict[type, type] = {Text: str, Tuples: tuple, Nones: type(None)}


def type_of(column: object) -> type:
    """Return the Python type of the column's rows, or ``object`` if they have no simple one."""
    if isinstance(column, np.ndarray):
        return _TYPES[column.dtype.kind]
    return _CLASSES.get(type(column), object)


def is_uniform(column: Column) -> bool:
    """Tell whether all rows have one simple type, and so have all the fields of tuples."""
    if isinstance(column, Tuples):
        return all(map(is_uniform, column.fields))
    return type_of(column) is not object


def truth(column: Any) -> Any:
    """Return ``bool(row)``."""
    if isinstance(column, Nullable):
        return column.valid & truth(column.column)
    if isinstance(column, Nones):
        return np.zeros(len(column), bool)
    if isinstance(column, Text | np.ndarray):
        return (column.sizes if isinstance(column, Text) else column) != 0
    require(hasattr(column, "lengths"), "an operand of another type")
    return column.lengths() != 0


def is_none(column: Any) -> Array:
    """Return ``row is None``."""
    if isinstance(column, Nullable):
        return ~column.valid
    return np.full(len(column), isinstance(column, Nones))


def equals(column: Any, string: str) -> Any:
    """Return ``row == string``."""
    if isinstance(column, Nullable):
        return column.valid & equals(column.column, string)
    if isinstance(column, Text):
        return column.has_affix(string, at_end=False) & (column.sizes == len(encode(string)))
    return np.zeros(len(column), bool)


def partition(text: Text, separator: str) -> Tuples:
    """Return ``row.partition(separator)``."""
    needle = encode(separator)
    cut = text.find(needle)
    bounds = text.starts, cut, np.minimum(cut + len(needle), text.ends), text.ends
    return Tuples(tuple(Text(text.buffer, *span) for span in pairwise(bounds)))


def from_values(values: Sequence[Any]) -> Column:
    """Return a column whose ``tolist()`` equals ``values``, in types too."""
    types = set(map(type, values))
    if len(types) == 2 and type(None) in types:
        filler = next(value for value in values if value is not None)
        filled = from_values([filler if value is None else value for value in values])
        return Nullable(filled, np.array([value is not None for value in values]))
    require(len(types) == 1, "values of several types")
    (kind,) = types
    if kind is str:
        return Text.of(values)
    if kind is type(None):
        return Nones(len(values))
    if kind is tuple:
        require(values[0] and len(set(map(len, values))) == 1, "tuples of several lengths")
        return Tuples(tuple(map(from_values, zip(*values))))
    require(kind in _DTYPES, f"a value of type {kind.__name__}")
    try:
        return np.fromiter(values, _DTYPES[kind], len(values))
    except OverflowError:
        raise Unsupported("an int beyond 64 bits") from None


def repeated(value: Any, rows: int) -> Column:
    """Return ``value`` in each of ``rows`` rows."""
    single = from_values([value])
    if isinstance(single, np.ndarray):
        return single.repeat(rows)
    return single.take(np.zeros(rows, np.intp))


def stacked(columns: Sequence[Any]) -> Column:
    """Return the rows of all ``columns``, which must have one type."""
    first: Column = columns[0]
    types = set(map(type_of, columns))
    require(len(types) == 1 and object not in types, "values of several types")
    if len(columns) == 1:
        return first
    if isinstance(first, Text):
        return Text.stacked(columns)
    if isinstance(first, Nones):
        return Nones(sum(map(len, columns)))
    if isinstance(first, Tuples):
        require(len({len(column.fields) for column in columns}) == 1, "tuples of several lengths")
        return Tuples(tuple(map(stacked, zip(*(column.fields for column in columns)))))
    return np.concatenate(columns)


def compacted(column: Column) -> Column:
    """Return ``column`` without the text around its strings, if that is most of what it holds."""
    if isinstance(column, Tuples):
        return Tuples(tuple(map(compacted, column.fields)))
    if isinstance(column, Text) and 4 * column.sizes.sum() < column.buffer.size:
        ends = (column.sizes + 1).cumsum() - 1
        return Text(Buffer(column.as_lines()), ends - column.sizes, ends)
    if isinstance(column, Text):  # A new buffer, so that the scans of the old one are freed.
        return Text(Buffer(column.buffer.data), column.starts, column.ends)
    return column


class _Later:
    """Unpickles as the result of a call."""

    def __init__(self, fn: Callable[..., list[Any]], *arguments: object) -> None:
        self._call = fn, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def packed(column: Column) -> object:
    """Return what is pickled as a column, with no object for each row, and loads as a list.

    If the column ``is_uniform``, plain ``pickle`` will do.
    """
    if isinstance(column, Tuples):
        return _Later(_zipped, *map(packed, column.fields))
    if isinstance(column, np.ndarray):
        return _Later(np.ndarray.tolist, column)
    if isinstance(column, Text):
        data = column.as_lines()
        if np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) == len(column):
            return _Later(lines_of, data)
    return column.tolist()


def _interleaved(keys: list[Any], values: list[Any]) -> list[Any]:
    flat = keys * 2
    flat[::2], flat[1::2] = keys, values
    return flat


def packed_flat(keys: Column, values: Column) -> object:
    """Like ``packed``, but it loads as one list in which each value follows its key."""
    return _Later(_interleaved, packed(keys), packed(values))


def nbytes(column: Column) -> int:
    """Return the bytes that ``column`` holds."""
    if isinstance(column, Tuples):
        return sum(map(nbytes, column.fields))
    if isinstance(column, Text):
        return column.buffer.size + 16 * len(column)
    return getattr(column, "nbytes", 0)
