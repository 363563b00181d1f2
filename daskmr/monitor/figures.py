"""A job's metrics as plain data.

Every view is drawn from these figures, which are a report's JSON. docs/monitoring.md lists them.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from itertools import islice
from numbers import Integral
from typing import Any

from daskmr.core.metrics import JobMetrics, StageMetrics, TaskMetrics
from daskmr.errors import redact, shorten
from daskmr.monitor import slowness
from daskmr.monitor.slowness import Figures as Figures

TOTALS = ("records_in", "records_mapped", "records_out", "bytes_shuffled", "bytes_spilled")
_MOST_BARS, _MOST_REJECTED = 64, 20


def figures_of(job: JobMetrics, with_tasks: bool = True) -> Figures:
    """Sum up a job, whether or not it is over."""
    now, state = job.finished or time.time(), _state(job)
    stages = [_stage(job, stage, state, now, with_tasks) for stage in job.stages]
    spent = slowness.profile(job.stages)
    rejected = (record for task in job.tasks() for record in task.rejected)
    summed_up = {
        "id": job.id,
        "name": job.name,
        "source": job.source,
        "runner": job.runner,
        "state": state,
        "started": job.started,
        "seconds": now - job.started,
        "failure": job.failure,
        "traceback": job.traceback,
        "raised_at": slowness.line_of(job.raised_at),
        "rejected": job.skipped(),
        "first_rejected": [
            {"place": place, "record": shorten(record), "error": error}
            for place, record, error in islice(rejected, _MOST_REJECTED)
        ],
        "counters": counts(job.counters()),
        "advice": [
            line
            for stage, summed in zip(job.stages, stages)
            for line in slowness.advice(job, stage, summed["heavy_keys"])
        ],
        "profile": spent,
        "not_compiled": slowness.not_compiled(job, spent),
        "stuck": slowness.stuck_tasks(job),
        "slowest": slowness.slowest_calls(job),
        "stages": stages,
    }
    # A key, a counter's name or any other text may hold a URL with a secret.
    return {name: map_texts(redact, value) for name, value in summed_up.items()}


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """Return plain data with ``change`` applied to each text in it."""
    if isinstance(value, dict):
        return {name: map_texts(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


def _state(job: JobMetrics) -> str:
    if job.finished:
        return "failed" if job.failure else "finished"
    return "running" if any(stage.tasks or stage.updates for stage in job.stages) else "queued"


def _stage(
    job: JobMetrics, stage: StageMetrics, job_state: str, now: float, with_tasks: bool
) -> Figures:
    tasks = [task for task in stage.tasks if not task.resumed]
    return {
        "number": stage.number,
        "steps": stage.steps,
        "arrival": stage.arrival,
        "state": "finished" if stage.finished else job_state if stage.started else "waiting",
        "done": stage.done(),
        "start": stage.started and stage.started - job.started,
        "seconds": stage.started and (stage.finished or now) - stage.started,
        "task_count": stage.task_count,
        "tasks_finished": len(stage.tasks),
        "tasks_resumed": len(stage.tasks) - len(tasks),
        **{name: stage.total(name) for name in TOTALS},
        "skew": _skew(stage),
        "heavy_keys": slowness.heavy_keys(job, stage),
        "profile": slowness.profile([stage], with_lines=False),
        "tallies": counts(sum((task.tallies for task in stage.tasks), Counter())),
        "tasks": [_task(job, stage, task) for task in tasks] if with_tasks else [],
    }


def _task(job: JobMetrics, stage: StageMetrics, task: TaskMetrics) -> Figures:
    seconds = task.finished - task.started
    # A worker's clock may differ from the driver's, but its task did run within the stage.
    start = max(stage.started, min(task.started, (stage.finished or math.inf) - seconds))
    return {
        "partition": task.partition,
        "worker": task.worker,
        "start": start - job.started,
        "seconds": seconds,
        **{name: getattr(task, name) for name in TOTALS if name != "records_mapped"},
    }


def counts(counter: Counter[Any]) -> list[Figures]:
    """Return the names and the values of ``counter``, in the order of the names."""
    found: list[Figures] = [
        {"name": name if isinstance(name, str) else shorten(name), "value": _for_json(value)}
        for name, value in counter.items()
    ]
    return sorted(found, key=lambda count: count["name"])


def largest_first(found: list[Figures]) -> list[Figures]:
    """Sort ``counts`` by size. A value that is text, such as infinity, comes first."""
    return sorted(found, key=lambda c: -math.inf if type(c["value"]) is str else -abs(c["value"]))


def _for_json(number: Any) -> float | str:
    try:
        if math.isfinite(number):
            return int(number) if isinstance(number, Integral) else float(number)
    except (OverflowError, TypeError):
        return shorten(number)
    return str(number)


def _skew(stage: StageMetrics) -> Figures | None:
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
