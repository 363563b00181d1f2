"""Keeping observers informed between the ends of tasks, which can be minutes apart."""

from __future__ import annotations

import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from daskmr.core.context import NeedsOneProcess, NeedsWholeFiles, NeedsWholeTasks
from daskmr.core.metrics import JobMetrics, Observer, ProgressUpdate
from daskmr.engine.spooling import temporary_folder
from daskmr.errors import JobError
from daskmr.io.files.opening import TouchedInput
from daskmr.runtime.watching.heartbeat import Board, Heartbeat
from daskmr.serialize.inspection import is_installed

if TYPE_CHECKING:
    from daskmr.serialize.settings.messages import Inbox

#: One call of a callback that lasts so many seconds is named as stuck.
STUCK_SECONDS = 3.0
#: The seconds between two progress updates of a task, on this machine and on a cluster.
_LOCAL_INTERVAL, _CLUSTER_INTERVAL = 0.2, 0.5
# However many tasks there are to sum up, it takes no more than this share of the driver's time.
_SHARE_OF_TIME = 0.01
_LONGEST_PAUSE = 10
_RESTARTS = NeedsOneProcess, NeedsWholeFiles, NeedsWholeTasks, TouchedInput


class Observers:
    """The observers of one run. It tells them of one event at a time."""

    def __init__(self, job: JobMetrics, observers: Sequence[Observer]) -> None:
        #: How running tasks are watched, if the job has observers.
        self.heartbeat = Heartbeat(STUCK_SECONDS) if observers else None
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
    def following(self, client: Any, inbox: Inbox | None = None) -> Iterator[None]:
        """Follow the job while the block runs it, and tell how it ended."""
        self._job.log = inbox.lines if inbox else ()
        with ExitStack() as cleanup:
            try:
                self._connect(client, cleanup)
                yield
            except BaseException as error:
                _note_failure(self._job, error)
                raise
            finally:
                self._over.set()
                self._job.finished = time.time()
                if inbox and client is not None:
                    inbox.wait()
                self.tell("job_finished")

    def _connect(self, client: Any, cleanup: ExitStack) -> None:
        """Have the tasks send their progress, if anyone can see it."""
        updates: Callable[[], Iterable[ProgressUpdate]]
        if self._observers and client is not None:
            from daskmr.engine.cluster import events

            opener, updates = cleanup.enter_context(events.following(client, self._job))
            self.heartbeat = Heartbeat(STUCK_SECONDS, opener, _CLUSTER_INTERVAL)
            for observer in self._observers:
                observer.cluster_joined(client)
        elif any(observer.live for observer in self._observers):
            folder = temporary_folder()
            cleanup.callback(folder.remove)
            board = Board(folder.path)
            self.heartbeat = Heartbeat(STUCK_SECONDS, board.open, _LOCAL_INTERVAL)
            updates = board.updates
        else:
            return
        tick = partial(self._tick, updates, self.heartbeat.interval)
        threading.Thread(target=tick, name="daskmr watch", daemon=True).start()

    def _tick(self, updates: Callable[[], Iterable[ProgressUpdate]], interval: float) -> None:
        cost, pause = 0.0, interval
        while not self._over.wait(pause):
            before = time.thread_time()
            with self._lock, suppress(RuntimeError):
                # Silence is counted in ticks, so that a driver that was suspended sees none.
                for stage in self._job.stages:
                    for old in stage.running():
                        stage.updates[old.partition] = old._replace(silent=old.silent + pause)
                for new in updates():
                    if new.stage:
                        self._job.stages[new.stage - 1].updates[new.partition] = new
            # The driver may add to what is being summed up. The next tick then tries again.
            with suppress(RuntimeError):
                self.tell("job_progressed")
            # The cheaper of two ticks sets the pace, since one may have paid for an import.
            earlier, cost = cost, time.thread_time() - before
            pause = min(_LONGEST_PAUSE, max(interval, min(earlier, cost) / _SHARE_OF_TIME))


def _note_failure(job: JobMetrics, error: BaseException) -> None:
    job.failure = str(error) or type(error).__name__
    job.starts_again = isinstance(error, _RESTARTS)
    if isinstance(error, JobError) and error.step is not None and error.__cause__:
        job.traceback = "".join(traceback.format_exception(error.__cause__)).rstrip()
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        for frame in [frame for frame in frames if not is_installed(frame.filename)] or frames[:1]:
            job.raised_at = frame.filename, frame.lineno or 0, frame.name


@contextmanager
def queued(name: str, source: str, cluster: Any, observers: Sequence[Observer]) -> Iterator[None]:
    """Tell ``observers`` of a job while the block waits for the workers of ``cluster``."""
    from daskmr.engine.cluster import connection

    client, over = connection.connect(cluster), threading.Event()
    runner = f"the cluster at {connection.address_of(client)}"
    job = JobMetrics(uuid.uuid4().hex, name, source, runner, [], time.time())

    def tell(event: str) -> None:
        for observer in observers:
            observer.cluster_joined(client)
            getattr(observer, event)(job)

    def tick() -> None:
        while not over.wait(_CLUSTER_INTERVAL):
            tell("job_progressed")

    (thread := threading.Thread(target=tick, name="daskmr watch", daemon=True)).start()
    try:
        yield
    except BaseException as error:
        _note_failure(job, error)
        raise
    finally:
        over.set()
        thread.join()
        if job.failure:
            job.finished = time.time()
            tell("job_finished")
