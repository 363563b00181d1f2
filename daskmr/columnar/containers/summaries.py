"""What ``sum``, ``min``, ``sorted`` and their kin make of each row's items."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require, require_rows
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.columns import Column, Lists, merged, truth, type_of
from daskmr.columnar.containers.sequences import MAX_ITEMS, iterated, sliced, totals
from daskmr.columnar.keys import KeyNumbers
from daskmr.columnar.numbers import FLOAT_LIMIT, INT_LIMIT, arithmetic, magnitude
from daskmr.columnar.ranking import extreme_rows, sort_order, sorted_ints
from daskmr.columnar.text import Text

#: From 3.12, ``sum`` keeps the rounding errors of floats, and adds them at the end.
_IS_COMPENSATED = sys.version_info >= (3, 12)
#: Python itself adds the floats of a longer row more quickly.
_SHORT_ROW = 12


def _in_any_order(column: Any) -> Lists:
    """Like ``iterated``, for a caller to whom the order of a set's members is nothing."""
    return iterated(getattr(column, "members", column))


def _numbers(lists: Lists) -> Array:
    if not len(lists.items):
        return np.zeros(0, np.int64)
    if not isinstance(lists.items, np.ndarray):
        raise Unsupported("items that are not numbers of one type")
    return lists.items


def _either(is_first: Array, first: Callable[[Array], Any], second: Callable[[Array], Any]) -> Any:
    """Return a column of the answers that two functions give for the rows of each."""
    parts = (np.flatnonzero(is_first), first), (np.flatnonzero(~is_first), second)
    answers = [(rows, make(rows)) for rows, make in parts if len(rows)]
    return merged(answers) if answers[1:] else answers[0][1]


def summed(column: Any) -> Column:
    """Return ``sum(row)``."""
    lists = _in_any_order(column)
    items, lengths = _numbers(lists), lists.lengths()
    if items.dtype != np.float64:
        if magnitude(items) * int(lengths.max()) >= INT_LIMIT:
            sizes = np.bincount(lists.owners(), np.abs(items.astype(np.float64)), len(lists))
            require_rows(sizes < INT_LIMIT / 2, "an int beyond 64 bits")
        return totals(items, lists)
    require(not hasattr(column, "members"), "a sum in the order of a set")
    if _IS_COMPENSATED:
        sums = _compensated(items, lists)
    else:  # Unlike ``np.sum``, this adds in order.
        sums = np.bincount(lists.owners(), items, len(lists))
    return _either(lengths > 0, sums.take, np.zeros_like)  # type: ignore[no-any-return]


def _each_row(items: Array, lists: Lists) -> Iterator[Any]:
    """Give each row's numbers as something that Python can loop over."""
    view = np.ascontiguousarray(items).data
    return map(view.__getitem__, map(slice, lists.starts.tolist(), lists.ends.tolist()))


def _compensated(items: Array, lists: Lists) -> Array:
    """Add floats by Neumaier's method, the first item of every short row at once, and so on."""
    lengths = lists.lengths()
    sums, errors = np.zeros(len(lists)), np.zeros(len(lists))
    rows = np.flatnonzero(lengths <= _SHORT_ROW)
    with np.errstate(all="ignore"):
        for index in range(min(_SHORT_ROW, lengths.max())):
            rows = rows.compress(lengths.take(rows) > index)
            old, added = sums.take(rows), items.take(lists.starts.take(rows) + index)
            sums[rows] = new = old + added
            errors[rows] += np.where(
                np.abs(old) >= np.abs(added), (old - new) + added, (added - new) + old
            )
        sums = np.where(np.isfinite(errors), sums + errors, sums)
    rows = np.flatnonzero(lengths > _SHORT_ROW)
    sums[rows] = list(map(sum, _each_row(items, lists.take(rows))))
    return sums


