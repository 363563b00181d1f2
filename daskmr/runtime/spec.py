"""What a task is given, and what its operators share while it runs."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.parts import Part, Stopping
from daskmr.core.records import Sink, Split
from daskmr.memory.blocks import Holder
from daskmr.memory.budget import INLINE_BYTES, TaskMemory
from daskmr.runtime.watching.heartbeat import Heartbeat
from daskmr.serialize.state.rules import Rules
from daskmr.shuffle.segments import Segment, Summary

if TYPE_CHECKING:
    from daskmr.columnar.compiler.source import Library
    from daskmr.plan.steps import Step
    from daskmr.runtime.saving import Saving
    from daskmr.runtime.watching.trail import Trail
    from daskmr.serialize.look_ups import LookUps


@lazy_dataclass(frozen=True)
class TaskSpec:
    """The settings of a task. All but its ``part`` are those of its whole stage."""

    #: Names the stage in Dask's dashboard, and in the message about a task that kills its worker.
    title: str
    partitions: int
    budget: int
    #: How many bits of the hash chose the buckets that come in, and those that go out.
    bits_in: int = 0
    bits_out: int = 0
    #: About how many bytes the tasks take in together.
    size: int = 0
    #: Whether the job's fast paths are on, and it has data enough to repay setting them up.
    is_large: bool = False
    skip_errors: int | float = 0
    rejects: Sink | None = None
    sink: Sink | None = None
    #: Where a task's output goes, past its first ``inline_bytes``. Other tasks read it there.
    shared_folder: str | None = None
    inline_bytes: int = INLINE_BYTES
    #: What serves that output to the tasks that cannot see the folder.
    holder: Holder | None = None
    #: The number of the stage, and where its tasks report their progress.
    stage: int = 0
    heartbeat: Heartbeat | None = None
    #: None if the callbacks' variables need no watching.
    rules: Rules | None = field(default_factory=Rules)
    #: Whether a mapper has a time-out, so that a task needs a process which can be killed.
    is_timed: bool = False
    #: Set by the supervisor of a task, if it has one.
    trail: Trail | None = None
    #: None if each task does all of its part.
    stopping: Stopping | None = None
    #: By default, the whole partition that has the task's number.
    part: Part | None = None
    #: Where it is saved, if the job has a checkpoint.
    saving: Saving | None = None
    #: Set on the worker, in place of ``saving``, while a task that will be saved runs.
    look_ups: LookUps | None = None


@lazy_dataclass
class Attempt:
    """One attempt at one task."""

    spec: TaskSpec
    memory: TaskMemory
    #: What the stage's first operator reads: splits, or the segments of a shuffle.
    inputs: list[Any]
    #: The output of each stage that is broadcast to this one, by the stage's number. That of
    #: the left side of a join is None, unless it is small.
    broadcasts: Mapping[int, list[Segment] | None]
    #: What the driver will be told.
    summary: Summary
    #: The generated functions that its operators share.
    made: dict[Any, Any] = field(default_factory=dict)
    #: The steps of its stage.
    steps: Sequence[Step] = ()

    @cached_property
    def library(self) -> Library:
        """The syntax trees of the user's functions."""
        from daskmr.columnar.compiler.source import Library

        return Library()

    def splits(self) -> list[Split]:
        """Return the inputs of a stage that does not read a shuffle."""
        # A split comes pickled if it may hold the user's code, which Dask's scheduler cannot load.
        return [pickle.loads(split) if isinstance(split, bytes) else split for split in self.inputs]
