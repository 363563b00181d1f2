"""The clock of time-outs. It stands still while ``per_worker`` loads, which is no call's fault."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Clock:
    def __init__(self) -> None:
        #: Its one item is how many loads are running. A trail puts it where a supervisor sees it.
        self.pauses = memoryview(bytearray(8)).cast("q")
        #: How far it is behind the real clock, and the time at which it stands, if it does.
        self._state: tuple[float, float | None] = 0.0, None
        self._lock = threading.Lock()

    def now(self) -> float:
        """Return the time in seconds."""
        behind, stopped_at = self._state
        return time.monotonic() - behind if stopped_at is None else stopped_at

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stand still for the length of the block."""
        with self._lock:
            (pauses := self.pauses)[0] += 1
            self._state = 0.0, self.now()
        try:
            yield
        finally:
            with self._lock:
                pauses[0] -= 1
                if not self.pauses[0]:
                    self._state = time.monotonic() - self.now(), None


clock = _Clock()
