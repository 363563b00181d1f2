"""Writing JSON Lines."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from daskmr.core.records import Pair
from daskmr.io.json_form import as_json, canonical, is_canonical, simplify
from daskmr.io.writers import LineWriter

if TYPE_CHECKING:
    from daskmr.columnar.producing import Columns

_encoder = msgspec.json.Encoder(enc_hook=simplify)
_packer = msgspec.msgpack.Encoder(enc_hook=simplify)
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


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
