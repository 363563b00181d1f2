"""Making the plan of a job for its sources. ``run``, ``explain`` and ``to_bag`` all read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from daskmr.core.records import Source
from daskmr.engine.join_order import is_small
from daskmr.options import Options
from daskmr.plan import operators as ops
from daskmr.plan.sizing import COMPILE_BYTES, Sizing
from daskmr.plan.stages import Choices, Stage, stages_for
from daskmr.plan.steps import Join, Step


@dataclass(frozen=True)
class Plan:
    """A graph of operators, in stages that can run in their order. The last gives the result."""

    stages: Sequence[Stage]
    #: What each ``Read`` reads. For ``explain``, one that only a run could measure is no Source.
    sources: Mapping[int, Any]

    def is_combined(self, reader: ops.ReadShuffle[Any]) -> bool:
        """Tell whether the pairs of a shuffle were combined before they were written."""
        return self.stages[reader.reads[0] - 1].combines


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
    choices = Choices(is_serial, ordered_joins, options.limit, options.front_end.stepwise)
    stages, source = stages_for(steps, choices), sources[ops.MAIN_SOURCE]
    if isinstance(source, Source) and options.limit is None:
        first = next(stage for stage in stages if stage.reader == ops.Read())
        mapper, record = first.operators[1], source.columnar()
        if isinstance(mapper, ops.CallOnFrames):
            stages[first.number - 1] = _with_frames(first)
        elif isinstance(mapper, ops.CallMapper) and record and options.compile:
            if may_compile(source, options):
                stages = _compiled(stages, first, record)
            elif explaining:
                stages[first.number - 1] = _with_notes_of(_compiled(stages, first, record), first)
        elif (
            isinstance(mapper, ops.CallMapper) and explaining and options.compile and source.files()
        ):
            step = mapper.step
            why = f"step {step.number} ({step}) is not compiled: its records have no columnar form"
            reader = replace(first.reader, notes=(why,))
            stages[first.number - 1] = replace(first, operators=(reader, *first.operators[1:]))
    return Plan(stages, sources)


def is_large(size: int, options: Options) -> bool:
    """Tell whether a job that has met ``size`` bytes may use generated loops and columns."""
    return options.compile and options.limit is None and size >= COMPILE_BYTES


def may_compile(given: object, options: Options) -> bool:
    """Tell whether the mappers that read ``given`` are compiled, if their code allows it."""
    if not isinstance(given, Source) or not options.compile or options.limit is not None:
        return False
    return given.columnar() is not None and given.size() >= COMPILE_BYTES


def _compiled(stages: list[Stage], first: Stage, record: type) -> list[Stage]:
    from daskmr.columnar.compiler.planning import compile_stages

    return compile_stages(stages, first, record)


def _with_frames(stage: Stage) -> Stage:
    _, mapper, *rest = stage.operators
    step = mapper.step
    why = f"step {step.number} ({step}) gets files and DataFrames as columns, with no rows built"
    return replace(stage, operators=(ops.ReadColumns(mappers=(mapper,), notes=(why,)), *rest))


def _with_notes_of(compiled: list[Stage], first: Stage) -> Stage:
    """Return ``first``, whose input is small, with notes on how a larger one would be compiled."""
    from dask.utils import format_bytes

    why = f"an input under {format_bytes(COMPILE_BYTES)} is not compiled; with a larger one:"
    notes = (note for each in compiled[first.number - 1].operators[:-1] for note in each.notes)
    reader = replace(first.reader, notes=(why, *notes))
    return replace(first, operators=(reader, *first.operators[1:]))
