"""JSON files that are not JSON Lines: documents, and arrays of any length."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

from daskmr.core.records import Key, RecordBatch, Source
from daskmr.io.files.lines import MAX_RECORD, Chunk, LineFormat, LineReader
from daskmr.io.files.listing import InputFile, Paths, Piece, data_size
from daskmr.io.files.storage import StorageOptions
from daskmr.io.formats.json_values import Scanner, Values
from daskmr.io.formats.jsonl import JsonBatch
from daskmr.io.readers import FileSource, TextReader, with_columns

#: A task must scan all of a file that precedes its piece, so more pieces would save no time.
_MOST_PIECES = 4
_NUL_TO_LF = bytes.maketrans(b"\0", b"\n")


def read_json(
    paths: Paths,
    *,
    key: Key | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source:
    """Return a source of ``(path, record)`` pairs: a record for each JSON document in the files.

    A document that is an array gives a record for each item instead, and may be of any length. A
    file may hold several documents, one after another. The options are those of ``read_jsonl``.
    """
    reader = _DocumentReader(LineFormat.of_text(encoding, max_record))
    return FileSource(reader.keyed(key), paths, storage_options)


class _ValueBatch(JsonBatch):
    """Values that are put one on each line, so that they are parsed as JSON Lines are."""

    def __init__(self, reader: LineReader, values: Values) -> None:
        if b"\n" in values.block or b"\r" in values.block:
            # Valid JSON has no NUL, and has line ends only where it could have nothing.
            data = b"\0".join(values.texts).translate(_NUL_TO_LF, b"\r\n")
        else:
            data = b"\n".join(values.texts)
        super().__init__(reader.piece.file.name, Chunk(data, reader, 0, 1), reader.form)
        self._values = values

    def place_of_line(self, offset: int) -> str:
        return f"{self.name}:{self._lines[offset]} (record {self._values.before + offset + 1})"

    @cached_property
    def _lines(self) -> list[int]:
        """The line of the file on which each value starts."""
        texts, _, block, line = self._values
        lines: list[int] = []
        start = end = 0
        for text in texts:
            found = block.find(text, end)
            line += block.count(b"\n", start, found)
            start, end = found, found + len(text)
            lines.append(line)
        return lines


class _DocumentReader(TextReader):
    noun = "JSON records"
    batch = _ValueBatch

    def most_tasks(self, files: Sequence[InputFile]) -> int:
        largest = max((data_size(file) for file in files if self.can_cut(file)), default=0)
        return _MOST_PIECES * self.data_size(files) // largest if largest else sys.maxsize

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        reader, in_path = (
            LineReader(Piece(piece.file), self.form, size),
            piece.file.folder_columns(),
        )
        with piece.file.open() as stream:
            for values in Scanner(piece, self.form, reader.text(stream)):
                yield with_columns(_ValueBatch(reader, values), in_path)
