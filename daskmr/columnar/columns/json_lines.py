"""Whole JSON records that are still the lines that they were read from.

Converting all the fields of a record costs several times as much as decoding a few of them twice.
So a record goes through a shuffle or a join as text, and whatever takes it decodes what it needs.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, columns
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.shapes import (
    Column,
    Composite,
    Dicts,
    Lists,
    Maps,
    Mixed,
    Nones,
    Nullable,
    Tuples,
    sliced,
)
from daskmr.columnar.columns.text import Text
from daskmr.columnar.columns.words import Words
from daskmr.core.classes import lazy_dataclass

#: The objects of so many rows stay in the processor's cache.
_ROWS_AT_ONCE = 512


@lazy_dataclass(frozen=True, eq=False)
class JsonLines(Composite):
    """A column of dicts. Each of the ``lines`` is known to be a valid JSON object."""

    lines: Text | Words
    kind = dict

    @classmethod
    def if_possible(cls, column: Any) -> Column:
        """Return a column of dicts as lines, if those spell it exactly, or else as it is."""
        if isinstance(column, Dicts | Maps) and is_json(column):
            import msgspec

            return cls(Text.lines(msgspec.json.Encoder().encode_lines(column.tolist())))
        return column  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Array) -> JsonLines:
        return JsonLines(self.lines.take(rows))

    def cut(self, start: int, stop: int) -> JsonLines:
        return self.rebuilt(lambda lines: sliced(lines, start, stop))

    def children(self) -> tuple[Column, ...]:
        return (self.lines,)

    def rebuilt(self, change: Callable[[Any], Any]) -> JsonLines:
        return JsonLines(change(self.lines))

    def text(self) -> Text:
        """Return the lines."""
        return self.lines.text() if isinstance(self.lines, Words) else self.lines

    def tolist(self) -> list[Any]:
        import msgspec

        lines = self.text()
        data = lines.buffer.data if lines.is_lines else lines.as_lines()
        try:
            return msgspec.json.Decoder().decode_lines(data)
        except msgspec.DecodeError:  # Python reads a float that is out of range as infinity.
            return list(map(json.loads, lines.tolist()))

    def spelled(self, without: str | None = None) -> Text:
        """Return the rows as msgspec writes them, perhaps ``without`` a field."""
        import msgspec

        (text := self.text()).require_copyable()
        decoder, encoder, parts = msgspec.json.Decoder(), msgspec.json.Encoder(), []
        for start in range(0, len(text), _ROWS_AT_ONCE):
            some: Any = sliced(text, start, start + _ROWS_AT_ONCE)
            try:
                rows = decoder.decode_lines(some.as_lines())
            except msgspec.DecodeError as error:  # It is a float that Python reads as infinity.
                raise Unsupported(str(error)) from None
            for row in () if without is None else rows:
                row.pop(without, None)
            parts.append(encoder.encode_lines(rows))
        return Text.lines(b"".join(parts))

    def plain(self) -> Column:
        """Return the rows with a column for each field."""
        return columns.from_values(self.tolist(), fresh=True)

    def sample(self) -> bytes:
        """Return the start of a few lines, from which to guess at the others."""
        few = self.take(np.arange(0, len(self), len(self) // 8 + 1)).text()
        return Text(few.buffer, few.starts, np.minimum(few.ends, few.starts + 2**12)).as_lines()


def is_json(column: Column) -> bool:
    """Tell whether each row would come back from its JSON as it is."""
    match column:
        case np.ndarray():
            return bool(np.isfinite(column).all())
        case Maps(entries=Lists(items=Tuples(fields=(Text() | Words(), values)))):
            return column.kind is dict and is_json(values)
        case Maps():
            return column.kind is dict and not column.lengths().any()
        case Dicts() if not all(type(name) is str for name in column.names):
            return False
        case Lists() | Tuples() if column.kind is not list:
            return False
        case Lists() | Tuples() | Dicts() | Mixed() | Nullable():
            return all(map(is_json, column.children()))
    return isinstance(column, Text | Words | Nones)
