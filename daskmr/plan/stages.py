"""Cutting a plan into stages: the steps that run together in one task, between two shuffles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from daskmr.agg import Aggregator
from daskmr.core.context import current
from daskmr.errors import PlanError
from daskmr.plan.steps import (
    Aggregate,
    Barrier,
    Combine,
    Join,
    Map,
    MapPartitions,
    Reduce,
    Sort,
    Step,
    Top,
)

if TYPE_CHECKING:
    from daskmr.core.records import Batch, Pair, Split
    from daskmr.memory.budget import TaskMemory


@dataclass(frozen=True)
class Prefold(Step):
    """The half of a fold that runs before the shuffle."""

    role = "fold"
    fold: Aggregator


@dataclass(frozen=True)
class WholeFold(Aggregate):
    """A fold that cannot be done in pieces, and so gets each key's values themselves."""


@dataclass(frozen=True)
class Gather(Step):
    """Ahead of a reduce in order of first appearance: note where each key first appeared."""

    role = "reduce"
    #: Whether a combiner has grouped the pairs already, so that doing it again would gain nothing.
    singly: bool = False


@dataclass(frozen=True)
class Restore(Sort):
    """After such a reduce: sort by the noted positions, and drop them.

    If the ``reducer`` is here, it has waited for the sort, so that its calls are in order too.
    """

    role = "reduce"
    reducer: Reduce | None = None


@dataclass(frozen=True)
class Lookup(Step):
    """A join whose other side is small enough to go whole to every task."""

    role = "join"
    how: Literal["inner", "left", "outer"]


class Shortcut(Protocol):
    """A faster way to do all the ``rows`` of a stage that reads a source."""

    def pairs(
        self,
        splits: Sequence[Split],
        by_rows: Callable[[Iterable[Batch]], Iterable[Pair]],
        sides: Sequence[Any],
        space: TaskMemory,
    ) -> Iterable[Pair]:
        """Yield what the rows would. ``by_rows`` does them the ordinary way on some batches."""


@dataclass(frozen=True)
class Stage:
    """The work of one task. A shuffling step is the tail of one stage and the head of the next."""

    #: None if the stage reads a source, or the output of the stage before as it is.
    head: Step | None = None
    rows: tuple[Step, ...] = ()
    #: None if the pairs go on as they are.
    tail: Step | None = None
    #: If the stage reads the other source of a join, the number of that step.
    side: int = 0
    shortcut: Shortcut | None = None
    #: What ``explain`` says of the shortcut, or of why there is none.
    notes: tuple[str, ...] = ()

    @property
    def combines(self) -> bool:
        return bool(self.rows) and isinstance(self.rows[-1], Combine | Prefold)

    def steps(self) -> list[Step]:
        """Return the steps that the stage does some of, one for each that the user wrote."""
        steps = [step for step in (self.head, *self.rows, self.tail) if step is not None]
        return list({(step.number, step.role): step for step in steps}.values())

    def words(self) -> list[str]:
        """Describe the steps for people."""
        doing = [str(step) for step in (self.head, *self.rows) if step is not None]
        if isinstance(self.head, Restore) and not self.head.reducer:
            doing[0] = "restore the order of keys"
        if self.rows and isinstance(self.rows[-1], Gather):
            doing.pop()
        if isinstance(self.tail, Sort | Top) and not isinstance(self.tail, Restore):
            doing.append(str(self.tail))
        return ["read the other source"] if self.side else list(dict.fromkeys(doing)) or ["read"]


def exchange_of(step: Step) -> Literal["hash", "range", "single"]:
    """Say how the shuffle of ``step`` routes pairs."""
    if isinstance(step, Top):
        return "single"
    if isinstance(step, Sort) or (isinstance(step, Reduce) and step.order not in ("hash", "seen")):
        return "range"
    return "hash"


def validate(steps: Sequence[Step], complete: bool) -> None:
    """Refuse a plan that makes no sense. One that is not ``complete`` may yet get more steps."""
    for step, following in zip(steps, [*steps[1:], None]):
        reduced = isinstance(following, Reduce) or (following is None and not complete)
        if isinstance(step, Combine) and not step.required and not reduced:
            raise PlanError(
                f"step {step.number} ({step}) must be followed by a reduce, since a combiner sees "
                f"only some of a key's values; try .combine({step.name}).reduce({step.name})"
            )


def keep_group(key: Any, values: Sequence[Any]) -> Iterator[Pair]:
    """Stand in for a reducer that runs in a later stage."""
    yield key, values


class _Number(MapPartitions):
    role = "join"


class _Place(Map):
    role = "join"


def _numbered(pairs: Iterable[Pair]) -> Iterator[Pair]:
    for position, (key, value) in enumerate(pairs, current().first_position):
        yield key, (position, key, value)


def _placed(_: Any, both: tuple[tuple[int, Any, Any], Any]) -> Iterator[Pair]:
    (position, key, left), right = both
    yield position, (key, (left, right))


def _lower(step: Step, serial: bool, lookups: Mapping[int, bool]) -> list[Step]:
    """Rewrite ``step`` as the steps that the kernels know."""
    same: dict[str, Any] = {"name": step.name, "number": step.number}
    if isinstance(step, Aggregate):
        if step.fold.can_split():
            return [Prefold(step.fold, **same), step]
        return [WholeFold(step.fold, **same)]
    if isinstance(step, Reduce) and step.order == "seen":
        grouper = replace(step, fn=keep_group, sort_values=False) if serial else step
        restore = Restore(reducer=step if serial else None, **same)
        return [Gather(**same), grouper, restore]
    if isinstance(step, Join) and step.how != "outer" and step.number in lookups:
        if lookups[step.number]:
            return [Lookup(step.how, **same)]
        # Later steps may depend on the order, so it must be that of a lookup on any budget.
        shuffled = replace(step, other=None)
        return [_Number(_numbered, **same), shuffled, _Place(_placed, **same), Restore(**same)]
    return [replace(step, other=None) if isinstance(step, Join) else step]


def cut(steps: Sequence[Step], serial: bool, lookups: Mapping[int, bool]) -> list[Stage]:
    """Cut ``steps`` into stages.

    ``serial`` says that the job has one partition, and ``lookups`` says, for the number of each
    join whose other source is small, whether that fits in every task's budget. The stage that
    reads a join's other source comes just before the stage that joins.
    """
    stages: list[Stage] = []
    sides: list[Stage] = []
    stage = Stage()
    for written in steps:
        for step in _lower(written, serial, lookups):
            if not isinstance(step, Reduce | Aggregate | Sort | Top | Join | Barrier):
                if isinstance(step, Gather):
                    step = replace(step, singly=stage.combines)
                stage = replace(stage, rows=(*stage.rows, step))
                if isinstance(step, Lookup):
                    sides.append(Stage(side=step.number))
                continue
            shuffle = None if isinstance(step, Barrier) else step
            # The sending half has no use for the reducer, or for all that it has captured.
            tail = replace(step, fn=keep_group) if isinstance(step, Reduce) else shuffle
            stages += [*sides, replace(stage, tail=tail)]
            if isinstance(step, Join):
                stages.append(Stage(tail=step, side=step.number))
            stage, sides = Stage(head=shuffle), []
    return [*stages, *sides, stage]
