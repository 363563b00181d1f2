"""Dicts and ``Counter``s: building one for each row, and reading them."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns import (
    Column,
    Dicts,
    Lists,
    Maps,
    Tuples,
    as_maps,
    equals,
    repeated,
    type_of,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.containers.searching import (
    Distinct,
    looked_up,
    position,
    require_hashable,
)
from daskmr.columnar.kernels.containers.sequences import fields_of, fixed, iterated, sliced
from daskmr.columnar.kernels.containers.summaries import in_order, numbers_in
from daskmr.columnar.kernels.numbers import INT_LIMIT, magnitude
from daskmr.columnar.kernels.tables import Records
from daskmr.core.classes import lazy_dataclass


@lazy_dataclass(frozen=True, eq=False)
class Views:
    """What the method ``"keys"``, ``"values"`` or ``"items"`` gives for each of some dicts."""

    dicts: Any
    method: str

    @property
    def kind(self) -> type:
        return type(getattr({}, self.method)())

    def __len__(self) -> int:
        return len(self.dicts)

    def take(self, rows: Array) -> Views:
        """Return the given rows."""
        return Views(self.dicts.take(rows), self.method)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return [getattr(row, self.method)() for row in self.dicts.tolist()]

    def as_lists(self) -> Lists:
        """Return ``list(row)``."""
        if isinstance(self.dicts, Records):
            return self.dicts.names()
        entries = as_maps(self.dicts).entries
        return entries if self.method == "items" else fields_of(entries)[self.method == "values"]

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.dicts.lengths()  # type: ignore[no-any-return]

    def flattened(self) -> Column:
        """Return the items of all rows, in order."""
        return self.as_lists().flattened()


def view(method: str, column: Any) -> Views:
    """Return ``row.keys()``, ``row.values()`` or ``row.items()``."""
    if method == "keys" and isinstance(column, Records):
        return Views(column, method)
    dicts = converted(column)
    return Views(dicts if isinstance(dicts, Dicts) else as_maps(dicts), method)


def _keys(column: Any) -> tuple[Distinct, Array]:
    """Return the distinct items of each row, and their runs in the order that a dict has them."""
    keys = Distinct.of(column, in_any_order=True)
    require_hashable(keys.lists.items)
    return keys, keys.appearance()


def _dicts(keys: Distinct, runs: Array, values: Column, kind: type) -> Maps:
    entries = Tuples((keys.lists.items.take(keys.firsts().take(runs)), values))
    return Maps(Lists.of_lengths(entries, keys.lengths), kind)


def tallied(column: Any, amounts: Any = None, kind: type = Counter) -> Maps:
    """Return what ``d[item] += amount`` leaves in a dict whose values start at 0, for each row.

    Without ``amounts``, each is 1, and so this is ``Counter(row)``.
    """
    keys, runs = _keys(column)
    if amounts is None or not len(runs):
        return _dicts(keys, runs, keys.counts.take(runs), kind)
    numbers = numbers_in(iterated(amounts)).take(keys.places)
    if numbers.dtype == np.float64:  # Unlike ``reduceat``, this adds in order.
        sums = np.bincount(np.arange(len(runs)).repeat(keys.counts), numbers)
    else:
        require(magnitude(numbers) * int(keys.counts.max()) < INT_LIMIT, "an int beyond 64 bits")
        sums = np.add.reduceat(numbers, keys.starts, dtype=np.int64)
    return _dicts(keys, runs, sums.take(runs), kind)


def grouped(column: Any, items: Any, kind: type = dict) -> Maps:
    """Return what ``d[key].append(item)`` leaves in a dict of lists, for each row."""
    keys, runs = _keys(column)
    lists = Lists(iterated(items).items.take(keys.places), keys.starts, keys.starts + keys.counts)
    return _dicts(keys, runs, lists.take(runs), kind)


def _shared_names(lists: Lists) -> tuple[str, ...]:
    """Return the keys that every row has, if they are the same few distinct strings."""
    keys = fixed(lists)
    if not isinstance(keys, Tuples) or not all(isinstance(one, Text) for one in keys.fields):
        return ()
    (names,) = keys.take(np.zeros(1, np.intp)).tolist()
    are_same = (equals(field, name).all() for field, name in zip(keys.fields, names))
    return tuple(names) if len(set(names)) == len(names) and all(are_same) else ()


def assigned(column: Any, values: Any, kind: type = dict) -> Maps | Dicts:
    """Return what ``d[key] = value`` leaves in a dict, for each row."""
    if kind is dict and (names := _shared_names(column)):
        return Dicts(names, fixed(values).fields)
    keys, runs = _keys(column)
    lasts = keys.places.take(keys.starts + keys.counts - 1)
    return _dicts(keys, runs, iterated(values).items.take(lasts.take(runs)), kind)


def dict_of(column: Any) -> Column:
    """Return ``dict(row)``."""
    if type_of(column) is dict:
        return column  # type: ignore[no-any-return]
    if issubclass(type_of(column), dict):
        return Maps(as_maps(column).entries)
    fields = fields_of(iterated(column))
    require(len(fields) == 2, "items that are not pairs")
    return assigned(fields[0], fields[1])


def as_counters(column: Any) -> Maps:
    """Return ``Counter(row)``, for dicts."""
    return Maps(as_maps(converted(column)).entries, Counter)


def converted(column: Any) -> Any:
    """Return dicts with all their fields as columns."""
    return column.plain() if isinstance(column, Records) else column


def of_distinct(pairs: Any) -> Maps:
    """Return ``dict(row)``, for pairs whose keys are distinct."""
    require(isinstance(pairs, Lists) and isinstance(pairs.items, Tuples), "items that are no pairs")
    return Maps(pairs)


def counts_in(is_added: bool, column: Any) -> Lists:
    """Return the keys and amounts that ``update(row)``, or ``+= row``, adds to a ``Counter``."""
    require(type_of(column) is Counter or not is_added, "an operand that is no Counter")
    if not issubclass(type_of(column), dict):
        require_hashable((keys := iterated(column)).items)
        return Lists(Tuples((keys.items, np.ones(len(keys.items), int))), keys.starts, keys.ends)
    entries = iterated(as_maps(column).entries)
    amounts: Any = fields_of(entries)[1].items
    require(type_of(amounts) is int and (not is_added or (amounts > 0).all()), "unusual counts")
    return entries


def _places(column: Any, key: Any) -> tuple[Column, Array]:
    """Return the values of all rows, and the place among them of each row's ``key``, or -1."""
    require_hashable(key)
    keys, values = fields_of(as_maps(column).entries)
    found = position(keys, key)
    return values.items, np.where(found >= 0, found + values.starts, -1)


