"""Sorting across tasks and beyond memory.

Each sending task sorts as much as fits and writes it as a *run* of small blocks. The ranks that
start the blocks are a sample of all the data, from which ``choose_bounds`` cuts even ranges, so
no separate sampling pass is needed. Each receiving task gets the blocks that overlap its range,
trims the first and the last, and merges the runs a window at a time.

A bound is a rank together with the number of a sending task, and the items of that very rank come
after it from that task onwards. That keeps the sort stable, and lets a rank that is very common be
shared between tasks. It also holds if a task that runs again cuts its runs in other places.

Ranks may be as large as the records. So those that start the blocks are stored with the run, and
the driver gets only as many of them as its budget allows.
"""

from __future__ import annotations

import operator
import pickle
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import islice, pairwise
from random import Random
from typing import Any

from daskmr.core.context import current
from daskmr.errors import JobError, shorten
from daskmr.memory.batches import SHORT, Weighed, weigh
from daskmr.memory.blocks import Block, Store, decode, encode, load
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint
from daskmr.serialize import dump_data
from daskmr.shuffle.segments import Segment, Summary

#: A rank, and the number of a sending task.
Bound = tuple[Any, int]
#: A rank and the task that it is from, and the bytes that it stands for.
Sample = tuple[Any, int, int]

#: With this as its task, a bound puts every item of its rank on the same side.
BEFORE_ALL_TASKS = -1

# A run that fits in the CPU's cache sorts twice as fast, until there are too many to merge well.
_LEAST_RUN_WEIGHT = 4 * 2**20
_RUNS = 64
_BLOCK_WEIGHT = 96 * 1024
_WINDOW_WEIGHT = 8 * 2**20
_SAMPLES_PER_RUN = 32
_LEAST_SAMPLES = 4
_BLOCKS_PER_RUN = 512
#: The ``marks`` of a run that is to be read whole.
NO_BOUNDS = pickle.dumps((None, None))


@dataclass(frozen=True)
class Order:
    """An order of tuples by the rank at one ``position`` in them."""

    position: int = 0
    reverse: bool = False

    @property
    def rank(self) -> Callable[[Any], Any]:
        return operator.itemgetter(self.position)

    def precedes(self, a: Any, b: Any) -> bool:
        """Tell whether rank ``a`` comes strictly before rank ``b``."""
        try:
            return bool(b < a if self.reverse else a < b)
        except TypeError as error:
            raise _unsortable(error) from None

    def sort(self, items: list[Any]) -> None:
        """Sort ``items`` in place, and refuse ranks that have no one order."""
        try:
            items.sort(key=self.rank, reverse=self.reverse)
        except TypeError as error:
            raise _unsortable(error) from None
        if items and not isinstance(self.rank(items[0]), str | bytes):
            self.verify(list(map(self.rank, items)))

    def verify(self, ranks: list[Any]) -> None:
        """Refuse sorted ``ranks`` that are not in order, as happens with NaNs and sets."""
        in_order = operator.ge if self.reverse else operator.le
        # A class with `<` alone cannot be checked.
        with suppress(TypeError):
            if not all(map(in_order, ranks, islice(ranks, 1, None))):
                a, b = next((a, b) for a, b in pairwise(ranks) if not in_order(a, b))
                raise JobError(
                    f"{shorten(a)} and {shorten(b)} are neither equal nor in any order; leave out "
                    "NaNs, and sort sets by something else, such as sorted(the_set)"
                )

    def cut(self, items: Sequence[Any], rank: Any, ties_before: bool) -> int:
        """Count the sorted ``items`` that come before ``rank``."""
        of = self.rank
        if ties_before:
            return bisect_left(items, True, key=lambda item: self.precedes(rank, of(item)))
        return bisect_left(items, True, key=lambda item: not self.precedes(of(item), rank))


def _unsortable(error: TypeError) -> JobError:
    return JobError(
        f"these cannot be sorted together: {error}; make them one type, or sort by a function "
        "that does"
    )


