"""Which items are equal: within each row, between the rows of two columns, and in a constant."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import BadRows, Unsupported, only_if, require, require_rows
from daskmr.columnar.columns import (
    Coded,
    Column,
    Composite,
    Lists,
    Nones,
    Nullable,
    Objects,
    Tuples,
    equals,
    from_values,
    has_nan,
    interleaved,
    is_uniform,
    merged,
    type_of,
)
from daskmr.columnar.columns.arrays import ramps
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import REPEATS, CodedText, Text
from daskmr.columnar.comparing.hashing import repeats
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.columnar.comparing.ranking import Sorted
from daskmr.columnar.kernels.containers.sequences import (
    chained,
    iterated,
    ranges,
    require_room,
    totals,
)
from daskmr.columnar.kernels.containers.summaries import numbers_in
from daskmr.columnar.kernels.numbers import compare

#: Comparing with each of this few strings is quicker than hashing.
_FEW_STRINGS = 3


def compared(test: Callable[[Array, int], Array], left: Any, right: Any) -> Array:
    """Return ``test(left, right)`` for two tuples or two lists, by sorting each pair of them."""
    for side in left, right:
        if hasattr(side, "flattened"):
            require_room(side.lengths(), len(getattr(side, "items", ())))
    both = interleaved([left, right])
    order = Sorted(_with_order(both) if test is np.equal else both, within=np.full(len(left), 2))
    signs = (order.rows[::2] % 2 * 2 - 1) * order.is_first[1::2]
    return test(signs, 0)


def _with_order(column: Any) -> Any:
    """Return a column whose rows are equal where these are, and can be sorted despite ``None``."""
    if isinstance(column, Nones):
        return np.zeros(len(column), bool)
    if isinstance(column, Nullable):
        rows = np.where(column.valid, np.arange(len(column)), column.valid.argmax())
        return Tuples((column.valid, _with_order(column.column.take(rows))))
    return column.rebuilt(_with_order) if isinstance(column, Tuples) else column


def require_hashable(column: Any) -> None:
    """Refuse a column unless its rows are sure to be hashable."""
    kind = type_of(column)
    is_mutable = kind.__hash__ is None or isinstance(column, Objects)
    require(not is_mutable or not len(column), "a value that may not be hashable")
    require(not isinstance(column, Coded) or kind is date, "an object that may equal a number")
    for child in column.children() if isinstance(column, Composite) else ():
        if not isinstance(child, np.ndarray):
            require_hashable(child)


class Distinct(NamedTuple):
    """The runs of equal items in each row of ``lists``, in ascending order of the items."""

    lists: Lists
    #: The places of all items, run by run, and in their own order within a run.
    places: Array
    #: Where each run begins in ``places``, and how long it is.
    starts: Array
    counts: Array
    #: The number of runs in each row.
    lengths: Array

    @classmethod
    def of(cls, column: Any, in_any_order: bool = False) -> Distinct:
        """Find the runs. If they may be ``in_any_order``, an item may be ``None`` or hold it."""
        lists = iterated(column)
        items = _with_order(lists.items) if in_any_order else lists.items
        order = Sorted(items, within=lists.lengths())
        starts = np.flatnonzero(order.is_first)
        counts = np.diff(starts, append=len(order.rows))
        return cls(lists, order.rows, starts, counts, totals(order.is_first, lists))

    def firsts(self) -> Array:
        """Return the place of each run's first item."""
        return self.places.take(self.starts)

    def appearance(self) -> Array:
        """Return the runs in the order in which their items first appear."""
        runs = np.full(len(self.places), -1)
        runs[self.firsts()] = np.arange(len(self.starts))
        return runs.compress(runs >= 0)

    def spread(self, of_runs: Array) -> Array:
        """Give each item the number that its run has in ``of_runs``."""
        numbers = np.empty(len(self.places), of_runs.dtype)
        numbers[self.places] = of_runs.repeat(self.counts)
        return numbers


def _runs(lists: Lists, sought: Lists, counting: bool) -> Array:
    """Return ``row.index(item)`` or -1, or ``row.count(item)``, for each item of ``sought``."""
    both = Distinct.of(chained(lists, sought), in_any_order=True)
    starts, own = both.lists.starts, lists.lengths()
    if counting:
        is_own = both.places < (starts + own).repeat(both.lists.lengths())
        found = totals(is_own, Lists(both.places, both.starts, both.starts + both.counts))
    else:
        found = both.firsts() - starts.repeat(both.lengths)
        found[found >= own.repeat(both.lengths)] = -1
    return both.spread(found).take(ramps(starts + own, sought.lengths()))


