"""What the formats with a record on each line have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from daskmr.core.context import current
from daskmr.core.records import Batch
from daskmr.errors import InputError
from daskmr.io.files.lines import Chunk, LineFormat, LineReader, split_lines, unix_lines
from daskmr.io.files.listing import InputFile, suffix_of
from daskmr.io.files.pieces import Piece
from daskmr.io.files.signatures import refuse_by_suffix
from daskmr.io.sources.base import FileBatch, Reader


class LineBatch(FileBatch):
    """The records in a chunk of lines. Unless a subclass parses them, they are strings.

    The whole chunk is parsed at once, which is quick. Only if that fails is each record parsed by
    itself, to find the bad ones and to say what is wrong with them.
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

    def parse_all(self) -> list[Any]:
        """Return all the records, or raise any exception to have them parsed one by one."""
        lines = unix_lines(self.chunk.data).decode().split("\n")
        if not lines[-1]:
            lines.pop()
        return lines

    def parse_one(self, text: str) -> list[Any]:
        """Return one record, or none for a blank line. Raise ``ValueError`` to reject it."""
        return [text]

    def raw_records(self) -> Iterator[tuple[int, bytes]]:
        """Yield the bytes of each record, with the number of lines before it in the chunk."""
        return enumerate(split_lines(self.chunk.data))

    def records(self) -> list[Any]:
        with suppress(Exception):  # Whatever failed will fail again, on the record that caused it.
            return self.parse_all()
        records, offsets = [], []
        for offset, raw in self.raw_records():
            record: str | bytes = raw
            try:
                record = raw.decode()
                parsed = self.parse_one(record)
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
    """Lines as strings, which compiled code can also take undecoded."""

    def utf8(self) -> bytes | None:
        """Return the lines, unchecked. Every line end has become LF; the last may be absent."""
        return unix_lines(self.chunk.data)


@dataclass(frozen=True)
class TextReader(Reader):
    """Reads a format that has a record on each line."""

    noun = "lines"
    batch: ClassVar[type[LineBatch]] = TextBatch
    form: LineFormat

    def columnar(self) -> type | None:
        if self.batch.utf8 is not Batch.utf8:
            return str
        return dict if self.batch.json is not Batch.json else None

    def check(self, file: InputFile) -> None:
        refuse_by_suffix(file.name, suffix_of(file.name))

    def can_cut(self, file: InputFile) -> bool:
        return self.form.can_cut and super().can_cut(file)

    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        for chunk in LineReader(piece, self.form, size):
            yield self.batch(piece.file.name, chunk, self.form)
