"""The trail of a task: a file in shared memory that shows its calls, and outlives its process.

The task's supervisor, in another process, reads two things there. A *pulse* stops when a call with
a time-out can no longer be interrupted from within, and the supervisor then kills the process. The
*marks* say which calls were in flight when the process died, for whatever reason.

The next attempt is told of those suspects, and calls each with nothing else in flight. Once a
record has ended its process alone, and often enough to rule out chance, an exception is raised in
place of the call. From there on it is a failure like any other, which names the record and which
``skip_errors`` can set aside. A mark is a checksum of the call's arguments, so it holds even if the
records before it are not the same in every attempt.
"""

from __future__ import annotations

import mmap
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import field, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

from daskmr.core.classes import lazy_dataclass
from daskmr.core.clock import clock
from daskmr.core.records import Pair
from daskmr.memory.spilled import SpilledValues
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Callback, Hooks, Map, PerTask, Step
from daskmr.runtime.calls import pairs_in
from daskmr.serialize.state.fingerprints import fingerprint_of_contents

# The file is an array of 64-bit numbers: two of its own, two for each pulse, and then the marks.
_PAUSES, _RETIRES, _PULSES, _MARKS, _LENGTH = 0, 1, 2, 512, 2**18


class WorkerCrash(Exception):
    """Stands for the call of a callback that ends its process."""


class Suspect(NamedTuple):
    """What is known of a call that was in flight when a process died."""

    deaths: int
    #: Whether nothing else was running, the last time.
    was_alone: bool
    #: How the process ended, or None if it was killed for being overdue.
    cause: str | None


