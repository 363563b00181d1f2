"""One task: the operators of a stage, run over one partition, or a part of one."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from daskmr.core.context import TaskContext, current, own_task
from daskmr.core.metrics import TaskMetrics
from daskmr.core.parts import Part
from daskmr.core.records import Pair
from daskmr.errors import JobError
from daskmr.io.objects import PairBatch
from daskmr.memory.blocks import Stored, fetch, reuse_memory
from daskmr.memory.budget import TaskMemory, calm_collector
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Sort, Top
from daskmr.runtime import (
    combining,
    joining,
    mapping,
    ranking,
    reducing,
    shuffle_read,
    value_order,
    writing,
)
from daskmr.runtime.parts.stopping import before_the_gate, gated, on_its_part
from daskmr.runtime.spec import Attempt, TaskSpec
from daskmr.runtime.streams import Stream, read_batches
from daskmr.runtime.watching.heartbeat import watching
from daskmr.serialize import RemoteError, dump_data, load_code
from daskmr.serialize.settings.script import PER_WORKER
from daskmr.serialize.state.observing import observed
from daskmr.serialize.state.rules import WrongGuess
from daskmr.shuffle.segments import Output, Segment, Summary


def _read_columns(operator: ops.ReadColumns, attempt: Attempt) -> Stream:
    if not operator.mappers:
        from daskmr.runtime.compiled import keyed

        return keyed.read(operator, attempt)
    on_rows = partial(_through, attempt=attempt)
    if operator.compiled:
        from daskmr.runtime.compiled import running as compiled

        return compiled.read(operator, attempt, on_rows)
    from daskmr.runtime.frames import read_frames

    return read_frames(operator.mappers[0].step, attempt, partial(on_rows, operator.mappers))


def _call_compiled(operator: ops.CallCompiled, stream: Stream, attempt: Attempt) -> Stream:
    if not stream.has_columns:
        return _through(operator.calls, stream, attempt)
    from daskmr.runtime.compiled import running as compiled

    on_rows = partial(_through, attempt=attempt)
    return compiled.call(operator.calls, operator.compiled, stream, attempt, on_rows)


def _call_on_batches(operator: ops.CallOnBatches, stream: Stream, attempt: Attempt) -> Stream:
    step, memory = operator.step, attempt.memory
    batches: Iterable[Any]
    if operator.reads_source:
        batches = read_batches(attempt.splits(), memory.batch_bytes)
    else:
        batches = stream.kept(memory.budget)
    return Stream(step.fn(batches, memory), has_columns=step.gives_columns)


# The function that does each operator. A new operator needs a line in one of these three tables.
_READERS: dict[type, Callable[[Any, Attempt], Stream]] = {
    ops.Read: mapping.read,
    ops.ReadStage: mapping.read,
    ops.ReadColumns: _read_columns,
    ops.GroupByHash: shuffle_read.group_by_hash,
    ops.GroupAndRank: ranking.group_and_rank,
    ops.GroupByRange: shuffle_read.group_by_range,
    ops.JoinByHash: shuffle_read.join_by_hash,
    ops.MergeTop: shuffle_read.merge_top,
    ops.MergeSorted: shuffle_read.merge_sorted,
    ops.RestoreOrder: shuffle_read.merge_sorted,
    ops.RestoreGroups: shuffle_read.restore_groups,
}
_TRANSFORMS: dict[type, Callable[[Any, Stream, Attempt], Stream]] = {
    ops.CallMapper: mapping.call_mapper,
    ops.CallCompiled: _call_compiled,
    ops.CallOnPartition: mapping.call_on_partition,
    ops.CallOnBatches: _call_on_batches,
    ops.CallOnFrames: mapping.call_on_frames,
    ops.CallCombiner: combining.call_combiner,
    ops.PartialFold: combining.partial_fold,
    ops.NumberKeys: ranking.number_keys,
    ops.CallReducer: reducing.call_reducer,
    ops.RankValues: value_order.rank_values,
    ops.SplitNumbered: reducing.split_numbered,
    ops.MergePartials: reducing.merge_partials,
    ops.MergeFolds: reducing.merge_folds,
    ops.WholeFold: reducing.whole_fold,
    ops.BroadcastJoin: joining.broadcast_join,
    ops.NumberPairs: joining.number_pairs,
    ops.KeyByPosition: joining.key_by_position,
}
_WRITERS: dict[type, Callable[[Any, Stream, Attempt], list[Segment]]] = {
    ops.Write: writing.write,
    ops.WriteShuffle: writing.write_shuffle,
}


def run_task(
    code: Stage | Stored,
    spec: TaskSpec,
    partition: int,
    inputs: list[Any],
    broadcasts: Sequence[list[Segment] | None] = (),
    *,
    worker: str = "",
    spill: str | None = None,
) -> list[Output]:
    """Run a stage on its ``inputs``: splits, or the segments of a shuffle.

    ``code`` is the stage, usually pickled so that the task has its own copy of the callbacks.
    ``broadcasts`` has the table of each ``BroadcastJoin``. Spill files go under ``spill``.
    The result is a partition of a Bag.
    """
    if spec.saving:

        def run(unsaved: TaskSpec) -> list[Output]:
            return run_task(
                code, unsaved, partition, inputs, broadcasts, worker=worker, spill=spill
            )

        return [spec.saving.run(run, code, replace(spec, saving=None), spill)]
    started, folder = time.time(), spec.shared_folder
    placing = folder, spec.inline_bytes, spec.holder
    part = spec.part or Part.whole(partition)
    # An attempt may find that a fast path does not apply. The task then starts again without it.
    while True:
        metrics = TaskMetrics(partition, worker, started, origin=part.numbers.start)
        task = TaskContext(metrics, spec.partitions, spec.skip_errors, look_ups=spec.look_ups)
        summary, output, began = Summary(metrics, part), Output([]), time.perf_counter()
        try:
            with calm_collector(), own_task(task), _loaded(code, spec, summary) as stage:
                memory = TaskMemory(task, spec.budget, spill or folder, *placing)
                memory.stage_bytes = spec.size
                tables = dict(zip(stage.broadcasts, broadcasts))
                attempt = Attempt(spec, memory, inputs, tables, summary)
                with (
                    on_its_part(stage, spec.stopping, task, summary, began),
                    watching(spec.heartbeat, stage, task, memory.out),
                    _setting_aside(task, spec),
                ):
                    segments = _run(stage, attempt)
                    if per_worker := sys.modules.get(PER_WORKER):
                        per_worker.flush()
                summary.note(segments)
                output = Output.of(segments, memory.out, spec.partitions)
        except WrongGuess:
            continue
        except JobError as error:
            # The parts before this one may still be running, and may yet fail.
            if not part.start or isinstance(code, Stage):
                raise
            summary.failure = RemoteError.of(error)
        metrics.records_mapped = metrics.records_mapped or metrics.records_out
        metrics.finished = time.time()
        return [replace(output, pickled_summary=dump_data(summary))]


def _setting_aside(task: TaskContext, spec: TaskSpec) -> AbstractContextManager[None]:
    """Look after the task's bad records, unless a count bounds them and no file wants them."""
    if spec.rejects is None and isinstance(spec.skip_errors, int):
        return nullcontext()
    from daskmr.runtime.rejecting import setting_aside

    return setting_aside(task, spec)


