"""Plain text, and TSV with a key and a value on each line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from daskmr.core.records import Pair, Source
from daskmr.io.files.lines import MAX_RECORD, LineFormat
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.readers import FileSource, LineBatch, TextReader

_ESCAPE = re.compile(r"\\([\\tnr])")
_MEANINGS = {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}


def read_text(
    paths: Paths,
    *,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source:
    """Return a source of ``(path, line)`` pairs, without line ends.

    A line ends at LF, CRLF or CR, as it does for Python's ``open``.

    Args:
        paths: a file, a folder, a glob pattern or a URL, or a list of them. Files that end in
            ``.gz``, ``.bz2``, ``.xz``, ``.zst``, ``.bgz`` or ``.deflate`` are decompressed.
        encoding: the default is UTF-8, with or without a byte order mark.
        storage_options: passed to the fsspec file system of a URL.
        max_record: a line of more bytes than this fails the job.
    """
    return FileSource(TextReader(LineFormat.of_text(encoding, max_record)), paths, storage_options)


def read_pairs(
    paths: Paths, *, storage_options: StorageOptions = None, max_record: int = MAX_RECORD
) -> Source:
    """Return a source of the ``(key, value)`` pairs, as strings, that a job wrote as TSV.

    For a table with tabs and a header, use ``read_csv``. The options are those of ``read_text``.
    """
    return FileSource(_TsvReader(LineFormat.of_text(None, max_record)), paths, storage_options)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _MEANINGS[match[1]], text)


class _TsvBatch(LineBatch):
    def parse_all(self) -> list[Any]:
        if b"\\" in self.chunk.data:
            raise ValueError("escapes are undone line by line")
        return [(key, value) for key, value in map(str.split, self.lines(), repeat("\t"))]

    def parse_one(self, text: str) -> list[Any]:
        cells = text.split("\t")
        if len(cells) == 2:
            return [tuple(map(_unescape, cells) if "\\" in text else cells)]
        if text.strip(" "):
            raise ValueError("expected a key, one tab and a value; for other tables use read_csv")
        return []

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        return records


class _TsvReader(TextReader):
    noun = "pairs"
    has_keys = True
    batch = _TsvBatch
