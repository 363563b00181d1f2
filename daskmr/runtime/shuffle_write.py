"""The tail of a task: its pairs become segments for a shuffle, or the job's result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from daskmr.core.records import Pair, Sink
from daskmr.memory.batches import weigh, with_weight
from daskmr.memory.blocks import Block, fit_to_travel
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import footprint
from daskmr.plan.stages import exchange_of
from daskmr.plan.steps import Reduce, Sort, Step, Top
from daskmr.runtime.calls import call_each
from daskmr.shuffle.buckets import scatter
from daskmr.shuffle.segments import Segment, Summary
from daskmr.shuffle.sorting import NO_BOUNDS, Order, send_runs
from daskmr.shuffle.top import best_runs

#: A task that writes the job's output also keeps its pairs for the ``Result``, up to this size.
KEPT_BYTES = 2 * 2**20


def order_of(step: Step) -> Order:
    """Return how the items of a step that sorts are ordered."""
    by_value = isinstance(step, Sort | Top) and step.by == "value"
    return Order(int(by_value), isinstance(step, Top) or (isinstance(step, Sort) and step.reverse))


def has_own_rank(step: Step) -> bool:
    """Tell whether the step sorts ``(rank, pair)`` items, rather than the pairs themselves."""
    if isinstance(step, Reduce):
        return callable(step.order) or step.partitioner is not None
    return isinstance(step, Sort | Top) and callable(step.by)


def _ranked(step: Step, batches: Iterable[list[Pair]]) -> Iterable[list[Any]]:
    if not has_own_rank(step):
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

    return map(ranked, batches)


def send(
    step: Step,
    batches: Iterable[list[Pair]],
    bits: int,
    side: int,
    memory: TaskMemory,
    summary: Summary,
) -> list[Segment]:
    """Do the sending half of ``step``."""
    metrics, origin = memory.metrics, memory.metrics.partition
    batches = map(fit_to_travel, batches)
    if isinstance(step, Top):
        runs = best_runs(_ranked(step, batches), step.n, order_of(step), memory)
        written = [run.write(memory.out, memory, memory.share // 16)[0] for run in runs]
        sent = sum(block.length for blocks in written for block in blocks)
        metrics.records_mapped, metrics.records_out = metrics.records_out, sent
        return [Segment(origin, slot, run, marks=NO_BOUNDS) for slot, run in enumerate(written)]
    if exchange_of(step) == "range":
        return send_runs(
            _ranked(step, batches), memory.stage_bytes, order_of(step), memory, summary
        )
    buckets = scatter(batches, bits, memory.out, memory)
    return [Segment(origin, bucket, blocks, side) for bucket, blocks in buckets.items()]


def keep(batches: Iterable[list[Pair]], memory: TaskMemory) -> list[Segment]:
    """Store pairs as they are."""
    blocks = [memory.out.put(fit_to_travel(batch)) for batch in batches]
    return [Segment(memory.metrics.partition, 0, blocks)]


def write(
    sink: Sink, batches: Iterable[list[Pair]], memory: TaskMemory, summary: Summary
) -> list[Segment]:
    """Write pairs to the job's output, and keep them too if they are few."""
    blocks: list[Block] = []

    def kept() -> Iterator[list[Pair]]:
        for batch in batches:
            summary.kept = memory.out.nbytes <= KEPT_BYTES
            if summary.kept:
                blocks.append(memory.out.put(batch))
            yield batch

    summary.receipt = sink.write(memory.metrics.partition, kept())
    return [Segment(memory.metrics.partition, 0, blocks if summary.kept else [])]
