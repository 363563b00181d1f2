"""Threads for the calls of a plain function. Unlike an executor's, one can be left behind."""

from __future__ import annotations

import ctypes
import queue
import threading
from collections.abc import Callable
from types import FrameType

from daskmr.runtime.tries.trying import Overdue
from daskmr.runtime.watching.profiling import frame_of


class CallThread:
    """Runs one function after another, until it is closed. It does not keep the process alive."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._has_begun = self._is_interrupted = False
        self._thread = threading.Thread(target=self._serve, name="daskmr call", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        try:
            self._has_begun = True
            for work in iter(self._work.get, None):
                if not self._is_interrupted:
                    work()
                del work
            self.is_alive()  # An interrupt that is still on its way lands in this call.
        except Overdue:
            pass

    def run(self, work: Callable[[], object]) -> None:
        """Have the thread call ``work``."""
        self._work.put(work)

    def frame(self) -> FrameType | None:
        """Return the frame that it is in."""
        return frame_of(self._thread.ident or 0)

    def is_alive(self) -> bool:
        """Tell whether it has yet to end."""
        return self._thread.is_alive()

    def close(self) -> None:
        """Let it end when it has nothing to do."""
        self._work.put(None)

    def interrupt(self) -> None:
        """Raise ``Overdue`` in it, at once or when its call of compiled code returns."""
        self._is_interrupted = True
        if self._has_begun:
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Overdue))
        self.close()
