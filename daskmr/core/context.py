"""The task that is running, as its callbacks, readers and writers see it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import field
from operator import length_hint
from typing import IO, Any, NamedTuple, TypeVar

from daskmr.core.classes import lazy_dataclass
from daskmr.core.metrics import FAILED_CALLS, Rejected, TaskMetrics
from daskmr.core.records import Pair
from daskmr.errors import DaskmrError, JobError

T = TypeVar("T")

# A task that has read everything may still have to sort it, or to empty its combiner.
_NEARLY = 0.99


class NeedsOneProcess(DaskmrError):
    """The job would not give its one-process answer on workers, so the run is abandoned.

    ``reason`` is a clause to follow "because". With a ``step``, only that step needs one task.
    """

    def __init__(self, reason: str, step: int | None = None) -> None:
        super().__init__(reason, step)
        self.reason = reason
        self.step = step

    def __str__(self) -> str:
        need = "one process" if self.step is None else f"one task for step {self.step}"
        return f"the job needs {need}, because {self.reason}"


class NeedsWholeFiles(DaskmrError):
    """A mapper's answer may depend on where its input is cut, so the job starts again with none.

    ``reason`` is a clause to follow "because".
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"the input must not be cut, because {self.reason}; give the job partitions=1"


class NeedsWholeTasks(Exception):
    """Tasks that stopped early would not give the answer, so the job starts again with none."""


class InputProgress:
    """How far a task has come through its input: in bytes of files, or else in records.

    Readers update it once for each batch, and the heartbeat's thread reads it.
    """

    def __init__(self) -> None:
        #: How many records the task will read, if that is known.
        self.records = 0
        #: If not, the share of its bytes that it has read.
        self.share_read = 0.0
        #: The ``Cursor`` that is handing out records, if one is.
        self.cursor: Any = None
        self._file: IO[bytes] | None = None
        self._in_hand: tuple[Iterator[Any], float] = iter(()), 0
        self._done = 0.0

    def hold(self, items: Iterable[T], records_each: float = 1) -> Iterator[T]:
        """Iterate over what was last read. The iterator of a list or a dict knows what is left."""
        self._in_hand = (rest := iter(items)), records_each
        return rest

    @contextmanager
    def following(self, file: IO[bytes] | None) -> Iterator[None]:
        """Take ``file``, before any decompression, as the one that is being read."""
        outer, self._file = self._file, file
        try:
            yield
        finally:
            self._file = outer

    def position(self) -> int:
        """Return how many bytes into its file the task is."""
        return 0 if self._file is None else self._file.tell()

    def worked(self, records_in: int) -> int:
        """Return how many of the records that were read have been handed on."""
        items, records_each = self._in_hand
        return max(0, records_in - round(length_hint(items) * records_each))

    def done(self, records_in: int) -> float:
        """Return the share of the work that is done, given how many records have been read."""
        worked = self.worked(records_in)
        if self.records:
            self._done = max(self._done, worked / self.records)
        elif records_in:
            self._done = max(self._done, self.share_read * worked / records_in)
        return min(self._done, _NEARLY)


class OldestCall(NamedTuple):
    """Of the calls that a task has in flight, the one that it waits for."""

    key: Any
    value: Any
    locate: Callable[[], str | None]
    #: The innermost frame of its thread, or its coroutine. None between two tries.
    runs_in: Any


@lazy_dataclass(eq=False)
class TaskContext:
    """What one running task knows and has counted."""

    metrics: TaskMetrics
    #: How many partitions the stage has.
    partitions: int = 1
    skip_errors: int | float = 0
    #: Unwound when the task ends, however it ends.
    cleanup: ExitStack = field(default_factory=ExitStack)
    progress: InputProgress = field(default_factory=InputProgress)
    #: Watches the variables of the task's own copy of the callbacks, if it has a copy.
    watch: Any = None
    #: Takes note of the files that its records name, if the task is to be saved.
    look_ups: Any = None
    #: Lets through its part of its partition, if that may be less than all of it.
    gate: Any = None
    #: Tells whether its callbacks have drawn random numbers. Any thread may call it.
    has_drawn: Callable[[], bool] = bool
    #: Set if callbacks run off the task's thread. Any thread may call it.
    oldest_call: Callable[[], OldestCall | None] | None = None
    #: If calls overlap: about how long those in flight would take to end, were no more begun.
    seconds_to_drain: float = 0.0
    #: Takes each bad record, if they are not simply all kept in the metrics.
    set_aside: Callable[[Rejected], None] | None = None

    def paced(self, records: Iterable[Pair]) -> Iterable[Pair]:
        """Give the task's input as it is, letting the watch look in between its records."""
        return records if self.watch is None else self.watch.paced(records)

    @property
    def first_position(self) -> int:
        """Numbers that count up from this one are in input order across all of a stage's tasks."""
        return self.metrics.origin

    def may_skip(self, count: int = 1) -> bool:
        """Tell whether so many more records may be set aside. Only the driver can check a share."""
        is_share = isinstance(self.skip_errors, float) and self.skip_errors > 0
        return is_share or self.metrics.skipped + count <= self.skip_errors

    def reject(self, error: JobError) -> None:
        """Set the record of ``error`` aside, or raise ``error`` if no more may be skipped."""
        if not self.may_skip():
            if self.skip_errors:
                error.problem += f" (one more bad record than skip_errors={self.skip_errors})"
            raise error
        if error.step is not None:
            self.metrics.tallies[FAILED_CALLS] += 1
        place = error.place or f"key {error.key!r}"
        self.metrics.skipped += 1
        keep = self.set_aside or self.metrics.rejected.append
        keep(Rejected(place, error.record, error.problem))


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
