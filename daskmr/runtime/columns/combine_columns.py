"""Combining in a task that has columns. Only such a task imports this.

Sums, counts and extremes of numbers are kept as running totals. For anything else, as many pairs
as fit are grouped at once. Rows that make no columns go to ``combine_tables``, in their turn, so
each key's partial results stay in input order.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from daskmr.agg import Primitive
from daskmr.columnar import Unsupported, require
from daskmr.columnar.aggregates.accumulators import Accumulator, accumulator_for
from daskmr.columnar.aggregates.totals import Totals
from daskmr.columnar.columns import Column, Lists, as_lists, type_of
from daskmr.columnar.columns.producing import Columns, as_rows
from daskmr.columnar.shuffling.grouping import grouped
from daskmr.columnar.shuffling.storing import small_batches
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.runtime.columns.hash_columns import as_columns, joined
from daskmr.runtime.combine_policy import CombinePolicy
from daskmr.runtime.streams import Stream
from daskmr.shuffle.sampling import KeySample

#: Groups and totals are handed on in batches that would take about this many bytes as rows.
_BATCH_WEIGHT = 16 * 2**20


class _Intake:
    """Counts and samples the pairs that come to an operator as columns, and holds its policy."""

    def __init__(self, memory: TaskMemory, may_bypass: bool) -> None:
        self.policy = CombinePolicy(memory, may_bypass, in_columns=True)
        self.sample = KeySample(memory.metrics)
        self._metrics = memory.metrics

    def took(self, pairs: Columns, bypassing: bool = False) -> None:
        length = len(pairs.keys)
        self._metrics.records_mapped += length
        self.sample.add_columns(pairs.keys)
        if bypassing:
            self.policy.to_bypass -= length
            self._metrics.tallies["pairs past the combiner"] += length


def _cut(batches: Iterable[Columns]) -> Iterator[Columns]:
    return (small for batch in batches for small, _ in small_batches(batch, _BATCH_WEIGHT))


def totalled(
    stream: Stream,
    memory: TaskMemory,
    primitive: Primitive,
    is_fold: bool,
    may_bypass: bool,
    otherwise: Callable[[Stream], Iterable[Any]],
) -> Iterator[Any]:
    """Yield ``(key, total)`` pairs. From the first batch that has none, do ``otherwise``."""
    intake, rest = _Intake(memory, may_bypass), iter(stream.batches)
    policy, table, keys = intake.policy, None, 0
    refused, is_first = [], True
    for batch in rest:
        try:
            pairs = as_columns(batch)
            if not len(pairs.keys):
                continue
            if policy.to_bypass > 0:
                alone = _singly(accumulator_for(primitive, type_of(pairs.values), is_fold), pairs)
            else:
                table = table or Totals(accumulator_for(primitive, type_of(pairs.values), is_fold))
                keys += (fresh := table.add(*pairs))
        except Unsupported:
            refused = [batch]
            break
        intake.took(pairs, bypassing=not table)
        is_first = False
        if not table:
            yield alone
        elif policy.must_flush(len(pairs.keys), keys, table.weight > policy.limit, fresh):
            memory.metrics.tallies["combine tables emptied early"] += 1
            drained, table = table.drain(), None
            yield from _cut(drained)
            policy.flushed(keys)
            keys = 0
    intake.sample.finish()
    drained, table = table.drain() if table else [], None
    rest_of_stream = replace(stream, batches=chain(refused, rest))
    if refused and is_fold and primitive == "sum":
        if is_first:
            rest_of_stream.batches = _counters_added(rest_of_stream.batches, memory)
        # The totals go on growing as rows, so a sum rounds and fails just as it would have there.
        memory.metrics.records_mapped -= keys
        rows = chain(*map(as_rows, drained), rest_of_stream.rows())
        yield from otherwise(Stream(rows, stream.locate))
        return
    yield from _cut(drained)
    if refused:
        yield from otherwise(rest_of_stream)


def _counters_added(batches: Iterable[Any], memory: TaskMemory) -> Iterator[Any]:
    """Add up each key's ``Counter``s within a batch, until any other value comes and may fail."""
    from daskmr.columnar.aggregates.folds import counters_added

    is_safe, rest = True, iter(batches)

    def watched(pairs: Iterable[Pair]) -> Iterator[Pair]:
        nonlocal is_safe
        for pair in pairs:
            is_safe &= type(pair[1]) is Counter and {int}.issuperset(map(type, pair[1].values()))
            yield pair

    for batch in rest:
        if isinstance(batch, Columns):
            try:
                require(type_of(batch.values) is Counter, "values that are no Counters")
                keys, groups = grouped(batch)
                added = Columns(keys, counters_added(as_lists(groups)))
            except Unsupported:
                is_safe = False
            else:
                memory.metrics.records_mapped += len(batch.keys) - len(keys)
                memory.metrics.tallies["batches of Counters added in columns"] += 1
                batch = added
        elif isinstance(batch, list):
            deque(watched(batch), 0)
        else:
            batch = watched(batch)
        yield batch
        if not is_safe:
            break
    yield from rest


