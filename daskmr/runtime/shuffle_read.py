"""The operators that read a shuffle: segments become groups, or pairs in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from daskmr.core.context import current
from daskmr.core.equality import groupable_pairs, originals
from daskmr.core.records import Pair
from daskmr.memory.batches import BATCH_LENGTH, part_of, weigh
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import collected
from daskmr.plan import operators as ops
from daskmr.plan.steps import Join, Reduce, Step
from daskmr.runtime.calls import (
    blaming,
)
from daskmr.runtime.joining import join
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.runtime.writing import has_own_rank, order_of
from daskmr.shuffle.grouping import Groups, hash_tables, in_hash_order
from daskmr.shuffle.segments import Segment
from daskmr.shuffle.sorting import merge, received_runs
from daskmr.shuffle.top import first

Group = tuple[Any, Sequence[Any]]

_second = itemgetter(1)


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


def _segments(attempt: Attempt) -> list[Segment]:
    segments: list[Segment] = attempt.inputs
    current().progress.records = sum(block.length for each in segments for block in each.blocks)
    return segments


def group_by_hash(operator: ops.GroupByHash, attempt: Attempt) -> Stream:
    """Give a batch of groups for each hash table. A table's spilled values last until the next."""
    bits = attempt.spec.bits_in
    return Stream(_hashed_groups(operator.step, _segments(attempt), bits, attempt.memory))


def group_by_range(operator: ops.GroupByRange, attempt: Attempt) -> Stream:
    """Give the groups of sorted runs, in order."""
    return Stream(_ordered_groups(operator.step, _segments(attempt), attempt.memory))


def join_by_hash(operator: ops.JoinByHash, attempt: Attempt) -> Stream:
    """Give the joined pairs of both sides' buckets."""
    tables = _tables(operator.step, _segments(attempt), attempt.spec.bits_in, attempt.memory)
    return Stream([join(operator.step, tables)])


def merge_top(operator: ops.MergeTop, attempt: Attempt) -> Stream:
    """Give the best of the pairs that the tasks of the stage before sent."""
    step, runs, memory = operator.step, received_runs(_segments(attempt)), attempt.memory
    memory.metrics.records_in += current().progress.records

    def windows() -> Iterator[list[Any]]:
        with blaming(step):
            yield from first(runs, step.n, order_of(step), memory)

    return Stream(_in_batches(windows(), has_own_rank(step)))


def merge_sorted(operator: ops.MergeSorted, attempt: Attempt) -> Stream:
    """Give the pairs of sorted runs, in order."""
    windows = _merged(operator.step, _segments(attempt), attempt.memory)
    return Stream(_in_batches(windows, has_own_rank(operator.step)))


def restore_order(operator: ops.RestoreOrder, attempt: Attempt) -> Stream:
    """Give the pairs of sorted runs of ``(position, pair)``."""
    windows = _merged(operator.step, _segments(attempt), attempt.memory)
    return Stream(_in_batches(windows, ranked=True))


def restore_groups(operator: ops.RestoreGroups, attempt: Attempt) -> Stream:
    """Give whole groups, from sorted runs of their parts."""
    windows = _merged(operator.step, _segments(attempt), attempt.memory)
    parts = chain.from_iterable(_in_batches(windows, ranked=False))
    return Stream([_regrouped(parts, attempt.memory)])
