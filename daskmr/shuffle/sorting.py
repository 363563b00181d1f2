"""External merge sort, and finding the items of highest rank.

An item's *rank* is the part of it that it is sorted by. As many items as fit in memory are sorted
and written as a *run* of small blocks. Runs are merged a *window* at a time: a few blocks of each
are loaded, and the items that nothing still on disk can precede are sorted together by Python's
own sort, which is quick on sorted stretches, or as columns. Too many runs are merged in several
passes.
"""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import compress, islice, pairwise
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.errors import JobError, shorten
from daskmr.memory.batches import Weighed, is_flat, part_of, weigh, with_weight
from daskmr.memory.blocks import Block, Store, encode, load
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint

# A run that fits in the CPU's cache sorts twice as fast, until there are too many to merge well.
_LEAST_RUN_WEIGHT = 4 * 2**20
_RUNS = 64
_BLOCK_WEIGHT = 96 * 1024
#: Each block of columns costs some NumPy calls. But a block goes to every range that it overlaps.
_COLUMN_BLOCK_WEIGHT = 2 * 2**20
_BLOCKS_PER_RANGE = 8
#: About how much more pairs weigh in memory than in a file of text.
WEIGHT_PER_BYTE = 2
_BLOCKS_PER_RUN = 512
#: A run has at least this many blocks, if it has the items, so that it can be sampled.
SAMPLES_PER_RUN = 32


@lazy_dataclass(frozen=True)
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


