"""What a place to run tasks must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import field, replace
from itertools import groupby
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import DataNode, List
from dask.utils import parse_bytes

from daskmr.core.classes import lazy_dataclass
from daskmr.core.parts import Part
from daskmr.core.records import Sink, Source, Split
from daskmr.engine import graphs
from daskmr.engine.balancing import Schedule, Tasks
from daskmr.errors import JobError, PlanError, shorten
from daskmr.io.objects import BlockSplit
from daskmr.memory.blocks import inlined
from daskmr.memory.folders import Folder
from daskmr.options import Options
from daskmr.plan.sizing import Sizing
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize import dump_code, dump_data, find_unpicklable, last_needs
from daskmr.serialize.settings import modules
from daskmr.serialize.settings.messages import Inbox
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output, Segment, Summary

LEAST_MEMORY = 16 * 1024


#: Arguments for the tasks of a graph, one for each, and the collections that they refer to.
Arguments = tuple[list[Any], list[Any]]
#: Describes the ``inputs`` argument of each task. It is given what runs a task, and its spec.
TaskInputs = Callable[[Callable[..., list[Output]], TaskSpec], Arguments]


class Outputs:
    """The outputs of a stage's tasks, in input order."""

    def __init__(self, outputs: list[Output]) -> None:
        self.outputs = outputs

    def __len__(self) -> int:
        return len(self.outputs)

    def in_graph(self) -> Arguments:
        """Describe each output to a graph, as a partition of a Bag: a list of just that."""
        return [DataNode(None, [output]) for output in self.outputs], []


@lazy_dataclass
class StageInput:
    """What the tasks of a stage read."""

    count: int
    describe: TaskInputs
    size: int
    #: The outputs of earlier stages, or of an earlier job, that ``describe`` refers to.
    upstream: list[Outputs] = field(default_factory=list)
    #: How the input arrives, in the words of the report.
    arrival: str = "source"
    #: How many bits of the hash chose the buckets that come in, and choose those that go out.
    bits_in: int = 0
    bits_out: int = 0
    #: For each of the stage's ``broadcasts``, the outputs that go whole to every task, if any do.
    broadcasts: Sequence[Outputs | None] = ()
    #: Whether several tasks can read one partition, and find the same.
    is_repeatable: bool = True
    #: How many partitions it was to have. The data may have allowed fewer.
    wanted: int = 0


@lazy_dataclass
class StageTasks:
    """The tasks of a stage, before a runner has chosen the function that they call."""

    spec: TaskSpec
    #: Its one partition is the ``code`` argument.
    code: Bag
    inputs: StageInput
    #: Whether they write pairs as they are, and not for a shuffle.
    is_plain: bool
    #: Says which part each task does. There is one for each partition only if none stops early.
    schedule: Schedule

    def calling(
        self,
        fn: Callable[..., list[Any]],
        merge: Callable[..., list[Output]] | None = None,
        only: Tasks | None = None,
    ) -> Bag:
        """Return a Bag with the result of ``fn`` for each partition, or ``only`` for some tasks.

        ``fn`` takes the arguments of ``run_task``. It runs the tasks of ``foldby``'s tree too,
        unless ``merge`` does.
        """
        title = self.spec.title
        inputs, after = self.inputs.describe(merge or fn, self.spec)
        # The code and each table are one key in the graph, so Dask sends them to a worker once.
        shared = [self.code, *(_table(f"{title} lookup", each) for each in self.inputs.broadcasts)]
        code, *tables = graphs.partitions_of(*shared)
        if only is None:
            given = [(self.spec, n, inputs[n]) for n in range(self.inputs.count)]
        else:
            given = [(self.spec_of(part), n, inputs[part.partition]) for n, part in only.items()]
        tasks = [(fn, code, *each, List(*tables)) for each in given]
        return graphs.layer(title, tasks, [*shared, *after])

    def spec_of(self, part: Part) -> TaskSpec:
        """Return the spec of the task that does ``part``."""
        return replace(self.spec, part=part)


def _table(title: str, outputs: Outputs | None) -> Bag:
    if outputs is None:
        return graphs.data_layer(title, [None])
    refs, after = outputs.in_graph()
    return graphs.layer(title, [(_all_segments, List(*refs))], after)


def _all_segments(partitions: list[list[Output]]) -> list[Segment]:
    return [segment for [output] in partitions for segment in output.segments]


