"""Building a job's graph without running it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

from dask.bag.core import Bag
from dask.task_spec import List, Task

from daskmr.core.parts import Part
from daskmr.core.records import Pair, Source, Split
from daskmr.engine import graphs
from daskmr.engine.local import pool
from daskmr.engine.partitions import Partitions
from daskmr.engine.runner import Arguments, Outputs, Runner, StageOutput, StageTasks
from daskmr.io.objects import Blocks
from daskmr.memory.blocks import stream
from daskmr.memory.limits import machine_memory
from daskmr.options import Options
from daskmr.plan.sizing import MB
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.runtime.task import run_task
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import modules
from daskmr.serialize.settings.applying import as_in
from daskmr.serialize.settings.script import Script
from daskmr.serialize.state.ledger import Ledger
from daskmr.serialize.state.reach import may_affect_later_tasks
from daskmr.serialize.state.rules import Findings, Rules
from daskmr.serialize.state.variables import Variables
from daskmr.shuffle.segments import Output, Summary, blocks_of

_EMBEDDED_BYTES = 256 * MB
#: Caches are compared after each wave of tasks, which has at least so many.
_WAVE_TASKS = 16

#: The arguments of ``Ledger.task_finished``.
_Found = tuple[Part, Findings, bool]


def _first(split: Split, owner: object) -> Split:
    return split


def _findings(outputs: list[Output]) -> _Found:
    summary = outputs[0].summary
    return summary.part, summary.findings, bool(summary.metrics.records_in)


def _compare(wave: list[_Found], earlier: Sequence[_Found] = ()) -> list[_Found]:
    """Do for a stage's tasks so far what a driver's ledger would, and return their findings."""
    ledger, tasks = Ledger(Rules()), [*earlier, *wave]
    for task in tasks:
        ledger.task_finished(*task)
    ledger.refuse_false_caches()
    return tasks


def _comparisons(title: str, outputs: Bag) -> list[tuple[int, Bag]]:
    """Return, for each wave of a stage's tasks, its first task and what compares its caches.

    A task's pairs are right if it agrees with the tasks before it. So they need not wait in memory
    for the later waves. The comparisons form a chain, which has Dask run the waves in their order.
    """
    found = graphs.mapped(f"{title} findings", _findings, outputs)
    findings, chain = graphs.partitions_of(found), list[tuple[int, Bag]]()
    size = max(_WAVE_TASKS, math.isqrt(len(findings)))
    for first in range(0, len(findings), size):
        earlier = [bag for _, bag in chain[-1:]]
        task = _compare, List(*findings[first : first + size]), *graphs.partitions_of(*earlier)
        chain.append((first, graphs.layer(f"{title} caches", [task], [found, *earlier])))
    return chain


def _pairs(outputs: list[Output], *comparisons: object) -> list[Pair]:
    return list(stream(blocks_of(outputs[0].segments)))


def _run_as(script: Script, code: bytes, spec: TaskSpec, *arguments: Any) -> list[Output]:
    if spec.is_timed:
        from daskmr.engine.local.supervising import run_apart

        try:
            return run_apart(script, code, spec, *arguments)
        except RemoteError as remote:
            error = remote.open()
        raise error from error.__cause__
    brought, stage = modules.split_off(code)
    with as_in(script, brought):
        return run_task(stage, spec, *arguments)


class _Uncomputed(Outputs):
    """The outputs of tasks that have not run, as the partitions of a Bag."""

    def __init__(self, bag: Bag, comparisons: list[tuple[int, Bag]]) -> None:
        self._bag = bag
        #: Each is a task that compares caches, with the first partition that must wait for it.
        self.comparisons = comparisons

    def __len__(self) -> int:
        return int(self._bag.npartitions)

    def in_graph(self) -> Arguments:
        return graphs.partitions_of(self._bag), [self._bag]


class Lazy(Runner):
    """Leaves the graph for any Dask scheduler to run, so its blocks hold their own bytes."""

    is_lazy = True

    def __init__(self, options: Options, client: Any = None) -> None:
        slots = pool.core_count()
        super().__init__(options, slots, machine_memory() // 4 // slots)
        self.client = client
        self.script = Script.here(local=False)
        #: The tasks that compare all the caches of each stage so far.
        self._comparisons: list[Bag] = []
        #: The numbers of the stages whose tasks may keep caches.
        self._with_state: set[int] = set()

    def code_layer(self, title: str, stage: Stage) -> Bag:
        if may_affect_later_tasks(Variables(stage.steps(), only_named=True)):
            self._with_state.add(stage.number)
        return super().code_layer(title, stage)

    def __str__(self) -> str:
        return "the scheduler that computes the Bag"

    def splits(self, source: Source, count: int) -> list[Any]:
        if not isinstance(source, Blocks) or source.size() <= _EMBEDDED_BYTES:
            return super().splits(source, count)
        # This is too much to copy into the graph, which instead keeps the files alive.
        return [Task(None, _first, split, source.owner) for split in source.splits(count)]

    def run_stage(self, tasks: StageTasks, finished: Callable[[Summary], None]) -> Outputs:
        bag = tasks.calling(functools.partial(_run_as, self.script))
        earlier = [(0, each) for each in self._comparisons]
        if tasks.inputs.count == 1 or tasks.spec.stage not in self._with_state:
            return _Uncomputed(bag, earlier)
        own = _comparisons(tasks.spec.title, bag)
        self._comparisons.append(own[-1][1])
        return _Uncomputed(bag, earlier + own)

    def as_source(self, output: StageOutput, numbered: bool = False) -> Source:
        return Partitions(output, self.client, numbered)


def bag_of_pairs(name: str, output: StageOutput) -> Bag:
    """Return the pairs in ``output`` as an ordinary Bag."""
    refs, after = output.outputs.in_graph()
    comparisons = cast(_Uncomputed, output.outputs).comparisons
    tasks = [
        (
            _pairs,
            ref,
            *graphs.partitions_of(*(bag for first, bag in comparisons if first <= number)),
        )
        for number, ref in enumerate(refs)
    ]
    return graphs.layer(name, tasks, [*after, *(bag for _, bag in comparisons)])
