"""Joins in a task that has columns. A batch that columns cannot join goes through the row code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import Column, Nones, Tuples, from_values, stacked, variants
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.shuffling.grouping import Cogroups
from daskmr.columnar.shuffling.joining import Table, matches_of
from daskmr.columnar.shuffling.storing import load_columns
from daskmr.core.equality import groupables
from daskmr.memory.blocks import Block, load
from daskmr.memory.budget import TaskMemory
from daskmr.plan.steps import FILTERING_JOINS
from daskmr.runtime.calls import blaming
from daskmr.runtime.columns.hash_columns import as_columns
from daskmr.runtime.joining import Joiner
from daskmr.runtime.streams import Places, Stream
from daskmr.shuffle.sharing import Share

_TALLY = "batches joined in columns"
#: Making this many rows of a table takes about as long as looking one key up in its columns.
_ROWS_LIKE_A_LOOKUP = 25


def _examples(keys: Column) -> list[Any]:
    """Return a key of each type."""
    return [one.take(np.arange(1)).tolist()[0] for rows, one in variants(keys) if len(rows)]


def _keys_only(block: Block) -> Columns:
    """Return the keys of a block, so that its values cannot keep it from being a table."""
    if block.in_columns:
        keys = load_columns(block).keys
    else:
        keys = from_values([key for key, _ in load(block)])
    return Columns(keys, Nones(len(keys)))


def _pairs(block: Block) -> Columns:
    return load_columns(block) if block.in_columns else as_columns(load(block))


def _table(blocks: list[Block], how: str) -> Table | None:
    with suppress(Unsupported):
        parts = list(map(_keys_only if how in FILTERING_JOINS else _pairs, blocks))
        return Table(Columns(*map(stacked, zip(*parts)))) if parts else None
    return None


def looked_up(joiner: Joiner, stream: Stream, memory: TaskMemory) -> Stream:
    """Join each pair of ``stream`` with the table of ``joiner``, in their order."""
    places, limit = Places(), memory.share // 4

    def place_of(origins: Array, row: int) -> str | None:
        return stream.place_of(int(origins[row]))

    def batches() -> Iterator[Any]:
        with blaming(joiner.step):
            table = _table(joiner.blocks, joiner.step.how)
        if table:
            joiner.ask_first(table.values_of, len(table.values) // _ROWS_LIKE_A_LOOKUP)
        for batch in stream.batches:
            matches = None
            with suppress(Unsupported):
                if table and len((left := as_columns(batch)).keys):
                    matches = table.matches(left, joiner.step.how)
            if not (table and matches):
                places.at_rows(stream.locate)
                yield joiner.looked_up(replace(stream, batches=[batch]).pairs(), stream.locate)
                continue
            memory.metrics.tallies[_TALLY] += 1
            if matches.has_match:
                joiner.matched()
            else:
                joiner.note(0, _examples(left.keys))
            for pairs, origins in matches.pairs(left.keys, left.values, table.values, limit):
                places.at_columns(partial(place_of, origins))
                yield pairs
        joiner.finish()

    return Stream(batches(), places, has_columns=True)


def joined(
    joiner: Joiner, found: Iterable[tuple[Any, Share | None]], memory: TaskMemory
) -> Iterator[Any]:
    """Yield the batches for what a hash shuffle has ``found``: ``Cogroups``, or pairs of tables."""
    for groups, share in found:
        if not isinstance(groups, Cogroups):
            yield joiner.joined(groups[0], groups[1], share)
            continue
        try:
            matches = matches_of(groups, joiner.step.how)
        except Unsupported:
            keys = list(groupables(groups.keys.tolist()))
            sides = [lists.tolist() for lists in groups.sides]
            lefts, rights = (dict(compress(zip(keys, side), side)) for side in sides)
            yield joiner.joined(lefts, rights, share)
            continue
        memory.metrics.tallies[_TALLY] += 1
        if matches.has_match:
            joiner.matched()
        for side, lists in enumerate(() if joiner.has_matched else groups.sides):
            joiner.note(side, _examples(groups.keys.take(np.flatnonzero(lists.lengths()))))
        left, right = (lists.items for lists in groups.sides)
        part = share.cut(*(lists.lengths().tolist() for lists in groups.sides)) if share else None
        made = matches.pairs(groups.keys, left, right, memory.share // 4, part)
        yield from (pairs for pairs, _ in made)
    joiner.finish()


def numbered(pairs: Columns, first: int) -> Columns:
    """Return ``(key, (position, key, value))``."""
    return Columns(pairs.keys, Tuples((np.arange(first, first + len(pairs.keys)), *pairs)))


def keyed_by_position(values: Column, only_filters: bool) -> Columns | None:
    """Undo ``numbered`` after a join, or return None if the values are not of one shape."""
    match values:
        case Tuples(fields=(position, key, value)) if only_filters:
            return Columns(position, Tuples((key, value)))
        case Tuples(fields=(Tuples(fields=(position, key, left)), right)):
            return Columns(position, Tuples((key, Tuples((left, right)))))
    return None
