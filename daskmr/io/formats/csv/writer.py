"""Writing CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import IO, TYPE_CHECKING, Any

from daskmr.core.context import current
from daskmr.core.metrics import MARKED
from daskmr.io.columns import as_columns, in_order, named_columns
from daskmr.io.files.compression import open_codec
from daskmr.io.formats.csv.dialect import Dialect
from daskmr.io.writers import Batch, NewFile, OpenFiles, Writer, as_utf8, cell, converted
from daskmr.memory.batches import batched

if TYPE_CHECKING:
    from daskmr.columnar.columns import Column
    from daskmr.columnar.formatting import Part
    from daskmr.columnar.producing import Columns
    from daskmr.columnar.text import Text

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
_NEED_QUOTES = ',"\r\n'
_NUMBERS = frozenset({int, float, bool, type(None)})
_REWRITE_BUDGET = 2**25

Names = tuple[str, ...]


class CsvWriter(Writer):
    """A header, then a row for each pair. Text that would run as a formula gets an apostrophe."""

    suffix = ".csv"

    def write(self, batches: Iterable[Batch], new_file: NewFile) -> None:
        seen: dict[str, None] = {}

        def names_so_far(columns: dict[str, Any]) -> Names:
            seen.update(dict.fromkeys(columns))
            return in_order(seen)

        tables = (converted(batch, as_columns, _with_cells) for batch in batches)
        for names, run in groupby(tables, names_so_far):
            with new_file(names) as raw, open_codec(self.compression, raw, "wb") as file:
                file.write(_header(names))
                for columns in run:
                    body = _of_rows if isinstance(columns["key"], list) else _of_columns
                    file.write(_unlike_header(body(columns, names), names))

    def common_schema(self, schemas: Sequence[Names]) -> Names:
        return in_order(dict.fromkeys(chain.from_iterable(schemas))) or ("key", "value")

    def header_tallies(self, schema: Names) -> dict[str, int]:
        marks = sum(1 for name in schema if _FORMULA.match(name))
        return {MARKED: marks} if marks else {}

    def merge(self, files: OpenFiles, schema: Names, target: IO[bytes]) -> None:
        with open_codec(self.compression, target, "wb") as merged:
            merged.write(_header(schema))
            for file, names in files:
                with open_codec(self.compression, file, "rb") as part:
                    part.read(len(_header(names)))
                    if names == schema:
                        shutil.copyfileobj(part, merged)
                    else:
                        _widen(part, names, schema, merged)


def _widen(part: IO[bytes], names: Names, schema: Names, target: IO[bytes]) -> None:
    """Copy rows that have the columns ``names`` as rows that have those of ``schema``."""
    csv.field_size_limit(2**31 - 1)
    with io.TextIOWrapper(part, "utf-8", "surrogateescape", newline="") as text:
        rows = ([record.get(name) for name in schema] for record in csv.DictReader(text, names))
        for some in batched(rows, _REWRITE_BUDGET):
            target.write(_unlike_header(_lines(some), schema))


def _header(names: Names) -> bytes:
    return _lines([[f"'{name}" if _FORMULA.match(name) else name for name in names]])


def _unlike_header(body: bytes, names: Names) -> bytes:
    """Quote the key of each row that equals the header, or a reader would take it for one."""
    header = _header(names)
    if header not in body:
        return body
    rows = [row + b"\n" for _, row in Dialect().records(body)]
    return b"".join(row.replace(b"key", b'"key"', 1) if row == header else row for row in rows)


def _cells(values: list[Any]) -> list[str]:
    """Return the text of a column, with an apostrophe before each cell that is a formula."""
    kinds = set(map(type, values))
    if kinds <= _NUMBERS:
        return list(map(cell if type(None) in kinds else str, values))
    texts = values if kinds == {str} else list(map(cell, values))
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


def _with_cells(pairs: Columns) -> dict[str, Any]:
    """Return each named column together with its text, or raise ``Unsupported``."""
    from daskmr.io.cells import cells

    return {name: (column, cells(column)) for name, column in named_columns(pairs).items()}


def _of_columns(table: dict[str, Any], names: Names) -> bytes:
    from daskmr.columnar.formatting import glued

    fields = (_marked_and_quoted(*table[name]) if name in table else [] for name in names)
    parts = [part for field in fields for part in (",", *field)]
    return glued([*parts[1:], "\n"]).buffer.data


def _marked_and_quoted(column: Column, text: Text) -> list[Part]:
    from daskmr.columnar.columns import type_of
    from daskmr.columnar.formatting import glued
    from daskmr.columnar.text import Text
    from daskmr.io import cells

    if type_of(column) in _NUMBERS:
        return [text]
    text = glued([text])  # The searches below then see only the cells, not the text around them.
    if len(rows := cells.starting_with(text, _FORMULA_STARTS)):
        text = cells.replaced(text, rows, Text.of(_cells(column.take(rows).tolist())))
    are_quoted = cells.holding(text, _NEED_QUOTES)
    return cells.between_quotes(cells.escaped(text, {'"': '""'}), are_quoted)


def _of_rows(table: dict[str, Any], names: Names) -> bytes:
    blank = [None] * len(table["key"])
    columns = [_cells(table.get(name, blank)) for name in names]
    # csv.writer goes a character at a time, so it is kept for batches that need quotes.
    if len(columns) == 1 or any(
        mark in text for text in map("".join, columns) for mark in _NEED_QUOTES
    ):
        return _lines(zip(*columns))
    return as_utf8("\n".join(map(",".join, zip(*columns))) + "\n")


def _lines(rows: Iterable[Sequence[Any]]) -> bytes:
    # Before Python 3.13 a cell with a CR is quoted only if the line end has one, so write CRLF.
    lines = _Lines()
    csv.writer(lines, lineterminator="\r\n").writerows(rows)
    return as_utf8("\n".join([line[:-2] for line in lines]) + "\n")


class _Lines(list[str]):
    write = list.append
