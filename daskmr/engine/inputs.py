"""The inputs of a stage's tasks: splits of a source, an earlier output, or a shuffle."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import List, Task, TaskRef

from daskmr.core.records import Source
from daskmr.engine import graphs
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import Plan
from daskmr.engine.runner import Runner, StageOutput
from daskmr.io.objects import Collection, PartitionSplit
from daskmr.plan import operators as ops
from daskmr.plan.sizing import UNKNOWN_PARTITION_BYTES, uses_foldby
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Join, Step
from daskmr.runtime.calls import blaming
from daskmr.shuffle.routing import Route, Router
from daskmr.shuffle.segments import Output, Segment, pickled_summary


@dataclass
class StageInput:
    """The ``inputs`` argument of each task, and the collections that those refer to."""

    inputs: list[Any]
    after: list[Any]
    size: int
    #: How the input arrives, in the words of the report.
    arrival: str = "source"
    #: How many bits of the hash chose the buckets that come in, and choose those that go out.
    bits_in: int = 0
    bits_out: int = 0
    #: For each broadcast join, a Bag whose one partition has all the segments of the small side.
    broadcasts: Sequence[Bag] = ()


def stage_input(
    stage: Stage, plan: Plan, outputs: Mapping[int, StageOutput], runner: Runner, title: str
) -> StageInput:
    """Return what ``stage`` reads, given the ``outputs`` of earlier stages."""
    reader, writer = stage.reader, stage.writer
    earlier = [outputs[number] for number in reader.reads]
    if isinstance(reader, ops.ReadShuffle):
        found = _shuffled(reader.step, earlier, plan.is_combined(reader), runner, title)
        found.bits_in = earlier[0].bits
    elif isinstance(reader, ops.Read):
        found = splits_input(plan.sources[reader.source], runner, stage, reader.limit is not None)
    else:
        splits, after = Partitions(earlier[0], None).inputs()
        found = StageInput([List(s) for s in splits], after, earlier[0].size, "previous stage")
    if isinstance(writer, ops.WriteShuffle) and writer.left is not None:
        found.bits_out = outputs[writer.left].bits  # Both sides of a join use the same buckets.
    elif isinstance(writer, ops.WriteShuffle):
        other = plan.sources[writer.step.number].size() if isinstance(writer.step, Join) else 0
        found.bits_out = runner.sizing.bucket_bits(stage, found.size + other)
    found.broadcasts = [
        graphs.gathered(f"{title} lookup", _all_segments, outputs[number].bag)
        for number in stage.broadcasts
    ]
    return found


def collection_input(given: Collection) -> StageInput:
    """Return the input of the stage that computes a Dask collection of the user's."""
    parts = given.collection.to_delayed()
    inputs = [List(Task(None, PartitionSplit, given.numbered, TaskRef(p.key))) for p in parts]
    return StageInput(inputs, parts[:1], len(parts) * UNKNOWN_PARTITION_BYTES)


def splits_input(
    source: Source, runner: Runner, stage: Stage, in_one_task: bool = False
) -> StageInput:
    """Return the input of a stage that reads ``source``."""
    size = source.size()
    if isinstance(source, Partitions) and source.client is runner.client:
        splits, after = source.inputs()
    else:
        count = 1 if in_one_task else runner.sizing.reading_tasks(size, stage)
        splits, after = runner.splits(source, count), []
    inputs = [List(*splits)] if in_one_task else [List(split) for split in splits]
    return StageInput(inputs, after, size)


def _shuffled(
    step: Step, senders: Sequence[StageOutput], combined: bool, runner: Runner, title: str
) -> StageInput:
    """Return the inputs that come through the shuffle of ``step``."""
    size, bags = sum(sender.size for sender in senders), [sender.bag for sender in senders]
    count, exactly = runner.sizing.receiving_tasks(step, size)
    router = Router.of(step, count)
    if summaries := [summary for sender in senders for summary in sender.summaries]:
        with blaming(step):
            route = router.route(summaries)
        routes = graphs.data_layer(f"{title} plan", [route])
        count = count if exactly else len(route.sizes)
        width = min(count, runner.sizing.shuffle_width(size))
        large, after = runner.large_inputs(title, bags, route)
    else:  # The senders have not run, so a task of the graph works out the route.
        reports = graphs.mapped(f"{title} report", pickled_summary, *bags)
        routes = graphs.gathered(f"{title} plan", partial(_route, router), reports)
        width, large, after = count, {}, []
    by_foldby = uses_foldby(step, combined, size)
    bag, inputs = graphs.shuffle(title, bags, routes, count, width, by_foldby, frozenset(large))
    if count > 16 * width:
        # Dask takes time and memory by senders times receivers to order a graph that has both.
        bag = runner.persist(bag)
    inputs = [large.get(target, each) for target, each in enumerate(inputs)]
    return StageInput(inputs, [bag, *after], size, "foldby" if by_foldby else "groupby")


def _route(router: Router, summaries: list[bytes]) -> Route:
    return router.route(list(map(pickle.loads, summaries)))


def _all_segments(partitions: list[list[Output]]) -> list[Segment]:
    return [segment for [output] in partitions for segment in output.segments]
