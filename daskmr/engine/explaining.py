"""``explain``: a plan in words, with the reason for each choice."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dask.utils import format_bytes

from daskmr.core.records import Source
from daskmr.engine.planning import Plan, least_large
from daskmr.io.objects import Items
from daskmr.plan import operators as ops
from daskmr.plan.sizing import FOLDBY_BRANCH, FOLDBY_BYTES, Sizing
from daskmr.plan.stages import Stage


def explain(name: str, plan: Plan, where: str, sizing: Sizing) -> str:
    """Describe the stages of ``plan``."""
    lines = [f"{name}: on {where}, with {format_bytes(sizing.budget)} of memory for each task"]
    if not plan.is_real:
        least = format_bytes(least_large(sizing.partitions))
        lines.append(f"an input under {least} is not compiled; with a larger one:")
    elif isinstance(plan.sources[ops.MAIN_SOURCE], Items):
        lines.append("objects in memory have no columnar form, so their mapper is not compiled")
    for stage in plan.stages:
        lines.append(f"stage {stage.number}: {', '.join(stage.labels())}")
        notes = (note for operator in stage.operators for note in operator.notes)
        lines += [f"  - {reason}" for reason in (*_input(stage, plan, sizing), *notes)]
    return "\n".join(lines)


def _input(stage: Stage, plan: Plan, sizing: Sizing) -> Iterator[str]:
    reader = stage.reader
    if isinstance(reader, ops.ReadShuffle):
        yield from _shuffle(reader, plan, sizing)
    elif not isinstance(reader, ops.Read):
        yield "reads each partition of the stage before, with no shuffle"
    elif reader.source == ops.MAIN_SOURCE:
        yield _main_source(plan.sources[reader.source], stage, sizing)
    else:
        yield f"reads {plan.sources[reader.source]}"
        if not isinstance(plan.sources[reader.source], Source):
            yield "if that proves small, it goes whole to every task instead"


def _main_source(source: object, stage: Stage, sizing: Sizing) -> str:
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


def _shuffle(reader: ops.ReadShuffle[Any], plan: Plan, sizing: Sizing) -> Iterator[str]:
    step = reader.step
    if isinstance(reader, ops.MergeTop):
        yield f"Bag.foldby gathers the best {step.n:,} of each task, so nothing is sorted in full"
        return
    if len(reader.reads) == 1 and (sender := plan.stages[reader.reads[0] - 1]).combines:
        yield (
            f"Bag.foldby gathers the combined pairs if they are under {format_bytes(FOLDBY_BYTES)};"
            " if not, Bag.groupby keeps them partitioned"
        )
        if sender.merging():
            yield f"from {FOLDBY_BRANCH} or more tasks with few keys, foldby's tree merges them too"
    else:
        yield "Bag.groupby moves every pair, since nothing combines them first"
    is_ranged = ops.partitioning_of(step) == "range"
    by = "ranges sampled from sorted runs" if is_ranged else "a stable key hash"
    count, exactly = sizing.receiving_tasks(step, 0)
    tasks = f"{count:,} tasks" if exactly else "tasks whose number follows the bytes shuffled"
    yield f"pairs are routed by {by} to {tasks}"
