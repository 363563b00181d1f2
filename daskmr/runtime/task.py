"""One task: a stage's head, rows and tail, run over one partition."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from daskmr.core.context import TaskContext, current, own_task
from daskmr.core.metrics import TaskMetrics
from daskmr.core.records import Batch, Pair, Sink, Split
from daskmr.errors import DaskmrError
from daskmr.memory.batches import Direct, batched, batched_pairs, pair_count
from daskmr.memory.blocks import Stored, fetch
from daskmr.memory.budget import INLINE_BYTES, TaskMemory, calm_collector
from daskmr.plan.stages import Gather, Lookup, Prefold, Restore, Stage
from daskmr.plan.steps import (
    Callback,
    Combine,
    Map,
    MapBatches,
    MapPartitions,
    Reduce,
    Sort,
    Step,
    Top,
)
from daskmr.runtime import calls, combining, shuffle_write
from daskmr.runtime.bad_keys import locating_bad_keys
from daskmr.runtime.frames import map_batches
from daskmr.runtime.heartbeat import Heartbeat, signalling
from daskmr.runtime.joining import look_up
from daskmr.runtime.reading import Cursor, PairBatch, read_batches
from daskmr.runtime.shuffle_read import receive, reduce_groups
from daskmr.serialize import dump_data
from daskmr.serialize.state.observing import observed
from daskmr.serialize.state.rules import Rules, WrongGuess
from daskmr.shuffle.segments import Output, Segment, Summary


@dataclass(frozen=True)
class TaskSpec:
    """The settings that all tasks of a stage share."""

    #: Names the stage in the message about a task that kills its worker.
    title: str
    partitions: int
    budget: int
    #: How many bits of the hash chose the buckets that come in, and those that go out.
    bits_in: int = 0
    bits_out: int = 0
    #: About how many bytes the tasks take in together.
    size: int = 0
    skip_errors: int = 0
    limit: int | None = None
    sink: Sink | None = None
    #: Where a task's output goes, past its first ``inline_bytes``. On one machine all share it.
    shared_folder: str | None = None
    #: The number of the stage, and where its tasks send their readings.
    stage: int = 0
    heartbeat: Heartbeat | None = None
    inline_bytes: int = INLINE_BYTES
    rules: Rules = field(default_factory=Rules)


class Rows:
    """Chains the row steps of a stage lazily, so that a failure finds the cursor on its record."""

    def __init__(
        self, steps: Sequence[Step], sides: Sequence[list[Segment]], memory: TaskMemory
    ) -> None:
        self._steps = steps
        self._sides = sides
        self._memory = memory
        #: Says which record the latest of the pairs came from.
        self.locate: calls.Locate = calls.nowhere

    def of_batches(self, batches: Iterable[Batch], limit: int | None = None) -> Iterable[Pair]:
        cursor = Cursor(batches, limit)
        return self.of_pairs(cursor.pairs(), cursor)

    def of_pairs(self, pairs: Iterable[Pair], cursor: Cursor | None = None) -> Iterable[Pair]:
        locate: calls.Locate = cursor.place if cursor else calls.nowhere
        sides, memory = iter(self._sides), self._memory
        for number, step in enumerate(self._steps):
            if isinstance(step, Map):
                direct = cursor if number == 0 else None
                body = functools.partial(self._map, step, pairs, direct, locate)
                pairs = calls.with_hooks(step, step.fn, body)
                continue
            if isinstance(step, Lookup):
                pairs = look_up(step, pairs, next(sides), locate)
                continue
            if isinstance(step, MapPartitions):
                pairs = calls.call_once(step, step.fn, iter(pairs), locate=locate)
            elif isinstance(step, MapBatches):
                pairs = map_batches(step, pairs, memory.budget)
            elif isinstance(step, Combine):
                pairs = combining.combine(step, pairs, memory, locate)
            elif isinstance(step, Prefold):
                pairs = combining.prefold(step, pairs, memory, locate)
            elif isinstance(step, Gather):
                pairs = combining.gather(step, pairs, memory, locate)
            else:
                raise NotImplementedError(step)
            locate = calls.nowhere
        self.locate = locate
        return pairs

    def _map(
        self,
        step: Map,
        pairs: Iterable[Pair],
        cursor: Cursor | None,
        locate: calls.Locate,
        fn: Callback,
    ) -> Iterable[Pair]:
        if current().skip_errors:
            return calls.call_each_or_skip(step, fn, pairs, locate, self._memory)
        if cursor and calls.only_yields_pairs(fn):
            return Direct(cursor.mapped(fn), functools.partial(_locating, step, cursor))
        return calls.call_each(step, fn, pairs, locate)


@contextmanager
def _locating(step: Map, cursor: Cursor) -> Iterator[None]:
    try:
        yield
    except DaskmrError:
        raise
    except calls.FAILURES as error:
        located = calls.failure(step, error, cursor.last(), cursor.place())
        raise located from located.__cause__


def _counted(batches: Iterable[list[Pair]], metrics: TaskMetrics) -> Iterator[list[Pair]]:
    for batch in batches:
        metrics.records_out += pair_count(batch)
        yield batch


def _pairs(
    stage: Stage,
    rows: Rows,
    spec: TaskSpec,
    inputs: list[Any],
    sides: Sequence[list[Segment]],
    memory: TaskMemory,
) -> Iterable[Pair]:
    task = current()
    if task.watch:
        task.watch.run_record = functools.partial(_run_record, stage, spec, sides, task)
    if stage.head is not None:
        pairs = receive(stage.head, inputs, spec.bits_in, memory)
        # A reducer's groups have been paced already.
        return rows.of_pairs(task.paced(pairs) if stage.rows and not _reducer(stage) else pairs)
    # A split comes pickled if it may hold the user's code, which Dask's scheduler cannot load.
    splits: list[Split] = [pickle.loads(s) if isinstance(s, bytes) else s for s in inputs]
    if task.watch:
        task.watch.first_records = functools.partial(_first_records, splits)
    if stage.shortcut and spec.limit is None:
        return stage.shortcut.pairs(splits, rows.of_batches, sides, memory)
    return rows.of_batches(read_batches(splits, memory.batch_bytes), spec.limit)


def _reducer(stage: Stage) -> Reduce | None:
    head = stage.head.reducer if isinstance(stage.head, Restore) else stage.head
    return head if isinstance(head, Reduce) else None


def _first_records(splits: list[Split]) -> list[Pair]:
    with own_task():
        return list(Cursor(read_batches(splits), limit=2).pairs())


def _run_record(
    stage: Stage, spec: TaskSpec, sides: Sequence[list[Segment]], task: TaskContext, record: Pair
) -> tuple[list[Pair], Any]:
    """Return the stage's pairs and counters for one record, without adding to those of ``task``."""
    trial = TaskContext(TaskMetrics(task.metrics.partition), task.partitions)
    with own_task(trial):
        memory = TaskMemory(trial, spec.budget, None, None)
        rows, reducer = Rows(stage.rows, sides, memory), _reducer(stage)
        if reducer:
            pairs = list(rows.of_pairs(reduce_groups(reducer, [record], memory)))
        else:
            pairs = list(rows.of_batches([PairBatch([record])]))
        if isinstance(stage.tail, Sort | Top) and callable(stage.tail.by):
            pairs = [(stage.tail.by(*pair), pair) for pair in pairs]
    return pairs, trial.metrics.counters


