"""Deciding, in the driver, whether a job's first mappers run compiled, and saying why."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from daskmr import agg
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.handlers import refuse_changes
from daskmr.columnar.compiler.ir import Node, Program, Refusal
from daskmr.columnar.compiler.reducers import Reduction, recognise
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from daskmr.columnar.shortcut import ColumnarShortcut
from daskmr.core.records import Pair
from daskmr.plan.stages import Gather, Prefold, Stage, exchange_of
from daskmr.plan.steps import Combine, Map, PerTask, PlainForm, Reduce, Sort, Step

if TYPE_CHECKING:
    from daskmr.columnar.producing import Producer

_PARTIAL: dict[str, agg.Aggregator] = {"sum": agg.sum, "min": agg.min, "max": agg.max}


def _plain_function(step: Map | Combine | Reduce) -> Callable[..., Any]:
    """Return the function whose source says what ``step`` does."""
    if like := _likeness(step):
        return like.create()
    if isinstance(step.fn, PerTask):
        raise Refusal("it is set up afresh in each task")
    return step.fn


@dataclass(frozen=True)
class _Compiled:
    """The mappers, and the syntax trees that a worker needs to translate them for itself."""

    steps: tuple[Map, ...]
    library: Library
    record: type

    def program(self) -> Program:
        likes = map(_likeness, self.steps)
        emits = [like.emit if like else None for like in likes]
        return translate(list(map(_plain_function, self.steps)), self.library, self.record, emits)

    def _program_or_none(self) -> Program | None:
        with suppress(Refusal):
            return self.program()
        return None

    def open(self) -> Producer:
        from daskmr.columnar.compiler.producer import CompiledProducer

        return CompiledProducer(self._program_or_none(), self.record, _likeness(self.steps[-1]))


def _likeness(step: Map | Combine | Reduce) -> PlainForm | None:
    holder = step.fn if isinstance(step.fn, PerTask) else step
    return holder.like if isinstance(holder, PerTask | Map) else None


def compile_stages(stages: Sequence[Stage], record: type, steps: Sequence[Step]) -> list[Stage]:
    """Return ``stages`` with the first one compiled, or with a note of what prevents that.

    ``record`` is ``str`` or ``dict``, the type of the source's records. ``steps`` is the plan.
    """
    stages = list(stages)
    place = next(place for place, stage in enumerate(stages) if not stage.side)
    stage = stages[place]
    mappers: Any = tuple(takewhile(lambda step: isinstance(step, Map), stage.rows))
    compiled = _Compiled(mappers, Library(), record)
    try:
        return _compile(stages, place, compiled, steps)
    except Refusal as refusal:
        stages[place] = replace(stage, notes=(f"{_named(mappers)} not compiled: {refusal}",))
    with suppress(Refusal):
        ints = _yields_int_literals(mappers[-1], compiled.library)
        return _combining(stages, place, compiled, steps, ints)
    return stages


def _compile(
    stages: list[Stage], place: int, compiled: _Compiled, steps: Sequence[Step]
) -> list[Stage]:
    mappers, program = compiled.steps, _checked(compiled, stages[place])
    stages = _combining(stages, place, compiled, steps, program.value_kind is int)
    stage = stages[place]
    rest, builtin = stage.rows[len(mappers) :], None
    notes = [f"{_named(mappers)} compiled to columnar code", *stage.notes]
    if rest and isinstance(rest[0], Combine):
        reduction = _reduction(rest[0], compiled.library)
        if reduction and reduction.is_plain and reduction.builtin in _PARTIAL:
            builtin = reduction.builtin
            notes.append(f"{_named(rest[:1])} just {builtin}(), and is done in columns")
    # Measured: a string for each item costs more from columns than from ``split`` itself.
    if not (rest or _takes_columns(stage.tail)) and _has_loop(program.body):
        raise Refusal("nothing groups its pairs, and Python's own loop makes them more quickly")
    shortcut = ColumnarShortcut(compiled, mappers, rest, stage.tail, builtin)
    stages[place] = replace(stage, shortcut=shortcut, notes=tuple(notes))
    return stages


def _combining(
    stages: list[Stage], place: int, compiled: _Compiled, steps: Sequence[Step], of_ints: bool
) -> list[Stage]:
    """Return ``stages`` with a fold after the mappers, if their reducer's answer allows one."""
    stage, stages = stages[place], list(stages)
    rest = stage.rows[len(compiled.steps) :]
    # The map and the reduce of an MRStep have one number.
    reducers = (step for step in steps if isinstance(step, Reduce))
    reducer = next((s for s in reducers if stage.tail and s.number == stage.tail.number), None)
    if reducer is None or reducer.sort_values or (rest and not isinstance(rest[0], Gather)):
        return stages
    reduction = _reduction(reducer, compiled.library)
    if reduction and reduction.builtin in _PARTIAL and of_ints:
        fold, what = (
            _PARTIAL[reduction.builtin],
            f"{reduction.builtin}() of ints, so it combines too",
        )
    elif reduction and _only_counts(reduction, reducer):
        fold, what = agg.count, "a count, so only counts are shuffled"
        head = replace(reducer, fn=_summed)
        stages = [replace(s, head=head) if s.head is reducer else s for s in stages]
    else:
        return stages
    rows = (*compiled.steps, Prefold(fold, name=reducer.name, number=reducer.number), *rest)
    stages[place] = replace(
        stage, rows=rows, notes=(*stage.notes, f"{_named([reducer])} just {what}")
    )
    return stages


