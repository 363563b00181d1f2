"""The tail of a task: its pairs become parcels for a shuffle, or the job's result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from daskmr.kernels.blocks import Block, fit_to_travel
from daskmr.kernels.buckets import scatter
from daskmr.kernels.calls import call_each
from daskmr.kernels.copying import footprint
from daskmr.kernels.parcels import Parcel, Summary
from daskmr.kernels.sorting import NO_BOUNDS, Order, send_runs
from daskmr.kernels.space import Space
from daskmr.kernels.top import best_runs
from daskmr.kernels.weights import weigh, with_weight
from daskmr.plan import Reduce, Sort, Step, Top
from daskmr.records import Pair, Sink
from daskmr.stages import exchange_of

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
    step: Step, batches: Iterable[list[Pair]], bits: int, side: int, space: Space, summary: Summary
) -> list[Parcel]:
    """Do the sending half of ``step``."""
    figures, origin = space.figures, space.figures.partition
    batches = map(fit_to_travel, batches)
    if isinstance(step, Top):
        runs = best_runs(_ranked(step, batches), step.n, order_of(step), space)
        written = [run.write(space.out, space, space.share // 16)[0] for run in runs]
        sent = sum(block.length for blocks in written for block in blocks)
        figures.records_mapped, figures.records_out = figures.records_out, sent
        return [Parcel(origin, slot, run, marks=NO_BOUNDS) for slot, run in enumerate(written)]
    if exchange_of(step) == "range":
        return send_runs(_ranked(step, batches), space.stage_bytes, order_of(step), space, summary)
    buckets = scatter(batches, bits, space.out, space)
    return [Parcel(origin, bucket, blocks, side) for bucket, blocks in buckets.items()]


def keep(batches: Iterable[list[Pair]], space: Space) -> list[Parcel]:
    """Store pairs as they are."""
    blocks = [space.out.put(fit_to_travel(batch)) for batch in batches]
    return [Parcel(space.figures.partition, 0, blocks)]


def write(
    sink: Sink, batches: Iterable[list[Pair]], space: Space, summary: Summary
) -> list[Parcel]:
    """Write pairs to the job's output, and keep them too if they are few."""
    blocks: list[Block] = []

    def kept() -> Iterator[list[Pair]]:
        for batch in batches:
            summary.kept = space.out.nbytes <= KEPT_BYTES
            if summary.kept:
                blocks.append(space.out.put(batch))
            yield batch

    summary.receipt = sink.write(space.figures.partition, kept())
    return [Parcel(space.figures.partition, 0, blocks if summary.kept else [])]
