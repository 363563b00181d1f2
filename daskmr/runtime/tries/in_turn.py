"""Making one call after another in the task's own thread, with a signal for one that is overdue."""

from __future__ import annotations

import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from types import FrameType
from typing import Any

from daskmr.core.clock import clock
from daskmr.core.records import Pair
from daskmr.plan.policies import CallPolicy
from daskmr.runtime import calls
from daskmr.runtime.tries.trying import Mapper, Overdue, Record, Try
from daskmr.runtime.watching.trail import Pulse

#: A call that catches ``Overdue`` gets it again this many seconds later.
_AGAIN_SECONDS = 0.5
#: The system's timer cannot count much further.
_LONGEST_SECONDS = 10**6


class _Alarm:
    """The process's one timer, and the try for which it is set."""

    running: Try | None = None
    deadline = 0.0

    @classmethod
    def is_free(cls) -> bool:
        if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
            return False
        return signal.getsignal(signal.SIGALRM) in (signal.SIG_DFL, cls.ring) and not cls.running

    @classmethod
    def set(cls) -> None:
        """Set the timer by the clock. A signal before its time would cut a system call short."""
        if cls.running:
            left = min(max(cls.deadline - clock.now(), 0) + 0.001, _LONGEST_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, 0 if clock.is_stopped else left, _AGAIN_SECONDS)

    @classmethod
    def ring(cls, number: int, frame: FrameType | None) -> None:
        if cls.running is None or clock.is_stopped or clock.now() < cls.deadline:
            return cls.set()
        if cls.running.error is None:
            cls.running.time_out(frame)
        raise Overdue

    @classmethod
    def call(cls, one: Try, seconds: float) -> None:
        """Make the call, and end it with a time-out if it takes longer."""
        cls.deadline, cls.running = clock.now() + seconds, one
        try:
            cls.set()
            one.call()
        finally:
            cls.running = None
            signal.setitimer(signal.ITIMER_REAL, 0)


clock.on_change = _Alarm.set


def will_do(policy: CallPolicy) -> bool:
    """Tell whether this thread can make the calls itself."""
    is_serial = policy.in_flight == 1 and not policy.is_async
    return is_serial and (not policy.timeout or _Alarm.is_free())


def finished(mapper: Mapper, pairs: Iterable[Pair], locate: calls.Locate) -> Iterator[Record]:
    """Yield a record for each of ``pairs``, once it has had its last try."""
    policy, metrics, trail = mapper.policy, mapper.task.metrics, mapper.trail
    timeout, follows = policy.timeout, bool(trail and trail.follows_all)
    pulse = Pulse(trail, timeout, mapper.task.cleanup)
    if timeout:
        before = signal.signal(signal.SIGALRM, _Alarm.ring)
        mapper.task.cleanup.callback(signal.signal, signal.SIGALRM, before)
    pending: Counter[Any] = Counter()

    def try_once() -> Try:
        nonlocal pending
        one, counters = Try(mapper, record), metrics.counters
        slot = trail.enter(record.mark) if trail and follows else None
        metrics.counters = pending
        try:
            if timeout:
                pulse.beat(True)
                _Alarm.call(one, timeout)
            else:
                one.call()
        except (*calls.FAILURES, Overdue) as error:
            one.fail(one.error or error)
        finally:
            metrics.counters = counters
            if timeout:
                pulse.beat(False)
            if trail and slot:
                trail.leave(slot)
        if pending:
            one.counters, pending = pending, Counter()
        return one

    for key, value in pairs:
        record = Record(key, value, locate)
        if follows:
            mapper.look_up(record)
        if record.last is None:
            record.last = first = try_once()
            if policy.retries and first.may_be_repeated():
                # Its import and its bookkeeping cost more than many calls, so they wait for this.
                from tenacity import Retrying

                tries = chain([first], iter(try_once, None))
                record.last = Retrying(**mapper.retrying())(next, tries)
        yield record
