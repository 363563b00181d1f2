"""Operations on plain arrays that NumPy lacks, or does more slowly."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskmr.columnar import most_items, require_at_most, require_rows
from daskmr.columnar.columns.buffer import Array


def ramps(firsts: Array, counts: Array) -> Array:
    """Return ``range(first, first + count)`` for each row, end to end."""
    ends = counts.cumsum()
    require_at_most(ends[-1] if len(ends) else 0, most_items(), "too many items to copy")
    steps: Array = (firsts - ends + counts).repeat(counts)
    steps += np.arange(len(steps))
    return steps


def changes(first: Array, *others: Array) -> Array:
    """Say which rows differ from the one before in any of the arrays. The first row does."""
    are_new = np.ones(len(first), bool)
    np.not_equal(first[1:], first[:-1], out=are_new[1:])
    for array in others:
        are_new[1:] |= array[1:] != array[:-1]
    return are_new


def distinct(ints: Array) -> tuple[Array, Array]:
    """Return the distinct ``ints``, and where each row is among them."""
    if not len(ints) or (span := int(ints.max()) - (low := int(ints.min()))) > 4 * len(ints):
        return np.unique(ints, return_inverse=True)
    # Marking the ints that occur takes less time than sorting the rows.
    is_used, places = np.zeros(span + 1, bool), ints - low if low else ints
    is_used[places] = True
    return np.flatnonzero(is_used) + low, (is_used.cumsum() - 1).take(places)


def slice_bounds(sizes: Array, part: slice) -> tuple[Array, Array]:
    """Return where a slice without a step begins and ends in sequences of these sizes."""

    def clamp(index: int) -> Array:
        return np.minimum(sizes, index) if index >= 0 else np.maximum(sizes + index, 0)

    low = clamp(part.start or 0)
    return low, sizes if part.stop is None else np.maximum(low, clamp(part.stop))


def offsets_of(sizes: Array, index: int | Array) -> Any:
    """Return how far ``index``, which may be negative, is from the start of each sequence."""
    if isinstance(index, int):
        require_rows(sizes > max(index, ~index), "an index out of range")
        return index if index >= 0 else sizes + index
    require_rows(sizes > np.maximum(index, ~index), "an index out of range")
    return index + sizes * (index < 0)
