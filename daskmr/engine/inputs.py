"""The inputs of a stage's tasks: splits of a source, an earlier output, or a shuffle.

An input describes its part of the graph anew each time that it is asked. If an earlier task has had
to run again meanwhile, the graph then refers to that task's new output.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from dask.bag.core import Bag
from dask.task_spec import List, Task, TaskRef

from daskmr.core.records import Source
from daskmr.engine import graphs, merging
from daskmr.engine.partitions import Partitions, split_of
from daskmr.engine.planning import Plan
from daskmr.engine.runner import Arguments, Runner, StageInput, StageOutput
from daskmr.io.objects import Collection, PartitionSplit
from daskmr.plan import operators as ops
from daskmr.plan.sizing import UNKNOWN_PARTITION_BYTES, uses_foldby
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Join
from daskmr.runtime.calls import blaming
from daskmr.runtime.spec import TaskSpec
from daskmr.shuffle.routing import Route, Router
from daskmr.shuffle.segments import pickled_summary


class Layout(NamedTuple):
    """What a checkpoint asks of the way in which a stage is cut."""

    #: The ``wanted`` and the ``bits_out`` of the run that began the stage, if one has.
    wanted: int | None = None
    bits_out: int | None = None
    #: If not, the fewest tasks, and the most bytes for each.
    least: int = 1
    most_bytes: int = sys.maxsize

    def tasks(self, usual: int, size: int) -> int:
        """Return how many tasks should take in ``size`` bytes, in place of the ``usual`` number."""
        return self.wanted or max(usual, self.least, -(-size // self.most_bytes))


ANY_LAYOUT = Layout()


def stage_input(
    stage: Stage,
    plan: Plan,
    outputs: Mapping[int, StageOutput],
    runner: Runner,
    title: str,
    code_of: Callable[[Stage], Bag],
    layout: Layout = ANY_LAYOUT,
) -> StageInput:
    """Return what ``stage`` reads, given the ``outputs`` of earlier stages."""
    reader, writer = stage.reader, stage.writer
    earlier = [outputs[number] for number in reader.reads]
    if isinstance(reader, ops.ReadShuffle):
        sender = plan.stages[reader.reads[0] - 1]
        found = _shuffled(reader, sender, earlier, runner, title, code_of, layout)
    elif isinstance(reader, ops.Read):
        source = plan.sources[reader.source]
        found = splits_input(source, runner, stage, reader.limit is not None, layout)
    else:
        found = _as_they_are(earlier[0])
    tables: dict[int, StageOutput | None] = {n: outputs[n] for n in stage.broadcasts}
    if isinstance(writer, ops.WriteShuffle) and writer.left is not None:
        left = outputs[writer.left]
        found.bits_out = left.bits  # Both sides of a join use the same buckets.
        if writer.reads and not (left.summaries and runner.sizing.filters(left.size, found.size)):
            tables[writer.left] = None
    elif isinstance(writer, ops.WriteShuffle):
        other = plan.sources[writer.step.number].size() if isinstance(writer.step, Join) else 0
        found.bits_out = layout.bits_out or runner.sizing.bucket_bits(stage, found.size + other)
    found.broadcasts = [table.outputs if table else None for table in tables.values()]
    return found


def collection_input(given: Collection) -> StageInput:
    """Return the input of the stage that computes a Dask collection of the user's."""
    delayed = given.collection.to_delayed()
    inputs = [List(Task(None, PartitionSplit, given.numbered, TaskRef(p.key))) for p in delayed]
    size = len(delayed) * UNKNOWN_PARTITION_BYTES
    # ``to_delayed`` drops a persisted collection's futures, which a task that runs again needs.
    return StageInput(len(delayed), partial(_holding, given, (inputs, delayed[:1])), size)


def _holding(
    owner: object, arguments: Arguments, run: merging.RunTask, spec: TaskSpec
) -> Arguments:
    return arguments


