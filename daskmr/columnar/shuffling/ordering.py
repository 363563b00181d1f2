"""Ordering pairs while they are columns: candidates for ``top``, sorted runs, and their merging."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import (
    Column,
    Composite,
    Lists,
    Objects,
    Tuples,
    Words,
    as_lists,
    as_text,
    from_values,
    sliced,
    stacked,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.comparing.ranking import Sorted, leading_numbers, sort_order
from daskmr.columnar.shuffling.storing import between, load_columns, weight_of
from daskmr.core.classes import lazy_dataclass
from daskmr.memory.blocks import Block
from daskmr.plan.steps import Rank
from daskmr.shuffle.sorting import Merger, Order, SortedRun


@lazy_dataclass(frozen=True, eq=False)
class Ranks(Composite):
    """The ranks of ``keys``. They are found as rows are taken, since many keys may give no pair."""

    keys: Column
    rank: Rank
    kind = object

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Array) -> Column:
        if len(rows) < len(self):
            return self._of(self.keys.take(rows))
        return self._of(self.keys).take(rows)

    def tolist(self) -> list[Any]:
        return self._of(self.keys).tolist()

    def _of(self, keys: Column) -> Column:
        with suppress(Unsupported):
            return self.rank.of_column(keys)  # type: ignore[no-any-return]
        return Objects(list(map(self.rank, keys.tolist())))


def candidates(ranks: Column, n: int) -> Array:
    """Return the ascending rows that ``top(n)`` could keep, or raise ``Unsupported``."""
    rows = np.arange(len(ranks))
    if not 0 < n < len(ranks):
        return rows
    if (leading := leading_numbers(ranks)) is not None:
        rows = np.flatnonzero(leading >= np.partition(leading, -n)[-n])
    return np.sort(rows.take(sort_order(ranks.take(rows), reverse=True)[:n]))


def sorted_by(groups: Column, order: Callable[[Column, Array], Array] | None = None) -> Lists:
    """Sort the values of each group. ``order`` gets all values, and the groups' lengths."""
    lists = as_lists(groups)
    items, lengths = lists.flattened(), lists.lengths()
    rows = order(items, lengths) if order else sort_order(items, within=lengths)
    return Lists.of_lengths(items.take(rows), lengths)


def _run(pairs: Columns, rows: Array, weight: int, order: Order) -> SortedRun:
    ranks, both = pairs[order.position], Tuples(tuple(pairs))
    return SortedRun(
        len(rows),
        weight,
        lambda some: ranks.take(rows[some]).tolist(),
        lambda some: pickle.dumps(both.take(rows[some]), 5),
        in_columns=True,
    )


def sorted_run(pairs: Columns, order: Order) -> SortedRun:
    """Sort ``pairs`` as the row path would, or raise ``Unsupported``."""
    rows = sort_order(pairs[order.position], order.reverse)
    return _run(pairs, rows, weight_of(Tuples(tuple(pairs))), order)


@lazy_dataclass
class _SortedBlock:
    """Lets a merge search and slice columns as it does a list. An item has nothing but its rank."""

    pairs: Columns
    position: int

    def __len__(self) -> int:
        return len(self.pairs.keys)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _SortedBlock(between(self.pairs, *index.indices(len(self))[:2]), self.position)
        row = index % len(self)
        return 2 * [_row_of(self.pairs[self.position], row)]


def _row_of(column: Column, row: int) -> Any:
    """Return one row. A merge asks for thousands, so the usual ranks take a short way."""
    if isinstance(column, Words):
        spelled = column.data[row].tobytes()
        return spelled[len(spelled) - spelled[0] :].decode()
    if isinstance(column, Tuples):
        return column.kind(_row_of(field, row) for field in column.fields)
    return sliced(column, row, row + 1).tolist()[0]


@lazy_dataclass
class Window:
    """Merged pairs in columns."""

    pairs: Columns
    #: Whether each pair's rank differs from that of the one before.
    is_first: Array
    weight: int

    def __len__(self) -> int:
        return len(self.is_first)


class ColumnMerger(Merger):
    """Merges runs of which some are in columns. A window is a ``Window``, or else a list."""

    window_weight = 32 * 2**20

    def load(self, block: Block) -> Any:
        if not block.in_columns:
            return super().load(block)
        return _SortedBlock(load_columns(block), self.order.position)

    def window(self, parts: Sequence[Any], weight: int) -> Any:
        with suppress(Unsupported):
            pairs = Columns(*map(stacked, zip(*map(_as_columns, parts))))
            merged = Sorted(pairs[self.order.position], self.order.reverse)
            pairs = Columns(*(as_text(column.take(merged.rows)) for column in pairs))
            return Window(pairs, merged.is_first, weight)
        return super().window(list(map(_as_rows, parts)), weight)

    def run(self, window: Any) -> SortedRun:
        if not isinstance(window, Window):
            return super().run(window)
        return _run(window.pairs, np.arange(len(window)), window.weight, self.order)


def _as_columns(part: Any) -> Columns:
    return Columns(*map(from_values, zip(*part))) if isinstance(part, list) else part.pairs


def _as_rows(part: Any) -> list[Any]:
    return part if isinstance(part, list) else Tuples(tuple(part.pairs)).tolist()
