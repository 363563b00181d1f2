"""Taking columns of sequences apart, for loops and for unpacking."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from daskmr.columnar import most_items, require_at_most
from daskmr.columnar.columns import (
    Coded,
    Composite,
    Lists,
    Mixed,
    Nullable,
    Objects,
    Tuples,
    as_lists,
    merged,
    type_of,
    variants,
)
from daskmr.columnar.columns.arrays import ramps
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler.calling import Refuse, by_shape, column_of, spread, without
from daskmr.columnar.kernels.containers.sequences import ranges

_TOO_MANY = "a loop with too many turns"


def is_sequence(column: Any) -> bool:
    """Tell whether every row is a string, a list or a tuple."""
    if isinstance(column, Mixed):
        return all(map(is_sequence, column.columns))
    if isinstance(column, Coded | Objects):
        return set(map(type, column.objects)) <= {list, tuple}
    is_listed = isinstance(column, Tuples) or hasattr(column, "flattened")
    return isinstance(column, Text) or (is_listed and type_of(column) in (list, tuple))


def require_bounded(columns: Sequence[Any], limit: int) -> None:
    """Refuse lists that share their items, if they would be too many once each had its own."""
    for column in columns:
        if hasattr(column, "flattened"):
            held = len(column.items) if isinstance(column, Lists) else 0
            most = max(most_items(limit), held)
            require_at_most(column.lengths().sum(), most, "too many items to copy")
        if isinstance(column, Nullable):
            require_bounded([column.present()], limit)
        elif isinstance(column, Composite):
            require_bounded(column.children(), limit)


def _listed(column: Any, limit: int) -> Any:
    """Return a column of sequences as one that has ``lengths`` and ``flattened``."""
    if isinstance(column, Mixed):
        parts = [(rows, as_lists(_listed(one, limit))) for rows, one in variants(column)]
        return as_lists(
            merged([(rows, Lists(one.items, one.starts, one.ends)) for rows, one in parts])
        )
    if isinstance(column, Coded | Objects):
        lengths = np.fromiter(map(len, column.objects), np.int64, len(column.objects))
        require_at_most(lengths.sum(), most_items(limit), _TOO_MANY)
        lists = Lists.of_lengths(column_of(reduce(operator.iadd, column.objects, [])), lengths)
        return lists.take(column.codes) if isinstance(column, Coded) else lists
    if isinstance(column, np.ndarray):
        lengths = column.clip(0)
        require_at_most(lengths.sum(dtype=np.float64), most_items(limit), _TOO_MANY)
        return Lists.of_lengths(ramps(np.zeros_like(lengths), lengths), lengths)
    if isinstance(column, Tuples) and _are_lists(column.fields):
        # The columns of ``zip(*rows)`` stay apart, so their items are neither copied nor mixed.
        tags = np.tile(np.arange(len(column.fields), dtype=np.uint8), len(column))
        return Lists.of_lengths(Mixed(tags, column.fields), column.lengths(), column.kind)
    return ranges(column) if isinstance(column, Text | Tuples) else column


def _are_lists(fields: Sequence[Any]) -> bool:
    return 1 < len(fields) < 256 and all(isinstance(field, Lists) for field in fields)


def zipped(
    sources: Sequence[Any], limits: Array | None, limit: int
) -> tuple[list[Any], Callable[[], Array]]:
    """Return the items of all rows' loops over ``sources``, and a way to count each row's turns."""
    lists = [_listed(source, limit) for source in sources]
    # Whole lines have no more items than the batch has bytes, and counting them takes time.
    if not getattr(getattr(lists[0], "whole", None), "is_lines", False) or lists[1:]:
        require_bounded(lists, limit)
    if limits is None and len(lists) == 1:
        return [lists[0].flattened()], lists[0].lengths
    counts = reduce(np.minimum, [one.lengths() for one in lists]) if limits is None else limits
    cut = (Lists(one.items, one.starts, one.starts + counts) for one in map(as_lists, lists))
    return [one.flattened() for one in cut], lambda: counts


def fitted(column: Any, least: int, most: float, refuse: Refuse) -> Any:
    """Return sequences for ``item`` to take apart. Those of other sizes are refused."""
    if isinstance(column, Coded | Objects):
        made = column_of(list(map(tuple, column.objects)))
        made = made if isinstance(made, Tuples) else _listed(made, 2**62)
        column = made.take(column.codes) if isinstance(column, Coded) else made
    if isinstance(column, Mixed):

        def work(_: Array, alike: Any, inner: Refuse) -> Any:
            one = fitted(alike, least, most, inner)
            if least < most:
                return _listed(one, 2**62)
            return Tuples(tuple(item(one, index) for index in range(least)))

        return by_shape(column, work, refuse)
    if isinstance(column, Tuples) and least <= len(column.fields) <= most:
        return column
    lengths = column.lengths()
    are_good = (lengths >= least) & (lengths <= most)
    if are_good.all():
        return column
    rows = without(~are_good, "a wrong number of items to unpack", refuse)
    return column.take(spread(rows, are_good))


def item(column: Any, index: int) -> Any:
    """Return ``row[index]`` of sequences that are known to have it."""
    if isinstance(column, Mixed):
        return merged([(rows, item(one, index)) for rows, one in variants(column)])
    if isinstance(column, Tuples):
        return column.fields[index]
    if not isinstance(column, Lists) and hasattr(column, "item"):
        return column.item(index)
    lists = as_lists(column)
    return lists.items.take((lists.ends if index < 0 else lists.starts) + index)
