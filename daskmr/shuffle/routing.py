"""Deciding, from what the sending tasks report, which receiving task gets which blocks.

In a hash shuffle, each task gets a stretch of consecutive buckets. In a join, several tasks may
share a bucket that has a hot key, as ``sharing`` describes. A sort is shared by ranges:

Each sending task writes sorted runs of small blocks, and in a large sort merges them into one. The
ranks that start the blocks are a sample of all the data, from which ``_choose_bounds`` cuts even
ranges, so no sampling pass is needed. Each receiving task gets the blocks that overlap its range,
trims the first and the last, and merges.

A bound is a rank together with the number of a sending task. Items of exactly that rank fall
before the bound if they come from an earlier task. That keeps the sort stable, and lets a very
common rank be shared between tasks. It also holds if a task that runs again cuts its runs anew.

Ranks may be as large as the records. So those that start the blocks are stored with the run, and
the driver gets only as many of them as its budget allows, and a bounded number in all.
"""

from __future__ import annotations

import pickle
import sys
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from heapq import heappop, heappush
from itertools import pairwise
from random import Random
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.parts import NUMBER_BITS
from daskmr.memory.batches import SHORT
from daskmr.memory.blocks import Block, decode, load
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint
from daskmr.plan.operators import partitioning_of
from daskmr.plan.steps import Join, Reduce, Sort, SortByKey, Step
from daskmr.serialize import dump_data
from daskmr.shuffle.buckets import with_tiny_joined
from daskmr.shuffle.segments import Output, Segment, Summary
from daskmr.shuffle.sorting import (
    SAMPLES_PER_RUN,
    Merger,
    Order,
    Run,
    has_too_many_runs,
    write_merged,
    write_runs,
)

#: A rank, and the number of a sending task.
Bound = tuple[Any, int]
#: A rank and the task that it is from, and the bytes that it stands for.
Sample = tuple[Any, int, int]

#: With this as its task, a bound puts every item of its rank on the same side.
_BEFORE_ALL_TASKS = -1
#: The ``marks`` of a run that is to be read whole.
NO_BOUNDS = pickle.dumps((None, None))
_LEAST_SAMPLES = 4
#: The tasks of a stage send about this many samples at most, or so many each if they are very many.
_STAGE_SAMPLES, _TASK_SAMPLES = 200_000, 32
#: A bucket is hot if it has this many bytes, and this many times those of the median bucket.
_HOT_BYTES, _HOT_RATIO = 2**18, 8
#: Each task that shares a bucket reads all of it, so more than this many would gain little.
_MOST_SHARERS = 16


