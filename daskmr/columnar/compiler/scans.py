"""The values that a variable takes as loops change it, for all rows' loops at once.

Each row has an initial value, and then some changes, each of which is a reduction with a term:
``total += x`` is the reduction "add" with the term ``x``. The initial values and the terms are laid
end to end, row by row, and the initial values count as the reduction "set". The value after each
place is then a running sum, maximum or concatenation that starts afresh at each "set".
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, most_bytes, require, require_at_most
from daskmr.columnar.columns import (
    Coded,
    Instances,
    Lists,
    Nones,
    Objects,
    Tuples,
    as_lists,
    is_none,
    merged,
    stacked,
    type_of,
    variants,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.ranking import ranks
from daskmr.columnar.compiler.calling import Refuse, column_of
from daskmr.columnar.compiler.ir import NUMBERS, Reduction
from daskmr.columnar.kernels.containers.sequences import totals
from daskmr.columnar.kernels.containers.summaries import extreme
from daskmr.columnar.kernels.formatting import glued
from daskmr.columnar.kernels.numbers import FLOAT_LIMIT, INT_LIMIT, magnitude

_EXTREMES = {">", ">=", "<", "<="}
#: The most bytes for all the values of a variable, which are counted if its loop is not short.
_MAX_KEPT, _SHORT_RUN = 2**26, 100
_FEW_RUNS = 16
_ADD = Reduction("add", operator.add)


class Scan:
    """The changes to one variable. ``owners`` has the row of each, and never descends."""

    def __init__(
        self,
        initial: Any,
        changes: Any,
        owners: Array,
        reductions: Sequence[Reduction],
        refuse: Refuse,
    ) -> None:
        self._initial, self._owners, self._refuse = initial, owners, refuse
        self._reductions = reductions
        self._codes: Array
        self._terms, self._codes = (
            changes.fields if reductions[1:] else (changes, np.zeros_like(owners))
        )
        names = {reduction.name for reduction in reductions}
        if "sub" in names <= {"set", "add", "sub"} and _can_negate(initial, self._terms):
            signs = np.array([-1 if reduction.name == "sub" else 1 for reduction in reductions])
            self._terms = self._terms * signs.take(self._codes)
            self._reductions = [
                _ADD if reduction.name == "sub" else reduction for reduction in reductions
            ]
        self._names = {reduction.name for reduction in self._reductions}
        self._counts = np.bincount(owners, minlength=len(initial))
        #: The place of each row's last change, or of its initial value if it has none.
        self._lasts = (self._counts + 1).cumsum() - 1

    def final(self) -> Any:
        """Return the value of each row after all its changes."""
        if self._names == {"add"} and type_of(self._terms) is float:
            with suppress(Unsupported):
                return self._float_sums()
        if self._names == {"add"} and _are_int_arrays(self._terms, self._initial):
            largest = magnitude(self._terms) * len(self._terms) + magnitude(self._initial)
            if largest < INT_LIMIT:
                terms = Lists.of_lengths(self._terms, self._counts)
                return self._initial + totals(self._terms, terms)
        if self._names == {"append"} and self._is_empty_at_first():
            return Lists.of_lengths(self._terms, self._counts)
        if self._names in ({">"}, {"<"}) and isinstance(self._stacked, np.ndarray | Text):
            with suppress(Unsupported):
                values = Lists.of_lengths(self._stacked.take(self._order), self._counts + 1)
                return extreme(">" in self._names, values)
        return self._values(self._lasts)

    def before(self, turn_owners: Array, turns: Array) -> Any:
        """Return the value at the start of each turn. ``turns`` has the turn of each change."""
        counts = np.bincount(turns, minlength=len(turn_owners))
        return self._values(counts.cumsum() - counts + turn_owners)

    def _is_empty_at_first(self) -> bool:
        return type_of(self._initial) is list and not as_lists(self._initial).lengths().any()

    @cached_property
    def _order(self) -> Array:
        """Each place's row among the initial values followed by the terms."""
        rows, changes = len(self._initial), np.arange(len(self._owners))
        order = np.empty(rows + len(changes), np.intp)
        order[self._lasts - self._counts] = np.arange(rows)
        order[changes + self._owners + 1] = changes + rows
        return order

    def _has_reduction(self, name: str) -> Array:
        are_such = np.array([one.name == name for one in self._reductions]).take(self._codes)
        return np.append(np.full(len(self._initial), name == "set"), are_such).take(self._order)

    @cached_property
    def _starts(self) -> Array:
        """For each place, the latest at which the variable was set."""
        return _latest(self._has_reduction("set"))

    @cached_property
    def _stacked(self) -> Any:
        return stacked([self._initial, self._terms])

    def _values(self, places: Array) -> Any:
        """Return the value after each of ``places``."""
        names = self._names - {"set"}
        with suppress(Unsupported):
            if not names:
                return self._stacked.take(self._order.take(places))
            if names == {"add"} and type_of(self._terms) is str:
                return self._texts(places)
            if names == {"add"}:
                is_float = type_of(self._terms) not in (int, bool) and self._adds_floats()
                return self._running_floats(places) if is_float else self._int_sums(places)
            if names <= {"append", "extend"}:
                return self._lists(places)
            if names == {"default"} or (len(names) == 1 and names <= _EXTREMES):
                winners = self._firsts() if names == {"default"} else self._extremes(*names)
                return self._stacked.take(self._order.take(winners.take(places)))
        return self._by_python(places)

    def _float_sums(self) -> Any:
        """Add in order, as ``+=`` does. A row with no terms keeps its value, even an int."""
        initial, rows = self._initial, np.arange(len(self._initial))
        require(isinstance(initial, np.ndarray), "values of several types")
        require(not (np.signbit(initial) & (initial == 0)).any(), "-0.0")
        if initial.any():
            sums = np.bincount(np.append(rows, self._owners), np.append(initial, self._terms))
        else:
            sums = np.bincount(self._owners, self._terms, len(rows))
        changed, same = rows[self._counts > 0], rows[self._counts == 0]
        return merged([(changed, sums.take(changed)), (same, initial.take(same))])

    def _adds_floats(self) -> bool:
        are_added = self._has_reduction("add")
        return type_of(self._stacked.take(self._order[are_added])) is float

    def _running_floats(self, places: Array) -> Any:
        """Add in order: the first terms of all runs at once, and so on, until few are left."""
        sums, firsts = (
            _sizes(self._stacked).take(self._order),
            np.flatnonzero(self._has_reduction("set")),
        )
        parts = variants(self._stacked)
        require(all(isinstance(one, np.ndarray) for _, one in parts), "values that are no numbers")
        heads, ends = firsts + 1, np.append(firsts[1:], len(sums))
        while len(heads := heads[are_left := heads < ends]) > _FEW_RUNS:
            sums[heads] += sums.take(heads - 1)
            heads, ends = heads + 1, ends[are_left]
        for head, end in zip(heads.tolist(), ends[are_left].tolist()):
            sums[head - 1 : end] = sums[head - 1 : end].cumsum()
        # A value that has just been set keeps its type.
        are_set = self._starts.take(places) == places
        same, changed = np.flatnonzero(are_set), np.flatnonzero(~are_set)
        kept = self._stacked.take(self._order.take(places.take(same)))
        return merged([(changed, sums.take(places.take(changed))), (same, kept)])

    def _int_sums(self, places: Array) -> Any:
        terms = self._terms
        if type_of(terms) is bool and "set" not in self._names:
            terms = terms.astype(np.int64)
        require(_are_int_arrays(self._initial, terms), "values that are not ints")
        terms = np.append(self._initial, terms).take(self._order)
        require(magnitude(terms) * (int(self._counts.max()) + 1) < INT_LIMIT, "large ints")
        # The running total of all rows may wrap around, but its differences are still exact.
        sums, starts = terms.cumsum(), self._starts.take(places)
        return sums.take(places) - sums.take(starts) + terms.take(starts)

    def _texts(self, places: Array) -> Text:
        require(isinstance(self._stacked, Text), "values that are not strings")
        self._stacked.require_copyable()
        pieces = glued([self._stacked.take(self._order)])
        starts = pieces.starts.take(self._starts.take(places))
        return Text(pieces.buffer, starts, pieces.ends.take(places))

    def _lists(self, places: Array) -> Lists:
        items, lengths = self._added_items
        ends = lengths.cumsum()
        return Lists(items, (ends - lengths).take(self._starts.take(places)), ends.take(places))

    @cached_property
    def _added_items(self) -> tuple[Any, Array]:
        """The items that all places put in a list, end to end, and how many each place puts."""
        parts = [(np.arange(len(self._initial)), _as_list(self._initial))]
        for code, reduction in enumerate(self._reductions):
            if len(rows := np.flatnonzero(self._codes == code)):
                terms = self._terms.take(rows)
                terms = Tuples((terms,), list) if reduction.name == "append" else terms
                parts.append((rows + len(self._initial), _as_list(terms)))
        filled = [(rows, lists) for rows, lists in parts if lists.lengths().any()]
        if len(filled) != 1:
            pieces = as_lists(merged(parts)).take(self._order)
            return pieces.flattened(), pieces.lengths()
        [(rows, lists)] = filled  # Its items are in order already.
        lengths = np.zeros(len(self._order), np.intp)
        lengths[rows] = lists.lengths()
        return lists.flattened(), lengths.take(self._order)

    def _firsts(self) -> Array:
        """Return where each value came from, if a term only takes the place of ``None``."""
        are_given = ~is_none(self._stacked).take(self._order)
        given = are_given.cumsum() - are_given
        return _latest(given == given.take(self._starts))

    def _extremes(self, comparison: str) -> Array:
        """Return where each value came from, if a term takes the place of one that it beats."""
        sizes = _sizes(self._stacked)
        are_none = np.isnan(sizes).take(self._order)
        if are_none.any():  # Only a value that was set may be None, and only if the reductions ask.
            are_asked = all(
                reduction.name == "set" or reduction.takes_none for reduction in self._reductions
            )
            require(are_asked and self._has_reduction("set")[are_none].all(), "None")
        sizes = (sizes if ">" in comparison else -sizes).take(self._order)
        # NumPy orders complex numbers by their real parts first, so each run is by itself.
        runs = np.empty(len(sizes), complex)
        runs.real, runs.imag = self._starts, np.where(are_none, -np.inf, sizes)
        best = np.maximum.accumulate(runs)
        if "=" in comparison:
            return _latest(runs == best)
        return _latest(np.append(True, (best[1:] != best[:-1]) | are_none[:-1]))

    def _by_python(self, places: Array) -> Any:
        are_numbers = _are_numbers(self._initial) and _are_numbers(self._terms)
        functions = [(are_numbers and one.on_numbers) or one.function for one in self._reductions]
        if places is self._lasts and not functions[1:]:
            terms = Lists.of_lengths(self._terms, self._counts).tolist()
            with suppress(Exception):  # The loop below finds the rows that fail.
                return column_of(
                    list(map(partial(reduce, *functions), terms, self._initial.tolist()))
                )
        changes = zip(self._codes.tolist(), self._terms.tolist())
        wanted = np.zeros(len(self._order), bool)
        wanted[places] = True
        values, failed, is_wanted, size = [], [], iter(wanted.tolist()), 0
        most = most_bytes(_MAX_KEPT)
        for row, (value, count) in enumerate(zip(self._initial.tolist(), self._counts.tolist())):
            if next(is_wanted):
                values.append(value)
            for _, (code, term), is_kept in zip(range(count), changes, is_wanted):
                try:
                    value = functions[code](value, term)
                except Exception:
                    failed.append(row)
                if is_kept:
                    values.append(value)
                    size += sys.getsizeof(value) if count > _SHORT_RUN else 0
                    require_at_most(size, most, "a variable that grows in every turn")
        if failed:
            self._refuse(np.array(failed), "a change of a variable that raises")
        return column_of(values).take(wanted.cumsum().take(places) - 1)


