"""The functions that ``types=`` stands for. None of them guesses."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from daskmr.io.columns import Converters

_MOMENTS: tuple[object, ...] = (date, datetime, time)
_NUMBERS = (int, float, Decimal)
_MINUS = "\N{MINUS SIGN}"
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_POINT_OR_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")
# pandas writes the integers of a column that has gaps as 5.0.
_WHOLE = re.compile(r"\s*([-+]?\d+)\.00?\s*")
# These separate thousands in French, Swiss and other locales, and never mean anything else.
_GROUP_MARKS = re.compile("(?<=\\d)[ \xa0\u202f'](?=\\d)")
_GROUPED = {
    ".": re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*"),
    ",": re.compile(r"\s*[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*"),
}


class ColumnTypes(NamedTuple):
    """The options ``types=`` and ``decimal=``."""

    kinds: Converters
    decimal: str | None

    def converters(self, delimiter: str) -> Converters:
        """Return a function for each column that is not text, in a file with this delimiter."""
        return {
            column: _converter(kind, self.decimal, delimiter)
            for column, kind in self.kinds.items()
            if kind is not str
        }


def _converter(
    kind: Callable[[str], Any], decimal: str | None, delimiter: str
) -> Callable[[str], Any]:
    if kind is bool:
        return _truth
    if kind in _MOMENTS:
        return partial(_iso, kind)
    if kind in _NUMBERS and decimal is not None:
        return partial(_marked_number, kind, decimal)
    if kind in (float, Decimal) and delimiter == ";":
        return partial(_unmarked_number, kind)
    return kind


def convert_one(
    column: str, cell: str, kind: Callable[[str], Any], convert: Callable[[str], Any]
) -> object:
    """Convert one cell, or raise a ``ValueError`` that says why it cannot be.

    This also accepts the rare spellings that are too slow to look for in every cell.
    """
    try:
        return convert(cell) if cell else None
    except Exception as error:
        if not cell.strip():
            return None
        if kind in _NUMBERS and _MINUS in cell:
            return convert_one(column, cell.replace(_MINUS, "-"), kind, convert)
        if kind is int and (whole := _WHOLE.fullmatch(cell)):
            return int(whole[1])
        raise ValueError(_refusal(column, kind, cell, error)) from None


def _refusal(column: str, kind: Callable[[str], Any], cell: str, error: Exception) -> str:
    """Say why a cell could not be converted, and what to try."""
    name = getattr(kind, "__name__", repr(kind))
    if kind in _MOMENTS:
        why = "only ISO 8601 is read, as in 2024-12-31; for another form give types= a function"
    elif kind in _NUMBERS and re.fullmatch(r"[-+\d\s']*(?:[.,]|\d[\s']\d)[\d.,\s]*", cell):
        why = "say which is the decimal mark, with decimal='.' or decimal=','"
        if kind is int:
            why = f"use float, or if that mark separates thousands, {why}"
    elif kind in _NUMBERS:
        why = "it is not a plain number; to read it, give types= a function"
    else:
        why = f"{type(error).__name__}: {error}"
    return f"column {column!r} holds {cell[:80]!r}, which cannot be read as {name}: {why}"


def _truth(cell: str) -> bool:
    try:
        return _TRUTHS[cell.strip().lower()]
    except KeyError:
        raise ValueError(f"expected one of {', '.join(_TRUTHS)}") from None


def _iso(kind: Any, cell: str) -> object:
    return kind.fromisoformat(cell.strip())


def _marked_number(kind: Callable[[str], Any], decimal: str, cell: str) -> object:
    thousands = "," if decimal == "." else "."
    if " " in cell or "'" in cell or not cell.isascii():
        cell = _GROUP_MARKS.sub(thousands, cell)
    if thousands in cell and not _GROUPED[decimal].fullmatch(cell):
        raise ValueError(cell)
    return kind(cell.replace(thousands, "").replace(decimal, "."))


def _unmarked_number(kind: Callable[[str], Any], cell: str) -> object:
    # Semicolons come from places where 1.234 is written for 1234.
    if _POINT_OR_THOUSANDS.fullmatch(cell):
        raise ValueError(cell)
    return kind(cell)
