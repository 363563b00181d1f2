"""Giving up on calls that Python makes for compiled code, if they take too long.

A batch is done a statement at a time, so a loop gets every record before any has been seen to
raise. Python would stop at the first that does, and a later one may make the loop endless. So a
thread interrupts calls that last, and the batch falls back. They are pure, so that harms nothing.
"""

from __future__ import annotations

import _thread
import ctypes
import threading
import time
from collections.abc import Callable

from daskmr.columnar import Unsupported

#: Calls that take this long gain nothing by being in compiled code.
PATIENCE_SECONDS = 2.0

#: By thread. Whoever removes one decides whether that thread is interrupted.
_deadlines: dict[int, float] = {}
_interrupting, _looking = threading.Lock(), threading.Lock()


class _Overdue(BaseException):
    """A callback's ``except Exception`` does not catch this, and ``purity`` refuses a bare one."""


def _look() -> None:
    """Interrupt the threads that are overdue, for as long as any has a deadline."""
    while True:
        time.sleep(PATIENCE_SECONDS / 8)
        for thread, deadline in _deadlines.copy().items():
            with _interrupting:
                if time.monotonic() > deadline and _deadlines.pop(thread, 0):
                    interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    interrupt(ctypes.c_ulong(thread), ctypes.py_object(_Overdue))
        _looking.release()
        if not _deadlines or not _looking.acquire(blocking=False):
            return


def patiently(calls: Callable[[], object]) -> None:
    """Make some pure ``calls``, or raise ``Unsupported`` if they take too long."""
    thread = threading.get_ident()
    try:
        try:
            _deadlines[thread] = time.monotonic() + PATIENCE_SECONDS
            if _looking.acquire(blocking=False):
                _thread.start_new_thread(_look, ())
            calls()
        finally:
            with _interrupting:
                _deadlines.pop(thread, None)
            threading.current_thread()  # An interrupt that is still on its way lands in this call.
    except _Overdue:
        raise Unsupported("a call that takes very long") from None
