"""Ranks for a reducer whose keys are grouped by hash, and whose output is sorted afterwards.

A group travels as ``((rank, key), values)``, and each pair that it gives as ``(rank, pair)``.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from typing import Any

from daskmr.columnar import Unsupported, require
from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import SpilledValues
from daskmr.plan import operators as ops
from daskmr.plan.steps import Rank
from daskmr.runtime.combining import partial_groups
from daskmr.runtime.shuffle_read import group_by_hash
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.shuffle.grouping import Group


def number_keys(operator: ops.NumberKeys, stream: Stream, attempt: Attempt) -> Stream:
    """Turn pairs into ``(key, (position, *values))``; positions rise as keys first appear."""
    if stream.has_columns and operator.keeps_columns:
        return _numbered_in_columns(stream, attempt)
    positions = count(current().first_position)

    def numbered(batch: Iterable[Pair]) -> Iterable[Pair]:
        return ((key, (position, value)) for (key, value), position in zip(batch, positions))

    if operator.is_combined:
        return Stream(map(numbered, stream.rows()))
    groups = partial_groups(operator.step, stream, attempt.memory).pairs()
    return Stream([((key, (next(positions), *values)) for key, values in groups)])


def _numbered_in_columns(stream: Stream, attempt: Attempt) -> Stream:
    import numpy as np

    from daskmr.columnar.columns import Tuples
    from daskmr.columnar.columns.producing import Columns

    def batches() -> Iterator[Any]:
        position = current().first_position
        for batch in stream.batches:
            if isinstance(batch, Columns):
                start, position = position, position + len(batch.keys)
                values = Tuples((np.arange(start, position), batch.values))
                yield Columns(batch.keys, values)
                continue
            for pairs in Stream([batch]).lists(attempt.memory.budget):
                numbered = zip(count(position), pairs)
                pairs[:] = [(key, (number, value)) for number, (key, value) in numbered]
                position += len(pairs)
                yield pairs

    return Stream(batches(), stream.locate, has_columns=True)


def group_and_rank(operator: ops.GroupAndRank, attempt: Attempt) -> Stream:
    """Give the groups of each hash table, with the rank of each key in front of it."""
    groups, order = group_by_hash(operator, attempt), operator.step.order  # type: ignore[attr-defined]

    def of_rows(rows: Iterable[Group]) -> Iterator[Group]:
        if order == "seen":
            return (_unnumbered(*group, attempt.memory) for group in rows)
        return (((order(key), key), values) for key, values in rows)

    def ranked(batch: Any) -> Any:
        if not isinstance(batch, tuple):
            return of_rows(batch)
        with suppress(Unsupported):
            return _ranked_columns(batch, order)
        return of_rows(Stream([batch], has_columns=True).pairs())

    return replace(groups, batches=map(ranked, groups.batches))


def _unnumbered(key: Any, pieces: Any, memory: TaskMemory) -> Group:
    """Join what ``NumberKeys`` packed."""
    if isinstance(pieces, list):
        values: list[Any] = []
        for piece in pieces:
            values += piece[1:]
        return (pieces[0][0], key), values
    spilled = SpilledValues(memory).write(chain.from_iterable(piece[1:] for piece in pieces))
    return (pieces[0][0], key), spilled


def _ranked_columns(groups: Any, order: Any) -> Any:
    from daskmr.columnar.columns import Tuples
    from daskmr.columnar.shuffling.ordering import Ranks

    keys, values = groups
    if isinstance(order, Rank):
        return groups._replace(keys=Tuples((Ranks(keys, order), keys)))
    pieces = values.items
    is_numbered = order == "seen" and isinstance(pieces, Tuples) and len(pieces.fields) == 2
    require(is_numbered, "ranks that Python must find")
    positions, items = pieces.fields
    keys = Tuples((positions.take(values.starts), keys))
    return groups._replace(keys=keys, values=replace(values, items=items))
