"""``csv.reader`` of one line at a time, for a column of lines."""

from __future__ import annotations

import csv
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, only_if, require
from daskmr.columnar.buffer import Array, rank, unquoted
from daskmr.columnar.columns import Lists, Tuples
from daskmr.columnar.text import Text

_QUOTE = ord('"')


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
    starts = np.zeros_like(cuts)
    np.add(cuts[:-1], 1, out=starts[1:])
    return Text(lines.buffer, starts, cuts), rank(cuts, lines.ends)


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
        rows = np.unique(tokens.starts.searchsorted(doubled, side="right") - 1)
        tokens = tokens.patched(
            rows, [one.replace('""', '"') for one in tokens.take(rows).tolist()]
        )
    return tokens, lasts
