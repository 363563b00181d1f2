"""Both ends of a hash shuffle, for tasks that have columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import (
    Column,
    as_words,
    compacted,
    from_values,
    nbytes,
    stacked,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns, as_rows
from daskmr.columnar.shuffling.grouping import Cogroups, PartialGroups, cogrouped, hashed_run
from daskmr.columnar.shuffling.storing import small_batches, weight_of
from daskmr.core.records import Pair
from daskmr.memory.batches import weigh
from daskmr.memory.blocks import Block, Store
from daskmr.memory.budget import TaskMemory
from daskmr.runtime.streams import Stream
from daskmr.shuffle.buckets import HashedRun, frames, scatter
from daskmr.shuffle.grouping import HEAVY_KEYS, Bucket, Table, buckets_of, note_groups, tables_of
from daskmr.shuffle.hashing import HASH_BITS
from daskmr.shuffle.sampling import KeySample
from daskmr.shuffle.segments import Segment

#: A chunk is grouped at once, and this much of it as rows is what the CPU's cache holds as columns.
_CHUNK_BYTES = 16 * 2**20
#: The bytes of the chunks that are cut into frames together. Each frame has a fixed cost.
_RUN_BYTES = 32 * 2**20
#: Fewer pairs than this, between batches that make no columns, are not worth grouping.
_LEAST_RUN_PAIRS = 2000
#: A frame of columns costs as much as this many rows. With few buckets, that does not matter.
_LEAST_FRAME_PAIRS, _FEW_BITS = 32, 6
#: Grouping holds several words for each pair, apart from its columns.
_PAIR_BYTES = 48
#: Small buckets are grouped together, up to this size, since each batch has a fixed cost.
_GROUPED_BYTES = 2**22


def as_columns(batch: Columns | Iterable[Pair]) -> Columns:
    """Return columns, or a list of pairs, as columns. Or raise ``Unsupported``."""
    if isinstance(batch, Columns):
        return batch
    require(isinstance(batch, list), "pairs that are computed as they are taken")
    keys = from_values([key for key, _ in batch])
    return Columns(keys, from_values([value for _, value in batch], instances=True))


def runs(
    stream: Stream, memory: TaskMemory, sample: KeySample, bits: int
) -> Iterator[HashedRun | list[Pair]]:
    """Join consecutive batches into runs, and yield as rows those that cannot be columns.

    So are all of them if they are too few for the buckets, which ``bits`` of the hash choose.
    """
    kept, limit = iter(stream.kept(memory.budget)), min(memory.share // 2, _CHUNK_BYTES)
    first, is_all = _first(kept, _LEAST_FRAME_PAIRS << bits if bits > _FEW_BITS else 0, limit // 2)
    if is_all:
        yield from chain.from_iterable(map(as_rows, first))
        return
    batches, weight, chunks = chain(iter(first), kept), 0, list[PartialGroups]()
    del first
    for batch in joined(Stream(batches), limit, in_words=True):
        if is_columns := isinstance(batch, Columns):
            sample.add_columns(batch.keys)
            chunks.append(chunk := PartialGroups.grouping(batch))
            weight += nbytes(chunk.keys) + nbytes(chunk.values) + 12 * len(chunk.hashes)
        if chunks and (not is_columns or weight > min(memory.share // 6, _RUN_BYTES)):
            yield hashed_run(chunks)
            weight = 0
        if not is_columns:
            yield batch
    if chunks:
        yield hashed_run(chunks)


def _first(batches: Iterator[Any], pairs: int, limit: int) -> tuple[list[Any], bool]:
    """Take batches until they have so many ``pairs`` or bytes, and tell whether they ran out."""
    first = []
    for batch in batches:
        first.append(batch)
        is_columns = isinstance(batch, Columns)
        pairs -= len(batch.keys if is_columns else batch)
        if pairs <= 0 or (limit := limit - (_heaviest(batch) if is_columns else weigh(batch))) < 0:
            return first, False
    return first, True


def _heaviest(pairs: Columns) -> int:
    return max(nbytes(pairs.keys) + nbytes(pairs.values), sum(map(weight_of, pairs)))


def joined(stream: Stream, limit: int, in_words: bool = False) -> Iterator[Any]:
    """Stack consecutive batches until grouping them would take about ``limit`` bytes.

    A batch that makes no columns is yielded as rows. With ``in_words``, strings may be ``Words``.
    """
    held: list[Columns] = []
    weight = 0
    for batch in stream.batches:
        try:
            pairs = as_columns(batch)
        except Unsupported:
            # If such batches are frequent, the few columns between them are cheaper as rows too.
            if sum(len(one.keys) for one in held) < _LEAST_RUN_PAIRS:
                yield from chain.from_iterable(map(as_rows, held))
                held.clear()
            yield from _stacked(held)
            weight = 0
            yield from replace(stream, batches=[batch]).rows()
            continue
        # Rows may share their text or their items, so one batch can stand for far more than fits.
        for small, as_objects in small_batches(pairs, limit) if len(pairs.keys) else ():
            held.append(Columns(*map(compacted, map(as_words, small) if in_words else small)))
            weight += max(_working_bytes(*held[-1]), as_objects)
            if weight > limit:
                yield from _stacked(held)
                weight = 0
    yield from _stacked(held)


def _working_bytes(keys: Column, values: Column) -> int:
    # The columns are copied twice: when they are stacked, and when they are sorted.
    return 3 * (nbytes(keys) + nbytes(values)) + _PAIR_BYTES * len(values)


def _stacked(held: list[Columns]) -> Iterator[Columns]:
    """Empty ``held``, and yield its pairs as one batch, if there are any."""
    if held:
        held[:] = [Columns(*map(stacked, zip(*held)))]
        yield held.pop()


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
    size = sum(block.nbytes for blocks in sides for block in blocks)
    if len(buckets) == 1 and size > memory.share // 4:
        more = min(HASH_BITS - bits, 8, (8 * size // memory.share).bit_length())
        store = memory.spill("a bucket with too many keys")
        if cut := _cut(sides, bits, more, store, memory):
            for number in sorted(set().union(*cut)):
                yield from _groups([[side.get(number, []) for side in cut]], bits + more, memory)
        store.discard()
        if cut:
            return
    found = _in_columns(sides, memory)
    if not found and len(buckets) > 1:
        for bucket in buckets:
            yield from _groups([bucket], bits, memory)
        return
    memory.metrics.records_in += sum(block.length for blocks in sides for block in blocks)
    yield from [found] if found else tables_of(sides, bits, memory)


def _cut(
    sides: Bucket, used_bits: int, bits: int, store: Store, memory: TaskMemory
) -> list[dict[int, list[Block]]] | None:
    """Cut a bucket by the next ``bits`` of its hashes, unless it is rows or mostly a few keys."""
    shift = HASH_BITS - used_bits - bits

    def run_of(parts: list[PartialGroups]) -> HashedRun:
        whole = PartialGroups.stacked(parts)
        parts.clear()
        pairs = np.bincount((whole.hashes >> shift) % 2**bits, whole.lengths)
        require(pairs.max() < 0.75 * pairs.sum() or pairs.sum() < _LEAST_RUN_PAIRS, "a hot key")
        return hashed_run([whole.by_bucket(shift)])

    def runs_of(blocks: list[Block]) -> Iterator[HashedRun]:
        parts, weight = list[PartialGroups](), 0
        for part in _partial_groups(blocks, memory):
            parts.append(part)
            weight += _working_bytes(part.keys, part.values)
            if weight > min(memory.share // 2, _CHUNK_BYTES):
                yield run_of(parts)
                weight = 0
        yield from [run_of(parts)] if parts else []

    with suppress(Unsupported):
        require(bits > 1, "keys with one hash")
        return [scatter(runs_of(blocks), bits, store, memory, used_bits) for blocks in sides]
    return None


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


def _partial_groups(blocks: list[Block], memory: TaskMemory) -> Iterator[PartialGroups]:
    """Yield the frames of ``blocks``. Those of rows are small, so they are converted together."""
    for _, alike in groupby(frames(blocks), lambda frame: type(frame[0])):
        rows: list[Pair] = []
        weight = 0
        for frame, own_weight in alike:
            if isinstance(frame, PartialGroups):
                yield frame
                continue
            rows += frame
            if (weight := weight + own_weight) > min(memory.share // 8, _GROUPED_BYTES):
                yield PartialGroups.of_pairs(as_columns(rows))
                rows, weight = [], 0
        if rows:
            yield PartialGroups.of_pairs(as_columns(rows))


def _in_columns(sides: Bucket, memory: TaskMemory) -> Cogroups | None:
    """Group the sides of some buckets, unless they need the row path, which can spill."""
    parts: list[list[PartialGroups]] = [[] for _ in sides]
    weight = 0
    try:
        for blocks, own in zip(sides, parts):
            for part in _partial_groups(blocks, memory):
                own.append(part)
                weight += _working_bytes(part.keys, part.values)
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
        note_sizes(found.keys, lists.lengths(), memory)
    return found


def note_sizes(keys: Column, lengths: Array, memory: TaskMemory) -> None:
    """Count some groups in the task's metrics, and name the largest."""
    least = np.partition(lengths, -min(HEAVY_KEYS, len(lengths)))[-HEAVY_KEYS:].min()
    tied = np.flatnonzero(lengths == least)[: HEAVY_KEYS if least else 0]
    rows = np.concatenate((np.flatnonzero(lengths > least), tied))
    largest = zip(keys.take(rows).tolist(), lengths.take(rows).tolist())
    note_groups(memory.metrics, int(np.count_nonzero(lengths)), largest)
