"""Writing plain text, and TSV with a key and a value on each line."""

from __future__ import annotations

from itertools import chain, repeat
from typing import TYPE_CHECKING

from daskmr.columnar import require
from daskmr.core.records import Pair
from daskmr.errors import PlanError
from daskmr.io.naming import Naming
from daskmr.io.writers import PLAIN, LineWriter, Writer, as_utf8, cell, json_cells

if TYPE_CHECKING:
    from daskmr.columnar.columns.producing import Columns

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")


def _row(key: object, value: object) -> str:
    return f"{_escape(cell(key))}\t{_escape(cell(value))}\n"


def _with_json_spelled(pairs: list[Pair]) -> list[Pair]:
    """Put their cells in the place of keys, or of values, that are all dicts, lists or tuples."""
    if not pairs or not any(isinstance(one, dict | list | tuple) for one in pairs[0]):
        return pairs
    return list(zip(*(json_cells(side) or side for side in zip(*pairs))))


class TsvWriter(LineWriter):
    """Key, tab, value. A tab, a line end or a backslash in either is escaped with a backslash."""

    bare_lines = False

    @classmethod
    def of(cls, compression: str | None, naming: Naming, exact: bool) -> Writer:
        if naming.is_default:
            return cls(compression)
        from daskmr.io.formats.csv.writer import TabsWriter

        return TabsWriter(compression, naming=naming)

    def encode(self, pairs: list[Pair]) -> bytes:
        pairs = _with_json_spelled(pairs)
        # It is quickest to join first, and then to search the whole batch for what needs escaping.
        try:
            text = "\n".join(map("\t".join, pairs)) + "\n"
        except TypeError:
            kinds = set(map(type, chain.from_iterable(pairs)))
            if self.bare_lines and type(None) in kinds:
                return as_utf8("".join([_line(key, value) for key, value in pairs]))
            if kinds <= PLAIN:
                text = "".join([f"{key}\t{value}\n" for key, value in pairs])
            else:
                text = "".join([f"{cell(key)}\t{cell(value)}\n" for key, value in pairs])
        data = as_utf8(text)
        if b"\r" in data or data.count(b"\t") + data.count(b"\n") != 2 * len(pairs):
            return as_utf8("".join([_row(key, value) for key, value in pairs]))
        return data.replace(b"\\", b"\\\\")

    def encode_columns(self, pairs: Columns) -> bytes:
        from daskmr.columnar.columns import Nones
        from daskmr.columnar.kernels.formatting import glued
        from daskmr.io.cells import cells, count_controls, escaped, has_none

        if self.bare_lines and any(map(has_none, pairs)):
            present = [column for column in pairs if not isinstance(column, Nones)]
            require(len(present) == 1, "lines of several shapes")
            lines = glued([cells(present[0]), "\n"]).buffer
            is_clean = b"\r" not in lines.data and lines.data.count(b"\n") == len(pairs.keys)
            require(is_clean, "a line end within a line")
            return lines.data
        keys, values = map(cells, pairs)
        lines = glued([keys, "\t", values, "\n"]).buffer
        if b"\\" in lines.data or count_controls(lines) != 2 * len(keys):
            keys, values = (escaped(glued([text]), _ESCAPES) for text in (keys, values))
            lines = glued([keys, "\t", values, "\n"]).buffer
        return lines.data


class TextWriter(TsvWriter):
    """TSV, except that a key or a value whose partner is ``None`` is a line on its own."""

    suffix = ".txt"
    bare_lines = True

    @classmethod
    def of(cls, compression: str | None, naming: Naming, exact: bool) -> Writer:
        if naming.is_default:
            return cls(compression)
        whole = Naming.of(naming.key, "value" if naming.value is ... else naming.value)
        naming = whole.partitioned_by(naming.omitted) if naming.omitted else whole
        if len(names := [name for name in naming.header() if name not in naming.omitted]) > 1:
            raise PlanError(
                f"a line of text holds one column, not {names}; drop one with key=None or "
                "value=None, or write .tsv"
            )
        return ColumnWriter(compression, naming=naming)


class ColumnWriter(TextWriter):
    """Text whose lines are the one column that its naming leaves."""

    def encode(self, pairs: list[Pair]) -> bytes:
        [lines] = self.naming.table(pairs).values()
        return super().encode(list(zip(repeat(None), lines)))

    def encode_columns(self, pairs: Columns) -> bytes:
        from daskmr.columnar.columns import Nones

        [lines] = self.naming.table_of_columns(pairs).values()
        return super().encode_columns(pairs._replace(keys=Nones(len(lines)), values=lines))


def _line(key: object, value: object) -> str:
    if key is not None and value is not None:
        return _row(key, value)
    text = cell(value if key is None else key)
    return f"{_escape(text)}\n" if "\n" in text or "\r" in text else f"{text}\n"
