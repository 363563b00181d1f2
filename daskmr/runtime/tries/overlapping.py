"""Calls that overlap: those of an ``async`` mapper on the event loop, and any other's in threads.

The task's thread reads records into a window, and takes them from its front as they finish, so the
order holds. The event loop sees each record through its tries. A record needs one of a few slots
only while it is in a call, so others work during its back-off. The window is as long as the budget
allows, so others also work while the record at its front hangs.

The pairs in the window may fill an eighth of the budget. Calls draw random numbers in the order in
which they happen to run.
"""

from __future__ import annotations

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import Context, copy_context
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from daskmr.core.clock import clock
from daskmr.core.context import OldestCall, running
from daskmr.core.event_loop import event_loop, refuse_to_wait_here, submit
from daskmr.errors import DaskmrError
from daskmr.memory.copying import footprint
from daskmr.runtime.tries.threads import CallThread
from daskmr.runtime.tries.trying import Mapper, Record, Try
from daskmr.runtime.watching.trail import Pulse

#: For each slot, so many records may be unfinished. If a service is down, no more are begun.
_UNFINISHED = 3
#: About what a record in the window takes, beyond its arguments and its pairs.
_RECORD_BYTES = 1500
#: A thread on a cluster can be interrupted only between two waits.
_POLL_SECONDS = 0.1
#: How long a task that fails waits for its cancelled calls to clean up.
_CLOSING_SECONDS = 1


class _InFlight(NamedTuple):
    started: float
    one: Try
    runner: asyncio.Task[None] | CallThread


