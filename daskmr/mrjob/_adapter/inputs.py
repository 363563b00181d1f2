"""The input of an ``MRJob``: lines as mrjob cuts and decodes them, each under its file's name."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from daskmr.core.records import RecordBatch, Source
from daskmr.io.files.lines import LineFormat, LineReader, split_lines
from daskmr.io.files.listing import Piece
from daskmr.io.readers import FileSource, LineBatch, TextReader
from daskmr.mrjob.py2 import to_unicode


class FileName(str):
    """The key of a file's lines. It also knows which bytes of the file the task reads."""

    start = length = 0

    def __deepcopy__(self, memo: object) -> FileName:
        # `check` copies every pair many times, and rebuilding this one took a quarter of its time.
        return self


class _RawLines(LineBatch):
    def records(self) -> list[Any]:
        lines = split_lines(self.chunk.data, is_text=False)
        return [line.rstrip(b"\r") for line in lines] if b"\r" in self.chunk.data else lines


class _TextLines(_RawLines):
    def utf8(self) -> bytes | None:
        data = self.chunk.data
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        return None if b"\r" in data else data

    def records(self) -> list[Any]:
        try:
            if (data := self.utf8()) is not None:
                return data.removesuffix(b"\n").decode().split("\n")
        except UnicodeDecodeError:
            pass
        return list(map(to_unicode, super().records()))


class _RawReader(TextReader):
    batch: ClassVar[type[LineBatch]] = _RawLines

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        name = FileName(piece.file.name)
        name.start, name.length = piece.start, (piece.end or piece.file.size or 0) - piece.start
        mark = b"" if piece.start else BOM_UTF8
        for chunk in LineReader(piece, self.form, size):
            chunk.data, mark = chunk.data.removeprefix(mark), b""
            if chunk.data:
                yield self.batch(name, chunk, self.form)


class _TextReader(_RawReader):
    batch = _TextLines


def read_input(paths: Sequence[str], *, decode: bool) -> Source:
    """Return ``(file name, line)`` pairs. A line is text if ``decode``, and otherwise bytes."""
    return FileSource((_TextReader if decode else _RawReader)(LineFormat(None)), paths, None)
