"""Bringing together the rows of a task that go to one file, in order and within its budget.

The rows are encoded already, in whole batches, so they are small and a group costs little however
few rows it has. Each comes with the number of its group, and numbers count up from 0. The rows are
dealt into buckets by the lowest bits of that number, and the buckets move to disk whenever they
fill their share of memory. A bucket that has several groups is then dealt again by the next bits.
So the pieces stay large however many groups there are, and only the spills' files are open.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.io.writers import EncodedRows
from daskmr.memory.blocks import Store, Stored, fetch
from daskmr.memory.budget import TaskMemory

#: Rows are dealt this many bytes at a time. Much more would leave the CPU's cache.
_DEALT_BYTES = 4 * 2**20
#: A bucket gets about this much of each spill, so that the list of its blocks stays short.
_BLOCK_BYTES = 2**15
_MOST_BITS = 8


class Lines(NamedTuple):
    """The ``EncodedRows`` of a text format: some rows end to end, and the bytes in each."""

    data: bytes
    sizes: Array

    @classmethod
    def of(cls, data: bytes) -> Lines:
        """Take each line for a row."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        return cls(data, np.diff(ends, prepend=-1))

    @property
    def nbytes(self) -> int:
        return len(self.data) + self.sizes.nbytes

    def followed_by(self, others: Sequence[Lines]) -> Lines:
        data, sizes = zip(self, *others)
        return Lines(b"".join(data), np.concatenate(sizes))

    def take(self, order: Array) -> Lines:
        starts, sizes = (self.sizes.cumsum() - self.sizes).take(order), self.sizes.take(order)
        data = Buffer(self.data).gathered(starts, sizes, sizes.cumsum() - sizes, len(self.data))
        return Lines(data.tobytes(), sizes)

    def cut(self, bounds: Sequence[int]) -> Iterator[Lines]:
        places = np.concatenate(([0], self.sizes.cumsum())).take(bounds).tolist()
        for (start, stop), (first, last) in zip(pairwise(bounds), pairwise(places)):
            yield Lines(self.data[first:last], self.sizes[start:stop])


class Numbered(NamedTuple):
    """Some rows of one schema, and the group of each."""

    numbers: Array
    rows: EncodedRows
    schema: Any

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.rows.nbytes


def grouped(
    parts: Iterable[Numbered], count: Callable[[], int], memory: TaskMemory, level: int = 0
) -> Iterator[tuple[int, Iterator[Numbered]]]:
    """Yield each group's number and its rows. ``count`` tells how many groups there have been."""
    bits = min(_MOST_BITS, max(2, (memory.share // _BLOCK_BYTES).bit_length() - 2))
    # A level fills half as much as the one before, whose later buckets are still waiting.
    room = memory.share >> min(level + 1, 3)
    buckets = _Buckets(memory, room)
    for part in _joined(parts, min(_DEALT_BYTES, room // 4)):
        buckets.deal(part, (part.numbers >> bits * level & 2**bits - 1).astype(np.uint8))
    for pieces in buckets.emptied():
        first = next(pieces)
        number, step = int(first.numbers[0]), 2 ** (bits * (level + 1))
        if number % step + step >= count():  # No other number ends in the same bits.
            yield number, chain([first], pieces)
        else:
            yield from grouped(chain([first], pieces), count, memory, level + 1)


class _Buckets:
    """Lists of pieces, whose earlier ones may be on disk."""

    def __init__(self, memory: TaskMemory, room: int) -> None:
        self._memory, self._room, self._nbytes = memory, room, 0
        self._held: dict[int, list[Numbered]] = defaultdict(list)
        self._spilled: dict[int, list[Stored]] = defaultdict(list)
        self._store: Store | None = None

    def deal(self, part: Numbered, labels: Array) -> None:
        """Add each row of ``part`` to the bucket that its label names."""
        numbers, rows, schema = part
        if (labels[1:] < labels[:-1]).any():
            order = labels.argsort(kind="stable")
            labels, numbers, rows = labels.take(order), numbers.take(order), rows.take(order)
        bounds = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
        for (start, stop), piece in zip(pairwise(bounds), rows.cut(bounds)):
            self._held[int(labels[start])].append(Numbered(numbers[start:stop], piece, schema))
        self._nbytes += part.nbytes
        if self._nbytes > self._room:
            self._spill()

    def _spill(self) -> None:
        self._store = store = self._store or self._memory.spill("a partitioned output")
        for bucket, pieces in self._held.items():
            for block in _joined(pieces, min(_DEALT_BYTES, self._room // 4)):
                self._spilled[bucket].append(store.keep(pickle.dumps(block, 5)))
            pieces.clear()
        self._nbytes = 0

    def emptied(self) -> Iterator[Iterator[Numbered]]:
        """Yield the pieces of each bucket in turn, and let go of them."""
        for bucket in list(self._held):
            blocks, held = self._spilled.pop(bucket, []), self._held.pop(bucket)
            yield chain(map(pickle.loads, map(fetch, blocks)), held)
        if self._store:
            self._store.discard()


def _joined(parts: Iterable[Numbered], limit: int) -> Iterator[Numbered]:
    """Join consecutive parts of one schema, up to about ``limit`` bytes."""
    for _, alike in groupby(parts, attrgetter("schema")):
        held, nbytes = [], 0
        for part in alike:
            held.append(part)
            if (nbytes := nbytes + part.nbytes) >= limit:
                yield _taken(held)
                nbytes = 0
        if held:
            yield _taken(held)


def _taken(parts: list[Numbered]) -> Numbered:
    """Empty ``parts``, and return one that has all their rows."""
    numbers, (first, *others), schemas = zip(*parts)
    parts.clear()
    return Numbered(np.concatenate(numbers), first.followed_by(others), schemas[0])