@lazy_dataclass
class Route:
    """Sends whole hash buckets to tasks or, if it has ``bounds``, slices of sorted runs."""

    #: About how many bytes each receiving task gets.
    sizes: list[int]
    #: Where each task but the first starts: a bucket, and how many of its bytes come earlier.
    starts: list[tuple[int, int]] = field(default_factory=list)
    #: The bytes and the pairs of each bucket that several tasks share.
    shared: dict[int, tuple[int, int]] = field(default_factory=dict)
    bounds: bytes | None = None
    reverse: bool = False

    def deal(self, outputs: Iterable[Output]) -> dict[int, list[Segment]]:
        """Return the segments of ``outputs`` by the task that gets them.

        The outputs must be of consecutive tasks, in input order.
        """
        dealt = defaultdict(list)
        segments = (segment for output in outputs for segment in output.segments)
        if self.bounds is None:
            for segment in _one_for_each_bucket(segments):
                if segment.slot not in self.shared:
                    dealt[bisect_right(self.starts, (segment.slot, 0))].append(segment)
                    continue
                for target, share in self._sharers(segment.slot):
                    dealt[target].append(replace(segment, share=share))
            return dealt
        bounds = pickle.loads(self.bounds)
        # The two bounds of each range are pickled once, for all its segments.
        marks = list(map(dump_data, pairwise([None, *bounds, None])))
        for segment in segments:
            for target, blocks in _slice_run(segment, bounds, self.reverse).items():
                dealt[target].append(replace(segment, blocks=blocks, marks=marks[target]))
        return dealt

    def _sharers(self, bucket: int) -> Iterator[tuple[int, tuple[int, int]]]:
        """Yield each task that has some of ``bucket``, with its share."""
        first, (size, length) = bisect_right(self.starts, (bucket, 0)), self.shared[bucket]
        inside = self.starts[first : bisect_left(self.starts, (bucket + 1, 0))]
        edges = [0, *(length * offset // size for _, offset in inside), sys.maxsize]
        return enumerate(pairwise(edges), first)


def _one_for_each_bucket(segments: Iterable[Segment]) -> Iterator[Segment]:
    """Join the segments that consecutive tasks have for a bucket. Sorted runs stay as they are."""
    buckets: dict[tuple[int, int], Segment] = {}
    for segment in segments:
        if segment.marks:
            yield segment
        elif first := buckets.get((segment.slot, segment.side)):
            first.blocks += segment.blocks
            first.has_columns |= segment.has_columns
        else:
            buckets[segment.slot, segment.side] = replace(segment, blocks=list(segment.blocks))
    for segment in buckets.values():
        segment.blocks = with_tiny_joined(segment.blocks)
        yield segment


@lazy_dataclass(frozen=True)
class Router:
    """All that routing needs to know of a step, without the user's code."""

    count: int
    by_range: bool
    reverse: bool
    groups: bool
    partitioned_by_user: bool
    may_share_buckets: bool

    @classmethod
    def of(cls, step: Step, count: int) -> Router:
        return cls(
            count,
            by_range=partitioning_of(step) == "range",
            reverse=isinstance(step, Sort) and step.reverse,
            groups=isinstance(step, Reduce),
            partitioned_by_user=(isinstance(step, SortByKey) and step.names_task)
            or (isinstance(step, Reduce) and step.partitioner is not None),
            may_share_buckets=isinstance(step, Join),
        )

    def route(self, summaries: Sequence[Summary]) -> Route:
        """Share the data evenly among ``count`` tasks, or fewer if it has too few keys."""
        if not self.by_range:
            sizes, lengths = Counter[int](), Counter[int]()
            for summary in summaries:
                sizes.update(summary.sizes)
                lengths.update(summary.lengths)
            return self._by_bucket(sizes, lengths)
        if self.partitioned_by_user:
            bounds = [((task,), _BEFORE_ALL_TASKS) for task in range(1, self.count)]
            shares = [0] * self.count
            for summary in summaries:
                for rank, _, nbytes in summary.samples:
                    shares[rank[0]] += nbytes
        else:
            bounds, shares = _choose_bounds(summaries, self.count, self.reverse, self.groups)
        return Route(shares, bounds=dump_data(bounds), reverse=self.reverse)

    def _by_bucket(self, sizes: Counter[int], lengths: Counter[int]) -> Route:
        """Give each task a stretch of consecutive buckets, which keeps the order of the hashes."""
        route, left = Route([0]), sizes.total()
        # Where keys are so few that most buckets are empty, each of them may be hot.
        median = sorted(sizes.values())[len(sizes) // 2] if len(sizes) > 16 else 0
        for bucket, size in sorted(sizes.items()):
            is_hot = self.may_share_buckets and size > max(_HOT_BYTES, _HOT_RATIO * median)
            # A hot bucket is dealt out in many pieces, and any other as one.
            pieces = _MOST_SHARERS if is_hot else 1
            for start, stop in pairwise(size * n // pieces for n in range(pieces + 1)):
                fair = (left + route.sizes[-1]) / (self.count - len(route.sizes) + 1)
                if route.sizes[-1] and route.sizes[-1] + (stop - start) / 2 > fair:
                    route.sizes.append(0)
                    route.starts.append((bucket, start))
                    route.shared |= {bucket: (size, lengths[bucket])} if start else {}
                route.sizes[-1] += stop - start
                left -= stop - start
        return route


def send_runs(
    batches: Iterable[list[Any]],
    order: Order,
    memory: TaskMemory,
    summary: Summary,
    kind_for: Callable[[list[Block]], type[Merger]],
) -> list[Segment]:
    """Make a segment of each sorted run, and put samples of it in ``summary``.

    A segment's last block has the ranks that start the others, until the segment is routed.
    """
    segments, origin = [], memory.metrics.origin
    tasks = current().partitions
    samples = _Samples(origin, memory.share // tasks, max(_TASK_SAMPLES, _STAGE_SAMPLES // tasks))
    if has_too_many_runs(memory):
        runs, wanted = write_merged(batches, order, memory, kind_for), 8 * SAMPLES_PER_RUN
    else:
        runs = write_runs(batches, memory.stage_bytes, order, memory.out, memory)
        wanted = SAMPLES_PER_RUN
    for slot, (blocks, starts) in enumerate(run for run in runs if run[0]):
        segments.append(Segment(origin, slot, [*blocks, memory.out.put(starts)], marks=NO_BOUNDS))
        step = -(-len(blocks) // wanted)
        for first in range(0, len(blocks), step):
            # Runs are much alike, so samples from the same places in each would lie in clumps.
            some = slice(first, first + step)
            samples.add(samples.random.choice(starts[some]), sum(b.nbytes for b in blocks[some]))
    summary.samples = samples.taken()
    return segments


class _Samples:
    """A task's samples: all, or a random choice if they pass ``limit`` bytes or ``most``."""

    def __init__(self, origin: int, limit: int, most: int) -> None:
        self._origin, self._limit, self._most = origin, limit, most
        self.random = Random(origin >> NUMBER_BITS)
        #: A heap of each sample's priority, its number, its rank's weight, and the sample.
        self._heap: list[tuple[float, int, int, Sample]] = []
        self._count = self._weight = self._nbytes = 0

    def add(self, rank: Any, nbytes: int) -> None:
        if type(rank) in (str, bytes) and len(rank) > self._limit // _LEAST_SAMPLES:
            # Any text may be a bound, and the start of this one sorts close to the whole.
            rank = rank[: max(SHORT, self._limit // 64)]
        # The chance that a sample stays is in proportion to the bytes that it stands for.
        priority, weight = -self.random.expovariate(nbytes), footprint(rank)
        heappush(self._heap, (priority, self._count, weight, (rank, self._origin, nbytes)))
        self._count += 1
        self._weight += weight
        self._nbytes += nbytes
        while len(self._heap) > (_LEAST_SAMPLES if self._weight > self._limit else self._most):
            self._weight -= heappop(self._heap)[2]

    def taken(self) -> list[Sample]:
        samples = [entry[3] for entry in self._heap]
        if len(samples) == self._count:
            return samples
        return [(rank, origin, self._nbytes // len(samples)) for rank, origin, _ in samples]


def _choose_bounds(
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
            starts.append((rank, _BEFORE_ALL_TASKS if is_new_rank else origin))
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


def _slice_run(segment: Segment, bounds: Sequence[Bound], reverse: bool) -> dict[int, list[Block]]:
    """Return, by range, the blocks of a run that may hold items of that range."""
    *blocks, last = segment.blocks
    order, starts = Order(0, reverse), list(zip(load(last)))
    cuts = [order.cut(starts, rank, segment.origin < origin) for rank, origin in bounds]
    # A range may begin within the last block that starts before it.
    slices = (blocks[max(0, low - 1) : high] for low, high in pairwise([0, *cuts, len(blocks)]))
    return {target: some for target, some in enumerate(slices) if some}


def received_runs(segments: Iterable[Segment]) -> list[Run]:
    """Return the runs in routed ``segments``, in input order."""
    ordered = sorted(segments, key=lambda segment: (segment.origin, segment.slot))
    low, high = decode(ordered[0].marks) if ordered else (None, None)
    return [Run(run.blocks, _edge(low, run.origin), _edge(high, run.origin)) for run in ordered]
