"""JSON files that are not JSON Lines: documents, and arrays of any length."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from io import BytesIO
from typing import Any

from daskmr.core.records import Key, Pair, RecordBatch, Source
from daskmr.io.files.input_file import InputFile, Piece
from daskmr.io.files.lines import MAX_RECORD, Chunk, LineFormat, LineReader
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.formats.json_values import Scanner, Values, is_one_object
from daskmr.io.formats.jsonl import JsonBatch
from daskmr.io.formats.line_batches import TextReader
from daskmr.io.readers import FileSource, with_columns

#: A task must scan all of a file that precedes its piece, so more pieces would save no time.
_MOST_PIECES = 4
_ONE_ON_A_LINE = bytes.maketrans(b"\0\r\n", b"\n  ")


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

    At most four tasks share one file, since each must scan all that precedes its part.
    """
    reader = _DocumentReader(LineFormat.of_text(encoding, max_record))
    return FileSource(reader.keyed(key), paths, storage_options)


def _as_lines(texts: Sequence[Any], reader: LineReader, may_have_lines: bool) -> Chunk:
    """Put values of valid JSON one on each line, so that they are parsed as JSON Lines are."""
    if not may_have_lines:
        return Chunk(b"\n".join(texts), reader, 0, 1)
    # Valid JSON has no NUL, and has line ends only where it could have spaces.
    return Chunk(b"\0".join(texts).translate(_ONE_ON_A_LINE), reader, 0, 1)


class _DocumentBatch(JsonBatch):
    """Small files that each hold one object. A batch for each would cost more than its record."""

    file_names: list[str]

    def __init__(self, reader: LineReader, documents: list[tuple[str, bytes]]) -> None:
        self.file_names, texts = map(list, zip(*documents))
        super().__init__(self.file_names[0], _as_lines(texts, reader, True), reader.form)

    def pairs(self, records: Iterator[Any]) -> Iterator[Pair]:
        names = self.file_names
        return zip(names if self.offsets is None else [names[at] for at in self.offsets], records)

    def place_of_line(self, offset: int) -> str:
        return f"{self.file_names[offset]}:1 (record 1)"


class _ValueBatch(JsonBatch):
    """Consecutive values of one file."""

    def __init__(self, reader: LineReader, values: Values) -> None:
        chunk = _as_lines(values.texts, reader, b"\n" in values.block or b"\r" in values.block)
        super().__init__(reader.piece.file.name, chunk, reader.form)
        self._values = values

    def place_of_line(self, offset: int) -> str:
        return f"{self.name}:{self._lines[offset]} (record {self._values.before + offset + 1})"

    @cached_property
    def _lines(self) -> list[int]:
        return self._values.lines()


class _DocumentReader(TextReader):
    noun = "JSON records"
    batch = _ValueBatch

    def most_tasks(self, files: Sequence[InputFile]) -> int:
        largest = max((file.size or 0 for file in files if self.can_cut(file)), default=0)
        return _MOST_PIECES * self.data_size(files) // largest if largest else sys.maxsize

    def read(self, pieces: Iterable[Piece], size: int) -> Iterator[RecordBatch]:
        documents: list[tuple[str, bytes]] = []
        room = size
        for piece in pieces:
            text = self._small_text(piece, size)
            is_document = bool(text and is_one_object(text))
            if text and is_document:
                documents.append((piece.file.name, text))
                room -= len(text)
            if documents and (room <= 0 or not is_document):
                yield _DocumentBatch(LineReader(piece, self.form, size), documents)
                documents, room = [], size
            if not is_document:
                yield from self.batches(piece, size, text)
        if documents:
            yield _DocumentBatch(LineReader(piece, self.form, size), documents)

    def _small_text(self, piece: Piece, size: int) -> bytes | None:
        """Return all of a small file, if it needs no converting and its path holds no columns."""
        file, most = piece.file, min(size, self.form.max_record)
        is_plain = self.form.encoding == "utf-8" and not file.compression and "=" not in file.name
        if is_plain and piece.is_whole and file.size is not None and file.size <= most:
            return file.read(most)
        return None

    def batches(self, piece: Piece, size: int, text: bytes | None = None) -> Iterator[RecordBatch]:
        """Read a piece of any JSON. ``text`` is all of its file, if that has been read."""
        reader = LineReader(Piece(piece.file), self.form, size)
        in_path = piece.file.folder_columns()
        with piece.file.open(small=size) if text is None else BytesIO(text) as stream:
            for values in Scanner(piece, self.form, reader.text(stream)):
                yield with_columns(_ValueBatch(reader, values), in_path)