def positions(lists: Lists, sought: Lists) -> Array:
    """Return ``row.index(item)``, or -1, for each item in the same row of ``sought``."""
    return _runs(lists, sought, counting=False)


def _in_loop(lists: Lists, sought: Any, counting: bool) -> Array | None:
    """If many rows in turn have one list, as in a loop, sort it once with all that they seek.

    Unless items are counted, the list may grow from row to row.
    """
    is_another = np.not_equal if counting else np.less
    changes = (lists.starts[1:] != lists.starts[:-1]) | is_another(lists.ends[1:], lists.ends[:-1])
    firsts = np.flatnonzero(np.append(True, changes))
    if isinstance(sought, str) or 2 * len(firsts) > len(lists):
        return None
    lengths = np.diff(firsts, append=len(lists))
    try:
        found = _runs(lists.take(firsts + lengths - 1), Lists.of_lengths(sought, lengths), counting)
    except BadRows as error:
        raise BadRows(str(error), error.rows.repeat(lengths)) from None
    return found if counting else np.where(found < lists.lengths(), found, -1)


def same_text(left: Text, right: Text) -> Array:
    """Return ``left == right``."""
    are_same: Array = left.sizes == right.sizes
    rows = np.flatnonzero(are_same)
    are_same[rows] = left.take(rows).compare(right.take(rows)) == 0
    return are_same


def _matches(lists: Lists, sought: Any) -> Array:
    """Say which items of ``iterated`` lists equal their row's ``sought``, or one constant str."""
    if isinstance(sought, str):
        return equals(lists.items, sought)
    if not len(lists.items):
        return np.zeros(0, bool)
    items, others = lists.items, sought.take(lists.owners())
    if isinstance(items, Text) and isinstance(others, Text):
        return same_text(items, others)
    if _are_like_numbers(items, others):
        return items == others  # type: ignore[no-any-return]
    require(not any(hasattr(one, "flattened") for one in (items, others)), "a list to seek")
    return compared(np.equal, items, others)


def _are_like_numbers(*columns: Any) -> bool:
    """Tell whether all are numbers of one type, and none is NaN, which Python finds by identity."""
    is_one_type = all(type(one) is np.ndarray and one.dtype == columns[0].dtype for one in columns)
    return is_one_type and not any(map(has_nan, columns))


def position(column: Any, sought: Any) -> Array:
    """Return ``row.index(sought)``, or -1."""
    if isinstance(sought, str) and hasattr(column, "position"):
        return column.position(sought)  # type: ignore[no-any-return]
    if isinstance(column, Tuples) and _are_like_numbers(sought, *column.fields):
        places, is_ahead = np.zeros(len(column), np.int64), np.ones(len(column), bool)
        for field in column.fields:
            is_ahead &= field != sought
            places += is_ahead
        return np.where(is_ahead, -1, places)
    lists = ranges(column)
    if (found := _in_loop(lists, sought, counting=False)) is not None:
        return found
    lists = iterated(lists)
    places = np.flatnonzero(_matches(lists, sought))
    found = np.append(places, len(lists.items)).take(places.searchsorted(lists.starts))
    return np.where(found < lists.ends, found - lists.starts, -1)


def has(column: Any, sought: Any) -> Array:
    """Return ``sought in row``."""
    return position(column, sought) >= 0


def index(column: Any, sought: Any) -> Array:
    """Return ``row.index(sought)``."""
    found = position(column, sought)
    require_rows(found >= 0, "an item that the list lacks")
    return found


def count(column: Any, sought: Any) -> Array:
    """Return ``row.count(sought)``."""
    lists = ranges(column)
    if (found := _in_loop(lists, sought, counting=True)) is not None:
        return found
    lists = iterated(lists)
    return totals(_matches(lists, sought), lists)


def bisected(side: str, column: Any, sought: Array) -> Array:
    """Return ``bisect_left(row, sought)`` or ``bisect_right(row, sought)``, for numbers.

    It looks at the items that Python would, so the rows need not be sorted.
    """
    lists = ranges(column)
    items, low, high = numbers_in(lists), lists.starts, lists.ends
    for _ in range(int(lists.lengths().max()).bit_length()):
        middle = (low + high) >> 1
        found = items.take(middle, mode="clip")
        if side == "left":
            is_after = compare(np.less, found, sought)
        else:
            is_after = ~compare(np.less, sought, found)
        is_after &= low < high
        low, high = np.where(is_after, middle + 1, low), np.where(is_after, high, middle)
    return (low - lists.starts).astype(np.int64)


