"""Parsing whole CSV records: into dicts, or into a table if Arrow is sure to read them alike."""

from __future__ import annotations

import codecs
import csv
import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import accumulate, pairwise, repeat
from typing import TYPE_CHECKING, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import CsvForm
from daskmr.errors import shorten
from daskmr.io.columns import Converters, as_dicts
from daskmr.io.files.lines import Chunk, LineFormat, unix_lines
from daskmr.io.formats.csv.dialect import bad_quotes, parse
from daskmr.io.formats.csv.layout import MAYBE_TITLE, Following, Layout
from daskmr.io.formats.csv.types import ColumnTypes, convert_one
from daskmr.io.formats.line_batches import LineBatch

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# The dtypes of columns that have only gaps in a batch, so that their values do not show a type.
_NULLABLE: dict[object, Any] = {int: "Int64", float: "Float64", bool: "boolean", datetime: "M8[us]"}
_ARROW_TYPES: dict[object, str] = {None: "string", int: "int64", float: "float64"}


@lazy_dataclass
class _JointTable:
    """The batches of several small files, which Arrow parses in one call."""

    parts: list[bytes]
    layout: Layout
    converters: Converters

    @cached_property
    def tables(self) -> list[pa.Table]:
        """A table for each part, or none unless every line is a row, by which they are parted."""
        parts = [part if part.endswith(b"\n") else part + b"\n" for part in self.parts]
        bounds = [0, *accumulate(part.count(b"\n") for part in parts)]
        data = b"".join(parts)
        if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
            return []
        table = as_table(data, self.layout, self.converters)
        if table is None or len(table) != bounds[-1]:
            return []
        return [table.slice(start, end - start) for start, end in pairwise(bounds)]


class CsvBatch(LineBatch):
    """Whole CSV records, which become dicts or an Arrow table on demand."""

    def __init__(
        self,
        name: str,
        chunk: Chunk,
        form: LineFormat,
        layout: Layout,
        types: ColumnTypes,
        following: Following,
        in_path: dict[str, object],
    ) -> None:
        super().__init__(name, chunk, form)
        self.layout = layout
        #: The columns that the folders of its file add to each record.
        self.in_path = in_path
        self._types = types.kinds
        converters = types.converters(layout.dialect.delimiter)
        self._converters = {name: fn for name, fn in converters.items() if name in layout.names}
        self._data = chunk.data
        if layout.header:
            self._data = layout.header.blanked(chunk.data, following, self.place_of_line)
        self._joint: tuple[_JointTable, int] | None = None

    @staticmethod
    def join_tables(batches: list[CsvBatch]) -> None:
        """Let small batches of one layout share a call to Arrow, which costs more than they do."""
        if len(batches) > 1:
            first = batches[0]
            joint = _JointTable([batch._data for batch in batches], first.layout, first._converters)
            for number, batch in enumerate(batches):
                batch._joint = joint, number

    def csv(self) -> tuple[bytes, CsvForm] | None:
        dialect, names = self.layout.dialect, self.layout.names
        is_plain = not dialect.spaced and (dialect.quoting or b'"' not in self._data)
        if not is_plain or any(kind not in (int, float) for kind in self._converters.values()):
            return None
        kinds = tuple(self._converters.get(name, str) for name in names)
        return self._data, CsvForm(dialect.delimiter, names, kinds)

    def table(self) -> pa.Table | None:
        if self._joint and (tables := self._joint[0].tables):
            return tables[self._joint[1]]
        return as_table(self._data, self.layout, self._converters)

    def frame(self) -> pd.DataFrame:
        from daskmr.io.arrow import pandas_frame
        from daskmr.io.frames import frame_of

        if (table := self.table()) is not None:
            return pandas_frame(table, {})
        frame = frame_of(self.records())
        for name in self._converters.keys() & frame.columns:
            dtype = _NULLABLE.get(self._types[name])
            if dtype and frame[name].dtype == object and frame[name].isna().all():
                frame[name] = frame[name].astype(dtype)
        return frame

    def raw_records(self) -> Iterator[tuple[int, bytes]]:
        return self.layout.dialect.records(self._data)

    def place(self, index: int) -> str:
        if self.offsets is None:
            self.offsets = [at for at, raw in self.raw_records() if self._cells(raw.decode())]
        return super().place(index)

    def parse_all(self) -> list[Any]:
        dialect = self.layout.dialect
        rows: Iterator[list[str]]
        if dialect.spaced or b'"' in self._data:
            lines = io.StringIO(self._data.decode(), newline="").readlines()
            rows = reader = parse(lines, dialect)
            if dialect.empty_record(len(self.layout.names)) in self._data:
                rows = (r for r in reader if any(r) or self._cells(lines[reader.line_num - 1]))
            else:
                rows = filter(any, rows)
        else:  # With no quotes, ``split`` gives the same cells in 60% of the time.
            lines = unix_lines(self._data).decode().split("\n")
            rows = filter(any, map(str.split, filter(None, lines), repeat(dialect.delimiter)))
        rows = map(self._unpadded, rows) if self.layout.spare_names else rows
        return as_dicts(self.layout.names, rows, self._converters)

    def _unpadded(self, cells: list[str]) -> list[str]:
        width = len(self.layout.names)
        return cells if any(map(str.strip, cells[width:])) else cells[:width]

    def _cells(self, text: str) -> list[str]:
        """Return the cells of one record, or none if it is blank."""
        # If a joined file lacks its last line end, the next header is on the same line.
        header = self.layout.header.row.raw.decode(errors="replace") if self.layout.header else ""
        if len(self.layout.names) > 1 and text.endswith(header) and any(map(str.isalpha, header)):
            with suppress(ValueError):
                cells = self._split(text.removesuffix(header).removesuffix("\ufeff"))
                if len(cells) == len(self.layout.names):
                    return cells
        return self._split(text)

    def _split(self, text: str) -> list[str]:
        try:
            cells = next(parse([text], self.layout.dialect), [])
        except csv.Error as error:
            raise ValueError(bad_quotes(error)) from None
        width = len(self.layout.names)
        empty_record = self.layout.dialect.empty_record(width).decode()
        is_blank = not any(cells) and text.rstrip("\r\n") != empty_record
        if is_blank or (len(cells) < width and not "".join(cells).strip()):
            return []
        return self._unpadded(cells)

    def parse_one(self, text: str) -> list[Any]:
        cells, names = self._cells(text), self.layout.names
        if not cells:
            return []
        spare_names, extra = self.layout.spare_names, cells[len(names) :]
        if len(cells) < len(names) or "".join(extra[len(spare_names) :]).strip():
            raise ValueError(self._wrong_width(len(cells)))
        record: dict[str, Any] = dict(zip(names, cells))
        record.update((name, cell) for name, cell in zip(spare_names, extra) if cell.strip())
        for column, convert in self._converters.items():
            record[column] = convert_one(column, record[column], self._types[column], convert)
        return [record]

    def _wrong_width(self, width: int) -> str:
        names, delimiter = self.layout.names, self.layout.dialect.delimiter
        problem = (
            f"this row has {width} cell{'s' * (width > 1)} between {delimiter!r} marks,"
            f" but the columns are {shorten(list(names))}"
        )
        if width < len(names):
            return f"{problem}; if it is a note or a total, skip_errors= sets it aside"
        return f"{problem}{MAYBE_TITLE}; if a cell holds {delimiter!r}, it needs quotes"


