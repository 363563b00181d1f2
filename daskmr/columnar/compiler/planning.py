"""Deciding, in the driver, whether a job's first mappers run compiled, and saying why.

The same reading of the source shows when a reducer is only a sum, a count or an extreme. A fold is
then added after the mappers, compiled or not, so that less is shuffled.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from daskmr import agg
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import Node, Program, Refusal
from daskmr.columnar.compiler.reducers import Reduction, recognise
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from daskmr.core.records import Pair
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Combine, Map, PerTask, PlainForm, Reduce, Sort, Step

if TYPE_CHECKING:
    from daskmr.columnar.producing import Producer

_PARTIAL: dict[str, agg.Aggregator] = {"sum": agg.sum, "min": agg.min, "max": agg.max}
#: Functions that change none of their arguments.
_HARMLESS_FUNCTIONS = frozenset(
    {"print", "count", "emit", "str", "repr", "int", "float", "len", "type", "format", "round"}
    | {"ValueError", "RuntimeError", "TypeError", "KeyError", "Exception"}
)
#: The methods for counters and logging, and those that only strings have.
_HARMLESS_METHODS = frozenset(
    {"increment_counter", "set_status", "debug", "info", "warning", "warn", "error", "exception"}
    | {"getLogger", "get", "emit", *dir(str)}
)


def _plain_form(step: Map | Combine | Reduce) -> PlainForm:
    """Return the plain function whose source says what ``step`` does, and what it may yield."""
    holder = step.fn if isinstance(step.fn, PerTask) else step
    if isinstance(holder, PerTask | Map) and holder.like:
        return holder.like
    if isinstance(function := step.fn, PerTask):
        raise Refusal("it is set up afresh in each task")
    return PlainForm(lambda: function)


@dataclass(frozen=True)
class _Compiled:
    """The mappers, and the syntax trees that a worker needs to translate them for itself."""

    steps: tuple[Map, ...]
    library: Library
    record: type

    def program(self) -> Program:
        forms = list(map(_plain_form, self.steps))
        emits = [form.emit for form in forms]
        return translate([form.create() for form in forms], self.library, self.record, emits)

    def open(self) -> Producer:
        from daskmr.columnar.compiler.producer import CompiledProducer

        program = None
        with suppress(Refusal):
            program = self.program()
        return CompiledProducer(program, self.record, _plain_form(self.steps[-1]))


def compile_stages(stages: Sequence[Stage], first: Stage, record: type) -> list[Stage]:
    """Return ``stages`` with the mappers that start ``first`` compiled, or a note of why not.

    ``record`` is ``str`` or ``dict``, the type of the source's records.
    """
    mappers = tuple(takewhile(lambda op: isinstance(op, ops.CallMapper), first.operators[1:]))
    compiled = _Compiled(tuple(mapper.step for mapper in mappers), Library(), record)
    following, *later = first.operators[1 + len(mappers) :]
    stages, library, named = list(stages), compiled.library, _named(compiled.steps)
    reader: ops.Read = ops.Read()
    try:
        program = _checked(compiled, following)
    except Refusal as refusal:
        note, gives_ints = f"{named} not compiled: {refusal}", False
        with suppress(Refusal):
            gives_ints = _yields_int_literals(compiled.steps[-1], library)
        added = _added_fold(stages, following, library, gives_ints)
    else:
        added = _added_fold(stages, following, library, program.value_kind is int)
        if added or _gains_from_columns(following) or not _has_loop(program.body):
            note = f"{named} compiled to columnar code"
            reader, mappers = ops.ReadColumns(mappers=mappers, compiled=compiled), ()
            following = _with_builtin(following, library)
        else:
            # Making a string for each item of a column is slower than Python's own ``split``.
            why = "nothing groups its pairs, and Python's own loop makes them more quickly"
            note = f"{named} not compiled: {why}"
    start = replace(reader, notes=(note,)), *mappers, *filter(None, [added])
    stages[first.number - 1] = replace(first, operators=(*start, following, *later))
    return stages


def _with_builtin(operator: ops.Operator[Any], library: Library) -> ops.Operator[Any]:
    """Mark a combiner that only calls ``sum``, ``min`` or ``max``, which columns can then do."""
    if isinstance(operator, ops.CallCombiner):
        reduction = _reduction(operator.step, library)
        if reduction and reduction.is_plain and reduction.builtin in _PARTIAL:
            note = f"{_named([operator.step])} just {reduction.builtin}(), and is done in columns"
            return replace(operator, builtin=_PARTIAL[reduction.builtin].primitive, notes=(note,))
    return operator


def _added_fold(
    stages: list[Stage], following: ops.Operator[Any], library: Library, gives_ints: bool
) -> ops.PartialFold | None:
    """Return a fold to put after the mappers, if the reducer ``following`` them allows one.

    A reducer that only counts is replaced, in ``stages``, by one that adds up the counts.
    """
    is_grouping = isinstance(following, ops.WriteShuffle | ops.NumberKeys)
    if not is_grouping or not isinstance(following.step, Reduce):
        return None
    stage, call = next(
        (stage, operator)
        for stage in stages
        for operator in stage.operators
        if isinstance(operator, ops.CallReducer | ops.ReduceNumbered)
    )
    reducer = call.step
    reduction = None if reducer.sort_values else _reduction(reducer, library)
    if reduction and reduction.builtin in _PARTIAL and gives_ints:
        fold = _PARTIAL[reduction.builtin]
        what = f"{reduction.builtin}() of ints, so it combines too"
    elif reduction and _only_counts(reduction, reducer):
        fold, what = agg.count, "a count, so only counts are shuffled"
        summing = ops.CallReducer(replace(reducer, fn=_summed))
        operators = tuple(summing if each is call else each for each in stage.operators)
        stages[stage.number - 1] = replace(stage, operators=operators)
    else:
        return None
    step = _AddedFold(name=reducer.name, number=reducer.number)
    return ops.PartialFold(step, fold, notes=(f"{_named([reducer])} just {what}",))


class _AddedFold(Step):
    role = "fold"


def _yields_int_literals(step: Map, library: Library) -> bool:
    """Tell whether a mapper is a generator that only does the like of ``yield word, 1``."""
    unknown = Node("unknown", object)
    scope = Scope.of_call(library, _plain_form(step).create(), [unknown, unknown], {})
    for node in ast.walk(scope.tree):
        match node:
            case ast.Yield(value=ast.Tuple(elts=[key, ast.Constant(value=value)])):
                if isinstance(key, ast.Starred) or type(value) is not int:
                    return False
            case ast.Yield() | ast.YieldFrom():
                return False
    return scope.is_generator


def _checked(compiled: _Compiled, following: ops.Operator[Any]) -> Program:
    """Return the program of the mappers, unless the steps around them forbid one."""
    if any(isinstance(step.fn, PerTask) for step in compiled.steps[:-1]):
        raise Refusal("its pairs pass through a protocol before the next mapper")
    program = compiled.program()
    if program.has_try:
        _refuse_changes(compiled.library)
    if not following.may_follow_columns:
        step = following.step
        raise Refusal(f"a failure in step {step.number} ({step}) must name its own record")
    return program


def _refuse_changes(library: Library) -> None:
    """Raise a ``Refusal`` if an ``except`` clause could change what a compiled mapper reads.

    Such a clause is not compiled: a batch that would reach it goes through the real function. But
    compiled code reads a captured variable only once, and would miss the change.
    """
    for definition in library.definitions():
        handlers = (node for node in ast.walk(definition) if isinstance(node, ast.ExceptHandler))
        for node in (node for handler in handlers for node in ast.walk(handler)):
            if change := _change(node):
                raise Refusal(f"{getattr(definition, 'name', 'lambda')}() {change}")


def _root(node: ast.expr) -> str:
    """Return the object that an attribute or an item belongs to, as it is written."""
    return ast.unparse(node.value if isinstance(node, ast.Attribute | ast.Subscript) else node)


def _change(node: ast.AST) -> str | None:
    """Say what ``node`` could change, apart from local variables."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name not in _HARMLESS_FUNCTIONS:
            return f"may change what it reads, by calling {name}()"
        case ast.Call(func=ast.Attribute(attr=name) as method) if name not in _HARMLESS_METHODS:
            return None if _root(method) == "sys.stderr" else f"changes {_root(method)!r}"
        case ast.Call(func=called) if not isinstance(called, ast.Name | ast.Attribute):
            return f"may change what it reads, by calling {ast.unparse(called)}"
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            return f"changes {_root(node)!r}"
        case ast.AugAssign(target=target):
            return f"changes {_root(target)!r}"
    return None


def _gains_from_columns(following: ops.Operator[Any]) -> bool:
    """Tell whether the operator after the mappers groups or sorts their pairs as columns."""
    if not isinstance(following, ops.WriteShuffle):
        return not isinstance(following, ops.Write)
    if isinstance(following.step, Sort):
        return not callable(following.step.by)
    return ops.partitioning_of(following.step) != "range"


def _has_loop(body: ir.Block) -> bool:
    branches = (one.then + one.otherwise for one in body if isinstance(one, ir.Branch))
    return any(isinstance(one, ir.Loop) for one in body) or any(map(_has_loop, branches))


def _reduction(step: Combine | Reduce, library: Library) -> Reduction | None:
    with suppress(Refusal):
        return recognise(_plain_form(step).create(), library)
    return None


def _only_counts(reduction: Reduction, step: Reduce) -> bool:
    is_bare = callable(step.fn) and step.order != "seen"
    return is_bare and reduction.is_plain and reduction.builtin == "len"


def _summed(key: Any, counts: Any) -> Iterator[Pair]:
    yield key, sum(counts)


def _named(steps: Sequence[Step]) -> str:
    names = " and ".join(f"step {step.number} ({step})" for step in steps)
    return f"{names} {'are' if steps[1:] else 'is'}"
