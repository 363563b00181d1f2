"""Combining that the user did not ask for, where a callback's source shows that it is exact.

A combiner that is only a sum or an extreme is replaced by a table of totals. Ahead of a reducer
that sees its values only through a sum, a count or an extreme, a fold is added, so that less is
shuffled. Neither needs the callbacks before it to be compiled.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from daskmr import agg
from daskmr.columnar.compiler.callbacks import Compiled, named, plain_form
from daskmr.columnar.compiler.ir import Node, Refusal
from daskmr.columnar.compiler.reducers import SimpleReducer, recognise
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.core.records import Pair
from daskmr.plan import operators as ops
from daskmr.plan.dividing import is_divisible, may_be_slow
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Combine, Map, Reduce, Step

Operator = ops.Operator[Any]
_PARTIAL: dict[str, agg.Aggregator] = {"sum": agg.sum, "min": agg.min, "max": agg.max}


class _AddedFold(Step):
    role = "fold"


def with_early_combining(stages: Sequence[Stage], apart: bool = False) -> list[Stage]:
    """Return ``stages``, whose callbacks have been compiled, with such combining added.

    If they are kept ``apart``, a fold goes only into a stage that is quick to run again.
    """
    stages = [replace(s, operators=tuple(map(_with_builtin, s.operators))) for s in stages]
    for number in range(len(stages)):
        receiver = stages[number]
        if isinstance(receiver.reader, ops.GroupByHash | ops.GroupByRange):
            [sender] = receiver.reader.reads
            if apart and (may_be_slow(stages[sender - 1]) or not is_divisible(stages[sender - 1])):
                continue
            stages[sender - 1], stages[number] = _with_fold(stages[sender - 1], receiver)
    return stages


def _with_builtin(operator: Operator) -> Operator:
    """Mark a combiner that only calls ``sum``, ``min`` or ``max``, which columns can then do."""
    if isinstance(operator, ops.CallCombiner):
        reduction = _reduction(operator.step)
        if reduction and reduction.is_plain and reduction.builtin in _PARTIAL:
            note = f"{named([operator.step])} just {reduction.builtin}(), and is done in columns"
            return replace(operator, builtin=_PARTIAL[reduction.builtin].primitive, notes=(note,))
    return operator


def _with_fold(sender: Stage, receiver: Stage) -> tuple[Stage, Stage]:
    """Add a fold before the shuffle between two stages, if the reducer after it allows one."""
    reader, call, *later = receiver.operators
    reducer = call.step
    place = -2 if isinstance(sender.operators[-2], ops.NumberKeys) else -1
    has_no_place = isinstance(sender.operators[place - 1], ops.CallCombiner | ops.RankValues)
    if not isinstance(reducer, Reduce) or reducer.sort_values or has_no_place:
        return sender, receiver
    reduction = _reduction(reducer)
    if reduction and reduction.builtin in _PARTIAL and _gives_ints(sender.operators[place - 1]):
        fold = _PARTIAL[reduction.builtin]
        what = f"{reduction.builtin}() of ints, so it combines too"
    elif reduction and _only_counts(reduction, reducer):
        fold, what = agg.count, "a count, so only counts are shuffled"
        summing = replace(reducer, fn=_summed)
        call = ops.CallReducer(summing)
        with suppress(Refusal):
            (compiled := Compiled([summing], Library(), list)).routine()
            call = ops.CallCompiled(summing, (call,), compiled)
    else:
        return sender, receiver
    step = _AddedFold(name=reducer.name, number=reducer.number)
    added = ops.PartialFold(step, fold, notes=(f"{named([reducer])} just {what}",))
    sending = *sender.operators[:place], added, *sender.operators[place:]
    return replace(sender, operators=sending), replace(receiver, operators=(reader, call, *later))


def _gives_ints(operator: Operator) -> bool:
    """Tell whether every value that ``operator`` can give is an int."""
    compiled = getattr(operator, "compiled", None)
    step = compiled.steps[-1] if compiled else operator.step
    with suppress(Refusal):
        if isinstance(step, Map | Reduce) and not plain_form(step).adds_pairs:
            if compiled and compiled.form.is_bare:
                return compiled.routine().value_kind is int
            return _yields_int_literals(step)
    return False


def _yields_int_literals(step: Map | Reduce) -> bool:
    """Tell whether a callback is a generator that only does the like of ``yield word, 1``."""
    unknown = Node("unknown", object)
    scope = Scope.of_call(Library(), plain_form(step).create(), [unknown, unknown], {})
    for node in ast.walk(scope.tree):
        match node:
            case ast.Yield(value=ast.Tuple(elts=[key, ast.Constant(value=value)])):
                if isinstance(key, ast.Starred) or type(value) is not int:
                    return False
            case ast.Yield() | ast.YieldFrom():
                return False
    return scope.is_generator


def _reduction(step: Combine | Reduce) -> SimpleReducer | None:
    with suppress(Refusal):
        if (form := plain_form(step)).is_bare:
            return recognise(form.create(), Library())
    return None


def _only_counts(reduction: SimpleReducer, step: Reduce) -> bool:
    is_function = callable(step.fn) and step.order != "seen"
    return is_function and reduction.is_plain and reduction.builtin == "len"


def _summed(key: Any, counts: Any) -> Iterator[Pair]:
    yield key, sum(counts)
