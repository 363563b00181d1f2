"""Where a task's bad records go when they may be too many to hold: ``rejects=``, or a share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from daskmr.core.context import TaskContext
from daskmr.core.metrics import Rejected
from daskmr.core.records import Pair
from daskmr.memory.copying import footprint
from daskmr.runtime.spec import TaskSpec

#: A task keeps its first bad records whatever they weigh, since messages show them.
_ALWAYS_KEPT = 5
#: With a file to read them in, a stage keeps only this many bytes of them for the ``Result``.
_KEPT_BYTES = 8 * 2**20
_FILE_BYTES = 16 * 2**20


@contextmanager
def setting_aside(task: TaskContext, spec: TaskSpec) -> Iterator[None]:
    """Stage the block's bad records for ``rejects=``, and keep the first ones for the driver."""
    metrics, room = task.metrics, spec.budget // 16
    room_to_keep = (min(room, _KEPT_BYTES) if spec.rejects else 4 * room) // spec.partitions
    unwritten: list[Pair] = []
    total = written = 0

    def write() -> None:
        nonlocal written
        if spec.rejects and unwritten:
            metrics.rejects += spec.rejects.write(metrics.partition, [unwritten])
        unwritten.clear()
        written = total

    def set_aside(bad: Rejected) -> None:
        nonlocal total
        total += footprint(tuple(bad))
        if total <= room_to_keep or metrics.skipped <= _ALWAYS_KEPT:
            metrics.rejected.append(bad)
        elif task.watch:  # It looks at the errors of those that are kept when the task ends.
            task.watch.check_failure(bad.error)
        unwritten.append((None, bad))
        if total - written > min(room, _FILE_BYTES):
            write()

    task.set_aside = set_aside
    yield
    write()
