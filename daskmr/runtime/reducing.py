"""The operators that turn each key's group into pairs: reducers, and the last half of folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, cast

from daskmr.core.records import Pair
from daskmr.memory.batches import BATCH_LENGTH, batched, batched_pairs
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import SpilledValues
from daskmr.plan import operators as ops
from daskmr.plan.steps import Callback, Reduce
from daskmr.runtime import calls
from daskmr.runtime.ranking import under_ranks
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.shuffle.grouping import Group
from daskmr.shuffle.sorting import Order, Run, merge, write_runs


def _sorted_values(step: Reduce, values: Sequence[Any], memory: TaskMemory) -> Sequence[Any]:
    by, order = step.sort_values if callable(step.sort_values) else None, Order()
    if isinstance(values, list):
        if by is None:
            values.sort()
            order.verify(values)
            return values
        ranked = [(by(value), value) for value in values]
        order.sort(ranked)
        return list(map(itemgetter(1), ranked))
    assert isinstance(values, SpilledValues)
    store = memory.spill("values to sort")
    items = ((by(value), value) for value in values) if by else zip(values)
    batches = batched(items, memory.budget)
    runs = [Run(run) for run, _ in write_runs(batches, values.weight, order, store, memory)]
    in_order = map(itemgetter(-1), chain.from_iterable(merge(runs, order, memory)))
    result = SpilledValues(memory).write(in_order)
    store.discard()
    return result


def reduced(
    operator: ops.CallReducer, stream: Stream, memory: TaskMemory, fn: Callback
) -> Iterator[Pair]:
    """Call ``fn`` on each group, with its values sorted first if the step asks for that."""
    step, groups = operator.step, stream.pairs()
    if operator.ranked:
        fn, groups = under_ranks(fn, groups)

    def in_order(key: Any, values: Sequence[Any]) -> Iterator[Group]:
        yield key, _sorted_values(step, values, memory)

    if step.sort_values:
        groups = calls.call_each(step, in_order, groups)

    def parts() -> Iterator[Iterable[Pair]]:
        for kind, alike in groupby(groups, lambda group: type(group[1])):
            if kind is SpilledValues:
                spilled = ((key, cast(SpilledValues, v).keep_changes()) for key, v in alike)
                # The reducer may pass its values on. A batch has a plain list in their place.
                yield from batched_pairs(calls.call_each(step, fn, spilled), memory.budget)
            else:
                yield calls.call_each(step, fn, alike)

    return chain.from_iterable(parts())


def call_reducer(operator: ops.CallReducer, groups: Stream, attempt: Attempt) -> Stream:
    """Call a reducer on each group."""
    step, memory = operator.step, attempt.memory

    return Stream([calls.with_hooks(step, step.fn, partial(reduced, operator, groups, memory))])


def split_numbered(operator: ops.SplitNumbered, groups: Stream, attempt: Attempt) -> Stream:
    """Give ``(position of the key, (key, some values))``, so that no record holds a huge group."""

    def parts() -> Iterator[Pair]:
        for key, pieces in groups.pairs():
            position = pieces[0][0]
            for piece in pieces:
                yield position, (key, list(piece[1:]))

    return Stream([parts()])


def whole_fold(operator: ops.WholeFold, groups: Stream, attempt: Attempt) -> Stream:
    """Fold all the values of each key."""
    fold = operator.step.fold

    def answer(key: Any, values: Sequence[Any]) -> Iterator[Pair]:
        yield key, fold.conclude([fold.summarise(values)])

    return Stream([calls.call_each(operator.step, answer, groups.pairs())])


def merge_folds(operator: ops.MergeFolds, groups: Stream, attempt: Attempt) -> Stream:
    """Merge the accumulators of each key."""
    step = calls.Merging(**vars(operator.step))
    conclude = step.fold.conclude

    def answer(key: Any, accumulators: Sequence[Any]) -> Iterator[Pair]:
        yield key, conclude(accumulators)

    def added_up(table: Iterable[Group]) -> Iterator[Iterable[Pair]]:
        """Plain numbers are added with no Python call for each key."""
        rest = iter(table)
        while some := list(islice(rest, BATCH_LENGTH)):
            keys, accumulators = zip(*some)
            totals: Iterable[Pair] = calls.call_each(step, answer, some)
            with suppress(Exception):
                if set(map(type, chain.from_iterable(accumulators))) <= {int, float}:
                    totals = list(zip(keys, map(sum, accumulators)))
            yield totals

    def on_rows(table: Iterable[Group]) -> Iterable[Pair]:
        if step.fold.primitive in ("sum", "count"):
            return chain.from_iterable(added_up(table))
        return calls.call_each(step, answer, table)

    if not groups.has_columns:
        return Stream([chain.from_iterable(map(on_rows, groups.rows()))])
    from daskmr.columnar.folds import concluded
    from daskmr.runtime.combine_columns import each_group

    return Stream(each_group(partial(concluded, step.fold), on_rows, groups), has_columns=True)
