"""Building a job's graph without running it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import Task

from daskmr.core.records import Pair, Source, Split
from daskmr.engine import graphs
from daskmr.engine.local import pool
from daskmr.engine.partitions import Partitions
from daskmr.engine.runner import Runner, StageOutput, budget_from
from daskmr.io.sources.memory import Blocks
from daskmr.memory.blocks import stream
from daskmr.memory.limits import machine_memory
from daskmr.options import Options
from daskmr.plan.sizing import MB, Sizing
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.runtime.task import run_task
from daskmr.serialize.settings import modules
from daskmr.serialize.settings.applying import as_in
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output, Summary, blocks_of

_EMBEDDED_BYTES = 256 * MB


def _first(split: Split, owner: object) -> Split:
    return split


def _pairs(outputs: list[Output]) -> list[Pair]:
    return list(stream(blocks_of(outputs[0].segments)))


def _run_as(script: Script, code: bytes, *arguments: Any) -> list[Output]:
    brought, stage = modules.split_off(code)
    with as_in(script, brought):
        return run_task(stage, *arguments)


class Lazy(Runner):
    """Leaves the graph for any Dask scheduler to run, so its blocks hold their own bytes."""

    def __init__(self, options: Options, home: Any = None) -> None:
        super().__init__()
        slots = pool.core_count()
        budget = budget_from(options.memory, machine_memory() // 4 // slots)
        self.sizing = Sizing(slots, budget, options.partitions, on_disk=False)
        self.home = home
        self.script = Script.here(local=False)

    def __str__(self) -> str:
        return "the scheduler that computes the Bag"

    def ship(self, stage: Stage) -> Any:
        code = super().ship(stage)
        self.call = functools.partial(_run_as, self.script)
        return code

    def place(self, source: Source, count: int) -> list[Any]:
        if not isinstance(source, Blocks) or source.size() <= _EMBEDDED_BYTES:
            return super().place(source, count)
        # Too much to copy into the graph, which instead keeps the files alive.
        return [Task(None, _first, split, source.owner) for split in source.splits(count)]

    def hold(
        self, bag: Bag, spec: TaskSpec, finished: Callable[[Summary], None], foreign: bool
    ) -> tuple[Bag, None]:
        return bag, None

    def keep(self, held: StageOutput, numbered: bool = False) -> Source:
        return Partitions(held, self.home, numbered)


def bag_of_pairs(name: str, held: StageOutput) -> Bag:
    """Return the pairs in ``held`` as an ordinary Bag."""
    return graphs.layer(name, [(_pairs, part) for part in graphs.parts(held.bag)], [held.bag])
