"""The border between Python's values and columns."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import reduce
from itertools import chain, compress, count
from operator import iadd
from types import NoneType
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, most_bytes, most_items, require, require_at_most
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.instances import SETS, Instances, contents_of
from daskmr.columnar.columns.moments import Moments
from daskmr.columnar.columns.shapes import (
    Coded,
    Column,
    Composite,
    Dicts,
    Lists,
    Maps,
    Nones,
    Objects,
    Tuples,
    type_of,
)
from daskmr.columnar.columns.stacking import MAX_SHAPES, as_lists, merged
from daskmr.columnar.columns.text import Text

_FORMATS = {int: "q", float: "d", bool: "?"}
_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}
_MAX_DEPTH = 6
#: Longer tuples, and larger dicts, do not get a column for each field.
_MAX_FIELDS = 32
#: Python's values may share one large string or tuple, which a column would copy for each.
_MAX_ITEMS, _MAX_CHARACTERS = 2**23, 2**26
_STRIDE = 17


def from_values(
    values: Sequence[Any], *, fresh: bool = False, instances: bool = False, any_class: bool = False
) -> Column:
    """Return a column whose ``tolist()`` equals ``values``, in types too, or raise ``Unsupported``.

    A column does not keep the identity of objects. So it refuses NaN, which equals only itself, and
    a list or a dict that is twice in one value. ``fresh`` values, as from a parser, share nothing.
    Named tuples, dataclasses and decimals are taken only if ``instances`` are allowed. With
    ``any_class``, so are sets, and all other objects that are no more than their attributes.
    """
    return _Converter(fresh, instances, any_class).column(values, 0, False)


def from_alike(values: Sequence[Any]) -> Column:
    """Do ``from_values`` for one or more values that are known to be of one type."""
    return _Converter(False, False).of_one_type(values, 0, False)


def numbers_of(values: Sequence[Any], kind: type) -> Array:
    """Return an array of ``values``, which are all of ``kind``: int, float or bool."""
    try:  # This is twice as quick as NumPy's own conversions.
        data = struct.Struct(f"{len(values)}{_FORMATS[kind]}").pack(*values)
    except struct.error:
        raise Unsupported("an int beyond 64 bits") from None
    return np.frombuffer(data, _DTYPES[kind])


def lengths_of(values: Sequence[Any]) -> Array:
    """Return ``len`` of each value."""
    try:
        return np.frombuffer(bytearray(map(len, values)), np.uint8).astype(np.int64)
    except ValueError:
        return np.fromiter(map(len, values), np.int64, len(values))


class _Converter:
    """Converts values level by level: all their first fields at once, all their items, and so on.

    ``in_list`` says that several of the objects at a level may belong to one value.
    """

    def __init__(self, fresh: bool, instances: bool, any_class: bool = False) -> None:
        self._fresh, self._instances, self._any_class = fresh, instances, any_class
        self._unchecked: list[Sequence[Any]] = []
        self._seen: set[int] = set()

    def column(self, values: Sequence[Any], depth: int, in_list: bool) -> Column:
        if not values:
            return Nones(0)
        types = list(map(type, values))
        if types.count(types[0]) < len(types):
            return self._by_shape(values, types, depth, in_list)
        return self.of_one_type(values, depth, in_list)

    def of_one_type(self, values: Sequence[Any], depth: int, in_list: bool) -> Column:
        kind = type(values[0])
        if kind is str:
            # Only a string that occurs many times could be too much, and a sample shows that.
            sampled = sum(map(len, values[len(values) % _STRIDE :: _STRIDE]))
            require_at_most(_STRIDE * sampled, most_bytes(_MAX_CHARACTERS), "too much text to copy")
            return Text.of(values)
        if kind in _FORMATS:
            return self._numbers(values, kind)
        if kind is NoneType:
            return Nones(len(values))
        if kind is date:
            codes = dict(zip(dict.fromkeys(values), count()))
            return Coded(self._numbers(list(map(codes.__getitem__, values)), int), list(codes))
        if kind in (datetime, timedelta):
            return Moments.of(values)
        require(depth < _MAX_DEPTH, "a value that is nested too deeply")
        if kind not in (tuple, list, dict, Counter):
            require(self._instances, f"a value of type {kind.__name__}")
            if kind in SETS:
                items = lengths_of(values).sum()
                require_at_most(items, most_items(_MAX_ITEMS), "too many items to copy")
            if kind is set:
                self._require_unshared(values, in_list)
            parts = contents_of(values, kind, self._any_class)
            return Instances(self.column(parts, depth + 1, in_list), kind)
        lengths = lengths_of(values)
        require_at_most(lengths.sum(), most_items(_MAX_ITEMS), "too many items to copy")
        convert = self._sequences if kind in (tuple, list) else self._dicts
        return convert(values, lengths, depth, in_list)

    def _by_shape(
        self, values: Sequence[Any], shapes: list[Any], depth: int, in_list: bool
    ) -> Column:
        numbers = dict(zip(dict.fromkeys(shapes), count()))
        require(len(numbers) <= MAX_SHAPES, "values of too many types")
        tags = np.frombuffer(bytes(map(numbers.__getitem__, shapes)), np.uint8)
        parts = []
        for tag in numbers.values():
            chosen = tags == tag
            column = self.column(list(compress(values, chosen.tobytes())), depth, in_list)
            parts.append((np.flatnonzero(chosen), column))
        return merged(parts)

    def _numbers(self, values: Sequence[Any], kind: type) -> Array:
        array = numbers_of(values, kind)
        require(kind is not float or self._fresh or not np.isnan(array).any(), "a NaN")
        return array

    def _sequences(
        self, values: Sequence[Any], lengths: Array, depth: int, in_list: bool
    ) -> Column:
        kind, width = type(values[0]), len(values[0])
        items: list[Any] = reduce(iadd, values, [])
        is_fixed = 0 < width <= _MAX_FIELDS and (lengths == width).all()
        if not is_fixed and _are_records(items, lengths):
            return self._by_shape(values, lengths.tolist(), depth, in_list)
        if kind is list:
            self._require_unshared(values, in_list)
        if is_fixed:
            fields = (self.column(items[n::width], depth + 1, in_list) for n in range(width))
            return Tuples(tuple(fields), kind)
        return Lists.of_lengths(self.column(items, depth + 1, True), lengths, kind)

    def _dicts(self, values: Sequence[Any], lengths: Array, depth: int, in_list: bool) -> Column:
        kind, names = type(values[0]), list(values[0])
        keys = list(chain.from_iterable(values))
        has_names = kind is dict and list(map(type, keys)).count(str) == len(keys)
        is_fixed = (
            has_names
            and 0 < len(names) <= _MAX_FIELDS
            and (lengths == len(names)).all()
            and keys == names * len(values)
        )
        if has_names and not is_fixed and 0 < lengths.max() <= _MAX_FIELDS:
            shapes = list(map(tuple, values))
            if len(set(shapes)) <= MAX_SHAPES:
                return self._by_shape(values, shapes, depth, in_list)
        self._require_unshared(values, in_list)
        items = list(chain.from_iterable(map(dict.values, values)))
        if is_fixed:
            fields = (items[n :: len(names)] for n in range(len(names)))
            return Dicts(
                tuple(names), tuple(self.column(one, depth + 1, in_list) for one in fields)
            )
        require(kind is dict or not any(map(vars, values)), "a Counter with attributes")
        entries = Tuples((self.column(keys, depth + 1, True), self.column(items, depth + 1, True)))
        return Maps(Lists.of_lengths(entries, lengths), kind)

    def _require_unshared(self, values: Sequence[Any], in_list: bool) -> None:
        """Refuse changeable objects that were met before. The first level alone needs no check."""
        if self._fresh:
            return
        self._unchecked.append(values)
        if in_list or self._seen or len(self._unchecked) > 1:
            for some in self._unchecked:
                ids = set(map(id, some))
                is_repeated = in_list and some is values and len(ids) < len(values)
                require(not is_repeated and self._seen.isdisjoint(ids), "an object that is shared")
                self._seen |= ids
            self._unchecked.clear()


def _are_records(items: list[Any], lengths: Array) -> bool:
    """Guess whether these are tuples of a few shapes, and not lists of like items."""
    if not lengths.min() or lengths.max() > _MAX_FIELDS:
        return False
    return len(set(map(type, items[:256]))) > 1 and len(np.bincount(lengths).nonzero()[0]) <= 4


def repeated(value: Any, rows: int) -> Column:
    """Return ``value`` in each of ``rows`` rows."""
    single = from_values([value], fresh=type(value) is float)
    if isinstance(single, np.ndarray):
        return single.repeat(rows)
    return single.take(np.zeros(rows, np.intp))


def for_stream(column: Any) -> Column:
    """Return what compiled code made as a column that a stream may carry, or ``Unsupported``."""
    if isinstance(column, np.ndarray | Text):
        return column
    if isinstance(column, Coded):
        used: Any = column.rebuilt(lambda codes: codes)
        if used.kind is date:
            return used  # type: ignore[no-any-return]
        return for_stream(from_values(used.objects, instances=True).take(used.codes))
    if isinstance(column, Lists):  # Rows that share their items are about to get copies of them.
        most = max(len(column.items), most_items(_MAX_ITEMS // 2))
        require_at_most(column.lengths().sum(), most, "too many items to copy")
    if isinstance(column, Composite) and not isinstance(column, Objects):
        return column.rebuilt(for_stream)
    if hasattr(column, "plain"):
        return for_stream(column.plain())
    if hasattr(column, "flattened") and type_of(column) is list:
        return for_stream(as_lists(column))
    require(hasattr(column, "tolist"), "a pair that must be made in Python")
    return from_values(column.tolist(), instances=True)
