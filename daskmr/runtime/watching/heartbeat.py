"""Watching a running task. A thread samples it, so the task's loops do no work."""

from __future__ import annotations

import marshal
import os
import signal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

from daskmr.core.context import TaskContext
from daskmr.core.metrics import ProgressUpdate, Stuck
from daskmr.runtime.watching.profiling import Profiler

if TYPE_CHECKING:
    from daskmr.memory.blocks import Store
    from daskmr.plan.stages import Stage

#: The seconds between two samples of a task. They grow with its age.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.025, 0.1
#: Each sample is put off by one of these, so as not to fall in step with the task's reading.
_DELAYS = [0.01 * (n * 0.618 % 1) for n in range(1, 35)]
#: The figure is unusual, so that it is not mistaken for an interval that a callback has chosen.
_SHORT_SWITCH_SECONDS = 0.000101
#: A task that has kept the heartbeat's thread waiting for so long is interrupted.
_STARVED_SECONDS = 1.0

_watched: set[TaskContext] = set()


class Heartbeat(NamedTuple):
    """How a task is watched, and how its progress updates get to the driver."""

    #: A call that has lasted so many seconds is stuck.
    patience: float
    #: Called in the task. Returns what sends an update, from any thread. None if nobody looks.
    open: Callable[[], Callable[[bytes], None]] | None = None
    #: The seconds between two updates.
    interval: float = 0


def _packed(update: ProgressUpdate) -> bytes:
    return marshal.dumps(tuple(update._replace(stuck=update.stuck and tuple(update.stuck))))  # type: ignore[arg-type]


def unpacked(data: bytes) -> ProgressUpdate:
    """Return the update that a task has sent as ``data``."""
    update = ProgressUpdate(*marshal.loads(data))
    return update._replace(stuck=update.stuck and Stuck(*update.stuck))


@contextmanager
def watching(
    heartbeat: Heartbeat | None, stage: Stage, task: TaskContext, out: Store
) -> Iterator[None]:
    """Profile ``task`` while the block runs, and send its progress updates."""
    if heartbeat is None:
        yield
        return
    send = heartbeat.open and heartbeat.open()
    profiler, metrics = Profiler(task, stage, heartbeat.patience), task.metrics
    over, lock, began = threading.Event(), threading.Lock(), time.monotonic()
    pid, switch = os.getpid(), _SwitchInterval()

    def report() -> None:
        if send:
            done = task.progress.done(read := metrics.records_in)
            if task.gate and (task.gate.part.start or task.gate.part.stop):
                done = task.gate.done()
            counts = task.progress.worked(read), metrics.records_mapped, metrics.records_out
            figures = stage.number, metrics.partition, done, *counts, out.nbytes
            findings = list(metrics.heavy_keys), profiler.profile.copy(), profiler.stuck
            age = time.monotonic() - began
            send(_packed(ProgressUpdate(*figures, metrics.worker, age, over.is_set(), *findings)))

    def watch(put_off: Callable[[], object]) -> None:
        reported, pause = began, _SHORTEST_PAUSE
        for delay in cycle(_DELAYS):
            if over.wait(pause):
                return
            # Tasks that share a process would lose time by taking turns so quickly.
            with lock, switch.shortened() if _watched == {task} else nullcontext():
                if over.wait(delay):
                    return
            with suppress(Exception):  # It reads what the task is changing.
                profiler.look()
            now = time.monotonic()
            pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (now - began) / 8))
            with lock, suppress(Exception):
                if not over.is_set():
                    put_off()
                    if now - reported >= heartbeat.interval:
                        reported = now
                        report()

    report()
    with _letting_threads_in() if send else nullcontext(lambda: None) as put_off:
        try:
            _watched.add(task)
            with suppress(RuntimeError):  # If no thread can be had, the task runs unwatched.
                threading.Thread(None, watch, "daskmr heartbeat", [put_off], daemon=True).start()
            yield
        finally:
            # In a process that a callback has forked, nobody would ever release the lock.
            if os.getpid() == pid:
                over.set()
                with lock:
                    _watched.discard(task)
                    if not _watched:
                        switch.restore()
                    metrics.profile, metrics.slowest = profiler.profile.copy(), profiler.slowest
                    report()


class _SwitchInterval:
    """Python's switch interval, which is how long a thread that wakes up waits for its turn.

    By the usual 5 ms, most tasks have let go of their own accord, to read a file. A profile would
    then put nearly all of their time there.
    """

    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()

    @contextmanager
    def shortened(self) -> Iterator[None]:
        """Within the block, have a thread that wakes up get the interpreter at once."""
        self._replace(self._usual, _SHORT_SWITCH_SECONDS)
        try:
            yield
        finally:
            self.restore()

    def restore(self) -> None:
        """Undo the short interval, which a callback may also have saved and put back."""
        self._replace(_SHORT_SWITCH_SECONDS, self._usual)

    @staticmethod
    def _replace(old: float, new: float) -> None:
        """Leave any interval but ``old`` as it is, since a callback has chosen it."""
        if abs(sys.getswitchinterval() - old) < 1e-7:
            sys.setswitchinterval(new + 1e-7)  # Python rounds it down to microseconds.


@contextmanager
def _letting_threads_in() -> Iterator[Callable[[], object]]:
    """Interrupt this thread for a moment whenever the function that it gives goes uncalled.

    A runaway regular expression never lets another thread run, but it does run the handlers of
    signals. Only the main thread has those, so on a cluster such a task just falls silent.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not is_main or signal.getsignal(signal.SIGVTALRM):
        yield lambda: None
        return

    def give_way(number: int, frame: object) -> None:
        time.sleep(0.01)

    def is_ours() -> bool:  # A callback may take the signal for itself.
        return signal.getsignal(signal.SIGVTALRM) is give_way

    def put_off() -> None:
        if is_ours():
            signal.setitimer(signal.ITIMER_VIRTUAL, _STARVED_SECONDS, _STARVED_SECONDS / 20)

    signal.signal(signal.SIGVTALRM, give_way)
    try:
        put_off()
        yield put_off
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if is_ours():
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)


class Board:
    """A folder on this machine, in which each worker keeps its latest progress update."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._checksums: dict[str, int] = {}

    def open(self) -> Callable[[bytes], None]:
        """Return what writes an update in this worker's file."""
        path = os.path.join(self._folder, str(os.getpid()))

        def write(data: bytes) -> None:
            # The folder goes when the job ends, which a task of a failed job may not know yet.
            with suppress(OSError), open(path, "r+b" if os.path.exists(path) else "wb", 0) as file:
                file.write(marshal.dumps((zlib.crc32(data), data)))

        return write

    def updates(self) -> list[ProgressUpdate]:
        """Return the updates that are new, except any that is just being written."""
        found = []
        with suppress(OSError):
            for name in os.listdir(self._folder):
                with (
                    suppress(EOFError, ValueError),
                    open(os.path.join(self._folder, name), "rb") as file,
                ):
                    checksum, data = marshal.loads(file.read())
                    if self._checksums.get(name) != checksum == zlib.crc32(data):
                        self._checksums[name] = checksum
                        found.append(unpacked(data))
        return found
