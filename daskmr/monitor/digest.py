"""A job's metrics, summed up as plain data. Every view is drawn from this, and it is the JSON."""

from __future__ import annotations

import math
import time
from collections import Counter
from numbers import Integral
from typing import Any, Literal, TypedDict

from daskmr.core.metrics import JobMetrics, StageMetrics, TaskMetrics
from daskmr.errors import shorten
from daskmr.io.files.storage import discreet
from daskmr.monitor.advice import advise
from daskmr.monitor.skew import HeavyKey, Skew, heavy_keys, skew_of

State = Literal["waiting", "running", "finished", "failed"]


class Count(TypedDict):
    name: str
    #: A string only for what JSON has no number for, such as ``"nan"``.
    value: float | str


class TaskDigest(TypedDict):
    partition: int
    worker: str
    #: Seconds since the job started.
    start: float
    seconds: float
    records_in: int
    records_out: int
    bytes_shuffled: int
    bytes_spilled: int


class StageDigest(TypedDict):
    number: int
    steps: list[str]
    arrival: str
    state: State
    done: float
    start: float
    seconds: float
    task_count: int
    tasks_finished: int
    records_in: int
    records_mapped: int
    records_out: int
    bytes_shuffled: int
    bytes_spilled: int
    skew: Skew | None
    heavy_keys: list[HeavyKey]
    tallies: list[Count]
    tasks: list[TaskDigest]


class JobDigest(TypedDict):
    id: str
    name: str
    source: str
    runner: str
    state: State
    #: Seconds since 1970.
    started: float
    seconds: float
    failure: str | None
    rejected: int
    counters: list[Count]
    advice: list[str]
    stages: list[StageDigest]


def _count(name: Any, value: Any) -> Count:
    label = name if isinstance(name, str) else shorten(name)
    if isinstance(value, Integral):
        return Count(name=label, value=int(value))
    return Count(name=label, value=float(value) if math.isfinite(value) else str(value))


def _counts(counter: Counter[Any]) -> list[Count]:
    return sorted((_count(*item) for item in counter.items()), key=lambda count: count["name"])


def _task(job: JobMetrics, stage: StageMetrics, task: TaskMetrics) -> TaskDigest:
    seconds = task.finished - task.started
    # A worker's clock may differ from the driver's, but its task did run within the stage.
    start = max(stage.started, min(task.started, (stage.finished or math.inf) - seconds))
    return TaskDigest(
        partition=task.partition,
        worker=task.worker,
        start=start - job.started,
        seconds=seconds,
        records_in=task.records_in,
        records_out=task.records_out,
        bytes_shuffled=task.bytes_shuffled,
        bytes_spilled=task.bytes_spilled,
    )


def _state(job: JobMetrics, stage: StageMetrics) -> State:
    if stage.finished:
        return "finished"
    if not stage.started:
        return "waiting"
    return "running" if job.failure is None else "failed"


def _stage(job: JobMetrics, stage: StageMetrics, now: float, with_tasks: bool) -> StageDigest:
    tallies: Counter[str] = Counter()
    for task in stage.tasks:
        tallies.update(task.tallies)
    return StageDigest(
        number=stage.number,
        steps=stage.steps,
        arrival=stage.arrival,
        state=_state(job, stage),
        done=stage.done(),
        start=stage.started and stage.started - job.started,
        seconds=stage.started and (stage.finished or now) - stage.started,
        task_count=stage.task_count,
        tasks_finished=len(stage.tasks),
        records_in=stage.total("records_in"),
        records_mapped=stage.total("records_mapped"),
        records_out=stage.total("records_out"),
        bytes_shuffled=stage.total("bytes_shuffled"),
        bytes_spilled=stage.total("bytes_spilled"),
        skew=skew_of(stage),
        heavy_keys=heavy_keys(job, stage),
        tallies=_counts(+tallies),
        tasks=[_task(job, stage, task) for task in stage.tasks] if with_tasks else [],
    )


def digest(job: JobMetrics, with_tasks: bool = True) -> JobDigest:
    """Sum up a job, whether or not it is over."""
    now = job.finished or time.time()
    return JobDigest(
        id=job.id,
        name=job.name,
        source=job.source,
        runner=job.runner,
        state="failed" if job.failure else "finished" if job.finished else "running",
        started=job.started,
        seconds=now - job.started,
        failure=job.failure and discreet(job.failure),
        rejected=sum(len(task.rejected) for task in job.tasks()),
        counters=_counts(job.counters()),
        advice=advise(job),
        stages=[_stage(job, stage, now, with_tasks) for stage in job.stages],
    )
