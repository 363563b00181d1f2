"""The thread that decides when a task should stop early, and closes its gate.

It looks at the gate some thirty times a second, and notes each time that the task has moved on. The
task is slow if its last three moves all were, since one may be a model being loaded or a table
being flushed. A slow task stops if workers are idle, and they would save clearly more time than it
costs to set up a task and to read up to this point again.
"""

from __future__ import annotations

import _thread
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from time import perf_counter
from typing import NamedTuple

from daskmr.core.context import TaskContext
from daskmr.core.parts import Stopping, read_idle
from daskmr.runtime.parts.gates import Gate

_TICK_SECONDS = 0.03
#: A further task must have this many seconds of work, and this many times its cost to set up.
_LEAST_SECONDS, _PAYBACK = 0.1, 2
#: A task whose time is up still works this many times as long as it took to reach its part.
_WORK_FOR_A_SKIP = 10


class _Mark(NamedTuple):
    """A moment at which the task was seen to have moved on."""

    time: float
    reading: float
    records: int


@contextmanager
def looking_out(stopping: Stopping, gate: Gate, task: TaskContext, began: float) -> Iterator[None]:
    """Close ``gate`` if the task in the block should stop. It ``began`` to set itself up then."""
    lookout, over = Lookout(stopping, gate, task, began), threading.Event()

    def watch() -> None:
        while not over.wait(_TICK_SECONDS):
            if tasks := gate.rest.tasks if gate.rest else lookout.look(perf_counter()):
                gate.close(tasks)

    # `Thread.start` waits for its thread to begin. After an interrupt on a cluster, it can hang.
    with suppress(RuntimeError):  # If no thread can be had, the task does all of its part.
        _thread.start_new_thread(watch, ())
    try:
        yield
    finally:
        over.set()


class Lookout:
    """Judges the pace of one task."""

    def __init__(self, stopping: Stopping, gate: Gate, task: TaskContext, began: float) -> None:
        self._stopping, self._gate, self._task, self._began = stopping, gate, task, began
        self._position = gate.part.start
        self._marks = deque([_Mark(began, 0, 0)], 4)
        #: The first two marks. By the second, the callbacks have set themselves up.
        self._early: list[_Mark] = []

    def look(self, now: float) -> int:
        """Return how many tasks the rest of the input would repay, or 0 to go on."""
        gate, part = self._gate, self._gate.part
        position, latest = gate.position(), _Mark(now, gate.reading, gate.records())
        if position > self._position:
            self._position = position
            self._marks.append(latest)
            self._early += [latest] * (len(self._early) < 2)
        if not self._early:
            return 0
        first = self._early[0]
        skipping = first.reading if part.start else 0
        if now - first.time >= max(self._stopping.seconds, _WORK_FOR_A_SKIP * skipping):
            return 1
        if part.random_states:
            return 0  # Its rest could only follow it, to draw the same random numbers.
        if part.start and self._task.has_drawn():
            return 1  # An earlier part may have drawn too, and then this one must run again.
        tasks = self._tasks_repaid(latest)
        return tasks if tasks and not self._task.has_drawn() else 0

    def _tasks_repaid(self, latest: _Mark) -> int:
        gate, pace = self._gate, self._pace(latest)
        if pace < self._stopping.slow or not (idle := read_idle(self._stopping.idle_file)):
            return 0
        ahead = (gate.end() - self._position) / (self._position - gate.part.start)
        seconds_left, settled = ahead * latest.records * pace, self._early[-1]
        setting_up = settled.time - settled.reading - self._began - settled.records * pace
        cost = max(0, setting_up) + latest.reading + self._task.seconds_to_drain
        least = max(_LEAST_SECONDS, _PAYBACK * cost)
        return int(seconds_left / least) if seconds_left * idle > least else 0

    def _pace(self, latest: _Mark) -> float:
        """Return the seconds that a record now takes at the least, or 0 if that may not last."""
        marks = list(self._marks)
        if len(marks) < 3:
            return 0
        if marks[-1] is not latest:
            # The move that is under way is taken to be as long as the one before it.
            marks.append(latest._replace(records=2 * marks[-1].records - marks[-2].records))
        paces = []
        for before, after in pairwise(marks):
            reading, records = after.reading - before.reading, after.records - before.records
            if before is self._marks[0] and not before.records and not self._gate.cuts_batches:
                records = 0  # A whole batch has passed, but none of it is done yet.
            work = after.time - before.time - reading
            # Another task would do the reading again, and so save little.
            is_mostly_reading = before.records and _PAYBACK * reading > work
            paces.append(0 if is_mostly_reading else work / max(1, records))
        # A record that is under way has taken only some of its time, so an earlier pace may stand.
        recent = paces[-3:] if marks[-1] is latest or len(paces) == 3 else paces[-4:-1]
        is_steady = len(recent) == 3 and min(recent) >= self._stopping.slow
        return min(recent[1:]) if is_steady else 0
