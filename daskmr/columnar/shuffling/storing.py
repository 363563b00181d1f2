"""Storing columns as blocks, and cutting them into batches that fit in memory as rows."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from daskmr.columnar.columns import (
    Column,
    Dicts,
    Instances,
    JsonLines,
    Lists,
    Maps,
    Mixed,
    Nullable,
    Tuples,
    Words,
    sliced,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.columns.text import Text
from daskmr.memory.batches import POINTER_BYTES
from daskmr.memory.blocks import HEAD_LENGTH, Block, Store, encode, unpickled

# About what Python's objects take, without their contents, but with the pointer to each.
_NUMBER_BYTES = 36
_STRING_BYTES = 60
_SEQUENCE_BYTES = 64
_DICT_BYTES = 200
_SET_ENTRY_BYTES = 60
_HEAD_WEIGHT = 256 * 1024


def _weights(column: Column) -> Any:
    """Estimate the bytes of each row as Python objects. One number stands for every row."""
    if isinstance(column, Text | Words):
        return column.sizes + _STRING_BYTES
    if isinstance(column, Tuples | Dicts):
        own = _SEQUENCE_BYTES if isinstance(column, Tuples) else _DICT_BYTES
        return sum(map(_weights, column.fields), own)
    if isinstance(column, Nullable):
        return np.where(column.valid, _weights(column.column), POINTER_BYTES)
    if isinstance(column, Mixed):
        weights = np.empty(len(column), np.int64)
        for tag, shape in enumerate(column.columns):
            weights[column.tags == tag] = _weights(shape)
        return weights
    if isinstance(column, Instances):
        if column.cls in (set, frozenset) and isinstance(column.contents, Lists):
            return (
                _weights(column.contents)
                + _DICT_BYTES
                + _SET_ENTRY_BYTES * column.contents.lengths()
            )
        return _weights(column.contents) + _SEQUENCE_BYTES
    if isinstance(column, JsonLines):
        text = column.sample()
        objects = _STRING_BYTES * text.count(b",") + _DICT_BYTES * text.count(b"{")
        objects += _SEQUENCE_BYTES * text.count(b"[")
        return column.lines.sizes * (len(text) + objects) // (len(text) or 1) + _STRING_BYTES
    if isinstance(column, Maps):
        return _weights(column.entries) + _DICT_BYTES
    if isinstance(column, Lists):
        lengths = column.lengths()
        if isinstance(column.items, np.ndarray):
            return lengths * _NUMBER_BYTES + _SEQUENCE_BYTES
        if lengths.sum() < len(column.items):
            column = Lists.of_lengths(column.flattened(), lengths)
        before = np.concatenate(([0], weights_of(column.items).cumsum()))
        return before.take(column.ends) - before.take(column.starts) + _SEQUENCE_BYTES
    return _NUMBER_BYTES


def weights_of(column: Column) -> Array:
    """Estimate the bytes that each row would take as Python objects."""
    return np.broadcast_to(_weights(column), len(column))


def weight_of(column: Column) -> int:
    """Return the sum of ``weights_of``."""
    if isinstance(column, Tuples | Dicts):
        own = _SEQUENCE_BYTES if isinstance(column, Tuples) else _DICT_BYTES
        return sum(map(weight_of, column.fields), own * len(column))
    if isinstance(column, Mixed):
        return sum(map(weight_of, column.columns))
    if isinstance(column, Text):
        return column.size_bound + _STRING_BYTES * len(column)
    weights = _weights(column)
    return weights * len(column) if isinstance(weights, int) else int(weights.sum())


def row_weights(pairs: Columns) -> Array:
    """Estimate the bytes that each pair would take as Python objects."""
    return weights_of(Tuples(tuple(pairs)))


def stretches(weights: Array, limit: int) -> Iterator[tuple[int, int, int]]:
    """Cut rows into stretches of about ``limit`` in weight. Yield each start, stop and weight."""
    before = np.concatenate(([0], weights.cumsum()))
    total = int(before[-1])
    count = min(-(-total // limit), 2 * len(weights))
    cuts = before.searchsorted(np.arange(1, count) * (total / (count or 1)))
    for start, stop in pairwise(dict.fromkeys([0, *map(int, cuts), len(weights)])):
        yield start, stop, int(before[stop] - before[start])


def between(pairs: Columns, start: int, stop: int) -> Columns:
    """Return the pairs from ``start`` up to ``stop``."""
    return Columns(sliced(pairs.keys, start, stop), sliced(pairs.values, start, stop))


def small_batches(pairs: Columns, limit: int) -> Iterator[tuple[Columns, int]]:
    """Cut ``pairs`` into batches of about ``limit`` bytes as rows. Yield each with its weight."""
    if 0 < (weight := weight_of(Tuples(tuple(pairs)))) <= limit:
        yield pairs, weight
        return
    for start, stop, weight in stretches(row_weights(pairs), limit):
        yield between(pairs, start, stop), weight


def put_columns(store: Store, pairs: Columns, weight: int, with_head: bool = False) -> Block:
    """Store ``pairs`` as one block, which can be loaded as rows too."""
    column = Tuples(tuple(pairs))
    block = store.block(pickle.dumps(column, 5), len(column), weight)
    head = sliced(column, 0, HEAD_LENGTH if with_head else 0)
    has_head = with_head and weights_of(head).sum() < _HEAD_WEIGHT
    return block._replace(in_columns=True, head=encode(head.tolist()) if has_head else b"")


def load_columns(block: Block) -> Columns:
    """Return the pairs of a block that is ``in_columns``."""
    return Columns(*unpickled(block).fields)
