"""Writing CSV that is safe to open in a spreadsheet.

Text gets a leading ``'`` if it starts with ``=``, ``+``, ``-`` or ``@``, after any white space.
Numbers such as ``-5%`` and bare signs such as ``+/-`` do not. In a row that is all empty or equals
the header, the first cell that needs no quotes is quoted, so that ``read_csv`` takes the row for a
record.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from shutil import copyfileobj
from typing import IO, TYPE_CHECKING, Any, ClassVar

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.metrics import MARKED
from daskmr.io.files.compression import open_codec
from daskmr.io.formats.csv.dialect import Dialect
from daskmr.io.naming import Naming
from daskmr.io.writers import (
    COPY_BYTES,
    Batch,
    EncodedRows,
    OpenFiles,
    Writer,
    as_utf8,
    cell,
    converted,
)
from daskmr.memory.batches import batched

if TYPE_CHECKING:
    from daskmr.columnar.columns import Column
    from daskmr.columnar.columns.producing import Columns
    from daskmr.columnar.columns.text import Text
    from daskmr.columnar.kernels.formatting import Fragment

_FORMULA = re.compile(
    r"""\s*+
    (?![-+][$€£¥]?[0-9.,]++(?:[eE][-+]?[0-9]+)?%?\s*\Z)  # A signed number is not a formula,
    (?![-+@][-+*/=<>@.,:;()^&%~?\s]*+\Z)  # and nor are signs with no operand, such as - or +/-,
    (?!=\s*\Z)  # or a lone equals sign.
    [-+=@]""",
    re.VERBOSE,
)
#: How a formula can start in UTF-8. The last four begin the white space beyond ASCII.
_FORMULA_STARTS = b"-+=@ \t\n\v\f\r\x1c\x1d\x1e\x1f\xc2\xe1\xe2\xe3"
_NEED_QUOTES = '"\r\n'
#: In a header, or in a lone column, a reader could take any of these for the delimiter.
_NEED_QUOTES_ALONE = ",;|\t" + _NEED_QUOTES
_NUMBERS = frozenset({int, float, bool, type(None)})
_REWRITE_BUDGET = 2**25

Names = tuple[str, ...]


@lazy_dataclass(frozen=True)
class CsvWriter(Writer):
    """A header, then a row for each pair. Text that would run as a formula gets an apostrophe."""

    suffix = ".csv"
    delimiter: ClassVar[str] = ","
    #: Whether to leave such text as it is.
    exact: bool = False

    @classmethod
    def of(cls, compression: str | None, naming: Naming, exact: bool) -> Writer:
        return cls(compression, exact, naming=naming)

    def encoded(self, batch: Batch, schema: Names | None) -> tuple[Names, bytes]:
        table: dict[str, Any] = converted(batch, self.naming.table, self._with_cells)
        names = self.naming.ordered([*(schema or ()), *table])
        are_rows = isinstance(next(iter(table.values())), list)
        return names, (self._of_rows if are_rows else self._of_columns)(table, names)

    def store(self, encoded: Iterable[bytes], schema: Names, file: IO[bytes]) -> None:
        with open_codec(self.compression, file, "wb") as target:
            target.write(self._header(schema))
            for body in encoded:
                target.write(self._as_records(body, schema))

    def movable(self, encoded: bytes, count: int) -> EncodedRows:
        import numpy as np

        from daskmr.io.regrouping import Lines

        if len((lines := Lines.of(encoded)).sizes) == count:
            return lines
        # A line end is within a cell if an odd number of quotes come before it.
        ends, quotes = lines.sizes.cumsum(), np.frombuffer(encoded, np.uint8) == ord('"')
        are_between_rows = np.flatnonzero(quotes).searchsorted(ends) % 2 == 0
        return Lines(encoded, np.diff(ends[are_between_rows], prepend=0))

    def widened(self, encoded: bytes, schema: Names, wider: Names) -> bytes:
        self._widen(io.BytesIO(encoded), schema, wider, target := io.BytesIO())
        return target.getvalue()

    def common_schema(self, schemas: Sequence[Names]) -> Names:
        return self.naming.ordered(chain.from_iterable(schemas)) or self.naming.header()

    def header_tallies(self, schema: Names) -> dict[str, int]:
        marks = sum(map(self._is_marked, schema))
        return {MARKED: marks} if marks else {}

    def merge(self, files: OpenFiles, schema: Names, target: IO[bytes]) -> None:
        with open_codec(self.compression, target, "wb") as merged:
            merged.write(self._header(schema))
            for file, names in files:
                with open_codec(self.compression, file, "rb") as part:
                    part.read(len(self._header(names)))
                    if names == schema:
                        copyfileobj(part, merged, COPY_BYTES)
                    else:
                        self._widen(part, names, schema, merged)

    def _widen(self, part: IO[bytes], names: Names, schema: Names, target: IO[bytes]) -> None:
        """Copy rows that have the columns ``names`` as rows that have those of ``schema``."""
        csv.field_size_limit(2**31 - 1)
        with io.TextIOWrapper(part, "utf-8", "surrogateescape", newline="") as text:
            records = csv.DictReader(text, names, delimiter=self.delimiter)
            rows = ([record.get(name) for name in schema] for record in records)
            for some in batched(rows, _REWRITE_BUDGET):
                target.write(self._as_records(self._lines(some), schema))

    def _is_marked(self, name: str) -> bool:
        return not self.exact and _FORMULA.match(name) is not None

    def _header(self, names: Names) -> bytes:
        cells = [f"'{name}" if self._is_marked(name) else name for name in names]
        return as_utf8(self.delimiter.join(_quoted_alone(cells)) + "\n")

    def _as_records(self, body: bytes, names: Names) -> bytes:
        """Quote a cell of each row that a reader would skip, as blank or as a header."""
        dialect = Dialect(self.delimiter)
        doubtful = self._header(names), self.delimiter.encode() * (len(names) - 1) + b"\n"
        marked = {
            row: dialect.marked(row[:-1]) + b"\n"
            for row in doubtful
            if row != b"\n" and (body.startswith(row) or b"\n" + row in body)
        }
        if not marked:
            return body
        rows = [row + b"\n" for _, row in dialect.records(body)]
        return b"".join(map(marked.get, rows, rows))

    def _with_cells(self, pairs: Columns) -> dict[str, Any]:
        """Return each named column together with its text, or raise ``Unsupported``."""
        from daskmr.io.cells import cells

        table = self.naming.table_of_columns(pairs)
        return {name: (column, cells(column)) for name, column in table.items()}

    def _of_columns(self, table: dict[str, Any], names: Names) -> bytes:
        from daskmr.columnar.kernels.formatting import glued

        is_alone = len(names) == 1
        fields = (self._quoted(is_alone, *table[name]) if name in table else [] for name in names)
        fragments = [part for field in fields for part in (self.delimiter, *field)]
        return glued([*fragments[1:], "\n"]).buffer.data

    def _quoted(self, is_alone: bool, column: Column, text: Text) -> list[Fragment]:
        """Mark and quote a column's cells. A lone empty one is quoted, to be no blank line."""
        from daskmr.columnar.columns import type_of
        from daskmr.columnar.columns.text import Text
        from daskmr.columnar.kernels.formatting import glued
        from daskmr.io import cells

        if type_of(column) in _NUMBERS and not is_alone:
            return [text]
        text = glued([text])  # The searches below then see only the cells, not the text around.
        if not self.exact and len(rows := cells.starting_with(text, _FORMULA_STARTS)):
            text = cells.replaced(text, rows, Text.of(_cells(column.take(rows).tolist(), False)))
        marks = _NEED_QUOTES_ALONE if is_alone else self.delimiter + _NEED_QUOTES
        are_quoted = cells.holding(text, marks)
        if is_alone:
            are_quoted |= text.sizes == 0
        return cells.between_quotes(cells.escaped(text, {'"': '""'}), are_quoted)

    def _of_rows(self, table: dict[str, Any], names: Names) -> bytes:
        blank = [None] * len(next(iter(table.values())))
        columns = [_cells(table.get(name, blank), self.exact) for name in names]
        if len(columns) == 1:
            return as_utf8("\n".join(_quoted_alone(columns[0])) + "\n")
        # csv.writer goes a character at a time, so it is kept for batches that need quotes.
        marks = self.delimiter + _NEED_QUOTES
        if any(mark in text for text in map("".join, columns) for mark in marks):
            return self._lines(zip(*columns))
        return as_utf8("\n".join(map(self.delimiter.join, zip(*columns))) + "\n")

    def _lines(self, rows: Iterable[Sequence[Any]]) -> bytes:
        # Before Python 3.13 a cell with a CR is quoted only if the line end has one, so write CRLF.
        lines = _Lines()
        csv.writer(lines, delimiter=self.delimiter, lineterminator="\r\n").writerows(rows)
        return as_utf8("\n".join([line[:-2] for line in lines]) + "\n")


