"""JSON Lines files as a source."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from daskmr.core.records import Batch, Source
from daskmr.io.files.lines import MAX_RECORD, LineFormat, split_lines, unix_lines
from daskmr.io.files.listing import Paths
from daskmr.io.files.pieces import Piece
from daskmr.io.files.storage import StorageOptions
from daskmr.io.sources.base import FileSource
from daskmr.io.sources.folder_columns import folder_columns, with_columns
from daskmr.io.sources.text import LineBatch, TextReader

_REFUSALS = (msgspec.DecodeError, ValueError, RecursionError)
_decode = msgspec.json.Decoder().decode


def read_jsonl(
    paths: Paths,
    *,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
    max_record: int = MAX_RECORD,
) -> Source:
    """Return a source of ``(path, record)`` pairs, one for each line that is not blank.

    A record is what ``json.loads`` makes of its line. A folder such as ``year=2024`` in the path
    adds a field to each object. The options are those of ``read_text``.
    """
    return FileSource(JsonReader(LineFormat.of_text(encoding, max_record)), paths, storage_options)


class JsonBatch(LineBatch):
    """Lines as the values that they spell."""

    def json(self) -> bytes | None:
        return unix_lines(self.chunk.data)

    def records(self) -> list[Any]:
        # Not ``decode_lines``, which lets a value run over two lines or two share one.
        with suppress(*_REFUSALS):
            return list(map(_decode, io.BytesIO(unix_lines(self.chunk.data))))
        return self.one_by_one(enumerate(split_lines(self.chunk.data)), _parse_one)


def _parse_one(line: str) -> list[Any]:
    # A byte order mark is found inside files that were laid end to end.
    line = line.removeprefix("\ufeff")
    if not line.strip():
        return []
    with suppress(*_REFUSALS):
        return [_decode(line)]
    try:
        return [json.loads(line)]  # Python also writes NaN, Infinity and lone surrogates.
    except json.JSONDecodeError as error:
        problem = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        if line.strip() in ("[", "{") or line.rstrip().endswith("},"):
            problem += "; JSON Lines has one whole value on each line, and this has one over many"
        raise ValueError(problem) from None
    except RecursionError:
        raise ValueError("this JSON is nested too deeply") from None


class JsonReader(TextReader):
    """Reads JSON Lines."""

    noun = "JSON records"
    batch = JsonBatch

    def columnar(self) -> type | None:
        return dict

    def batches(self, piece: Piece, size: int) -> Iterator[Batch]:
        in_path = folder_columns(piece.file.name)
        return (with_columns(batch, in_path) for batch in super().batches(piece, size))
