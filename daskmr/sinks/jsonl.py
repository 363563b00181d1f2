"""JSON Lines output: ``{"key": …, "value": …}`` on each line."""

from __future__ import annotations

from contextlib import suppress
from itertools import starmap
from typing import Any

import msgspec

from daskmr.records import Pair
from daskmr.sinks.base import LineWriter
from daskmr.sinks.cells import as_json, simplify


class _Row(msgspec.Struct, gc=False):
    key: Any
    value: Any


_encoder = msgspec.json.Encoder(enc_hook=simplify)


class JsonWriter(LineWriter):
    """Writes an object for each pair."""

    suffix = ".jsonl"

    def encode(self, pairs: list[Pair]) -> bytes:
        rows = list(starmap(_Row, pairs))
        with suppress(TypeError, UnicodeEncodeError):
            data = _encoder.encode_lines(rows)
            # msgspec writes NaN and infinity as null, which would not read back as they were.
            if b"null" not in data:
                return data
        return b"".join(map(_line, rows))


def _line(row: _Row) -> bytes:
    with suppress(TypeError, UnicodeEncodeError):
        line = _encoder.encode(row)
        if line.count(b"null") == (row.key is None) + (row.value is None):
            return line + b"\n"
    text = f'{{"key":{as_json(row.key)},"value":{as_json(row.value)}}}\n'
    return text.encode("utf-8", "backslashreplace")  # JSON's own escape for a lone surrogate.
