"""JSON Lines as a column of records. Only the fields that a mapper reads become objects."""

from __future__ import annotations

import re
import sys
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.buffer import Array, Buffer
from daskmr.columnar.columns import Column, from_values
from daskmr.columnar.tables import Records


@lru_cache(maxsize=16)
def _decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    renames = {f"f{number}": name for number, name in enumerate(names)}
    fields = [(field, Any, ...) for field in renames]
    return msgspec.json.Decoder(msgspec.defstruct("Record", fields, rename=renames, gc=False))


class JsonRecords(Records):
    """``names`` has the fields that earlier batches needed, so that one pass finds them all."""

    def __init__(self, data: bytes, names: list[str]) -> None:
        require(data.isascii() or Buffer(data).text, "text that is not UTF-8")
        self._lines = data.splitlines()
        self._names = names
        # Python refuses an int of more digits, but a field that is passed over is never converted.
        digits = sys.get_int_max_str_digits()
        if digits and max(map(len, self._lines), default=0) > digits:
            long = re.search(rb"(?<!\d)\d{%d}" % digits, data)
            require(not long, "a very long number")
        self._decode()

    def __len__(self) -> int:
        return len(self._lines)

    def _decode(self) -> None:
        try:
            self._records = list(map(_decoder(tuple(self._names)).decode, self._lines))
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise Unsupported("a line that is not a plain JSON object") from None

    def _values(self, name: str, rows: Array | None) -> list[Any]:
        """Return a field of each record, or ``...`` where there is none."""
        if name not in self._names:
            self._names.append(name)
            self._decode()
        records = self._records if rows is None else map(self._records.__getitem__, rows.tolist())
        return list(map(attrgetter(f"f{self._names.index(name)}"), records))

    def has(self, name: str, rows: Array | None = None) -> Array:
        return np.array([value is not ... for value in self._values(name, rows)], bool)

    def field(self, name: str, optional: bool = False, rows: Array | None = None) -> Column:
        values = self._values(name, rows)
        try:
            return from_values(values)
        except Unsupported:
            if not optional:
                raise
        return from_values([None if value is ... else value for value in values])
