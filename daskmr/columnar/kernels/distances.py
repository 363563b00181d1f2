"""``math.dist`` and ``math.hypot``, to the last bit.

Python finds a distance with about 100 bits, and rounds that once. These kernels find it with about
70, which round to the same float unless they are all but halfway between two. Python does those.
"""

from __future__ import annotations

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.kernels.containers.sequences import fixed
from daskmr.columnar.kernels.numbers import by_math

#: So many coordinates at a time stay in the cache.
_AT_ONCE = 2**14
#: The squares of a shorter distance's parts may lose bits, and those of a longer one's overflow.
_SHORTEST, _LONGEST = 1e-100, 1e153
#: A column of lists is taken apart once, though it is usually measured against many centres.
_COORDINATES: WeakKeyDictionary[Any, tuple[Array, ...]] = WeakKeyDictionary()


def dist(first: Any, second: Any) -> Array:
    """Return ``math.dist(first, second)``. Either may be one point for all the rows."""
    ours, theirs = _coordinates(first), _coordinates(second)
    require(len(ours) == len(theirs), "points of several shapes")
    return hypot(*(np.subtract(*pair, dtype=np.float64) for pair in zip(ours, theirs)))


def _coordinates(points: Any) -> Any:
    if isinstance(points, tuple | list):
        are_usual = (type(x) is float or (type(x) is int and abs(x) < 2**63) for x in points)
        require(all(are_usual), "a point with unusual coordinates")
        return points
    if known := _COORDINATES.get(points):
        return known
    fields = getattr(fixed(points), "fields", ())
    require(fields and all(type(one) is np.ndarray for one in fields), "points of several shapes")
    _COORDINATES[points] = fields
    return fields


def hypot(*sides: Array) -> Array:
    """Return ``math.hypot(*sides)``."""
    lengths, step = np.empty(len(sides[0])), _AT_ONCE // len(sides)
    for start in range(0, len(lengths), step):
        some = np.array([side[start : start + step] for side in sides], np.float64)
        lengths[start : start + step] = _lengths(some)
    unsure = np.flatnonzero(np.isnan(lengths))
    lengths[unsure] = by_math(math.hypot, *(side.take(unsure) for side in sides))
    return lengths


def _lengths(sides: Array) -> Array:
    """Return the length of each column of ``sides``, or NaN where its rounding is in doubt."""
    rough = np.sqrt(np.einsum("ij,ij->j", sides, sides))
    # Adding a large number and taking it away leaves multiples of one unit, with at most 26 bits.
    # So their squares, and the sums of those, are exact.
    large = rough * 2.0**28
    heads, head = sides + large, rough + large - large
    heads -= large
    # The squares of the sides add up to this much more than the square of the head.
    excess = np.einsum("ij,ij->j", heads, heads) - head * head
    tails = sides - heads
    heads += sides
    excess += np.einsum("ij,ij->j", heads, tails)
    tail, doubt = excess / (head + rough), rough * 2.0**-64
    least, most = head + (tail - doubt), head + (tail + doubt)
    return np.where((least == most) & (rough > _SHORTEST) & (rough < _LONGEST), least, np.nan)