def splits_input(
    source: Source,
    runner: Runner,
    stage: Stage,
    in_one_task: bool = False,
    layout: Layout = ANY_LAYOUT,
) -> StageInput:
    """Return the input of a stage that reads ``source``."""
    size, upstream = source.size(), []
    count = 1 if in_one_task else layout.tasks(runner.sizing.reading_tasks(size, stage), size)
    describers: list[Callable[[], Arguments]] = []
    for one, share in zip(source.sources(), source.shares(count)):
        if isinstance(one, Partitions) and one.client is runner.client:
            describers.append(one.in_place(share, runner.is_lazy))
            upstream.append(one.output.outputs)
        else:
            describers.append(partial(_as_given, runner.splits(one, share)))

    def describe() -> Arguments:
        cut, afters = zip(*(describer() for describer in describers))
        tasks = [[*chain(*cut)]] if in_one_task else source.dealt(cut, count)
        return [List(*splits) for splits in tasks], [*chain(*afters)]

    is_repeatable = all(one.is_repeatable() for one in source.sources())
    known = len(describe()[0]), lambda run, spec: describe(), size, upstream
    return StageInput(*known, is_repeatable=is_repeatable, wanted=count)


def _as_given(splits: list[Any]) -> Arguments:
    return splits, []


def _as_they_are(earlier: StageOutput) -> StageInput:
    """Return the input of a stage that reads each partition of the one before."""
    outputs, partitions = earlier.outputs, earlier.by_partition()

    def inputs(run: merging.RunTask, spec: TaskSpec) -> Arguments:
        refs, after = outputs.in_graph()
        return [List(*(Task(None, split_of, refs[n]) for n in own)) for own in partitions], after

    return StageInput(len(partitions), inputs, earlier.size, [outputs], "previous stage")


def _shuffled(
    reader: ops.ReadShuffle[Any],
    sender: Stage,
    earlier: Sequence[StageOutput],
    runner: Runner,
    title: str,
    code_of: Callable[[Stage], Bag],
    layout: Layout,
) -> StageInput:
    """Return the inputs that come through the shuffle that ``reader`` reads."""
    step, sizing, bits = reader.step, runner.sizing, earlier[0].bits
    size, upstream = sum(each.size for each in earlier), [each.outputs for each in earlier]
    summaries = [summary for each in earlier for summary in each.summaries]
    count, exactly = sizing.receiving_tasks(step, size)
    count = wanted = count if exactly else layout.tasks(count, size)
    router, route, lanes = Router.of(step, count), None, count
    if summaries:
        with blaming(step):
            route = router.route(summaries)
        count = count if exactly else len(route.sizes)
        lanes = min(count, sizing.lanes(sum(summary.blocks for summary in summaries)))
    largest = max((summary.nbytes for summary in summaries), default=size)
    merges = sizing.merges(len(upstream[0]), largest) and len(earlier) == 1
    merging_stage = sender.merging() if merges else None
    merging_code = code_of(merging_stage) if merging_stage else None
    by_foldby = bool(merging_code) or uses_foldby(step, sender.combines and len(earlier) == 1, size)

    def inputs(run: merging.RunTask, spec: TaskSpec) -> Arguments:
        described = [outputs.in_graph() for outputs in upstream]
        senders = [ref for refs, _ in described for ref in refs]
        after = [bag for _, bags in described for bag in bags]
        if route:
            routes = graphs.data_layer(f"{title} plan", [route])
        else:  # The senders have not run, so a task of the graph works out the route.
            reports = graphs.layer(
                f"{title} report", [(pickled_summary, s) for s in senders], after
            )
            routes = graphs.gathered(f"{title} plan", partial(_route, router), reports)
        if not by_foldby:
            return graphs.by_groupby(title, senders, routes, count, lanes, after)
        merger = None
        if merging_code:
            spec = replace(spec, bits_out=bits, sink=None, heartbeat=None, rules=None, saving=None)
            merger = Task(None, merging.Merger, run, *graphs.partitions_of(merging_code), spec)
            after.append(merging_code)
        return graphs.dealt(title, merging.folded(title, senders, merger, after), routes, count)

    arrival = "foldby" if by_foldby else "groupby"
    return StageInput(count, inputs, size, upstream, arrival, bits, wanted=wanted)


def _route(router: Router, summaries: list[bytes]) -> Route:
    return router.route(list(map(pickle.loads, summaries)))
