"""The operators that end a stage: its pairs become segments for a shuffle, or its output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import Any

from daskmr.columnar import Unsupported
from daskmr.core.equality import BadKey, groupable
from daskmr.core.records import Pair, Sink
from daskmr.errors import JobError
from daskmr.memory.batches import batched, weigh, with_weight
from daskmr.memory.blocks import Block, fit_to_travel
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint
from daskmr.plan import operators as ops
from daskmr.plan.steps import Reduce, Sort, Step, Top
from daskmr.runtime.calls import Locate, blaming, call_each, failure
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.shuffle.buckets import scatter, with_few_blocks
from daskmr.shuffle.hashing import stable_hash
from daskmr.shuffle.routing import NO_BOUNDS, send_runs
from daskmr.shuffle.sampling import KeySample
from daskmr.shuffle.segments import Segment
from daskmr.shuffle.sorting import Merger, Order, best_runs

#: A task that writes the job's output also keeps its pairs for the ``Result``, up to this size.
KEPT_BYTES = 2 * 2**20
#: Fewer pairs are stored as rows, so that whoever reads a small result need not import NumPy.
_LEAST_COLUMN_ROWS = 4000
_LEAST_BLOCK_PAIRS = 30
#: What a batch of columns would weigh as rows. A writer's copies of it stay in the CPU's cache.
_STORED_WEIGHT = 16 * 2**20
_WRITTEN_WEIGHT = 4 * 2**20


def order_of(step: Step) -> Order:
    """Return how the items of a step that sorts are ordered."""
    by_value = isinstance(step, Sort | Top) and step.by == "value"
    return Order(int(by_value), isinstance(step, Top) or (isinstance(step, Sort) and step.reverse))


def merger_for(blocks: list[Block]) -> type[Merger]:
    """Merge sorted runs as columns if they are mostly such, in blocks long enough to pay."""
    lengths = [block.length for block in blocks if block.in_columns]
    is_most = 2 * sum(lengths) > sum(block.length for block in blocks)
    if not is_most or sum(lengths) < _LEAST_BLOCK_PAIRS * len(lengths):
        return Merger
    from daskmr.columnar.shuffling.ordering import ColumnMerger

    return ColumnMerger


def has_own_rank(step: Step) -> bool:
    """Tell whether the step sorts ``(rank, pair)`` items, rather than the pairs themselves."""
    if isinstance(step, Reduce):
        return callable(step.order) or step.partitioner is not None
    return isinstance(step, Sort | Top) and callable(step.by)


def ranked_rows(step: Step, batches: Iterable[list[Pair]]) -> Iterable[list[Any]]:
    """Return the items that ``step`` sorts: the pairs themselves, or ``(rank, pair)``."""
    if ops.partitioning_of(step) == "hash" or not has_own_rank(step):
        return batches

    def by_function(key: Any, value: Any) -> Iterator[Pair]:
        yield step.by(key, value), (key, value)  # type: ignore[attr-defined]

    def by_key(key: Any, value: Any) -> Iterator[Pair]:
        assert isinstance(step, Reduce)
        rank = step.order(key) if callable(step.order) else key
        if step.partitioner:
            rank = step.partitioner(key) % (step.partitions or 1), rank
        yield rank, (key, value)

    rank = by_key if isinstance(step, Reduce) else by_function

    def ranked(batch: list[Pair]) -> list[Any]:
        items = list(call_each(step, rank, batch))
        return with_weight(items, weigh(batch) + len(items) * footprint((items[0][0], None)))

    return map(ranked, map(fit_to_travel, batches))


def _counted(batches: Iterable[list[Pair]], memory: TaskMemory) -> Iterator[list[Pair]]:
    for batch in batches:
        memory.metrics.records_out += len(batch)
        yield batch


def write_shuffle(operator: ops.WriteShuffle, stream: Stream, attempt: Attempt) -> list[Segment]:
    """Write the pairs for the tasks of a later stage."""
    step, memory = operator.step, attempt.memory
    sample, by_hash = KeySample(memory.metrics), ops.partitioning_of(step) == "hash"
    if operator.reads and (left := attempt.broadcasts[operator.reads[0]]) is not None:
        from daskmr.runtime.join_filter import may_match

        stream = may_match(stream, left, memory)
    if not stream.has_columns:
        batches: Any = ranked_rows(step, filter(None, stream.lists(memory.budget)))
    elif by_hash:
        from daskmr.runtime.columns.hash_columns import runs

        batches = runs(stream, memory, sample, attempt.spec.bits_out)
    else:
        from daskmr.runtime.columns.sort_columns import for_sorting

        batches = for_sorting(operator, stream, memory)
    latest: list[Pair] = []

    def watched() -> Iterator[list[Pair]]:
        nonlocal latest
        for latest in _counted(batches, memory):
            if by_hash and isinstance(latest, list):
                sample.add_rows(latest)
            yield fit_to_travel(latest)

    with blaming(step):
        try:
            segments = _shuffled(operator, watched(), attempt)
        except BadKey as error:
            raise _bad_key(step, error, latest, stream.locate) from None
    if not memory.metrics.records_mapped:  # Otherwise a combiner has sampled them before.
        sample.finish()
    memory.metrics.bytes_shuffled = memory.out.nbytes
    for segment in segments:
        segment.has_columns = stream.has_columns
    return segments


def _bad_key(step: Step, error: BadKey, batch: list[Pair], locate: Locate) -> BaseException:
    """Return the error for a key in ``batch`` that cannot be grouped.

    A shuffle takes a whole batch, so only the record of its last pair is still known. Usually all
    keys are of one kind, and then the last is bad too. If not, the error says "at or before".
    """
    try:
        if isinstance(batch, list) and batch:
            stable_hash(groupable(batch[-1][0]))
    except BadKey as last_error:
        return failure(step, last_error, place=locate())
    located = failure(step, error, place=locate())
    assert isinstance(located, JobError)
    located.read_ahead = True
    return located


def _shuffled(
    operator: ops.WriteShuffle, batches: Iterable[list[Pair]], attempt: Attempt
) -> list[Segment]:
    step, memory = operator.step, attempt.memory
    metrics, origin = memory.metrics, memory.metrics.origin
    if isinstance(step, Top):
        runs = best_runs(batches, step.n, order_of(step), memory)
        written = [run.write(memory.out, memory, memory.share // 16)[0] for run in runs]
        sent = sum(block.length for blocks in written for block in blocks)
        metrics.records_mapped, metrics.records_out = metrics.records_out, sent
        return [Segment(origin, slot, run, marks=NO_BOUNDS) for slot, run in enumerate(written)]
    if ops.partitioning_of(step) == "range":
        return send_runs(batches, order_of(step), memory, attempt.summary, merger_for)
    buckets = scatter(batches, attempt.spec.bits_out, memory.out, memory)
    buckets = with_few_blocks(buckets, memory)
    side = int(operator.left is not None)
    return [Segment(origin, bucket, blocks, side) for bucket, blocks in buckets.items()]


def write(operator: ops.Write, stream: Stream, attempt: Attempt) -> list[Segment]:
    """Write the pairs to the job's output if the task has one, or else store them as they are."""
    memory, sink, step = attempt.memory, attempt.spec.sink, operator.after
    if sink is None and step is None and not stream.has_columns:
        # A stage that only reads may be storing the items of a Dask collection, which are no pairs.
        batches = _weighed_rows(batched(stream.pairs(), memory.budget), memory)
    else:
        batches = _weighed(stream, memory, is_stored=sink is None)
    if sink is not None:
        blocks = _write_output(sink, batches, attempt)
    else:
        with blaming(step) if step else nullcontext():
            blocks = [_stored(fit_to_travel(batch), weight, attempt) for batch, weight in batches]
    return [Segment(memory.metrics.origin, 0, blocks)]


