"""Jobs for a scheduler to show, where running real ones would only take time."""

import time
import uuid

from daskmr.core.metrics import JobMetrics, StageMetrics, TaskMetrics


def metrics_of(name, is_over=True, **fields):
    """Return the metrics of a job with two tasks, one of which has finished."""
    now = time.time()
    task = TaskMetrics(0, "0", now, now, records_in=7)
    stage = StageMetrics(1, ["map words"], task_count=2, started=now, tasks=[task])
    return JobMetrics(
        uuid.uuid4().hex, name, "a list", "a cluster", [stage], now, now * is_over, **fields
    )
