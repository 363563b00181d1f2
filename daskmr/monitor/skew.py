"""How unevenly a stage's records fall among its partitions, and among its keys."""

from __future__ import annotations

from collections import Counter
from typing import TypedDict

from daskmr.core.metrics import JobMetrics, StageMetrics

_BARS = 64
_KEYS = 5
# A key must have been sampled about this often before its share means anything.
_SIGHTINGS = 16


class Skew(TypedDict):
    #: The records of the largest partition, over those of the average one.
    ratio: float
    mean: float
    #: How many neighbouring partitions each bar stands for.
    per_bar: int
    #: The records of the largest partition of each bar.
    bars: list[int]


class HeavyKey(TypedDict):
    key: str
    values: int
    share: float
    #: False if the metrics come from a sample of the pairs that went into a combiner.
    exact: bool


def skew_of(stage: StageMetrics) -> Skew | None:
    """Compare the records that the stage's tasks have read, if there is anything to compare."""
    records = {task.partition: task.records_in for task in stage.all_tasks()}
    if stage.task_count < 2 or not any(records.values()):
        return None
    per_bar = -(-stage.task_count // _BARS)
    bars = [0] * -(-stage.task_count // per_bar)
    for partition, count in records.items():
        bars[partition // per_bar] = max(bars[partition // per_bar], count)
    mean = sum(records.values()) / len(records)
    return Skew(ratio=max(bars) / mean, mean=mean, per_bar=per_bar, bars=bars)


def sender_of(job: JobMetrics, stage: StageMetrics) -> StageMetrics | None:
    """Return the stage whose shuffle ``stage`` receives."""
    if stage.arrival not in ("foldby", "groupby"):
        return None
    return next(s for s in reversed(job.stages[: stage.number - 1]) if s.shuffles)


def packs_values(stage: StageMetrics) -> bool:
    """Tell whether a pair that the stage shuffles may stand for many values of its key."""
    return stage.combines or stage.total("records_mapped") != stage.total("records_out")


def _heaviest(counts: Counter[str], total: int, exact: bool) -> list[HeavyKey]:
    return [
        HeavyKey(key=key, values=values, share=min(1.0, values / total), exact=exact)
        for key, values in counts.most_common(_KEYS)
        if values > 1
    ]


def heavy_keys(job: JobMetrics, stage: StageMetrics) -> list[HeavyKey]:
    """Return the keys that bring the most values to the reducer, fold or join of ``stage``."""
    sender = sender_of(job, stage)
    if sender is None:
        return []
    if packs_values(sender):
        # The groups that arrive say nothing of the data, so the sender took a sample.
        # One that missed some of the pairs would mislead.
        if sum(task.sampled_pairs for task in sender.tasks) < sender.total("records_mapped"):
            return []
        estimates: Counter[str] = Counter()
        sightings: Counter[str] = Counter()
        for task in sender.tasks:
            for key, values, times in task.sampled_keys:
                estimates[key] += values
                sightings[key] += times
        sure = [(key, n) for key, n in estimates.items() if sightings[key] >= _SIGHTINGS]
        rounded = Counter({key: round(n, 2 - len(str(n))) for key, n in sure})
        return _heaviest(rounded, sender.total("records_mapped"), exact=False)
    sizes: Counter[str] = Counter()
    for task in stage.tasks:
        for key, values in task.heavy_keys:
            # Two long keys can be shortened to the same text.
            sizes[key] = max(sizes[key], values)
    total = max(stage.total("records_in"), sender.total("records_out"))
    return _heaviest(sizes, total, exact=True)