def _are_int_arrays(*columns: Any) -> bool:
    """Tell whether all ``columns`` hold ints of 64 bits. Larger ones are Python's objects."""
    return all(isinstance(one, np.ndarray) and type_of(one) is int for one in columns)


def _are_numbers(column: Any) -> bool:
    """Tell whether all rows are plain numbers or decimals."""
    if isinstance(column, Coded | Objects):
        return {*NUMBERS, Decimal}.issuperset(map(type, column.objects))
    return isinstance(column, np.ndarray) or (
        isinstance(column, Instances) and column.cls is Decimal
    )


def _can_negate(initial: Any, terms: Any) -> bool:
    """Tell whether subtracting each of ``terms`` is the same as adding its negative."""
    if not isinstance(initial, np.ndarray) or not isinstance(terms, np.ndarray):
        return False
    are_ints = type_of(initial) is type_of(terms) is int
    return type_of(terms) is float or (are_ints and magnitude(terms) < INT_LIMIT)


def _latest(are_marked: Array) -> Array:
    """Return, for each place, the latest that is marked. The first one is."""
    return np.maximum.accumulate(np.arange(len(are_marked)) * are_marked)


def _as_list(column: Any) -> Lists:
    require(type_of(column) is list, "values that are not lists")
    return as_lists(column)


def _sizes(column: Any) -> Array:
    """Return floats that compare as the rows do, with NaN for ``None``."""
    sizes = np.full(len(column), np.nan)
    parts = [(rows, one) for rows, one in variants(column) if not isinstance(one, Nones)]
    for rows, one in parts:
        if not isinstance(one, np.ndarray):
            require(len(parts) == 1, "values of several types")
            one = ranks(one)
        elif one.dtype.kind == "f":
            require(not np.isnan(one).any(), "a NaN")
        else:
            require(magnitude(one) <= FLOAT_LIMIT, "large ints")
        sizes[rows] = one
    return sizes
