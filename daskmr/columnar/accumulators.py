"""The built-in aggregates on columns of numbers, with an array slot for each key.

``ufunc.at`` applies its rows one after another, so floats are added in the order of the input.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from daskmr.agg import Primitive
from daskmr.columnar import require
from daskmr.columnar.buffer import Array
from daskmr.columnar.columns import Column, type_of
from daskmr.columnar.keys import grown
from daskmr.columnar.numbers import INT_LIMIT, magnitude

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
    def results(self, numbers: Array) -> Iterable[Any]:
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

    def results(self, numbers: Array) -> Any:
        return self._slots.take(numbers).tolist()


class _Counts(_Slots):
    def add(self, numbers: Array, values: Any, keys: int) -> None:
        super().add(numbers, 1, keys)


class _Sums(_Slots):
    #: No sum of ints can be further from zero than this.
    _reach = 0

    def check(self, values: Any) -> None:
        is_float = type(self._start) is float
        require(
            type_of(values) in ([float] if is_float else [int, bool]), "values of several types"
        )
        if not is_float:
            self._reach += magnitude(values) * len(values)
            require(self._reach < INT_LIMIT, "a sum that may pass 64 bits")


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

    def results(self, numbers: Array) -> Any:
        best = self._slots.take(numbers)
        if self._kind is float:
            best = np.where(best == 0, self._zeros.take(numbers), best)
        return best.tolist()


class _Tuples(Accumulator):
    def __init__(self, parts: Sequence[Accumulator]) -> None:
        self._parts = parts

    def check(self, values: Column) -> None:
        for part in self._parts:
            part.check(values)

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        for part in self._parts:
            part.add(numbers, values, keys)

    def results(self, numbers: Array) -> Iterable[Any]:
        return zip(*(part.results(numbers) for part in self._parts))


def accumulator_for(primitive: Primitive, kind: type | None, is_fold: bool) -> Accumulator | None:
    """Return what works out ``primitive`` exactly for values of ``kind``, if anything can.

    A fold has an answer for NaNs. A combiner that calls ``min`` or ``max`` itself does not.
    """
    if primitive == "sum" and is_fold and kind is float:
        # On rows too, a fold that is only a sum is added in place.
        return _Sums(np.add, 0.0)
    return _part(primitive, kind, is_fold)


def _part(primitive: Primitive, kind: type | None, allow_nan: bool) -> Accumulator | None:
    if isinstance(primitive, tuple):
        parts = [part for each in primitive if (part := _part(each, kind, allow_nan))]
        return _Tuples(parts) if len(parts) == len(primitive) else None
    if primitive == "count":
        return _Counts(np.add, 0)
    if primitive == "sum" and kind is float:
        return _Sums(np.add, 0.0) if _SUM_IS_PLAIN else None
    if primitive == "sum":
        return _Sums(np.add, 0) if kind in (int, bool) else None
    return _Extremes(kind, primitive == "max", allow_nan) if kind in (int, float) else None
