"""The task that is running, as its callbacks, readers and writers see it."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from daskmr.core.metrics import FAILED_CALLS, Rejected, TaskMetrics
from daskmr.core.progress import InputProgress
from daskmr.core.records import Pair
from daskmr.errors import DaskmrError, JobError


class NeedsOneProcess(DaskmrError):
    """The job would not give its one-process answer on workers, so the run is abandoned.

    ``reason`` reads on from "because". With a ``step``, it is enough that this step has one task.
    """

    def __init__(self, reason: str, step: int | None = None) -> None:
        super().__init__(reason, step)
        self.reason = reason
        self.step = step

    def __str__(self) -> str:
        need = "one process" if self.step is None else f"one task for step {self.step}"
        return f"the job needs {need}, because {self.reason}"


@dataclass(eq=False)
class TaskContext:
    """What one running task knows and has counted."""

    metrics: TaskMetrics
    #: How many tasks the stage has; ``metrics.partition`` is this one's number.
    partitions: int = 1
    skip_errors: int = 0
    #: Unwound when the task ends, however it ends.
    cleanup: ExitStack = field(default_factory=ExitStack)
    progress: InputProgress = field(default_factory=InputProgress)
    #: Watches the variables of the task's own copy of the callbacks, if it has a copy.
    watch: Any = None

    def paced(self, records: Iterable[Pair]) -> Iterable[Pair]:
        """Give the task's input as it is, letting the watch look in between its records."""
        return records if self.watch is None else self.watch.paced(records)

    @property
    def first_position(self) -> int:
        """Numbers that count up from this one are in input order across all of a stage's tasks."""
        return self.metrics.partition << 40

    def reject(self, error: JobError) -> None:
        """Set the record of ``error`` aside, or raise ``error`` if no more may be skipped."""
        if len(self.metrics.rejected) >= self.skip_errors:
            if self.skip_errors:
                error.problem += f" (one more bad record than skip_errors={self.skip_errors})"
            raise error
        if error.step is not None:
            self.metrics.tallies[FAILED_CALLS] += 1
        place = error.place or f"key {error.key!r}"
        self.metrics.rejected.append(Rejected(place, error.record, error.problem))


running: ContextVar[TaskContext | None] = ContextVar("daskmr_task", default=None)
_tasks: list[TaskContext] = []
_tasks_lock = threading.Lock()


def current() -> TaskContext:
    """Return the running task. Outside a job, return one whose metrics go nowhere."""
    return running.get() or TaskContext(TaskMetrics(0))


@contextmanager
def own_task(task: TaskContext | None = None) -> Iterator[None]:
    """Run the block as ``task``, or as a task that belongs to no job."""
    task = task or TaskContext(TaskMetrics(0))
    token = running.set(task)
    with _tasks_lock:
        _tasks.append(task)
    try:
        with task.cleanup:
            yield
    finally:
        running.reset(token)
        with _tasks_lock:
            _tasks.remove(task)


def count(name: Hashable, n: float = 1) -> None:
    """Add ``n`` to ``result.counters[name]``.

    Counts are exact even if a task runs twice. Outside a job this does nothing, so a callback
    can be tested on its own.
    """
    task = running.get()
    if task is not None:
        task.metrics.counters[name] += n  # type: ignore[assignment]
    elif _tasks:
        # A thread that a callback started does not inherit its context.
        with _tasks_lock:
            if len(_tasks) > 1:
                raise RuntimeError(
                    "several tasks run in this process, so a count from another thread has no "
                    "owner; run the thread's function with contextvars.copy_context().run"
                )
            for task in _tasks:
                task.metrics.counters[name] += n  # type: ignore[assignment]
