"""Sorting across tasks and beyond memory.

Each sending task sorts as much as fits and writes it as a *run* of small blocks. The ranks that
start the blocks are a sample of all the data, from which ``choose_bounds`` cuts even ranges, so
no separate sampling pass is needed. Each receiving task gets the blocks that overlap its range,
trims the first and the last, and merges the runs a window at a time.

Runs are numbered in input order, and a bound is a rank together with a block of a run. That
makes the sort stable, and lets a rank that is very common be shared between tasks.
"""

from __future__ import annotations

import operator
import pickle
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, islice, pairwise
from typing import Any

from daskmr.errors import JobError, shorten
from daskmr.kernels.blocks import Block, Store, encode, load
from daskmr.kernels.parcels import Parcel, Summary
from daskmr.kernels.space import Space
from daskmr.kernels.weights import weigh
from daskmr.portable import dump_data

#: A task, one of its runs, and one of that run's blocks.
BlockId = tuple[int, int, int]
Bound = tuple[Any, BlockId]

#: With this as its block, a bound puts every item of its rank on the same side.
BEFORE_ALL_RUNS: BlockId = (-1, -1, -1)

# A run that fits in the CPU's cache sorts twice as fast, until there are too many to merge well.
_LEAST_RUN_WEIGHT = 4 * 2**20
_RUNS = 64
_BLOCK_WEIGHT = 96 * 1024
_WINDOW_WEIGHT = 8 * 2**20
_SAMPLES_PER_RUN = 32
_BLOCKS_PER_RUN = 512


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
        order.sort(items)
        return cls(
            len(items),
            weight,
            lambda some: list(map(order.rank, items[some])),
            lambda some: encode(items[some]),
        )

    def write(self, store: Store, space: Space) -> tuple[list[Block], list[Any]]:
        """Return the run's blocks, and the rank that starts each."""
        length, weight = self.length, self.weight
        block_weight = min(max(_BLOCK_WEIGHT, weight // _BLOCKS_PER_RUN), space.share // 16)
        step = max(1, min(length // _SAMPLES_PER_RUN, block_weight * length // weight))
        blocks = []
        for start in range(0, length, step):
            data, count = self.encoded(slice(start, start + step)), min(step, length - start)
            blocks.append(store.block(data, count, weight * count // length))
        return blocks, self.ranks(slice(None, None, step))


def write_runs(
    batches: Iterable[list[Any] | SortedRun], size: int, order: Order, store: Store, space: Space
) -> Iterator[tuple[list[Block], list[Any]]]:
    """Yield sorted runs, each as its blocks and the rank that starts each block.

    ``size`` is about the bytes that all tasks together will sort.
    """
    items: list[Any] = []
    weight, limit, correction = 0, min(space.share, max(_LEAST_RUN_WEIGHT, size // _RUNS)), 1.0
    for batch in batches:
        if not isinstance(batch, SortedRun):
            items += batch
            weight += weigh(batch)
        if items and (weight * correction > limit or isinstance(batch, SortedRun)):
            before = store.nbytes
            run = SortedRun.of(items, weight, order).write(store, space)
            items, weight, correction = [], 0, max(1.0, (store.nbytes - before) / weight)
            yield run
        if isinstance(batch, SortedRun):
            yield batch.write(store, space)
    if items:
        yield SortedRun.of(items, weight, order).write(store, space)


def send_runs(
    batches: Iterable[list[Any]], size: int, order: Order, space: Space, summary: Summary
) -> list[Parcel]:
    """Make a parcel of each sorted run, and put samples of it in ``summary``."""
    parcels, origin = [], space.figures.partition
    for slot, (blocks, starts) in enumerate(write_runs(batches, size, order, space.out, space)):
        parcels.append(Parcel(origin, slot, blocks, marks=dump_data(starts)))
        step = -(-len(blocks) // _SAMPLES_PER_RUN)
        for first in range(0, len(blocks), step):
            nbytes = sum(block.nbytes for block in blocks[first : first + step])
            summary.samples.append((starts[first], (origin, slot, first), nbytes))
    return parcels


def choose_bounds(
    summaries: Iterable[Summary], count: int, reverse: bool, keep_ties_together: bool
) -> tuple[list[Bound], list[int]]:
    """Return ``count - 1`` or fewer bounds between even ranges, and about the bytes of each."""
    samples = [sample for summary in summaries for sample in summary.samples]
    order = Order(0, reverse)
    order.sort(samples)
    total, done = sum(sample[2] for sample in samples), 0
    bounds: list[Bound] = []
    sizes = [0]
    for previous, (rank, block, nbytes) in zip([None, *samples], samples):
        full = previous and done * count >= total * len(sizes)
        if previous and full and (not keep_ties_together or order.precedes(previous[0], rank)):
            bounds.append((rank, BEFORE_ALL_RUNS if keep_ties_together else block))
            sizes.append(0)
        sizes[-1] += nbytes
        done += nbytes
    return bounds, sizes


def slice_run(parcel: Parcel, bounds: Sequence[Bound], reverse: bool) -> dict[int, Parcel]:
    """Return, by range, the blocks of a run that may hold items of that range."""
    order, run = Order(0, reverse), (parcel.origin, parcel.slot)
    starts = [(rank,) for rank in pickle.loads(parcel.marks)]
    # An edge says how to trim the block before its cut. A bound in this very run needs none.
    edges: list[tuple[Any, bool] | None] = [None]
    cuts = [0]
    for rank, block in bounds:
        edge = None if block[:2] == run else (rank, run < block[:2])
        edges.append(edge)
        cuts.append(order.cut(starts, *edge) if edge else block[2])
    edges.append(None)
    cuts.append(len(starts))
    return {
        target: replace(parcel, blocks=blocks, marks=dump_data(edges[target : target + 2]))
        for target in range(len(bounds) + 1)
        if (blocks := parcel.blocks[max(0, cuts[target] - bool(edges[target])) : cuts[target + 1]])
    }


class Run:
    """Reads one sorted run, between two edges. An edge is the arguments of ``Order.cut``."""

    def __init__(self, blocks: Iterable[Block], low: Any = None, high: Any = None) -> None:
        self.blocks = deque(blocks)
        self.items: list[Any] = []
        self._low, self._high = low, high

    def fill(self, weight: int, order: Order) -> None:
        """Load blocks until about ``weight`` bytes, and at least one item, are in hand."""
        while self.blocks:
            block = self.blocks[0]
            if self.items and len(self.items) * block.weight >= weight * block.length:
                return
            items = load(self.blocks.popleft())
            if self._low:
                del items[: order.cut(items, *self._low)]
                self._low = None
            if self._high and not self.blocks:
                del items[order.cut(items, *self._high) :]
            self.items += items


def received_runs(parcels: Iterable[Parcel]) -> list[Run]:
    """Return the runs in routed ``parcels``, in input order."""
    ordered = sorted(parcels, key=lambda parcel: (parcel.origin, parcel.slot))
    return [Run(parcel.blocks, *pickle.loads(parcel.marks)) for parcel in ordered]


def _windows(runs: list[Run], order: Order, space: Space) -> Iterator[list[Any]]:
    while runs:
        each = min(space.share // 2, _WINDOW_WEIGHT) // len(runs)
        # Whatever precedes the earliest last item in hand, among runs that go on, is final.
        limiting, limit = -1, None
        for number, run in enumerate(runs):
            run.fill(each, order)
            if run.blocks and (limiting < 0 or order.precedes(order.rank(run.items[-1]), limit)):
                limiting, limit = number, order.rank(run.items[-1])
        window: list[Any] = []
        for number, run in enumerate(runs):
            if limiting in (-1, number):
                window += run.items
                run.items = []
            elif run.items and not order.precedes(limit, order.rank(run.items[0])):
                end = order.cut(run.items, limit, number < limiting)
                window += run.items[:end]
                del run.items[:end]
        runs = [run for run in runs if run.items or run.blocks]
        if window:
            order.sort(window)
            yield window


def merge(runs: list[Run], order: Order, space: Space) -> Iterator[list[Any]]:
    """Yield the items of ``runs`` in order, a list at a time. Ties keep the order of the runs."""
    heaviest = max((block.weight for run in runs for block in run.blocks), default=1)
    at_once = max(4, space.share // (2 * heaviest))
    earlier: Store | None = None
    while len(runs) > at_once:
        store, merged = space.spill("too many runs to merge at once"), list[Run]()
        # The last of these passes merges only as many runs as it must.
        while runs and (excess := len(merged) + len(runs) - at_once) > 0:
            count, blocks = min(at_once, excess + 1), []
            for window in _windows(runs[:count], order, space):
                step = max(1, len(window) * heaviest // weigh(window))
                blocks += [store.put(window[i : i + step]) for i in range(0, len(window), step)]
            merged.append(Run(blocks))
            runs = runs[count:]
        if earlier and not runs:
            earlier.discard()
        runs, earlier = merged + runs, store
    return _windows(runs, order, space)


def largest(batches: Iterable[list[Any]], n: int, position: int) -> list[Any]:
    """Return the ``n`` items of highest rank, highest first, and the earlier of equals."""
    order = Order(position, reverse=True)
    kept: list[Any] = []
    cutoff: list[Any] = []
    for batch in batches:
        if cutoff:
            # "Not at most" lets a NaN through, and a failed comparison the batch, for `sort`.
            with suppress(TypeError):
                at_most = map(operator.le, map(order.rank, batch), cutoff * len(batch))
                batch = list(compress(batch, map(operator.not_, at_most)))
        kept += batch
        if len(kept) > 2 * n:
            order.sort(kept)
            del kept[n:]
            cutoff = list(map(order.rank, kept[-1:]))
    order.sort(kept)
    return kept[:n]
