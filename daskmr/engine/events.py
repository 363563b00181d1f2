"""What a job tells a cluster about itself: a span, and events on the scheduler."""

from __future__ import annotations

import asyncio
import functools
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from distributed import Client, get_worker, span

from daskmr.figures import JobFigures, Reading
from daskmr.kernels.beacon import Beacon

# One topic for all jobs, since the scheduler never forgets a topic.
_READINGS = "daskmr-readings"
_INTERVAL_SECONDS = 0.5
_PATIENCE_SECONDS = 2

_links: weakref.WeakValueDictionary[str, ClusterLink] = weakref.WeakValueDictionary()
_subscribed: weakref.WeakSet[Client] = weakref.WeakSet()


def _receive(event: tuple[float, Any]) -> None:
    _, (job, *fields) = event
    if (link := _links.get(job)) is not None:
        link.take(Reading(*fields))


def _open_line(job: str) -> Callable[[Reading], None]:
    # Only the task's own thread can ask for its worker.
    worker = get_worker()
    return lambda reading: worker.log_event(_READINGS, (job, *reading))


class ClusterLink:
    """One job's line to the scheduler. Until ``cleanup`` unwinds, its tasks are in one span."""

    def __init__(self, client: Client, job: JobFigures, cleanup: ExitStack) -> None:
        self._client = client
        self._latest: dict[int, Reading] = {}
        self.beacon = Beacon(functools.partial(_open_line, job.id), _INTERVAL_SECONDS)
        cleanup.enter_context(span(job.name if job.name.isprintable() else ascii(job.name)))
        _links[job.id] = self
        if client not in _subscribed:
            _subscribed.add(client)
            client.subscribe_topic(_READINGS, _receive)

    def take(self, reading: Reading) -> None:
        """Keep a reading that has arrived."""
        self._latest[reading.partition] = reading

    def readings(self) -> list[Reading]:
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
