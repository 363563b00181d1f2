"""Pairs as named columns: ``key``, and ``value`` or the fields of dict values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter, methodcaller
from typing import Any

from daskmr.core.records import Pair


class MapItems(list[tuple[Any, Any]]):
    """The ``(key, value)`` items of a Parquet map. Parquet output writes them as a map again."""

    __slots__ = ()


def is_missing(kind: type) -> bool:
    """Tell whether a type is that of pandas' ``NA`` or ``NaT``, which are written as ``None``."""
    return kind.__name__ in ("NAType", "NaTType")


def as_columns(pairs: Sequence[Pair]) -> dict[str, list[Any]]:
    """Return the columns of ``pairs``. A field that a value lacks is ``None``.

    Only a plain dict whose keys are all strings is spread out; a ``Counter`` is one value.
    """
    columns = {"key": list(map(itemgetter(0), pairs))}
    values = list(map(itemgetter(1), pairs))
    kinds = set(map(type, values))
    if dict not in kinds:
        return columns | {"value": values}
    fields = _fields(values) if kinds == {dict} else None
    if fields is None or not all(isinstance(field, str) for field in fields):
        spread = [type(v) is dict and all(isinstance(name, str) for name in v) for v in values]
        columns["value"] = [None if is_row else v for is_row, v in zip(spread, values)]
        values = [v if is_row else {} for is_row, v in zip(spread, values)]
        fields = _fields(values)
    for field in fields:
        columns[_column_name(field)] = list(map(methodcaller("get", field), values))
    return columns


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Order the columns of several batches as those of one: ``value`` comes before any field."""
    return tuple(sorted(names, key=lambda name: name not in ("key", "value")))


def _fields(rows: Iterable[dict[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def _column_name(field: str) -> str:
    """Keep a field named ``key`` or ``value`` apart from those columns, the same way everywhere."""
    return f"{field}_" if field.rstrip("_") in ("key", "value") else field
