"""The parts of operators that work on columns. Only a task that has columns imports this.

Each gives exactly what its operator gives on rows. Rows from a batch that fell back to Python go
into the same tables as the columns around them, so each key's values keep their order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import compacted, from_values, is_uniform, nbytes, stacked
from daskmr.columnar.ordering import candidates, sorted_run
from daskmr.columnar.producing import Columns, as_rows
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.steps import Sort, Step, Top
from daskmr.runtime import hash_columns
from daskmr.runtime.streams import Stream

#: Merging slows down sharply with more runs than the CPU can prefetch from.
_RUNS = 12
_LEAST_RUN_BYTES = 48 * 2**20

RowsOrColumns = list[Pair] | Columns


def _length(batch: RowsOrColumns) -> int:
    return len(batch if isinstance(batch, list) else batch.keys)


def _as_columns(batch: RowsOrColumns) -> Columns:
    return Columns(*map(from_values, zip(*batch))) if isinstance(batch, list) else batch


def for_shuffle(step: Step, stream: Stream, memory: TaskMemory) -> Iterable[Any]:
    """Return batches for the shuffle of ``step``, having done in columns what can be done."""
    if ops.partitioning_of(step) == "hash":
        return hash_columns.runs(stream, memory)
    if isinstance(step, Top):
        return _candidates(stream.batches, step, memory)
    if isinstance(step, Sort) and not callable(step.by):
        least = memory.stage_bytes // _RUNS
        return _runs(stream.batches, lambda pairs: sorted_run(pairs, step), memory, least)
    return stream.lists(memory.budget)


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
