"""CSV files as a source of dicts."""

from __future__ import annotations

import csv
import io
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any

from daskmr.errors import InputError, PlanError, shorten
from daskmr.files.lines import (
    MAX_RECORD,
    Chunk,
    LineFormat,
    LineReader,
    each_line,
    line_start,
    unix_lines,
)
from daskmr.files.listing import Paths
from daskmr.files.pieces import Piece
from daskmr.files.quoting import Dialect
from daskmr.files.storage import StorageOptions
from daskmr.records import Batch, Source
from daskmr.sources.base import FileSource, missing_column
from daskmr.sources.csv_layout import Layout, LayoutOptions, bad_quotes, parse
from daskmr.sources.csv_types import convert_one, converter
from daskmr.sources.rows import Converters, as_dicts
from daskmr.sources.text import LineBatch, TextReader

if TYPE_CHECKING:
    import pyarrow as pa

_HEAD_LINES = 20
_HEAD_BYTES = 2**14
_MAYBE_TITLE = "; if those come from a title above the header, pass skip_lines="
_OPEN_QUOTE = "; if quote marks are plain text in this file, pass quoting=False"


def read_csv(
    paths: Paths,
    *,
    types: Mapping[str, Callable[[str], Any]] | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_lines: int | None = None,
    quoting: bool = True,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source:
    """Return a source of ``(path, record)`` pairs, each record a dict of strings by header name.

    Each file has its own header and delimiter. Blank rows are not records.

    Args:
        paths: as for ``read_text``, and so are ``encoding``, ``storage_options``, ``max_record``.
        types: a type or a function for some columns, such as ``{"rating": int}``. An empty cell
            in such a column is ``None``. Dates and times must be in ISO form.
        names: the column names of files that have no header.
        delimiter: by default a comma, tab, semicolon or bar, whichever the first rows show.
        decimal: ``"."`` or ``","``: the decimal mark. The other may then separate thousands.
        skip_lines: how many lines to pass over at the top of each file, such as a title.
        quoting: ``False`` if quote marks are plain text.
    """
    if names is not None and (isinstance(names, str) or not 0 < len(set(names)) == len(names)):
        raise PlanError(f"names= must be a list of different names, not {shorten(names)}")
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n\0'):
        raise PlanError(f"delimiter= must be one ASCII character, such as ';', not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise PlanError(f"decimal= must be '.' or ',', not {decimal!r}")
    if skip_lines is not None and (not isinstance(skip_lines, int) or skip_lines < 0):
        raise PlanError(f"skip_lines= must be a number of lines, not {skip_lines!r}")
    if types and not (isinstance(types, Mapping) and all(map(callable, types.values()))):
        raise PlanError(f"types= must be like {{'rating': int}}, not {shorten(types)}")
    options = LayoutOptions(tuple(names) if names else None, delimiter, skip_lines, quoting)
    form = LineFormat.of_text(encoding, max_record)
    return FileSource(CsvReader(form, options, dict(types or {}), decimal), paths, storage_options)


@dataclass(frozen=True)
class CsvReader(TextReader):
    """Finds the whole records of a piece. ``CsvBatch`` parses them."""

    noun = "CSV rows"
    options: LayoutOptions
    types: Converters
    decimal: str | None

    def columnar(self) -> type | None:
        return dict

    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        # The module's limit is global, so it is never lowered; max_record is the one that counts.
        csv.field_size_limit(max(csv.field_size_limit(), min(2 * self.form.max_record, 2**31 - 1)))
        name = piece.file.name
        chunks = iter(LineReader(piece, self.form, size))
        if (first := next(chunks, None)) is None:
            return
        if piece.is_whole:
            layout, head = self._layout(name, chain([first], chunks))
        else:
            layout, head = self._layout(name, LineReader(Piece(piece.file), self.form, _HEAD_BYTES))
        if layout is None:
            return
        chunks = chain(head if piece.is_whole else [first], chunks)
        if piece.start:
            chunks = self._from_first_record(piece, layout, head, first, chunks)
        else:
            chunks = _after_lines(chunks, layout.lines_before)
        for column in self.types:
            if column not in layout.names:
                raise missing_column(name, column, layout.names, _MAYBE_TITLE)
        converters = {
            column: converter(kind, self.decimal, layout.dialect.delimiter)
            for column, kind in self.types.items()
            if kind is not str
        }
        for chunk in self._whole_records(piece, layout.dialect, chunks):
            yield CsvBatch(name, chunk, self, layout, converters)

    def _layout(self, name: str, chunks: Iterable[Chunk]) -> tuple[Layout | None, list[Chunk]]:
        """Return the layout, and the chunks read for it. It never depends on their size."""
        taken: list[Chunk] = []
        lines: list[bytes] = []
        wanted = (self.options.skip_lines or 0) + _HEAD_LINES
        for chunk in chunks:
            taken.append(chunk)
            for line in each_line(chunk.data):
                lines.append(line)
                if len(lines) == wanted:
                    if layout := self.options.layout(name, lines, self.form):
                        return layout, taken
                    wanted *= 2
        return self.options.layout(name, lines, self.form), taken

    def _from_first_record(
        self, piece: Piece, layout: Layout, head: list[Chunk], first: Chunk, chunks: Iterator[Chunk]
    ) -> Iterator[Chunk]:
        """Pass over the start of a piece if it is part of the header or of an earlier record."""
        with piece.file.open() as stream:
            top = stream.read(len(BOM_UTF8) + sum(len(chunk.data) for chunk in head))
            body = sum(map(len, islice(each_line(top), layout.lines_before)))
            body = body or len(BOM_UTF8) * top.startswith(BOM_UTF8)
            position = line_start(stream, piece.start)
            inside = layout.dialect.inside_at(stream, body, position, self.form.max_record)
        if position < body:
            return _after_lines(chunks, layout.lines_before - first.line + 1)
        for chunk in chunks if inside else ():
            if (end := layout.dialect.record_end(chunk.data)) is not None:
                return chain([chunk.rest(end)], chunks)
        return chunks

    def _whole_records(
        self, piece: Piece, dialect: Dialect, chunks: Iterator[Chunk]
    ) -> Iterator[Chunk]:
        """Extend each chunk that ends inside quotes to the end of that record."""
        file, _, piece_end = piece
        beyond = LineReader(Piece(file, piece_end), self.form, _HEAD_BYTES) if piece_end else ()
        limit, left_over = self.form.max_record, None
        while chunk := left_over or next(chunks, None):
            left_over, closed = None, not dialect.inside_after(chunk.data)
            if not closed:
                parts, added = [chunk.data], 0
                for later, is_own in chain(zip(chunks, repeat(True)), zip(beyond, repeat(False))):
                    end = dialect.record_end(later.data)
                    parts.append(later.data[:end])
                    added += len(parts[-1])
                    if end is not None:
                        left_over, closed = later.rest(end) if is_own else None, True
                    if closed or added > limit + len(b"\r\n"):
                        break
                chunk.data = b"".join(parts)
            if not closed or len(chunk.data) > limit:
                for offset, raw in dialect.records(chunk.data):
                    if len(raw) > limit:
                        raise self.form.too_long(f"{file.name}:{chunk.line + offset}", _OPEN_QUOTE)
                if not closed:
                    problem = f"a quote opens here and never closes{_OPEN_QUOTE}"
                    raise InputError(problem, place=f"{file.name}:{chunk.line + offset}")
            if chunk.data:
                yield chunk


def _after_lines(chunks: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    for chunk in chunks if count else ():
        lines = list(islice(each_line(chunk.data), count))
        count -= len(lines)
        if not count:
            return chain([chunk.rest(sum(map(len, lines)))], chunks)
    return chunks


class CsvBatch(LineBatch):
    """Whole CSV records, which become dicts or an Arrow table on demand."""

    def __init__(
        self, name: str, chunk: Chunk, reader: CsvReader, layout: Layout, converters: Converters
    ) -> None:
        super().__init__(name, chunk, reader.form)
        self._types = reader.types
        self._layout = layout
        self._converters = converters
        self._data = unix_lines(chunk.data) if layout.foreign_ends else chunk.data

    def table(self) -> pa.Table | None:
        from daskmr.sources.csv_arrow import as_table

        return as_table(self._data, self._layout, self._converters)

    def records(self) -> list[Any]:
        with suppress(Exception):  # Whatever failed will fail again, on the record that has it.
            return as_dicts(self._layout.names, self._rows(), self._converters)
        return self.one_by_one(self._layout.dialect.records(self._data), self._parse_one)

    def place(self, index: int) -> str:
        if self.offsets is None:
            raws = self._layout.dialect.records(self._data)
            self.offsets = [offset for offset, raw in raws if self._cells(raw.decode())]
        return super().place(index)

    def _rows(self) -> Iterator[list[str]]:
        text = io.StringIO(self._data.decode(), newline="")
        rows = filter(any, parse(text, self._layout.dialect))
        return map(self._unpadded, rows) if self._layout.padded else rows

    def _unpadded(self, cells: list[str]) -> list[str]:
        width = len(self._layout.names)
        return cells if any(map(str.strip, cells[width:])) else cells[:width]

    def _cells(self, text: str) -> list[str]:
        """Return the cells of one record, or none if it is blank."""
        try:
            cells = next(parse([text], self._layout.dialect), [])
        except csv.Error as error:
            raise ValueError(bad_quotes(error)) from None
        if not any(cells) or (len(cells) < len(self._layout.names) and not "".join(cells).strip()):
            return []
        return self._unpadded(cells)

    def _parse_one(self, text: str) -> list[Any]:
        cells, names = self._cells(text), self._layout.names
        if not cells:
            return []
        if len(cells) != len(names):
            raise ValueError(self._misfit(len(cells)))
        record: dict[str, Any] = dict(zip(names, cells))
        for column, convert in self._converters.items():
            record[column] = convert_one(column, record[column], self._types[column], convert)
        return [record]

    def _misfit(self, width: int) -> str:
        names, delimiter = self._layout.names, self._layout.dialect.delimiter
        problem = (
            f"this row has {width} cell{'s' * (width > 1)} between {delimiter!r} marks,"
            f" but the columns are {shorten(list(names))}"
        )
        if width < len(names):
            return f"{problem}; if it is a note or a total, skip_errors= sets it aside"
        return f"{problem}{_MAYBE_TITLE}; if a cell holds {delimiter!r}, it needs quotes"
