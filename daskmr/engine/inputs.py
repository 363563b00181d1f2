"""The inputs of a stage's tasks: splits of a source, an earlier output, or a shuffle."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import List

from daskmr.core.records import Source
from daskmr.engine import graphs
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import Plan
from daskmr.engine.runner import Runner, StageOutput
from daskmr.plan import operators as ops
from daskmr.plan.sizing import uses_foldby
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Step
from daskmr.runtime.calls import blaming
from daskmr.shuffle.routing import Route, Router
from daskmr.shuffle.segments import Output, Segment, pickled_summary


@dataclass
class StageInput:
    """The ``inputs`` argument of each task, and the collections that those refer to."""

    inputs: list[Any]
    after: list[Any]
    size: int
    arrival: str = "source"
    foreign: bool = False


def stage_input(
    stage: Stage, plan: Plan, outputs: Mapping[int, StageOutput], runner: Runner, title: str
) -> StageInput:
    """Return what the first operator of ``stage`` reads, given earlier stages' ``outputs``."""
    reader = stage.reader
    earlier = [outputs[number] for number in reader.reads]
    if isinstance(reader, ops.ReadShuffle):
        return _shuffled(reader.step, earlier, plan.is_combined(reader), runner, title)
    if isinstance(reader, ops.Read):
        return _splits(plan.sources[reader.source], runner, stage, reader.limit is not None)
    splits, after = Partitions(earlier[0], None).inputs()
    return StageInput([List(split) for split in splits], after, earlier[0].size, "previous stage")


def _splits(source: Source, runner: Runner, stage: Stage, in_one_task: bool) -> StageInput:
    size = source.size()
    after: list[Bag] = []
    if isinstance(source, Partitions) and source.home is runner.home:
        splits, after = source.inputs()
    else:
        count = 1 if in_one_task else runner.sizing.reading_tasks(size, stage)
        splits = runner.place(source, count)
    inputs = [List(*splits)] if in_one_task else [List(split) for split in splits]
    return StageInput(inputs, after, size)


def _route_lazily(router: Router, summaries: list[bytes]) -> Route:
    return router.route(list(map(pickle.loads, summaries)))


def _shuffled(
    step: Step, senders: Sequence[StageOutput], combined: bool, runner: Runner, title: str
) -> StageInput:
    """Return the inputs that come through the shuffle of ``step``."""
    size, bags = sum(sender.size for sender in senders), [sender.bag for sender in senders]
    count, exactly = runner.sizing.receiving_tasks(step, size)
    router, lanes = Router.of(step, count), count
    fetchers: dict[int, Any] = {}
    after: list[Bag] = []
    if senders[0].summaries is None:
        tasks = [(pickled_summary, part) for bag in bags for part in graphs.parts(bag)]
        reports = graphs.layer(f"{title} report", tasks, bags)
        task = (_route_lazily, router, List(*graphs.parts(reports)))
        routes = graphs.layer(f"{title} plan", [task], [reports])
    else:
        with blaming(step):
            route = router.route([each for sender in senders for each in sender.summaries or ()])
        count = count if exactly else len(route.sizes)
        routes = graphs.data_layer(f"{title} plan", [route])
        fetchers, after = runner.fetchers(title, senders, route)
        lanes = min(count, runner.sizing.lanes(size))
    by_foldby = uses_foldby(step, combined, size)
    bag, inputs = graphs.shuffle(title, bags, routes, count, lanes, by_foldby, frozenset(fetchers))
    if count > 16 * lanes:
        # Dask takes time and memory by senders times receivers to order a graph that has both.
        bag = runner.start(bag)
    inputs = [fetchers.get(target, each) for target, each in enumerate(inputs)]
    return StageInput(inputs, [bag, *after], size, "foldby" if by_foldby else "groupby")


def _all_segments(partitions: list[list[Output]]) -> list[Segment]:
    return [segment for [output] in partitions for segment in output.segments]


def broadcast(output: StageOutput, title: str) -> Bag:
    """Return a Bag whose one partition has all the segments of the small side of a join."""
    task = (_all_segments, List(*graphs.parts(output.bag)))
    return graphs.layer(f"{title} lookup", [task], [output.bag])