def _loaded(
    code: Stage | Stored, spec: TaskSpec, summary: Summary
) -> AbstractContextManager[Stage]:
    """Give the stage itself, or a copy of it whose variables are watched for changes."""
    if isinstance(code, Stage):
        return nullcontext(code)
    if spec.rules is None:
        return nullcontext(load_code(fetch(code)))
    task, findings = current(), summary.findings
    return observed(partial(fetch, code), spec.rules, spec.stage, task, summary.part, findings)


def _run(stage: Stage, attempt: Attempt) -> list[Segment]:
    if attempt.summary.part.is_slow:
        stage = stage.on_rows()  # Compiled code would gain little, and takes whole batches.
    if (trail := attempt.spec.trail) and trail.follows_all:
        stage, attempt.spec = trail.following(stage), replace(attempt.spec, is_large=False)
    reader, *transforms, writer = stage.operators
    attempt.steps = stage.steps()
    if stage.library:
        attempt.library = stage.library
    if watch := current().watch:
        watch.run_record = partial(_run_record, stage, attempt)
        if not isinstance(reader, ops.ReadShuffle):
            watch.first_records = partial(_first_records, attempt)
    stream, first = _READERS[type(reader)](reader, attempt), before_the_gate(transforms)
    stream, transforms = _through(transforms[:first], stream, attempt), transforms[first:]
    if transforms and isinstance(transforms[0], ops.CallReducer):  # The gate may give only rows.
        stream = value_order.presorted(transforms[0], stream, attempt.memory)
    stream = gated(stream, stage, [*transforms, writer][0])
    if watch and transforms and isinstance(reader, ops.ReadShuffle):
        # The watch looks at the callbacks' variables between groups, as a cursor lets it do
        # between the records of a source.
        stream = replace(stream, paced=watch.paced)
    stream = _prepared(_through(transforms, stream, attempt), writer, attempt)
    return _WRITERS[type(writer)](writer, stream, attempt)


def _through(operators: Iterable[ops.Operator[Any]], stream: Stream, attempt: Attempt) -> Stream:
    for operator in operators:
        stream = _prepared(stream, operator, attempt)
        stream = _TRANSFORMS[type(operator)](operator, stream, attempt)
    return stream


def _prepared(stream: Stream, following: ops.Operator[Any], attempt: Attempt) -> Stream:
    """Return ``stream``, with its rows as columns if the operator ``following`` gains by that."""
    if attempt.spec.is_large:
        from daskmr.runtime.loops.converting import in_columns

        stream = in_columns(stream, following, attempt)
    if stream.has_columns:
        reuse_memory(attempt.memory.share // 2)
    return stream


def _first_records(attempt: Attempt) -> list[Pair]:
    with own_task():
        return list(mapping.stream_of(read_batches(attempt.splits()), limit=2).pairs())


def _run_record(stage: Stage, attempt: Attempt, record: Pair) -> tuple[list[Pair], Any]:
    """Return the stage's pairs and counters for one record, without adding to the task's own."""
    _, *transforms, writer = stage.on_rows().operators
    trial = TaskContext(TaskMetrics(attempt.memory.metrics.partition), attempt.spec.partitions)
    with own_task(trial):
        memory = TaskMemory(trial, attempt.spec.budget, None, None)
        apart = replace(attempt, memory=memory, spec=replace(attempt.spec, is_large=False))
        pairs = list(_through(transforms, mapping.stream_of([PairBatch([record])]), apart).pairs())
        if isinstance(writer.step, Sort | Top) and callable(writer.step.by):
            pairs = [(writer.step.by(*pair), pair) for pair in pairs]
    return pairs, trial.metrics.counters
