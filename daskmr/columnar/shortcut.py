"""What the driver knows of a stage that runs in columns. It imports nothing heavy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from daskmr.core.records import Batch, Pair, Split
from daskmr.memory.budget import TaskMemory
from daskmr.plan.stages import Stage
from daskmr.plan.steps import MapBatches, Step

if TYPE_CHECKING:
    from daskmr.columnar.producing import Producer


class Mappers(Protocol):
    """The first steps of a stage, which can give their pairs as columns."""

    def open(self) -> Producer:
        """On a worker: start a task's work."""


@dataclass(frozen=True)
class ColumnarShortcut:
    """Runs ``mappers`` in place of the steps ``first``, and keeps their pairs in columns."""

    mappers: Mappers
    first: tuple[Step, ...]
    #: The stage's other row steps, and its tail.
    rest: tuple[Step, ...]
    tail: Step | None
    #: ``"sum"``, ``"min"`` or ``"max"``, if that is all that the combiner does.
    builtin: str | None = None

    def pairs(
        self,
        splits: Sequence[Split],
        by_rows: Callable[[Iterable[Batch]], Iterable[Pair]],
        sides: Sequence[Any],
        space: TaskMemory,
    ) -> Iterable[Pair]:
        """Yield what the rows would."""
        from daskmr.runtime.columns import run

        return run(self, splits, by_rows, sides, space)


@dataclass(frozen=True)
class _Frames:
    step: MapBatches

    def open(self) -> Producer:
        from daskmr.runtime.frame_columns import FrameProducer

        return FrameProducer(self.step)


def with_frames(stage: Stage) -> Stage:
    """Return a stage that reads a source, in columns if it begins with ``map_batches``."""
    step = stage.rows[0] if stage.rows else None
    if not isinstance(step, MapBatches):
        return stage
    shortcut = ColumnarShortcut(_Frames(step), (step,), stage.rows[1:], stage.tail)
    note = f"step {step.number} ({step}) gets files and DataFrames as columns, with no rows built"
    return replace(stage, shortcut=shortcut, notes=(note,))
