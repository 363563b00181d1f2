"""What a job tells a cluster about itself: a span, and events on the scheduler."""

from __future__ import annotations

import asyncio
import functools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from dask.base import annotate, get_annotations
from distributed import Client, get_worker, span

from daskmr.core.metrics import JobMetrics, ProgressUpdate
from daskmr.runtime.heartbeat import Heartbeat

# One topic for all jobs, since the scheduler never forgets a topic.
_READINGS = "daskmr-readings"
_INTERVAL_SECONDS = 0.5
_PATIENCE_SECONDS = 2

_links: weakref.WeakValueDictionary[str, ClusterLink] = weakref.WeakValueDictionary()
_span: ContextVar[Any] = ContextVar("daskmr_span", default=None)


def in_the_jobs_span() -> AbstractContextManager[Any]:
    """Put the tasks that the block submits in the span of the running job, if it has one.

    Held for a whole job, the span would also be on the user's own Dask code, and Dask warns of
    that when it builds a DataFrame.
    """
    return annotate(span=_span.get()) if _span.get() else nullcontext()


def _receive(event: tuple[float, Any]) -> None:
    _, (job, *fields) = event
    if (link := _links.get(job)) is not None:
        link.take(ProgressUpdate(*fields))


def _open_line(job: str) -> Callable[[ProgressUpdate], None]:
    # Only the task's own thread can ask for its worker.
    worker = get_worker()
    return lambda reading: worker.log_event(_READINGS, (job, *reading))


class ClusterLink:
    """One job's line to the scheduler. Until ``cleanup`` unwinds, the job has a span."""

    def __init__(self, client: Client, job: JobMetrics, cleanup: ExitStack) -> None:
        self._client = client
        self._latest: dict[int, ProgressUpdate] = {}
        self.heartbeat = Heartbeat(functools.partial(_open_line, job.id), _INTERVAL_SECONDS)
        with span(job.name if job.name.isprintable() else ascii(job.name)):
            cleanup.callback(_span.reset, _span.set(get_annotations()["span"]))
        _links[job.id] = self
        # For every job, since a scheduler that has been restarted knows of no earlier subscription.
        client.subscribe_topic(_READINGS, _receive)

    def take(self, reading: ProgressUpdate) -> None:
        """Keep a reading that has arrived."""
        self._latest[reading.partition] = reading

    def readings(self) -> list[ProgressUpdate]:
        """Return the latest reading of each task that sent one since the last call."""
        latest, self._latest = self._latest, {}
        return list(latest.copy().values())

    def log(self, topic: str, message: Any) -> None:
        """Log an event, if the scheduler answers. If not, the job has worse news to bring."""

        async def logged() -> None:
            await asyncio.wait_for(self._client.log_event(topic, message), _PATIENCE_SECONDS)

        if self._client.status == "running":
            with suppress(Exception):
                self._client.sync(logged)
