"""Taking a job through its stages.

Each stage runs to its end before the next is planned. The next one's task count, its ranges and
its choice of ``foldby`` or ``groupby`` then follow from the data that is really there. A runner
that only builds a graph gets the same steps, with estimates in place of the measured sizes.
"""

from __future__ import annotations

import functools
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import List, Task, TaskRef

from daskmr.core.context import NeedsOneProcess
from daskmr.core.metrics import FAILED_CALLS, JobMetrics, Observer, StageMetrics
from daskmr.core.records import Sink, Source
from daskmr.engine import graphs
from daskmr.engine.inputs import StageInput, broadcast, stage_input
from daskmr.engine.names import title_of
from daskmr.engine.observers import Observers
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import Plan, inputs_of, plan_for
from daskmr.engine.runner import Runner, StageOutput, temporary_folder
from daskmr.errors import JobError
from daskmr.io.sources.coerce import Input
from daskmr.io.sources.memory import Collection, Items, PartitionSplit
from daskmr.memory.blocks import Store
from daskmr.memory.budget import INLINE_BYTES
from daskmr.memory.folders import Folder
from daskmr.options import Options
from daskmr.plan import operators as ops
from daskmr.plan.sizing import UNKNOWN_PARTITION_BYTES
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Aggregate, Join, Reduce, Step
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize import find_unpicklable
from daskmr.serialize.state.ledger import Ledger
from daskmr.serialize.state.rules import Rules
from daskmr.shuffle.segments import Summary


@dataclass
class _StageRun:
    """A stage that is ready to run."""

    stage: Stage
    #: The stage as the runner ships it.
    code: Any
    metrics: StageMetrics
    input: StageInput
    #: Those of earlier stages, by number.
    outputs: Mapping[int, StageOutput] = field(default_factory=dict)
    bits: int = 0
    sink: Sink | None = None