class Overlap:
    """The calls of one mapper in one task. The task's thread uses the public methods."""

    def __init__(self, mapper: Mapper) -> None:
        refuse_to_wait_here()
        self._mapper, self._policy = mapper, mapper.policy
        self._loop, self._context = event_loop(), copy_context()
        self._pulse = Pulse(mapper.trail, self._policy.timeout, mapper.task.cleanup)
        # These belong to the task's thread.
        self._window: deque[Record] = deque()
        self._unfinished = self._weight = 0
        self._is_doomed = False
        self._latest_batch: object = None
        # These take records to the loop, and bring them back after their last try. Each side wakes
        # the other once for many, since every change of thread delays the calls.
        self._new: deque[Record] = deque()
        self._is_loop_told = False
        self._results: deque[tuple[Record, Try]] = deque()
        self._has_results = threading.Event()
        # These belong to the loop.
        self._slots = asyncio.Semaphore(self._policy.in_flight)
        self._tasks: set[asyncio.Task[None]] = set()
        #: Oldest first, by a future that says whether the call returned or was given up.
        self._in_flight: dict[asyncio.Future[bool], _InFlight] = {}
        self._idle: list[CallThread] = []
        self._left_behind: list[CallThread] = []
        self._time = 0.0
        #: How many records have begun, and have yet to finish their last try.
        self._begun = 0

    def finished(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield ``records`` in order, once each has had its last try."""
        task, trail, window = self._mapper.task, self._mapper.trail, self._window
        task.cleanup.callback(self._close)
        task.oldest_call = self._oldest
        if trail:
            trail.overlaps.append(self.settle)
            task.cleanup.callback(trail.overlaps.remove, self.settle)
        if task.watch:
            task.watch.calls_overlap = True
        if self._policy.timeout:
            self._loop.call_soon_threadsafe(self._spawn, self._keep_time(self._policy.timeout))
        rest, done, next_look = iter(records), 0, 1
        while True:
            while window and window[0].last:
                record = window.popleft()
                self._weight -= record.weight
                # The slowest of the last few rounds of calls stands for the slowest in flight.
                recent = task.seconds_to_drain * (1 - 0.05 / self._policy.in_flight)
                task.seconds_to_drain = max(recent, clock.now() - record.since)
                yield record
                if (done := done + 1) == next_look and task.watch:
                    next_look *= 2
                    task.watch.glance()
            if not self._results and self._has_room() and (new := next(rest, None)):
                self._admit(new)
            elif self._unfinished:
                self._take_results()
            elif not window:
                return

    def _has_room(self) -> bool:
        if self._is_doomed or self._unfinished >= _UNFINISHED * self._policy.in_flight:
            return not self._window
        # However heavy the records are, the user has asked for that many at once.
        is_short = len(self._window) < self._policy.in_flight
        return is_short or self._weight < self._mapper.memory.share // 2

    def _admit(self, record: Record) -> None:
        trail = self._mapper.trail
        if trail:
            self._mapper.look_up(record)
        record.since = clock.now()
        self._window.append(record)
        self._weigh(record, _RECORD_BYTES + footprint(record.key) + footprint(record.value))
        # To find its place later, a record keeps its whole batch, of which it may be the only one.
        if (batch := getattr(record.locate, "func", None)) != self._latest_batch:
            self._latest_batch = batch
            self._weigh(record, self._mapper.memory.batch_bytes)
        if record.last:
            return
        if is_suspect := trail and trail.is_suspect(record.mark):
            trail.settle()
        self._unfinished += 1
        self._new.append(record)
        if not self._is_loop_told:
            self._is_loop_told = True
            self._loop.call_soon_threadsafe(self._begin_new)
        if is_suspect:
            self.settle()

    def _weigh(self, record: Record, weight: int) -> None:
        record.weight += weight
        self._weight += weight

    def _take_results(self) -> None:
        self._has_results.clear()
        if not self._results:
            self._has_results.wait(_POLL_SECONDS)
        while self._results:
            record, last = self._results.popleft()
            record.last = last
            self._unfinished -= 1
            self._weigh(record, last.weight)
            # The job will fail at this record or before it, so later ones are not worth a call.
            self._is_doomed |= last.error is not None and not self._mapper.task.skip_errors

    def settle(self) -> None:
        """Wait until no call is in flight."""
        while self._unfinished:
            self._take_results()

    def _oldest(self) -> OldestCall | None:
        with suppress(IndexError):
            record = self._window[0]
            runs_in: object = None
            for _, _, runner in list(self._in_flight.values())[:1]:
                runs_in = runner.frame() if isinstance(runner, CallThread) else runner.get_coro()
            return OldestCall(record.key, record.value, record.locate, runs_in)
        return None

    def _close(self) -> None:
        with suppress(TimeoutError):
            submit(self._cancel_all()).result(2 * _CLOSING_SECONDS)
        trail = self._mapper.trail
        if trail and any(thread.is_alive() for thread in self._left_behind):
            trail.ask_to_retire()

    # All below runs on the event loop, except for `_call_in_thread`.

    def _spawn(self, work: Any, context: Context | None = None) -> asyncio.Task[None]:
        task: asyncio.Task[None] = self._loop.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _begin_new(self) -> None:
        self._is_loop_told = False
        while self._new:
            self._begun += 1
            self._spawn(self._see_through(self._new.popleft()))

    async def _cancel_all(self) -> None:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_CLOSING_SECONDS)
        for thread in self._idle:
            thread.close()

    async def _see_through(self, record: Record) -> None:
        try:
            last = await self._try_once(record)
            if self._policy.retries and last.may_be_repeated():
                from tenacity import AsyncRetrying

                first = [last]

                async def next_try() -> Try:
                    return first.pop() if first else await self._try_once(record)

                last = await AsyncRetrying(**self._mapper.retrying())(next_try)
        except Exception as error:  # As when no more threads can be started.
            last = Try(self._mapper, record)
            last.fail(DaskmrError(f"cannot make {self._policy.in_flight:,} calls at once: {error}"))
        self._results.append((record, last))
        self._begun -= 1
        if last.error is not None or self._begun <= (_UNFINISHED - 1) * self._policy.in_flight:
            self._has_results.set()

    async def _try_once(self, record: Record) -> Try:
        await self._slots.acquire()  # It is released as the call ends, which is sooner than here.
        one, over, trail = Try(self._mapper, record), self._loop.create_future(), self._mapper.trail
        runner: asyncio.Task[None] | CallThread
        if self._policy.is_async:
            runner = self._spawn(self._call_here(one, over), self._context_of(one))
        else:
            try:
                runner = self._idle.pop() if self._idle else CallThread()
            except RuntimeError:
                self._slots.release()
                raise
        slot = trail.note(record.mark) if trail else 0
        self._in_flight[over] = _InFlight(self._time, one, runner)
        self._pulse.beat(True)
        if isinstance(runner, CallThread):
            runner.run(partial(self._context_of(one).run, self._call_in_thread, one, over))
        has_returned = False
        try:
            has_returned = await over
        finally:
            del self._in_flight[over]
            self._pulse.beat(bool(self._in_flight))
            self._release(runner, one, has_returned)
            if trail:
                trail.leave(slot)
        return one

    def _context_of(self, one: Try) -> Context:
        """Return a context like the task's, in which counts go to the try."""
        task, context = copy(self._mapper.task), self._context.copy()
        task.metrics = copy(task.metrics)
        task.metrics.counters = one.counters = Counter()
        context.run(running.set, task)
        return context

    def _release(
        self, runner: asyncio.Task[None] | CallThread, one: Try, has_returned: bool
    ) -> None:
        if has_returned:
            self._idle += [runner] if isinstance(runner, CallThread) else []
        elif isinstance(runner, CallThread):
            runner.interrupt()
            self._left_behind = [runner, *filter(CallThread.is_alive, self._left_behind)]
            if one.handed_over:
                one.handed_over.cancel()
        else:
            runner.cancel()

    async def _call_here(self, one: Try, over: asyncio.Future[bool]) -> None:
        error: BaseException | None = None
        try:
            await one.call_async()
        except asyncio.CancelledError as cancelled:
            # If the try is not over, what it awaited was cancelled, and not by us.
            error = RuntimeError("something that the call awaited was cancelled")
            error.__cause__ = cancelled
        except BaseException as raised:  # A `SystemExit` would end the loop.
            error = raised
        self._end(one, over, error)

    def _call_in_thread(self, one: Try, over: asyncio.Future[bool]) -> None:
        error = None
        try:
            self._mapper.borrow_job()
            one.call()
        except BaseException as raised:
            error = raised
        self._loop.call_soon_threadsafe(self._end, one, over, error)

    def _end(self, one: Try, over: asyncio.Future[bool], error: BaseException | None) -> None:
        """Note that a call has returned or raised, unless it has been given up."""
        if not over.done():
            if error is not None:
                one.fail(error)
            over.set_result(True)
            self._slots.release()

    async def _keep_time(self, timeout: float) -> None:
        """Time out the calls that are overdue.

        While one call keeps the whole process from running, the others are not at fault. So the
        time is a sum of ticks, and a tick that comes very late counts for little.
        """
        tick, before = min(max(timeout / 20, 0.002), 0.1), clock.now()
        while True:
            await asyncio.sleep(tick)
            now = clock.now()
            passed, before = min(now - before, 4 * tick), now
            self._time += passed
            self._pulse.beat(bool(self._in_flight))
            for over, (started, one, runner) in self._in_flight.items():
                if self._time - started < timeout + 4 * tick:
                    break
                if not over.done():
                    one.time_out(runner.frame() if isinstance(runner, CallThread) else None)
                    over.set_result(False)
                    self._slots.release()
