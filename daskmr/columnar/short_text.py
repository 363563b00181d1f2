"""Short strings spelled as ints, which the hash shuffle moves and compares far more quickly.

A column of such strings is ``Tuples`` of a kind of its own, with a field for each word of 64 bits.
The words hold a string's bytes and then zeros, and the last byte of all is the string's size.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskmr.columnar.buffer import Buffer
from daskmr.columnar.columns import Column, Dicts, Tuples, stacked
from daskmr.columnar.text import LOW_BYTES, Text

_MOST_WORDS = 2


class _Words:
    """The kind of those tuples."""


def as_words(column: Column) -> Column:
    """Return ``column`` with words in place of its strings, or those of its fields, where short."""
    if isinstance(column, Tuples | Dicts):
        return column.rebuilt(as_words)
    if not isinstance(column, Text) or (width := column.sizes.max() // 8 + 1) > _MOST_WORDS:
        return column
    read, sizes = column.buffer.words(column.starts, width), column.sizes
    words = [read[n::width] & LOW_BYTES.take(sizes - 8 * n, mode="clip") for n in range(width)]
    words[-1] |= sizes.astype(np.uint64) << np.uint64(56)
    return Tuples(tuple(word.view(np.int64) for word in words), _Words)


def as_text(column: Column) -> Column:
    """Undo ``as_words``."""
    if not isinstance(column, Tuples | Dicts):
        return column
    if column.kind is not _Words:
        return column.rebuilt(as_text)
    words = np.stack(column.fields, axis=1).astype("<i8", copy=False)  # type: ignore[arg-type]
    starts = np.arange(0, words.nbytes, 8 * len(column.fields))
    return Text(Buffer(words.tobytes()), starts, starts + (words[:, -1] >> 56))


def stacked_words(columns: Sequence[Column]) -> Column:
    """Stack columns that may have words, and keep those where all are spelled alike."""
    if len(set(map(_spelling, columns))) > 1:
        columns = list(map(as_text, columns))
    return stacked(columns)


def _spelling(column: Column) -> object:
    if isinstance(column, Tuples | Dicts):
        return column.kind, getattr(column, "names", ()), *map(_spelling, column.fields)
    return None
