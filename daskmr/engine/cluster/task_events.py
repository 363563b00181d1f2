"""Messages from a running task to its driver, through the scheduler's log of events."""

from __future__ import annotations

from typing import Any

from distributed import Client, KilledWorker, get_worker
from distributed.utils import sync

from daskmr.serialize.settings import messages

#: Every driver shares these, since the scheduler never forgets a topic.
REQUESTS, STARTS, MESSAGES = "daskmr-requests", "daskmr-starts", "daskmr-messages"


def tell(topic: str, **message: Any) -> None:
    """On a worker: log an event, and return only when the scheduler has it."""
    worker = get_worker()
    # `Worker.log_event` sends later, and by then the task may have killed the process.
    sync(worker.loop, worker.scheduler.log_event, topic=topic, msg=message)


def line_to(inbox: str) -> messages.Send:
    """In a task: return what sends log records and warnings to that inbox of the driver."""
    worker = get_worker()
    # These take the same route as the news that the task has ended, and so arrive before it.
    return lambda line: worker.log_event(MESSAGES, (inbox, line))


def listen_for_messages(client: Client) -> None:
    """In the driver: take in what ``line_to`` sends."""
    # For every job, since a scheduler that has been restarted knows of no earlier subscription.
    client.subscribe_topic(MESSAGES, lambda event: messages.receive(*event[1]))


def announce(title: str, partition: int, splits: list[str]) -> None:
    """On a worker: say what the task that is starting will read, in case it is the last."""
    worker = get_worker()
    key = str(worker.get_current_task())
    tell(STARTS, worker=worker.address, key=key, task=(title, partition, splits))


def last_started(client: Client, death: KilledWorker) -> tuple[str, int, list[str]] | None:
    """Return what was announced of the task that was running when a worker died.

    Dask blames every task that it had given to that worker, even those that were only waiting.
    """
    worker = death.last_worker
    events = [event for _, event in client.get_events(STARTS) if event["worker"] == worker.address]
    recent = events[-worker.nthreads :]
    likeliest = [event for event in recent if event["key"] == str(death.task)] or recent
    return likeliest[-1]["task"] if likeliest else None
