"""Sorting a column as Python would, whole or within consecutive groups of rows.

Sorting plain 64-bit words is many times quicker than ``argsort``. So each row becomes a word that
has the number of its group, then as many leading bits of its value as fit, and then its own place.
The sort cuts the groups into smaller ones, whose rows are still tied. Only those go on to the next
round, which looks at the next bits, the next bytes of a string or the next item of a tuple. As in
Python, what would only break a tie need have no order unless there is one.
"""

from __future__ import annotations

from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import (
    Coded,
    Column,
    Lists,
    Mixed,
    Moments,
    Tuples,
    Words,
    as_lists,
    sliced,
    type_of,
    variants,
)
from daskmr.columnar.columns.arrays import changes, ramps
from daskmr.columnar.columns.buffer import LOW_BYTES, Array
from daskmr.columnar.columns.moments import DAY
from daskmr.columnar.columns.text import CodedText, Text
from daskmr.columnar.comparing.hashing import repeats
from daskmr.columnar.comparing.keys import mixed

#: Python sorts strings that are still tied if they are this few, or after this many bytes.
_FEW_ROWS, _MAX_PREFIX = 100, 280
_MAX_ITEMS = 200
_SHORT_RUN = 100
_SAMPLE_ROWS = 1000


def sort_order(column: Column, reverse: bool = False, within: Array | None = None) -> Array:
    """Return the rows in sorted order, with equal ones in their own, or raise ``Unsupported``.

    ``within`` has the lengths of consecutive groups of rows, each of which is sorted by itself.
    """
    return Sorted(column, reverse, within).rows


def sorted_ints(numbers: Array, within: Array) -> Array:
    """Sort consecutive groups of ints. Equal ints are alike, so no places need be carried along."""
    low = int(numbers.min(initial=0))
    bits = (int(numbers.max(initial=0)) - low).bit_length()
    if (width := bits + len(within).bit_length()) > 63:
        return numbers[sort_order(numbers, within=within)]
    groups: Array = np.arange(len(within)).astype(np.int32 if width < 32 else np.int64)
    keys = (groups << bits).repeat(within)
    keys |= numbers - low
    if (keys[1:] >= keys[:-1]).all():
        return numbers
    keys.sort(kind="stable" if width >= 32 and _has_short_runs(len(within), len(keys)) else None)
    keys &= (1 << bits) - 1
    return keys.astype(np.int64, copy=False) + low


def _has_short_runs(runs: int, rows: int) -> bool:
    """Tell whether a merge sort, which profits from the order among runs, would be quicker."""
    return _SHORT_RUN * runs > rows


def ranks(column: Column) -> Array:
    """Return how many distinct values are less than each row's."""
    order = Sorted(column)
    found = np.empty(len(column), np.int64)
    found[order.rows] = order.is_first.cumsum() - 1
    return found


def extreme_rows(column: Column, lengths: Array, largest: bool) -> Array:
    """Return the first least row, or the first greatest, of groups of these ``lengths``, none 0."""
    starts: Array = lengths.cumsum() - lengths
    if not _always_compares(column):  # Python would raise even if only two losers did not compare.
        return sort_order(column, largest, lengths)[starts]
    leaders = np.flatnonzero(_Leaders(column, largest, lengths).is_leading)
    return leaders[leaders.searchsorted(starts)]


def _always_compares(column: Column) -> bool:
    if isinstance(column, Tuples):
        return all(map(_always_compares, column.fields))
    are_dates = isinstance(column, Coded) and column.kind is date
    return are_dates or isinstance(column, np.ndarray | Text | Words | Moments)


def leading_numbers(column: Column) -> Array | None:
    """Return the numbers that the rows are or start with, if a row may be dropped for its number.

    None may be if any two might not compare, since Python would raise even if both were losers.
    """
    leading = column.fields[0] if isinstance(column, Tuples) else column
    if isinstance(leading, np.ndarray) and _always_compares(column) and not np.isnan(leading).any():
        return leading
    return None


