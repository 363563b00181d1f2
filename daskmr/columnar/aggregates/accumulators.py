"""The built-in aggregates on columns of numbers, with an array slot for each key.

``ufunc.at`` applies its rows one after another, so floats are added in the order of the input.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmr.agg import Primitive
from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Mixed, Nones, Tuples, is_none, merged, type_of, variants
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.comparing.keys import grown
from daskmr.columnar.comparing.ranking import as_numbers
from daskmr.columnar.kernels.numbers import FLOAT_LIMIT, INT_LIMIT, floats_or_ints, magnitude

if TYPE_CHECKING:
    from daskmr.agg.fields import OfSelected

# From 3.12, the built-in ``sum`` makes up for rounding, which adding in place does not.
_SUM_IS_PLAIN = sys.version_info < (3, 12)


class Accumulator(ABC):
    """Gives, for each key, what an aggregate's ``summarise`` gives."""

    def check(self, values: Column) -> None:  # noqa: B027
        """Raise ``Unsupported`` unless ``add`` would be exact."""

    @abstractmethod
    def add(self, numbers: Array, values: Any, keys: int) -> None:
        """Add each value under its key's number. There are ``keys`` numbers in all."""

    @abstractmethod
    def results(self, numbers: Array) -> Column:
        """Return the accumulators of these keys."""


class _Slots(Accumulator):
    """Merges values into their keys' slots with ``ufunc``. Each slot begins as ``start``."""

    def __init__(self, ufunc: np.ufunc, start: float) -> None:
        self._ufunc = ufunc
        self._start = start
        self._slots: Array = np.zeros(0, np.float64 if type(start) is float else np.int64)

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        self._slots = grown(self._slots, keys, self._start)
        with np.errstate(all="ignore"):
            self._ufunc.at(self._slots, numbers, np.asarray(values, self._slots.dtype))

    def results(self, numbers: Array) -> Column:
        return self._slots.take(numbers)


class _Counts(_Slots):
    def add(self, numbers: Array, values: Any, keys: int) -> None:
        super().add(numbers, 1, keys)


class _Sums(_Slots):
    """Once a float comes, all slots hold floats. Small ints add up in those as they would apart."""

    def __init__(self, allow_floats: bool) -> None:
        super().__init__(np.add, 0)
        self._allow_floats = allow_floats
        #: No sum of ints can be further from zero than this.
        self._reach = 0
        #: Which keys have had a float, and so have a float as their sum.
        self._are_floats = np.zeros(0, bool)

    def check(self, values: Any) -> None:
        shapes: Any = values.columns if isinstance(values, Mixed) else [values]
        require(all(isinstance(one, np.ndarray) for one in shapes), "values that are not numbers")
        ints = [shape for shape in shapes if shape.dtype != np.float64]
        has_floats = self._slots.dtype == np.float64 or len(ints) < len(shapes)
        require(self._allow_floats or not has_floats, "floats that Python adds in another way")
        self._reach += sum(magnitude(shape) * len(shape) for shape in ints)
        is_plain = len(shapes) == 1 and not has_floats
        require(self._reach < (INT_LIMIT if is_plain else FLOAT_LIMIT), "a very large sum")

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        self._are_floats = grown(self._are_floats, keys)
        for rows, shape in variants(values) if isinstance(values, Mixed) else [(..., values)]:
            if type_of(shape) is float:
                self._slots = self._slots.astype(np.float64, copy=False)
                if keys > len(numbers) or not self._are_floats[:keys].all():
                    self._are_floats[numbers[rows]] = True
        super().add(numbers, as_numbers(values), keys)

    def results(self, numbers: Array) -> Column:
        sums, are_floats = self._slots.take(numbers), self._are_floats.take(numbers)
        return floats_or_ints(sums, are_floats) if sums.dtype == np.float64 else sums


