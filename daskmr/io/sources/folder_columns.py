"""The columns that a partitioned table keeps in the names of its folders, as in ``year=2024``."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from daskmr.core.records import Batch, Pair

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_COLUMN = re.compile(r"([^=]+)=([^=]*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_columns(name: str) -> dict[str, str | None]:
    """Return the columns in the path ``name``. A value is text, or ``None`` for Hive's null."""
    if "=" not in name:
        return {}
    path = name.partition("?")[0] if "://" in name else name.replace(os.sep, "/")
    matches = filter(None, map(_COLUMN.fullmatch, path.split("/")[:-1]))
    return {unquote(m[1]): None if m[2] == _NULL else unquote(m[2]) for m in matches}


def with_columns(batch: Batch, columns: Mapping[str, Any]) -> Batch:
    """Return ``batch`` with ``columns`` added to each record that lacks them."""
    return _Widened(batch, columns) if columns else batch


class _Widened(Batch):
    def __init__(self, batch: Batch, columns: Mapping[str, Any]) -> None:
        self._batch = batch
        self._columns = columns

    def records(self) -> list[Any]:
        records = self._batch.records()
        for record in records:
            if type(record) is dict:
                for name, value in self._columns.items():
                    record.setdefault(name, value)
        return records

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return self._batch.pairs(records)

    def place(self, index: int) -> str | None:
        return self._batch.place(index)

    def table(self) -> pa.Table | None:
        import pyarrow as pa

        from daskmr.io.sinks.arrow_arrays import plain_array

        if (table := self._batch.table()) is None or not len(table):
            return None
        rows = len(table)
        for name, value in self._lacked_by(table.column_names):
            try:
                column = pa.nulls(rows) if value is None else plain_array([value] * rows)
            except UnicodeError:
                return None
            if column is None:
                return None
            table = table.append_column(name, column)
        return table

    def frame(self) -> pd.DataFrame:
        from daskmr.io.series import frame_of

        if self._batch.json() is not None:  # Some records may have the field, and others not.
            return frame_of(self.records())
        frame = self._batch.frame()
        assert frame is not None
        for name, value in self._lacked_by(list(frame.columns)):
            frame[name] = [value] * len(frame)
        return frame

    def _lacked_by(self, present: list[str]) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value in self._columns.items() if name not in present)
