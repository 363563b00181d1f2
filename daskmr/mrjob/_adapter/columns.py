"""What the serializers do to pairs, done to whole columns."""

from __future__ import annotations

from typing import Any

from daskmr import columnar
from daskmr.columnar import require
from daskmr.mrjob._adapter.serializers import JsonSerializer


def as_json(pairs: Any) -> Any:
    """Return the ``Columns`` that travel for ``pairs`` under ``JSONProtocol``."""
    keys, values = pairs
    fields = keys.fields if isinstance(keys, columnar.columns.Tuples) else [keys]
    for field in fields:
        _require_types(field, JsonSerializer.plain_keys)
    _require_types(values, JsonSerializer.plain_values)
    return pairs


def as_text(pairs: Any) -> Any:
    """Return the ``Columns`` that travel for ``pairs`` under ``TextProtocol``."""
    for column, banned in zip(pairs, ("\t\n\r", "\n\r")):
        _require_types(column, frozenset([str]))
        found = (c.encode() in column.buffer.data and column.contains(c).any() for c in banned)
        require(not any(found), "a tab or a line end in a pair")
    return pairs


def _require_types(column: Any, types: frozenset[type]) -> None:
    if isinstance(column, columnar.columns.Nullable) and type(None) in types:
        column = column.column
    require(columnar.columns.type_of(column) in types, "a pair that must be made in Python")