class _Extremes(_Slots):
    def __init__(self, kind: type, greatest: bool, allow_nan: bool) -> None:
        low, high = (-np.inf, np.inf) if kind is float else (-INT_LIMIT, INT_LIMIT - 1)
        super().__init__(np.maximum if greatest else np.minimum, low if greatest else high)
        self._kind = kind
        self._allow_nan = allow_nan
        #: Each key's first zero, or 1 if it has none. 0.0 and -0.0 tie, and Python keeps the first.
        self._zeros = np.zeros(0)

    def check(self, values: Any) -> None:
        require(type_of(values) is self._kind, "values of several types")
        require(self._allow_nan or not np.isnan(values).any(), "a NaN")

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        super().add(numbers, values, keys)
        if self._kind is float:
            self._zeros = grown(self._zeros, keys, 1)
            rows = np.flatnonzero(values == 0)
            rows = rows[self._zeros.take(numbers.take(rows)) == 1]
            owners, firsts = np.unique(numbers.take(rows), return_index=True)
            self._zeros[owners] = values.take(rows.take(firsts))

    def results(self, numbers: Array) -> Column:
        best = self._slots.take(numbers)
        if self._kind is float:
            best = np.where(best == 0, self._zeros.take(numbers), best)
        return best


class _Tuples(Accumulator):
    def __init__(self, parts: Sequence[Accumulator]) -> None:
        self._parts = parts

    def check(self, values: Column) -> None:
        for part in self._parts:
            part.check(values)

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        for part in self._parts:
            part.add(numbers, values, keys)

    def results(self, numbers: Array) -> Column:
        return Tuples(tuple(part.results(numbers) for part in self._parts))


class _OfSelected(Accumulator):
    """Hands one item of each value to another accumulator, unless that item is None."""

    def __init__(self, primitive: OfSelected) -> None:
        self._primitive = primitive
        #: It is made when the first item shows its type.
        self._inner: Any = None
        self._have_items = np.zeros(0, bool)

    def _items(self, values: Any) -> tuple[Any, Column]:
        """Return which rows have an item, and those items."""
        if (index := self._primitive.index) is not None:
            require(isinstance(values, Tuples), "values of several shapes")
            values = values.fields[index]
        if isinstance(values, np.ndarray):
            return ..., values
        rows = np.flatnonzero(~is_none(values))
        return rows, values.take(rows)

    def check(self, values: Column) -> None:
        if len(items := self._items(values)[1]):
            self._inner = self._inner or _part(self._primitive.inner, type_of(items), True)
            self._inner.check(items)

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        self._have_items = grown(self._have_items, keys)
        rows, items = self._items(values)
        if len(items):
            self._have_items[numbers := numbers[rows]] = True
            self._inner.add(numbers, items, keys)

    def results(self, numbers: Array) -> Column:
        have_items = self._have_items.take(numbers)
        some, others = np.flatnonzero(have_items), np.flatnonzero(~have_items)
        if not len(some):
            return Nones(len(numbers))
        found = Tuples((self._inner.results(numbers.take(some)),))
        return merged([(some, found), (others, Nones(len(others)))])


def accumulator_for(primitive: Primitive, kind: type, is_fold: bool) -> Accumulator:
    """Return what works out ``primitive`` exactly for values of ``kind``, or raise ``Unsupported``.

    A fold has an answer for NaNs. A combiner that calls ``min`` or ``max`` itself does not.
    """
    if primitive == "sum" and is_fold:
        # On rows too, a fold that is only a sum is added in place.
        return _Sums(allow_floats=True)
    return _part(primitive, kind, is_fold)


def _part(primitive: Primitive, kind: type, allow_nan: bool) -> Accumulator:
    if isinstance(primitive, tuple):
        return _Tuples([_part(each, kind, allow_nan) for each in primitive])
    if not isinstance(primitive, str):
        return _OfSelected(primitive)
    if primitive == "count":
        return _Counts(np.add, 0)
    if primitive == "sum":
        return _Sums(allow_floats=_SUM_IS_PLAIN)
    if kind in (int, float):
        return _Extremes(kind, primitive == "max", allow_nan)
    raise Unsupported("values that have no running total")