@lazy_dataclass(frozen=True)
class SortedRun:
    """Items in order, in whatever form. Columns come as this, in place of a batch."""

    length: int
    #: The estimated bytes of the items as a list.
    weight: int
    #: Each returns a slice: of the ranks, or of the items as the bytes of a block.
    ranks: Callable[[slice], list[Any]]
    encoded: Callable[[slice], bytes]
    in_columns: bool = False

    def __len__(self) -> int:
        return self.length

    @classmethod
    def of(cls, items: list[Any], weight: int, order: Order, flat: bool = False) -> SortedRun:
        """Wrap ``items`` that are sorted. ``flat`` is for ``encode``."""
        return cls(
            len(items),
            weight,
            lambda some: list(map(order.rank, items[some])),
            lambda some: encode(items[some], flat),
        )

    def write(
        self, store: Store, memory: TaskMemory, heaviest: int = 0
    ) -> tuple[list[Block], list[Any]]:
        """Return the run's blocks, and the rank that starts each.

        ``heaviest`` is the weight of a block. Without it, blocks are small enough to be a sample.
        """
        length, weight = self.length, self.weight or 1
        usual = max(_BLOCK_WEIGHT, weight // _BLOCKS_PER_RUN)
        if self.in_columns:
            of_a_range = weight // (_BLOCKS_PER_RANGE * current().partitions)
            usual = max(usual, min(_COLUMN_BLOCK_WEIGHT, of_a_range))
        usual = min(usual, memory.share // 16)
        block_weight, longest = heaviest or usual, length // (1 if heaviest else SAMPLES_PER_RUN)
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
                block = store.block(data, count, weight * count // length)
                blocks.append(block._replace(in_columns=self.in_columns))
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
    heaviest: int = 0,
) -> Iterator[tuple[list[Block], list[Any]]]:
    """Yield sorted runs, each as its blocks and the rank that starts each block.

    ``size`` is about the bytes that all tasks together will sort. ``heaviest`` is for ``write``.
    """
    items: list[Any] = []
    limit = min(memory.share, max(_LEAST_RUN_WEIGHT, size // _RUNS))
    # If a run turns out larger on disk than its weight said, the next is cut shorter to match.
    weight, correction, flat = 0, 1.0, True
    for batch in batches:
        if not isinstance(batch, SortedRun):
            items += batch
            weight += weigh(batch)
            flat &= is_flat(batch)
        if items and (weight * correction > limit or isinstance(batch, SortedRun)):
            before = store.nbytes
            order.sort(items)
            run = SortedRun.of(items, weight, order, flat).write(store, memory, heaviest)
            items, weight, correction = [], 0, max(1.0, (store.nbytes - before) / weight)
            yield run
        if isinstance(batch, SortedRun):
            yield batch.write(store, memory, heaviest)
    if items:
        order.sort(items)
        yield SortedRun.of(items, weight, order, flat).write(store, memory, heaviest)


class Merger:
    """The steps of a merge that depend on the form of its items. This class keeps them as rows."""

    window_weight = 8 * 2**20

    def __init__(self, order: Order) -> None:
        self.order = order

    def load(self, block: Block) -> Any:
        """Return a block's items as a sequence that can be sliced."""
        return load(block)

    def window(self, batches: Sequence[Any], weight: int) -> Any:
        """Sort such sequences together."""
        window: Weighed[Any] = reduce(operator.iadd, batches, with_weight((), weight))
        self.order.sort(window)
        return window

    def run(self, window: Any) -> SortedRun:
        """Return a window in the form in which it is written."""
        return SortedRun.of(window, weigh(window), self.order)


class Run:
    """Reads one sorted run, between two edges. An edge is the arguments of ``Order.cut``."""

    def __init__(self, blocks: Iterable[Block], low: Any = None, high: Any = None) -> None:
        self.blocks = deque(blocks)
        #: The items that are in hand: what is left of each loaded block, with its weight.
        self.batches: deque[tuple[Any, int]] = deque()
        self._low, self._high = low, high

    def fill(self, weight: int, merger: Merger) -> None:
        """Load blocks until about ``weight`` bytes, and at least one item, are in hand."""
        weight -= sum(own for _, own in self.batches)
        while self.blocks and (not self.batches or weight > 0):
            items = merger.load(block := self.blocks.popleft())
            if self._low:
                items, self._low = items[merger.order.cut(items, *self._low) :], None
            if self._high and not self.blocks:
                items = items[: merger.order.cut(items, *self._high)]
            if len(items):
                self.batches.append((items, block.weight * len(items) // block.length))
                weight -= self.batches[-1][1]

    def take(self, edge: Any, order: Order) -> Iterator[tuple[Any, int]]:
        """Remove and yield the batches in hand that come before ``edge``, or all if it is None."""
        while self.batches:
            items, weight = self.batches[0]
            if edge is None or order.cut(items[-1:], *edge):
                yield self.batches.popleft()
                continue
            if order.cut(items[:1], *edge):
                count = order.cut(items, *edge)
                own = weight * count // len(items)
                self.batches[0] = items[count:], weight - own
                yield items[:count], own
            return


def _windows(runs: list[Run], merger: Merger, heaviest: int, room: int) -> Iterator[Any]:
    order = merger.order
    while runs:
        # With less than a block of each run in hand, a window would have only about one block.
        each = min(room, max(merger.window_weight, heaviest * len(runs))) // len(runs)
        # Of the runs that have more blocks, find the one whose loaded items end first. Nothing that
        # is still on disk can come before its last item, so everything up to there can be sorted.
        limiting, limit = -1, None
        for number, run in enumerate(runs):
            run.fill(each, merger)
            if run.blocks:
                last = order.rank(run.batches[-1][0][-1])
                if limiting < 0 or order.precedes(last, limit):
                    limiting, limit = number, last
        taken: list[tuple[Any, int]] = []
        for number, run in enumerate(runs):
            taken += run.take(
                None if limiting in (-1, number) else (limit, number < limiting), order
            )
        runs = [run for run in runs if run.batches or run.blocks]
        if taken:
            window = merger.window([items for items, _ in taken], sum(own for _, own in taken))
            del taken
            yield window


def merge(
    runs: list[Run], order: Order, memory: TaskMemory, kind: type[Merger] = Merger, room: int = 0
) -> Iterator[Any]:
    """Yield the items of ``runs`` in order, a window at a time. Ties keep the order of the runs.

    ``room`` is the weight that it may have in hand, by default half of an operator's share.
    """
    merger, room = kind(order), room or memory.share // 2
    heaviest = max((block.weight for run in runs for block in run.blocks), default=1)
    at_once = max(4, room // heaviest)
    # A block may come out several times heavier than was asked for, so the heaviest is no model.
    wanted = min(heaviest, memory.share // 16)
    earlier: Store | None = None
    while len(runs) > at_once:
        store, merged = memory.spill("too many runs to merge at once"), list[Run]()
        # The last of these passes merges only as many runs as it must.
        while runs and (excess := len(merged) + len(runs) - at_once) > 0:
            count, blocks = min(at_once, excess + 1), []
            for window in _windows(runs[:count], merger, heaviest, room):
                blocks += merger.run(window).write(store, memory, wanted)[0]
            merged.append(Run(blocks))
            runs = runs[count:]
        store.close()  # A task may sort the values of any number of keys.
        if earlier and not runs:
            earlier.discard()
        runs, earlier = merged + runs, store
    return _windows(runs, merger, heaviest, room)


def has_too_many_runs(memory: TaskMemory) -> bool:
    """Tell whether each sending task should merge its runs, as no receiver could merge all."""
    weight = WEIGHT_PER_BYTE * memory.stage_bytes
    return weight > memory.share * max(_RUNS, 2 * current().partitions)


def write_merged(
    batches: Iterable[list[Any] | SortedRun],
    order: Order,
    memory: TaskMemory,
    kind_for: Callable[[list[Block]], type[Merger]],
) -> Iterator[tuple[list[Block], list[Any]]]:
    """Do what ``write_runs`` does, but merge the runs into one, in the task's output.

    That run comes as several if the ranks that start its blocks are too large to hold.
    """
    tasks, store = current().partitions, memory.spill("runs that their own task merges")
    own_runs = WEIGHT_PER_BYTE * memory.stage_bytes // (tasks * memory.share)
    # The merge holds a block of each, and sorting in columns may make three times as many runs.
    heaviest = _block_weight(memory.share // (3 * own_runs), memory)
    written = write_runs(batches, memory.stage_bytes, order, store, memory, heaviest)
    runs = [Run(blocks) for blocks, _ in written]
    every = [block for run in runs for block in run.blocks]
    heaviest = merged_block_weight(sum(block.weight for block in every), memory)
    merger, blocks, starts, held = kind_for(every)(order), list[Block](), list[Any](), 0
    # The task's other operators have finished, which leaves more room.
    for window in merge(runs, order, memory, type(merger), room=memory.share):
        more, ranks = merger.run(window).write(memory.out, memory, heaviest)
        blocks += more
        starts += ranks
        if (held := held + sum(map(footprint, ranks))) > max(memory.share // 2, _BLOCK_WEIGHT):
            yield blocks, starts
            blocks, starts, held = [], [], 0
    store.discard()
    yield blocks, starts


def merged_block_weight(weight: int, memory: TaskMemory) -> int:
    """Return the weight of each block in a task's one run, given that of the run."""
    # A block goes to each range that it overlaps, and a receiver has one of each task in hand.
    tasks = current().partitions
    in_a_range, in_hand = weight // (2 * tasks), memory.share // (3 * tasks)
    return _block_weight(
        min(in_a_range, in_hand) if in_hand > _BLOCK_WEIGHT else in_a_range, memory
    )


def _block_weight(wanted: int, memory: TaskMemory) -> int:
    return min(max(wanted, _BLOCK_WEIGHT), _COLUMN_BLOCK_WEIGHT, memory.share // 16)


def best_runs(
    batches: Iterable[list[Any]], n: int, order: Order, memory: TaskMemory
) -> Iterator[SortedRun]:
    """Yield runs, usually one, among which are the first ``n`` items in descending ``order``."""
    kept: list[Any] = []
    # Once `n` items are kept, this holds the rank that a new item must beat.
    cutoff: list[Any] = []
    # This is an upper bound on the weight of what is kept.
    weight = 0

    def trim() -> None:
        order.sort(kept)
        del kept[n:]
        if len(kept) == n:
            cutoff[:] = map(order.rank, kept[-1:])

    for batch in batches:
        candidates = batch
        if cutoff:
            # NaNs and ranks that cannot be compared pass this filter, so that `sort` refuses them.
            with suppress(TypeError):
                at_most = map(operator.le, map(order.rank, batch), cutoff * len(batch))
                candidates = list(compress(batch, map(operator.not_, at_most)))
        kept += candidates
        weight += weigh(batch) if candidates else 0
        if len(kept) > 2 * n or weight > memory.share:
            trim()
        if weight > memory.share and (weight := sum(map(footprint, kept))) > memory.share // 2:
            yield SortedRun.of(kept, weight, order)
            kept, weight = [], 0
    trim()
    if kept:
        yield SortedRun.of(kept, min(weight, sum(map(footprint, kept))), order)


def first(runs: list[Run], n: int, order: Order, memory: TaskMemory) -> Iterator[list[Any]]:
    """Yield the first ``n`` items of ``runs``, a list at a time, and the earlier of equals."""
    for window in merge(runs, order, memory):
        if n <= len(window):
            yield part_of(window, 0, n)
            return
        n -= len(window)
        yield window
