"""The types of column.

Arrays and ``Text`` hold the data. The other types are made of further columns, and share a base
class, ``Composite``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise, repeat
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns.arrays import distinct, ramps
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.core.classes import lazy_dataclass

_TYPES = {"i": int, "f": float, "b": bool}
#: Narrowing an array of fewer rows than this saves less than it costs.
_FEW_ROWS = 64
#: So many pairs, with so many items in their lists, stay in the CPU's cache as Python's objects.
BATCH_PAIRS, _BATCH_ITEMS = 2000, 2**13


class Composite:
    """A column that is neither an array nor ``Text``."""

    #: The Python type of every row, or ``object`` if there are several.
    kind: type

    def __len__(self) -> int:
        raise NotImplementedError

    def take(self, rows: Array) -> Column:
        """Return the given rows, as a plainer column if they allow it."""
        raise NotImplementedError

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects. Those that can change are new."""
        raise NotImplementedError

    def cut(self, start: int, stop: int) -> Column:
        """Return consecutive rows, whose bounds are within the column."""
        return self.take(np.arange(start, stop))

    def children(self) -> tuple[Column, ...]:
        """Return the columns and arrays that this one holds."""
        return ()

    def rebuilt(self, change: Callable[[Any], Any]) -> Column:
        """Return the same rows, with unused items dropped and ``change`` applied to each child."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        whole: Any = self.rebuilt(narrowed)
        return type(whole), tuple(getattr(whole, name) for name in whole.__match_args__)


@lazy_dataclass(frozen=True, eq=False)
class Nones(Composite):
    """A column in which every row is ``None``."""

    rows: int
    kind = NoneType

    def __len__(self) -> int:
        return self.rows

    def take(self, rows: Array) -> Nones:
        return Nones(len(rows))

    def tolist(self) -> list[None]:
        return [None] * self.rows


class _Fields(Composite):
    """A column whose rows each have one item in every one of ``fields``."""

    fields: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.fields[0])

    def take(self, rows: Array) -> Any:
        return self.rebuilt(lambda field: field.take(rows))

    def cut(self, start: int, stop: int) -> Column:
        return self.rebuilt(lambda field: sliced(field, start, stop))

    def children(self) -> tuple[Column, ...]:
        return self.fields

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return np.full(len(self), len(self.fields))


@lazy_dataclass(frozen=True, eq=False)
class Tuples(_Fields):
    """A column of tuples of one length, which is at least 1, or of such lists."""

    fields: tuple[Column, ...]
    kind: type = tuple

    def tolist(self) -> list[Any]:
        rows = zip(*(field.tolist() for field in self.fields))
        return list(rows if self.kind is tuple else map(list, rows))

    def batches(self, first: int = 0) -> Iterator[list[Any]]:
        """Yield the rows from ``first`` on, which are pairs, in lists that fit the CPU's cache."""
        cuts = {*range(first, len(self), BATCH_PAIRS), len(self)}
        if isinstance(lists := getattr(self.fields[1], "members", self.fields[1]), Lists):
            counts = lists.lengths()[first:].cumsum()
            cuts.update(np.flatnonzero(np.diff(counts // _BATCH_ITEMS)) + first + 1)
        for start, stop in pairwise(sorted(cuts)):
            yield self.take(np.arange(start, stop)).tolist()

    def rebuilt(self, change: Callable[[Any], Any]) -> Tuples:
        return Tuples(tuple(map(change, self.fields)), self.kind)

    def item(self, index: int) -> Column:
        """Return ``row[index]``."""
        require(-len(self.fields) <= index < len(self.fields), "an index out of range")
        return self.fields[index]


@lazy_dataclass(frozen=True, eq=False)
class Dicts(_Fields):
    """A column of dicts that have the same keys, at least one, in the same order."""

    names: tuple[str, ...]
    fields: tuple[Column, ...]
    kind = dict

    def tolist(self) -> list[dict[str, Any]]:
        # Filling copies of one dict takes half the time of making each from its items.
        rows = list(map(dict.copy, repeat(dict.fromkeys(self.names), len(self))))
        for name, field in zip(self.names, self.fields):
            for row, value in zip(rows, field.tolist()):
                row[name] = value
        return rows

    def rebuilt(self, change: Callable[[Any], Any]) -> Dicts:
        return Dicts(self.names, tuple(map(change, self.fields)))


@lazy_dataclass(frozen=True, eq=False)
class Lists(Composite):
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
        ends = lengths.cumsum(dtype=np.int64)
        return cls(items, ends - lengths, ends, kind)

    def __len__(self) -> int:
        return len(self.starts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lists.of_lengths, (narrowed(self.flattened()), narrowed(self.lengths()), self.kind)

    def take(self, rows: Array) -> Lists:
        return Lists(self.items, self.starts.take(rows), self.ends.take(rows), self.kind)

    def cut(self, start: int, stop: int) -> Lists:
        return Lists(self.items, self.starts[start:stop], self.ends[start:stop], self.kind)

    def tolist(self) -> list[Any]:
        items, bounds = self.flattened().tolist(), self.lengths().cumsum().tolist()
        whole = items if self.kind is list else tuple(items)
        return [whole[start:end] for start, end in pairwise([0, *bounds])]

    def children(self) -> tuple[Column, ...]:
        return self.items, self.starts, self.ends

    def rebuilt(self, change: Callable[[Any], Any]) -> Lists:
        return Lists.of_lengths(change(self.flattened()), self.lengths(), self.kind)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.ends - self.starts

    def flattened(self) -> Column:
        """Return the items of all rows, in order."""
        if len(self) and (self.starts[1:] == self.ends[:-1]).all():
            return sliced(self.items, int(self.starts[0]), int(self.ends[-1]))
        return self.items.take(ramps(self.starts, self.lengths()))

    def owners(self) -> Array:
        """Return the row of each item of ``flattened()``."""
        return np.arange(len(self)).repeat(self.lengths())


@lazy_dataclass(frozen=True, eq=False)
class Maps(Composite):
    """A column of dicts or ``Counter``s with any keys. ``entries`` lists each row's items."""

    entries: Lists
    kind: type = dict

    def __len__(self) -> int:
        return len(self.entries)

    def take(self, rows: Array) -> Maps:
        return self.rebuilt(lambda entries: entries.take(rows))

    def tolist(self) -> list[Any]:
        rows = map(dict, self.entries.tolist())
        return list(rows if self.kind is dict else map(self.kind, rows))

    def children(self) -> tuple[Column, ...]:
        return (self.entries,)

    def rebuilt(self, change: Callable[[Any], Any]) -> Maps:
        return Maps(change(self.entries), self.kind)

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.entries.lengths()


@lazy_dataclass(frozen=True, eq=False)
class Nullable(Composite):
    """A column with ``None`` in the rows that are not ``valid``."""

    column: Column
    valid: Array
    kind = object

    def __len__(self) -> int:
        return len(self.valid)

    def take(self, rows: Array) -> Column:
        valid = self.valid.take(rows)
        if valid.all():
            return self.column.take(rows)
        return Nullable(self.column.take(rows), valid) if valid.any() else Nones(len(rows))

    def tolist(self) -> list[Any]:
        rests = repeat(None), iter(self.present().tolist())
        return list(map(next, map(rests.__getitem__, self.valid.tobytes())))

    def present(self) -> Column:
        """Return the valid rows. The others may repeat a large neighbour, so are never copied."""
        return self.column.take(np.flatnonzero(self.valid))

    def children(self) -> tuple[Column, ...]:
        return self.column, self.valid

    def rebuilt(self, change: Callable[[Any], Any]) -> Column:
        return with_nulls(change(self.present()), self.valid.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return with_nulls, (narrowed(self.present()), self.valid)


def with_nulls(column: Column, valid: Array) -> Column:
    """Spread ``column`` over the ``valid`` rows, and put ``None`` in the rest."""
    if not len(column):
        return Nones(len(valid))
    return Nullable(column.take((valid.cumsum() - 1).clip(0)), valid)


@lazy_dataclass(frozen=True, eq=False)
class Mixed(Composite):
    """Rows of a few shapes. The rows whose ``tags`` are ``n`` are ``columns[n]``, in its order."""

    tags: Array
    columns: tuple[Column, ...]

    @property
    def kind(self) -> type:  # type: ignore[override]
        return _one_of(set(map(type_of, self.columns)))

    @cached_property
    def _places(self) -> Array:
        """Where each row is in its own column."""
        places = np.empty(len(self), np.intp)
        for tag, column in enumerate(self.columns):
            places[np.flatnonzero(self.tags == tag)] = np.arange(len(column))
        return places

    def __len__(self) -> int:
        return len(self.tags)

    def take(self, rows: Array) -> Column:
        tags, places, columns = self.tags.take(rows), self._places.take(rows), []
        for tag, column in enumerate(self.columns):
            columns.append(column.take(places.compress(tags == tag)))
            if len(columns[-1]) == len(rows):
                return columns[-1]
        return _of_used(tags, columns)

    def cut(self, start: int, stop: int) -> Column:
        if start == stop or 32 * (stop - start) < len(self):  # Counting would take longer.
            return super().cut(start, stop)
        tags, columns = self.tags[start:stop], []
        for tag, column in enumerate(self.columns):
            before = int(np.count_nonzero(self.tags[:start] == tag))
            columns.append(sliced(column, before, before + int(np.count_nonzero(tags == tag))))
            if len(columns[-1]) == len(tags):
                return columns[-1]
        return _of_used(tags, columns)

    def tolist(self) -> list[Any]:
        rests = [iter(column.tolist()) for column in self.columns]
        return list(map(next, map(rests.__getitem__, self.tags.tolist())))

    def children(self) -> tuple[Column, ...]:
        return self.tags, *self.columns

    def rebuilt(self, change: Callable[[Any], Any]) -> Mixed:
        return Mixed(self.tags.astype(np.uint8), tuple(map(change, self.columns)))


def _of_used(tags: Array, columns: list[Column]) -> Mixed:
    """Return a ``Mixed`` without those of ``columns`` that are empty."""
    is_used = np.array([len(column) > 0 for column in columns])
    if not is_used.all():
        tags = (is_used.cumsum() - 1).astype(np.uint8).take(tags)
    return Mixed(tags, tuple(filter(len, columns)))


@lazy_dataclass(frozen=True, eq=False)
class Coded(Composite):
    """Row ``i`` is ``objects[codes[i]]``. These are dates and the like: no str and no number."""

    codes: Array
    objects: list[Any]

    @property
    def kind(self) -> type:  # type: ignore[override]
        return _one_of(set(map(type, self.objects)))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Array) -> Coded:
        return Coded(self.codes.take(rows), self.objects)

    def tolist(self) -> list[Any]:
        return list(map(self.objects.__getitem__, self.codes.tolist()))

    def children(self) -> tuple[Column, ...]:
        return (self.codes,)

    def rebuilt(self, change: Callable[[Any], Any]) -> Coded:
        used, codes = distinct(self.codes)
        return Coded(change(codes), Coded(used, self.objects).tolist())


@lazy_dataclass(frozen=True, eq=False)
class Objects(Composite):
    """Any Python objects, as they are. Only compiled code has these: no stream does."""

    objects: list[Any]
    kind = object

    def __len__(self) -> int:
        return len(self.objects)

    def take(self, rows: Array) -> Objects:
        return Objects(list(map(self.objects.__getitem__, rows.tolist())))

    def tolist(self) -> list[Any]:
        """Return the rows themselves, not copies."""
        return self.objects


#: An array holds int64, float64 or bool, and stands for Python's int, float or bool.
Column: TypeAlias = Array | Text | Composite


def _one_of(types: set[type]) -> type:
    return types.pop() if len(types) == 1 else object


def type_of(column: object) -> type:
    """Return the Python type of the column's rows, or ``object`` if there are several."""
    if isinstance(column, np.ndarray):
        return _TYPES[column.dtype.kind]
    if isinstance(column, Text):
        return str
    return getattr(column, "kind", list if hasattr(column, "flattened") else object)


def sliced(column: Column, start: int, stop: int) -> Column:
    """Return the rows from ``start`` up to ``stop``, which may be past the end, without copying."""
    stop = min(stop, len(column))
    start = min(start, stop)
    if start == 0 and stop == len(column):
        return column
    if isinstance(column, np.ndarray):
        return column[start:stop]
    if isinstance(column, Text):
        return Text(column.buffer, column.starts[start:stop], column.ends[start:stop])
    if isinstance(column, Composite):
        return column.cut(start, stop)
    return column.take(np.arange(start, stop))


class Later:
    """Unpickles as the result of a call."""

    def __init__(self, fn: Callable[..., Any], *arguments: object) -> None:
        self._call = fn, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def narrowed(column: Column) -> object:
    """Return what unpickles as ``column``, and is smaller if that is an array of small ints."""
    if isinstance(column, np.ndarray) and column.dtype == np.int64 and len(column) > _FEW_ROWS:
        reach = max(int(column.max()), ~int(column.min()))
        if reach < 2**31:
            return Later(np.asarray, column.astype(np.min_scalar_type(~reach)), "i8")
    return column
