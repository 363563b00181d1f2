"""The TSV output of an earlier job as a source of its pairs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

from daskmr.core.records import Pair, Source
from daskmr.io.files.lines import MAX_RECORD, LineFormat, split_lines, unix_lines
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.sources.base import FileSource
from daskmr.io.sources.text import LineBatch, TextReader

_ESCAPE = re.compile(r"\\([\\tnr])")
_MEANINGS = {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}


def read_pairs(
    paths: Paths, *, storage_options: StorageOptions = None, max_record: int = MAX_RECORD
) -> Source:
    """Return a source of the ``(key, value)`` pairs, as strings, that a job wrote as TSV.

    For a table with tabs and a header, use ``read_csv``. The options are those of ``read_text``.
    """
    return FileSource(_TsvReader(LineFormat.of_text(None, max_record)), paths, storage_options)


def _unescape(cell: str) -> str:
    return _ESCAPE.sub(lambda match: _MEANINGS[match[1]], cell)


def _parse_one(line: str) -> list[Any]:
    cells = line.split("\t")
    if len(cells) == 2:
        return [tuple(map(_unescape, cells) if "\\" in line else cells)]
    if line.strip(" "):
        raise ValueError("expected a key, one tab and a value; for other tables use read_csv")
    return []


class _TsvBatch(LineBatch):
    def records(self) -> list[Any]:
        data = self.chunk.data
        if b"\\" not in data:
            with suppress(ValueError):
                lines = unix_lines(data).decode().removesuffix("\n").split("\n")
                return [(key, value) for key, value in map(str.split, lines, repeat("\t"))]
        return self.one_by_one(enumerate(split_lines(data)), _parse_one)

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return records


class _TsvReader(TextReader):
    noun = "pairs"
    batch = _TsvBatch
