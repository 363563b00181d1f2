"""Choosing a job's stages for its input, and explaining the choice."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dask.utils import format_bytes

from daskmr.columnar.shortcut import with_frames
from daskmr.core.records import Source
from daskmr.engine.join_order import is_small
from daskmr.io.sources.coerce import Input
from daskmr.options import Options
from daskmr.plan.sizing import COMPILE_BYTES, FOLDBY_BYTES, Sizing
from daskmr.plan.stages import Lookup, Stage, WholeFold, cut, exchange_of
from daskmr.plan.steps import Join, Map, Step, Top


def plan_stages(
    steps: Sequence[Step],
    source: Input | None,
    others: Mapping[int, Source],
    sizing: Sizing,
    options: Options,
    explaining: bool = False,
) -> list[Stage]:
    """Return the stages of a job. ``others`` has each join's other source, by step number."""
    serial = (sizing.partitions or sizing.slots) == 1
    small = {
        number: sizing.fits_in_every_task(other.size())
        for number, other in others.items()
        if is_small(other)
    }
    stages = cut(steps, serial, small)
    if not isinstance(source, Source):
        return stages
    first = next(stage for stage in stages if not stage.side)
    stages = [with_frames(stage) if stage is first else stage for stage in stages]
    record = source.columnar()
    if not (options.compile and record and first.rows and isinstance(first.rows[0], Map)):
        return stages
    is_short = source.size() < COMPILE_BYTES
    if is_short and not explaining:
        return stages
    from daskmr.columnar.compiler.planning import compile_stages

    compiled = compile_stages(stages, record, steps)
    if not is_short:
        return compiled
    small_note = f"an input under {format_bytes(COMPILE_BYTES)} is not compiled; with a larger one:"
    return [
        replace(plain, notes=(small_note, *stage.notes)) if stage.notes else plain
        for plain, stage in zip(stages, compiled)
    ]


def explain(
    name: str,
    steps: Sequence[Step],
    source: Input | None,
    where: str,
    sizing: Sizing,
    options: Options,
) -> str:
    """Describe the stages and the reason for each choice, without running the job."""
    joins = [step for step in steps if isinstance(step, Join)]
    others = {step.number: step.other for step in joins if isinstance(step.other, Source)}
    stages = plan_stages(steps, source, others, sizing, options, explaining=True)
    lines = [f"{name}: on {where}, with {format_bytes(sizing.budget)} of memory for each task"]
    combined = False
    for number, stage in enumerate(stages, 1):
        lines.append(f"stage {number}: {', '.join(stage.words())}")
        if stage.side:
            [other] = (step.other for step in joins if step.number == stage.side)
            reasons = [f"reads {other}"]
            if stage.side not in others:
                reasons.append("if that proves small, it goes whole to every task instead")
        elif stage.head is not None:
            reasons = list(_arrival(stage.head, combined, sizing))
        elif any(not earlier.side for earlier in stages[: number - 1]):
            reasons = ["reads each partition of the stage before, with no shuffle"]
        else:
            reasons = [_reading(source, stage, sizing)]
        if not stage.side:
            reasons += _notes(stage)
            combined = stage.combines
        lines += [f"  - {reason}" for reason in reasons]
    return "\n".join(lines)


def _reading(source: Input | None, stage: Stage, sizing: Sizing) -> str:
    if not isinstance(source, Source):
        return f"reads {source or 'the source'}, in tasks whose number follows its size"
    size = source.size()
    count = sizing.reading_tasks(size, stage)
    if sizing.partitions:
        why = "as partitions= asks"
    elif sizing.wants_large_tasks(stage):
        why = "few and large, which leaves less to merge after the shuffle"
    else:
        why = "enough to keep every worker busy"
    return f"reads {source} ({format_bytes(size)}) in up to {count:,} tasks: {why}"


def _arrival(step: Step, combined: bool, sizing: Sizing) -> Iterator[str]:
    if isinstance(step, Top):
        yield f"Bag.foldby gathers the best {step.n:,} of each task, so nothing is sorted in full"
        return
    if combined:
        yield (
            f"Bag.foldby gathers the combined pairs if they are under {format_bytes(FOLDBY_BYTES)};"
            " if not, Bag.groupby keeps them partitioned"
        )
    else:
        yield "Bag.groupby moves every pair, since nothing combines them first"
    by = "ranges sampled from sorted runs" if exchange_of(step) == "range" else "a stable key hash"
    count, exactly = sizing.receiving_tasks(step, 0)
    tasks = f"{count:,} tasks" if exactly else "tasks whose number follows the bytes shuffled"
    yield f"pairs are routed by {by} to {tasks}"


def _notes(stage: Stage) -> Iterator[str]:
    yield from stage.notes
    for step in stage.rows:
        if isinstance(step, Lookup):
            yield f"step {step.number} needs no shuffle: its other source goes whole to every task"
    if isinstance(stage.tail, WholeFold):
        yield "nothing is combined first, because the Fold's create() is not neutral for merge"