def _run(
    stage: Stage,
    spec: TaskSpec,
    inputs: list[Any],
    sides: Sequence[list[Segment]],
    memory: TaskMemory,
    summary: Summary,
) -> list[Segment]:
    metrics, rows = memory.metrics, Rows(stage.rows, sides, memory)
    pairs = _pairs(stage, rows, spec, inputs, sides, memory)
    # A stage with nothing else to do may be storing the bare items of a Dask collection.
    cut = batched_pairs if stage.steps() or stage.side or spec.sink else batched
    batches = _counted(cut(pairs, memory.budget), metrics)
    if stage.tail is not None:
        locating = locating_bad_keys(stage.tail, batches, lambda: rows.locate())
        with calls.blaming(stage.tail), locating as batches:
            side = int(bool(stage.side))
            segments = shuffle_write.send(stage.tail, batches, spec.bits_out, side, memory, summary)
        metrics.bytes_shuffled = memory.out.nbytes
    elif spec.sink is not None:
        segments = shuffle_write.write(spec.sink, batches, memory, summary)
    else:
        with calls.blaming(stage.steps()[-1]) if stage.steps() else nullcontext():
            segments = shuffle_write.keep(batches, memory)
    metrics.records_mapped = metrics.records_mapped or metrics.records_out
    summary.sizes = {segment.slot: segment.nbytes for segment in segments}
    return segments


def run_task(
    code: Stage | Stored,
    spec: TaskSpec,
    partition: int,
    inputs: list[Any],
    sides: Sequence[list[Segment]] = (),
    *,
    worker: str = "",
    scratch: str | None = None,
) -> list[Output]:
    """Run a stage on its ``inputs``: splits, or the segments of a shuffle.

    ``code`` is the stage, usually pickled so that each task gets its own copy of the callbacks.
    ``sides`` has the other source of each ``Lookup``. Spill files go under ``scratch``.
    The result is a partition of a Bag.
    """
    started = time.time()
    while True:
        task = TaskContext(
            TaskMetrics(partition, worker, started), spec.partitions, spec.skip_errors
        )
        try:
            with calm_collector(), own_task(task):
                segments, summary = _attempt(code, spec, task, inputs, sides, scratch)
        except WrongGuess:
            continue
        task.metrics.finished = time.time()
        return [Output(segments, dump_data(summary))]


def _attempt(
    code: Stage | Stored,
    spec: TaskSpec,
    task: TaskContext,
    inputs: list[Any],
    sides: Sequence[list[Segment]],
    scratch: str | None,
) -> tuple[list[Segment], Summary]:
    segments: list[Segment] = []
    summary, folder = Summary(task.metrics), spec.shared_folder
    memory = TaskMemory(task, spec.budget, scratch or folder, folder, spec.inline_bytes)
    memory.stage_bytes = spec.size
    with (
        nullcontext(code)
        if isinstance(code, Stage)
        else observed(lambda: fetch(code), spec.rules, spec.stage, task, summary.findings) as stage,
        signalling(spec.heartbeat, spec.stage, task, memory.out),
    ):
        segments = _run(stage, spec, inputs, sides, memory, summary)
    return segments, summary
