"""Stages: the operators that run together in one task, and how steps are turned into them."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from itertools import chain
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.errors import PlanError
from daskmr.plan import operators as ops
from daskmr.plan.operators import Operator
from daskmr.plan.steps import (
    Aggregate,
    Barrier,
    Combine,
    Distinct,
    Join,
    Map,
    MapBatches,
    MapPartitions,
    PerTask,
    Pipe,
    Reduce,
    Seed,
    Sort,
    SortByKey,
    Step,
    Top,
)


@lazy_dataclass(frozen=True)
class Stage:
    """The work of one task. Its first operator reads, and its last one writes."""

    #: From 1. A stage reads only stages with lower numbers.
    number: int
    operators: tuple[Operator[Any], ...]
    #: The syntax trees of its callbacks, for workers that lack the source.
    library: Any = field(default=None, compare=False, repr=False)

    @property
    def reader(self) -> Operator[Any]:
        return self.operators[0]

    @property
    def writer(self) -> Operator[Any]:
        return self.operators[-1]

    @property
    def reads(self) -> list[int]:
        """The numbers of the stages whose output it needs."""
        return [number for operator in self.operators for number in operator.reads]

    @property
    def broadcasts(self) -> list[int]:
        """The numbers of those stages whose output goes whole to each task."""
        return [number for operator in self.operators[1:] for number in operator.reads]

    @property
    def combines(self) -> bool:
        """Whether what it writes has just been combined."""
        return _is_combiner(self.operators[-2])

    @property
    def is_timed(self) -> bool:
        """Whether any of its mappers has a time-out."""
        steps = (operator.step for operator in self.operators)
        return any(isinstance(step, Map) and step.policy and step.policy.timeout for step in steps)

    def merging(self) -> Stage | None:
        """Return the stage that merges the outputs of several of its tasks into one, if any can.

        A combiner of the user's is not called on its own pairs, which it may not expect.
        """
        combiner, step = self.operators[-2], self.writer.step
        if not step or ops.partitioning_of(step) != "hash":
            return None
        match combiner:
            case ops.PartialFold(fold=fold):
                primitive = "sum" if fold.primitive == "count" else fold.primitive
                merger = ops.MergePartials(combiner.step, fold.merge_all, primitive)
            case ops.CallCombiner(builtin=str(name), is_reduced=True):
                merger = ops.MergePartials(combiner.step, vars(builtins)[name], combiner.builtin)
            case _:
                return None
        return Stage(self.number, (ops.GroupByHash(step), merger, ops.WriteShuffle(step)))

    def on_rows(self) -> Stage:
        """Return the same stage with no callback compiled, and with its source read as rows."""
        return replace(self, operators=tuple(chain.from_iterable(map(_on_rows, self.operators))))

    def steps(self) -> list[Step]:
        """Return the steps that it does some of. They hold all its callbacks."""
        return [operator.step for operator in self.on_rows().operators if operator.step]

    def labels(self) -> list[str]:
        """Describe it for people, as in ``["map words", "fold sum"]``."""
        labels = (operator.label() for operator in self.on_rows().operators)
        return list(dict.fromkeys(filter(None, labels))) or ["read"]


def _on_rows(operator: Operator[Any]) -> Sequence[Operator[Any]]:
    match operator:
        case ops.ReadColumns():
            return ops.Read(source=operator.source), *operator.mappers
        case ops.CallCompiled():
            return operator.calls
        case ops.CallCombiner():
            return [replace(operator, compiled=None)]
        case ops.CallOnPartition():
            return [replace(operator, summary=None)]
        case ops.WriteShuffle() | ops.CallReducer():
            return [replace(operator, ranks=None)]
    return [operator]


def _is_combiner(operator: Operator[Any]) -> bool:
    return isinstance(operator, ops.CallCombiner | ops.PartialFold)


def validate(steps: Sequence[Step], complete: bool) -> None:
    """Refuse steps that make no sense. A job that is not ``complete`` may yet get more of them."""
    for step, following in zip(steps, [*steps[1:], None]):
        reduced = isinstance(following, Reduce) or (following is None and not complete)
        if isinstance(step, Combine) and not step.required and not reduced:
            raise PlanError(
                f"step {step.number} ({step}) must be followed by a reduce, since a combiner sees "
                f"only some of a key's values; try .combine({step.name}).reduce({step.name})"
            )


@lazy_dataclass(frozen=True)
class Choices:
    """What the planner must know, beyond the steps."""

    #: Whether the job has one partition, in which case a reducer's calls can come in any order.
    is_serial: bool
    #: For each join that keeps the order of its input, whether its other source fits in a task.
    ordered_joins: Mapping[int, bool]
    limit: int | None = None
    #: Whether the values of any key are likely to fit in memory, where they are quick to sort.
    groups_fit: bool = False


def stages_for(steps: Sequence[Step], choices: Choices) -> list[Stage]:
    """Turn ``steps`` into stages, in an order in which they can run."""
    planner = _Planner(choices)
    for step in steps:
        planner.add(step)
    planner.end_stage()
    return planner.stages


class _Planner:
    """Adds operators to an open stage, and ends that stage wherever pairs must meet by key."""

    def __init__(self, choices: Choices) -> None:
        self.stages: list[Stage] = []
        self._choices = choices
        self._open: list[Operator[Any]] = [ops.Read(limit=choices.limit)]

    def add(self, step: Step) -> None:
        match step:
            case Map():
                notes = (f"step {step.number} ({step}) {step.policy}",) if step.policy else ()
                self._open.append(ops.CallMapper(step, self._is_handed_objects(step), notes=notes))
            case MapPartitions():
                copies = self._is_handed_objects(step) and not step.on_columns
                self._open.append(ops.CallOnPartition(step, copies))
            case Pipe():
                self._open.append(ops.CallOnBatches(step, self._open == [ops.Read()]))
            case MapBatches():
                self._open.append(ops.CallOnFrames(step))
            case Combine():
                self._open.append(ops.CallCombiner(step))
            case Sort() | SortByKey():
                self._shuffle(step, ops.MergeSorted)
            case Reduce():
                self._reduce(step)
            case Aggregate():
                self._fold(step)
            case Distinct():
                self._distinct(step)
            case Top():
                self._shuffle(step, ops.MergeTop)
            case Join():
                self._join(replace(step, other=None))
            case Barrier() if isinstance(self._open[-1], ops.ReadShuffle):
                pass  # The shuffle has waited for all the data.
            case Barrier():
                self._open = [ops.ReadStage(reads=(self.end_stage(),))]
            case _:
                raise PlanError(f"{step!r} is not a step that daskmr can run")

    def _is_handed_objects(self, step: Map | MapPartitions) -> bool:
        """Tell whether ``step``, if it came next, would get the very objects of a callback."""
        before = next(
            each
            for each in reversed(self._open)
            if not (isinstance(each, ops.BroadcastJoin) and each.step.keeps_values)
        )
        if not isinstance(before, ops.CallMapper | ops.CallReducer | ops.CallOnPartition):
            return False
        # An MRJob's pairs pass through its protocol, and a seed's mapper may answer it in place.
        has_hooks = isinstance(step.fn, PerTask) or isinstance(before.step.fn, PerTask)
        return not has_hooks and not isinstance(before.step, Seed)

    def _add_stage(self, *operators: Operator[Any]) -> int:
        self.stages.append(Stage(len(self.stages) + 1, operators))
        return len(self.stages)

    def end_stage(self, writer: ops.WriteShuffle | None = None) -> int:
        """End the open stage, with a plain ``Write`` by default, and return its number."""
        return self._add_stage(*self._open, writer or ops.Write(after=self._open[-1].step))

    def _shuffle(
        self, step: Step, reader: type[ops.ReadShuffle[Any]], notes: tuple[str, ...] = ()
    ) -> None:
        sender = self.end_stage(ops.WriteShuffle(step, notes=notes))
        self._open = [reader(step, reads=(sender,))]

    def _fold(self, step: Aggregate) -> None:
        if step.fold.can_split():
            self._open.append(ops.PartialFold(step, step.fold))
            self._shuffle(step, ops.GroupByHash)
            self._open.append(ops.MergeFolds(step))
        else:
            why = "nothing is combined first, because the Fold's create() is not neutral for merge"
            self._shuffle(step, ops.GroupByHash, notes=(why,))
            self._open.append(ops.WholeFold(step))

    def _distinct(self, step: Distinct) -> None:
        from daskmr.plan.composed import distinct_steps

        mapper, combiner, reducer = distinct_steps(step.number)
        self.add(mapper)
        # Every value is 1, so a table of the greatest does the combiner's work.
        self._open.append(ops.CallCombiner(combiner, builtin="max"))
        self._reduce(reducer)

    def _reduce(self, step: Reduce) -> None:
        if isinstance(self._open[-1], ops.CallCombiner):
            self._open[-1] = replace(self._open[-1], is_reduced=True)
        # Only the operator that calls the reducer needs it, with all that it has captured.
        keys = replace(step, fn=_no_reducer, sort_values=False, if_stateful=None)
        if step.order != "seen" and not step.calls_in_any_order:
            if step.order == "hash":
                self._group(keys, ops.GroupByHash)
            else:
                self._shuffle(keys, ops.GroupByRange)
            self._open.append(ops.CallReducer(step))
            return
        # Keys are grouped by hash, and then sorted by rank: for "seen", a number that each got as
        # it first appeared. That sorts the groups if the calls must be in order, else the output.
        sorts_groups = self._choices.is_serial and not step.calls_in_any_order
        if step.order == "seen":
            self._open.append(ops.NumberKeys(keys, _is_combiner(self._open[-1]), not sorts_groups))
        by_position = _ByPosition(name=step.name, number=step.number)
        if sorts_groups:
            self._shuffle(keys, ops.GroupByHash)
            self._open.append(ops.SplitNumbered(keys))
            self._shuffle(by_position, ops.RestoreGroups)
            self._open.append(ops.CallReducer(step))
        else:
            self._group(keys, ops.GroupAndRank)
            self._open.append(ops.CallReducer(step, ranked=True))
            self._shuffle(by_position, ops.RestoreOrder)

    def _group(self, step: Reduce, reader: type[ops.GroupByHash]) -> None:
        """Shuffle by hash. If pairs have just been sorted for this alone, sort each group instead.

        The pairs then cross one shuffle and not two, and a key with one value needs no sorting.
        """
        before, is_ranked = self._open[-1], False
        if self._choices.groups_fit and isinstance(before, ops.RestoreOrder):
            last = self.stages[-1].operators[-2]
            if is_ranked := isinstance(last, ops.CallReducer) and last.step.calls_in_any_order:
                self._open = [*self.stages.pop().operators[:-1], ops.RankValues(before.step)]
        sender = self.end_stage(ops.WriteShuffle(step))
        self._open = [reader(step, has_ranked_values=is_ranked, reads=(sender,))]

    def _join(self, step: Join) -> None:
        fits = self._choices.ordered_joins.get(step.number) if step.how != "outer" else None
        if fits is None:
            self._shuffle_both_sides(step)
        elif fits:
            table = self._add_stage(*_reading_other(step), ops.Write(after=step))
            why = f"step {step.number} needs no shuffle: its other source goes whole to every task"
            self._open.append(ops.BroadcastJoin(step, reads=(table,), notes=(why,)))
        else:
            # Later steps may depend on the order, so it must be that of a broadcast on any budget.
            self._open.append(ops.NumberPairs(step))
            self._shuffle_both_sides(step)
            self._open.append(ops.KeyByPosition(step))
            self._shuffle(_ByPosition(name=step.name, number=step.number), ops.RestoreOrder)

    def _shuffle_both_sides(self, step: Join) -> None:
        left = self.end_stage(ops.WriteShuffle(step))
        writer = ops.WriteShuffle(step, left, reads=() if step.how == "outer" else (left,))
        right = self._add_stage(*_reading_other(step), writer)
        self._open = [ops.JoinByHash(step, reads=(left, right))]


def _reading_other(step: Join) -> list[Operator[Any]]:
    """Return the operators that give what a join needs of its other source."""
    if not step.keeps_values:
        return [ops.Read(source=step.number)]
    from daskmr.plan.composed import KeysOnly

    return [ops.Read(source=step.number), ops.CallMapper(KeysOnly.of(step))]


# The steps that the planner adds. Each has the role of the user's step that it serves.


class _ByPosition(Sort):
    role = "reduce"


def _no_reducer(key: Any, values: Any) -> None:
    raise AssertionError("this stage does not call the reducer")
