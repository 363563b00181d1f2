"""One task's work in columns: from a source's batches to the pairs that the stage's tail gets.

The mappers' columns go to the best of these that the next step allows:

- ``Totals``, which does a built-in fold or a recognised combiner in place of that step;
- ``Lists``, which groups the values and leaves the step itself to the row path;
- a selection of the rows that a ``top`` could keep, sorted runs for a ``sort``, or, if the keys
  are too many to group, runs in the order of their hashes;
- plain pairs.

Pairs from a batch that fell back join the same table, so each key's values keep their order. If
they cannot, as when an int meets floats, ``Lists`` is drained first. ``Totals`` is dropped
instead and the task starts again without it, for a float sum that was cut in two would round anew.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from daskmr import agg
from daskmr.columnar import Unsupported, accumulators
from daskmr.columnar.columns import compacted, from_values, is_uniform, nbytes, stacked, type_of
from daskmr.columnar.combining import Lists, Totals
from daskmr.columnar.ordering import candidates, hashed_run, sorted_run
from daskmr.columnar.producing import Columns, Producer, Unmapped, patient, produce_all
from daskmr.columnar.shortcut import ColumnarShortcut
from daskmr.core.records import Batch, Pair, Split
from daskmr.memory.batches import Batched, Weighed, batched_pairs, part_of, weigh
from daskmr.memory.budget import TaskMemory
from daskmr.plan.stages import Gather, Prefold, exchange_of
from daskmr.plan.steps import Combine, Sort, Top
from daskmr.runtime.reading import read_batches
from daskmr.runtime.task import Rows
from daskmr.shuffle.sampling import KeySample

_KEPT_BYTES = 24 * 2**20
_TABLE_BYTES = 192 * 2**20
# Merging slows down sharply with more runs than the CPU can prefetch from.
_RUNS = 12
_LEAST_RUN_BYTES = 48 * 2**20
#: If a task's first batches all fall back, the rest are not tried.
_PATIENCE = 3
_CONVERTED_PAIRS = 2**16
_BATCH_PAIRS = 2000
_TRIAL_PAIRS = 100_000
_TRIAL_PIECES = 5
_USELESS = 0.97

Piece = Columns | list[Pair]
ByRows = Callable[[Iterable[Batch]], Iterable[Pair]]


class _StartAgain(Exception):
    pass


def run(
    shortcut: ColumnarShortcut,
    splits: Sequence[Split],
    by_rows: ByRows,
    sides: Sequence[Any],
    memory: TaskMemory,
) -> Iterable[Pair]:
    """Return what the rows of the shortcut's stage would give."""
    # Once glibc has freed a block this large, it keeps such memory for reuse. Otherwise every
    # batch's temporary arrays fault their pages in anew, for a tenth of the log benchmark.
    np.empty(min(_KEPT_BYTES, memory.share // 2), np.uint8)
    return Batched(_Run(shortcut, shortcut.mappers.open(), by_rows, sides, memory).batches(splits))


def as_pairs(piece: Piece) -> Iterator[list[Pair]]:
    """Yield the pairs of ``piece`` in batches."""
    if isinstance(piece, list):
        yield from (part_of(piece, at, _BATCH_PAIRS) for at in range(0, len(piece), _BATCH_PAIRS))
        return
    rows = np.arange(len(piece.keys))
    for start in range(0, len(rows), _BATCH_PAIRS):
        some = rows[start : start + _BATCH_PAIRS]
        yield list(zip(piece.keys.take(some).tolist(), piece.values.take(some).tolist()))


def _as_columns(piece: Piece) -> Columns:
    return Columns(*map(from_values, zip(*piece))) if isinstance(piece, list) else piece


class _Run:
    def __init__(
        self,
        shortcut: ColumnarShortcut,
        producer: Producer,
        by_rows: ByRows,
        sides: Sequence[Any],
        memory: TaskMemory,
    ) -> None:
        self._shortcut = shortcut
        self._producer = producer
        self._by_rows = by_rows
        self._sides = sides
        self._memory = memory
        self._limit = min(memory.share, _TABLE_BYTES)
        self._may_total = True
        self._next = shortcut.rest[0] if shortcut.rest else None

    def batches(self, splits: Sequence[Split]) -> Iterator[list[Pair]]:
        metrics = self._memory.metrics
        before = copy.deepcopy(vars(metrics))
        try:
            yield from self._attempt(splits)
            return
        except _StartAgain:
            vars(metrics).update(before)
            self._may_total = False
        yield from self._attempt(splits)

    def _attempt(self, splits: Sequence[Split]) -> Iterator[list[Pair]]:
        producer, memory = self._producer, self._memory
        batches = patient(read_batches(splits, producer.batch_size(memory)))
        results = produce_all(producer, batches, min(producer.group_bytes, memory.share // 16))
        held: list[Unmapped] = []
        for result in islice(results, _PATIENCE):
            if not isinstance(result, Unmapped):
                return self._onward(self._pieces(chain(held, [result], results)))
            held.append(result)
        rest = chain(*(one.batches for one in held), batches)
        counted = self._fallen(rest, held[-1].reason) if held else rest
        return batched_pairs(self._by_rows(counted), memory.budget)

    def _fallen(self, batches: Iterable[Batch], reason: str) -> Iterator[Batch]:
        for batch in batches:
            self._producer.fell_back(reason)
            yield batch

    def _pieces(self, results: Iterable[list[Piece] | Unmapped]) -> Iterator[Piece]:
        """Yield the mappers' pairs in order, whichever way they were made."""
        mappers, budget = Rows(self._shortcut.first, (), self._memory), self._memory.budget
        for result in results:
            if not isinstance(result, Unmapped):
                yield from result
                continue
            pairs: Weighed[Pair] = Weighed()
            mapped = mappers.of_batches(self._fallen(result.batches, result.reason))
            for batch in batched_pairs(mapped, budget):
                pairs += batch
                pairs.weight += weigh(batch)
                if len(pairs) >= _CONVERTED_PAIRS or pairs.weight > budget // 16:
                    yield pairs
                    pairs = Weighed()
            if pairs:
                yield pairs

    def _onward(self, pieces: Iterator[Piece]) -> Iterator[list[Pair]]:
        """Choose where the pairs go, by the next step and by the type of the first values."""
        first = next(pieces, None)
        pieces = chain([first], pieces) if first else pieces
        rest, tail = self._shortcut.rest, self._shortcut.tail
        kind = type(first[0][1]) if isinstance(first, list) else type_of(first and first.values)
        if first and self._may_total and self._accumulator(kind):
            totals, rest = self._totalled(pieces, kind), rest[1:]
            # No later step may have begun if the task is to start again.
            stream: Iterator[list[Pair]] = chain(list(islice(totals, 1)), totals)
        elif self._takes_groups():
            stream = self._grouped(pieces)
        elif not rest and isinstance(tail, Top):
            stream = self._best(pieces, tail)
        elif not rest and isinstance(tail, Sort) and not callable(tail.by):
            least = self._memory.stage_bytes // _RUNS
            stream = self._runs(pieces, lambda pairs: sorted_run(pairs, tail), least)
        else:
            stream = chain.from_iterable(map(as_pairs, pieces))
        rows = Rows(rest, self._sides, self._memory)
        return batched_pairs(rows.of_pairs(Batched(stream)), self._memory.budget)

    def _takes_groups(self) -> bool:
        step, tail = self._next, self._shortcut.tail
        if isinstance(step, Prefold):
            return not isinstance(step.fold, agg.Sum | agg.Count)
        if step is None:
            return tail is not None and exchange_of(tail) == "hash"
        return isinstance(step, Combine | Gather)

    def _accumulator(self, kind: type) -> Any:
        if isinstance(self._next, Prefold):
            return accumulators.for_fold(self._next.fold, kind)
        builtin = self._shortcut.builtin
        return builtin and accumulators.for_builtin(builtin, kind)

    def _totalled(self, pieces: Iterator[Piece], kind: type) -> Iterator[list[Pair]]:
        memory, metrics = self._memory, self._memory.metrics
        sample = KeySample(metrics)
        table, is_whole = Totals(self._accumulator(kind), sample), True
        unfit: list[Piece] = []
        for piece in pieces:
            try:
                table.add(*_as_columns(piece))
            except Unsupported:
                if is_whole:
                    raise _StartAgain from None
                unfit = [piece]
                break
            if table.weight > self._limit:
                metrics.tallies["combine tables emptied early"] += 1
                metrics.records_mapped += table.rows
                yield from table.drain()
                table, is_whole = Totals(self._accumulator(kind), sample), False
        sample.finish()
        metrics.records_mapped += table.rows
        yield from table.drain()
        if unfit:
            stream = chain.from_iterable(map(as_pairs, chain(unfit, pieces)))
            step = Rows(self._shortcut.rest[:1], (), memory)
            yield from batched_pairs(step.of_pairs(Batched(stream)), memory.budget)

    def _grouped(self, pieces: Iterator[Piece]) -> Iterator[list[Pair]]:
        table = Lists()
        # What is in the table, for as long as that is only a few pieces.
        tried: list[Piece] = []
        for piece in pieces:
            try:
                table.add(*_as_columns(piece))
            except Unsupported:
                yield from table.drain()
                yield from as_pairs(piece)
                table, tried = Lists(), []
                continue
            if len(tried) < _TRIAL_PIECES:
                tried.append(piece)
            if table.rows >= _TRIAL_PAIRS and table.keys > _USELESS * table.rows:
                if len(tried) < _TRIAL_PIECES:
                    table, pieces = Lists(), chain(tried, pieces)
                break
            if table.weight > self._limit:
                yield from table.drain()
                table, tried = Lists(), []
        yield from table.drain()
        del table
        if self._next is None:
            yield from self._runs(pieces, hashed_run)
        else:
            yield from chain.from_iterable(map(as_pairs, pieces))

    def _runs(
        self, pieces: Iterator[Piece], ordered: Callable[[Columns], Any], least_bytes: int = 0
    ) -> Iterator[Any]:
        """Yield what the tail can send without making rows, and batches of whatever else comes."""
        held: list[Columns] = []
        # Sorting copies the columns twice, and no other operator is at work.
        weight, limit = 0, min(self._memory.share // 2, max(_LEAST_RUN_BYTES, least_bytes))

        def release() -> Iterable[Any]:
            try:
                return [ordered(Columns(*map(stacked, zip(*held))))] if held else []
            except Unsupported:
                return chain.from_iterable(map(as_pairs, held))

        for piece in pieces:
            fits = False
            if not isinstance(piece, list) and (fits := all(map(is_uniform, piece))):
                held.append(Columns(*map(compacted, piece)))
                weight += sum(map(nbytes, held[-1])) + 24 * len(piece.keys)
            if not fits or weight > limit:
                yield from release()
                held, weight = [], 0
            if not fits:
                yield from as_pairs(piece)
        yield from release()

    def _best(self, pieces: Iterator[Piece], step: Top) -> Iterator[list[Pair]]:
        for piece in pieces:
            if not isinstance(piece, list):
                rows, piece = len(piece.keys), candidates(piece, step)
                # The tail counts the pairs that it sees, and these were mapped as well.
                self._memory.metrics.records_out += rows - len(piece.keys)
            yield from as_pairs(piece)
