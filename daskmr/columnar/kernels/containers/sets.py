"""Columns of sets. They hold their members sorted, and ask Python for the order of a loop."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns import Column, Lists, Moments, Tuples, from_values, type_of
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.moments import DAY
from daskmr.columnar.comparing.ranking import sorted_ints
from daskmr.columnar.kernels.containers.searching import (
    Distinct,
    LookupTable,
    position,
    positions,
    require_hashable,
)
from daskmr.columnar.kernels.containers.sequences import chained, filtered, iterated, ranges
from daskmr.columnar.kernels.numbers import magnitude
from daskmr.core.classes import lazy_dataclass


@lazy_dataclass(frozen=True, eq=False)
class Sets:
    """A column of sets or frozensets. Only compiled code has these.

    The order of a loop over a set depends on its hashes and on how it was built. So the column
    remembers the call that made it, and ``tolist`` has Python make that call.
    """

    #: Each row's members, in ascending order.
    members: Lists
    kind: type
    function: Callable[..., Any]
    operands: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.members)

    def take(self, rows: Array) -> Sets:
        """Return the given rows."""
        operands = tuple(operand.take(rows) for operand in self.operands)
        return Sets(self.members.take(rows), self.kind, self.function, operands)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return list(map(self.function, *(operand.tolist() for operand in self.operands)))

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.members.lengths()

    @cached_property
    def in_order(self) -> Lists:
        """Each row's members in Python's order, which is asked for once for all loops."""
        members = list(chain.from_iterable(self.tolist()))
        return Lists.of_lengths(from_values(members), self.lengths())


@lazy_dataclass(frozen=True, eq=False)
class Listed:
    """A column of the lists of sets. Python is asked for their order only if that matters."""

    members: Lists
    as_lists: Callable[[], Lists]
    kind = list

    def __len__(self) -> int:
        return len(self.members)

    def take(self, rows: Array) -> Listed:
        """Return the given rows."""
        return Listed(self.members.take(rows), cache(lambda: self.as_lists().take(rows)))

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return self.as_lists().tolist()

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.members.lengths()

    def flattened(self) -> Column:
        """Return the items of all rows, in order."""
        return self.as_lists().flattened()


def listed(sets: Any) -> Listed:
    """Return ``list(row)``."""
    require(isinstance(sets, Sets), "a set that Python has made")
    return Listed(sets.members, lambda: sets.in_order)


def unordered(column: Any) -> Any:
    """Return the members of sets of strings or dates, whose order is by chance in Python too."""
    is_by_chance = isinstance(column, Listed) and type_of(column.members.items) in (str, date)
    return column.members if is_by_chance else column


def members_of(column: Any) -> Lists:
    """Return ``sorted(set(row))``."""
    if isinstance(column, Sets | Listed):
        return column.members
    lists = iterated(column)
    if isinstance(lists.items, Moments) and lists.items.kind is date:
        days: Any = members_of(Lists(lists.items.micros // DAY, lists.starts, lists.ends))
        return Lists(Moments(days.items * DAY, date), days.starts, days.ends)
    if isinstance(lists.items, np.ndarray) and type_of(lists.items) is int:
        items = sorted_ints(lists.items, lists.lengths())
        is_first = np.ones(len(items) + 1, bool)
        np.not_equal(items[1:], items[:-1], out=is_first[1:-1])
        is_first[lists.starts] = True
        return filtered(Lists(items, lists.starts, lists.ends), is_first[:-1])
    require_hashable(lists.items)
    distinct = Distinct.of(lists)
    return Lists.of_lengths(lists.items.take(distinct.firsts()), distinct.lengths)


def _shared(mine: Lists, theirs: Lists) -> Array:
    """Say which of the members in ``mine`` are in the same row of ``theirs``."""
    sides: list[Any] = [mine.items, theirs.items]
    if all(len(items) and type_of(items) is int for items in sides):
        bits = max(map(magnitude, sides)).bit_length() + 1
        if bits + len(mine).bit_length() < 63:
            # With its row in the high bits, each member is greater than the one before.
            rows = np.arange(len(mine)) << bits
            sought, known = (
                rows.repeat(one.lengths()) + items for one, items in zip((mine, theirs), sides)
            )
            return known.take(known.searchsorted(sought), mode="clip") == sought  # type: ignore[no-any-return]
    return positions(theirs, mine) >= 0


def set_of(kind: type, column: Any) -> Sets:
    """Return ``set(row)`` or ``frozenset(row)``."""
    return Sets(members_of(column), kind, kind, (column,))


def has(sets: Any, sought: Any) -> Array:
    """Return ``sought in row``."""
    require_hashable(sought)
    return position(members_of(sets), sought) >= 0


def was_added(added: Any, sought: Any) -> Array:
    """Return ``sought in set(row)``."""
    require_hashable((added := ranges(added)).items)
    require_hashable(sought)
    return position(added, sought) >= 0


def _kinds(column: Any) -> object:
    """Return the exact types of the rows, if equal rows of these types cannot differ in any way."""
    if isinstance(column, Tuples):
        return tuple(map(_kinds, column.fields))
    require(type_of(column) in (str, int), "members that may be equal and yet differ")
    return type_of(column)


def combined(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Sets:
    """Return ``left & right``, ``left | right`` or ``left - right``, or what their methods give."""
    mine, theirs = iterated(members_of(left)), iterated(members_of(right))
    name = function.__name__
    if name in ("or_", "union"):
        members = members_of(chained(mine, theirs))
    else:
        is_shared = _shared(mine, theirs)
        is_difference = name in ("sub", "difference")
        if not is_difference and is_shared.any():  # Python takes them from the smaller set.
            require(_kinds(mine.items) == _kinds(theirs.items), "members of several types")
        members = filtered(mine, is_shared != is_difference)
    kind = frozenset if type_of(left) is frozenset else set
    return Sets(members, kind, function, (left, right))


def with_constant(
    remake: Callable[[Any], Any], is_kept: bool, table: LookupTable, sets: Any
) -> Sets:
    """Return the members that are in ``table``, or the others. ``remake`` does that for one set."""
    is_set = isinstance(sets, Sets | Listed)
    mine = iterated(members_of(sets) if is_set else sets)
    require(type_of(mine.items) is str, "members that may be equal and yet differ")
    members = filtered(mine, table.has(mine.items) == is_kept)
    members = members if is_set else members_of(members)
    return Sets(members, type(remake(type_of(sets)())), remake, (sets,))


def hashable(column: Any) -> Array:
    """Return true for each row, if its type shows that it can be hashed."""
    require_hashable(column)
    return np.ones(len(column), bool)