def _yields_int_literals(step: Map, library: Library) -> bool:
    """Tell whether a mapper is a generator that only does the like of ``yield word, 1``."""
    unknown = Node("unknown", object)
    scope = Scope.of_call(library, _plain_function(step), [unknown, unknown], {})
    for node in ast.walk(scope.tree):
        match node:
            case ast.Yield(value=ast.Tuple(elts=[key, ast.Constant(value=value)])):
                if isinstance(key, ast.Starred) or type(value) is not int:
                    return False
            case ast.Yield() | ast.YieldFrom():
                return False
    return scope.is_generator


def _checked(compiled: _Compiled, stage: Stage) -> Program:
    """Return the program of the mappers, unless the steps around them forbid one."""
    if any(isinstance(step.fn, PerTask) for step in compiled.steps[:-1]):
        raise Refusal("its pairs pass through a protocol before the next mapper")
    program = compiled.program()
    if program.has_try:
        refuse_changes(compiled.library.definitions())
    rest = stage.rows[len(compiled.steps) :]
    if rest and not isinstance(rest[0], Combine | Prefold | Gather):
        raise Refusal(f"a failure in step {rest[0].number} ({rest[0]}) must name its own record")
    return program


def _takes_columns(tail: Step | None) -> bool:
    if isinstance(tail, Sort):
        return not callable(tail.by)
    return tail is not None and exchange_of(tail) != "range"


def _has_loop(body: ir.Block) -> bool:
    branches = (one.then + one.otherwise for one in body if isinstance(one, ir.Branch))
    return any(isinstance(one, ir.Loop) for one in body) or any(map(_has_loop, branches))


def _reduction(step: Combine | Reduce, library: Library) -> Reduction | None:
    with suppress(Refusal):
        return recognise(_plain_function(step), library)
    return None


def _only_counts(reduction: Reduction, step: Reduce) -> bool:
    is_bare = callable(step.fn) and step.order != "seen"
    return is_bare and reduction.is_plain and reduction.builtin == "len"


def _summed(key: Any, counts: Any) -> Iterator[Pair]:
    yield key, sum(counts)


def _named(steps: Sequence[Step]) -> str:
    names = " and ".join(f"step {step.number} ({step})" for step in steps)
    return f"{names} {'are' if steps[1:] else 'is'}"
