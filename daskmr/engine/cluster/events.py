"""What tasks and their driver tell each other, through the scheduler's log of events.

All jobs share a few topics, since the scheduler never forgets one. Each job subscribes again,
since a scheduler that has been restarted knows of no earlier subscription.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from dask.base import annotate, get_annotations
from distributed import Client, KilledWorker, get_worker, span
from distributed.utils import sync

from daskmr.core.metrics import JobMetrics, ProgressUpdate
from daskmr.errors import as_written, redact
from daskmr.runtime.watching.heartbeat import unpacked

MESSAGES, PROGRESS = "daskmr-messages", "daskmr-progress"
REQUESTS, STARTS = "daskmr-requests", "daskmr-starts"
_LOG_TIMEOUT_SECONDS = 2

#: For each job that is being followed, the latest update from each partition.
_progress: dict[str, dict[int, ProgressUpdate]] = {}
_span: ContextVar[Any] = ContextVar("daskmr_span", default=None)


def subscribe(client: Client, topic: str, handler: Callable[..., object]) -> None:
    """In the driver: call ``handler`` with the fields of each event that is meant for ``client``.

    The scheduler sends every event to every subscriber, and one process may have several Clients.
    """
    own_id = client.id

    def receive(event: tuple[float, Any]) -> None:
        _, (client_id, *fields) = event
        if client_id == own_id:
            handler(*fields)

    client.subscribe_topic(topic, receive)


def sender(topic: str, client_id: str, *first: Any) -> Callable[[Any], None]:
    """In a task: return what sends the fields ``first`` and one more, from any thread.

    Such events take the same route as the news that the task has ended, and so arrive before it.
    """
    worker = get_worker()
    return lambda last: worker.log_event(topic, (client_id, *first, last))


def send_now(topic: str, *fields: Any) -> None:
    """In a task: log an event, and return only when the scheduler has it."""
    worker = get_worker()
    # `Worker.log_event` sends later, and by then the task may have killed the process.
    sync(worker.loop, worker.scheduler.log_event, topic=topic, msg=fields)


def announce(title: str, partition: int, splits: list[str]) -> None:
    """In a task: say what it will read, in case it kills its worker."""
    worker = get_worker()
    send_now(STARTS, worker.address, str(worker.get_current_task()), (title, partition, splits))


def last_started(client: Client, death: KilledWorker) -> tuple[str, int, list[str]] | None:
    """Return what was announced of the task that was running when a worker died.

    Dask blames every task that it had given to that worker, even those that were only waiting.
    """
    worker = death.last_worker
    events = [event[1:] for _, event in client.get_events(STARTS) if event[0] == worker.address]
    recent = dict(events[-worker.nthreads :])
    return recent.get(str(death.task), events[-1][1]) if events else None


def cut_short(client: Client) -> dict[str, tuple[str, int, list[str]]]:
    """Return the last task that each worker announced before it went, by the task's Dask key."""
    there = client.nthreads()
    last = {worker: rest for _, (worker, *rest) in client.get_events(STARTS) if worker not in there}
    return dict(last.values())


def log(client: Client, topic: str, message: Any) -> None:
    """In the driver: log an event, if the scheduler answers. If not, the job itself will fail."""

    async def logged() -> None:
        await asyncio.wait_for(client.log_event(topic, message), _LOG_TIMEOUT_SECONDS)

    if client.status == "running":
        with suppress(Exception):
            client.sync(logged)


@contextmanager
def following(
    client: Client, job: JobMetrics
) -> Iterator[tuple[Callable[[], Callable[[bytes], None]], Callable[[], list[ProgressUpdate]]]]:
    """Give ``job`` a span. Yield the ``open`` of its heartbeat, and what takes new updates."""
    subscribe(client, PROGRESS, _receive_progress)
    name = redact(job.name)
    with span(name if name.isprintable() else as_written(repr(name))[1:-1]):
        token = _span.set(get_annotations()["span"])
    latest = _progress[job.id] = {}
    opener = partial(sender, PROGRESS, client.id, job.id)
    try:
        yield opener, lambda: [latest.pop(partition) for partition in list(latest)]
    finally:
        del _progress[job.id]
        _span.reset(token)


def _receive_progress(job: str, data: bytes) -> None:
    update = unpacked(data)
    _progress.get(job, {})[update.partition] = update


def in_the_jobs_span() -> AbstractContextManager[Any]:
    """Put the tasks that the block submits in the span of the running job, if it has one.

    Held for a whole job, the span would also be on the user's own Dask code, and Dask warns of
    that when it builds a DataFrame.
    """
    return annotate(span=_span.get()) if _span.get() else nullcontext()
