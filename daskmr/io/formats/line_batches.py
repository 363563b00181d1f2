"""The reader and the batches that the formats with a record on each line build on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.records import RecordBatch
from daskmr.errors import InputError
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.lines import (
    Chunk,
    LineFormat,
    LineReader,
    split_lines,
    undecodable,
    unix_lines,
)
from daskmr.io.files.listing import suffix_of
from daskmr.io.files.signatures import BINARY_SUFFIXES, refuse_by_suffix
from daskmr.io.readers import FileBatch, Reader


class LineBatch(FileBatch):
    """The records in a chunk of lines. A subclass defines ``parse_one``.

    If it also defines ``parse_all``, the whole chunk is parsed at once, which is quicker. Only if
    that fails is each record parsed by itself, to find the bad ones and to say what is wrong.
    """

    def __init__(self, name: str, chunk: Chunk, form: LineFormat) -> None:
        self.name = name
        self.chunk = chunk
        self.form = form
        #: For each record, how many lines into the chunk it is, unless every line is a record.
        self.offsets: Sequence[int] | None = None

    def place(self, index: int) -> str:
        return self.place_of_line(index if self.offsets is None else self.offsets[index])

    def place_of_line(self, offset: int) -> str:
        """Name the line that is ``offset`` lines into the chunk."""
        return f"{self.name}:{self.chunk.line + offset}"

    def lines(self) -> list[str]:
        """Return the text of each line, without its end."""
        lines = self.form.decode(unix_lines(self.chunk.data)).split("\n")
        if not lines[-1]:
            lines.pop()
        return lines

    def parse_all(self) -> list[Any]:
        """Return all the records, or raise any exception to have them parsed one by one."""
        raise NotImplementedError

    def parse_one(self, text: str) -> list[Any]:
        """Return one record, or none for a blank line. Raise ``ValueError`` to reject it."""
        raise NotImplementedError

    def raw_records(self) -> Iterator[tuple[int, bytes]]:
        """Yield the bytes of each record, with the number of lines before it in the chunk."""
        return enumerate(split_lines(self.chunk.data))

    def records(self) -> list[Any]:
        with suppress(Exception):  # Whatever failed will fail again, on the record that caused it.
            return self.parse_all()
        records, offsets = [], []
        for offset, raw in self.raw_records():
            if isinstance(parsed := self.parse_line(offset, raw), InputError):
                current().reject(parsed)
            else:
                records += parsed
                offsets += [offset] * len(parsed)
        self.offsets = offsets
        return records

    def parse_line(self, offset: int, raw: bytes) -> list[Any] | InputError:
        """Do ``parse_one`` on one of ``raw_records``, or return what is wrong with it."""
        record: str | bytes = raw
        try:
            record = self.form.decode(raw)
            return self.parse_one(record)
        except ValueError as error:
            problem = str(error) if record is not raw else undecodable(self.form)
        name = self.file_names[offset] if self.file_names else self.name
        return InputError(problem, place=self.place_of_line(offset), arguments=(name, record))


class TextBatch(LineBatch):
    """Lines as strings, which compiled code can also take undecoded."""

    def parse_all(self) -> list[Any]:
        return self.lines()

    def parse_one(self, text: str) -> list[Any]:
        return [text]

    def utf8(self) -> bytes | None:
        """Return the lines, unchecked. Every line end has become LF; the last may be absent."""
        return unix_lines(self.chunk.data)


@lazy_dataclass(frozen=True)
class TextReader(Reader):
    """Reads a format that has a record on each line."""

    noun = "lines"
    batch: ClassVar[type[LineBatch]] = TextBatch
    form: LineFormat

    def columnar(self) -> type | None:
        if self.batch.utf8 is not RecordBatch.utf8:
            return str
        return dict if self.batch.json is not RecordBatch.json else None

    def check(self, file: InputFile) -> None:
        # Finding the suffix takes a tenth of the time that is spent on a tiny file.
        if file.compression or "?" in file.name or file.name.lower().endswith(BINARY_SUFFIXES):
            refuse_by_suffix(file.name, suffix_of(file.name))

    def can_cut(self, file: InputFile) -> bool:
        return self.form.can_cut and super().can_cut(file)

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        for chunk in LineReader(piece, self.form, size):
            yield self.batch(piece.file.name, chunk, self.form)
