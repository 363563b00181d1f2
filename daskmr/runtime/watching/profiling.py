"""Looking at a running task from another thread: where its time goes, and what it is stuck on.

The task does no work for this. Each look reads its stack from the inside out, and the first frame
that is either the user's or ours gets the time since the look before. So a library that a callback
calls counts for the callback's line.

A task is stuck if look after look finds it at the same position in its input, and in a call with
the same arguments. Those are read from the frame that makes the call. A mapper that is driven
straight from C has no such frame, and its record comes from the task's cursor.

There are ten to thirty looks a second. Each shortens Python's switch interval for a few
milliseconds, and calls ``repr`` on the arguments of a call that is stuck. A call that lets no other
thread run is named only on Linux and macOS. On a cluster it holds up its whole worker, and its task
is shown as silent after ten seconds.
"""

from __future__ import annotations

import contextvars
import gc
import inspect
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

from daskmr.core.context import TaskContext, running
from daskmr.core.metrics import COMPILED, FILES, OURS, USERS, Line, Stuck
from daskmr.errors import shorten
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Aggregate, Combine, Reduce
from daskmr.serialize.inspection import is_installed

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
#: Our frames that can stand inside a callback, and only do what it asked for.
_ON_BEHALF = "daskmr.columnar.compiler.equivalents", "daskmr.runtime.watching.heartbeat"
#: Time in this module is spent in waiting for a streaming program of the user's.
_WAITS_FOR_PROGRAMS = "daskmr.mrjob._adapter.programs.process"
#: The line of a record is found by reading its file again, which is waited for only so long.
_PLACE_SECONDS = 0.5
#: A generator leaves the stack at each pair. It has ended if it stays away for so long.
_ABSENT_SECONDS = 1


class _Call(NamedTuple):
    key: Any
    value: Any
    locate: Callable[[], str | None]
    step: Any = None


class Profiler:
    """Follows the task that the creating thread runs. Another thread calls ``look``."""

    def __init__(self, task: TaskContext, stage: Stage, patience: float) -> None:
        #: The seconds of each of the user's lines, and of each kind of our own work.
        self.profile: dict[Line | str, float] = {}
        #: The call in hand if it has outlasted ``patience``, and the longest such call so far.
        self.stuck: Stuck | None = None
        self.slowest: Stuck | None = None
        self._task, self._patience = task, patience
        self._thread = threading.get_ident()
        self._context = contextvars.copy_context()
        self._looked = self._since = self._seen = perf_counter()
        self._position: object = None
        self._call: _Call | None = None
        self._places: list[str | None] = []
        # A callback is the user's even if it is part of an installed package.
        codes = (getattr(getattr(step, "fn", None), "__code__", None) for step in stage.steps())
        self._files = {code.co_filename for code in codes if code}

    def look(self) -> None:
        """Take one sample."""
        frame, now = frame_of(self._thread), perf_counter()
        elsewhere = self._task.oldest_call and self._task.oldest_call()
        users = self._users_frame(_stack(elsewhere.runs_in if elsewhere else frame))
        line = users and (users.f_code.co_filename, users.f_lineno or 0, users.f_code.co_name)
        spent_on = line or (USERS if elsewhere else _our_work(frame))
        self.profile[spent_on] = self.profile.get(spent_on, 0) + now - self._looked
        self._looked = now

        if elsewhere:
            self._follow(_Call(*elsewhere[:3]), line, now)
            return
        read = self._task.metrics.records_in
        position = read, self._task.progress.worked(read)
        if position != self._position:
            self._position, self._call, self.stuck = position, None, None
        elif users and (call := self._call_around(users)):
            self._follow(call, line, now)
        elif now - self._seen > _ABSENT_SECONDS:
            self._call = self.stuck = None

    def _users_frame(self, stack: Iterable[FrameType]) -> FrameType | None:
        for frame in stack:
            file = frame.f_code.co_filename
            if file.startswith(_PACKAGE):
                if frame.f_globals.get("__name__") not in _ON_BEHALF:
                    return None
            # The methods of dataclasses and named tuples are made from strings.
            elif file in self._files or not (is_installed(file) or file == "<string>"):
                return frame
        return None

    def _call_around(self, frame: FrameType | None) -> _Call | None:
        while frame and (module := frame.f_globals.get("__name__")) != "daskmr.runtime.streams":
            names = frame.f_code.co_varnames
            if "_daskmr_fail" in names:  # The callback is spliced into this loop.
                found = frame.f_locals
                caller = found["_daskmr_fail"].__self__.caller
                key, value = found.get("_daskmr_key"), found.get("_daskmr_value")
                return _Call(key, value, caller.locate, caller.step)
            if module == "daskmr.runtime.calls" and "key" in names and "value" in names:
                found = frame.f_locals
                locate = found.get("locate", lambda: None)
                return _Call(found.get("key"), found.get("value"), locate, found.get("step"))
            if module == "daskmr.runtime.tries.in_turn" and "record" in frame.f_locals:
                record = frame.f_locals["record"]
                return _Call(record.key, record.value, record.locate)
            frame = frame.f_back
        cursor = self._task.progress.cursor
        # The cursor has not moved, but it would make its pair anew.
        if cursor and self._call and self._call.locate == cursor.place:
            return self._call
        pair = cursor and cursor.last()
        return _Call(pair[0], pair[1], cursor.place) if pair else None

    def _follow(self, call: _Call, line: Line | None, now: float) -> None:
        if not self._call or not all(map(operator.is_, call[:2], self._call[:2])):
            self._since, self.stuck = now, None
        self._call, self._seen = call, now
        if now - self._since < self._patience:
            return
        if self.stuck is None:
            self._places = self._find_place(call.locate)
        key, record = self.stuck[1:3] if self.stuck else (_brief(call.key), _record_of(call))
        self.stuck = Stuck(now - self._since, key, record, next(iter(self._places), None), line)
        if self.slowest is None or self.stuck.seconds > self.slowest.seconds:
            self.slowest = self.stuck

    def _find_place(self, locate: Callable[[], str | None]) -> list[str | None]:
        """Return a list that has the place of the record in hand, or will have it."""
        found: list[str | None] = []

        def find() -> None:
            running.set(None)  # This reading is no part of the task's progress.
            with suppress(Exception):
                found.append(locate())

        finder = threading.Thread(target=self._context.copy().run, args=(find,), daemon=True)
        finder.start()
        finder.join(_PLACE_SECONDS)
        return found


