"""Telling a cluster's scheduler how a job is going, for the dashboard's page."""

from __future__ import annotations

import json

from daskmr.core.metrics import JobMetrics, LogEvent, Observer

#: Two topics, since Dask keeps the last thousand events of each, and a long job logs more.
RUNNING, ENDED = "daskmr-running", "daskmr-ended"

# The scheduler holds every event in memory.
_COUNTERS = 100
_FAILURE_CHARACTERS = 4000


class Publisher(Observer):
    """Logs a digest of the job, if it runs on a cluster."""

    def __init__(self) -> None:
        self._log: LogEvent | None = None

    def cluster_joined(self, log: LogEvent) -> None:
        self._log = log

    def job_started(self, job: JobMetrics) -> None:
        self._publish(RUNNING, job)

    def job_progressed(self, job: JobMetrics) -> None:
        self._publish(RUNNING, job)

    def job_finished(self, job: JobMetrics) -> None:
        self._publish(ENDED, job)

    def _publish(self, topic: str, job: JobMetrics) -> None:
        if self._log is None:
            return
        from daskmr.monitor.digest import digest
        from daskmr.monitor.wording import clipped

        brief = digest(job, with_tasks=False)
        brief["failure"] = brief["failure"] and clipped(brief["failure"], _FAILURE_CHARACTERS)
        if (more := len(brief["counters"]) - _COUNTERS) > 0:
            brief["counters"][_COUNTERS:] = [{"name": f"and {more:,} more", "value": ""}]
        # As JSON, since Dask's own encoding refuses huge numbers and some strings.
        self._log(topic, {"id": job.id, "digest": json.dumps(brief)})
