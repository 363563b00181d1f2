"""Which stages give the same pairs if several tasks each do a part of one partition."""

from __future__ import annotations

from typing import Any

from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import MapPartitions, PerTask, Reduce, Top

_CALLS = ops.CallMapper | ops.CallReducer | ops.CallOnFrames
#: The operators that never need all of a task's input. One that is not known here keeps it whole.
_DIVISIBLE = (
    *(ops.ReadStage, ops.ReadShuffle, ops.CallMapper, ops.CallOnFrames, ops.CallCompiled),
    *(ops.PartialFold, ops.MergePartials, ops.MergeFolds, ops.WholeFold, ops.BroadcastJoin),
    *(ops.NumberPairs, ops.KeyByPosition, ops.NumberKeys, ops.SplitNumbered, ops.RankValues),
)


def is_divisible(stage: Stage) -> bool:
    """Tell whether no callback of ``stage`` has been promised all of a task's input."""
    return all(map(_is_divisible, stage.on_rows().operators[:-1]))


def _is_divisible(operator: ops.Operator[Any]) -> bool:
    callback = getattr(operator.step, "fn", None)
    if isinstance(callback, PerTask) and not callback.is_divisible:
        return False
    match operator:
        case ops.Read():
            return operator.limit is None
        case ops.CallOnPartition(step=MapPartitions(on_columns=by_batch)):
            return by_batch is not None
        case ops.CallCombiner():
            return operator.is_reduced
        case ops.CallReducer():
            return operator.step.partitions is None
    return isinstance(operator, _DIVISIBLE)


def shows_its_partitions(stage: Stage) -> bool:
    """Tell whether the pairs of ``stage`` may depend on which keys a shuffle gave to which task."""
    step = stage.reader.step
    has_one_task = isinstance(step, Top) or (isinstance(step, Reduce) and step.partitions == 1)
    if has_one_task or not isinstance(stage.reader, ops.ReadShuffle):
        return False
    # A reducer that has another form for when it keeps state gives the answer of one task.
    whole = (each for each in stage.on_rows().operators[:-1] if not _is_divisible(each))
    return not all(isinstance(each, ops.CallReducer) and each.step.if_stateful for each in whole)


def may_be_slow(stage: Stage) -> bool:
    """Tell whether ``stage`` calls a mapper or a reducer in Python. Compiled ones are all quick."""
    reader = stage.reader
    on_frames = isinstance(reader, ops.ReadColumns) and reader.mappers and not reader.compiled
    return bool(on_frames) or any(isinstance(operator, _CALLS) for operator in stage.operators)


def numbers_its_pairs(stage: Stage) -> bool:
    """Tell whether each pair that ``stage`` writes has a number for its place in the input."""
    return any(isinstance(each, ops.NumberKeys | ops.NumberPairs) for each in stage.operators)
