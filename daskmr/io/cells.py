"""Columns as the cells of the text formats. Only a task that has columns imports this."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import (
    Coded,
    Column,
    Dicts,
    JsonLines,
    Lists,
    Mixed,
    Moments,
    Nones,
    Nullable,
    Tuples,
)
from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.formatting import Fragment, digits, floats_spelled, glued, has_exponent
from daskmr.columnar.kernels.json_text import json_fragments
from daskmr.io.writers import cell, json_cells


def _leaves(column: Column) -> Iterator[Any]:
    """Yield the columns of strings and numbers within ``column``, if it holds only plain JSON."""
    match column:
        case Text() | np.ndarray():
            yield column
            return
        case Nones() | JsonLines():
            return
        case Tuples():
            inner = column.fields
        case Dicts() if all(type(name) is str for name in column.names):
            inner = column.fields
        case Lists() if column.kind in (list, tuple):
            inner = (column.items,)
        case Nullable():
            inner = (column.column,)
        case Mixed():
            inner = column.columns
        case _:
            raise Unsupported("a value that is written by Python")
    for part in inner:
        yield from _leaves(part)


def _with_iso_times(column: Column) -> Column:
    """Return ``column`` with JSON's text for the dates and datetimes in its rows or fields."""
    match column:
        case Coded() | Moments() if column.kind in (date, datetime):
            from msgspec import to_builtins

            if isinstance(column, Moments):
                return Text.of(to_builtins(column.tolist()))
            used: Any = column.rebuilt(lambda codes: codes)
            return Text.of(to_builtins(used.objects)).take(used.codes)
        case Tuples() | Dicts():
            return column.rebuilt(_with_iso_times)
        case Nullable():
            return Nullable(_with_iso_times(column.column), column.valid)
    return column


def compact_json(column: Column, as_msgspec: bool = False) -> list[Fragment]:
    """Return each row's JSON in fragments, as the standard library spells it, or msgspec too."""
    column = _with_iso_times(column)
    for leaf in _leaves(column):
        if as_msgspec and isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f":
            require(not has_exponent(leaf).any(), "a float that msgspec spells its own way")
    return json_fragments(column, ensure_ascii=False, separators=(",", ":"), as_msgspec=as_msgspec)


def replaced(text: Text, rows: Array, others: Text) -> Text:
    """Return ``text`` with ``others`` in the given rows."""
    chosen = np.arange(len(text))
    chosen[rows] = len(text) + np.arange(len(rows))
    return Text.stacked([text, others]).take(chosen)


def cells(column: Column) -> Text:
    """Return ``cell(row)``."""
    match column:
        case Text():
            return column
        case np.ndarray() if column.dtype.kind == "i":
            return digits(column)
        case np.ndarray() if column.dtype.kind == "f":
            return floats_spelled(column, cell)
        case np.ndarray():
            return Text.of(["False", "True"]).take(column.astype(np.intp))
        case Coded():
            used: Any = column.rebuilt(lambda codes: codes)
            return _by_python(Coded(np.arange(len(used.objects)), used.objects)).take(used.codes)
        case Nullable():
            text = cells(column.column)
            return Text(text.buffer, text.starts, np.where(column.valid, text.ends, text.starts))
        case Tuples() | Lists() | Dicts() | JsonLines():
            with suppress(Unsupported):
                return glued(compact_json(column), len(column))
    return _by_python(column)


def _by_python(column: Column) -> Text:
    try:
        rows = column.tolist()
        return Text.of(json_cells(rows) or list(map(cell, rows)))
    except TypeError:
        # The rows raise it again, for the first pair rather than for the first column.
        raise Unsupported("a value that cannot be written") from None


def has_none(column: Column) -> bool:
    """Tell whether any row may be ``None``."""
    if isinstance(column, Mixed):
        return any(map(has_none, column.columns))
    return not isinstance(column, Text | np.ndarray | Tuples | Lists | Dicts)


def count_controls(buffer: Buffer) -> int:
    """Count the control characters, such as tabs and line ends."""
    return int(np.count_nonzero(buffer.bytes < ord(" ")))


def holding(text: Text, characters: str) -> Array:
    """Say which rows hold any of these ASCII ``characters``."""
    found = np.zeros(len(text), bool)
    for character in characters:
        if character.encode() in text.buffer.data:
            found |= text.contains(character)
    return found


def escaped(text: Text, escapes: dict[str, str]) -> Text:
    """Return ``text`` with each key of ``escapes`` replaced by its value, in that order."""
    for old, new in escapes.items():
        if old.encode() in text.buffer.data:
            text = text.replace(old, new)
    return text


def starting_with(text: Text, first_bytes: bytes) -> Array:
    """Return the rows whose first byte is one of these."""
    wanted = np.zeros(256, bool)
    wanted[list(first_bytes)] = True
    return np.flatnonzero(wanted.take(text.buffer.padded.take(text.starts)) & (text.sizes > 0))


def between_quotes(text: Text, are_quoted: Array) -> list[Fragment]:
    """Return the fragments of ``text`` with double quotes around the rows that ``are_quoted``."""
    if not are_quoted.any():
        return [text]
    quotes = Text.of(["", '"']).take(are_quoted.astype(np.intp))
    return [quotes, text, quotes]