@lazy_dataclass
class StageOutput:
    """What a stage has made."""

    outputs: Outputs
    #: In input order. There are none if the stage has not been computed.
    summaries: list[Summary]
    #: The bytes in the outputs; an estimate if there are no summaries.
    size: int
    #: Holds the blocks, where they are files on this machine.
    folder: Folder | None
    #: How many bits of the hash chose their buckets, if they are for a shuffle.
    bits: int

    def by_partition(self) -> list[list[int]]:
        """Return for each partition the indexes of its outputs."""
        indexes = range(len(self.outputs))
        if not self.summaries:
            return [[index] for index in indexes]
        alike = groupby(indexes, lambda index: self.summaries[index].part.partition)
        return [list(own) for _, own in alike]


class Runner(ABC):
    """Runs the stages of one job. ``str()`` says where."""

    #: The Client of its cluster, whose ``Partitions`` it reads in place.
    client: Any = None
    #: Whether it only builds a graph.
    is_lazy = False
    #: What the workers are told of the script. Each stage that is serialized may add to it.
    script: Script
    #: Takes its workers' log records and warnings.
    inbox: Inbox | None = None

    def __init__(self, options: Options, slots: int, budget: int, is_elastic: bool = False) -> None:
        """``budget`` is that of each task, unless the options have ``memory=``."""
        budget = budget if options.memory is None else _bytes_in(options.memory)
        on_disk, writes_table = not self.is_lazy, getattr(options.output, "is_partitioned", False)
        self.sizing = Sizing(slots, budget, options.partitions, on_disk, is_elastic, writes_table)
        #: Unwound when the job ends, however it ends.
        self.cleanup = ExitStack()

    @abstractmethod
    def run_stage(self, tasks: StageTasks, finished: Callable[[Summary], None]) -> Outputs:
        """Run ``tasks``, call ``finished`` once for each, and return their outputs."""

    @abstractmethod
    def as_source(self, output: StageOutput, numbered: bool = False) -> Source:
        """Return the plain output of a stage as a source that outlives the job."""

    def check_files(self, sources: Sequence[Source], sinks: Sequence[Sink]) -> None:  # noqa: B027
        """Make sure, before any task runs, that the workers can reach the job's files."""

    def code_layer(self, title: str, stage: Stage) -> Bag:
        """Return a Bag whose one partition is the ``code`` argument for the tasks of ``stage``."""
        return graphs.data_layer(title, [self._serialized(stage)])

    def _serialized(self, stage: Stage) -> bytes:
        code, needs = pickled(stage), last_needs()
        # Local workers import the user's modules from the disk.
        brought = {} if self.script.local else modules.collect(needs)
        self.script = self.script.including(code, needs, brought.values())
        return modules.with_modules(code, brought)

    def _open_inbox(self) -> str:
        """Return the name of an inbox for the tasks' log records and warnings."""
        self.inbox = self.cleanup.enter_context(closing(Inbox()))
        return self.inbox.name

    def splits(self, source: Source, count: int) -> list[Any]:
        """Return about ``count`` splits of ``source``, as arguments that any worker can read."""
        return [dump_data(self_contained(split)) for split in source.splits(count)]

    def stage_folder(self) -> Folder | None:
        """Return a folder for the blocks of a stage, if driver and workers share a disk."""
        return None


def self_contained(split: Split) -> Split:
    """Return ``split`` without any reference to a temporary file of this machine."""
    if isinstance(split, BlockSplit):
        return replace(split, blocks=list(map(inlined, split.blocks)))
    return split


def _bytes_in(memory: int | str) -> int:
    """Return the bytes that the ``memory=`` option stands for."""
    try:
        budget = parse_bytes(memory if isinstance(memory, str) else int(memory))
    except (ValueError, TypeError, OverflowError):
        raise PlanError(f'memory must be a size such as "500MB", got {shorten(memory)}') from None
    if budget < LEAST_MEMORY:
        raise PlanError(f'memory={memory!r} is {budget} bytes; give a unit, as in "500MB"')
    return budget


def pickled(stage: Stage) -> bytes:
    """Pickle a stage, or say which step holds what cannot be."""
    try:
        return dump_code(stage)
    except Exception as error:
        for step in stage.steps():
            path, culprit = find_unpicklable(step)
            if culprit is not step:
                raise JobError(
                    f"it cannot be sent to the workers, because {path.removeprefix('fn.')} is "
                    f"{shorten(culprit)}, which cannot be pickled. Create that on each "
                    "worker, with per_worker, or run with workers=1",
                    step=step.number,
                    role=step.role,
                    function=step.name,
                ) from error
        raise


class KilledWorkers(JobError):
    """A task has ended each worker that tried it."""


def killed_workers(title: str, partition: int, splits: Sequence[object]) -> JobError:
    """Return the error for a task that ended each worker that tried it."""
    what = ", ".join(map(str, splits)) or f"partition {partition}"
    return KilledWorkers(
        f"every worker that ran {title} on it died. The code may exit or crash its process, "
        "or run out of memory; run with workers=1 and limit= to watch it",
        place=what,
    )
