"""Keeping observers informed between the ends of tasks, which can be minutes apart."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from daskmr.core.metrics import JobMetrics, Observer, ProgressUpdate
from daskmr.engine.spooling import temporary_folder
from daskmr.runtime.heartbeat import Board, Heartbeat

# However many tasks there are to sum up, it takes no more than this share of the driver's time.
_SHARE_OF_TIME = 0.01
_LONGEST_PAUSE = 10


class Observers:
    """The observers of one run. It tells them of one event at a time."""

    def __init__(self, job: JobMetrics, observers: Sequence[Observer]) -> None:
        #: How running tasks report their progress, if anyone is watching.
        self.heartbeat: Heartbeat | None = None
        self._job = job
        self._observers = observers
        self._lock = threading.Lock()
        self._over = threading.Event()

    def tell(self, event: str, *details: Any) -> None:
        """Call the ``Observer`` method named ``event``, unless the job is over."""
        if details and details[0].number == 0:  # That stage comes before the job.
            return
        with self._lock:
            if event == "job_finished" or not self._over.is_set():
                for observer in self._observers:
                    getattr(observer, event)(self._job, *details)

    @contextmanager
    def following(self, client: Any) -> Iterator[None]:
        """Follow the job while the block runs it, and tell how it ended."""
        with ExitStack() as cleanup:
            try:
                self._connect(client, cleanup)
                yield
            except BaseException as error:
                self._job.failure = str(error) or type(error).__name__
                raise
            finally:
                self._over.set()
                self._job.finished = time.time()
                self.tell("job_finished")

    def _connect(self, client: Any, cleanup: ExitStack) -> None:
        """Have the tasks send their progress, if anyone can see it."""
        updates: Callable[[], Iterable[ProgressUpdate]]
        if self._observers and client is not None:
            from daskmr.engine.cluster import events

            self.heartbeat, updates = cleanup.enter_context(events.following(client, self._job))
            for observer in self._observers:
                observer.cluster_joined(partial(events.log, client))
        elif any(observer.live for observer in self._observers):
            folder = temporary_folder()
            cleanup.callback(folder.remove)
            board = Board(folder.path)
            self.heartbeat, updates = Heartbeat(board.open), board.updates
        else:
            return
        tick = partial(self._tick, updates, self.heartbeat.interval)
        threading.Thread(target=tick, name="daskmr watch", daemon=True).start()

    def _tick(self, updates: Callable[[], Iterable[ProgressUpdate]], interval: float) -> None:
        cost, pause = 0.0, interval
        while not self._over.wait(pause):
            before = time.thread_time()
            with self._lock:
                for reading in updates():
                    if reading.stage:
                        self._job.stages[reading.stage - 1].updates[reading.partition] = reading
            self.tell("job_progressed")
            # The cheaper of two ticks sets the pace, since one may have paid for an import.
            earlier, cost = cost, time.thread_time() - before
            pause = min(_LONGEST_PAUSE, max(interval, min(earlier, cost) / _SHARE_OF_TIME))
