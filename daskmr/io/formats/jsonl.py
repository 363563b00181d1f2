"""JSON Lines: one JSON value on each line."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from daskmr.core.records import Pair, RecordBatch, Source
from daskmr.io.files.lines import MAX_RECORD, LineFormat, unix_lines
from daskmr.io.files.listing import Paths, Piece
from daskmr.io.files.storage import StorageOptions
from daskmr.io.json_form import as_json, canonical, is_canonical, simplify
from daskmr.io.readers import FileSource, LineBatch, TextReader, folder_columns, with_columns
from daskmr.io.writers import LineWriter

if TYPE_CHECKING:
    from daskmr.columnar.producing import Columns

_decode = msgspec.json.Decoder().decode
_encoder = msgspec.json.Encoder(enc_hook=simplify)
_packer = msgspec.msgpack.Encoder(enc_hook=simplify)
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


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
            if line.strip() in ("[", "{") or line.rstrip().endswith("},"):
                problem += (
                    "; JSON Lines has one whole value on each line, and this has one over many"
                )
            raise ValueError(problem) from None
        except RecursionError:
            raise ValueError("this JSON is nested too deeply") from None


class JsonReader(TextReader):
    """Reads JSON Lines."""

    noun = "JSON records"
    batch = JsonBatch

    def batches(self, piece: Piece, size: int) -> Iterator[RecordBatch]:
        in_path = folder_columns(piece.file.name)
        return (with_columns(batch, in_path) for batch in super().batches(piece, size))


class _Row(msgspec.Struct, gc=False):
    key: Any
    value: Any


class JsonWriter(LineWriter):
    """Writes ``{"key": …, "value": …}`` for each pair.

    msgspec encodes a whole batch at once. That is kept unless the batch has sets to sort, dict keys
    to check or a float that is not finite, in which case slower code takes over.
    """

    suffix = ".jsonl"

    def encode(self, pairs: list[Pair]) -> bytes:
        with suppress(TypeError, UnicodeEncodeError):
            # Encoding comes first, since it refuses a value that contains itself.
            data = _encoder.encode_lines(list(starmap(_Row, pairs)))
            is_flat = b"[" not in data and data.count(b"{") == len(pairs)
            if not (is_flat or all(is_canonical(list(map(itemgetter(i), pairs))) for i in (0, 1))):
                data = _encoder.encode_lines([_Row(canonical(k), canonical(v)) for k, v in pairs])
            if not _may_have_lost_floats(data, pairs):
                return data
        return b"".join(starmap(_line, pairs))

    def encode_columns(self, pairs: Columns) -> bytes:
        from daskmr.columnar.formatting import glued
        from daskmr.io.cells import compact_json

        key, value = (compact_json(column, as_msgspec=True) for column in pairs)
        return glued(['{"key":', *key, ',"value":', *value, "}\n"], len(pairs.keys)).buffer.data


def _may_have_lost_floats(data: bytes, values: object) -> bool:
    """Tell whether a null in ``data``, msgspec's JSON of ``values``, may be a NaN or infinite.

    MessagePack keeps the bits of such floats, so they can be sought in it.
    """
    try:
        return b"null" in data and bool(_NOT_FINITE.search(_packer.encode(values)))
    except (OverflowError, TypeError, ValueError):
        return True


def _line(key: object, value: object) -> bytes:
    with suppress(TypeError, UnicodeEncodeError):
        line = _encoder.encode(_Row(canonical(key), canonical(value)))
        if not _may_have_lost_floats(line, (key, value)):
            return line + b"\n"
    text = f'{{"key":{as_json(key)},"value":{as_json(value)}}}\n'
    return text.encode("utf-8", "backslashreplace")  # JSON's own escape for a lone surrogate.
