"""A job's metrics as plain data, with its skew, its heaviest keys and advice on what to change.

Every view is drawn from this digest, and it is a report's JSON. docs/monitoring.md has its fields.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator
from numbers import Integral
from typing import Any

from daskmr.core.metrics import JobMetrics, StageMetrics, TaskMetrics
from daskmr.errors import shorten
from daskmr.io.files.storage import redact
from daskmr.monitor.wording import percent, size

Digest = dict[str, Any]

_TOTALS = ("records_in", "records_mapped", "records_out", "bytes_shuffled", "bytes_spilled")
_MOST_BARS, _MOST_KEYS = 64, 5
#: A key must have been sampled about this often before its share means anything.
_SIGHTINGS = 16
#: No advice is given about fewer pairs than this, since no change would be noticed.
_ENOUGH_PAIRS = 10_000


def digest(job: JobMetrics, with_tasks: bool = True) -> Digest:
    """Sum up a job, whether or not it is over."""
    now = job.finished or time.time()
    return {
        "id": job.id,
        "name": job.name,
        "source": job.source,
        "runner": job.runner,
        "state": "failed" if job.failure else "finished" if job.finished else "running",
        "started": job.started,
        "seconds": now - job.started,
        "failure": job.failure and redact(job.failure),
        "rejected": job.skipped(),
        "counters": _counts(job.counters()),
        "advice": [line for stage in job.stages if stage.finished for line in _advice(job, stage)],
        "stages": [_stage(job, stage, now, with_tasks) for stage in job.stages],
    }


def _stage(job: JobMetrics, stage: StageMetrics, now: float, with_tasks: bool) -> Digest:
    unfinished = "waiting" if not stage.started else "failed" if job.failure else "running"
    return {
        "number": stage.number,
        "steps": stage.steps,
        "arrival": stage.arrival,
        "state": "finished" if stage.finished else unfinished,
        "done": stage.done(),
        "start": stage.started and stage.started - job.started,
        "seconds": stage.started and (stage.finished or now) - stage.started,
        "task_count": stage.task_count,
        "tasks_finished": len(stage.tasks),
        **{name: stage.total(name) for name in _TOTALS},
        "skew": _skew(stage),
        "heavy_keys": _heavy_keys(job, stage),
        "tallies": _counts(sum((task.tallies for task in stage.tasks), Counter())),
        "tasks": [_task(job, stage, task) for task in stage.tasks] if with_tasks else [],
    }


def _task(job: JobMetrics, stage: StageMetrics, task: TaskMetrics) -> Digest:
    seconds = task.finished - task.started
    # A worker's clock may differ from the driver's, but its task did run within the stage.
    start = max(stage.started, min(task.started, (stage.finished or math.inf) - seconds))
    return {
        "partition": task.partition,
        "worker": task.worker,
        "start": start - job.started,
        "seconds": seconds,
        **{name: getattr(task, name) for name in _TOTALS if name != "records_mapped"},
    }


def _counts(counter: Counter[Any]) -> list[Digest]:
    counts: list[Digest] = [
        {"name": name if isinstance(name, str) else shorten(name), "value": _for_json(value)}
        for name, value in counter.items()
    ]
    return sorted(counts, key=lambda count: count["name"])


def _for_json(number: Any) -> float | str:
    if isinstance(number, Integral):
        return int(number)
    return float(number) if math.isfinite(number) else str(number)


def _skew(stage: StageMetrics) -> Digest | None:
    """Compare the records in the stage's partitions, if there is anything to compare.

    Each bar of the chart stands for ``per_bar`` neighbouring partitions, and shows the largest.
    """
    records = Counter[int]()
    for task in stage.all_tasks():
        records[stage.share(task)[0]] += task.records_in
    partitions = max(stage.partition_count, 1 + max(records, default=0))
    if partitions < 2 or not any(records.values()):
        return None
    per_bar = -(-partitions // _MOST_BARS)
    bars = [0] * -(-partitions // per_bar)
    for partition, count in records.items():
        bars[partition // per_bar] = max(bars[partition // per_bar], count)
    mean = sum(records.values()) / len(records)
    return {"ratio": max(bars) / mean, "mean": mean, "per_bar": per_bar, "bars": bars}


def _sender_of(job: JobMetrics, stage: StageMetrics) -> StageMetrics | None:
    """Return the stage whose shuffle ``stage`` receives."""
    if stage.arrival not in ("foldby", "groupby"):
        return None
    return next(s for s in reversed(job.stages[: stage.number - 1]) if s.shuffles)


def _heavy_keys(job: JobMetrics, stage: StageMetrics) -> list[Digest]:
    """Return the keys that bring the most values to the reducer, fold or join of ``stage``."""
    sender = _sender_of(job, stage)
    if sender is None:
        return []
    sizes: Counter[str] = Counter()
    total = sender.total("records_mapped")
    # Otherwise a shuffled pair may stand for many values, and only the sender's sample can tell.
    exact = not sender.combines and total == sender.total("records_out")
    if exact:
        total = max(total, stage.total("records_in"))
        for key, values in (heavy for task in stage.tasks for heavy in task.heavy_keys):
            # Two long keys can be shortened to the same text.
            sizes[key] = max(sizes[key], values)
    # A sample that missed some of the pairs would mislead.
    elif sum(task.sampled_pairs for task in sender.tasks) >= total:
        estimates, sightings = Counter[str](), Counter[str]()
        for key, values, times in (seen for task in sender.tasks for seen in task.sampled_keys):
            estimates[key] += values
            sightings[key] += times
        for key, values in estimates.items():
            if sightings[key] >= _SIGHTINGS:
                sizes[key] = round(values, 2 - len(str(values)))
    return [
        {"key": key, "values": values, "share": min(1.0, values / total), "exact": exact}
        for key, values in sizes.most_common(_MOST_KEYS)
        if values > 1
    ]


def _advice(job: JobMetrics, stage: StageMetrics) -> Iterator[str]:
    """Say what to change in a stage, only where its metrics show that it would matter."""
    first, last, sender = stage.steps[0], stage.steps[-1], _sender_of(job, stage)
    mapped, given = stage.total("records_mapped"), stage.total("records_out")
    if sender and not sender.combines:
        for heavy in _heavy_keys(job, stage)[:1]:
            if heavy["share"] > 0.5 and heavy["values"] >= _ENOUGH_PAIRS:
                yield (
                    f"The key {heavy['key']} has {'' if heavy['exact'] else 'about '}"
                    f"{percent(heavy['share'])} of the values of '{first}' in stage "
                    f"{stage.number}, and one task must take them all. Combine them before the "
                    "shuffle, or split the key, or drop it if it only stands for missing data."
                )
        values, keys = sender.total("records_mapped"), sum(t.tallies["groups"] for t in stage.tasks)
        at_most = keys * sender.task_count
        # A reducer that passes its values on, and does not aggregate them, has nothing to combine.
        aggregates = sender.feeds_reducer and first.startswith("reduce") and mapped <= 2 * keys
        if aggregates and values >= max(_ENOUGH_PAIRS, 10 * at_most):
            yield (
                f"'{first}' in stage {stage.number} got {values:,} values for only {keys:,} "
                f"key{'s' * (keys != 1)}. If it can work on part of a key's values, a combiner or "
                f"a fold would shuffle {at_most:,} pairs or fewer."
            )
    if last.startswith("combine") and mapped >= _ENOUGH_PAIRS and given > 0.9 * mapped:
        yield (
            f"'{last}' in stage {stage.number} saves next to nothing: it took {mapped:,} "
            f"pairs and gave {given:,}. The job would be faster without it."
        )
    if spilled := stage.total("bytes_spilled"):
        yield (
            f"Stage {stage.number} outgrew its memory budget and wrote {size(spilled)} to disk. "
            "If there is memory to spare, raise memory=."
        )