def has(column: Any, key: Any) -> Array:
    """Return ``key in row``. The key is a column, or one str."""
    if isinstance(column, Dicts) and isinstance(key, str):
        return np.full(len(column), key in column.names)
    if isinstance(column, Records) and isinstance(key, str):
        return column.has(key)
    return _places(column, key)[1] >= 0


def get(column: Any, key: Any, default: Any = ...) -> Column:
    """Return ``row[key]``, or ``row.get(key, default)``. ``default`` is a column."""
    if isinstance(column, Dicts) and isinstance(key, str):
        if key in column.names:
            return column.fields[column.names.index(key)]
        return looked_up(column, np.full(len(column), -1), default)
    if isinstance(column, Records) and isinstance(key, str):
        if default is ...:
            return column.field(key)
        are_there = column.has(key)
        found = column.take(np.flatnonzero(are_there)).present(key) if are_there.any() else default
        return looked_up(found, np.where(are_there, are_there.cumsum() - 1, -1), default)
    if default is ... and type_of(column) is Counter:
        default = repeated(0, len(column))
    return looked_up(*_places(column, key), default)


def get_or_constant(column: Any, key: Any, default: Any) -> Any:
    """Return ``row.get(key, default)``, where ``default`` is one value for all rows."""
    if isinstance(column, Records) and isinstance(key, str):
        return column.get(key, default)
    return get(column, key, repeated(default, len(column)))


def most_common(column: Any, n: Any = None) -> Any:
    """Return ``row.most_common(n)``."""
    entries = as_maps(column).entries
    ranked = in_order(entries, fields_of(entries)[1], reverse=True)
    return ranked if n is None else sliced(ranked, None, np.maximum(n, 0))