def _weighed_rows(batches: Iterable[list[Pair]], memory: TaskMemory) -> Iterator[tuple[Any, int]]:
    return ((batch, weigh(batch)) for batch in _counted(batches, memory))


def _weighed(stream: Stream, memory: TaskMemory, is_stored: bool) -> Iterator[tuple[Any, int]]:
    """Yield lists of pairs, or columns where they are long enough to pay, each with its weight."""
    if not stream.has_columns:
        yield from _weighed_rows(stream.lists(memory.budget), memory)
        return
    from daskmr.columnar.columns import JsonLines, holds, replaced
    from daskmr.columnar.columns.producing import Columns, as_rows
    from daskmr.columnar.shuffling.storing import row_weights, small_batches
    from daskmr.runtime.columns.hash_columns import joined

    def is_short(batch: Any) -> bool:
        return isinstance(batch, Columns) and len(batch.keys) < _LEAST_COLUMN_ROWS

    def is_heavy(batch: Columns) -> bool:
        return len(batch.keys) > _LEAST_COLUMN_ROWS // 16 and row_weights(batch).sum() > limit // 2

    def without_lines(pairs: Columns, weight: int) -> Iterable[tuple[Any, int]]:
        """Convert whole JSON records that are stored, since they may be read many times."""
        if is_stored and holds(pairs.values, JsonLines):
            try:
                pairs = Columns(pairs.keys, replaced(pairs.values, JsonLines, JsonLines.plain))
            except Unsupported:
                return ((rows, weigh(rows)) for rows in as_rows(pairs))
        return [(pairs, weight)]

    limit = min(memory.share // 4, _STORED_WEIGHT if is_stored else _WRITTEN_WEIGHT)
    for are_short, batches in groupby(stream.kept(memory.budget), is_short):
        for batch in joined(Stream(batches), 4 * limit) if are_short else batches:
            if isinstance(batch, Columns) and (is_heavy(batch) or not is_short(batch)):
                memory.metrics.records_out += len(batch.keys)
                for small in small_batches(batch, limit):
                    yield from without_lines(*small)
            else:
                yield from _weighed_rows(as_rows(batch), memory)


def _stored(batch: Any, weight: int, attempt: Attempt) -> Block:
    memory, summary = attempt.memory, attempt.summary
    if isinstance(batch, list):
        return memory.out.put(batch)
    from daskmr.columnar.shuffling.storing import put_columns

    is_first, summary.has_columns = not summary.has_columns, True
    return put_columns(memory.out, batch, weight, with_head=is_first)


def _write_output(sink: Sink, batches: Iterable[tuple[Any, int]], attempt: Attempt) -> list[Block]:
    """Write pairs to the job's output, and keep them too if they are few."""
    memory, summary = attempt.memory, attempt.summary
    blocks: list[Block] = []

    def kept() -> Iterator[Any]:
        for batch, weight in batches:
            summary.kept = memory.out.nbytes <= KEPT_BYTES
            if summary.kept:
                blocks.append(_stored(batch, weight, attempt))
            yield batch

    summary.receipt = sink.write(summary.part.partition, kept(), memory)
    return blocks if summary.kept else []
