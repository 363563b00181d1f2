"""JSON Lines output: ``{"key": …, "value": …}`` on each line."""

from __future__ import annotations

from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import Any

import msgspec

from daskmr.core.records import Pair
from daskmr.io.sinks.base import LineWriter
from daskmr.io.sinks.json_form import as_json, is_settled, settled, simplify


class _Row(msgspec.Struct, gc=False):
    key: Any
    value: Any


_encoder = msgspec.json.Encoder(enc_hook=simplify)


class JsonWriter(LineWriter):
    """Writes an object for each pair."""

    suffix = ".jsonl"

    def encode(self, pairs: list[Pair]) -> bytes:
        with suppress(TypeError, UnicodeEncodeError):
            # Encoding comes first, since it refuses a value that contains itself.
            data = _encoder.encode_lines(list(starmap(_Row, pairs)))
            is_flat = b"[" not in data and data.count(b"{") == len(pairs)
            if not (is_flat or all(is_settled(list(map(itemgetter(i), pairs))) for i in (0, 1))):
                data = _encoder.encode_lines([_Row(settled(k), settled(v)) for k, v in pairs])
            # msgspec writes NaN and infinity as null, which would not read back as they were.
            if b"null" not in data:
                return data
        return b"".join(starmap(_line, pairs))


def _line(key: object, value: object) -> bytes:
    with suppress(TypeError, UnicodeEncodeError):
        line = _encoder.encode(_Row(settled(key), settled(value)))
        if line.count(b"null") == (key is None) + (value is None):
            return line + b"\n"
    text = f'{{"key":{as_json(key)},"value":{as_json(value)}}}\n'
    return text.encode("utf-8", "backslashreplace")  # JSON's own escape for a lone surrogate.