@lazy_dataclass(frozen=True)
class TabsWriter(CsvWriter):
    """TSV whose columns are named. It has a header and quotes, as table readers expect."""

    suffix = ".tsv"
    delimiter = "\t"
    exact: bool = True


def _cells(values: list[Any], exact: bool) -> list[str]:
    """Return the text of a column, with an apostrophe before each cell that is a formula."""
    kinds = set(map(type, values))
    if kinds <= _NUMBERS:
        return list(map(cell if type(None) in kinds else str, values))
    texts = values if kinds == {str} else list(map(cell, values))
    if exact:
        return texts
    # The pattern is slow, so it is tried only if some cell's first character could begin a formula.
    if not any(start in "-+=@" or start.isspace() for start in {text[:1] for text in texts} - {""}):
        return texts
    risky = [
        not isinstance(value, float) and _FORMULA.match(text) is not None
        for value, text in zip(values, texts)
    ]
    if marks := sum(risky):
        current().metrics.tallies[MARKED] += marks
    return [f"'{text}" if mark else text for mark, text in zip(risky, texts)]


def _quoted_alone(texts: list[str]) -> list[str]:
    """Quote the cells of a header or of a lone column that need it, and the empty ones."""
    if "" not in texts and not any(map("".join(texts).__contains__, _NEED_QUOTES_ALONE)):
        return texts
    is_plain = re.compile(f"[^{_NEED_QUOTES_ALONE}]+").fullmatch
    return [text if is_plain(text) else '"' + text.replace('"', '""') + '"' for text in texts]


class _Lines(list[str]):
    write = list.append
