"""Both ends of a shuffle that sorts, for tasks that have columns.

As on rows, a step with a rank of its own sorts ``(rank, pair)`` items.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import Column, Lists, Tuples, for_stream, sliced, stacked
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns, as_rows
from daskmr.columnar.comparing.hashing import repeats
from daskmr.columnar.comparing.ranking import sort_order
from daskmr.columnar.shuffling.ordering import Window, candidates, sorted_by, sorted_run
from daskmr.columnar.shuffling.storing import between, small_batches
from daskmr.memory.batches import with_weight
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.steps import Rank, Reduce, Sort, Top
from daskmr.runtime.columns.hash_columns import joined, note_sizes
from daskmr.runtime.streams import Stream, length_of
from daskmr.runtime.writing import has_own_rank, order_of, ranked_rows

#: Merging slows down sharply with more runs than the CPU can prefetch from.
_RUNS = 12
_LEAST_RUN_WEIGHT = 64 * 2**20
#: Each block of a shorter run would have so few pairs that rows are quicker.
_LEAST_RUN_PAIRS = 1000
_BATCH_WEIGHT = 8 * 2**20
_MOST_GROUP_WEIGHT = 256 * 2**20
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

        self._evaluator = self._evaluator or Evaluator(self._compiled.routine(), self._budget)
        return compiled_ranks(self._evaluator, pairs)


def compiled_ranks(evaluator: Any, pairs: Columns) -> Column:
    """Return the rank that compiled code gives to every pair, or raise ``Unsupported``."""
    outcome = evaluator.run(lambda: pairs.keys, pairs.values)
    is_done = not len(outcome.refused) and not outcome.counters
    require(is_done, outcome.reason or "a call that Python must make")
    return for_stream(outcome.pairs.values)


def value_sorter(ranks: Any, memory: TaskMemory) -> Callable[[Column], Lists]:
    """Return a function that sorts each group's values, by any compiled ``ranks``.

    It does all of a batch, or raises ``Unsupported``.
    """
    if not ranks:
        return sorted_by
    from daskmr.columnar.compiler.evaluate import Evaluator
    from daskmr.runtime.compiled.path_choice import PathChoice

    evaluator, choice = cache(lambda: Evaluator(ranks.routine(), memory.budget)), PathChoice()

    def order(items: Column, lengths: Array) -> Array:
        with choice.trying():
            return sort_order(compiled_ranks(evaluator(), Columns(items, items)), within=lengths)

    return partial(sorted_by, order=order)


def _items(operator: ops.WriteShuffle, stream: Stream, memory: TaskMemory) -> Iterator[Any]:
    """Yield the items to be sorted, as columns or as lists."""
    ranker = _Ranker(operator, memory) if has_own_rank(operator.step) else None
    for batch in filter(length_of, stream.kept(memory.budget)):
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
    return (small for small, _ in small_batches(_pairs(window, is_ranked), _BATCH_WEIGHT))


def _part(window: Window, start: int, stop: int) -> Window:
    weight = 1 + window.weight * (stop - start) // len(window)
    return Window(between(window.pairs, start, stop), window.is_first[start:stop], weight)


def _rows(window: Window) -> list[Any]:
    return with_weight(Tuples(tuple(window.pairs)).tolist(), window.weight)


def _groups(parts: list[Window], is_ranked: bool, memory: TaskMemory) -> Iterator[Any]:
    """Yield consecutive parts that have all the pairs of their ranks, as groups or as items."""
    try:
        pairs = [_pairs(part, is_ranked) for part in parts]
        keys, values = map(stacked, zip(*pairs)) if parts[1:] else pairs[0]
        is_first = np.concatenate([part.is_first for part in parts])
        is_tied = ~is_first[1:]
        require((repeats(keys, is_tied.copy()) == is_tied).all(), "keys that share a rank")
    except Unsupported:
        yield from map(_rows, parts)
        return
    starts = np.flatnonzero(is_first)
    keys, lengths = keys.take(starts), np.diff(starts, append=len(is_first))
    note_sizes(keys, lengths, memory)
    yield Columns(keys, Lists.of_lengths(values, lengths))


class _LastRank:
    """Holds the pairs of the latest rank, since the next window may have more of them."""

    def __init__(self, is_ranked: bool, memory: TaskMemory) -> None:
        self._is_ranked, self._memory = is_ranked, memory
        self._parts: list[Window] = []
        #: Whether some of the rank's pairs may have gone on as items, so that the rest must too.
        self._is_in_rows = False

    def add(self, part: Window) -> Iterator[Any]:
        """Take some pairs of one rank, and yield whatever need no longer be held."""
        if self._parts and _first_rank(self._parts[0]) != _first_rank(part):
            yield from self.finish()
        elif self._parts:
            part.is_first = np.zeros(len(part), bool)
        self._parts.append(part)
        weight = sum(each.weight for each in self._parts)
        if self._is_in_rows or weight > min(self._memory.share // 8, _MOST_GROUP_WEIGHT):
            yield from self.give_up()

    def give_up(self) -> Iterator[Any]:
        """Yield what is held as items, with which the next pairs may belong."""
        parts, self._parts, self._is_in_rows = self._parts, [], True
        return map(_rows, parts)

    def finish(self) -> Iterator[Any]:
        """Yield what is held, now that no more pairs have its rank."""
        parts, self._parts, self._is_in_rows = self._parts, [], False
        if sum(map(len, parts)) < _LEAST_RUN_PAIRS:
            return map(_rows, parts)
        return _groups(parts, self._is_ranked, self._memory)


def _first_rank(window: Window) -> Any:
    return sliced(window.pairs.keys, 0, 1).tolist()


def with_whole_groups(windows: Iterable[Any], is_ranked: bool, memory: TaskMemory) -> Iterator[Any]:
    """Yield the pairs of sorted windows as ``Columns`` of whole groups, or else as lists of items.

    A group at the edge of a window stays items if it is small, or too large to hold.
    """
    held = _LastRank(is_ranked, memory)
    for window in windows:
        if isinstance(window, list):
            yield from held.give_up()
            yield window
            continue
        starts = np.flatnonzero(window.is_first)[1:]
        first, last = map(int, starts[[0, -1]]) if len(starts) else (len(window), 0)
        yield from held.add(_part(window, 0, first))
        if last:
            yield from held.finish()
            if first < last:
                yield from _groups([_part(window, first, last)], is_ranked, memory)
            yield from held.add(_part(window, last, len(window)))
    yield from held.finish()
