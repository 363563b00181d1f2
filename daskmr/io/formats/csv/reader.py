"""Reading CSV files as dicts."""

from __future__ import annotations

import csv
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.metrics import TOTALS_KEPT
from daskmr.core.records import Key, RecordBatch, Source
from daskmr.errors import InputError, PlanError, shorten
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.lines import MAX_RECORD, Chunk, LineFormat, LineReader, each_line, line_start
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.formats.csv.batch import CsvBatch
from daskmr.io.formats.csv.dialect import Dialect, is_number, rows_of
from daskmr.io.formats.csv.layout import MAYBE_TITLE, Layout, LayoutOptions
from daskmr.io.formats.csv.types import ColumnTypes, convert_one
from daskmr.io.formats.line_batches import TextReader
from daskmr.io.readers import FileSource, checked_names, missing_column, with_columns

_HEAD_LINES = 20
_HEAD_BYTES = 2**14
_SMALL_BYTES = 2**17
_TOTALS = ("total", "totals", "grand total")
_OPEN_QUOTE = "; if quote marks are plain text in this file, pass quoting=False"


def read_csv(
    paths: Paths,
    *,
    key: Key | None = None,
    types: Mapping[str, Callable[[str], Any]] | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_lines: int | None = None,
    quoting: bool = True,
    joined: bool | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source[Any, dict[str, Any]] | Any:
    """Return a source of ``(path, record)`` pairs, each record a dict of strings by header name.

    Each file has its own header and delimiter. Blank rows are not records. A folder such as
    ``year=2024`` in a file's path is a column too.

    The header ``a,,a,`` gives the names ``"a"``, ``""``, ``"a.1"`` and ``".1"``. Unnamed columns at
    the end that are empty in the first 20 lines appear only in the records that fill them. A space
    after every delimiter is dropped if the header has them too. Quoted cells keep their line breaks
    as they are.

    A repeated header is left out with any title just above it. By default it is kept in a single
    column of text, or if all the names are numbers. In a table with a column of numbers, a header
    that comes again in another order is an error.

    Args:
        paths: as for ``read_text``, and so are ``encoding``, ``storage_options``, ``max_record``.
        key: a column, or a tuple of them, whose value is the key in place of the path. The record
            stays whole.
        types: a type or a function for some columns, such as ``{"rating": int}``. An empty cell
            in such a column is ``None``. Dates and times must be in ISO form.
        names: the column names of files that have no header.
        delimiter: by default a comma, tab, semicolon or bar, whichever the first rows show.
        decimal: ``"."`` or ``","``: the decimal mark. The other may then separate thousands.
        skip_lines: how many lines to pass over at the top of each file, such as a title.
        quoting: ``False`` if quote marks are plain text.
        joined: whether a file is several files laid end to end, so that a row which repeats the
            header is no record. By default such a row is left out unless it could well be data.
    """
    if (columns := checked_names("names", names)) == () or isinstance(names, set | frozenset):
        raise PlanError(f"names= must be a list of the columns in order, not {shorten(names)}")
    is_one_byte = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if delimiter is not None and (not is_one_byte or delimiter in '"\r\n\0'):
        raise PlanError(f"delimiter= must be one ASCII character, such as ';', not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise PlanError(f"decimal= must be '.' or ',', not {decimal!r}")
    if skip_lines is not None and (not isinstance(skip_lines, int) or skip_lines < 0):
        raise PlanError(f"skip_lines= must be a number of lines, not {skip_lines!r}")
    if types and not (isinstance(types, Mapping) and all(map(callable, types.values()))):
        raise PlanError(f"types= must be like {{'rating': int}}, not {shorten(types)}")
    if not isinstance(joined, bool | None):
        raise PlanError(f"joined= must be True or False, not {joined!r}")
    options = LayoutOptions(columns, delimiter, skip_lines, quoting, joined)
    form = LineFormat.of_text(encoding, max_record)
    reader = CsvReader(form, options, ColumnTypes(dict(types or {}), decimal))
    return FileSource(reader.keyed(key), paths, storage_options)


@lazy_dataclass(frozen=True)
class CsvReader(TextReader):
    """Finds the whole records of a piece. ``CsvBatch`` parses them."""

    noun = "CSV rows"
    has_header = True
    options: LayoutOptions
    types: ColumnTypes

    def columnar(self) -> type | None:
        return dict

    def header(self, file: InputFile) -> Sequence[str]:
        layout, _ = self._layout(file.name, LineReader(Piece(file), self.form, _HEAD_BYTES))
        return list(dict.fromkeys([*layout.names, *file.folder_columns()])) if layout else ()

    def read(self, pieces: Iterable[Piece], size: int) -> Iterator[RecordBatch]:
        return (with_columns(batch, batch.in_path) for batch in self._grouped(pieces, size))

    def _in_path(self, file: InputFile, layout: Layout) -> dict[str, object]:
        """Return the columns that only the file's folders have: typed, or as cells would be."""
        found = {c: value for c, value in file.folder_columns().items() if c not in layout.names}
        cells = {column: "" if value is None else str(value) for column, value in found.items()}
        typed = (file.folder_types or {}).keys() - self.types.kinds.keys()
        converted = {
            column: found[column] if column in typed else cells[column] for column in cells
        }
        converters = self.types.converters(layout.dialect.delimiter) if cells else {}
        for column in cells.keys() & converters:
            kind, convert = self.types.kinds[column], converters[column]
            try:
                converted[column] = convert_one(column, cells[column], kind, convert)
            except ValueError as error:
                raise InputError(str(error), place=file.name) from None
        return converted

    def _grouped(self, pieces: Iterable[Piece], size: int) -> Iterator[CsvBatch]:
        """Yield all batches, holding back small ones of one layout to be parsed together."""
        held: list[CsvBatch] = []
        held_bytes = 0
        for piece in pieces:
            for batch in self.batches(piece, size):
                is_small = len(batch.chunk.data) < min(size // 2, _SMALL_BYTES)
                if held and not (is_small and held_bytes < size and batch.layout == held[0].layout):
                    CsvBatch.join_tables(held)
                    yield from held
                    held, held_bytes = [], 0
                if is_small:
                    held.append(batch)
                    held_bytes += len(batch.chunk.data)
                else:
                    yield batch
        CsvBatch.join_tables(held)
        yield from held

    def batches(self, piece: Piece, size: int) -> Iterator[CsvBatch]:
        """Find the layout at the top of the file, skip to the piece's first record, and read on."""
        # The limit of ``csv`` is global, so it is only ever raised. ``max_record`` is checked here.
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
        present = [*layout.names, *piece.file.folder_columns()]
        for column in self.types.kinds:
            if column not in present:
                raise missing_column(name, column, present, MAYBE_TITLE)
        records = self._whole_records(piece, layout.dialect, chunks)
        read_ahead: list[Chunk] = []

        def following() -> Iterator[bytes]:
            yield from (chunk.data for chunk in read_ahead)
            for chunk in records:
                read_ahead.append(chunk)
                yield chunk.data
            yield from (chunk.data for chunk in self._beyond(piece))

        last, in_path = b"", self._in_path(piece.file, layout)
        while chunk := read_ahead.pop(0) if read_ahead else next(records, None):
            last = last if chunk.data.isspace() else chunk.data
            yield CsvBatch(name, chunk, self.form, layout, self.types, following, in_path)
        if _ends_in_totals(last, layout):
            later = (chunk.data.strip(layout.dialect.filler) for chunk in self._beyond(piece))
            current().metrics.tallies[TOTALS_KEPT] += not any(later)

    def _beyond(self, piece: Piece) -> Iterable[Chunk]:
        """Return the lines of the file that come after those of ``piece``."""
        return LineReader(Piece(piece.file, piece.end), self.form, _HEAD_BYTES) if piece.end else ()

    def _layout(self, name: str, chunks: Iterable[Chunk]) -> tuple[Layout | None, list[Chunk]]:
        """Return the layout, and the chunks that were read to find it.

        It is taken from a fixed number of lines, so it does not depend on the size of a chunk. That
        number is doubled for as long as all the lines are blank.
        """
        taken: list[Chunk] = []
        lines: list[bytes] = []
        wanted = (self.options.skip_lines or 0) + _HEAD_LINES
        for chunk in chunks:
            taken.append(chunk)
            rest = each_line(chunk.data)
            while more := list(islice(rest, wanted - len(lines))):
                lines += more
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
        """Extend each chunk that ends inside quotes to the end of that record.

        The rest of the record comes from the next chunks, or from beyond the end of the piece.
        What is left of the last chunk used is read next, unless it belongs to the next piece.
        """
        file, beyond = piece.file, self._beyond(piece)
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
                    problem = (
                        f"a quote opens here and never closes{_OPEN_QUOTE}; if the file is still"
                        " being written, run the job again"
                    )
                    raise InputError(problem, place=f"{file.name}:{chunk.line + offset}")
            if chunk.data:
                yield chunk


def _ends_in_totals(data: bytes, layout: Layout) -> bool:
    """Tell whether the last row of ``data`` has the label "Total", and otherwise only numbers."""
    tail = data[-_HEAD_BYTES:].rstrip(layout.dialect.filler)
    line = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
    if b"total" not in line.lower():
        return False
    rows = rows_of(line, layout.dialect)
    cells = [cell.strip() for row in rows for cell in row.cells if cell.strip()]
    has_label = len(cells) > 1 and cells[0].lower().rstrip(":") in _TOTALS
    return has_label and all(map(is_number, cells[1:]))


def _after_lines(chunks: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    for chunk in chunks if count else ():
        lines = list(islice(each_line(chunk.data), count))
        count -= len(lines)
        if not count:
            return chain([chunk.rest(sum(map(len, lines)))], chunks)
    return chunks
