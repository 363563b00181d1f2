"""The local worker processes, which are kept warm from one job to the next."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from daskmr.engine.local import processes
from daskmr.engine.local.child import flush_output
from daskmr.engine.local.processes import ChildProcess, ProcessDied
from daskmr.errors import JobError
from daskmr.serialize.settings import ONE_THREAD

#: How many workers one task may kill before it is blamed. Dask's default is the same.
ATTEMPTS = 4
#: So many of those run at full speed. In later ones, the task looks for the call that is the cause.
ACCIDENTS = 2
# Workers that share a seed put the items of a set in the same order.
_HASH_SEED = os.environ.get("PYTHONHASHSEED", "")
if not _HASH_SEED.isdecimal():
    _HASH_SEED = str(int.from_bytes(os.urandom(4)))
#: Only named here, so that the first workers can start before the driver has imported it too.
_WORKER_MODULE = "daskmr.engine.local.worker"
_IDLE_SECONDS = 300
# The files that hold a container's CPU time and its period, in each version of cgroups.
_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])

_idle: list[ChildProcess] = []
_lock = threading.Lock()


def core_count() -> int:
    """Return how many cores this process may use, within its container's quota."""
    # Dask knows this too, but the workers start before it is imported.
    if sys.platform != "linux":
        return os.cpu_count() or 1
    count = len(os.sched_getaffinity(0))
    for names in _QUOTAS:
        with suppress(OSError, ValueError):  # Without a quota, the time is "max" or -1.
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def start_environment() -> dict[str, str]:
    """Return the environment for a new worker, with the settings that cannot be changed later."""
    fixed = {
        "PYTHONHASHSEED": _HASH_SEED,
        "PYTHONOPTIMIZE": str(sys.flags.optimize or ""),
        "PYTHONUTF8": str(sys.flags.utf8_mode),
    }
    return ONE_THREAD | dict(os.environ) | fixed


def new_worker(modules: Sequence[str] = (), **environment: str) -> ChildProcess:
    """Start a worker. It imports ``modules`` while it waits for its first task."""
    environment = start_environment() | environment
    return ChildProcess(environment, [_WORKER_MODULE, *modules], _IDLE_SECONDS, _needs_tracker())


def _needs_tracker() -> bool:
    """Tell whether the script may have shared memory. If not, one process fewer is started."""
    return "multiprocessing.shared_memory" in sys.modules


def is_usable(process: ChildProcess) -> bool:
    """Tell whether a worker that has no call to answer can take a task of the script."""
    return process.is_ready() and (process.shares_tracker or not _needs_tracker())


def _drop_unusable_workers() -> None:
    unusable = [process for process in _idle if not is_usable(process)]
    _idle[:] = [process for process in _idle if process not in unusable]
    processes.close(unusable)


def warm_up(count: int, modules: Sequence[str] = ()) -> None:
    """Have ``count`` workers starting or ready. New ones import ``modules`` meanwhile."""
    with _lock:
        _drop_unusable_workers()
        try:
            _idle.extend(new_worker(modules) for _ in range(count - len(_idle)))
        except JobError:
            # They hold the last file descriptors, which the script needs to handle the error.
            processes.close(_idle)
            _idle.clear()
            raise


def tell_idle(fn: Callable[..., object], *args: Any) -> None:
    """Call ``fn`` in each worker that has no task."""
    with _lock:
        for process in _idle:
            with suppress(ProcessDied):
                process.call(fn, *args)
        _drop_unusable_workers()


class JobWorkers:
    """The workers that one job has taken from the pool."""

    def __init__(self) -> None:
        self._busy: set[ChildProcess] = set()
        self._is_closed = False
        # What the script has printed so far comes before what its callbacks print.
        flush_output()
        with _lock:
            _drop_unusable_workers()

    @contextmanager
    def taken(self, is_new: bool) -> Iterator[ChildProcess]:
        """Give the block a worker to itself. Raise ``ProcessDied`` if the job has ended."""
        with _lock:
            if self._is_closed:
                raise ProcessDied
            process = _idle.pop() if _idle and not is_new else new_worker()
            self._busy.add(process)
        try:
            yield process
        finally:
            with _lock:
                self._busy.remove(process)
                if self._is_closed or not process.is_ready():
                    processes.close([process])
                else:
                    _idle.append(process)

    def call(self, fn: Callable[..., Any], *args: Any, attempts: int = ATTEMPTS) -> Any:
        """Call ``fn`` on a worker, and on another if that dies. Raise ``ProcessDied`` if all do."""
        for attempt in range(attempts):
            # Whatever killed one worker may have killed the idle ones too.
            with self.taken(is_new=attempt > 0) as process, suppress(ProcessDied):
                return process.call(fn, *args)
        raise ProcessDied

    def close(self) -> None:
        """Kill the workers that are still at this job's tasks."""
        with _lock:
            self._is_closed = True
            busy = list(self._busy)
        processes.kill(busy)


def _unlock() -> None:
    # Another thread of the parent may have held the lock at the moment of the fork.
    global _lock
    _lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock)
