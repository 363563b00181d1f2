"""Parsing whole CSV records, into dicts or into an Arrow table."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate, pairwise, repeat
from typing import TYPE_CHECKING, Any

from daskmr.errors import shorten
from daskmr.io.files.lines import Chunk, LineFormat, unix_lines
from daskmr.io.sources.csv_layout import MAYBE_TITLE, Layout
from daskmr.io.sources.csv_rows import bad_quotes, parse
from daskmr.io.sources.csv_types import ColumnTypes, convert_one
from daskmr.io.sources.rows import Converters, as_dicts
from daskmr.io.sources.text import LineBatch

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# The dtypes of columns that have only gaps in a batch, so that their values do not show a type.
_NULLABLE: dict[object, Any] = {int: "Int64", float: "Float64", bool: "boolean", datetime: "M8[us]"}


@dataclass
class _JointTable:
    parts: list[bytes]
    layout: Layout
    converters: Converters

    @cached_property
    def tables(self) -> list[pa.Table]:
        """A table for each part if every line is a row, which shows where the parts end."""
        from daskmr.io.sources.csv_arrow import as_table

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
        self, name: str, chunk: Chunk, form: LineFormat, layout: Layout, types: ColumnTypes
    ) -> None:
        super().__init__(name, chunk, form)
        self.layout = layout
        self._types = types.kinds
        converters = types.converters(layout.dialect.delimiter)
        self._converters = {name: fn for name, fn in converters.items() if name in layout.names}
        self._data = chunk.data
        if layout.header:
            self._data = layout.header.blanked(chunk.data, self.place_of_line)
        self._joint: tuple[_JointTable, int] | None = None

    @staticmethod
    def join_tables(batches: list[CsvBatch]) -> None:
        """Let small batches of one layout share a call to Arrow, which costs more than they do."""
        if len(batches) > 1:
            first = batches[0]
            joint = _JointTable([batch._data for batch in batches], first.layout, first._converters)
            for number, batch in enumerate(batches):
                batch._joint = joint, number

    def table(self) -> pa.Table | None:
        from daskmr.io.sources.csv_arrow import as_table

        if self._joint and (tables := self._joint[0].tables):
            return tables[self._joint[1]]
        return as_table(self._data, self.layout, self._converters)

    def frame(self) -> pd.DataFrame:
        from daskmr.io.series import frame_of
        from daskmr.io.sources.arrow_values import pandas_frame

        if (table := self.table()) is not None:
            return pandas_frame(table, {})
        frame = frame_of(self.records())
        for name in self._converters.keys() & frame.columns:
            if (
                self._types[name] in _NULLABLE
                and frame[name].dtype == object
                and frame[name].isna().all()
            ):
                frame[name] = frame[name].astype(_NULLABLE[self._types[name]])
        return frame

    def records(self) -> list[Any]:
        with suppress(Exception):  # Whatever failed will fail again, on the record that has it.
            return as_dicts(self.layout.names, self._rows(), self._converters)
        return self.one_by_one(self.layout.dialect.records(self._data), self._parse_one)

    def place(self, index: int) -> str:
        if self.offsets is None:
            raws = self.layout.dialect.records(self._data)
            self.offsets = [offset for offset, raw in raws if self._cells(raw.decode())]
        return super().place(index)

    def _rows(self) -> Iterator[list[str]]:
        dialect = self.layout.dialect
        rows: Iterator[list[str]]
        if dialect.spaced or b'"' in self._data:
            rows = parse(io.StringIO(self._data.decode(), newline=""), dialect)
        else:  # The same cells, and the CSV benchmark reads them in 60% of the time.
            lines = unix_lines(self._data).decode().split("\n")
            rows = map(str.split, lines, repeat(dialect.delimiter))
        rows = filter(any, rows)
        return map(self._unpadded, rows) if self.layout.spare_names else rows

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
        if not any(cells) or (len(cells) < len(self.layout.names) and not "".join(cells).strip()):
            return []
        return self._unpadded(cells)

    def _parse_one(self, text: str) -> list[Any]:
        cells, names = self._cells(text), self.layout.names
        if not cells:
            return []
        spare_names, extra = self.layout.spare_names, cells[len(names) :]
        if len(cells) < len(names) or "".join(extra[len(spare_names) :]).strip():
            raise ValueError(self._misfit(len(cells)))
        record: dict[str, Any] = dict(zip(names, cells))
        record.update((name, cell) for name, cell in zip(spare_names, extra) if cell.strip())
        for column, convert in self._converters.items():
            record[column] = convert_one(column, record[column], self._types[column], convert)
        return [record]

    def _misfit(self, width: int) -> str:
        names, delimiter = self.layout.names, self.layout.dialect.delimiter
        problem = (
            f"this row has {width} cell{'s' * (width > 1)} between {delimiter!r} marks,"
            f" but the columns are {shorten(list(names))}"
        )
        if width < len(names):
            return f"{problem}; if it is a note or a total, skip_errors= sets it aside"
        return f"{problem}{MAYBE_TITLE}; if a cell holds {delimiter!r}, it needs quotes"
