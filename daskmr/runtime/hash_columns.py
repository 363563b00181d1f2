"""Both ends of a hash shuffle, for tasks that have columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import compacted, from_values, nbytes, stacked
from daskmr.columnar.grouping import Cogroups, PartialGroups, cogrouped, hashed_run
from daskmr.columnar.producing import Columns
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.shuffle.buckets import HashedRun, frames
from daskmr.shuffle.grouping import HEAVY_KEYS, Bucket, Table, buckets_of, note_groups, tables_of
from daskmr.shuffle.segments import Segment

_RUN_BYTES = 48 * 2**20
#: Grouping holds several words for each pair, apart from its columns.
_PAIR_BYTES = 48
#: Small buckets are grouped together, up to this size, which stays near the CPU's cache.
_GROUPED_BYTES = 2**20


def as_columns(batch: Columns | Iterable[Pair]) -> Columns:
    """Return a batch, which is not empty, as columns. Or raise ``Unsupported``."""
    return batch if isinstance(batch, Columns) else Columns(*map(from_values, zip(*batch)))


def runs(
    batches: Iterable[Columns | list[Pair]], memory: TaskMemory
) -> Iterator[HashedRun | list[Pair]]:
    """Join consecutive batches into runs, and yield as rows those that cannot be columns."""
    for batch in joined(batches, min(memory.share // 2, _RUN_BYTES)):
        yield hashed_run(batch) if isinstance(batch, Columns) else batch


def joined(batches: Iterable[Columns | list[Pair]], limit: int) -> Iterator[Columns | list[Pair]]:
    """Stack consecutive batches until grouping them would take ``limit`` bytes."""
    held: list[Columns] = []
    weight = 0
    for batch in batches:
        try:
            # Rows that follow columns join them, so that one odd record does not end a run.
            pairs = as_columns(batch) if held or isinstance(batch, Columns) else None
        except Unsupported:
            pairs = None
        if pairs and len(pairs.keys):
            held.append(Columns(*map(compacted, pairs)))
            weight += sum(map(nbytes, held[-1])) + _PAIR_BYTES * len(pairs.keys)
        if not pairs or weight > limit:
            yield from _stacked(held)
            weight = 0
        if not pairs:
            yield batch
    yield from _stacked(held)


def _stacked(held: list[Columns]) -> Iterator[Columns]:
    """Empty ``held``, and yield its pairs in as few batches as their types allow."""
    try:
        whole = [Columns(*map(stacked, zip(*held)))] if held[1:] else held[:]
    except Unsupported:
        whole = [*_stacked(held[: len(held) // 2]), *_stacked(held[len(held) // 2 :])]
    held.clear()
    while whole:
        yield whole.pop(0)


def groups(
    segments: Iterable[Segment], bits: int, memory: TaskMemory, sides: int = 1
) -> Iterator[Cogroups | list[Table]]:
    """Do what ``hash_tables`` does, but give columns wherever they can hold the pairs, and fit."""
    for buckets in _gathered(buckets_of(segments, sides), min(memory.share // 64, _GROUPED_BYTES)):
        yield from _groups(buckets, bits, memory)


def _groups(
    buckets: list[Bucket], bits: int, memory: TaskMemory
) -> Iterator[Cogroups | list[Table]]:
    sides = [list(chain.from_iterable(side)) for side in zip(*buckets)]
    found = _in_columns(sides, memory)
    if not found and len(buckets) > 1:
        for bucket in buckets:
            yield from _groups([bucket], bits, memory)
        return
    memory.metrics.records_in += sum(block.length for blocks in sides for block in blocks)
    yield from [found] if found else tables_of(sides, bits, memory)


def _gathered(buckets: Iterable[Bucket], limit: int) -> Iterator[list[Bucket]]:
    """Yield lists of consecutive buckets: one bucket, or as many as take ``limit`` bytes."""
    some: list[Bucket] = []
    size = 0
    for bucket in buckets:
        own = sum(block.nbytes for side in bucket for block in side)
        if some and size + own > limit:
            yield some
            some, size = [], 0
        some.append(bucket)
        size += own
    if some:
        yield some


def _in_columns(sides: Bucket, memory: TaskMemory) -> Cogroups | None:
    """Group the sides of some buckets, unless they need the row path, which can spill."""
    parts: list[list[PartialGroups]] = [[] for _ in sides]
    weight = 0
    try:
        for blocks, own in zip(sides, parts):
            for frame, _ in frames(blocks):
                if not isinstance(frame, PartialGroups):
                    frame = PartialGroups.of_pairs(as_columns(frame))
                own.append(frame)
                # The columns are copied twice: when they are stacked, and when they are sorted.
                weight += 3 * frame.nbytes + _PAIR_BYTES * len(frame.values)
                if weight > memory.share:
                    return None
        found = cogrouped(parts)
    except Unsupported:
        return None
    # A reducer may ask for any one group as a list.
    for blocks, lists in zip(sides, found.sides):
        each = sum(block.weight for block in blocks) / (len(lists.items) or 1)
        if lists.lengths().max() * each > memory.share // len(sides):
            return None
    for lists in found.sides:
        lengths = lists.lengths()
        least = np.partition(lengths, -min(HEAVY_KEYS, len(lengths)))[-HEAVY_KEYS:].min()
        tied = np.flatnonzero(lengths == least)[: HEAVY_KEYS if least else 0]
        rows = np.concatenate((np.flatnonzero(lengths > least), tied))
        largest = zip(found.keys.take(rows).tolist(), lengths.take(rows).tolist())
        note_groups(memory.metrics, int(np.count_nonzero(lengths)), largest)
    return found
