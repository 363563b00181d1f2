"""Both ends of a shuffle that sorts, for tasks that have columns.

As on rows, a step with a rank of its own sorts ``(rank, pair)`` items.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Lists, Tuples, for_stream, sliced
from daskmr.columnar.hashing import repeats
from daskmr.columnar.ordering import Window, candidates, sorted_run
from daskmr.columnar.producing import Columns, as_rows
from daskmr.columnar.storing import between, pieces
from daskmr.memory.batches import with_weight
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.steps import Rank, Reduce, Sort, Top
from daskmr.runtime.hash_columns import joined, note_sizes
from daskmr.runtime.streams import Stream
from daskmr.runtime.writing import has_own_rank, order_of, ranked_rows

#: Merging slows down sharply with more runs than the CPU can prefetch from.
_RUNS = 12
_LEAST_RUN_WEIGHT = 64 * 2**20
#: Each block of a shorter run would have so few pairs that rows are quicker.
_LEAST_RUN_PAIRS = 1000
_BATCH_WEIGHT = 8 * 2**20
_MOST_FAILURES = 3


class _Ranker:
    """Gives the ranks of whole columns, if the step's function has such a form or is compiled."""

    def __init__(self, operator: ops.WriteShuffle, memory: TaskMemory) -> None:
        step = operator.step
        assert isinstance(step, Reduce | Sort | Top)
        function = step.order if isinstance(step, Reduce) else step.by
        is_partitioned = isinstance(step, Reduce) and step.partitioner
        self._rank = function if isinstance(function, Rank) and not is_partitioned else None
        self._compiled = operator.ranks
        self._evaluator: Any = None
        self._metrics, self._budget = memory.metrics, memory.budget
        self._failures = 0

    def of(self, pairs: Columns) -> Column | None:
        """Return the rank of each pair, or None if Python must be called for each."""
        if self._failures < _MOST_FAILURES and (self._rank or self._compiled):
            # Whatever goes wrong, the real function can still give the answer, or the error.
            with suppress(Exception):
                ranks = self._rank.of_column(pairs.keys) if self._rank else self._evaluated(pairs)
                self._failures = 0
                self._metrics.tallies["batches ranked in columns"] += 1
                return ranks
            self._failures += 1
        return None

    def _evaluated(self, pairs: Columns) -> Column:
        from daskmr.columnar.compiler.evaluate import Evaluator

        self._evaluator = self._evaluator or Evaluator(self._compiled.program(), self._budget)
        return compiled_ranks(self._evaluator, pairs)


def compiled_ranks(evaluator: Any, pairs: Columns) -> Column:
    """Return the rank that compiled code gives to every pair, or raise ``Unsupported``."""
    outcome = evaluator.run(lambda: pairs.keys, pairs.values)
    is_done = not len(outcome.refused) and not outcome.counters
    require(is_done, outcome.reason or "a call that Python must make")
    return for_stream(outcome.pairs.values)


def _items(operator: ops.WriteShuffle, stream: Stream, memory: TaskMemory) -> Iterator[Any]:
    """Yield the items to be sorted, as columns or as lists."""
    ranker = _Ranker(operator, memory) if has_own_rank(operator.step) else None
    for batch in stream.kept(memory.budget):
        if not len(batch.keys if isinstance(batch, Columns) else batch):
            continue
        if ranker is None:
            yield batch
        elif isinstance(batch, Columns) and (ranks := ranker.of(batch)) is not None:
            yield Columns(ranks, Tuples(tuple(batch)))
        else:
            yield from ranked_rows(operator.step, as_rows(batch))


def for_sorting(operator: ops.WriteShuffle, stream: Stream, memory: TaskMemory) -> Iterator[Any]:
    """Yield lists of items and sorted runs. For ``top``, only lists of those that it could keep."""
    step, items = operator.step, _items(operator, stream, memory)
    order = order_of(step)
    if not isinstance(step, Top):
        limit = min(memory.share, max(_LEAST_RUN_WEIGHT, 3 * memory.stage_bytes // _RUNS))
        items = joined(Stream(items), limit, in_words=True)
    for batch in items:
        with suppress(Unsupported):
            if isinstance(batch, Columns) and isinstance(step, Top):
                rows = candidates(batch[order.position], step.n)
                # The shuffle counts the pairs that it sees, and these were mapped as well.
                memory.metrics.records_out += len(batch.keys) - len(rows)
                batch = Columns(batch.keys.take(rows), batch.values.take(rows))
            elif isinstance(batch, Columns) and len(batch.keys) >= _LEAST_RUN_PAIRS:
                batch = sorted_run(batch, order)
        yield from as_rows(batch)


def _pairs(window: Window, is_ranked: bool) -> Columns:
    """Return the pairs of a window without their ranks."""
    if not is_ranked:
        return window.pairs
    # Every item has a tuple of two, and those are stacked field by field.
    assert isinstance(window.pairs.values, Tuples)
    return Columns(*window.pairs.values.fields)


def batches_of(window: Window, is_ranked: bool) -> Iterator[Columns]:
    """Cut a window into batches of pairs that stay near the CPU's cache."""
    return (piece for piece, _ in pieces(_pairs(window, is_ranked), _BATCH_WEIGHT))


def _rows(window: Window, start: int, stop: int) -> list[Any]:
    items = Tuples(tuple(between(window.pairs, start, stop))).tolist()
    return with_weight(items, 1 + window.weight * len(items) // len(window))


def with_inner_groups(windows: Iterable[Any], is_ranked: bool, memory: TaskMemory) -> Iterator[Any]:
    """Yield windows as lists of items, with ``Columns`` of whole groups between them.

    A window's first and last rank stay items, since other windows may have more of those.
    """
    for window in windows:
        if isinstance(window, list):
            yield window
            continue
        keys, values = _pairs(window, is_ranked)
        starts, is_tied = np.flatnonzero(window.is_first)[1:], ~window.is_first[1:]
        if len(starts) < 2 or (repeats(keys, is_tied.copy()) != is_tied).any():
            yield _rows(window, 0, len(window))
            continue
        first, last, lengths = int(starts[0]), int(starts[-1]), np.diff(starts)
        groups = Columns(
            keys.take(starts[:-1]), Lists.of_lengths(sliced(values, first, last), lengths)
        )
        yield _rows(window, 0, first)
        note_sizes(groups.keys, lengths, memory)
        yield groups
        yield _rows(window, last, len(window))
