"""Taking a job through the stages of its plan.

Each stage runs to its end before the tasks of the next are chosen. Their number, their ranges and
the choice of ``foldby`` or ``groupby`` then follow from the data that is really there. A runner
that only builds a graph goes through the same loop, with estimates in place of measured sizes.
"""

from __future__ import annotations

import math
import time
import uuid
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from dask.bag.core import Bag

from daskmr.core.context import NeedsOneProcess, NeedsWholeTasks
from daskmr.core.metrics import JobMetrics, Observer, StageMetrics, TaskMetrics
from daskmr.core.parts import Part, Stopping
from daskmr.core.records import Sink, Source
from daskmr.engine import reusing
from daskmr.engine.balancing import Schedule, stopping_for
from daskmr.engine.inputs import ANY_LAYOUT, collection_input, splits_input, stage_input
from daskmr.engine.observers import Observers
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import inputs_of, is_large, may_compile, plan_for
from daskmr.engine.runner import Outputs, Runner, StageInput, StageOutput, StageTasks
from daskmr.engine.skipping import BadRecords, refuse_if_all_were_bad
from daskmr.engine.spooling import Spool
from daskmr.errors import JobError
from daskmr.io.objects import Blocks, Collection, Input, Inputs, Items, inputs_in
from daskmr.memory.budget import INLINE_BYTES
from daskmr.memory.folders import Folder
from daskmr.options import Options
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Aggregate, Reduce, Step
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize import find_unpicklable
from daskmr.serialize.state.ledger import Ledger
from daskmr.serialize.state.rules import Rules
from daskmr.shuffle.segments import Summary

if TYPE_CHECKING:
    from daskmr.engine.checkpoints.resuming import Checkpoint

#: However many tasks a stage has, no more of its blocks than this pass through Dask.
_INLINE_STAGE_BYTES = 2**20


