"""Reporting a running task's progress. A thread samples it, so the task's loops do no work."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from daskmr.core.context import TaskContext
from daskmr.core.metrics import ProgressUpdate
from daskmr.memory.blocks import Store

_SLOT = struct.Struct("2qd4q")


class Heartbeat(NamedTuple):
    """How progress updates get from a worker to the driver."""

    #: Called in the task. Returns what sends an update, from any thread.
    open: Callable[[], Callable[[ProgressUpdate], None]]
    #: The seconds between two updates.
    interval: float = 0.2


@contextmanager
def reporting_progress(
    heartbeat: Heartbeat | None, stage: int, task: TaskContext, out: Store
) -> Iterator[None]:
    """Send progress updates of ``task`` while the block runs. A quick task sends none."""
    if heartbeat is None:
        yield
        return
    send, over, metrics = heartbeat.open(), threading.Event(), task.metrics

    def report() -> None:
        while not over.wait(heartbeat.interval):
            done = task.progress.done(read := metrics.records_in)
            counts = task.progress.worked(read), metrics.records_mapped, metrics.records_out
            send(ProgressUpdate(stage, metrics.partition, done, *counts, out.nbytes))

    threading.Thread(target=report, name="daskmr heartbeat", daemon=True).start()
    try:
        yield
    finally:
        over.set()


class Board:
    """A file on this machine, in which each partition has a slot for its latest progress update."""

    def __init__(self, folder: str) -> None:
        self._path = Path(folder, "updates")
        self._path.touch()

    def open(self) -> Callable[[ProgressUpdate], None]:
        """Return what writes an update in its slot."""
        return self._write

    def _write(self, update: ProgressUpdate) -> None:
        # The file goes when the job ends, which a task of a failed job may not know yet.
        with suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            file.seek(update.partition * _SLOT.size)
            file.write(_SLOT.pack(*update))

    def updates(self) -> list[ProgressUpdate]:
        """Return what is in the slots. One that was never written has stage 0."""
        with suppress(OSError, struct.error):
            return [ProgressUpdate(*slot) for slot in _SLOT.iter_unpack(self._path.read_bytes())]
        return []