def runs_of_equals(column: Any, key: Any) -> Lists:
    """Return the keys and lists that ``groupby`` gives. ``key`` has a list for each row."""
    lists, keys = iterated(column), iterated(key)
    require(len(keys.items) > 0 and is_uniform(keys.items), "keys that only Python can compare")
    require(not has_nan(keys.items), "a NaN to compare")
    is_first = np.ones(len(keys.items) + 1, bool)
    codes = KeyNumbers().number(keys.items) if isinstance(keys.items, CodedText) else keys.items
    is_first[1:-1] = ~repeats(codes, is_first[2:])
    is_first[lists.starts] = True
    bounds = np.flatnonzero(is_first)
    runs = keys.items.take(bounds[:-1]), Lists(lists.items, bounds[:-1], bounds[1:])
    return Lists.of_lengths(Tuples(runs), totals(is_first[:-1], lists))


def looked_up(values: Column, places: Array, default: Any) -> Column:
    """Return the ``values`` at ``places``, and the rows of ``default`` where those are -1."""
    is_found = places >= 0
    if default is ...:
        require_rows(is_found, "a key that the dict lacks")
    are_few = isinstance(values, Text) and REPEATS * len(values) < len(places)
    if is_found.all():
        return values.decoded(places) if are_few else values.take(places)  # type: ignore[union-attr]
    missing = np.flatnonzero(~is_found)
    if are_few and isinstance(default, Text):
        rest = default.take(missing)
        if np.ptp(rest.starts) == np.ptp(rest.ends) == 0:  # It is one string, so it gets one code.
            distinct = Text.of([*values.tolist(), *default.take(missing[:1]).tolist()])
            return distinct.decoded(np.where(is_found, places, len(values)))
    found = np.flatnonzero(is_found)
    return merged([(found, values.take(places.take(found))), (missing, default.take(missing))])


class LookupTable:
    """A constant list, set or dict in which whole columns are sought. A task builds it once."""

    def __init__(self, constant: Any) -> None:
        self._constant = constant
        self._keys = list(constant)
        self._numbers = KeyNumbers()
        self._is_numbered = False
        self._places = np.full(1, -1)
        self._values: Column | None = None
        self._failure: Unsupported | None = None

    def _find(self, column: Column) -> Array:
        """Return the place among the keys of each row, or -1."""
        if self._failure:
            raise Unsupported(str(self._failure))
        require_hashable(column)
        if not self._is_numbered and self._keys:
            try:
                numbers = self._numbers.number(from_values(self._keys))
            except Unsupported as error:
                self._failure = error
                raise
            self._places = np.full(len(numbers) + 1, -1)
            # Of equal items, the first is the one that is found.
            distinct, firsts = np.unique(numbers, return_index=True)
            self._places[distinct] = firsts
            self._is_numbered = True
        return self._places.take(self._numbers.number(column, add=False))

    def _all_values(self) -> Column:
        if self._values is None:
            values = (
                list(self._constant.values()) if isinstance(self._constant, dict) else self._keys
            )
            try:
                self._values = from_values(values)
            except Unsupported:
                self._values = Objects(values)
        return self._values

    def has(self, column: Column) -> Array:
        """Return ``row in constant``."""
        keys = self._keys
        if isinstance(column, Text) and len(keys) <= _FEW_STRINGS and set(map(type, keys)) == {str}:
            return np.any([equals(column, key) for key in keys], axis=0)  # type: ignore[no-any-return]
        return self._find(column) >= 0

    def index(self, column: Column) -> Array:
        """Return ``constant.index(row)``, for a list or a tuple."""
        found = self._find(column)
        return only_if(found >= 0, "an item that the list lacks", found)  # type: ignore[no-any-return]

    def get(self, column: Column, default: Any = ...) -> Column:
        """Return ``constant[row]``, or ``constant.get(row, default)``, for a dict."""
        return looked_up(self._all_values(), self._find(column), default)

    def item(self, indices: Array) -> Column:
        """Return ``constant[row]``, for a list or a tuple."""
        require_rows(np.maximum(indices, ~indices) < len(self._keys), "an index out of range")
        return self._all_values().take(indices % len(self._keys))
