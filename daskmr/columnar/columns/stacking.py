"""Joining columns end to end, whatever their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.instances import Instances
from daskmr.columnar.columns.json_lines import JsonLines
from daskmr.columnar.columns.moments import Moments
from daskmr.columnar.columns.queries import variants
from daskmr.columnar.columns.shapes import (
    Coded,
    Column,
    Composite,
    Dicts,
    Lists,
    Maps,
    Mixed,
    Nones,
    Nullable,
    Objects,
    Tuples,
    type_of,
    with_nulls,
)
from daskmr.columnar.columns.text import Text
from daskmr.columnar.columns.words import Words

#: A column has at most this many shapes of tuple, of list or of dict. More are made one.
MAX_SHAPES = 8


def stacked(columns: Sequence[Any]) -> Column:
    """Return the rows of all ``columns``. If their shapes differ, it is ``Mixed`` or ``Nullable``.

    Tuples of one length, and dicts with the same keys, are stacked field by field.
    """
    columns = [column for column in columns if len(column)] or columns[:1]
    if len(columns) == 1:
        return columns[0]  # type: ignore[no-any-return]
    if (records := _as_records(columns)) is not None:
        return records  # type: ignore[no-any-return]
    columns = _all_ordinary(columns)
    if any(isinstance(column, Objects) for column in columns):
        return Objects([row for column in columns for row in column.tolist()])
    shapes = set(map(_shape, columns))
    if len(shapes) == 1 and not isinstance(columns[0], Mixed | Nullable):
        return _stacked_alike(columns)
    if (mixed := _stacked_by_tags(columns)) is not None:
        return mixed
    parts, start = [], 0
    for column in columns:
        parts += [(rows + start, one) for rows, one in variants(column)]
        start += len(column)
    return merged(parts)


def _stacked_by_tags(columns: Sequence[Any]) -> Mixed | None:
    """Stack ``Mixed`` columns that have the same simple shapes, with no need to number rows."""
    if not all(isinstance(one, Mixed) for one in columns):
        return None
    shapes = [list(map(_shape, one.columns)) for one in columns]
    first, distinct = shapes[0], set(shapes[0])
    parts = [part for one in columns for part in one.columns]
    are_simple = all(
        type(part) in (np.ndarray, Text, Words, Tuples, Dicts) and len(part) for part in parts
    )
    are_alike = all(len(some) == len(distinct) and set(some) == distinct for some in shapes)
    if not (are_simple and are_alike and 1 < len(first) <= MAX_SHAPES):
        return None
    tags = [
        one.tags if some == first else np.array(list(map(first.index, some))).take(one.tags)
        for one, some in zip(columns, shapes)
    ]
    alike = (stacked([part for part in parts if _shape(part) == shape]) for shape in first)
    return Mixed(np.concatenate(tags).astype(np.uint8, copy=False), tuple(alike))


def merged(parts: Sequence[tuple[Array, Any]]) -> Column:
    """Undo ``variants``: put each column at its ascending rows. Together they cover all rows."""
    parts = [(rows.take(some), one) for rows, part in parts for some, one in variants(part)]
    parts = [part for part in parts if len(part[0])] or parts[:1]
    if len(parts) < 2:
        return parts[0][1] if parts else Nones(0)
    by_shape: dict[object, list[tuple[Array, Any]]] = {}
    for (rows, _), one in zip(parts, _generalized(_all_ordinary([one for _, one in parts]))):
        by_shape.setdefault(_shape(one), []).append((rows, one))
    nulls = by_shape.pop(Nones, [])
    size = sum(len(rows) for rows, _ in parts)
    if not by_shape:
        return Nones(size)
    tags, columns = np.zeros(size, np.uint8), []
    for tag, alike in enumerate(by_shape.values()):
        rows = np.concatenate([rows for rows, _ in alike])
        column = stacked([one for _, one in alike])
        tags[rows] = tag
        if not (rows[1:] > rows[:-1]).all():
            column = column.take(rows.argsort(kind="stable"))
        columns.append(column)
    if not nulls:
        return Mixed(tags, tuple(columns)) if columns[1:] else columns[0]
    valid = np.ones(size, bool)
    for rows, _ in nulls:
        valid[rows] = False
    return with_nulls(Mixed(tags[valid], tuple(columns)) if columns[1:] else columns[0], valid)


def _as_records(columns: Sequence[Any]) -> Any:
    """Stack ``Records`` without converting their fields, or return None."""
    records = next((one for one in columns if hasattr(one, "stacked_lazily")), None)
    return None if records is None else records.stacked_lazily(columns)


def _all_ordinary(columns: Sequence[Any]) -> list[Any]:
    """Do ``_ordinary`` to each column, except to dicts that all stack as records."""
    dicts = [one for one in columns if type_of(one) is dict]
    if (records := _as_records(dicts)) is None:
        return list(map(_ordinary, columns))
    bounds = pairwise(np.cumsum([0, *map(len, dicts)]))
    return [
        records.take(np.arange(*next(bounds))) if type_of(one) is dict else _ordinary(one)
        for one in columns
    ]


def _ordinary(column: Any) -> Any:
    """Return a column of a kernel's own type, such as ``TokenLists``, as one of a general type."""
    if isinstance(column, np.ndarray | Text | Composite):
        return column
    with suppress(Unsupported):
        return column.plain() if hasattr(column, "plain") else as_lists(column)
    require(hasattr(column, "tolist"), "values of several types")
    return Objects(column.tolist())


