"""Copying a tuple of numbers and small arrays, such as the statistics that a numeric mapper yields.

A loop over its parts would take twice as long as copying the arrays. So each layout of tuple
gets a function of its own, with no loop.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations, compress
from typing import Any

#: A larger array may be a table, which a subclass of ``Copier`` leaves as it is.
_SMALL_ARRAY_BYTES = 4096
#: The weight of a tuple, and of each place in it.
_TUPLE_BYTES, _PLACE_BYTES = 64, 80

_IS_ARRAY = "type({0}) is array and {0}.nbytes < {1} and not {0}.dtype.hasobject"
# Only ints and strings vary in size, and weighing one of NumPy's numbers is slow.
_IS_PLAIN = (
    "(type({0}) in scalars or type({0}) in (int, str) and (weight := weight + {0}.__sizeof__()))"
)
_SOURCE = """
def copy(copier, whole):
    if len(whole) == {length}:
        {parts}, = whole
        weight = {weight}
        if {tests}:
            {copies}
            copier.weight += weight + {sizes}
            copier.changeable = True
            return {parts},
"""


@lru_cache(maxsize=256)
def copier_for(
    are_arrays: tuple[bool, ...], array: type, scalars: Any
) -> Callable[[Any, Any], Any]:
    """Return a function of a ``Copier`` and a tuple, which gives the tuple's copy or else None.

    It takes tuples that have different arrays in these places, and ints, strings or ``scalars``
    in the others.
    """
    parts = [f"part{place}" for place in range(len(are_arrays))]
    arrays = list(compress(parts, are_arrays))
    tests = [
        (_IS_ARRAY if one in arrays else _IS_PLAIN).format(one, _SMALL_ARRAY_BYTES) for one in parts
    ]
    tests += [f"{one} is not {other}" for one, other in combinations(arrays, 2)]
    source = _SOURCE.format(
        length=len(parts),
        parts=", ".join(parts),
        tests=" and ".join(tests),
        copies="; ".join(f"{one} = {one}.copy('K')" for one in arrays),
        weight=_TUPLE_BYTES + _PLACE_BYTES * len(parts),
        sizes=" + ".join(f"{one}.__sizeof__()" for one in arrays),
    )
    namespace: dict[str, Any] = {"__name__": __name__, "array": array, "scalars": scalars}
    exec(compile(source, "<copy of a tuple>", "exec"), namespace)
    return namespace["copy"]  # type: ignore[no-any-return]
