"""What can be asked of a column of any type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.shapes import (
    Coded,
    Column,
    Composite,
    Lists,
    Mixed,
    Nones,
    Nullable,
    Objects,
    Tuples,
)
from daskmr.columnar.columns.text import Text, encode


def is_uniform(column: Column) -> bool:
    """Tell whether all rows are numbers of one type, strings, ``None``, or tuples of those."""
    if isinstance(column, Tuples):
        return column.kind is tuple and all(map(is_uniform, column.fields))
    return isinstance(column, np.ndarray | Text | Nones)


def has_nan(column: Any) -> bool:
    """Tell whether any array in ``column``, at any depth, has a NaN."""
    if isinstance(column, Composite):
        return any(map(has_nan, column.children()))
    are_floats = isinstance(column, np.ndarray) and column.dtype.kind == "f"
    return are_floats and bool(np.isnan(column).any())


def changeables(column: Column) -> int:
    """Count the lists and dicts that a row may have side by side. Two stands for more."""
    if not isinstance(column, Composite):
        return 0
    counts = [0, *map(changeables, column.children())]
    if isinstance(column, Mixed | Nullable):
        return max(counts)
    inside = 2 * max(counts) if isinstance(column, Lists) else sum(counts)
    return max(inside, issubclass(column.kind, list | dict))


def variants(column: Column) -> list[tuple[Array, Column]]:
    """Take a column apart into some that are not ``Mixed`` or ``Nullable``, each with its rows."""
    if isinstance(column, Mixed):
        parts = [(np.flatnonzero(column.tags == n), one) for n, one in enumerate(column.columns)]
    elif isinstance(column, Nullable):
        valid, nulls = np.flatnonzero(column.valid), np.flatnonzero(~column.valid)
        parts = [(valid, column.column.take(valid)), (nulls, Nones(len(nulls)))]
    else:
        return [(np.arange(len(column)), column)]
    return [
        (rows.take(some), one) for rows, part in parts if len(rows) for some, one in variants(part)
    ]


def _tested(column: Any, test: Callable[[Any], Any], in_python: Callable[[Any], object]) -> Array:
    """Return a bool for each row. ``test`` gets columns of one shape, and ``in_python`` objects."""
    if isinstance(column, Nullable):
        return np.where(
            column.valid, _tested(column.column, test, in_python), bool(in_python(None))
        )
    if isinstance(column, Mixed):
        found = np.empty(len(column), bool)
        for rows, one in variants(column):
            found[rows] = _tested(one, test, in_python)
        return found
    if isinstance(column, Coded | Objects):
        found = np.fromiter(map(in_python, column.objects), bool, len(column.objects))
        return found.take(column.codes) if isinstance(column, Coded) else found
    return np.asarray(test(column))


def truth(column: Any) -> Array:
    """Return ``bool(row)``."""

    def test(one: Any) -> Any:
        if isinstance(one, np.ndarray):
            return one.astype(bool, copy=False)
        if isinstance(one, Nones):
            return np.zeros(len(one), bool)
        if hasattr(one, "truth"):
            return one.truth()
        require(hasattr(one, "lengths"), "an operand of another type")
        return (one.sizes if isinstance(one, Text) else one.lengths()) != 0

    return _tested(column, test, bool)


def is_none(column: Any) -> Array:
    """Return ``row is None``."""
    return _tested(
        column, lambda one: np.full(len(one), isinstance(one, Nones)), lambda row: row is None
    )


def equals(column: Any, string: str) -> Array:
    """Return ``row == string``."""

    def test(one: Any) -> Any:
        if isinstance(one, Text):
            return one.equals(encode(string))
        return np.zeros(len(one), bool)

    return _tested(column, test, lambda row: row == string)


def compacted(column: Column) -> Column:
    """Return ``column`` without the items, text and scans that its rows do not need."""
    if isinstance(column, Composite):
        return column.rebuilt(compacted)
    if isinstance(column, np.ndarray):
        is_part = isinstance(column.base, np.ndarray) and column.base.nbytes > 2 * column.nbytes
        return column.copy() if is_part else column
    if 4 * column.sizes.sum() < column.buffer.size:
        return column.packed()
    return Text(Buffer(column.buffer.data), compacted(column.starts), compacted(column.ends))  # type: ignore[arg-type]


def nbytes(column: Column) -> int:
    """Return the bytes that ``column`` holds. A buffer that strings share is counted once."""
    total, buffers, pending = 0, set(), [column]
    while pending:
        one = pending.pop()
        if isinstance(one, Composite):
            total += 64 * len(one.objects) if isinstance(one, Coded | Objects) else 0
            pending += one.children()
        elif isinstance(one, Text):
            total += 16 * len(one)
            buffers.add(one.buffer)
        else:
            total += getattr(one, "nbytes", 0)
    return total + sum(buffer.size for buffer in buffers)