class Execution:
    """One attempt at one job."""

    def __init__(
        self,
        name: str,
        runner: Runner,
        options: Options,
        rules: Rules,
        spool: Spool,
        observers: Sequence[Observer] = (),
        divides: bool = False,
    ) -> None:
        """If it ``divides``, tasks may stop early, and leave the rest of their input to others."""
        self.metrics = JobMetrics(uuid.uuid4().hex, name, "", str(runner), [], time.time())
        self._runner = runner
        self._options = options
        self._ledger = Ledger(rules)
        self._spool = spool
        self._observers = Observers(self.metrics, observers)
        #: Those that hold the stages' blocks.
        self._folders: list[Folder] = []
        self._bad = BadRecords(options, self.metrics)
        self._is_large = False
        self._divides = divides
        self.checkpoint: Checkpoint | None = None
        #: What the plan and the blocks of its input rest on. A checkpoint keeps that the same.
        self._sizing = runner.sizing
        self._stages: Sequence[Stage] = ()
        #: That of the stage which is running.
        self._schedule: Schedule | None = None

    def run(self, steps: Sequence[Step], given: Input, sink: Sink | None = None) -> StageOutput:
        """Run the job and commit its output. Return the output of its last stage."""
        self.metrics.source = str(given)
        try:
            with self._observers.following(self._runner.client, self._runner.inbox):
                return self._run_plan(steps, given, sink)
        except BaseException as error:
            if self.checkpoint and isinstance(error, JobError):
                self.checkpoint.note_failure(self._bad.room(self._stages))
            self._runner.cleanup.close()  # Workers must stop before their files are removed.
            for folder in self._folders:
                folder.remove()
            for each in filter(None, (self._bad.sink, sink)):
                each.abort()
            # A stage's one task may change its variables as it likes, but several may not.
            # A front end's may not in any case, since its script reads them.
            is_divided = self._divides and self._schedule and self._schedule.has_divided_lone_task
            could_be_alone = is_divided and not self._options.front_end.script_reads
            if could_be_alone and isinstance(error, NeedsOneProcess):
                raise NeedsWholeTasks from None
            raise
        finally:
            self._folders.clear()

    def _run_plan(self, steps: Sequence[Step], given: Input, sink: Sink | None) -> StageOutput:
        givens, saved = inputs_of(steps, given), None
        if self._options.checkpoint is not None:
            from daskmr.engine.checkpoints.resuming import Checkpoint

            saved = Checkpoint(self.metrics.name, givens.values(), self._runner, self._options)
            self.checkpoint, self._sizing = saved, saved.sizing
        sources = {number: self._as_source(each, number) for number, each in givens.items()}
        plan = plan_for(steps, sources, self._sizing, self._options)
        self.metrics.may_compile = any(may_compile(s, self._options) for s in sources.values())
        self._is_large |= self.metrics.may_compile
        # Whatever can refuse the job does so before its first task runs.
        codes = [self._serialize(stage) for stage in plan.stages]
        sinks = list(filter(None, (sink, self._bad.sink)))
        for output in sinks:
            output.prepare([path for source in sources.values() for path in source.files()])
        if saved:
            saved.begin(plan, steps)
            sinks.append(cast(Sink, saved.folder))  # Workers write there too.
        self._runner.check_files(list(sources.values()), sinks)
        self._stages = plan.stages
        self.metrics.stages += map(_metrics_of, plan.stages)
        self._observers.tell("job_started")

        outputs: dict[int, StageOutput] = {}
        for stage, code, metrics in zip(plan.stages, codes, self.metrics.stages):
            title, layout = self._title(metrics), saved.layout(stage) if saved else ANY_LAYOUT
            inputs = stage_input(stage, plan, outputs, self._runner, title, self._serialize, layout)
            its_sink = sink if stage is plan.stages[-1] else None
            if not saved and (side := reusing.join_side(stage, sources, self._runner.sizing)):
                outputs[stage.number] = self._join_side(side, stage, code, metrics, inputs)
            else:
                outputs[stage.number] = self._run_stage(stage, code, metrics, inputs, its_sink)
            if saved:
                saved.stage_finished(stage, outputs[stage.number].summaries)
            self._bad.check_share(plan.stages)
            later = {number for each in plan.stages[stage.number :] for number in each.reads}
            for used in map(outputs.pop, set(stage.reads) - later):
                if used.folder and used.folder in self._folders:
                    used.folder.remove()

        [result] = outputs.values()
        self._ledger.finish()
        if result.summaries and not self.metrics.stages[-1].total("records_out"):
            from daskmr.engine.headers import expected_fields

            self.metrics.expected_fields = expected_fields(steps, sources[ops.MAIN_SOURCE])
        if sink is not None:
            sink.expect(self.metrics.expected_fields)
            tallies = sink.commit(_receipts(sink, result))
            self.metrics.stages[-1].tasks[0].tallies.update(tallies)
        self._bad.commit()
        return result

    def _as_source(self, given: Input, number: int) -> Source:
        """Return an input as a source. One that workers cannot read themselves goes into blocks."""
        limit = self._options.limit if number == ops.MAIN_SOURCE else None
        if isinstance(given, Inputs) or len(inputs_in(given)) > 1:
            from daskmr.io.unions import Union

            return Union([self._as_source(one, number) for one in inputs_in(given)])
        if isinstance(given, Items):
            return self._spool.source(given, self._sizing.budget, limit)
        if isinstance(given, Collection):
            # A Dask collection is computed before the job, as stage 0.
            stage = Stage(0, (ops.Read(), ops.Write()))
            metrics = StageMetrics(0, [f"compute {given}"])
            code = self._serialize(stage)
            output = self._run_stage(stage, code, metrics, collection_input(given), None)
            source = self._runner.as_source(output, given.numbered)
            source.fields = given.header()
            return source
        if isinstance(given, Partitions) and limit is not None:
            return given.download(limit)
        if isinstance(given, Blocks) and self._runner.sizing.is_local and limit is None:
            return given if self.checkpoint else self._quickest_form(given)
        return given.pinned()

    def _quickest_form(self, result: Blocks) -> Blocks:
        """Return a ``Result``, or its copy in columns if it is large and has been read before."""
        kept, weight = reusing.kept_with(result), sum(block.weight for block in result.blocks)
        if not is_large(weight, self._options) or result.has_columns():
            return result
        kept.uses += 1
        if kept.uses == 2:
            stage, metrics = reusing.TO_COLUMNS, StageMetrics(0, [f"store {result} as columns"])
            inputs = splits_input(result, self._runner, stage)
            self._is_large = True
            output = self._run_stage(stage, self._serialize(stage), metrics, inputs, None)
            copy = self._runner.as_source(self._lasting(output))
            if isinstance(copy, Blocks) and copy.has_columns():
                kept.in_columns = copy
                reusing.kept_with(copy)
        return kept.in_columns or result

    def _join_side(
        self, side: Blocks, stage: Stage, code: Bag, metrics: StageMetrics, inputs: StageInput
    ) -> StageOutput:
        """Return the output of a stage that only hands a ``Result`` to a join. It may not run."""
        if isinstance(writer := stage.writer, ops.WriteShuffle):
            kept, sizing = reusing.kept_with(side), self._runner.sizing
            settings = writer.left is None, inputs.bits_out, sizing.budget
            if kept.shuffled is None or kept.shuffled[0] != settings:
                # The next job's other side may have other keys, so none is left out.
                inputs.broadcasts = [None] * len(inputs.broadcasts)
                output = self._run_stage(stage, code, metrics, inputs, None)
                kept.shuffled = settings, self._lasting(output)
                return output
            output = kept.shuffled[1]
        else:
            output = reusing.as_table(side)
        metrics.task_count, metrics.started = 1, time.time()
        self._observers.tell("stage_started", metrics)
        task = TaskMetrics(0, "the driver", metrics.started, metrics.started)
        task.records_in = task.records_mapped = task.records_out = len(side)
        task.tallies["results joined where they were"] += 1
        metrics.tasks, metrics.finished = [task], time.time()
        self._observers.tell("task_finished", metrics, task)
        self._observers.tell("stage_finished", metrics)
        return output

    def _lasting(self, output: StageOutput) -> StageOutput:
        """Let the files of ``output`` outlast this job, for as long as anything refers to it."""
        self._folders = [folder for folder in self._folders if folder is not output.folder]
        return output

    def _serialize(self, stage: Stage) -> Bag:
        try:
            return self._runner.code_layer(f"{self.metrics.name} code", stage)
        except JobError:
            if not self._options.front_end.script_reads:
                raise
            # In one process, such a script has no need to pickle anything.
            name, culprit = find_unpicklable(stage)
            kind = type(culprit).__name__
            raise NeedsOneProcess(f"{name!r}, a {kind}, cannot be sent to another") from None

    def _title(self, stage: StageMetrics) -> str:
        return f"{self.metrics.name} stage {stage.number} ({', '.join(stage.steps)})"

    def _run_stage(
        self, stage: Stage, code: Bag, metrics: StageMetrics, inputs: StageInput, sink: Sink | None
    ) -> StageOutput:
        """Run a stage, and again if some of its tasks lacked a guard on shared state."""
        self._is_large |= is_large(inputs.size, self._options)
        while True:
            if folder := self._runner.stage_folder():
                self._folders.append(folder)
            spec = TaskSpec(
                title=self._title(metrics),
                partitions=inputs.count,
                budget=self._runner.sizing.budget,
                bits_in=inputs.bits_in,
                bits_out=inputs.bits_out,
                size=inputs.size,
                is_large=self._is_large,
                skip_errors=self._options.skip_errors,
                rejects=self._bad.sink,
                sink=sink,
                shared_folder=folder.path if folder else None,
                inline_bytes=min(INLINE_BYTES, _INLINE_STAGE_BYTES // inputs.count),
                stage=stage.number,
                heartbeat=self._observers.heartbeat,
                rules=self._ledger.begin_stage(stage.steps()),
                is_timed=stage.is_timed,
                stopping=self._stopping(stage, inputs),
            )
            done: list[Part] = []
            if self.checkpoint and stage.number:
                stopping = partial(self._stopping, stage, inputs)
                spec, done = self.checkpoint.saving(stage, inputs, spec, stopping)
            schedule = Schedule(inputs.count, self._runner.sizing.slots, metrics, done)
            self._schedule = schedule
            tasks = StageTasks(spec, code, inputs, isinstance(stage.writer, ops.Write), schedule)
            metrics.arrival = inputs.arrival
            outputs, summaries = self._run_tasks(tasks, metrics)
            if not self._ledger.must_repeat():
                break
            metrics.tasks, metrics.updates = [], {}
        refuse_if_all_were_bad(metrics)
        metrics.finished = time.time()
        self._observers.tell("stage_finished", metrics)
        size = sum(each.nbytes for each in summaries) if summaries else inputs.size
        return StageOutput(outputs, summaries, size, folder, inputs.bits_out)

    def _stopping(
        self, stage: Stage, inputs: StageInput, seconds: float = math.inf
    ) -> Stopping | None:
        if not (self._divides and stage.number and inputs.is_repeatable):
            return None
        later = self._stages[stage.number :]
        return stopping_for(stage, later, self._runner.sizing, seconds)

    def _run_tasks(self, tasks: StageTasks, metrics: StageMetrics) -> tuple[Outputs, list[Summary]]:
        summaries: list[Summary] = []

        def finished(summary: Summary) -> None:
            task = summary.metrics
            # A part of a shuffle's partition may find its records counted by an earlier one.
            had_input = bool(task.records_in or task.records_out) or summary.part.stop is not None
            self._ledger.task_finished(summary.part, summary.findings, had_input)
            if summaries:
                summaries[0].take_sizes(summary)
            summaries.append(summary)
            metrics.tasks.append(task)
            self._bad.task_finished(task)
            self._observers.tell("task_finished", metrics, task)

        metrics.started = time.time()
        self._observers.tell("stage_started", metrics)
        outputs = self._runner.run_stage(tasks, finished)
        summaries.sort(key=lambda summary: summary.metrics.origin)
        metrics.tasks = [summary.metrics for summary in summaries]
        return outputs, summaries


def _receipts(sink: Sink, output: StageOutput) -> list[Any]:
    """Return a receipt for each partition, so that the files do not show which had many tasks."""
    receipts = [[output.summaries[n].receipt for n in own] for own in output.by_partition()]
    return [own[0] if len(own) == 1 else sink.joined(own) for own in receipts]


def _metrics_of(stage: Stage) -> StageMetrics:
    notes = (note for operator in stage.operators for note in operator.notes)
    return StageMetrics(
        stage.number,
        stage.labels(),
        shuffles=isinstance(stage.writer, ops.WriteShuffle),
        not_compiled=[note for note in notes if " not compiled: " in note],
        combines=stage.combines,
        feeds_reducer=isinstance(stage.writer.step, Reduce | Aggregate),
    )