@lazy_dataclass
class Trail:
    """The trail of one attempt at a task. Each of the two processes has its own copy of this."""

    path: str
    #: Whether every call leaves a mark. If not, only those do for which that costs little more.
    follows_all: bool = False
    #: The calls that were in flight when earlier attempts died, by their marks.
    suspects: Mapping[int, Suspect] = field(default_factory=dict)
    #: For each mapper whose calls overlap, what waits until none is in flight.
    overlaps: list[Callable[[], None]] = field(default_factory=list)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trail, (self.path, self.follows_all, self.suspects)

    @cached_property
    def numbers(self) -> memoryview:
        """The file, which the first to ask makes."""
        with open(self.path, "a+b") as file:
            if not file.tell():
                file.truncate(8 * _LENGTH)
            return memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    # What the supervisor reads.

    def pulses(self) -> dict[tuple[int, int], float]:
        """Return the time-out of each step that is in a call, by a key that changes as it beats."""
        numbers = self.numbers[:_MARKS].tolist()
        places = range(_PULSES, _MARKS, 2) if not numbers[_PAUSES] else ()
        return {(at, numbers[at]): numbers[at + 1] / 1000 for at in places if numbers[at + 1]}

    def marks(self) -> list[int]:
        """Return the marks of the calls in flight. That of one which runs alone is negative."""
        # What goes wrong while a value is being loaded is no record's doing.
        return [] if self.numbers[_PAUSES] else list(filter(None, self.numbers[_MARKS:]))

    @property
    def must_retire(self) -> bool:
        """Whether a call that was left behind is still running in the process."""
        return bool(self.numbers[_RETIRES])

    # What the task writes.

    def ask_to_retire(self) -> None:
        """Have the process ended after this task."""
        self.numbers[_RETIRES] = 1

    def show_clock(self) -> None:
        """Let the supervisor see when the clock of time-outs stands still."""
        clock.pauses = self.numbers[_PAUSES : _PAUSES + 1]

    @cached_property
    def free_pulses(self) -> list[int]:
        """The places that no ``Pulse`` has."""
        return list(range(_PULSES, _MARKS, 2))

    @cached_property
    def _free_marks(self) -> tuple[deque[int], Iterator[int]]:
        return deque(), count(_MARKS)

    def mark(self, step: Step, key: Any, value: Any) -> int:
        """Return the mark of a call. A group is known by its key, since its values may be many."""
        is_record = step.role not in ("combine", "reduce") and type(value) is not SpilledValues
        arguments = step.number, step.role, key, value if is_record else None
        return fingerprint_of_contents(arguments) >> 1 or 1

    def is_suspect(self, mark: int) -> bool:
        """Tell whether the call must be made with no other in flight."""
        return mark in self.suspects

    def verdict(self, mark: int, retries: int = 0) -> Exception | None:
        """Return what to raise in place of a call, if it is known to end its process."""
        deaths, was_alone, cause = self.suspects.get(mark, (0, False, None))
        # A process may be killed from outside at any moment, so one crash proves nothing.
        if not was_alone or deaths <= max(retries, cause is not None):
            return None
        error: Exception = WorkerCrash(f"the call ended its process {deaths} times, with {cause}")
        if cause is None:
            error = TimeoutError("the call ran out of time, and only killing its process ended it")
        vars(error)["ends_process"] = True
        return error

    def settle(self) -> None:
        """In the task's thread: wait until no call is in flight."""
        for settle in self.overlaps:
            settle()

    def note(self, mark: int) -> int:
        """In any thread: write the mark of a call that starts now, and return its slot."""
        freed, fresh = self._free_marks
        try:
            slot = freed.pop()
        except IndexError:
            slot = next(fresh)
        self.numbers[slot] = -mark if mark in self.suspects or not self.overlaps else mark
        return slot

    def enter(self, mark: int) -> int:
        """Do as ``note`` for a call in the task's own thread, which waits if it is a suspect."""
        if mark in self.suspects:
            self.settle()
        return self.note(mark)

    def leave(self, slot: int) -> None:
        """Note that a call is over."""
        self.numbers[slot] = 0
        self._free_marks[0].append(slot)

    def following(self, stage: Stage) -> Stage:
        """Return ``stage`` with its callbacks called as they are, and each call leaving a mark."""
        self.show_clock()
        reader = stage.reader
        if isinstance(reader, ops.ReadColumns) and reader.mappers and not reader.compiled:
            rest = replace(stage, operators=stage.operators[1:]).on_rows().operators
            operators = reader, *rest  # Its DataFrames would be others if made from rows.
        else:
            operators = stage.on_rows().operators
        return replace(stage, operators=tuple(map(self._followed, operators)))

    def _followed(self, operator: ops.Operator[Any]) -> ops.Operator[Any]:
        step, fn = operator.step, getattr(operator.step, "fn", None)
        if isinstance(operator, ops.CallOnPartition) and not step.on_columns:
            fn = partial(self._call_on_all, step)
        elif not isinstance(operator, ops.CallOnEach):
            return operator
        elif isinstance(fn, PerTask):
            fn = PerTask(partial(self._hooks, step, fn))
        elif not (isinstance(step, Map) and step.policy):  # Such a step leaves its own marks.
            fn = partial(self._call, step, step.fn)
        return replace(operator, step=replace(step, fn=fn))

    def _hooks(self, step: Step, callback: PerTask) -> Hooks:
        fn, start, finish, *_ = callback.create()
        return Hooks(partial(self._call, step, fn), start, finish)

    def _call(self, step: Step, fn: Callback, key: Any, value: Any) -> Iterator[Pair]:
        if error := self.verdict(mark := self.mark(step, key, value)):
            raise error
        slot = self.enter(mark)
        try:
            for pair in pairs_in(fn(key, value)):
                self.numbers[slot] = 0  # The later steps run now.
                yield pair
                self.leave(slot)
                slot = self.enter(mark)
        finally:
            self.leave(slot)

    def _call_on_all(self, step: Any, pairs: Iterator[Pair]) -> Iterator[Pair]:
        """Call a function of all the pairs, under the mark of the latest that it has taken."""
        mark, slot = 0, self.enter(0)

        def resume() -> None:
            nonlocal slot
            self.leave(slot)
            slot = self.enter(mark)

        def taken() -> Iterator[Pair]:
            nonlocal mark
            for pair in pairs:
                if error := self.verdict(mark := self.mark(step, *pair)):
                    raise error
                resume()
                yield pair
                mark = self.numbers[slot] = 0

        for pair in pairs_in(step.fn(taken())):
            self.numbers[slot] = 0
            yield pair
            resume()
        self.leave(slot)


class Pulse:
    """Shows the supervisor, if there is one, that a step's time-outs are still being kept."""

    def __init__(self, trail: Trail | None, timeout: float | None, cleanup: ExitStack) -> None:
        self._limit = min(int(1000 * (timeout or 0)) + 1, 2**60)
        self._numbers = memoryview(bytearray(16)).cast("q")
        if trail and timeout:
            trail.show_clock()
            at = trail.free_pulses.pop()
            cleanup.callback(trail.free_pulses.append, at)
            self._numbers = trail.numbers[at : at + 2]

    def beat(self, is_in_call: bool) -> None:
        """Give a sign of life. Unless ``is_in_call``, no other is needed."""
        self._numbers[0] += 1
        self._numbers[1] = self._limit if is_in_call else 0