def frame_of(thread: int) -> FrameType | None:
    """Return the innermost frame of a thread, unless it has ended."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return sys._current_frames().get(thread)
    # Python 3.11 can deadlock if it collects garbage during this call (CPython's gh-106883).
    # No bytecode runs between the three calls, so no other thread finds the collector off.
    calls: Any = gc.disable, sys._current_frames, gc.enable
    # A variable for all the frames would make a cycle with this one, and keep them alive.
    found: FrameType | None = list(map(operator.call, calls))[1].get(thread)
    return found


def _stack(runner: Any) -> Iterator[FrameType]:
    """Yield the frames of a thread, given its innermost, or of a coroutine. The last come first."""
    awaiting = []
    while hasattr(runner, "cr_await") or hasattr(runner, "ag_await"):
        kind = "cr" if hasattr(runner, "cr_await") else "ag"
        awaiting.append(getattr(runner, f"{kind}_frame"))
        runner = getattr(runner, f"{kind}_await")
        # What waits for an asynchronous generator has no attribute that leads to it.
        if not inspect.iscoroutine(runner):
            runner = next(filter(inspect.isasyncgen, gc.get_referents(runner)), None)
    yield from filter(None, reversed(awaiting))
    while isinstance(runner, FrameType):
        yield runner
        runner = runner.f_back


def _our_work(frame: FrameType | None) -> str:
    """Say which kind of work a stack is doing, if it is in none of the user's lines."""
    modules = (str(each.f_globals.get("__name__")) for each in _stack(frame))
    for depth, module in enumerate(name for name in modules if name.startswith("daskmr.")):
        if module == _WAITS_FOR_PROGRAMS and depth == 0:
            return USERS
        if module == "daskmr.columnar.compiler.evaluate":
            return COMPILED
        if module.startswith(("daskmr.io.formats", "daskmr.io.files", "daskmr.io.readers")):
            return FILES
        if module.startswith("daskmr.runtime."):
            break
    return OURS


def _record_of(call: _Call) -> str:
    if isinstance(call.step, Reduce | Combine | Aggregate) and isinstance(call.value, Sized):
        return f"{len(call.value):,} value{'s' * (len(call.value) != 1)}"
    return _brief(call.value)


def _brief(value: Any) -> str:
    try:
        return shorten(value)[:500]
    except Exception:  # The callback may be changing it.
        return f"a {type(value).__name__}"
