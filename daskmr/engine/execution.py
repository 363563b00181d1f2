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

from daskmr.engine import graphs
from daskmr.engine.feeds import Feed, lookup_table, read, read_in_place, shuffled
from daskmr.engine.folders import Folder
from daskmr.engine.names import title_of
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import plan_stages
from daskmr.engine.runner import Held, Runner, temporary_folder
from daskmr.engine.sizing import UNKNOWN_PARTITION_BYTES
from daskmr.engine.watching import Audience
from daskmr.errors import JobError
from daskmr.figures import JobFigures, Observer, StageFigures
from daskmr.kernels.blocks import Store
from daskmr.kernels.parcels import Summary
from daskmr.kernels.space import INLINE_BYTES
from daskmr.kernels.task import Setup
from daskmr.options import Options
from daskmr.plan import Aggregate, Join, Reduce, Step
from daskmr.records import Sink, Source
from daskmr.sources.coerce import Input
from daskmr.sources.memory import Collection, Items, PartitionSplit
from daskmr.stages import Stage


class Execution:
    """One run of one job."""

    def __init__(
        self, name: str, runner: Runner, options: Options, observers: Sequence[Observer] = ()
    ) -> None:
        self._runner = runner
        self._options = options
        self._folders: list[Folder] = []
        self._rejected = 0
        self.figures = JobFigures(uuid.uuid4().hex, name, "", str(runner), [], time.time())
        self._audience = Audience(self.figures, observers)

    def run(self, steps: Sequence[Step], given: Input, sink: Sink | None) -> Held:
        """Run the job and commit its output. Return the outputs of its last stage."""
        self.figures.source = str(given)
        try:
            with self._audience.following(self._runner):
                return self._run(steps, given, sink)
        except BaseException:
            # Workers must have stopped before their files are removed.
            self._runner.cleanup.close()
            for folder in self._folders:
                folder.remove()
            if sink is not None:
                sink.abort()
            raise
        finally:
            self._folders.clear()

    def _run(self, steps: Sequence[Step], given: Input, sink: Sink | None) -> Held:
        source = self._as_source(given, self._options.limit)
        others = {s.number: self._as_source(s.other) for s in steps if isinstance(s, Join)}
        sizes = {number: other.size() for number, other in others.items()}
        stages = plan_stages(steps, source, others, self._runner.sizing, self._options)
        code = [self._runner.ship(stage) for stage in stages]
        sources = [source, *others.values()]
        if sink is not None:
            sink.prepare([path for each in sources for path in each.files()])
        self._runner.check(sources, sink)
        self.figures.stages += [_figures_of(n, stage) for n, stage in enumerate(stages, 1)]
        self._tell("job_started")

        senders: list[Held] = []
        lookups: list[Held] = []
        bits, combined = 0, False
        for stage, stage_code, figures in zip(stages, code, self.figures.stages):
            setup = self._setup(figures)
            if stage.side:
                feed = read(others[stage.side], self._runner, stage)
                held = self._run_stage(stage_code, replace(setup, bits_out=bits), figures, feed)
                (senders if stage.tail else lookups).append(held)
                continue
            if stage.head is not None:
                feed = shuffled(stage.head, senders, combined, self._runner, setup.title)
            elif senders:
                feed = read_in_place(senders[0])
            else:
                feed = read(source, self._runner, stage, self._options.limit is not None)
                setup = replace(setup, limit=self._options.limit)
            setup = replace(setup, bits_in=bits, sink=sink if stage is stages[-1] else None)
            if stage.tail is not None:
                size = feed.size + sizes.get(stage.tail.number, 0)
                bits = self._runner.sizing.bucket_bits(stage, size)
            setup = replace(setup, bits_out=bits)
            held = self._run_stage(stage_code, setup, figures, feed, lookups)
            for done in *senders, *lookups:
                if done.folder is not None:
                    done.folder.remove()
            senders, lookups, combined = [held], [], stage.combines
        if sink is not None:
            tallies = sink.commit([summary.receipt for summary in senders[0].summaries or ()])
            for task in self.figures.stages[-1].tasks[:1]:
                task.tallies.update(tallies)
        return senders[0]

    def _setup(self, figures: StageFigures) -> Setup:
        title = title_of(self.figures.name, figures)
        return Setup(title, 0, self._runner.sizing.budget, skip_errors=self._options.skip_errors)

    def _as_source(self, given: Input, limit: int | None = None) -> Source:
        """Put an input that workers cannot read for themselves into blocks."""
        if isinstance(given, Partitions) and limit is not None:
            return given.download(limit)
        if isinstance(given, Source):
            return given.pinned()
        if isinstance(given, Items):
            folder = temporary_folder()
            store = Store(lambda: folder.path, INLINE_BYTES)
            self._folders.append(folder)
            blocks = given.spool(store, folder, self._runner.sizing.budget, limit)
            if given.spooled is not None:
                self._folders.remove(folder)
            return blocks
        if isinstance(given, Collection):
            parts = given.collection.to_delayed()
            inputs = [
                List(Task(None, PartitionSplit, given.numbered, TaskRef(part.key)))
                for part in parts
            ]
            feed = Feed(inputs, parts[:1], len(parts) * UNKNOWN_PARTITION_BYTES, foreign=True)
            figures = StageFigures(0, [f"compute {given}"])
            held = self._run_stage(self._runner.ship(Stage()), self._setup(figures), figures, feed)
            return self._runner.keep(held, given.numbered)
        return given

    def _run_stage(
        self,
        code: Any,
        setup: Setup,
        figures: StageFigures,
        feed: Feed,
        lookups: Sequence[Held] = (),
    ) -> Held:
        runner, folder = self._runner, self._runner.stage_folder()
        setup = replace(setup, partitions=len(feed.inputs), size=feed.size)
        setup = replace(setup, stage=figures.number, beacon=runner.beacon)
        if folder is not None:
            self._folders.append(folder)
            setup = replace(setup, shared_folder=folder.path)
        # Each is one key in the graph, so Dask sends it to a worker once.
        shared = [runner.share(f"{self.figures.name} code", code)]
        shared += [lookup_table(lookup, setup.title) for lookup in lookups]
        code_ref, *sides = (graphs.parts(bag)[0] for bag in shared)
        tasks = [
            (runner.call, code_ref, setup, partition, inputs, List(*sides))
            for partition, inputs in enumerate(feed.inputs)
        ]
        bag = graphs.layer(setup.title, tasks, [*shared, *feed.after])
        figures.arrival, figures.task_count, figures.started = feed.arrival, len(tasks), time.time()
        self._tell("stage_started", figures)
        finished = functools.partial(self._task_finished, figures)
        bag, summaries = runner.hold(bag, setup, finished, feed.foreign)
        figures.tasks = sorted(figures.tasks, key=lambda task: task.partition)
        figures.finished = time.time()
        self._tell("stage_finished", figures)
        if summaries is None:
            return Held(bag, None, feed.size)
        return Held(bag, summaries, sum(sum(s.sizes.values()) for s in summaries), folder)

    def _task_finished(self, figures: StageFigures, summary: Summary) -> None:
        task, allowed = summary.figures, self._options.skip_errors
        figures.tasks.append(task)
        self._rejected += len(task.rejected)
        if self._rejected > allowed:
            extra = task.rejected[allowed - self._rejected]
            raise JobError(
                f"{extra.error} (one more bad record than skip_errors={allowed})",
                place=extra.place,
                arguments=(None, extra.record),
            )
        self._tell("task_finished", figures, task)

    def _tell(self, event: str, *details: Any) -> None:
        # Computing a Dask collection comes before the job, as stage 0.
        if not details or details[0].number:
            self._audience.tell(event, *details)


def _figures_of(number: int, stage: Stage) -> StageFigures:
    feeds_reducer = isinstance(stage.tail, Reduce | Aggregate)
    figures = StageFigures(number, stage.words(), shuffles=stage.tail is not None)
    return replace(figures, combines=stage.combines, feeds_reducer=feeds_reducer)
