"""Strings in rows of one width, which a shuffle moves, stores and compares far more quickly.

No kernel of the compiler reads these. A shuffle makes them as it takes a batch, and turns them
back into ``Text`` as it hands one on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.shapes import Column, Composite
from daskmr.columnar.columns.text import CodedText, Text
from daskmr.core.classes import lazy_dataclass

#: A size must be an ASCII byte, so that the rows are valid UTF-8.
_LONGEST = 127


@lazy_dataclass(frozen=True, eq=False)
class Words(Composite):
    """Each row of ``data`` is some words of 64 bits: a byte for the size, zeros, and a string."""

    data: Array
    kind = str

    @classmethod
    def of(cls, text: Text, width: int) -> Words:
        """Copy strings that are all shorter than ``width`` bytes, which is a multiple of 8."""
        starts = text.ends - width
        early = np.flatnonzero(starts < 0)
        starts[early] = 0
        data = text.buffer.windows(starts, width).reshape(-1, width)
        if len(early):
            head = Buffer(bytes(width) + text.buffer.data[:width])
            data[early] = head.windows(text.ends.take(early), width).reshape(-1, width)
        data &= _masks(width).take(text.sizes, axis=0)
        data[:, 0] = text.sizes
        return cls(data)

    @classmethod
    def stacked(cls, parts: Sequence[Any]) -> Words | Text:
        """Return the rows of all ``parts``, which are ``Words`` or ``Text``."""
        if all(isinstance(part, Words) for part in parts):
            width, rows = max(part.data.shape[1] for part in parts), sum(map(len, parts))
            if _is_worth(width, rows, sum(part.data.size for part in parts) - 4 * rows):
                return cls(np.concatenate([part._widened(width) for part in parts]))
        return Text.stacked([as_text(part) for part in parts])  # type: ignore[misc]

    def _widened(self, width: int) -> Array:
        if not (extra := width - self.data.shape[1]):
            return self.data
        words = np.zeros((len(self), width // 8), np.uint64)
        words[:, extra // 8 :] = self.data.view(np.uint64)
        data = words.view(np.uint8)
        data[:, 0], data[:, extra] = self.sizes, 0
        return data

    @property
    def sizes(self) -> Array:
        """The number of bytes in each string."""
        return self.data[:, 0].astype(np.intp)

    def __len__(self) -> int:
        return len(self.data)

    def take(self, rows: Array) -> Words:
        return Words(self.data.take(rows, axis=0))

    def cut(self, start: int, stop: int) -> Words:
        return Words(self.data[start:stop])

    def text(self) -> Text:
        """Return the same strings as ``Text``."""
        ends = np.arange(self.data.shape[1], self.data.size + 1, self.data.shape[1])
        return Text(Buffer(self.data.tobytes()), ends - self.sizes, ends)

    def tolist(self) -> list[str]:
        return self.text().tolist()

    def children(self) -> tuple[Column, ...]:
        return (self.data,)


@cache
def _masks(width: int) -> Array:
    """Return rows of bytes, of which row ``n`` keeps the last ``n``."""
    return np.tril(np.full((width, width), 0xFF, np.uint8), -1)[:, ::-1].copy()


def width_for(text: Text) -> int:
    """Return the least width of ``Words`` that hold these strings."""
    return int(text.sizes.max(initial=0)) // 8 * 8 + 8


def _is_worth(width: int, rows: int, size: int) -> bool:
    """Tell whether strings of ``size`` bytes in all would fill enough of rows of that width."""
    return width <= _LONGEST + 1 and width * rows <= 2 * size + 16 * rows


def _spelled(text: Text) -> Column:
    if isinstance(text, CodedText) and len(text.distinct) < len(text):
        words = _spelled(text.distinct)
        if isinstance(words, Words):
            return words.take(text.codes)
    width = width_for(text)
    return Words.of(text, width) if _is_worth(width, len(text), text.sizes.sum()) else text


def as_words(column: Column) -> Column:
    """Return ``column`` with ``Words`` for each column of strings in it that is even enough."""
    return replaced(column, Text, _spelled)


def as_text(column: Column) -> Column:
    """Undo ``as_words``."""
    return replaced(column, Words, Words.text)


def holds(column: Column, kind: type) -> bool:
    """Tell whether ``column``, or any column in it, is of ``kind``."""
    children = column.children() if isinstance(column, Composite) else ()
    return isinstance(column, kind) or any(holds(child, kind) for child in children)


def replaced(column: Any, kind: type, change: Callable[[Any], Column]) -> Column:
    """Return ``column`` with ``change`` applied to each column in it that is of ``kind``."""
    if isinstance(column, kind):
        return change(column)
    return column.rebuilt(lambda c: replaced(c, kind, change)) if holds(column, kind) else column  # type: ignore[no-any-return]
