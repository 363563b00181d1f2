"""Taking a job through its stages.

Each stage runs to its end before the next is planned. The next one's task count, its ranges and
its choice of ``foldby`` or ``groupby`` then follow from the data that is really there. A runner
that only builds a graph gets the same steps, with estimates in place of the measured sizes.
"""

from __future__ import annotations

import functools
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dask.task_spec import List, Task, TaskRef

from daskmr.core.context import NeedsOneProcess
from daskmr.core.metrics import FAILED_CALLS, JobMetrics, Observer, StageMetrics
from daskmr.core.records import Sink, Source
from daskmr.engine import graphs
from daskmr.engine.inputs import StageInput, lookup_table, read, read_in_place, shuffled
from daskmr.engine.names import title_of
from daskmr.engine.observers import Observers
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import plan_stages
from daskmr.engine.runner import Runner, StageOutput, temporary_folder
from daskmr.errors import JobError
from daskmr.io.sources.coerce import Input
from daskmr.io.sources.memory import Collection, Items, PartitionSplit
from daskmr.memory.blocks import Store
from daskmr.memory.budget import INLINE_BYTES
from daskmr.memory.folders import Folder
from daskmr.options import Options
from daskmr.plan.sizing import UNKNOWN_PARTITION_BYTES
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Aggregate, Join, Reduce, Step
from daskmr.runtime.task import TaskSpec
from daskmr.serialize import find_unpicklable
from daskmr.serialize.state.ledger import Ledger
from daskmr.serialize.state.rules import Rules
from daskmr.serialize.state.variables import steps_in
from daskmr.shuffle.segments import Summary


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
        source = self._as_source(given, self._options.limit)
        others = {s.number: self._as_source(s.other) for s in steps if isinstance(s, Join)}
        sizes = {number: other.size() for number, other in others.items()}
        stages = plan_stages(steps, source, others, self._runner.sizing, self._options)
        code = [self._ship(stage) for stage in stages]
        sources = [source, *others.values()]
        if sink is not None:
            sink.prepare([path for each in sources for path in each.files()])
        self._runner.check(sources, sink)
        self.metrics.stages += [_figures_of(n, stage) for n, stage in enumerate(stages, 1)]
        self._tell("job_started")

        senders: list[StageOutput] = []
        lookups: list[StageOutput] = []
        bits, combined = 0, False
        for stage, stage_code, metrics in zip(stages, code, self.metrics.stages):
            spec = self._setup(metrics)
            if stage.side:
                feed = read(others[stage.side], self._runner, stage)
                held = self._run_stage(
                    stage, stage_code, replace(spec, bits_out=bits), metrics, feed
                )
                (senders if stage.tail else lookups).append(held)
                continue
            if stage.head is not None:
                feed = shuffled(stage.head, senders, combined, self._runner, spec.title)
            elif senders:
                feed = read_in_place(senders[0])
            else:
                feed = read(source, self._runner, stage, self._options.limit is not None)
                spec = replace(spec, limit=self._options.limit)
            spec = replace(spec, bits_in=bits, sink=sink if stage is stages[-1] else None)
            if stage.tail is not None:
                size = feed.size + sizes.get(stage.tail.number, 0)
                bits = self._runner.sizing.bucket_bits(stage, size)
            spec = replace(spec, bits_out=bits)
            held = self._run_stage(stage, stage_code, spec, metrics, feed, lookups)
            for done in *senders, *lookups:
                if done.folder is not None:
                    done.folder.remove()
            senders, lookups, combined = [held], [], stage.combines
        self._ledger.finish()
        if sink is not None:
            tallies = sink.commit([summary.receipt for summary in senders[0].summaries or ()])
            for task in self.metrics.stages[-1].tasks[:1]:
                task.tallies.update(tallies)
        return senders[0]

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

    def _setup(self, metrics: StageMetrics) -> TaskSpec:
        title = title_of(self.metrics.name, metrics)
        return TaskSpec(title, 0, self._runner.sizing.budget, skip_errors=self._options.skip_errors)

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
            feed = StageInput(inputs, parts[:1], len(parts) * UNKNOWN_PARTITION_BYTES, foreign=True)
            metrics = StageMetrics(0, [f"compute {given}"])
            code = self._runner.ship(Stage())
            held = self._run_stage(Stage(), code, self._setup(metrics), metrics, feed)
            return self._runner.keep(held, given.numbered)
        return given

    def _run_stage(
        self,
        stage: Stage,
        code: Any,
        spec: TaskSpec,
        metrics: StageMetrics,
        feed: StageInput,
        lookups: Sequence[StageOutput] = (),
    ) -> StageOutput:
        """Run a stage, and again if some of its tasks lacked a guard that others had."""
        rejected = self._rejected
        while True:
            rules = self._ledger.begin_stage(steps_in(stage))
            held = self._run_tasks(code, replace(spec, rules=rules), metrics, feed, lookups)
            if not self._ledger.must_repeat():
                break
            metrics.tasks, metrics.readings, self._rejected = [], {}, rejected
        _refuse_if_all_were_bad(metrics)
        metrics.finished = time.time()
        self._tell("stage_finished", metrics)
        return held

    def _run_tasks(
        self,
        code: Any,
        spec: TaskSpec,
        metrics: StageMetrics,
        feed: StageInput,
        lookups: Sequence[StageOutput],
    ) -> StageOutput:
        runner, folder = self._runner, self._runner.stage_folder()
        spec = replace(spec, partitions=len(feed.inputs), size=feed.size)
        spec = replace(spec, stage=metrics.number, heartbeat=runner.heartbeat)
        if folder is not None:
            self._folders.append(folder)
            spec = replace(spec, shared_folder=folder.path)
        # Each is one key in the graph, so Dask sends it to a worker once.
        shared = [runner.share(f"{self.metrics.name} code", code)]
        shared += [lookup_table(lookup, spec.title) for lookup in lookups]
        code_ref, *sides = (graphs.parts(bag)[0] for bag in shared)
        tasks = [
            (runner.call, code_ref, spec, partition, inputs, List(*sides))
            for partition, inputs in enumerate(feed.inputs)
        ]
        bag = graphs.layer(spec.title, tasks, [*shared, *feed.after])
        metrics.arrival, metrics.task_count, metrics.started = feed.arrival, len(tasks), time.time()
        self._tell("stage_started", metrics)
        finished = functools.partial(self._task_finished, metrics)
        bag, summaries = runner.hold(bag, spec, finished, feed.foreign)
        metrics.tasks = sorted(metrics.tasks, key=lambda task: task.partition)
        if summaries is None:
            return StageOutput(bag, None, feed.size)
        return StageOutput(bag, summaries, sum(sum(s.sizes.values()) for s in summaries), folder)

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


def _figures_of(number: int, stage: Stage) -> StageMetrics:
    feeds_reducer = isinstance(stage.tail, Reduce | Aggregate)
    metrics = StageMetrics(number, stage.words(), shuffles=stage.tail is not None)
    return replace(metrics, combines=stage.combines, feeds_reducer=feeds_reducer)
