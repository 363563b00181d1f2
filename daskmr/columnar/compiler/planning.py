"""Deciding, in the driver, which of a job's callbacks run compiled, and saying why."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise, takewhile
from typing import Any

from daskmr.agg import Fold
from daskmr.columnar.compiler import syntax
from daskmr.columnar.compiler.callbacks import Compiled, named, plain_form
from daskmr.columnar.compiler.early_combining import with_early_combining
from daskmr.columnar.compiler.entries import as_loop
from daskmr.columnar.compiler.ir import Refusal, refusing_on_error
from daskmr.columnar.compiler.sharing import may_change
from daskmr.columnar.compiler.source import Library
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import (
    Aggregate,
    Combine,
    Map,
    OnEach,
    OnMany,
    PerTask,
    Rank,
    Reduce,
    Sort,
    Top,
)
from daskmr.serialize.state.reach import in_common

Operator = ops.Operator[Any]
#: Those whose errors name the record that a pair came from.
_NAMING_RECORDS = ops.CallMapper | ops.CallOnPartition | ops.BroadcastJoin


def compile_stages(
    stages: Sequence[Stage], record: type | None, apart: bool = False
) -> list[Stage]:
    """Return ``stages`` with each callback compiled, or with a note of why it is not.

    ``record`` is the type of the source's records if it can give them as columns. That is
    ``object`` for pairs that were stored as columns. Stages that are kept ``apart`` rest on later
    callbacks as little as they can, since those may be mended once they are saved.
    """
    compiled = [_compiled(stage, record) for stage in stages]
    return with_early_combining(_inspected(compiled, apart), apart)


def _inspected(stages: Sequence[Stage], apart: bool) -> list[Stage]:
    """Mark the compiled code whose pairs could reach a callback that is not known to be pure."""
    operators: list[Any] = [one for stage in stages for one in stage.operators]
    last = max((n for n, one in enumerate(operators) if apart or _may_be_impure(one)), default=0)
    marked = {
        id(one): replace(one, compiled=replace(one.compiled, is_inspected=True))
        for one in operators[:last]
        if getattr(one, "compiled", None)
    }
    return [
        replace(stage, operators=tuple(marked.get(id(one), one) for one in stage.operators))
        for stage in stages
    ]


def _may_be_impure(operator: Operator) -> bool:
    if isinstance(operator.step, Aggregate):
        return operator.step.fold.has_callbacks()
    compiled: Compiled | None = getattr(operator, "compiled", None)
    return compiled.may_change if compiled else isinstance(operator, ops.Call)


def _compiled(stage: Stage, record: type | None) -> Stage:
    reader, *rest = stage.operators
    refused: dict[int, str] = {}
    reads_stored = reader == ops.Read() and record is object
    if reader != ops.Read() or record is object:
        record = None
    elif record is None and isinstance(rest[0], ops.CallMapper):
        refused[id(rest[0].step)] = "its records have no columnar form"
    policies = [getattr(one.step, "policy", None) for one in rest]
    overlapping = [at for at, policy in enumerate(policies) if policy and policy.in_flight > 1]
    for one in rest[: max(overlapping, default=0)]:
        # Compiled code can name the place of a record only until its next batch.
        if isinstance(one, ops.CallMapper) and not one.step.policy:
            refused[id(one.step)] = "the calls of a later mapper overlap"
    # Refusing one callback can rule out another, which shares a variable with it.
    while True:
        operators = list(_operators(rest, record or _value_type(reader), refused))
        if not (shared := _sharing_state(operators)):
            break
        refused |= shared
    first = operators[0]
    if record and isinstance(first, ops.CallCompiled):
        reader = ops.ReadColumns(mappers=first.calls, compiled=first.compiled, notes=first.notes)
        del operators[0]
    if isinstance(first, ops.CallOnPartition) and reads_stored:
        operators[0] = _on_stored_pairs(first, stage)
    for place, (one, following) in enumerate(pairwise(operators)):
        if isinstance(one, ops.MergeFolds) and isinstance(following, ops.CallCompiled):
            operators[place] = replace(one, feeds_compiled=True)
    *operators, writer = (_with_value_ranks(_with_summary(one, stage), stage) for one in operators)
    library = Library()
    for operator in rest:
        if isinstance(operator, ops.CallOnEach):
            library.include(operator.step)
    all_operators = reader, *operators, _with_ranks(writer, stage)
    return replace(stage, operators=all_operators, library=library)


def _with_ranks(writer: Operator, stage: Stage) -> Operator:
    """Compile the function by which ``writer`` sorts, if it has one that nothing can change."""
    step = writer.step
    if not isinstance(step, Sort | Top) or isinstance(step.by, str | Rank):
        return writer
    assert isinstance(writer, ops.WriteShuffle)
    if any(in_common(other, step) for other in stage.steps() if other is not step):
        return writer
    ranks = Compiled([Map(partial(_pair_ranked, step.by))], Library(), object)
    try:
        ranks.routine()
    except Refusal as refusal:
        return replace(writer, notes=(f"{named([step])} not compiled: {refusal}",))
    return replace(writer, ranks=ranks, notes=(f"{named([step])} compiled to columnar code",))


def _value_ranks(step: Reduce) -> Compiled:
    """Compile the function ``sort_values``, or raise ``Refusal``."""
    ranks = Compiled([Map(partial(_ranked, step.sort_values))], Library(), object)  # type: ignore[arg-type]
    return replace(ranks, may_change=may_change(ranks.routine().body))


def _with_value_ranks(operator: Operator, stage: Stage) -> Operator:
    """Let columns sort the values of a reducer in Python, if nothing can change their ranks."""
    step = operator.step
    if (
        isinstance(operator, ops.CallReducer)
        and callable(step.sort_values)
        and not step.sort_columns
    ):
        with suppress(Refusal):
            ranks = _value_ranks(step)
            others = (
                replace(one, sort_values=False) if one is step else one for one in stage.steps()
            )
            if not (ranks.may_change or any(in_common(one, ranks.steps[0]) for one in others)):
                return replace(operator, ranks=ranks)
    return operator


def _with_summary(operator: Operator, stage: Stage) -> Operator:
    """Compile the ``add`` of a ``Fold``, if columns can do that and nothing can change it."""
    if not isinstance(operator, ops.PartialFold) or type(fold := operator.fold) is not Fold:
        return operator
    step = operator.step
    if any(in_common(other, step) for other in stage.steps() if other is not step):
        return operator
    for form in _summarised, _filled:
        summary = Compiled([Map(partial(form, fold.create, fold.add))], Library(), list)
        with suppress(Refusal), refusing_on_error():
            if form is _summarised or as_loop(summary.library.definition(fold.add)):  # type: ignore[arg-type]
                summary.routine()
                note = f"{named([step])} compiled to columnar code, as far as its `add`"
                return replace(operator, summary=summary, notes=(*operator.notes, note))
    return operator


def _on_stored_pairs(operator: ops.CallOnPartition, stage: Stage) -> Operator:
    """Compile a function that reads all of a partition, if columns can do every statement."""
    step = operator.step
    if step.on_columns or any(in_common(one, step) for one in stage.steps() if one is not step):
        return operator
    summary = Compiled([Map(partial(_of_all, step.fn))], Library(), Iterator, is_inspected=True)
    with suppress(Refusal), refusing_on_error():
        tree = summary.library.definition(step.fn)  # type: ignore[arg-type]
        drained = syntax.drained(tree, lambda _: True, True)
        reads_all = any(getattr(one, "id", "") == tree.args.args[0].arg for one in drained)
        if reads_all and not summary.routine().has_slow_code:
            note = f"{named([step])} compiled to columnar code, if a partition fits in memory"
            return replace(operator, summary=summary, notes=(note,))
    return operator


def _of_all(function: Any, key: None, pairs: Any) -> Any:
    return function(pairs)


def _filled(create: Any, add: Any, key: Any, values: Any) -> Iterator[tuple[None, Any]]:
    yield None, reduce(add, values, create())


def _summarised(create: Any, add: Any, key: Any, values: Any) -> Iterator[tuple[None, Any]]:
    def checked(accumulator: Any, value: Any) -> Any:
        accumulator = add(accumulator, value)
        if accumulator is None:  # The `Fold` itself knows whether that is a mistake.
            raise TypeError
        return accumulator

    yield None, reduce(checked, values, create())


def _pair_ranked(by: Callable[[Any, Any], Any], key: Any, value: Any) -> Iterator[tuple[None, Any]]:
    yield None, by(key, value)


def _operators(
    given: Sequence[Operator], record: type | None, refused: dict[int, str]
) -> Iterator[Operator]:
    """Yield the ``given`` operators, with as many as possible in each ``CallCompiled``."""
    done = 0
    while done < len(given):
        operator, rest = given[done], given[done:]
        if isinstance(operator, ops.CallOnEach) and not getattr(operator.step, "policy", None):
            try:
                kind = _value_type(given[done - 1]) if done else record
                operator = _longest_compiled(rest, kind, refused)
            except Refusal as refusal:
                note = f"{named([operator.step])} not compiled: {refusal}"
                operator = replace(operator, notes=(note,))
        yield operator
        done += len(operator.calls) if isinstance(operator, ops.CallCompiled) else 1


def _value_type(operator: Operator) -> type | None:
    """Return the type of the values that ``operator`` gives, if that is known."""
    is_join = isinstance(operator, ops.JoinByHash | ops.BroadcastJoin)
    return tuple if is_join and not operator.step.keeps_values else None


def _longest_compiled(
    operators: Sequence[Operator], record: type | None, refused: dict[int, str]
) -> Operator:
    """Compile the first of ``operators``, together with as many mappers after it as can be."""

    def can_join(operator: Operator) -> bool:
        is_plain = isinstance(operator, ops.CallMapper) and not isinstance(
            operator.step.fn, PerTask
        )
        return is_plain and not operator.step.policy and id(operator.step) not in refused

    first = operators[0]
    if id(first.step) in refused:
        raise Refusal(refused[id(first.step)])
    form = plain_form(first.step)
    if isinstance(first, ops.CallReducer) and callable(first.step.sort_values) and not form.before:
        first = replace(first, ranks=_value_ranks(first.step))
        operators = [first, *operators[1:]]
    kind = (record or object) if isinstance(first.step, Map) else list
    kind = Iterator if form.one_shot else kind
    for count in range(len(list(takewhile(can_join, operators))) or 1, 0, -1):
        calls, later = tuple(operators[:count]), operators[count:]
        keeps_places = isinstance(first.step, Map) and isinstance(later[0], _NAMING_RECORDS)
        steps = [call.step for call in calls]
        next_use = _only_groups(later), ops.is_sum(later[0])
        compiled = Compiled(steps, Library(), kind, keeps_places, *next_use)
        try:
            compiled = replace(compiled, may_change=may_change(compiled.routine().body))
        except Refusal:
            if count > 1:
                continue
            if form.is_bare:
                raise
            # Only a task, which has set the callback up, can tell.
            compiled.library.include(first.step)
        break
    notes = (f"{named(compiled.steps)} compiled to columnar code",)
    if isinstance(first, ops.CallCombiner):
        return replace(first, compiled=compiled, notes=notes)
    return ops.CallCompiled(first.step, calls, compiled, notes=notes)


def _only_groups(operators: Sequence[Operator]) -> bool:
    """Tell whether the rest of a stage only groups pairs, in an order that their keys decide."""
    *combining, writer = operators
    step = writer.step if isinstance(writer, ops.WriteShuffle) else None
    is_by_key = isinstance(step, Reduce) and (step.order == "hash" or isinstance(step.order, Rank))
    only_combines = all(isinstance(one, ops.PartialFold | ops.CallCombiner) for one in combining)
    return only_combines and (is_by_key or isinstance(step, Aggregate))


def _ranked(by: Callable[[Any], Any], key: Any, value: Any) -> Iterator[tuple[None, Any]]:
    yield None, by(value)


def _sharing_state(operators: Sequence[Operator]) -> dict[int, str]:
    """Return why compiled steps, by their ids, cannot be: they read a variable only once.

    A callback that Python runs in the same task might change it between two records.
    """
    steps = (each.step for each in operators if not isinstance(each, ops.CallCompiled))
    # Nothing is promised of when a combiner runs.
    others = [s for s in steps if isinstance(s, OnEach | OnMany) and not isinstance(s, Combine)]
    calls = (
        call for each in operators if isinstance(each, ops.CallCompiled) for call in each.calls
    )
    return {
        id(call.step): f"step {other.number} ({other}) may change {variable.name!r}, which it reads"
        for call in calls
        for other in others
        for variable in in_common(other, call.step)[:1]
    }
