"""The task that is running, as its callbacks, readers and writers see it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from daskmr.errors import JobError
from daskmr.figures import Rejected, TaskFigures
from daskmr.gauge import Gauge


@dataclass
class TaskContext:
    """What one running task knows and has counted."""

    figures: TaskFigures
    #: How many tasks the stage has; ``figures.partition`` is this one's number.
    partitions: int = 1
    skip_errors: int = 0
    #: Unwound when the task ends, however it ends.
    cleanup: ExitStack = field(default_factory=ExitStack)
    gauge: Gauge = field(default_factory=Gauge)

    def reject(self, error: JobError) -> None:
        """Set the record of ``error`` aside, or raise ``error`` if no more may be skipped."""
        if len(self.figures.rejected) >= self.skip_errors:
            if self.skip_errors:
                error.problem += f" (one more bad record than skip_errors={self.skip_errors})"
            raise error
        place = error.place or f"key {error.key!r}"
        self.figures.rejected.append(Rejected(place, error.record, error.problem))


running: ContextVar[TaskContext | None] = ContextVar("daskmr_task", default=None)


def current() -> TaskContext:
    """Return the running task. Outside a job, return one whose figures go nowhere."""
    return running.get() or TaskContext(TaskFigures(0))


@contextmanager
def own_task() -> Iterator[None]:
    """Let the block call callbacks as a task would, outside any job."""
    task = TaskContext(TaskFigures(0))
    token = running.set(task)
    try:
        with task.cleanup:
            yield
    finally:
        running.reset(token)


def count(name: Hashable, n: float = 1) -> None:
    """Add ``n`` to ``result.counters[name]``.

    Counts are exact even if a task runs twice. Outside a job this does nothing, so a callback
    can be tested on its own.
    """
    task = running.get()
    if task is not None:
        task.figures.counters[name] += n  # type: ignore[assignment]