@dataclass(frozen=True)
class SortedRun:
    """Items in order, in whatever form. Columns come as this, in place of a batch."""

    length: int
    #: The estimated bytes of the items as a list.
    weight: int
    #: Each returns a slice: of the ranks, or of the items as the bytes of a block.
    ranks: Callable[[slice], list[Any]]
    encoded: Callable[[slice], bytes]

    def __len__(self) -> int:
        return self.length

    @classmethod
    def of(cls, items: list[Any], weight: int, order: Order) -> SortedRun:
        """Wrap ``items`` that are sorted."""
        return cls(
            len(items),
            weight,
            lambda some: list(map(order.rank, items[some])),
            lambda some: encode(items[some]),
        )

    def write(
        self, store: Store, memory: TaskMemory, heaviest: int = 0
    ) -> tuple[list[Block], list[Any]]:
        """Return the run's blocks, and the rank that starts each.

        Without ``heaviest``, the weight of a block, there are enough blocks for a sample.
        """
        length, weight = self.length, self.weight or 1
        usual = min(max(_BLOCK_WEIGHT, weight // _BLOCKS_PER_RUN), memory.share // 16)
        block_weight, longest = heaviest or usual, length // (1 if heaviest else _SAMPLES_PER_RUN)
        step = max(1, min(longest, block_weight * length // weight))
        blocks, ranks = [], []
        # Each of these is the rank that starts a block, and the slice of its items.
        waiting = deque(zip(self.ranks(slice(None, None, step)), _slices(0, length, step)))
        while waiting:
            rank, some = waiting.popleft()
            data, count = self.encoded(some), some.stop - some.start
            if count > 1 and len(data) > 4 * block_weight:
                # Sorting has brought large items together.
                shorter = max(1, count * block_weight // len(data))
                starts = self.ranks(slice(some.start, some.stop, shorter))
                waiting.extendleft([*zip(starts, _slices(some.start, some.stop, shorter))][::-1])
            else:
                blocks.append(store.block(data, count, weight * count // length))
                ranks.append(rank)
        return blocks, ranks


def _slices(start: int, stop: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


def write_runs(
    batches: Iterable[list[Any] | SortedRun],
    size: int,
    order: Order,
    store: Store,
    memory: TaskMemory,
) -> Iterator[tuple[list[Block], list[Any]]]:
    """Yield sorted runs, each as its blocks and the rank that starts each block.

    ``size`` is about the bytes that all tasks together will sort.
    """
    items: list[Any] = []
    weight, limit, correction = 0, min(memory.share, max(_LEAST_RUN_WEIGHT, size // _RUNS)), 1.0
    for batch in batches:
        if not isinstance(batch, SortedRun):
            items += batch
            weight += weigh(batch)
        if items and (weight * correction > limit or isinstance(batch, SortedRun)):
            before = store.nbytes
            order.sort(items)
            run = SortedRun.of(items, weight, order).write(store, memory)
            items, weight, correction = [], 0, max(1.0, (store.nbytes - before) / weight)
            yield run
        if isinstance(batch, SortedRun):
            yield batch.write(store, memory)
    if items:
        order.sort(items)
        yield SortedRun.of(items, weight, order).write(store, memory)


def send_runs(
    batches: Iterable[list[Any]], size: int, order: Order, memory: TaskMemory, summary: Summary
) -> list[Segment]:
    """Make a segment of each sorted run, and put samples of it in ``summary``.

    A segment's last block has the ranks that start the others, until the segment is routed.
    """
    segments, origin = [], memory.metrics.partition
    samples = _Samples(origin, memory.share // current().partitions)
    for slot, (blocks, starts) in enumerate(write_runs(batches, size, order, memory.out, memory)):
        segments.append(Segment(origin, slot, [*blocks, memory.out.put(starts)], marks=NO_BOUNDS))
        step = -(-len(blocks) // _SAMPLES_PER_RUN)
        for first in range(0, len(blocks), step):
            samples.add(starts[first], sum(block.nbytes for block in blocks[first : first + step]))
    summary.samples = samples.taken()
    return segments


class _Samples:
    """A task's samples: all of them, or if their ranks pass ``limit`` bytes, a random choice."""

    def __init__(self, origin: int, limit: int) -> None:
        self._origin, self._limit = origin, limit
        self._random = Random(origin)
        #: A heap of each sample's priority, its number, its rank's weight, and the sample.
        self._heap: list[tuple[float, int, int, Sample]] = []
        self._count = self._weight = self._nbytes = 0

    def add(self, rank: Any, nbytes: int) -> None:
        if type(rank) in (str, bytes) and len(rank) > self._limit // _LEAST_SAMPLES:
            # Any text may be a bound, and the start of this one sorts close to the whole.
            rank = rank[: max(SHORT, self._limit // 64)]
        # The chance that a sample stays is in proportion to the bytes that it stands for.
        priority, weight = -self._random.expovariate(nbytes), footprint(rank)
        heappush(self._heap, (priority, self._count, weight, (rank, self._origin, nbytes)))
        self._count += 1
        self._weight += weight
        self._nbytes += nbytes
        while self._weight > self._limit and len(self._heap) > _LEAST_SAMPLES:
            self._weight -= heappop(self._heap)[2]

    def taken(self) -> list[Sample]:
        samples = [entry[3] for entry in self._heap]
        if len(samples) == self._count:
            return samples
        return [(rank, origin, self._nbytes // len(samples)) for rank, origin, _ in samples]


def choose_bounds(
    summaries: Iterable[Summary], count: int, reverse: bool, keep_ties_together: bool
) -> tuple[list[Bound], list[int]]:
    """Return ``count - 1`` or fewer bounds between even ranges, and about the bytes of each."""
    samples = [sample for summary in summaries for sample in summary.samples]
    order = Order(0, reverse)
    order.sort(samples)
    # Each stretch runs from one place where a bound may be to the next.
    starts: list[Bound] = []
    stretches: list[int] = []
    for previous, (rank, origin, nbytes) in zip([None, *samples], samples):
        is_new_rank = previous is None or order.precedes(previous[0], rank)
        if is_new_rank or (previous and previous[1] < origin and not keep_ties_together):
            starts.append((rank, BEFORE_ALL_TASKS if is_new_rank else origin))
            stretches.append(0)
        stretches[-1] += nbytes
    total, done = sum(stretches), 0
    bounds: list[Bound] = []
    sizes = [0]
    for start, nbytes in zip(starts, stretches):
        if done and (done + nbytes / 2) * count > total * len(sizes):
            bounds.append(start)
            sizes.append(0)
        sizes[-1] += nbytes
        done += nbytes
    return bounds, sizes


def _edge(bound: Bound | None, origin: int) -> tuple[Any, bool] | None:
    """Return the arguments with which ``Order.cut`` finds ``bound`` in a run of task ``origin``."""
    return bound and (bound[0], origin < bound[1])


def range_marks(bounds: Sequence[Bound]) -> list[bytes]:
    """Return the ``marks`` of the segments of each range: its two bounds, pickled once for all."""
    return list(map(dump_data, pairwise([None, *bounds, None])))


def slice_run(segment: Segment, bounds: Sequence[Bound], reverse: bool) -> dict[int, list[Block]]:
    """Return, by range, the blocks of a run that may hold items of that range."""
    *blocks, last = segment.blocks
    order, starts = Order(0, reverse), list(zip(load(last)))
    cuts = [order.cut(starts, rank, segment.origin < origin) for rank, origin in bounds]
    # A range may begin within the last block that starts before it.
    slices = (blocks[max(0, low - 1) : high] for low, high in pairwise([0, *cuts, len(blocks)]))
    return {target: some for target, some in enumerate(slices) if some}


class Run:
    """Reads one sorted run, between two edges. An edge is the arguments of ``Order.cut``."""

    def __init__(self, blocks: Iterable[Block], low: Any = None, high: Any = None) -> None:
        self.blocks = deque(blocks)
        #: The items that are in hand.
        self.items: list[Any] = []
        self._weight = 0
        self._low, self._high = low, high

    def fill(self, weight: int, order: Order) -> None:
        """Load blocks until about ``weight`` bytes, and at least one item, are in hand."""
        while self.blocks and (not self.items or self._weight < weight):
            items = load(block := self.blocks.popleft())
            if self._low:
                del items[: order.cut(items, *self._low)]
                self._low = None
            if self._high and not self.blocks:
                del items[order.cut(items, *self._high) :]
            self.items += items
            self._weight += block.weight * len(items) // block.length

    def move(self, count: int, window: Weighed[Any]) -> None:
        """Move the first ``count`` items in hand to ``window``."""
        weight = self._weight * count // (len(self.items) or 1)
        window += self.items if count == len(self.items) else self.items[:count]
        window.weight += weight
        self._weight -= weight
        del self.items[:count]


def received_runs(segments: Iterable[Segment]) -> list[Run]:
    """Return the runs in routed ``segments``, in input order."""
    ordered = sorted(segments, key=lambda segment: (segment.origin, segment.slot))
    low, high = decode(ordered[0].marks) if ordered else (None, None)
    return [Run(p.blocks, _edge(low, p.origin), _edge(high, p.origin)) for p in ordered]


def _windows(runs: list[Run], order: Order, memory: TaskMemory) -> Iterator[list[Any]]:
    while runs:
        each = min(memory.share // 2, _WINDOW_WEIGHT) // len(runs)
        # Whatever precedes the earliest last item in hand, among runs that go on, is final.
        limiting, limit = -1, None
        for number, run in enumerate(runs):
            run.fill(each, order)
            if run.blocks and (limiting < 0 or order.precedes(order.rank(run.items[-1]), limit)):
                limiting, limit = number, order.rank(run.items[-1])
        window: Weighed[Any] = Weighed()
        for number, run in enumerate(runs):
            if limiting in (-1, number):
                run.move(len(run.items), window)
            elif run.items and not order.precedes(limit, order.rank(run.items[0])):
                run.move(order.cut(run.items, limit, number < limiting), window)
        runs = [run for run in runs if run.items or run.blocks]
        if window:
            order.sort(window)
            yield window


def merge(runs: list[Run], order: Order, memory: TaskMemory) -> Iterator[list[Any]]:
    """Yield the items of ``runs`` in order, a list at a time. Ties keep the order of the runs."""
    heaviest = max((block.weight for run in runs for block in run.blocks), default=1)
    at_once = max(4, memory.share // (2 * heaviest))
    earlier: Store | None = None
    while len(runs) > at_once:
        store, merged = memory.spill("too many runs to merge at once"), list[Run]()
        # The last of these passes merges only as many runs as it must.
        while runs and (excess := len(merged) + len(runs) - at_once) > 0:
            count, blocks = min(at_once, excess + 1), []
            for window in _windows(runs[:count], order, memory):
                blocks += SortedRun.of(window, weigh(window), order).write(store, memory, heaviest)[
                    0
                ]
            merged.append(Run(blocks))
            runs = runs[count:]
        if earlier and not runs:
            earlier.discard()
        runs, earlier = merged + runs, store
    return _windows(runs, order, memory)
