"""``csv.reader`` of one line at a time, for a column of lines, and the records of such lines."""

from __future__ import annotations

import csv
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, only_if, require
from daskmr.columnar.columns import Column, Lists, Tuples
from daskmr.columnar.columns.arrays import distinct
from daskmr.columnar.columns.buffer import Array, rank, unquoted
from daskmr.columnar.columns.shapes import with_nulls
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.numbers import to_float, to_int
from daskmr.columnar.kernels.tables import NamedFields
from daskmr.core.records import CsvForm

_QUOTE = ord('"')
#: Python reads many of the floats that are longer than this, so Arrow's reader is quicker.
_SHORT_FLOAT = 15


def single_lines(text: Text) -> Tuples:
    """Return ``list(io.StringIO(row))``, for rows that are one line."""
    is_single = (text.sizes > 0) & ~text.contains("\n")
    return only_if(is_single, "no line of CSV, or several", Tuples((text,), list))  # type: ignore[no-any-return]


def reader(lines: Any, delimiter: str = ",", quotechar: str = '"') -> Tuples:
    """Return ``list(csv.reader(row))``, for rows that are lists of one line."""
    is_single = isinstance(lines, Tuples) and len(lines.fields) == 1
    require(is_single and isinstance(lines.fields[0], Text), "several lines of CSV")
    try:
        return Tuples((fields(lines.fields[0], delimiter),), list)
    except BadRows as error:
        error.rest = Tuples((error.rest,), list)
        raise


def records(data: bytes, form: CsvForm) -> NamedFields:
    """Return a dict for each line, or raise ``Unsupported`` unless each is a whole, good row."""
    lines = Text.lines(data.replace(b"\r\n", b"\n") if b"\r" in data else data)
    require(len(lines), "no rows")
    rows, width = fields(lines, form.delimiter), len(form.names)
    require((rows.lengths() == width).all(), "a row of another width")
    cells: Any = rows.items

    def text(name: str) -> Text:
        own = slice(form.names.index(name), None, width)
        return Text(cells.buffer, cells.starts[own].copy(), cells.ends[own].copy())

    require(any(text(name).sizes.all() for name in form.names), "a row that may be blank")
    # A bad number is an error even in a column that nothing reads.
    kinds = zip(form.names, form.kinds)
    numbers = {name: _numbers(text(name), kind) for name, kind in kinds if kind is not str}
    return NamedFields(form.names, len(lines), lambda n: numbers[n] if n in numbers else text(n))


def _numbers(text: Text, kind: type) -> Column:
    valid = text.sizes > 0
    if not valid.all():
        present = text.take(np.flatnonzero(valid))
        return with_nulls(_numbers(present, kind) if len(present) else present, valid)
    require(kind is int or (text.sizes > _SHORT_FLOAT).mean() < 0.1, "long floats")
    return to_int(text) if kind is int else to_float(text)


def fields(text: Text, delimiter: str = ",") -> Lists:
    """Return ``next(csv.reader([row], delimiter=delimiter))``."""
    require(delimiter.isascii() and len(delimiter) == 1 and delimiter not in '"\r\n', "a dialect")
    lines = text.apart()
    buffer = lines.buffer
    is_plain = lines.sizes <= csv.field_size_limit()
    if b"\r" in buffer.data:
        is_plain &= ~lines.holds(buffer.places(b"\r"))
    if not lines.is_lines:
        is_plain &= ~lines.holds(buffer.places(b"\n"))
    are_cuts = buffer.bytes == ord(delimiter)
    are_cuts[lines.ends] = True
    if b'"' in buffer.data:
        tokens, lasts = _quoted_tokens(lines, are_cuts, is_plain)
    else:
        tokens, lasts = _between(lines, np.flatnonzero(are_cuts))
    # An empty line has no fields at all.
    parts = Lists(tokens, np.concatenate(([0], lasts[:-1] + 1)), lasts + (lines.sizes > 0))
    return only_if(is_plain, "a line of CSV with unusual quotes", parts)  # type: ignore[no-any-return]


def _between(lines: Text, cuts: Array) -> tuple[Text, Array]:
    """Return the text before each of ``cuts``, and which of those is the last in each line."""
    return Text.up_to(lines.buffer, cuts), rank(cuts, lines.ends)


def _quoted_tokens(lines: Text, are_cuts: Array, is_plain: Array) -> tuple[Text, Array]:
    """Do ``_between`` where there are quotes, and clear ``is_plain`` where they are unusual."""
    buffer = lines.buffer
    are_quotes = buffer.bytes == _QUOTE
    quotes = np.flatnonzero(are_quotes)
    is_odd = np.diff(rank(quotes, lines.ends), prepend=0) & 1 != 0
    if is_odd.any():  # One more quote at the end of such a line keeps it from spoiling the next.
        is_plain &= ~is_odd
        are_quotes[lines.ends[is_odd]] = True
        quotes = np.flatnonzero(are_quotes)
    # A quote opens a field or closes it. Inside a field, one that closes meets one that opens.
    opening, closing = quotes[::2], quotes[1::2]
    are_edges = are_cuts | are_quotes
    stray = (
        opening[~are_edges.take(opening - 1)],
        closing[~are_edges.take(closing + 1, mode="clip")],
    )
    is_plain[lines.ends.searchsorted(np.concatenate(stray))] = False
    tokens, lasts = _between(lines, unquoted(are_cuts, are_quotes))
    is_quoted = (buffer.bytes.take(tokens.starts) == _QUOTE) & (tokens.sizes > 1)
    is_quoted &= buffer.bytes.take(tokens.ends - 1) == _QUOTE  # No span may end inside a character.
    tokens = Text(buffer, tokens.starts + is_quoted, tokens.ends - is_quoted)
    doubled = opening[1:][opening[1:] == closing[:-1] + 1]
    doubled = doubled[buffer.bytes.take(doubled - 1) == _QUOTE]
    if len(doubled):
        rows, _ = distinct(tokens.starts.searchsorted(doubled, side="right") - 1)
        tokens = tokens.patched(
            rows, [one.replace('""', '"') for one in tokens.take(rows).tolist()]
        )
    return tokens, lasts
