"""The clock of time-outs. It stands still while ``per_worker`` loads, which is no call's fault."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Clock:
    def __init__(self) -> None:
        #: Its one item is how many loads are running. A trail puts it where a supervisor sees it.
        self.pauses = memoryview(bytearray(8)).cast("q")
        #: How far it is behind the real clock, and the time at which it stands, if it does.
        self._state: tuple[float, float | None] = 0.0, None
        self._depth = 0
        self._lock = threading.Lock()
        #: Called whenever it stops or starts, by whatever must set a timer anew.
        self.on_change: Callable[[], object] = lambda: None

    @property
    def is_stopped(self) -> bool:
        return self._state[1] is not None

    def now(self) -> float:
        """Return the time in seconds."""
        behind, stopped_at = self._state
        return time.monotonic() - behind if stopped_at is None else stopped_at

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stand still for the length of the block."""
        with self._lock:
            self.pauses[0] = self._depth = self._depth + 1
            self._state = 0.0, self.now()
            self.on_change()
        try:
            yield
        finally:
            with self._lock:
                self.pauses[0] = self._depth = self._depth - 1
                if not self._depth:
                    self._state = time.monotonic() - self.now(), None
                    self.on_change()


clock = _Clock()
