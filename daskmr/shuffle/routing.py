"""Deciding, from what the sending tasks report, which receiving task gets which blocks."""

from __future__ import annotations

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from daskmr.plan.operators import partitioning_of
from daskmr.plan.steps import Reduce, Sort, Step
from daskmr.serialize import dump_data
from daskmr.shuffle.ranges import BEFORE_ALL_TASKS, choose_bounds, range_marks, slice_run
from daskmr.shuffle.segments import Output, Segment, Summary


@dataclass
class Route:
    """Sends whole hash buckets to tasks or, if it has ``bounds``, slices of sorted runs."""

    #: About how many bytes each receiving task gets.
    sizes: list[int]
    targets: dict[int, int] = field(default_factory=dict)
    bounds: bytes | None = None
    reverse: bool = False

    def deal(self, outputs: Iterable[Output]) -> dict[int, list[Segment]]:
        """Return the segments of ``outputs`` by the task that gets them."""
        dealt = defaultdict(list)
        segments = (segment for output in outputs for segment in output.segments)
        if self.bounds is None:
            for segment in segments:
                dealt[self.targets[segment.slot]].append(segment)
            return dealt
        bounds = pickle.loads(self.bounds)
        marks = range_marks(bounds)
        for segment in segments:
            for target, blocks in slice_run(segment, bounds, self.reverse).items():
                dealt[target].append(replace(segment, blocks=blocks, marks=marks[target]))
        return dealt


@dataclass(frozen=True)
class Router:
    """All that routing needs to know of a step, without the user's code."""

    count: int
    by_range: bool
    reverse: bool
    groups: bool
    partitioned_by_user: bool

    @classmethod
    def of(cls, step: Step, count: int) -> Router:
        return cls(
            count,
            by_range=partitioning_of(step) == "range",
            reverse=isinstance(step, Sort) and step.reverse,
            groups=isinstance(step, Reduce),
            partitioned_by_user=isinstance(step, Reduce) and step.partitioner is not None,
        )

    def route(self, summaries: Sequence[Summary]) -> Route:
        """Share the data evenly among ``count`` tasks, or fewer if it has too few keys."""
        sizes: Counter[int] = Counter()
        for summary in summaries:
            sizes.update(summary.sizes)
        if not self.by_range:
            return self._by_bucket(sizes)
        if self.partitioned_by_user:
            bounds = [((task,), BEFORE_ALL_TASKS) for task in range(1, self.count)]
            shares = [0] * self.count
            for summary in summaries:
                for rank, _, nbytes in summary.samples:
                    shares[rank[0]] += nbytes
        else:
            bounds, shares = choose_bounds(summaries, self.count, self.reverse, self.groups)
        return Route(shares, bounds=dump_data(bounds), reverse=self.reverse)

    def _by_bucket(self, sizes: Counter[int]) -> Route:
        """Give each task a stretch of consecutive buckets, which keeps the order of the hashes."""
        route, left = Route([0]), sizes.total()
        for bucket in sorted(sizes):
            fair = (left + route.sizes[-1]) / (self.count - len(route.sizes) + 1)
            if route.sizes[-1] and route.sizes[-1] + sizes[bucket] / 2 > fair:
                route.sizes.append(0)
            route.targets[bucket] = len(route.sizes) - 1
            route.sizes[-1] += sizes[bucket]
            left -= sizes[bucket]
        return route
