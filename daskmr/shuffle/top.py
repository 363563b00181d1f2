"""Finding the items of highest rank: in memory if they fit, or else by sorting the candidates."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any

from daskmr.memory.batches import part_of, weigh
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint
from daskmr.shuffle.sorting import Order, Run, SortedRun, merge


def best_runs(
    batches: Iterable[list[Any]], n: int, order: Order, memory: TaskMemory
) -> Iterator[SortedRun]:
    """Yield runs, usually one, among which are the first ``n`` items in descending ``order``."""
    kept: list[Any] = []
    cutoff: list[Any] = []
    # It is never less than the weight of what is kept.
    weight = 0

    def trim() -> None:
        order.sort(kept)
        del kept[n:]
        if len(kept) == n:
            cutoff[:] = map(order.rank, kept[-1:])

    for batch in batches:
        candidates = batch
        if cutoff:
            # "Not at most" lets a NaN through, and a failed comparison the batch, for `sort`.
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
