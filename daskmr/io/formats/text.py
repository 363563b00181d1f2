"""Plain text, and TSV with a key and a value on each line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from daskmr.core.records import Pair, RecordBatch, Source
from daskmr.io.files.input_file import Piece
from daskmr.io.files.lines import MAX_RECORD, LineFormat
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.formats.line_batches import LineBatch, TextReader
from daskmr.io.readers import FileSource

_ESCAPE = re.compile(r"\\([\\tnr])")
_MEANINGS = {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}


def read_text(
    paths: Paths,
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source[str, str] | Any:
    """Return a source of ``(path, line)`` pairs, without line ends.

    A line ends at LF, CRLF or CR, as it does for Python's ``open``.

    Args:
        paths: a file, a folder, a glob pattern or a URL, or a list of them. Files that end in
            ``.gz``, ``.bz2``, ``.xz``, ``.zst``, ``.bgz`` or ``.deflate`` are decompressed, and
            a ``.zip`` or a ``.tar[.gz]`` is read as a folder.
        delimiter: a string at which each record ends, in place of a line end. If it has an LF and
            no CR, each line end in the file is read as LF, but ``"\\n"`` leaves a lone CR as it is.
        encoding: the default is UTF-8, with or without a byte order mark.
        errors: as for ``open``, such as ``"replace"``. By default, bad bytes make a bad record.
        storage_options: passed to the fsspec file system of a URL.
        max_record: a record of more bytes than this fails the job.
    """
    form = LineFormat.of_text(encoding, max_record, errors, delimiter)
    return FileSource((_RecordReader if delimiter else TextReader)(form), paths, storage_options)


def read_pairs(
    paths: Paths, *, storage_options: StorageOptions = None, max_record: int = MAX_RECORD
) -> Source:
    """Return a source of the ``(key, value)`` pairs, as strings, that a job wrote as TSV.

    For a table with tabs and a header, use ``read_csv``. The options are those of ``read_text``.
    """
    return FileSource(_TsvReader(LineFormat.of_text(None, max_record)), paths, storage_options)


class _DelimitedBatch(LineBatch):
    def parse_all(self) -> list[Any]:
        records = self.form.decode(self.chunk.data).split(self.form.decode(self.form.delimiter))
        return records if records[-1] else records[:-1]

    def parse_one(self, text: str) -> list[Any]:
        return [text]

    def raw_records(self) -> Iterator[tuple[int, bytes]]:
        delimiter, line = self.form.delimiter, 0
        records = self.chunk.data.split(delimiter)
        for record in records if records[-1] else records[:-1]:
            yield line, record
            line += self.form.count(record + delimiter)

    def place(self, index: int) -> str:
        if self.offsets is None:
            self.offsets = [line for line, _ in self.raw_records()]
        return super().place(index)

    def delimited(self) -> tuple[bytes, bytes]:
        return self.chunk.data, self.form.delimiter


class _RecordReader(TextReader):
    noun = "records"
    batch = _DelimitedBatch

    def columnar(self) -> type | None:
        return str

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        from daskmr.io.files.delimited import DelimitedReader

        for chunk in DelimitedReader(piece, self.form, size):
            yield self.batch(piece.file.name, chunk, self.form)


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
