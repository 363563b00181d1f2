"""Sources whose records are the lines of files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from daskmr.core.context import current
from daskmr.core.records import Batch, Source
from daskmr.errors import InputError
from daskmr.io.files.lines import MAX_RECORD, Chunk, LineFormat, LineReader, split_lines, unix_lines
from daskmr.io.files.listing import InputFile, Paths, suffix_of
from daskmr.io.files.pieces import Piece
from daskmr.io.files.signatures import refuse_by_suffix
from daskmr.io.files.storage import StorageOptions
from daskmr.io.sources.base import FileBatch, FileSource, Reader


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


class LineBatch(FileBatch):
    """The records in a chunk of lines."""

    def __init__(self, name: str, chunk: Chunk, form: LineFormat) -> None:
        self.name = name
        self.chunk = chunk
        self.form = form
        #: For each record, how many lines into the chunk it is, if not one record a line.
        self.offsets: Sequence[int] | None = None

    def place(self, index: int) -> str:
        return self.place_of_line(index if self.offsets is None else self.offsets[index])

    def place_of_line(self, offset: int) -> str:
        """Name the line that is ``offset`` lines into the chunk."""
        return f"{self.name}:{self.chunk.line + offset}"

    def one_by_one(
        self, raws: Iterator[tuple[int, bytes]], parse: Callable[[str], list[Any]]
    ) -> list[Any]:
        """Decode and parse records singly, once the whole batch has failed, and reject the bad.

        ``raws`` has each record's offset in lines. ``parse`` returns a list of no record or one,
        or raises ``ValueError`` with the problem.
        """
        records, offsets = [], []
        for offset, raw in raws:
            record: str | bytes = raw
            try:
                record = raw.decode()
                parsed = parse(record)
            except ValueError as error:
                problem = str(error) if record is not raw else undecodable(self.form)
                place = self.place_of_line(offset)
                failure = InputError(problem, place=place, arguments=(self.name, record))
            else:
                records += parsed
                offsets += [offset] * len(parsed)
                continue
            current().reject(failure)
        self.offsets = offsets
        return records


def undecodable(form: LineFormat) -> str:
    """Say that bytes are not in the expected encoding, and what to do."""
    return (
        f"these bytes are not {form.encoding} text; name the file's encoding, as in"
        " encoding='cp1252' or encoding='utf-16'"
    )


class TextBatch(LineBatch):
    """Lines as strings."""

    def utf8(self) -> bytes | None:
        """Return the lines, unchecked. Every line end has become LF; the last may be absent."""
        return unix_lines(self.chunk.data)

    def records(self) -> list[Any]:
        data = unix_lines(self.chunk.data)
        try:
            lines = data.decode().split("\n")
        except UnicodeDecodeError:
            pass
        else:
            if not lines[-1]:
                lines.pop()
            return lines
        return self.one_by_one(enumerate(split_lines(data)), lambda line: [line])


@dataclass(frozen=True)
class TextReader(Reader):
    """Reads a format that has a record on each line."""

    noun = "lines"
    batch: ClassVar[type[LineBatch]] = TextBatch
    form: LineFormat

    def columnar(self) -> type | None:
        return None if self.batch.utf8 is Batch.utf8 else str

    def check(self, file: InputFile) -> None:
        refuse_by_suffix(file.name, suffix_of(file.name))

    def can_cut(self, file: InputFile) -> bool:
        return self.form.can_cut and super().can_cut(file)

    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        for chunk in LineReader(piece, self.form, size):
            yield self.batch(piece.file.name, chunk, self.form)
