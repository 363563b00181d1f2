"""The head of a task that follows a shuffle: segments become groups, and groups become pairs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, cast

from daskmr import agg
from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.memory.batches import BATCH_LENGTH, Batched, batched, batched_pairs, part_of, weigh
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import SpilledValues, collected
from daskmr.plan.stages import Restore, WholeFold, keep_group
from daskmr.plan.steps import Aggregate, Callback, Join, Reduce, Sort, Step, Top
from daskmr.runtime.calls import (
    FAILURES,
    blaming,
    call_each,
    failure,
    only_yields_pairs,
    pairs_in,
    with_hooks,
)
from daskmr.runtime.joining import join
from daskmr.runtime.shuffle_write import has_own_rank, order_of
from daskmr.shuffle.grouping import Groups, hash_tables, in_hash_order
from daskmr.shuffle.hashing import groupable_pairs, originals
from daskmr.shuffle.segments import Segment
from daskmr.shuffle.sorting import Order, Run, merge, received_runs, write_runs
from daskmr.shuffle.top import first

Group = tuple[Any, Sequence[Any]]

_second = itemgetter(1)
_ASCENDING = Order()


def _tables(
    step: Step, segments: list[Segment], bits: int, memory: TaskMemory
) -> Iterator[list[dict[Any, Sequence[Any]]]]:
    with blaming(step):
        yield from hash_tables(segments, bits, memory, sides=1 + isinstance(step, Join))


def _hashed_groups(
    step: Step, segments: list[Segment], bits: int, memory: TaskMemory
) -> Iterator[Iterable[Group]]:
    progress, counted = current().progress, 0
    for (table,) in _tables(step, segments, bits, memory):
        keys = in_hash_order(table)
        rest = progress.hold(keys, (memory.metrics.records_in - counted) / (len(keys) or 1))
        counted = memory.metrics.records_in
        # Popping frees each group as soon as it is reduced.
        yield zip(originals(keys), map(table.pop, rest))


def _merged(step: Step, segments: list[Segment], memory: TaskMemory) -> Iterator[list[Any]]:
    with blaming(step):
        for window in merge(received_runs(segments), order_of(step), memory):
            memory.metrics.records_in += len(window)
            yield window


def _ordered_groups(
    step: Reduce, segments: list[Segment], memory: TaskMemory
) -> Iterator[Iterable[Group]]:
    """Group sorted pairs. The keys of a window's last rank may go on in the next window."""
    groups, order, ranked = Groups(memory), order_of(step), has_own_rank(step)
    staying: dict[Any, None] = {}
    last_rank = None
    for window in _merged(step, segments, memory):
        with blaming(step):
            pairs = groupable_pairs(list(map(_second, window)) if ranked else window)
        groups.add(pairs, weigh(window))
        if staying and order.precedes(last_rank, window[-1][0]):
            staying = {}
        last_rank = window[-1][0]
        staying.update((key, None) for key, _ in pairs[order.cut(window, last_rank, False) :])
        done = groups.take(staying)
        values = current().progress.hold(done.values(), len(window) / (len(done) or 1))
        yield zip(originals(done), values)
        if groups.weight > memory.share // 2:
            groups.spill_large_groups(memory.share // 256)
    done = groups.take()
    yield zip(originals(done), done.values())


def _sorted_values(step: Reduce, values: Sequence[Any], memory: TaskMemory) -> Sequence[Any]:
    by, order = step.sort_values if callable(step.sort_values) else None, _ASCENDING
    if isinstance(values, list):
        if by is None:
            values.sort()
            order.verify(values)
            return values
        ranked = [(by(value), value) for value in values]
        order.sort(ranked)
        return list(map(_second, ranked))
    assert isinstance(values, SpilledValues)
    store = memory.spill("values to sort")
    items = ((by(value), value) for value in values) if by else zip(values)
    batches = batched(items, memory.budget)
    runs = [Run(run) for run, _ in write_runs(batches, values.weight, order, store, memory)]
    in_order = map(itemgetter(-1), chain.from_iterable(merge(runs, order, memory)))
    result = SpilledValues(memory).write(in_order)
    store.discard()
    return result


def _with_sorted_values(
    step: Reduce, groups: Iterable[Group], memory: TaskMemory
) -> Iterator[Group]:
    for key, values in groups:
        try:
            values = _sorted_values(step, values, memory)
        except FAILURES as error:
            located = failure(step, error, (key, values))
            raise located from located.__cause__
        yield key, values


def _reduced(
    step: Reduce, fn: Callback, groups: Iterable[Group], memory: TaskMemory
) -> Iterator[Pair]:
    groups = current().paced(groups)
    if step.sort_values:
        groups = _with_sorted_values(step, groups, memory)

    def parts() -> Iterator[Iterable[Pair]]:
        for kind, alike in groupby(groups, lambda group: type(group[1])):
            if kind is SpilledValues:
                spilled = ((key, cast(SpilledValues, v).keep_changes()) for key, v in alike)
                # The reducer may pass its values on. A batch has a plain list in their place.
                yield from batched_pairs(call_each(step, fn, spilled), memory.budget)
            else:
                yield call_each(step, fn, alike)

    return chain.from_iterable(parts())


def reduce_groups(step: Reduce, groups: Iterable[Group], memory: TaskMemory) -> Iterable[Pair]:
    return with_hooks(step, step.fn, lambda fn: _reduced(step, fn, groups, memory))


def _reduce_with_positions(
    step: Reduce, gathered: Iterable[Group], memory: TaskMemory
) -> Iterator[Pair]:
    """Reduce what ``Gather`` packed, and yield ``(position of the key, pair)``."""
    fn, position, trusted = step.fn, -1, only_yields_pairs(step.fn)
    assert callable(fn), "a reducer with hooks has no order of first appearance"

    def unpacked() -> Iterator[Group]:
        nonlocal position
        for key, pieces in gathered:
            position = pieces[0][0]
            if isinstance(pieces, list):
                joined: list[Any] = []
                for piece in pieces:
                    joined += piece[1:]
                yield key, joined
            else:
                values = chain.from_iterable(piece[1:] for piece in pieces)
                yield key, SpilledValues(memory).write(values)

    def placed(key: Any, values: Sequence[Any]) -> Iterator[Pair]:
        returned: Any = fn(key, values)
        for pair in returned if trusted else pairs_in(returned):
            yield position, pair

    return _reduced(step, placed, unpacked(), memory)


def _in_parts(gathered: Iterable[Group]) -> Iterator[Pair]:
    """Yield ``(position of the key, (key, some values))``, so that no record holds a huge group."""
    for key, pieces in gathered:
        position = pieces[0][0]
        for piece in pieces:
            yield position, (key, list(piece[1:]))


def _fold(step: Aggregate, groups: Iterable[Group]) -> Iterator[Pair]:
    conclude, summarise = step.fold.conclude, step.fold.summarise

    def in_pieces(key: Any, accumulators: Sequence[Any]) -> Iterator[Pair]:
        yield key, conclude(accumulators)

    def whole(key: Any, values: Sequence[Any]) -> Iterator[Pair]:
        yield key, conclude([summarise(values)])

    def summed(batch: list[Group]) -> Iterable[Pair]:
        """Numbers need no Python call for each key."""
        keys, accumulators = zip(*batch)
        with suppress(Exception):
            if set(map(type, chain.from_iterable(accumulators))) <= {int, float}:
                return list(zip(keys, map(sum, accumulators)))
        return call_each(step, in_pieces, batch)

    if isinstance(step, WholeFold):
        return call_each(step, whole, groups)
    if isinstance(step.fold, agg.Sum | agg.Count):
        rest = iter(groups)
        return chain.from_iterable(map(summed, iter(lambda: list(islice(rest, BATCH_LENGTH)), [])))
    return call_each(step, in_pieces, groups)


def _top(step: Top, segments: list[Segment], memory: TaskMemory) -> Iterator[list[Any]]:
    memory.metrics.records_in += current().progress.records
    with blaming(step):
        yield from first(received_runs(segments), step.n, order_of(step), memory)


def _in_batches(windows: Iterable[list[Any]], ranked: bool) -> Iterator[list[Pair]]:
    """Cut sorted windows into batches of pairs, which need neither copying nor weighing."""
    for window in windows:
        for start in current().progress.hold(range(0, len(window), BATCH_LENGTH), BATCH_LENGTH):
            batch = part_of(window, start, BATCH_LENGTH)
            if ranked:
                batch[:] = map(_second, batch)
            yield batch


def _regrouped(parts: Iterable[Pair], memory: TaskMemory) -> Iterator[Group]:
    """Join the parts ``(position, (key, some values))`` of each group that awaited its reducer."""
    for _, placed in groupby(parts, itemgetter(0)):
        rest = map(_second, placed)
        key, values = next(rest)
        if (following := next(rest, None)) is not None:
            lists = chain([values, following[1]], map(_second, rest))
            values = collected(chain.from_iterable(lists), memory)
        yield key, values


def receive(step: Step, segments: list[Segment], bits: int, memory: TaskMemory) -> Iterable[Pair]:
    """Do the receiving half of ``step``."""
    current().progress.records = sum(
        block.length for segment in segments for block in segment.blocks
    )
    if isinstance(step, Top):
        return Batched(_in_batches(_top(step, segments, memory), has_own_rank(step)))
    if isinstance(step, Join):
        return join(step, _tables(step, segments, bits, memory))
    if isinstance(step, Restore) and step.reducer:
        parts = Batched(_in_batches(_merged(step, segments, memory), ranked=False))
        return reduce_groups(step.reducer, _regrouped(parts, memory), memory)
    if isinstance(step, Sort):
        ranked = has_own_rank(step) or isinstance(step, Restore)
        return Batched(_in_batches(_merged(step, segments, memory), ranked))
    if isinstance(step, Reduce) and step.order not in ("hash", "seen"):
        groups = chain.from_iterable(_ordered_groups(step, segments, memory))
        return reduce_groups(step, groups, memory)
    tables = _hashed_groups(step, segments, bits, memory)
    if isinstance(step, Aggregate):
        return chain.from_iterable(_fold(step, groups) for groups in tables)
    assert isinstance(step, Reduce)
    groups = chain.from_iterable(tables)
    if step.order != "seen":
        return reduce_groups(step, groups, memory)
    if step.fn is keep_group:
        return _in_parts(groups)
    return _reduce_with_positions(step, groups, memory)
