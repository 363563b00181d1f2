"""Writing JSON Lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from daskmr.core.records import Pair
from daskmr.io.json_form import as_json, canonical, is_canonical, simplify
from daskmr.io.writers import LineWriter

if TYPE_CHECKING:
    from daskmr.columnar.columns.producing import Columns

_encoder = msgspec.json.Encoder(enc_hook=simplify)
_packer = msgspec.msgpack.Encoder(enc_hook=simplify)
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


class _Row(msgspec.Struct, gc=False):
    key: Any
    value: Any


class JsonWriter(LineWriter):
    """Writes ``{"key": …, "value": …}`` for each pair, or a flat record if columns are named.

    msgspec encodes a whole batch at once. That is kept unless the batch has sets to sort, dict keys
    to check or a float that is not finite, in which case slower code takes over.
    """

    suffix = ".jsonl"

    def encode(self, pairs: list[Pair]) -> bytes:
        rows: list[Any]
        values: Iterable[list[Any]]
        if self.naming.is_default:
            rows = list(starmap(_Row, pairs))
            values = (list(map(itemgetter(side), pairs)) for side in (0, 1))
        else:
            values = [rows := self.naming.records(pairs)]
        with suppress(TypeError, UnicodeEncodeError):
            # Encoding comes first, since it refuses a value that contains itself.
            data = _encoder.encode_lines(rows)
            is_flat = self.naming.is_default and b"[" not in data and data.count(b"{") == len(rows)
            if not (is_flat or all(map(is_canonical, values))):
                data = _encoder.encode_lines(list(map(_canonical_row, rows)))
            if not _may_have_lost_floats(data, rows):
                return data
        return b"".join(map(_line, rows))

    def encode_columns(self, pairs: Columns) -> bytes:
        from daskmr.columnar.columns import Dicts, type_of
        from daskmr.columnar.kernels.formatting import glued
        from daskmr.io.cells import compact_json

        naming, records = self.naming, pairs.values
        if naming.is_default:
            records = Dicts(("key", "value"), tuple(pairs))
        elif (naming.key, naming.value, naming.omitted, type_of(records)) != (None, ..., (), dict):
            table = naming.table_of_columns(pairs)
            records = Dicts(tuple(table), tuple(table.values()))
        return glued([*compact_json(records, as_msgspec=True), "\n"], len(records)).buffer.data


def _canonical_row(row: _Row | dict[Any, Any]) -> Any:
    return _Row(canonical(row.key), canonical(row.value)) if type(row) is _Row else canonical(row)


def _may_have_lost_floats(data: bytes, values: object) -> bool:
    """Tell whether a null in ``data``, msgspec's JSON of ``values``, may be a NaN or infinite.

    MessagePack keeps the bits of such floats, so they can be sought in it.
    """
    try:
        return b"null" in data and bool(_NOT_FINITE.search(_packer.encode(values)))
    except (OverflowError, TypeError, ValueError):
        return True


def _line(row: _Row | dict[Any, Any]) -> bytes:
    line = None
    with suppress(TypeError, UnicodeEncodeError):
        line = _encoder.encode(_canonical_row(row))
        if not _may_have_lost_floats(line, row):
            return line + b"\n"
    if type(row) is _Row:
        text = f'{{"key":{as_json(row.key)},"value":{as_json(row.value)}}}\n'
    else:
        text = as_json(row) + "\n"
    if line and json.loads(line) == json.loads(text):  # No float was lost after all.
        return line + b"\n"
    return text.encode("utf-8", "backslashreplace")  # JSON's own escape for a lone surrogate.
