"""Putting the values of each group in order: for ``sort_values``, or by ranks that they carry."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from typing import Any

from daskmr.columnar import Unsupported, require
from daskmr.memory.batches import batched
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import SpilledValues
from daskmr.plan import operators as ops
from daskmr.plan.steps import Reduce
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.shuffle.grouping import Group
from daskmr.shuffle.sorting import Order, Run, merge, write_runs

_rank, _value = itemgetter(0), itemgetter(-1)


def sorted_values(step: Reduce, values: Sequence[Any], memory: TaskMemory) -> Sequence[Any]:
    """Do ``sort_values`` to the values of one key."""
    by, order = step.sort_values if callable(step.sort_values) else None, Order()
    if isinstance(values, SpilledValues):
        items = ((by(value), value) for value in values) if by else zip(values)
        return _sorted_on_disk(items, values.weight, memory)
    assert isinstance(values, list)
    if by is None:
        values.sort()
        order.verify(values)
        return values
    ranked = [(by(value), value) for value in values]
    order.sort(ranked)
    return list(map(_value, ranked))


def _sorted_on_disk(items: Iterable[Any], weight: int, memory: TaskMemory) -> SpilledValues:
    """Sort tuples by their first part, and return the last part of each."""
    store, order = memory.spill("values to sort"), Order()
    written = write_runs(batched(items, memory.budget), weight, order, store, memory)
    windows = merge([Run(run) for run, _ in written], order, memory)
    result = SpilledValues(memory).write(map(_value, chain.from_iterable(windows)))
    store.discard()
    return result


def presorted(operator: ops.CallReducer, groups: Stream, memory: TaskMemory) -> Stream:
    """Return ``groups`` with ``sort_values`` done to each batch of columns that allows it."""
    step = operator.step
    is_possible = step.sort_values is True or (step.sort_values and step.sort_columns)
    if groups.is_sorted or not (groups.has_columns and (is_possible or operator.ranks)):
        return groups
    from daskmr.columnar.columns.producing import Columns
    from daskmr.runtime.columns.sort_columns import value_sorter

    sort, is_sorted = step.sort_columns or value_sorter(operator.ranks, memory), False

    def in_order(batch: Any) -> Any:
        nonlocal is_sorted
        is_sorted = False
        if isinstance(batch, Columns):
            with suppress(Unsupported):
                batch, is_sorted = Columns(batch.keys, sort(batch.values)), True
                memory.metrics.tallies["batches of groups sorted in columns"] += 1
        return batch

    return replace(groups, batches=map(in_order, groups.batches), is_sorted=lambda: is_sorted)


def rank_values(operator: ops.RankValues, stream: Stream, attempt: Attempt) -> Stream:
    """Turn each ``(rank, (key, value))`` into ``(key, (rank, value))``."""

    def of_rows(pairs: list[Any]) -> list[Any]:
        pairs[:] = [(key, (rank, value)) for rank, (key, value) in pairs]
        return pairs

    def of_columns(pairs: Any) -> Any:
        keys, values = _halves(pairs.values)
        return type(pairs)(keys, type(pairs.values)((pairs.keys, values)))

    batches = _in_either_form(stream.kept(attempt.memory.budget), of_columns, of_rows)
    return Stream(batches, has_columns=stream.has_columns)


def in_order_of_ranks(batches: Iterable[Any], memory: TaskMemory) -> Iterator[Any]:
    """Sort groups of the values that ``rank_values`` gave, and drop their ranks."""

    def of_rows(groups: Iterable[Group]) -> Iterator[Group]:
        for key, items in groups:
            if isinstance(items, SpilledValues):
                yield key, _sorted_on_disk(items, items.weight, memory)
            else:
                yield key, list(map(_value, sorted(items, key=_rank)))

    def of_columns(groups: Any) -> Any:
        from daskmr.columnar.comparing.ranking import sort_order

        # The lists of a shuffle's groups lie end to end.
        lists, (ranks, values) = groups.values, _halves(groups.values.items)
        rows = sort_order(ranks, within=lists.lengths())
        memory.metrics.tallies["batches of groups sorted in columns"] += 1
        return groups._replace(values=replace(lists, items=values.take(rows)))

    return _in_either_form(batches, of_columns, of_rows)


def _halves(tuples: Any) -> Any:
    from daskmr.columnar.columns import Tuples

    require(isinstance(tuples, Tuples), "pairs of several shapes")
    return tuples.fields


def _in_either_form(
    batches: Iterable[Any], of_columns: Callable[[Any], Any], of_rows: Callable[[Any], Any]
) -> Iterator[Any]:
    """Change each batch as columns if it is in that form and allows it, and otherwise as rows."""
    for batch in batches:
        changed = None
        with suppress(Unsupported):
            changed = isinstance(batch, tuple) and of_columns(batch)
        rows = Stream([batch], has_columns=isinstance(batch, tuple))
        yield from [changed] if changed else map(of_rows, rows.rows())
