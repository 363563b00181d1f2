"""The parts of operators that work on columns. Only a task that has columns imports this.

Each gives exactly what its operator gives on rows. Rows from a batch that fell back to Python go
into the same tables as the columns around them, so each key's values keep their order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.accumulators import Accumulator
from daskmr.columnar.columns import compacted, from_values, is_uniform, nbytes, stacked, type_of
from daskmr.columnar.combining import Lists, Totals
from daskmr.columnar.ordering import candidates, sorted_run
from daskmr.columnar.producing import Columns, Producer, Unmapped, as_rows, patient, produce_all
from daskmr.core.records import Pair, RecordBatch
from daskmr.memory.batches import Weighed, weigh
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.steps import Sort, Step, Top
from daskmr.runtime import hash_columns
from daskmr.runtime.combine_policy import CombinePolicy
from daskmr.runtime.spec import Attempt, StartAgainOnRows
from daskmr.runtime.streams import Stream, read_batches
from daskmr.shuffle.sampling import KeySample

_KEPT_BYTES = 24 * 2**20
#: Merging slows down sharply with more runs than the CPU can prefetch from.
_RUNS = 12
_LEAST_RUN_BYTES = 48 * 2**20
#: If this many of a task's first batches all fall back, the rest are not tried.
_FIRST_TRIES = 3
#: Pairs that fell back are turned into columns this many at a time.
_CONVERTED_PAIRS = 2**16

RowsOrColumns = list[Pair] | Columns
#: Does the mappers on some of a source's batches, by calling the user's own functions.
MapRows = Callable[[Iterable[RecordBatch]], Stream]


def _length(batch: RowsOrColumns) -> int:
    return len(batch if isinstance(batch, list) else batch.keys)


def _as_columns(batch: RowsOrColumns) -> Columns:
    return Columns(*map(from_values, zip(*batch))) if isinstance(batch, list) else batch


def read(operator: ops.ReadColumns, attempt: Attempt, map_rows: MapRows) -> Stream:
    """Read the task's splits and map them, in columns wherever a batch allows it."""
    memory = attempt.memory
    # Once glibc has freed a block this large, it keeps such memory for reuse. Otherwise every
    # batch's temporary arrays fault their pages in anew, for a tenth of the log benchmark.
    np.empty(min(_KEPT_BYTES, memory.share // 2), np.uint8)
    producer = _producer(operator)

    def fall_back(batches: Iterable[RecordBatch], reason: str) -> Stream:
        def counted() -> Iterator[RecordBatch]:
            for batch in batches:
                producer.fell_back(reason)
                yield batch

        return map_rows(counted())

    def in_order(results: Iterable[list[RowsOrColumns] | Unmapped]) -> Iterator[RowsOrColumns]:
        for result in results:
            yield from (
                _joined(fall_back(*result), memory) if isinstance(result, Unmapped) else result
            )

    batches = patient(read_batches(attempt.splits(), producer.batch_size(memory)))
    results = produce_all(producer, batches, min(producer.group_bytes, memory.share // 16))
    failed: list[Unmapped] = []
    for result in islice(results, _FIRST_TRIES):
        if not isinstance(result, Unmapped):
            return Stream(in_order(chain(failed, [result], results)), has_columns=True)
        failed.append(result)
    rest = chain(*(result.batches for result in failed), batches)
    return fall_back(rest, failed[-1].reason if failed else "")


def _producer(operator: ops.ReadColumns) -> Producer:
    if operator.compiled:
        return operator.compiled.open()  # type: ignore[no-any-return]
    from daskmr.runtime.frames import FrameProducer

    return FrameProducer(operator.mappers[0].step)


def _joined(stream: Stream, memory: TaskMemory) -> Iterator[list[Pair]]:
    """Yield the rows of ``stream`` in lists that are long enough to be worth making columns of."""
    pairs: Weighed[Pair] = Weighed()
    for batch in stream.lists(memory.budget):
        pairs += batch
        pairs.weight += weigh(batch)
        if len(pairs) >= _CONVERTED_PAIRS or pairs.weight > memory.budget // 16:
            yield pairs
            pairs = Weighed()
    if pairs:
        yield pairs


def value_type(stream: Stream) -> type | None:
    """Return the type of the stream's first value, or None if it has none. Nothing is used up."""
    rest = iter(stream.batches)
    first = next(rest, None)
    if first is None:
        return None
    stream.batches = chain([first], rest)
    return type(first[0][1]) if isinstance(first, list) else type_of(first.values)


def totalled(
    batches: Iterable[RowsOrColumns],
    new_accumulator: Callable[[], Any],
    memory: TaskMemory,
    combine_rows: Callable[[Stream], Stream],
) -> Iterator[Iterable[Pair]]:
    """Combine values in an array with a slot for each key, and yield ``(key, total)`` rows."""
    metrics, rest = memory.metrics, iter(batches)
    # Such a table costs too little for each pair to be worth bypassing.
    policy, sample = CombinePolicy(memory, may_bypass=False), KeySample(metrics)
    accumulator: Accumulator = new_accumulator()
    table, has_flushed = Totals(accumulator, sample), False
    refused: list[RowsOrColumns] = []
    for batch in rest:
        try:
            table.add(*_as_columns(batch))
        except Unsupported:
            if not has_flushed:
                raise StartAgainOnRows from None
            refused = [batch]
            break
        metrics.records_mapped += _length(batch)
        if policy.must_flush(_length(batch), table.keys, table.weight > policy.limit):
            metrics.tallies["combine tables emptied early"] += 1
            yield from table.drain()
            policy.flushed(table.keys)
            table, has_flushed = Totals(new_accumulator(), sample), True
    sample.finish()
    yield from table.drain()
    if refused:
        yield from combine_rows(Stream(chain(refused, rest), has_columns=True)).batches


def grouped(batches: Iterable[RowsOrColumns], memory: TaskMemory) -> Iterator[RowsOrColumns]:
    """Yield ``Grouped`` batches, or the batches as they are while grouping saves too little."""
    policy = CombinePolicy(memory, may_bypass=True)
    table = Lists()
    # While the table is on trial, its batches are kept: they cost less to pass on than it does.
    on_trial: list[RowsOrColumns] = []
    for batch in batches:
        if policy.to_bypass > 0:
            policy.to_bypass -= _length(batch)
            yield batch
            continue
        try:
            table.add(*_as_columns(batch))
        except Unsupported:
            yield from table.drain()
            yield from as_rows(batch)
        else:
            on_trial = [*on_trial, batch] if policy.is_on_trial else []
            if not policy.must_flush(_length(batch), table.keys, table.weight > policy.limit):
                continue
            yield from on_trial if on_trial and policy.saves_little(table.keys) else table.drain()
        policy.flushed(table.keys)
        table, on_trial = Lists(), []
    yield from table.drain()


def for_shuffle(step: Step, stream: Stream, memory: TaskMemory) -> Iterable[Any]:
    """Return batches for the shuffle of ``step``, having done in columns what can be done."""
    if ops.partitioning_of(step) == "hash":
        return hash_columns.runs(stream.batches, memory)
    if isinstance(step, Top):
        return _candidates(stream.batches, step, memory)
    if isinstance(step, Sort) and not callable(step.by):
        least = memory.stage_bytes // _RUNS
        return _runs(stream.batches, lambda pairs: sorted_run(pairs, step), memory, least)
    return stream.rows()


def _runs(
    batches: Iterable[RowsOrColumns],
    ordered: Callable[[Columns], Any],
    memory: TaskMemory,
    least_bytes: int = 0,
) -> Iterator[Any]:
    """Join consecutive columns into runs that are ``ordered``, and yield other batches as rows."""
    held: list[Columns] = []
    # Sorting copies the columns twice, and no other operator is at work.
    weight, limit = 0, min(memory.share // 2, max(_LEAST_RUN_BYTES, least_bytes))

    def release() -> Iterable[Any]:
        try:
            return [ordered(Columns(*map(stacked, zip(*held))))] if held else []
        except Unsupported:
            return chain.from_iterable(map(as_rows, held))

    for batch in batches:
        fits = False
        if not isinstance(batch, list) and (fits := all(map(is_uniform, batch))):
            held.append(Columns(*map(compacted, batch)))
            weight += sum(map(nbytes, held[-1])) + 24 * len(batch.keys)
        if not fits or weight > limit:
            yield from release()
            held, weight = [], 0
        if not fits:
            yield from as_rows(batch)
    yield from release()


def _candidates(
    batches: Iterable[RowsOrColumns], step: Top, memory: TaskMemory
) -> Iterator[list[Pair]]:
    for batch in batches:
        if not isinstance(batch, list):
            rows, batch = len(batch.keys), candidates(batch, step)
            # The shuffle counts the pairs that it sees, and these were mapped as well.
            memory.metrics.records_out += rows - len(batch.keys)
        yield from as_rows(batch)