def _singly(accumulator: Accumulator, pairs: Columns) -> Columns:
    """Return the pairs with an accumulator for each value."""
    rows = np.arange(len(pairs.keys))
    accumulator.check(pairs.values)
    accumulator.add(rows, pairs.values, len(rows))
    return Columns(pairs.keys, accumulator.results(rows))


def in_groups(
    stream: Stream,
    memory: TaskMemory,
    on_groups: Callable[[Stream], Iterable[Any]],
    on_rows: Callable[[Stream], Iterable[Any]],
    may_bypass: bool = False,
) -> Iterator[Any]:
    """Yield what ``on_groups`` gives for the groups of columns, and ``on_rows`` for the rest.

    As many pairs as fit are grouped at once, with keys in order of first appearance. If it
    ``may_bypass``, pairs whose keys hardly repeat go on as they are.
    """
    for form, alike in groupby(_grouped_batches(stream, memory, may_bypass), itemgetter(0)):
        batches = map(itemgetter(1), alike)
        if form == "groups":
            yield from on_groups(Stream(batches, has_columns=True))
        else:
            yield from on_rows(Stream(batches, stream.locate)) if form == "rows" else batches


def _grouped_batches(
    stream: Stream, memory: TaskMemory, may_bypass: bool
) -> Iterator[tuple[Literal["groups", "pairs", "rows"], Any]]:
    """Yield batches of groups, of pairs that bypass the grouping, and of rows."""
    intake, has_grouped = _Intake(memory, may_bypass), False
    policy = intake.policy
    for batch in joined(stream, policy.limit):
        if not isinstance(batch, Columns):
            yield "rows", batch
        elif policy.to_bypass > 0:
            intake.took(batch, bypassing=True)
            yield "pairs", batch
        else:
            if has_grouped:
                memory.metrics.tallies["combine tables emptied early"] += 1
            intake.took(batch)
            groups, has_grouped = grouped(batch), True
            policy.must_flush(len(batch.keys), len(groups.keys), is_full=True)
            policy.flushed(len(groups.keys))
            del batch
            yield from (("groups", small) for small in _cut([groups]))
    intake.sample.finish()


def each_group(
    kernel: Callable[[Lists], Column],
    on_rows: Callable[[Iterable[Pair]], Iterable[Pair]],
    groups: Stream,
) -> Iterator[Any]:
    """Give each key what ``kernel`` makes of its values, or else what ``on_rows`` does."""
    for batch in groups.batches:
        try:
            require(isinstance(batch, Columns), "groups that are rows")
            done = Columns(batch.keys, kernel(batch.values))
        except Unsupported:
            yield on_rows(replace(groups, batches=[batch]).pairs())
        else:
            yield done
