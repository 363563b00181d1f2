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

    @abstractmethod
    def check(self, values: Column) -> None:
        """Raise ``Unsupported`` unless ``add`` would be exact."""

    @abstractmethod
    def add(self, numbers: Array, values: Any, keys: int) -> None:
        """Add each value under its key's number. There are ``keys`` numbers in all."""

    @abstractmethod
    def results(self, numbers: Array) -> Iterable[Any]:
        """Return the accumulators of these keys."""


class _Counts(Accumulator):
    def __init__(self) -> None:
        self._counts = np.zeros(0, np.int64)

    def check(self, values: Column) -> None:
        pass

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        self._counts = grown(self._counts, keys)
        np.add.at(self._counts, numbers, 1)

    def results(self, numbers: Array) -> Iterable[Any]:
        return self._counts.take(numbers).tolist()  # type: ignore[no-any-return]


class _Sums(Accumulator):
    def __init__(self, kind: type) -> None:
        self._kinds = (float,) if kind is float else (int, bool)
        self._sums: Array = np.zeros(0, np.float64 if kind is float else np.int64)
        #: No int sum can be further from zero than this.
        self._reach = 0

    def check(self, values: Any) -> None:
        require(type_of(values) in self._kinds, "values of several types")
        if float not in self._kinds:
            self._reach += magnitude(values) * len(values)
            require(self._reach < INT_LIMIT, "a sum that may pass 64 bits")

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        self._sums = grown(self._sums, keys)
        with np.errstate(all="ignore"):
            np.add.at(self._sums, numbers, values.astype(self._sums.dtype, copy=False))

    def results(self, numbers: Array) -> Iterable[Any]:
        return self._sums.take(numbers).tolist()  # type: ignore[no-any-return]


class _Extremes(Accumulator):
    def __init__(self, kind: type, greatest: bool, allow_nan: bool) -> None:
        self._kind = kind
        self._allow_nan = allow_nan
        self._pick = np.maximum if greatest else np.minimum
        worst = (-np.inf, np.inf) if kind is float else (-INT_LIMIT, INT_LIMIT - 1)
        self._worst = worst[not greatest]
        self._best: Array = np.zeros(0, np.float64 if kind is float else np.int64)
        #: Each key's first zero, or 1: 0.0 and -0.0 tie, and Python keeps the earlier.
        self._zeros = np.zeros(0)

    def check(self, values: Any) -> None:
        require(type_of(values) is self._kind, "values of several types")
        require(self._allow_nan or not np.isnan(values).any(), "a NaN")

    def add(self, numbers: Array, values: Any, keys: int) -> None:
        self._best = grown(self._best, keys, self._worst)
        with np.errstate(all="ignore"):
            self._pick.at(self._best, numbers, values)
        if self._kind is float:
            self._zeros = grown(self._zeros, keys, 1)
            rows = np.flatnonzero(values == 0)
            rows = rows[self._zeros.take(numbers.take(rows)) == 1]
            owners, firsts = np.unique(numbers.take(rows), return_index=True)
            self._zeros[owners] = values.take(rows.take(firsts))

    def results(self, numbers: Array) -> Iterable[Any]:
        best = self._best.take(numbers)
        if self._kind is float:
            best = np.where(best == 0, self._zeros.take(numbers), best)
        return best.tolist()  # type: ignore[no-any-return]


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
        return _Sums(kind)
    return _part(primitive, kind, is_fold)


def _part(primitive: Primitive, kind: type | None, allow_nan: bool) -> Accumulator | None:
    if isinstance(primitive, tuple):
        parts = [part for each in primitive if (part := _part(each, kind, allow_nan))]
        return _Tuples(parts) if len(parts) == len(primitive) else None
    if primitive == "count":
        return _Counts()
    if primitive == "sum":
        return _Sums(kind) if kind in (int, bool) or (kind is float and _SUM_IS_PLAIN) else None
    return _Extremes(kind, primitive == "max", allow_nan) if kind in (int, float) else None
