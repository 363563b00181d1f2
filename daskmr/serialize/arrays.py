"""Shortcuts for small NumPy arrays, of which a table may hold many thousands.

NumPy's own way of pickling one takes several times as long, both to write and to read.
"""

from __future__ import annotations

import hashlib
import sys
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import Any

from daskmr.core.records import ATOMS

#: An array of more bytes than this is left to NumPy, which pickles it without a copy.
_SMALL_ARRAY = 4096
#: The kinds of dtype that are numbers.
_NUMBERS = "biufc"
#: How many arrays are copied at a time to be hashed.
_HASHED_TOGETHER = 1024


def array_class() -> Any:
    """Return ``numpy.ndarray``, or None if NumPy has not been imported."""
    return getattr(sys.modules.get("numpy"), "ndarray", None)


def reduce_small(array: Any) -> tuple[Any, ...] | None:
    """Return how to pickle an array, if it is a small, writable one of numbers in C order."""
    if 0 < array.nbytes <= _SMALL_ARRAY and array.dtype.kind in _NUMBERS:
        flags = array.flags
        if flags.c_contiguous and flags.writeable:
            return type(array), (array.shape, array.dtype, bytearray(array.tobytes()))
    return None


def summary_of_table(table: Any) -> tuple[Any, ...] | None:
    """Return all that a pickle would show of a dict, list or tuple of small arrays of numbers.

    No Python code runs for each array. Any other value gives None.
    """
    kind = type(table)
    if kind is dict or kind is list or kind is tuple:
        with suppress(Exception):  # Another thread may be changing it.
            return _summary(table)
    return None


def _summary(table: Any) -> tuple[Any, ...] | None:
    kind, array = type(table), array_class()
    values = table.values() if kind is dict else table
    if {*map(type, islice(values, 1))} != {array}:
        return None
    arrays, keys = list(values), list(table) if kind is dict else []
    if set(map(type, arrays)) != {array} or not set(map(type, keys)).issubset(ATOMS):
        return None
    dtypes, flags = list(map(attrgetter("dtype"), arrays)), list(map(attrgetter("flags"), arrays))
    if not (
        all(dtype.kind in _NUMBERS for dtype in set(dtypes))
        and all(map(attrgetter("c_contiguous"), flags))
        and all(map(attrgetter("writeable"), flags))
        and max(map(attrgetter("nbytes"), arrays)) <= _SMALL_ARRAY
        and len(set(map(id, arrays))) == len(arrays)  # A pickle shows which of them are one object.
    ):
        return None
    checksum = hashlib.sha1(usedforsecurity=False)
    for start in range(0, len(arrays), _HASHED_TOGETHER):
        checksum.update(b"".join(map(array.tobytes, arrays[start : start + _HASHED_TOGETHER])))
    return kind.__name__, keys, dtypes, list(map(attrgetter("shape"), arrays)), checksum.digest()
