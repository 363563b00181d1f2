"""What the serializers do to pairs, done to whole columns.

This imports NumPy, so the serializers name its functions through ``OnColumns``.

A method runs in Python if it is next to any protocol but the JSON and raw ones, or gets its lines
from a program. So do ``mapper_raw``, and the methods of a step whose Hadoop key fields change the
order of its pairs or their reducers. ``SORT_VALUES`` stays in columns.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require, require_rows
from daskmr.columnar.columns import (
    Column,
    Dicts,
    JsonLines,
    Lists,
    Maps,
    Mixed,
    Nones,
    Nullable,
    Tuples,
    from_values,
    merged,
    type_of,
    variants,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text
from daskmr.columnar.comparing.ranking import sort_order
from daskmr.columnar.kernels.formatting import glued
from daskmr.columnar.kernels.json_text import dumps, json_fragments
from daskmr.columnar.shuffling.ordering import sorted_by
from daskmr.mrjob._adapter.json_order import json_order
from daskmr.mrjob._adapter.serializers import JsonSerializer, TextSerializer, json_key, key_of


def pack_json(pairs: Columns) -> Columns:
    """Return what travels for ``pairs`` under ``JSONProtocol``."""
    keys = merged([(rows, _json_keys(some)) for rows, some in variants(pairs.keys)])
    return Columns(keys, _through_json(pairs.values))


def unpack_json(pairs: Columns) -> Columns:
    """Return the pairs or the groups that a task gets under ``JSONProtocol``."""
    keys = pairs.keys
    if spelled := _spellings(keys):
        keys = from_values(json.loads(f"[{','.join(spelled.tolist())}]"))
    elif _has_spelled_keys(keys):
        keys = from_values(list(map(key_of, keys.tolist())))
    return Columns(_through_json(keys), pairs.values)


def unpack_sorted_json(groups: Columns) -> Columns:
    """Do ``unpack_json`` and ``SORT_VALUES``."""
    return unpack_json(Columns(groups.keys, sorted_json(groups.values)))


def sorted_json(groups: Column) -> Lists:
    """Do ``SORT_VALUES`` under ``JSONProtocol``."""
    return sorted_by(groups, json_order)


def rank_json(keys: Column) -> Text:
    """Return the JSON of keys as they travel."""
    if _has_spelled_keys(keys):
        return _spellings(keys) or Text.of(list(map(JsonSerializer.key_order, keys.tolist())))
    return dumps(keys)


def pack_text(pairs: Columns) -> Columns:
    """Return what travels for ``pairs`` under ``TextProtocol``."""
    for column, banned in zip(pairs, ("\t\n\r", "\n\r")):
        _require_text(column)
        assert isinstance(column, Text)
        for char in banned:
            if char.encode() in column.buffer.data:
                require_rows(~column.contains(char), "a tab or a line end in a pair")
    return pairs


def unpack_sorted_text(groups: Columns) -> Columns:
    """Return the groups that a task gets under ``TextProtocol`` and ``SORT_VALUES``."""
    return Columns(groups.keys, sorted_text(groups.values))


def sorted_text(groups: Column) -> Lists:
    """Do ``SORT_VALUES`` under ``TextProtocol``."""

    def order(values: Column, lengths: Array) -> Array:
        ranks = Text.of(list(map(TextSerializer.value_order, values.tolist())))
        return sort_order(ranks, within=lengths)

    return sorted_by(groups, order)


def pack_json_output(pairs: Columns) -> Columns:
    """Return pairs that have the same JSON as ``pairs``, and are sure to have one."""
    return Columns(*map(_through_json, pairs))


def render_json(pairs: Columns) -> bytes:
    """Return the lines of ``JSONProtocol``."""
    keys = [rank_json(pairs.keys)] if _has_spelled_keys(pairs.keys) else json_fragments(pairs.keys)
    return glued([*keys, "\t", *json_fragments(pairs.values), "\n"], len(pairs.keys)).buffer.data


def pack_json_value_output(pairs: Columns) -> Columns:
    """Do ``pack_json_output`` for a protocol that leaves the key out."""
    return Columns(Nones(len(pairs.keys)), _through_json(pairs.values))


def render_json_value(pairs: Columns) -> bytes:
    """Return the lines of ``JSONValueProtocol``."""
    return glued([*json_fragments(pairs.values), "\n"], len(pairs.keys)).buffer.data


def pack_text_output(pairs: Columns) -> Columns:
    """Return ``pairs``, if ``TextProtocol`` can write them."""
    for column in pairs:
        if not isinstance(column, Nones):
            _require_text(column)
    return pairs


def pack_text_value_output(pairs: Columns) -> Columns:
    """Return the values of ``pairs``, if ``TextValueProtocol`` can write them."""
    _require_text(pairs.values)
    return Columns(Nones(len(pairs.keys)), pairs.values)


def render_text(pairs: Columns) -> bytes:
    """Return the lines of ``TextProtocol``, which leaves out a key or a value that is ``None``."""
    texts: list[Any] = [column for column in pack_text_output(pairs) if isinstance(column, Text)]
    parts = [texts[0], "\t", texts[1]] if len(texts) == 2 else texts
    return glued([*parts, "\n"], len(pairs.keys)).buffer.data


def render_text_value(pairs: Columns) -> bytes:
    """Return the lines of ``TextValueProtocol``."""
    return render_text(pack_text_value_output(pairs))


def _require_text(column: Column) -> None:
    require(isinstance(column, Text), "a key or a value that is not a string")


def _through_json(column: Any) -> Column:
    """Return ``json.loads(json.dumps(row))``."""
    match column:
        case Text() | Nones() | np.ndarray() | JsonLines():
            return column
        case Tuples() | Lists() if column.kind in (list, tuple):
            return replace(column.rebuilt(_through_json), kind=list)
        case Dicts() | Nullable() | Mixed():
            return column.rebuilt(_through_json)
        case Maps(entries=Lists(items=Tuples(fields=(Text() as names, values))) as entries):
            return Maps(replace(entries, items=Tuples((names, _through_json(values)))))
    try:
        text = json.dumps(column.tolist())
        rows = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        raise Unsupported("a value that has no JSON form") from None
    require(json.dumps(rows) == text, "two keys of a dict that have the same JSON")
    return from_values(rows)


def _items(sequences: Column) -> Sequence[Column]:
    """Return columns that hold all the items of a column of lists or tuples."""
    if isinstance(sequences, Tuples):
        return sequences.fields
    return [sequences.flattened()] if isinstance(sequences, Lists) else []


def _types(column: Column) -> set[type]:
    if isinstance(column, Nullable):
        return {NoneType} | _types(column.column)
    if isinstance(column, Mixed):
        return set().union(*map(_types, column.columns))
    return {type_of(column)}


def _json_keys(keys: Any) -> Column:
    """Return ``json_key(row)``, for a column of one shape."""
    plain, kind = JsonSerializer.plain_keys, type_of(keys)
    if kind in plain:
        return keys  # type: ignore[no-any-return]
    types = list(map(_types, _items(keys)))
    if types and kind in (list, tuple) and all(map(plain.issuperset, types)):
        return replace(keys, kind=tuple)  # type: ignore[no-any-return]
    has_odd_field = isinstance(keys, Tuples) and any(map(_NEVER_PLAIN.issuperset, types))
    if has_odd_field or kind in (float, bool, dict):
        return Tuples((Tuples((dumps(keys),)),))
    try:
        return from_values(list(map(json_key, keys.tolist())))
    except (TypeError, ValueError, RecursionError):
        raise Unsupported("a key that has no JSON form") from None


_NEVER_PLAIN = frozenset({float, bool, dict, list, tuple})


def _spellings(keys: Column) -> Text | None:
    """Return the JSON of the keys, if they all travel as that."""
    match keys:
        case Tuples(fields=(Tuples(fields=(Text() as spelled,)),)):
            return spelled
    return None


def _has_spelled_keys(keys: Column) -> bool:
    """Tell whether some keys may be travelling as their JSON."""
    if isinstance(keys, Nullable):
        return _has_spelled_keys(keys.column)
    if isinstance(keys, Mixed):
        return any(map(_has_spelled_keys, keys.columns))
    return type_of(keys) is tuple and any(tuple in _types(items) for items in _items(keys))
