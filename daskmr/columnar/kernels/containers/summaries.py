"""What ``sum``, ``min``, ``sorted`` and their kin make of each row's items."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, most_items, require, require_at_most, require_rows
from daskmr.columnar.columns import Column, Lists, Moments, Tuples, merged, truth, type_of
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.columnar.comparing.ranking import extreme_rows, leading_numbers, sort_order, sorted_ints
from daskmr.columnar.kernels.containers.sequences import (
    MAX_ITEMS,
    filtered,
    iterated,
    ranges,
    sliced,
    totals,
)
from daskmr.columnar.kernels.numbers import INT_LIMIT, magnitude

#: From 3.12, ``sum`` keeps the rounding errors of floats, and adds them at the end.
_IS_COMPENSATED = sys.version_info >= (3, 12)
#: Python itself adds the floats of a longer row more quickly.
_SHORT_ROW = 12
#: Rows of this length are worth a few NumPy calls each.
_LONG_ROW = 300


def in_any_order(column: Any) -> Lists:
    """Like ``iterated``, for a caller to whom the order of a set's members is nothing."""
    return iterated(getattr(column, "members", column))


def numbers_in(lists: Lists) -> Array:
    """Return the items, which must be numbers of one type."""
    if not len(lists.items):
        return np.zeros(0, np.int64)
    if not isinstance(lists.items, np.ndarray):
        raise Unsupported("items that are not numbers of one type")
    return lists.items


def either(
    is_first: Array, first: Callable[[Array], Any], second: Callable[[Array], Any]
) -> Column:
    """Return a column of the answers that two functions give for the rows of each."""
    parts = (np.flatnonzero(is_first), first), (np.flatnonzero(~is_first), second)
    answers = [(rows, make(rows)) for rows, make in parts if len(rows)]
    return merged(answers) if answers[1:] else answers[0][1]


def summed(column: Any) -> Column:
    """Return ``sum(row)``."""
    is_short = isinstance(column, Tuples) and not _IS_COMPENSATED
    if is_short and all(getattr(field, "dtype", None) == np.float64 for field in column.fields):
        return sum(column.fields, np.zeros(len(column)))
    lists = in_any_order(column)
    items, lengths = numbers_in(lists), lists.lengths()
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
    return either(lengths > 0, sums.take, np.zeros_like)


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
    view, bounds = np.ascontiguousarray(items).data, (lists.starts[rows], lists.ends[rows])
    sums[rows] = [sum(view[start:end]) for start, end in zip(*map(np.ndarray.tolist, bounds))]
    return sums


def true_items(column: Any, every: bool) -> Array:
    """Return ``any(row)``, or ``all(row)``."""
    lists = in_any_order(column)
    found = totals(truth(lists.items), lists)
    return found == lists.lengths() if every else found > 0


def _with_ranks(column: Any, key: Any) -> tuple[Lists, Column]:
    """Return each row's items, and what they are compared by. ``key`` has a list for each row."""
    if key is not None:
        lists, ranks = iterated(column), iterated(key)
        require_rows(ranks.lengths() == lists.lengths(), "an item that has no rank")
        return lists, ranks.items
    lists = in_any_order(column)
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

    return either(is_filled, found, lambda rows: default.take(rows))


def in_order(column: Any, key: Any = None, reverse: bool = False) -> Any:
    """Return ``sorted(row)``."""
    if key is None and _are_few_numbers(column):
        return Tuples(_sorted_fields(column.fields)[:: -1 if reverse else 1], list)
    if key is None and hasattr(column, "members") and not reverse:
        return column.members
    if key is None and isinstance(column, Text) and not reverse:
        return _sorted_characters(column)
    lists, ranks = _with_ranks(column, key)
    items: Any
    if key is None and type_of(ranks) is int:
        flip = -bool(reverse)  # Inverting the bits reverses the order.
        items = sorted_ints(numbers_in(lists) ^ flip, lists.lengths()) ^ flip
    else:
        items = lists.items.take(sort_order(ranks, bool(reverse), lists.lengths()))
    return Lists(items, lists.starts, lists.ends)


def _are_few_numbers(column: Any) -> bool:
    """Tell whether each row has a few numbers of one type, any two of which are alike if equal."""
    if not isinstance(column, Tuples) or len(column.fields) > _SHORT_ROW:
        return False
    return set(map(type_of, column.fields)) in ({int}, {float}) and _has_strict_order(column)


def _sorted_fields(fields: tuple[Any, ...]) -> tuple[Any, ...]:
    """Do an insertion sort in all the rows at once."""
    done: list[Array] = []
    for field in fields:
        for place, other in enumerate(done):
            done[place], field = np.minimum(other, field), np.maximum(other, field)
        done.append(field)
    return tuple(done)


def _sorted_characters(text: Text) -> Lists:
    """Sort the code points of each distinct string."""
    text.require_copyable()
    codes, rows = KeyNumbers().encoded(text)
    strings = text.take(rows)
    lengths = strings.lengths()
    require_at_most(lengths.sum(), most_items(MAX_ITEMS), "too many characters")
    points = np.frombuffer("".join(strings.tolist()).encode("utf-32-le"), "<i4")
    whole = sorted_ints(points, lengths).astype("<i4").tobytes().decode("utf-32-le")
    return Lists.of_lengths(ranges(Text.of([whole])).items, lengths).take(codes)


def first_few(largest: bool, n: Any, column: Any, key: Any = None) -> Lists:
    """Return ``heapq.nsmallest(n, row)`` or ``heapq.nlargest(n, row)``."""
    n = np.maximum(n, np.zeros(len(column), int))
    if not hasattr(column, "members"):
        column, key = _contenders(largest, n, column, key)
    return sliced(in_order(column, key, largest), None, n)  # type: ignore[no-any-return]


def kept_in_heap(n: Array, column: Any) -> Lists:
    """Return the ``n`` largest items of each row, if any two that are equal are alike."""
    lists = iterated(column)
    require(
        not len(lists.items) or _has_strict_order(lists.items), "items that may tie or not compare"
    )
    return first_few(True, n, lists)


def _has_strict_order(column: Column) -> bool:
    if isinstance(column, Tuples):
        return all(map(_has_strict_order, column.fields))
    if isinstance(column, np.ndarray) and column.dtype == np.float64:
        return not (np.isnan(column) | (np.signbit(column) & (column == 0))).any()
    if isinstance(column, Moments):
        return column.offsets is None
    return isinstance(column, np.ndarray) or type_of(column) is str


def _contenders(largest: bool, n: Array, column: Any, key: Any) -> tuple[Any, Any]:
    """Drop the items of long rows whose ranks start with a number that ``n`` others beat."""
    if column.lengths().mean() < _LONG_ROW:
        return column, key
    lists, ranks = _with_ranks(column, key)
    if (leading := leading_numbers(ranks)) is None:
        return lists, key
    are_kept = np.ones(len(leading), bool)
    for start, end, count in zip(lists.starts.tolist(), lists.ends.tolist(), n.tolist()):
        if 0 < count < end - start:
            own, place = leading[start:end], -count if largest else count - 1
            last = np.partition(own, place)[place]
            are_kept[start:end] = own >= last if largest else own <= last
    ranked = None if key is None else filtered(Lists(ranks, lists.starts, lists.ends), are_kept)
    return filtered(lists, are_kept), ranked
