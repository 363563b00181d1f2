"""The functions of ``statistics``. As there, sums are exact, and the answer is rounded once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from daskmr.columnar import require, require_rows
from daskmr.columnar.columns import Column, as_lists, from_values
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.kernels.containers.summaries import either, in_any_order, in_order, numbers_in
from daskmr.columnar.kernels.numbers import FLOAT_LIMIT, arithmetic, magnitude

#: Floats whose exponents are beyond this could need huge ints, or overflow when they are squared.
_MAX_EXPONENT = 200
#: Python is quicker for floats whose sizes differ so much that their sums take more passes.
_MAX_PASSES = 4


def median(column: Any) -> Column:
    """Return ``statistics.median(row)``."""
    lists = as_lists(in_order(column))
    items, lengths = numbers_in(lists), lists.lengths()
    require_rows(lengths > 0, "the median of nothing")
    low, high = (items.take(lists.starts + (lengths - back) // 2) for back in (1, 0))
    sums = arithmetic(np.add, low, high)
    require(sums.dtype == np.float64 or magnitude(sums) <= FLOAT_LIMIT, "a large int")
    return either(lengths % 2 == 1, high.take, (sums / 2).take)


def fsum(column: Any) -> Array:
    """Return ``math.fsum(row)``.

    Adding a large power of two and taking it away again leaves an item's leading bits, which are so
    few that their sums are exact. That is done again to the bits that are left, until none are.
    """
    lists = in_any_order(column)
    rest, owners = numbers_in(lists).astype(np.float64), lists.owners()
    room = (int(lists.lengths().max()) + 1).bit_length()
    sums: list[Array] = [np.zeros(len(lists))]
    while largest := np.abs(rest).max(initial=0):
        is_usual = 2.0**-_MAX_EXPONENT < largest < 2.0**_MAX_EXPONENT
        require(is_usual and len(sums) <= _MAX_PASSES, "a float of an unusual size")
        power = math.ldexp(1, math.frexp(largest)[1] + room)
        leading = (rest + power) - power
        sums.append(np.bincount(owners, leading, len(lists)))
        rest -= leading
    if len(sums) <= 3:  # The sum of two floats is rounded only once.
        return sum(sums[1:], sums[0])
    return np.fromiter(map(math.fsum, zip(*map(np.ndarray.tolist, sums))), np.float64)


def fmean(column: Any) -> Array:
    """Return ``statistics.fmean(row)``."""
    lists = in_any_order(column)
    require_rows(lists.lengths() > 0, "the mean of nothing")
    return np.divide(fsum(lists), lists.lengths())


class _Exact:
    """Each row's numbers, as ints that stand for their ``scale``-th parts."""

    def __init__(self, column: Any, at_least: int) -> None:
        lists = in_any_order(column)
        items, lengths = numbers_in(lists), lists.lengths()
        require_rows(lengths >= at_least, "too few numbers")
        require(items.dtype != np.bool_, "statistics of bools")
        self._starts, self._are_floats = lists.starts, items.dtype == np.float64
        self.counts = lengths.astype(object)
        if self._are_floats:
            fractions, exponents = np.frexp(items)
            is_usual = np.isfinite(items).all() and np.abs(exponents).max() < _MAX_EXPONENT
            require(is_usual, "a float of an unusual size")
            least = min(int(exponents.min()), 0)
            digits = np.ldexp(fractions, 53).astype(np.int64).astype(object)
            self.ints, self.scale = digits << (exponents - least).astype(object), 2 ** (53 - least)
        else:
            fits = magnitude(items) ** 2 * int(lengths.max()) < 2**63
            self.ints, self.scale = items if fits else items.astype(object), 1

    def sums(self, ints: Array) -> Array:
        """Return Python's own int for each row."""
        return np.add.reduceat(ints, self._starts).astype(object)

    def quotients(self, numerators: Array, denominators: Array) -> Column:
        """Divide exactly. The statistics of ints are ints if they are whole."""
        if self._are_floats:
            return (numerators / denominators).astype(np.float64)
        return from_values([a / b if a % b else a // b for a, b in zip(numerators, denominators)])


def mean(column: Any) -> Column:
    """Return ``statistics.mean(row)``."""
    exact = _Exact(column, 1)
    return exact.quotients(exact.sums(exact.ints), exact.counts * exact.scale)


def spread(column: Any, is_sample: bool, as_root: bool) -> Column:
    """Return ``variance``, ``pvariance``, ``stdev`` or ``pstdev`` of each row."""
    exact = _Exact(column, 1 + is_sample)
    counts, sums = exact.counts, exact.sums(exact.ints)
    numerators = counts * exact.sums(exact.ints * exact.ints) - sums * sums
    denominators = counts * (counts - int(is_sample)) * exact.scale**2
    if as_root:
        return np.fromiter(map(_root, numerators, denominators), np.float64)
    return exact.quotients(numerators, denominators)


def _root(numerator: int, denominator: int) -> float:
    """Return the float that is nearest to the square root of a fraction.

    The root is found to more bits than a float has. If it is not exact its last bit is set, so that
    it cannot pass for a tie when it is rounded.
    """
    extra = max(0, 64 + (denominator.bit_length() - numerator.bit_length()) // 2)
    numerator <<= 2 * extra
    root = math.isqrt(numerator // denominator)
    return (root | (root * root * denominator != numerator)) / (1 << extra)