def _shape(column: Any) -> object:
    """Return what is equal for columns that stack without tags."""
    if isinstance(column, Tuples):
        return Tuples, column.kind, len(column.fields)
    if isinstance(column, Dicts):
        return Dicts, column.names
    if isinstance(column, Instances):
        return Instances, column.cls
    if isinstance(column, Moments):
        return Moments, column.kind, column.offsets is None
    if isinstance(column, Nones | Coded | Objects | Mixed | Nullable):
        return type(column)
    return Text if isinstance(column, Text | Words) else (type(column), type_of(column))


def _generalized(columns: list[Any]) -> list[Any]:
    """Give up fixed shapes where they are many, or where others of their type have none."""
    if any(isinstance(one, JsonLines) for one in columns):
        columns = list(map(JsonLines.if_possible, columns))
    for kind, fixed, general in (
        (list, Tuples, as_lists),
        (tuple, Tuples, as_lists),
        (dict, Dicts, as_maps),
    ):
        alike = [one for one in columns if type_of(one) is kind and not _are_empty_dicts(one)]
        if len(set(map(_shape, alike))) > MAX_SHAPES or not all(
            type(one) is fixed for one in alike
        ):
            columns = [
                general(one) if type(one) is fixed and one.kind is kind else one for one in columns
            ]
    return columns


def _are_empty_dicts(column: Any) -> bool:
    """Tell whether every row is ``{}``. That is a shape too, though ``Dicts`` cannot hold it."""
    return isinstance(column, Maps) and not column.lengths().any()


def _stacked_alike(columns: Sequence[Any]) -> Column:
    first = columns[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(columns)
    if isinstance(first, Text | Words):
        return Words.stacked(columns)
    if isinstance(first, Nones):
        return Nones(sum(map(len, columns)))
    if isinstance(first, Tuples | Dicts):
        fields = map(stacked, zip(*(column.fields for column in columns)))
        return first.rebuilt(lambda _: next(fields))
    if isinstance(first, Maps):
        return first.rebuilt(lambda _: stacked([column.entries for column in columns]))
    if isinstance(first, JsonLines):
        return first.rebuilt(lambda _: stacked([column.lines for column in columns]))
    if isinstance(first, Instances):
        return first.rebuilt(lambda _: stacked([column.contents for column in columns]))
    if isinstance(first, Moments):
        arrays = zip(*(column.children() for column in columns))
        return first.made_of(list(map(np.concatenate, arrays)))
    if isinstance(first, Coded):
        shifts = np.cumsum([0, *(len(column.objects) for column in columns)])
        codes = np.concatenate([column.codes + shift for column, shift in zip(columns, shifts)])
        return Coded(codes, [one for column in columns for one in column.objects])
    # Unused items are dropped, but rows that share their items go on sharing them.
    parts = [
        one if one.lengths().sum() > len(one.items) else one.rebuilt(lambda items: items)
        for one in columns
    ]
    shifts = np.cumsum([0, *(len(one.items) for one in parts)])
    starts = np.concatenate([one.starts + shift for one, shift in zip(parts, shifts)])
    ends = np.concatenate([one.ends + shift for one, shift in zip(parts, shifts)])
    return Lists(stacked([one.items for one in parts]), starts, ends, first.kind)


def interleaved(columns: Sequence[Any]) -> Column:
    """Return the first row of each of ``columns``, then the second of each, and so on."""
    count, rows = len(columns), len(columns[0])
    return stacked(columns).take(np.arange(count * rows).reshape(count, rows).T.ravel())


def as_lists(column: Any) -> Lists:
    """Return any column of lists, or of tuples, as ``Lists``."""
    if isinstance(column, Lists):
        return column
    if hasattr(column, "as_lists") and type_of(column) is list:
        return column.as_lists()  # type: ignore[no-any-return]
    if isinstance(column, Tuples):
        return Lists.of_lengths(interleaved(column.fields), column.lengths(), column.kind)
    if hasattr(column, "flattened") and type_of(column) is list:
        is_new = column.changes() if hasattr(column, "changes") else None
        if is_new is None or is_new.all():
            return Lists.of_lengths(column.flattened(), column.lengths())
        # In a loop, each row comes once for every turn. Its items are listed only once.
        return as_lists(column.take(np.flatnonzero(is_new))).take(is_new.cumsum() - 1)
    if isinstance(column, Mixed) and column.kind in (list, tuple):
        return as_lists(merged([(rows, as_lists(one)) for rows, one in variants(column)]))
    raise Unsupported("an operand of another type")


def as_maps(column: Any) -> Maps:
    """Return any column of dicts as ``Maps``."""
    if isinstance(column, Maps):
        return column
    if isinstance(column, Dicts):
        names = Text.of(column.names).take(np.tile(np.arange(len(column.names)), len(column)))
        return Maps(Lists.of_lengths(Tuples((names, interleaved(column.fields))), column.lengths()))
    if isinstance(column, Mixed) and column.kind is dict:
        return as_maps(merged([(rows, as_maps(one)) for rows, one in variants(column)]))
    raise Unsupported("an operand of another type")
