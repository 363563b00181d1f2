"""Adding to the items of a list of numbers, for each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Lists, Tuples, type_of, variants
from daskmr.columnar.kernels.containers.sequences import fields_of, iterated, require_room
from daskmr.columnar.kernels.numbers import FLOAT_LIMIT, floats_or_ints, magnitude


def added_up(start: list[Any], is_short: bool, column: Any) -> Column:
    """Return a copy of ``start`` after ``copy[place] += amount``, for each pair in a row."""
    additions, width = iterated(column), len(start)
    require_room(lengths := np.full(len(additions), width))
    require(len(additions.items), "nothing to add")
    places, amounts = (field.items for field in fields_of(additions))
    if not isinstance(places, np.ndarray) or type_of(places) is not int:
        raise Unsupported("places that are no ints")
    require(-width <= places.min() and places.max() < width, "an index out of range")
    cells = additions.owners() * width + places + width * (places < 0)
    # Ints are added as floats, which is exact while they are small. A bin that gets a float is one.
    first, numbers = np.array(start), np.empty(len(cells))
    are_floats = np.full(len(additions) * width, type_of(first) is float)
    for rows, some in variants(amounts):
        if not isinstance(some, np.ndarray):
            raise Unsupported("amounts that are not numbers")
        numbers[rows] = some
        if type_of(some) is float:
            are_floats[cells.take(rows)] = True
        else:
            most = magnitude(some) * int(additions.lengths().max())
            require(most < FLOAT_LIMIT // 2, "a large int")
    require(type_of(first) is float or magnitude(first) < FLOAT_LIMIT // 2, "a large int")
    sums = np.tile(first.astype(np.float64), len(additions))
    np.add.at(sums, cells, numbers)  # This adds in order.
    if not is_short:
        return Lists.of_lengths(floats_or_ints(sums, are_floats), lengths)
    fields = (floats_or_ints(sums[n::width], are_floats[n::width]) for n in range(width))
    return Tuples(tuple(fields), list)