def mean(column: Any) -> Column:
    """Return ``statistics.mean(row)``, which divides the exact sum and rounds once."""
    lists = _in_any_order(column)
    items, lengths = _numbers(lists), lists.lengths()
    require_rows(lengths > 0, "the mean of nothing")
    require(items.dtype != np.bool_, "the mean of bools")
    if items.dtype == np.float64:
        require((np.abs(items) < 1e290).all(), "a float that is too large to add")
        return np.array([float(_exact_sum(row) / len(row)) for row in _each_row(items, lists)])
    require(magnitude(items) * int(lengths.max()) <= FLOAT_LIMIT, "an int too large for a float")
    sums = totals(items, lists)
    return _either(sums % lengths == 0, (sums // lengths).take, (sums / lengths).take)  # type: ignore[no-any-return]


def _exact_sum(floats: Any) -> Fraction:
    """Take the rounded sum away from the floats until nothing is left."""
    rest, total = floats.tolist(), Fraction()
    while part := math.fsum(rest):
        total += Fraction(part)
        rest.append(-part)
    return total


def median(column: Any) -> Column:
    """Return ``statistics.median(row)``."""
    lists = in_order(column)
    items, lengths = _numbers(lists), lists.lengths()
    require_rows(lengths > 0, "the median of nothing")
    low, high = (items.take(lists.starts + (lengths - back) // 2) for back in (1, 0))
    halves = arithmetic(np.add, low, high)
    require(halves.dtype == np.float64 or magnitude(halves) <= FLOAT_LIMIT, "a large int")
    return _either(lengths % 2 == 1, high.take, (halves / 2).take)  # type: ignore[no-any-return]


def true_items(column: Any, every: bool) -> Array:
    """Return ``any(row)``, or ``all(row)``."""
    lists = _in_any_order(column)
    found = totals(truth(lists.items), lists)
    return found == lists.lengths() if every else found > 0


def _with_ranks(column: Any, key: Any) -> tuple[Lists, Column]:
    """Return each row's items, and what they are compared by. ``key`` has a list for each row."""
    if key is not None:
        lists, ranks = iterated(column), iterated(key)
        require_rows(ranks.lengths() == lists.lengths(), "an item that has no rank")
        return lists, ranks.items
    lists = _in_any_order(column)
    return lists, lists.items


def extreme(largest: bool, column: Any, key: Any = None, default: Any = ...) -> Column:
    """Return ``min(row)`` or ``max(row)``. ``default`` is a column."""
    lists, ranks = _with_ranks(column, key)
    lengths = lists.lengths()
    is_filled = lengths > 0
    if default is ...:
        require_rows(is_filled, "the extreme of nothing")

    def found(rows: Array) -> Column:
        if key is None and isinstance(ranks, np.ndarray):
            best = (np.maximum if largest else np.minimum).reduceat(ranks, lists.starts.take(rows))
            # Only zeros can be equal and yet differ, and only NaN has no order.
            if ranks.dtype != np.float64 or (np.abs(best) > 0).all():
                return best
        return lists.items.take(extreme_rows(ranks, lengths.take(rows), largest))

    return _either(is_filled, found, lambda rows: default.take(rows))  # type: ignore[no-any-return]


def in_order(column: Any, key: Any = None, reverse: bool = False) -> Lists:
    """Return ``sorted(row)``."""
    if key is None and hasattr(column, "members") and not reverse:
        return column.members  # type: ignore[no-any-return]
    if key is None and isinstance(column, Text) and not reverse:
        return _sorted_characters(column)
    lists, ranks = _with_ranks(column, key)
    items: Any
    if key is None and type_of(ranks) is int:
        flip = -bool(reverse)  # Inverting the bits reverses the order.
        items = sorted_ints(_numbers(lists) ^ flip, lists.lengths()) ^ flip
    else:
        items = lists.items.take(sort_order(ranks, bool(reverse), lists.lengths()))
    return Lists(items, lists.starts, lists.ends)


def _sorted_characters(text: Text) -> Lists:
    """Sort the code points of each distinct string."""
    text.require_copyable()
    codes = (numbers := KeyNumbers()).number(text)
    rows = np.empty(numbers.count, np.intp)
    rows[codes] = np.arange(len(text))
    strings = text.take(rows)
    require((lengths := strings.lengths()).sum() <= MAX_ITEMS, "too many characters")
    points = np.frombuffer("".join(strings.tolist()).encode("utf-32-le"), "<i4")
    buffer = Buffer(
        sorted_ints(points, lengths).astype("<i4").tobytes().decode("utf-32-le").encode()
    )
    items = Text(buffer, buffer.char_starts[:-1], buffer.char_starts[1:])
    return Lists.of_lengths(items, lengths).take(codes)


def first_few(largest: bool, n: Any, column: Any, key: Any = None) -> Lists:
    """Return ``heapq.nsmallest(n, row)`` or ``heapq.nlargest(n, row)``."""
    return sliced(in_order(column, key, largest), None, np.maximum(n, np.zeros(len(column), int)))  # type: ignore[no-any-return]
