"""Making the plan of a job for its sources. ``run``, ``explain`` and ``to_bag`` all read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Sink, Source
from daskmr.engine.join_order import is_small
from daskmr.options import Options
from daskmr.plan import operators as ops
from daskmr.plan.sizing import COMPILE_BYTES, Sizing
from daskmr.plan.stages import Choices, Stage, stages_for
from daskmr.plan.steps import FILTERING_JOINS, Join, MapBatches, Step

#: The operators that can follow a ``Read`` and work on columns.
_TAKING_COLUMNS = (
    *(ops.BroadcastJoin, ops.NumberPairs, ops.PartialFold, ops.CallCombiner),
    *(ops.NumberKeys, ops.WriteShuffle, ops.Write),
)
#: Setting up the fast paths in so many tasks costs as much as setting them up in the workers.
_SMALL_TASKS = 64


@lazy_dataclass(frozen=True)
class Plan:
    """A graph of operators, in stages that can run in their order. The last gives the result."""

    stages: Sequence[Stage]
    #: What each ``Read`` reads. For ``explain``, one that only a run could measure is no Source.
    sources: Mapping[int, Any]
    #: False if, for ``explain``, it is compiled as it would be for a larger input.
    is_real: bool = True


def inputs_of(steps: Sequence[Step], given: object) -> dict[int, Any]:
    """Return the job's input and the other input of each join, by their numbers in a plan."""
    return {ops.MAIN_SOURCE: given} | {s.number: s.other for s in steps if isinstance(s, Join)}


def plan_for(
    steps: Sequence[Step],
    sources: Mapping[int, Any],
    sizing: Sizing,
    options: Options,
    explaining: bool = False,
) -> Plan:
    """Return the plan of a job. If it is only for ``explaining``, its notes say more."""
    ordered_joins = {
        number: sizing.fits_in_every_task(other.size())
        for number, other in sources.items()
        if number != ops.MAIN_SOURCE and isinstance(other, Source) and is_small(other)
    }
    is_serial = (sizing.partitions or sizing.slots) == 1
    source = sources[ops.MAIN_SOURCE]
    # A checkpoint must find the same stages with any budget.
    is_sized = isinstance(source, Source) and options.checkpoint is None
    groups_fit = is_sized and sizing.holds_any_group(source.size())
    stages = stages_for(steps, Choices(is_serial, ordered_joins, options.limit, groups_fit))
    if not isinstance(source, Source) or options.limit is not None:
        return Plan(stages, sources)
    first = next(stage for stage in stages if stage.reader == ops.Read())
    if isinstance(first.operators[1], ops.CallOnFrames):
        stages[first.number - 1] = _with_frames(first)
    is_large = any(may_compile(each, options) for each in sources.values())
    if not is_large and not (explaining and options.compile and source.files()):
        return Plan(stages, sources)
    from daskmr.columnar.compiler.planning import compile_stages

    record = source.columnar() or (object if source.has_columns() else None)
    stages = [
        _with_moves(_with_keyed_columns(stage, sources))
        for stage in compile_stages(stages, record, apart=options.checkpoint is not None)
    ]
    if explaining:
        from daskmr.runtime.compiled.trial import with_verdicts

        stages = with_verdicts(stages, sources)
    return Plan(stages, sources, is_large)


def least_large(partitions: int | None) -> int:
    """Return the bytes that repay the fast paths, which each worker and each task must set up."""
    return max(COMPILE_BYTES, (partitions or 0) * (COMPILE_BYTES // _SMALL_TASKS))


def is_large(size: int, options: Options) -> bool:
    """Tell whether a job that has met ``size`` bytes may use generated loops and columns."""
    is_allowed = options.compile or options.may_splice
    return is_allowed and options.limit is None and size >= least_large(options.partitions)


def worker_modules(
    steps: Sequence[Step], given: object, sink: Sink | None, compiles: bool
) -> list[str]:
    """Name the modules that a job's tasks are likely to need, beyond those that all tasks do."""
    modules = list(given.modules()) if isinstance(given, Source) else []
    modules += [type(sink).__module__] if sink else []
    if steps and isinstance(steps[0], MapBatches):
        modules += ["daskmr.runtime.frames", "daskmr.runtime.columns.hash_columns"]
    elif compiles:
        modules += ["daskmr.runtime.compiled.running", "daskmr.runtime.columns.hash_columns"]
    # Those of the user's are imported later, with the script's settings.
    return [name for name in modules if name.startswith("daskmr.")]


def may_compile(given: object, options: Options) -> bool:
    """Tell whether the callbacks of a job on ``given`` are compiled, if their code allows it."""
    if not isinstance(given, Source) or not options.compile or options.limit is not None:
        return False
    return given.has_columns() or given.size() >= least_large(options.partitions)


def _with_keyed_columns(stage: Stage, sources: Mapping[int, Any]) -> Stage:
    """Have a source with ``key=`` give columns, unless they would only be made rows again."""
    reader, following, *_ = stage.operators
    # The only mapper on the other source of a join is the one that drops its values.
    drops_values = (
        isinstance(following, ops.CallCompiled) and following.calls[0].step.role == "join"
    )
    if type(reader) is not ops.Read or not (drops_values or isinstance(following, _TAKING_COLUMNS)):
        return stage
    source = sources[reader.source]
    if not isinstance(source, Source) or not source.has_keys() or source.columnar() is not dict:
        return stage
    taker = next(each for each in stage.operators[1:] if not _only_filters(each))
    is_count = isinstance(taker, ops.PartialFold) and taker.fold.primitive == "count"
    why = "its keys and records are read as columns, where a batch allows it"
    reader = ops.ReadColumns(source=reader.source, keys_only=is_count or drops_values, notes=(why,))
    return replace(stage, operators=(reader, *stage.operators[1:]))


def _only_filters(operator: ops.Operator[Any]) -> bool:
    return isinstance(operator, ops.BroadcastJoin) and operator.step.how in FILTERING_JOINS


def _with_moves(stage: Stage) -> Stage:
    """Tell each operator that makes columns whether the next takes its values without a look."""
    operators: list[Any] = list(stage.operators)
    for place, (one, following) in enumerate(pairwise(stage.operators)):
        if not isinstance(one, ops.ReadColumns | ops.CallCompiled):
            continue
        if isinstance(following, ops.WriteShuffle):
            moves = following.left is None  # A join may repeat the values of its right side.
        elif isinstance(following, ops.Write):
            moves = not (one.compiled and one.compiled.form.after)
        else:
            moves = isinstance(following, ops.BroadcastJoin | ops.NumberPairs | ops.RankValues)
        if moves and one.compiled:
            operators[place] = replace(one, compiled=replace(one.compiled, is_moved_next=True))
        elif moves and isinstance(one, ops.ReadColumns) and not one.mappers:
            operators[place] = replace(one, is_moved_next=True)
    return replace(stage, operators=tuple(operators))


def _with_frames(stage: Stage) -> Stage:
    _, mapper, *rest = stage.operators
    step = mapper.step
    why = f"step {step.number} ({step}) gets files and DataFrames as columns, with no rows built"
    return replace(stage, operators=(ops.ReadColumns(mappers=(mapper,), notes=(why,)), *rest))