def _has_long_stretches(column: Column) -> bool:
    """Tell from the middle of a long column whether most rows equal the one before."""
    if len(column) < 4 * _SAMPLE_ROWS or not _always_compares(column):
        return False
    sample = sliced(column, len(column) // 2, len(column) // 2 + _SAMPLE_ROWS)
    return bool(repeats(sample, np.ones(_SAMPLE_ROWS - 1, bool)).mean() > 0.6)


def _has_repeats(words: Words) -> bool:
    """Tell from a part of a column whether strings of several words come again and again."""
    if len(words) < 16 * _SAMPLE_ROWS or words.data.shape[1] == 8:
        return False
    sample = words.data[len(words) // 2 :][: max(4 * _SAMPLE_ROWS, len(words) // 32)]
    hashes = np.sort(mixed(sample))
    return bool((hashes[1:] == hashes[:-1]).mean() > 0.35)


def _alike_together(words: Words) -> Array:
    """Return the rows in an order that has equal ones side by side, and in their own order."""
    bits = np.uint64(len(words).bit_length())
    keys = mixed(words.data) >> bits << bits | np.arange(len(words), dtype=np.uint64)
    keys.sort()
    return keys.view(np.int64) & (1 << int(bits)) - 1


def as_numbers(column: Any) -> Array:
    """Return an array whose rows compare as those of a column of numbers of any types do."""
    if isinstance(column, np.ndarray):
        return column
    require(isinstance(column, Mixed), "values that have no order")
    numbers = np.empty(len(column))
    for rows, one in variants(column):
        if not isinstance(one, np.ndarray):
            raise Unsupported("values that have no order")
        is_exact = one.dtype != np.int64 or (one.min() >= -(2**53) and one.max() <= 2**53)
        require(is_exact, "a large int among floats")
        numbers[rows] = one
    return numbers


class Sorted:
    """The result of ``sort_order``, and where its runs of equal rows begin."""

    def __init__(self, column: Column, reverse: bool = False, within: Array | None = None) -> None:
        size = len(column)
        require(size < 2**31, "too many rows to sort")
        self._reverse = reverse
        self._starts = np.zeros(size + 1, bool)
        self._starts[0] = True
        self._starts[size if within is None else within.cumsum()] = True
        #: The row at each place of the order.
        self.rows = np.arange(size)
        #: Whether the row at each place is its group's first, or differs from the one before.
        self.is_first = self._starts[:-1]
        if within is None and _has_long_stretches(column):
            self._sort_stretches(column)
        elif within is None and isinstance(column, Words) and _has_repeats(column):
            by_hash = _alike_together(column)
            self._sort_stretches(column.take(by_hash))
            self.rows = by_hash.take(self.rows)
        else:
            self._sort(column, self._tied(self.rows.copy()))

    def _sort_stretches(self, column: Column) -> None:
        """Sort only the first of equal neighbours, and put the rest behind it."""
        firsts = np.flatnonzero(np.append(True, ~repeats(column, np.ones(len(column) - 1, bool))))
        order = Sorted(column.take(firsts), self._reverse, np.array([len(firsts)]))
        lengths = np.diff(firsts, append=len(column)).take(order.rows)
        self.rows = ramps(firsts.take(order.rows), lengths)
        self.is_first[lengths.cumsum() - lengths] = order.is_first

    def _tied(self, places: Array) -> Array:
        """Return those of ``places`` whose rows equal a neighbour so far."""
        are_alone = self._are_alone(places)
        return places.compress(~are_alone) if are_alone.any() else places

    def _are_alone(self, places: Array) -> Array:
        return np.logical_and(self._at(self.is_first, places), self._at(self._starts[1:], places))

    def _at(self, array: Array, places: Array) -> Array:
        return array if len(places) == len(array) else array.take(places)

    def _sort(self, column: Any, places: Array) -> None:
        """Break the ties among ``places``, which are whole runs, by the rows of ``column``."""
        if not len(places):
            return
        if isinstance(column, Tuples):
            for field in column.fields:
                self._sort(field, places)
                places = self._tied(places)
        elif isinstance(column, Text | Words):
            self._sort_text(column.text() if isinstance(column, Words) else column, places)
        elif type_of(column) in (list, tuple):
            self._sort_lists(as_lists(column), places)
        else:
            self._refine(places, _words(column.take(self._at(self.rows, places))))

    def _sort_text(self, text: Text, places: Array) -> None:
        """Take seven bytes at a time, with how many are left. UTF-8 sorts as its code points do."""
        if isinstance(text, CodedText) and len(text.distinct) < len(places):
            return self._sort(ranks(text.distinct).take(text.codes), places)
        for offset in range(0, _MAX_PREFIX, 7):
            if len(places) <= _FEW_ROWS:
                break
            rows = self._at(self.rows, places)
            left = np.minimum(text.sizes.take(rows) - offset, 8)
            words = text.buffer.words(text.starts.take(rows) + offset)
            words &= LOW_BYTES.take(np.minimum(left, 7))
            words.byteswap(inplace=True)
            longest = int(left.max())
            words >>= np.uint64(8 * max(7 - longest, 0) + 4)
            words |= left.view(np.uint64)
            self._refine(places, words)
            if longest < 8:
                return None
            places = self._tied(places)
            places = places.compress(text.sizes.take(self.rows.take(places)) > offset + 7)
        if len(places):
            rest = text.take(self.rows.take(places))
            rest.require_copyable()
            self._refine(places, _python_ranks(rest.tolist()))
        return None

    def _sort_lists(self, lists: Lists, places: Array) -> None:
        lengths = lists.lengths()
        for index in range(_MAX_ITEMS):
            self._refine(places, _words(lengths.take(self.rows.take(places)) > index))
            places = self._tied(places.compress(lengths.take(self.rows.take(places)) > index))
            if not len(places):
                return
            self._sort(
                lists.items.take((lists.starts + index).clip(max=len(lists.items) - 1)), places
            )
            places = self._tied(places)
        raise Unsupported("long lists to compare")

    def _refine(self, places: Array, words: Array) -> None:
        """Sort each run among ``places`` by its unsigned ``words``, which this may overwrite."""
        if self._reverse:
            np.invert(words, out=words)
        while len(places):
            firsts = self._at(self.is_first, places)
            if not (descents := np.count_nonzero((words[1:] < words[:-1]) & ~firsts[1:])):
                self._cut(places, words)
                return
            words -= words.min()
            runs, bits = int(np.count_nonzero(firsts)), int(words.max()).bit_length()
            run_bits, place_bits = (runs - 1).bit_length(), len(places).bit_length()
            dropped = max(0, run_bits + bits + place_bits - 64)
            keys = words >> np.uint64(dropped)
            if runs > 1:
                sizes = np.diff(np.flatnonzero(firsts), append=len(places))
                keys |= (np.arange(runs, dtype=np.uint64) << np.uint64(bits - dropped)).repeat(
                    sizes
                )
            if run_bits + bits <= 16:  # NumPy sorts these by radix.
                moves = keys.astype(np.uint16).argsort(kind="stable")
                keys = keys.take(moves)
            else:
                keys <<= np.uint64(place_bits)
                keys |= np.arange(len(places), dtype=np.uint64)
                is_mostly_sorted = _has_short_runs(runs, len(keys)) or descents <= runs
                keys.sort(kind="stable" if is_mostly_sorted else None)
                moves = keys.view(np.int64) & ((1 << place_bits) - 1)
                keys >>= np.uint64(place_bits)
            self.rows[self._index(places)] = self._at(self.rows, places).take(moves)
            self._cut(places, keys)
            if not dropped:
                return
            tied = np.flatnonzero(~self._are_alone(places))
            places = places.take(tied)
            words = words.take(moves.take(tied)) & np.uint64((1 << dropped) - 1)

    def _index(self, places: Array) -> Any:
        return slice(None) if len(places) == len(self.rows) else places

    def _cut(self, places: Array, words: Array) -> None:
        self.is_first[self._index(places)] |= changes(words)


class _Leaders(Sorted):
    """Looks at the same words as a sort, but moves no row, and drops each that is beaten."""

    def __init__(self, column: Column, reverse: bool, within: Array) -> None:
        self.is_leading = np.ones(len(column), bool)
        self._groups = np.arange(len(within)).repeat(within)
        super().__init__(column, reverse, within)

    def _tied(self, places: Array) -> Array:
        places = places.compress(self.is_leading.take(places))
        groups = self._groups.take(places)
        is_same = np.concatenate(([False], groups[1:] == groups[:-1], [False]))
        return places.compress((is_same[1:] | is_same[:-1])[: len(places)])

    def _refine(self, places: Array, words: Array) -> None:
        starts = np.flatnonzero(np.diff(self._at(self._groups, places), prepend=-1))
        best = (np.maximum if self._reverse else np.minimum).reduceat(words, starts)
        sizes = np.diff(starts, append=len(places))
        self.is_leading[self._index(places)] = words == best.repeat(sizes)


def _words(column: Any) -> Array:
    """Return new unsigned words that compare as the rows do."""
    if isinstance(column, Moments):
        # Days have fewer bits, which saves a round.
        column = column.micros // DAY if column.kind is date else column.instants()
    if isinstance(column, Coded):
        kind = column.kind
        is_naive = kind is datetime and not any(one.tzinfo for one in column.objects)
        require(is_naive or kind in (date, timedelta), "values that may have no order")
        return _python_ranks(column.objects).take(column.codes)
    numbers = as_numbers(column)
    if numbers.dtype == np.float64:
        require(not np.isnan(numbers).any(), "a NaN to compare")
        bits = (numbers + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
        numbers = bits ^ (bits >> 63 & (2**63 - 1))
    words: Array = numbers.astype(np.int64, copy=False).view(np.uint64) ^ np.uint64(2**63)
    return words


def _python_ranks(values: list[Any]) -> Array:
    numbers = {value: number for number, value in enumerate(sorted(set(values)))}
    return np.fromiter(map(numbers.__getitem__, values), np.uint64, len(values))