class Execution:
    """One run of one job."""

    def __init__(
        self,
        name: str,
        runner: Runner,
        options: Options,
        rules: Rules,
        observers: Sequence[Observer] = (),
        spooled: dict[int, Source] | None = None,
    ) -> None:
        #: The iterables that are in blocks, by id. A second attempt may not read them again.
        self._spooled = {} if spooled is None else spooled
        self._spool_folders: list[Folder] = []
        self._ledger = Ledger(rules)
        self._runner = runner
        self._options = options
        self._folders: list[Folder] = []
        self._rejected = 0
        self.metrics = JobMetrics(uuid.uuid4().hex, name, "", str(runner), [], time.time())
        self._audience = Observers(self.metrics, observers)

    def run(self, steps: Sequence[Step], given: Input, sink: Sink | None) -> StageOutput:
        """Run the job and commit its output. Return the outputs of its last stage."""
        self.metrics.source = str(given)
        try:
            with self._audience.following(self._runner):
                return self._run(steps, given, sink)
        except BaseException as error:
            # Workers must have stopped before their files are removed.
            self._runner.cleanup.close()
            if not isinstance(error, NeedsOneProcess):
                self._folders += self._spool_folders
            for folder in self._folders:
                folder.remove()
            if sink is not None:
                sink.abort()
            raise
        finally:
            self._folders.clear()
            self._spool_folders.clear()
            self._spooled = {}

    def _run(self, steps: Sequence[Step], given: Input, sink: Sink | None) -> StageOutput:
        sources = {
            number: self._as_source(
                each, self._options.limit if number == ops.MAIN_SOURCE else None
            )
            for number, each in inputs_of(steps, given).items()
        }
        plan = plan_for(steps, sources, self._runner.sizing, self._options)
        code = [self._ship(stage) for stage in plan.stages]
        if sink is not None:
            sink.prepare([path for source in sources.values() for path in source.files()])
        self._runner.check(list(sources.values()), sink)
        self.metrics.stages += map(_metrics_of, plan.stages)
        self._tell("job_started")

        outputs: dict[int, StageOutput] = {}
        for stage, its_code, metrics in zip(plan.stages, code, self.metrics.stages):
            title = title_of(self.metrics.name, metrics)
            stage_in = stage_input(stage, plan, outputs, self._runner, title)
            bits = self._bucket_bits(stage, stage_in.size, plan, outputs)
            its_sink = sink if stage is plan.stages[-1] else None
            run = _StageRun(stage, its_code, metrics, stage_in, outputs, bits, its_sink)
            outputs[stage.number] = self._run_stage(run)
            # Each output has one reader.
            for output in map(outputs.pop, stage.reads):
                if output.folder is not None:
                    output.folder.remove()
        [result] = outputs.values()
        self._ledger.finish()
        if sink is not None:
            tallies = sink.commit([summary.receipt for summary in result.summaries or ()])
            for task in self.metrics.stages[-1].tasks[:1]:
                task.tallies.update(tallies)
        return result

    def _bucket_bits(
        self, stage: Stage, size: int, plan: Plan, outputs: Mapping[int, StageOutput]
    ) -> int:
        """Return how many bits of the hash choose the buckets that ``stage`` writes."""
        writer = stage.writer
        if not isinstance(writer, ops.WriteShuffle):
            return 0
        if writer.left is not None:
            return outputs[writer.left].bits
        if isinstance(writer.step, Join):
            size += plan.sources[writer.step.number].size()
        return self._runner.sizing.bucket_bits(stage, size)

    def _ship(self, stage: Stage) -> Any:
        try:
            return self._runner.ship(stage)
        except JobError:
            if not self._options.sharing.script_reads:
                raise
            # In one process, such a script has no need to pickle anything.
            name, culprit = find_unpicklable(stage)
            kind = type(culprit).__name__
            raise NeedsOneProcess(f"{name!r}, a {kind}, cannot be sent to another") from None

    def _as_source(self, given: Input, limit: int | None = None) -> Source:
        """Put an input that workers cannot read for themselves into blocks."""
        if isinstance(given, Partitions) and limit is not None:
            return given.download(limit)
        if isinstance(given, Source):
            return given.pinned()
        if isinstance(given, Items):
            if id(given) not in self._spooled:
                folder = temporary_folder()
                store = Store(lambda: folder.path, INLINE_BYTES)
                self._spool_folders.append(folder)
                self._spooled[id(given)] = given.spool(
                    store, folder, self._runner.sizing.budget, limit
                )
                if given.spooled is not None:
                    self._spool_folders.remove(folder)
            return self._spooled[id(given)]
        if isinstance(given, Collection):
            parts = given.collection.to_delayed()
            inputs = [
                List(Task(None, PartitionSplit, given.numbered, TaskRef(part.key)))
                for part in parts
            ]
            size = len(parts) * UNKNOWN_PARTITION_BYTES
            stage, metrics = (
                Stage(0, (ops.Read(), ops.Write())),
                StageMetrics(0, [f"compute {given}"]),
            )
            stage_in = StageInput(inputs, parts[:1], size, foreign=True)
            output = self._run_stage(_StageRun(stage, self._ship(stage), metrics, stage_in))
            return self._runner.keep(output, given.numbered)
        return given

    def _run_stage(self, run: _StageRun) -> StageOutput:
        """Run a stage, and again if some of its tasks lacked a guard that others had."""
        rejected, metrics = self._rejected, run.metrics
        while True:
            output = self._run_tasks(run, self._ledger.begin_stage(run.stage.steps()))
            if not self._ledger.must_repeat():
                break
            metrics.tasks, metrics.readings, self._rejected = [], {}, rejected
        _refuse_if_all_were_bad(metrics)
        metrics.finished = time.time()
        self._tell("stage_finished", metrics)
        return output

    def _run_tasks(self, run: _StageRun, rules: Rules) -> StageOutput:
        runner, metrics, stage_in = self._runner, run.metrics, run.input
        if folder := runner.stage_folder():
            self._folders.append(folder)
        senders = [run.outputs[number] for number in run.stage.reader.reads]
        spec = TaskSpec(
            title=title_of(self.metrics.name, metrics),
            partitions=len(stage_in.inputs),
            budget=runner.sizing.budget,
            bits_in=senders[0].bits if senders else 0,
            bits_out=run.bits,
            size=stage_in.size,
            skip_errors=self._options.skip_errors,
            sink=run.sink,
            shared_folder=folder.path if folder else None,
            stage=metrics.number,
            heartbeat=runner.heartbeat,
            rules=rules,
        )
        # Each is one key in the graph, so Dask sends it to a worker once.
        shared = [runner.share(f"{self.metrics.name} code", run.code)]
        shared += [broadcast(run.outputs[number], spec.title) for number in run.stage.broadcasts]
        code, *tables = (graphs.parts(bag)[0] for bag in shared)
        tasks = [
            (runner.call, code, spec, partition, inputs, List(*tables))
            for partition, inputs in enumerate(stage_in.inputs)
        ]
        bag = graphs.layer(spec.title, tasks, [*shared, *stage_in.after])
        metrics.arrival, metrics.task_count = stage_in.arrival, len(tasks)
        metrics.started = time.time()
        self._tell("stage_started", metrics)
        finished = functools.partial(self._task_finished, metrics)
        bag, summaries = runner.hold(bag, spec, finished, stage_in.foreign)
        metrics.tasks = sorted(metrics.tasks, key=lambda task: task.partition)
        if summaries is None:
            return StageOutput(bag, None, stage_in.size, bits=run.bits)
        size = sum(sum(summary.sizes.values()) for summary in summaries)
        return StageOutput(bag, summaries, size, folder, run.bits)

    def _task_finished(self, metrics: StageMetrics, summary: Summary) -> None:
        task, allowed = summary.metrics, self._options.skip_errors
        self._ledger.task_finished(task.partition, summary.findings, task.records_in > 0)
        metrics.tasks.append(task)
        self._rejected += len(task.rejected)
        if self._rejected > allowed:
            extra = task.rejected[allowed - self._rejected]
            raise JobError(
                f"{extra.error} (one more bad record than skip_errors={allowed})",
                place=extra.place,
                arguments=(None, extra.record),
            )
        self._tell("task_finished", metrics, task)

    def _tell(self, event: str, *details: Any) -> None:
        # Computing a Dask collection comes before the job, as stage 0.
        if not details or details[0].number:
            self._audience.tell(event, *details)


def _refuse_if_all_were_bad(stage: StageMetrics) -> None:
    """Fail if ``skip_errors`` has set aside all of a stage's input."""
    rejected = [record for task in stage.tasks for record in task.rejected]
    failed_calls = sum(task.tallies[FAILED_CALLS] for task in stage.tasks)
    if rejected and not stage.total("records_out") and failed_calls >= stage.total("records_in"):
        place, record, error = rejected[0]
        raise JobError(
            f"{error} (and no record is good, so skip_errors would leave nothing)",
            place=place,
            arguments=(None, record),
        )


def _metrics_of(stage: Stage) -> StageMetrics:
    return StageMetrics(
        stage.number,
        stage.labels(),
        shuffles=isinstance(stage.writer, ops.WriteShuffle),
        combines=stage.combines,
        feeds_reducer=isinstance(stage.writer.step, Reduce | Aggregate),
    )
