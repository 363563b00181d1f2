"""Joining columns: a whole batch with a small table, or the groups of two shuffled sides.

Either way, each left row has a range of rows on the right. Its pairs take their parts by row
number, so no value is copied. They are made some at a time, since a hot key can have very many.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Dicts, Nones, Tuples, from_values, merged, sliced
from daskmr.columnar.columns.arrays import ramps
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import CodedText, Text
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.columnar.shuffling.grouping import Cogroups, sort_stably
from daskmr.columnar.shuffling.storing import weights_of
from daskmr.core.equality import groupables
from daskmr.plan.steps import FILTERING_JOINS

#: Rows let several pairs share a value that is heavier than this. Columns would copy it for each.
LARGE_BYTES = 16 * 1024
_MOST_PAIRS = 2**16
_SAMPLE_ROWS = 2000
#: Putting this many keys in a dict takes about as long as looking one up in columns.
_KEYS_LIKE_A_LOOKUP = 100


class Pairing(NamedTuple):
    """Left rows, each of which is joined with ``counts`` right rows from ``starts`` on.

    The row number -1 stands for a side that has no value.
    """

    key_rows: Array
    left_rows: Array
    starts: Array
    counts: Array
    #: The weight of the heaviest value that is in several pairs.
    repeated_weight: int
    #: Whether any key is on both sides.
    has_match: bool
    #: Whether the pairs have their left values alone.
    only_filters: bool

    def pairs(
        self,
        keys: Column,
        left: Column,
        right: Column,
        limit: int,
        part: tuple[int, int] | None = None,
    ) -> Iterator[tuple[Columns, Array]]:
        """Yield the pairs with their left rows. Repeats add at most ``limit`` bytes to a batch.

        ``part`` is the start and the stop of those that are wanted, by default all.
        """
        ends = self.counts.cumsum()
        total = int(ends[-1]) if len(ends) else 0
        step = max(1, min(_MOST_PAIRS, limit // (2 * self.repeated_weight + 64)))
        is_one_each = total == len(ends) and self.counts.all()
        first, end = part or (0, total)
        for start in range(first, end, step):
            stop = min(start + step, end)
            if is_one_each:
                rows, right_rows = np.arange(start, stop), self.starts[start:stop]
            else:
                some = slice(ends.searchsorted(start, "right"), ends.searchsorted(stop) + 1)
                firsts = ends[some] - self.counts[some]
                skipped = (start - firsts).clip(min=0)
                counts = ends[some].clip(max=stop) - firsts - skipped
                rows = np.arange(some.start, some.stop).repeat(counts)
                right_rows = ramps(self.starts[some] + skipped, counts)
            left_rows = self.left_rows.take(rows)
            values = _or_none(left, left_rows)
            if not self.only_filters:
                values = Tuples((values, _or_none(right, right_rows)))
            yield Columns(keys.take(self.key_rows.take(rows)), values), left_rows


def _or_none(column: Column, rows: Array) -> Column:
    is_missing = rows < 0
    if not is_missing.any():
        return _taken(column, rows)
    present, missing = np.flatnonzero(~is_missing), np.flatnonzero(is_missing)
    return merged([(present, column.take(rows.take(present))), (missing, Nones(len(missing)))])


def _taken(column: Column, rows: Array) -> Column:
    """Return the given rows. Strings that are coded stay so, which makes them quick keys."""
    if isinstance(column, Tuples | Dicts):
        return column.rebuilt(lambda field: _taken(field, rows))
    if isinstance(column, CodedText):
        return column.distinct.decoded(column.codes.take(rows))
    return column.take(rows)


def _coded(column: Column) -> Column:
    """Return ``column`` with codes for its strings, or those of its fields, where they repeat."""
    if isinstance(column, Tuples | Dicts):
        return column.rebuilt(_coded)
    if not isinstance(column, Text):
        return column
    numbers = KeyNumbers()
    numbers.number(sliced(column, 0, _SAMPLE_ROWS))
    if numbers.count > _SAMPLE_ROWS // 2:
        return column
    codes, rows = numbers.encoded(column)
    return column.take(rows).packed().decoded(codes)


def _heaviest(column: Column, are_repeated: Array | None = None) -> int:
    """Return the greatest weight among some rows, or raise ``Unsupported`` if it is large."""
    if are_repeated is not None:
        column = column.take(np.flatnonzero(are_repeated))
    weight = int(weights_of(column).max(initial=0))
    require(weight <= LARGE_BYTES, "a large value in several pairs")
    return weight


def _with_unmatched(starts: Array, counts: Array, how: str) -> tuple[Array, Array]:
    """Return the right rows of each left row. A left or an outer join may give a missing one."""
    if how in FILTERING_JOINS:
        return starts, ((counts > 0) == (how == "semi")).astype(np.int64)
    if how == "inner":
        return starts, counts
    return np.where(counts, starts, -1), counts.clip(min=1)


class Table:
    """The other source of a broadcast join, with each key's values side by side."""

    def __init__(self, pairs: Columns) -> None:
        self._heaviest = _heaviest(pairs.values)
        self._numbers = KeyNumbers()
        numbers = self._numbers.number(pairs.keys)
        self._keys = pairs.keys, numbers
        self._lookups_left = len(numbers) // _KEYS_LIKE_A_LOOKUP
        # The last entry is for the number -1, which an unknown key gets.
        self._counts = np.bincount(numbers, minlength=self._numbers.count + 1)
        self.values = pairs.values
        if self._counts.max() > 1:
            self._starts = self._counts.cumsum() - self._counts
            self.values = pairs.values.take(sort_stably(numbers)[0])
        else:
            self._starts = np.zeros_like(self._counts)
            self._starts[numbers] = np.arange(len(numbers))
        self.values = _coded(self.values)

    @cached_property
    def _numbers_by_key(self) -> dict[Any, int]:
        keys, numbers = self._keys
        return dict(zip(groupables(keys.tolist()), numbers.tolist()))

    def values_of(self, key: Any) -> list[Any]:
        """Return the values of one ``groupable`` key, as new Python objects."""
        number = self._number_of(key)
        start, count = int(self._starts[number]), int(self._counts[number])
        return sliced(self.values, start, start + count).tolist() if count else []

    def _number_of(self, key: Any) -> int:
        """Look in the columns, until that has taken as long as making a dict of all keys would."""
        if self._lookups_left and type(key) in (str, int, tuple):
            self._lookups_left -= 1
            with suppress(Unsupported):
                return int(self._numbers.number(from_values([key]), add=False)[0])
        self._lookups_left = 0
        return self._numbers_by_key.get(key, -1)

    def matches(self, pairs: Columns, how: str) -> Pairing:
        """Look up the keys of ``pairs``, or raise ``Unsupported``."""
        numbers = self._numbers.number(pairs.keys, add=False)
        counts, rows = self._counts.take(numbers), np.arange(len(numbers))
        starts, made = _with_unmatched(self._starts.take(numbers), counts, how)
        weight = max(self._heaviest, _heaviest(Tuples(tuple(pairs)), made > 1))
        return Pairing(rows, rows, starts, made, weight, bool(counts.any()), how in FILTERING_JOINS)


def matches_of(groups: Cogroups, how: str) -> Pairing:
    """Match the items of the two sides of ``groups``, or raise ``Unsupported``."""
    left, right = groups.sides
    lefts, rights = left.lengths(), right.lengths()
    only_filters = how in FILTERING_JOINS
    weight = max(
        _heaviest(groups.keys, lefts + rights > 2),
        0 if only_filters else _heaviest(left.items, (rights > 1).repeat(lefts)),
        _heaviest(right.items, (lefts > 1).repeat(rights)),
    )
    firsts, lengths = _with_unmatched(left.starts, lefts, "outer" if how == "outer" else "inner")
    key_rows = np.arange(len(lefts)).repeat(lengths)
    ranges = _with_unmatched(right.starts.take(key_rows), rights.take(key_rows), how)
    has_match = bool((lefts * rights).any())
    return Pairing(key_rows, ramps(firsts, lengths), *ranges, weight, has_match, only_filters)
