"""What to change in a job, said only where its metrics show that it would matter."""

from __future__ import annotations

from collections.abc import Iterator

from daskmr.core.metrics import JobMetrics, StageMetrics
from daskmr.monitor.skew import heavy_keys, sender_of
from daskmr.monitor.wording import percent, size

# With fewer pairs than this, no change would be noticed.
_ENOUGH_PAIRS = 10_000
_USELESS = 0.9
_WORTHWHILE = 10


def _hot_key(job: JobMetrics, sender: StageMetrics, stage: StageMetrics) -> Iterator[str]:
    if sender.combines:
        return
    for heavy in heavy_keys(job, stage)[:1]:
        if heavy["share"] > 0.5 and heavy["values"] >= _ENOUGH_PAIRS:
            yield (
                f"The key {heavy['key']} has {'' if heavy['exact'] else 'about '}"
                f"{percent(heavy['share'])} of the values of '{stage.steps[0]}' in stage "
                f"{stage.number}, and one task must take them all. Combine them before the "
                "shuffle, or split the key, or drop it if it only stands for missing data."
            )


def _useless_combiner(sender: StageMetrics) -> Iterator[str]:
    taken, given = sender.total("records_mapped"), sender.total("records_out")
    combiner = sender.steps[-1]
    if combiner.startswith("combine") and taken >= _ENOUGH_PAIRS and given > _USELESS * taken:
        yield (
            f"'{combiner}' in stage {sender.number} saves next to nothing: it took {taken:,} "
            f"pairs and gave {given:,}. The job would be faster without it."
        )


def _missing_combiner(sender: StageMetrics, stage: StageMetrics) -> Iterator[str]:
    if sender.combines or not sender.feeds_reducer or not stage.steps[0].startswith("reduce"):
        return
    values = sender.total("records_mapped")
    keys = sum(task.tallies["groups"] for task in stage.tasks)
    at_most = keys * sender.task_count
    # A reducer that passes its values on, rather than boiling them down, has nothing to combine.
    boils_down = stage.total("records_mapped") <= 2 * keys
    if values >= max(_ENOUGH_PAIRS, _WORTHWHILE * at_most) and boils_down:
        yield (
            f"'{stage.steps[0]}' in stage {stage.number} got {values:,} values for only {keys:,} "
            f"key{'s' * (keys != 1)}. If it can work on part of a key's values, a combiner or a "
            f"fold would shuffle {at_most:,} pairs or fewer."
        )


def _spill(stage: StageMetrics) -> Iterator[str]:
    if spilled := stage.total("bytes_spilled"):
        yield (
            f"Stage {stage.number} outgrew its memory budget and wrote {size(spilled)} to disk. "
            "If there is memory to spare, raise memory=."
        )


def advise(job: JobMetrics) -> list[str]:
    """Return advice on the stages that have finished."""
    advice: list[str] = []
    for stage in job.stages:
        if not stage.finished:
            continue
        if sender := sender_of(job, stage):
            advice += _hot_key(job, sender, stage)
            advice += _missing_combiner(sender, stage)
        advice += _useless_combiner(stage)
        advice += _spill(stage)
    return advice
