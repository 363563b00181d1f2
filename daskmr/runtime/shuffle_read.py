"""The operators that read a shuffle: segments become groups, or pairs in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, repeat
from operator import attrgetter, itemgetter
from typing import Any

from daskmr.core.context import current
from daskmr.core.equality import groupable_pairs, originals
from daskmr.memory.batches import BATCH_LENGTH, part_of, weigh
from daskmr.memory.budget import TaskMemory
from daskmr.memory.spilled import collected
from daskmr.plan import operators as ops
from daskmr.plan.steps import Join, Reduce, Step
from daskmr.runtime.calls import blaming
from daskmr.runtime.joining import hash_join
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.runtime.value_order import in_order_of_ranks
from daskmr.runtime.writing import has_own_rank, merger_for, order_of
from daskmr.shuffle.grouping import Group, Groups, hash_tables, in_hash_order
from daskmr.shuffle.routing import received_runs
from daskmr.shuffle.segments import Segment
from daskmr.shuffle.sharing import Share
from daskmr.shuffle.sorting import Merger, first, merge

_second = itemgetter(1)


def _segments(attempt: Attempt) -> list[Segment]:
    segments: list[Segment] = attempt.inputs
    current().progress.records = sum(block.length for each in segments for block in each.blocks)
    return segments


def _has_columns(attempt: Attempt) -> bool:
    return any(segment.has_columns for segment in attempt.inputs)


def _tables(
    step: Step, segments: list[Segment], attempt: Attempt, in_columns: bool
) -> Iterator[Any]:
    """Yield the groups of one range of hashes after another: dicts, or perhaps ``Cogroups``."""
    grouping: Callable[..., Iterator[Any]] = hash_tables
    if in_columns:
        from daskmr.runtime.columns.hash_columns import groups as grouping
    sides = 2 if isinstance(step, Join) else 1
    with blaming(step):
        yield from grouping(segments, attempt.spec.bits_in, attempt.memory, sides)


def _merges_columns(attempt: Attempt) -> bool:
    blocks = [block for segment in attempt.inputs for block in segment.blocks]
    return merger_for(blocks) is not Merger


def _merged(step: Step, attempt: Attempt, in_columns: bool = False) -> Iterator[Any]:
    """Yield the windows of the task's sorted runs: lists, or perhaps columns."""
    kind = Merger
    if in_columns:
        from daskmr.columnar.shuffling.ordering import ColumnMerger as kind
    memory = attempt.memory
    with blaming(step):
        for window in merge(received_runs(_segments(attempt)), order_of(step), memory, kind):
            memory.metrics.records_in += len(window)
            yield window


def _in_batches(windows: Iterable[Any], ranked: bool) -> Iterator[Any]:
    """Cut sorted windows into batches of pairs, which need neither copying nor weighing."""
    for window in windows:
        if not isinstance(window, list):
            from daskmr.runtime.columns.sort_columns import batches_of

            yield from batches_of(window, ranked)
            continue
        for start in current().progress.hold(range(0, len(window), BATCH_LENGTH), BATCH_LENGTH):
            batch = part_of(window, start, BATCH_LENGTH)
            if ranked:
                batch[:] = map(_second, batch)
            yield batch


def group_by_hash(operator: ops.GroupByHash, attempt: Attempt) -> Stream:
    """Give a batch of groups for each hash table. A table's spilled values last until the next."""
    metrics, progress = attempt.memory.metrics, current().progress

    def batches() -> Iterator[Any]:
        counted = 0
        for found in _tables(operator.step, _segments(attempt), attempt, has_columns):
            records, counted = metrics.records_in - counted, metrics.records_in
            if not isinstance(found, list):
                progress.hold([found], records)  # They count as done once the next are read.
                yield found.as_groups()
                continue
            (table,) = found
            keys = in_hash_order(table)
            rest = progress.hold(keys, records / (len(keys) or 1))
            # Popping frees each group as soon as it is reduced.
            yield zip(originals(keys), map(table.pop, rest))

    has_columns = _has_columns(attempt)
    groups = (
        in_order_of_ranks(batches(), attempt.memory) if operator.has_ranked_values else batches()
    )
    return Stream(groups, has_columns=has_columns)


def group_by_range(operator: ops.GroupByRange, attempt: Attempt) -> Stream:
    """Give the groups of sorted runs, in order."""
    step, memory, has_columns = operator.step, attempt.memory, _merges_columns(attempt)
    windows = _merged(step, attempt, has_columns)
    if has_columns:
        from daskmr.runtime.columns.sort_columns import with_whole_groups

        windows = with_whole_groups(windows, has_own_rank(step), memory)
    return Stream(_ordered_groups(step, windows, memory), has_columns=has_columns)


def _ordered_groups(step: Reduce, windows: Iterable[Any], memory: TaskMemory) -> Iterator[Any]:
    """Group sorted pairs. The keys of a window's last rank stay, as the next may have more."""
    groups, order, ranked = Groups(memory), order_of(step), has_own_rank(step)
    staying: dict[Any, None] = {}
    last_rank = None
    for window in windows:
        if not isinstance(window, list):  # These are whole groups in columns.
            done, staying = groups.take(), {}
            yield zip(originals(done), done.values())
            yield window
            continue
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


def join_by_hash(operator: ops.JoinByHash, attempt: Attempt) -> Stream:
    """Give the joined pairs of both sides' buckets."""
    step, has_columns = operator.step, _has_columns(attempt)
    segments = sorted(_segments(attempt), key=attrgetter("slot"))

    def found() -> Iterator[tuple[Any, Share | None]]:
        for shared, alike in groupby(segments, lambda each: each.share and (each.slot,)):
            own = list(alike)
            share = Share(own, step.how) if shared else None
            yield from zip(_tables(step, own, attempt, has_columns), repeat(share))
            attempt.memory.metrics.records_in -= share.others if share else 0

    return hash_join(step, found(), has_columns, attempt)


def merge_top(operator: ops.MergeTop, attempt: Attempt) -> Stream:
    """Give the best of the pairs that the tasks of the stage before sent."""
    step, runs, memory = operator.step, received_runs(_segments(attempt)), attempt.memory
    memory.metrics.records_in += current().progress.records

    def windows() -> Iterator[list[Any]]:
        with blaming(step):
            yield from first(runs, step.n, order_of(step), memory)

    return Stream(_in_batches(windows(), has_own_rank(step)))


def merge_sorted(operator: ops.MergeSorted | ops.RestoreOrder, attempt: Attempt) -> Stream:
    """Give the pairs of sorted runs, in order, without any rank or position in front of them."""
    ranked = isinstance(operator, ops.RestoreOrder) or has_own_rank(operator.step)
    has_columns = _merges_columns(attempt)
    windows = _merged(operator.step, attempt, has_columns)
    return Stream(_in_batches(windows, ranked), has_columns=has_columns)


def restore_groups(operator: ops.RestoreGroups, attempt: Attempt) -> Stream:
    """Give whole groups, from sorted runs of their parts: ``(position, (key, some values))``."""
    parts = chain.from_iterable(_in_batches(_merged(operator.step, attempt), ranked=False))

    def groups() -> Iterator[Group]:
        for _, placed in groupby(parts, itemgetter(0)):
            rest = map(_second, placed)
            key, values = next(rest)
            if (following := next(rest, None)) is not None:
                lists = chain([values, following[1]], map(_second, rest))
                values = collected(chain.from_iterable(lists), attempt.memory)
            yield key, values

    return Stream([groups()])
