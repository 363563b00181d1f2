"""Bringing together the pairs of a task that go to one file, in order and within its budget.

Each pair comes with the number of its group, and numbers count up from 0. The pairs are dealt into
buckets by the lowest bits of that number, and the buckets move to disk whenever they fill their
share of memory. A bucket that has several groups is then dealt again by the next bits. So the
pieces stay large however many groups there are, and the only open files are those of the spills.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

from daskmr.columnar import Unsupported
from daskmr.core.records import Pair
from daskmr.io.writers import Batch, rows_of
from daskmr.memory.batches import weigh
from daskmr.memory.blocks import Store, Stored, decode, encode, fetch
from daskmr.memory.budget import TaskMemory

#: Pairs are dealt this many bytes at a time, and reach the writer in batches that suit a cache.
_DEALT_WEIGHT, _WRITTEN_WEIGHT = 16 * 2**20, 4 * 2**20
#: A bucket gets about this much of each spill, so that the list of its blocks stays short.
_BLOCK_WEIGHT = 2**16
_MOST_BITS = 8
#: To write fewer pairs than this as columns takes longer than to make them rows.
_LEAST_COLUMN_ROWS = 100


class Numbered(NamedTuple):
    """Some pairs, and the group of each: in a list for rows, and in an array for columns."""

    numbers: Any
    pairs: Batch
    weight: int

    @classmethod
    def of(cls, numbers: Any, pairs: Batch) -> Numbered:
        """Weigh ``pairs``, and cut them loose from any larger batch that they were part of."""
        if isinstance(pairs, list):
            return cls(numbers, pairs, weigh(pairs))
        from daskmr.columnar.columns import compacted
        from daskmr.columnar.storing import weight_of

        return cls(numbers, type(pairs)(*map(compacted, pairs)), sum(map(weight_of, pairs)))


def grouped(
    parts: Iterable[Numbered], count: Callable[[], int], memory: TaskMemory, level: int = 0
) -> Iterator[tuple[int, Iterator[Batch]]]:
    """Yield each group's number and its batches. ``count`` tells how many there have been."""
    bits = min(_MOST_BITS, max(2, (memory.share // _BLOCK_WEIGHT).bit_length() - 2))
    # A level fills half as much as the one before, whose later buckets are still waiting.
    room = memory.share >> min(level + 1, 3)
    buckets = _Buckets(memory, room)
    for part in _joined(parts, min(_DEALT_WEIGHT, room // 2)):
        for bucket, piece in _dealt(part, bits * level, 2**bits - 1):
            buckets.add(bucket, piece)
    for pieces in buckets.emptied():
        first = next(pieces)
        number, step = int(first.numbers[0]), 2 ** (bits * (level + 1))
        if number % step + step >= count():  # No other number ends in the same bits.
            yield number, _for_writing(chain([first], pieces), min(_WRITTEN_WEIGHT, room // 2))
        else:
            yield from grouped(chain([first], pieces), count, memory, level + 1)


class _Buckets:
    """Lists of pieces, whose earlier ones may be on disk."""

    def __init__(self, memory: TaskMemory, room: int) -> None:
        self._memory, self._room, self._weight = memory, room, 0
        self._held: dict[int, list[Numbered]] = defaultdict(list)
        self._spilled: dict[int, list[Stored]] = defaultdict(list)
        self._store: Store | None = None

    def add(self, bucket: int, piece: Numbered) -> None:
        self._held[bucket].append(piece)
        self._weight += piece.weight
        if self._weight > self._room:
            self._spill()

    def _spill(self) -> None:
        self._store = store = self._store or self._memory.spill("a partitioned output")
        for bucket, pieces in self._held.items():
            blocks = map(_serialized, _joined(pieces, min(_WRITTEN_WEIGHT, self._room // 4)))
            self._spilled[bucket] += map(store.keep, blocks)
            pieces.clear()
        self._weight = 0

    def emptied(self) -> Iterator[Iterator[Numbered]]:
        """Yield the pieces of each bucket in turn, and let go of them."""
        for bucket in list(self._held):
            blocks, held = self._spilled.pop(bucket, []), self._held.pop(bucket)
            yield chain((Numbered(*decode(fetch(block))) for block in blocks), held)
        if self._store:
            self._store.discard()


def _serialized(part: Numbered) -> bytes:
    return encode(list(part)) if isinstance(part.pairs, list) else pickle.dumps(tuple(part), 5)


def _joined(parts: Iterable[Numbered], limit: int) -> Iterator[Numbered]:
    """Join consecutive parts of one form, up to about ``limit`` in weight."""
    for _, alike in groupby(parts, lambda part: isinstance(part.pairs, list)):
        held, weight = [], 0
        for part in alike:
            held.append(part)
            if (weight := weight + part.weight) >= limit:
                yield from _as_one(held, weight)
                held, weight = [], 0
        yield from _as_one(held, weight)


def _as_one(parts: list[Numbered], weight: int) -> list[Numbered]:
    """Return one part for all, unless they are columns that do not fit together."""
    if len(parts) < 2:
        return parts
    numbers, batches, _ = zip(*parts)
    if isinstance(batches[0], list):
        return [Numbered([*chain(*numbers)], [*chain(*batches)], weight)]
    import numpy as np

    from daskmr.columnar.columns import stacked

    with suppress(Unsupported):
        pairs = type(batches[0])(*map(stacked, zip(*batches)))
        return [Numbered(np.concatenate(numbers), pairs, weight)]
    return parts


def _dealt(part: Numbered, shift: int, mask: int) -> Iterator[tuple[int, Numbered]]:
    """Yield each bucket that has any of the pairs, with those pairs in order."""
    numbers, pairs, weight = part
    if isinstance(pairs, list):
        places = defaultdict(list)
        for place, number in enumerate(numbers):
            places[number >> shift & mask].append(place)
        for bucket, some in places.items():
            own: list[Pair] = list(map(pairs.__getitem__, some))
            share = weight * len(own) // len(pairs)
            yield bucket, Numbered(list(map(numbers.__getitem__, some)), own, share)
        return
    import numpy as np

    from daskmr.columnar.storing import between

    labels = (numbers >> shift & mask).astype(np.uint8)
    if (labels[1:] < labels[:-1]).any():
        order = labels.argsort(kind="stable")
        labels, numbers = labels.take(order), numbers.take(order)
        pairs = type(pairs)(*(column.take(order) for column in pairs))
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]
    for start, stop in pairwise([*starts, len(labels)]):
        yield int(labels[start]), Numbered.of(numbers[start:stop], between(pairs, start, stop))


def _for_writing(pieces: Iterable[Numbered], limit: int) -> Iterator[Batch]:
    for numbers, pairs, _ in _joined(pieces, limit):
        yield pairs if len(numbers) >= _LEAST_COLUMN_ROWS else rows_of(pairs)
