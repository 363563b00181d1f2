"""JSON Lines: one JSON value on each line."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from daskmr.core.records import Key, RecordBatch, Source
from daskmr.errors import InputError
from daskmr.io.files.input_file import Piece
from daskmr.io.files.lines import MAX_RECORD, Chunk, LineFormat, LineReader, unix_lines
from daskmr.io.files.listing import Paths
from daskmr.io.files.storage import StorageOptions
from daskmr.io.formats.line_batches import LineBatch, TextReader
from daskmr.io.readers import FileSource, with_columns

_decode = msgspec.json.Decoder().decode
_HEAD_BYTES = 2**14
_USE_READ_JSON = "JSON Lines has one whole value on each line; for other JSON, use read_json"
#: How a value over many lines starts. A lone brace with another below it is a cut-off record.
_MANY_LINES = re.compile(
    rb"""\s* (?:
        \[ [\[{ \t]* [\r\n]                    # A line of brackets.
      | \{ [ \t]* [\r\n]+ [ \t"]               # A brace, and the first name below it.
      | \[ [ ]* \{ [^\r\n]* \}, [ \t]* [\r\n]  # An array with an item on each line.
    )""",
    re.VERBOSE,
)


def read_jsonl(
    paths: Paths,
    *,
    key: Key | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source:
    """Return a source of ``(path, record)`` pairs, one for each line that is not blank.

    A record is what ``json.loads`` makes of its line. A folder such as ``year=2024`` in the path
    adds a field to each object. ``key`` is as for ``read_csv``, and the other options are those of
    ``read_text``.

    A file that starts as indented JSON does is refused, even with ``skip_errors``, unless most of
    its first 16 kB are lines of one value.
    """
    reader = JsonReader(LineFormat.of_text(encoding, max_record))
    return FileSource(reader.keyed(key), paths, storage_options)


class JsonBatch(LineBatch):
    """Lines as the values that they spell."""

    def json(self) -> bytes | None:
        return unix_lines(self.chunk.data)

    def parse_all(self) -> list[Any]:
        # ``decode_lines`` is not used, because it lets a value span two lines, or two share one.
        return list(map(_decode, io.BytesIO(unix_lines(self.chunk.data))))

    def parse_one(self, text: str) -> list[Any]:
        # A byte order mark is found inside files that were laid end to end.
        line = text.removeprefix("\ufeff")
        if not line.strip():
            return []
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            return [_decode(line)]
        try:
            return [json.loads(line)]  # Unlike msgspec, it reads NaN, Infinity and lone surrogates.
        except json.JSONDecodeError as error:
            problem = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            if line.startswith((" ", "\t", "]", "}")) or line.rstrip().endswith((",", "[", "{")):
                problem += f"; {_USE_READ_JSON}"
            raise ValueError(problem) from None
        except RecursionError:
            raise ValueError("this JSON is nested too deeply") from None


class JsonReader(TextReader):
    """Reads JSON Lines."""

    noun = "JSON records"
    batch = JsonBatch

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        name, in_path = piece.file.name, piece.file.folder_columns()
        for number, chunk in enumerate(LineReader(piece, self.form, size)):
            if not (number or piece.start):
                self._refuse_many_lines(piece, chunk)
            yield with_columns(JsonBatch(name, chunk, self.form), in_path)

    def _refuse_many_lines(self, piece: Piece, first: Chunk) -> None:
        """Refuse an indented file, of which ``skip_errors`` would keep the lines that are JSON."""
        is_enough = not piece.end or piece.end >= _HEAD_BYTES
        if is_enough and not _MANY_LINES.match(first.data):
            return
        head = next(iter(LineReader(Piece(piece.file), self.form, _HEAD_BYTES))).data
        if _MANY_LINES.match(head) and not _is_mostly_records(head):
            problem = f"this JSON has a value over many lines, but {_USE_READ_JSON}"
            raise InputError(problem, place=f"{piece.file.name}:1")


def _is_mostly_records(head: bytes) -> bool:
    """Tell whether most of ``head`` is JSON Lines, so that its first lines are merely bad.

    A line within a larger value may be JSON too, but the next one then goes on with that value.
    """
    lines = [line for line in head.splitlines() if line.strip()]
    good = 0
    for line, after in zip(lines, [*lines[1:], b""]):
        if not after.lstrip().startswith((b",", b":", b"]", b"}")):
            with suppress(ValueError, RecursionError):
                json.loads(line)
                good += len(line)
    return 2 * good > sum(map(len, lines))
