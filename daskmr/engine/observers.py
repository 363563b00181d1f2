"""Keeping observers informed between the ends of tasks, which can be minutes apart."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from daskmr.core.metrics import JobMetrics, Observer, ProgressUpdate
from daskmr.engine.runner import Runner, temporary_folder
from daskmr.runtime.heartbeat import Board, Heartbeat

# However many tasks there are to sum up, it takes no more than this share of the driver's time.
_SHARE_OF_TIME = 0.01
_LONGEST_PAUSE = 10


class Observers:
    """The observers of one run. It tells them of one event at a time."""

    def __init__(self, job: JobMetrics, observers: Sequence[Observer]) -> None:
        self._job = job
        self._observers = observers
        self._turn = threading.Lock()
        self._over = threading.Event()

    def tell(self, event: str, *details: object) -> None:
        """Call the ``Observer`` method named ``event``, unless the job is over."""
        with self._turn:
            if not self._over.is_set():
                self._call(event, *details)

    def _call(self, event: str, *details: object) -> None:
        for observer in self._observers:
            getattr(observer, event)(self._job, *details)

    @contextmanager
    def following(self, runner: Runner) -> Iterator[None]:
        """Follow the job while the block runs it on ``runner``, and tell how it ended."""
        with ExitStack() as cleanup:
            try:
                self._connect(runner, cleanup)
                yield
            except BaseException as error:
                self._job.failure = str(error) or type(error).__name__
                raise
            finally:
                self._over.set()
                with self._turn:
                    self._job.finished = time.time()
                    self._call("job_finished")

    def _connect(self, runner: Runner, cleanup: ExitStack) -> None:
        """Have the tasks send readings, if anyone can see them."""
        readings: Callable[[], Iterable[ProgressUpdate]]
        if self._observers and runner.home is not None:
            from daskmr.engine.cluster.job_events import ClusterLink

            link = ClusterLink(runner.home, self._job, cleanup)
            for observer in self._observers:
                observer.cluster_joined(link.log)
            runner.heartbeat, readings = link.heartbeat, link.readings
        elif any(observer.live for observer in self._observers):
            folder = temporary_folder()
            cleanup.callback(folder.remove)
            board = Board(folder.path)
            runner.heartbeat, readings = Heartbeat(board.open), board.readings
        else:
            return
        arguments = readings, runner.heartbeat.interval
        threading.Thread(
            target=self._tick, args=arguments, name="daskmr watch", daemon=True
        ).start()

    def _tick(self, readings: Callable[[], Iterable[ProgressUpdate]], interval: float) -> None:
        cost, pause = 0.0, interval
        while not self._over.wait(pause):
            before = time.thread_time()
            with self._turn:
                for reading in readings():
                    if reading.stage:
                        self._job.stages[reading.stage - 1].readings[reading.partition] = reading
            self.tell("job_progressed")
            # The lesser of two, since one tick may pay for an import.
            earlier, cost = cost, time.thread_time() - before
            pause = min(_LONGEST_PAUSE, max(interval, min(earlier, cost) / _SHARE_OF_TIME))
