"""The operators that turn each key's group into pairs: reducers, and the last half of folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, cast

from daskmr import agg
from daskmr.core.records import Pair
from daskmr.memory.batches import BATCH_LENGTH, batched_pairs
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import SpilledValues
from daskmr.plan import operators as ops
from daskmr.plan.steps import Aggregate, Hooks
from daskmr.runtime import calls
from daskmr.runtime.group_calls import on_groups, under_ranks, unranked
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import InMemory, Stream
from daskmr.runtime.value_order import presorted, sorted_values
from daskmr.shuffle.grouping import Group


def call_reducer(operator: ops.CallReducer, groups: Stream, attempt: Attempt) -> Stream:
    """Call a reducer on each group."""
    step = operator.step
    batches = partial(reduced, operator, groups, attempt.memory, attempt=attempt)
    return Stream(calls.between_hooks(step, step.fn, batches))


def reduced(
    operator: ops.CallReducer,
    groups: Stream,
    memory: TaskMemory,
    hooks: Hooks,
    attempt: Attempt | None = None,
) -> Iterator[Iterable[Pair]]:
    """Yield the reducer's batches. Each group's values are sorted first if the step asks."""
    step, ranks = operator.step, [None] if operator.ranked else None
    fn = under_ranks(hooks.fn, ranks) if ranks else hooks.fn
    batches_of = on_groups(step, hooks, attempt, ranks)

    def in_order(key: Any, values: Sequence[Any]) -> Iterator[Group]:
        yield key, sorted_values(step, values, memory)

    groups = presorted(operator, groups, memory)
    for rows in groups.rows():
        is_in_order = not step.sort_values or (groups.is_sorted and groups.is_sorted())
        may_be_spilled = not isinstance(rows, list | InMemory)
        rows = unranked(rows, ranks) if ranks else rows
        rows = rows if is_in_order else calls.call_each(step, in_order, rows)
        for is_spilled, alike in groupby(rows, _is_spilled) if may_be_spilled else [(False, rows)]:
            if is_spilled:
                spilled = ((key, cast(SpilledValues, v).keep_changes()) for key, v in alike)
                # The reducer may pass its values on. A batch has a plain list in their place.
                yield from batched_pairs(calls.call_each(step, fn, spilled), memory.budget)
            else:
                yield from batches_of(alike)


def _is_spilled(group: Group) -> bool:
    return type(group[1]) is SpilledValues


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


def merge_partials(operator: ops.MergePartials, groups: Stream, attempt: Attempt) -> Stream:
    """Merge the partial results of each key into one, which is still partial."""
    step = operator.step
    step = calls.Merging(**vars(step)) if isinstance(step, Aggregate) else step

    def merged(key: Any, partials: Sequence[Any]) -> Iterator[Pair]:
        yield key, operator.merge(partials)

    on_rows = partial(calls.call_each, step, merged)
    if not groups.has_columns or not isinstance(operator.primitive, str):
        return Stream([on_rows(groups.pairs())])
    from daskmr.columnar.aggregates.folds import summarised
    from daskmr.runtime.columns.combine_columns import each_group

    kernel = partial(summarised, getattr(agg, operator.primitive))
    return Stream(each_group(kernel, on_rows, groups), has_columns=True)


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
    from daskmr.columnar.aggregates.folds import concluded
    from daskmr.runtime.columns.combine_columns import each_group

    kernel = partial(concluded, step.fold, with_sets=operator.feeds_compiled)
    return Stream(each_group(kernel, on_rows, groups), has_columns=True)