def as_table(data: bytes, layout: Layout, converters: Converters) -> pa.Table | None:
    """Return the rows of ``data``, or ``None`` if any of them needs the Python reader."""
    import pyarrow as pa
    import pyarrow.csv as arrow_csv

    dialect = layout.dialect
    if dialect.spaced or data.startswith(codecs.BOM_UTF8):
        return None
    if any(kind not in (int, float) for kind in converters.values()):
        return None
    if converters and _has_c_numbers(data):
        return None
    quoted = dialect.quoting and b'"' in data
    if quoted and not _well_quoted(data, dialect.delimiter):
        return None
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                column_names=layout.names, use_threads=False, block_size=len(data) + 1
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=quoted and '"', newlines_in_values=quoted
            ),
            arrow_csv.ConvertOptions(
                column_types={name: _ARROW_TYPES[converters.get(name)] for name in layout.names},
                null_values=[""],
                check_utf8=not data.isascii(),
            ),
        )
    except pa.ArrowInvalid:
        return None
    # A column with no empty cell shows that no row is blank.
    return table if any(map(_is_full, table.columns)) else None


def _has_c_numbers(data: bytes) -> bool:
    """Look for ``0x1F`` and ``nan(1)``, which are numbers to Arrow but not to Python."""
    return any(mark[1:] in data and mark in data for mark in (b"0x", b"0X", b"n(", b"N("))


def _well_quoted(data: bytes, delimiter: str) -> bool:
    """Arrow reads ``"a"b`` as ``ab``, where the Python reader reports it."""
    import pyarrow as pa
    import pyarrow.compute as pc  # Slow to import, and most files have no use for it.

    end = f"\\r\\n\\x{ord(delimiter):02x}"
    cell = f'(?:"(?:[^"]|"")*"|[^"{end}][^{end}]*|)'
    offsets = pa.py_buffer(struct.pack("=qq", 0, len(data)))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(whole, f"\\A(?:{cell}[{end}])*{cell}\\z")[0].as_py())


def _is_full(column: pa.ChunkedArray) -> bool:
    """Tell whether a column has no empty cell. For text, the offsets of the cells show that."""
    import numpy as np

    if str(column.type) != "string":
        return not column.null_count
    return all(
        np.diff(np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)).all()
        for chunk in column.chunks
        if len(chunk)
    )
