"""The local worker processes, which are kept warm from one job to the next.

Each has an executor of its own, because an executor fails all its work when one process dies.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import suppress
from typing import Any

import loky

from daskmr.engine import worker
from daskmr.portable import Carried

#: How many workers one task may kill before it is blamed. Dask's default is the same.
ATTEMPTS = 4
_IDLE_SECONDS = 300

_idle: list[Any] = []
_lock = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class WorkerDied(Exception):
    """A task killed every worker that tried it."""


def core_count() -> int:
    """Return how many cores this process may use, within its container's quota."""
    return int(loky.cpu_count())


def new_worker(modules: Sequence[str] = (), **environment: str) -> Any:
    """Start a process, and return its executor."""
    executor = loky.ProcessPoolExecutor(
        max_workers=1,
        timeout=_IDLE_SECONDS,
        initializer=worker.start,
        initargs=(os.getpid(),),
        env=worker.ONE_THREAD | dict(os.environ) | environment,
    )
    executor.submit(worker.load, modules)
    return executor


def warm_up(count: int, modules: Sequence[str] = ()) -> None:
    """Have ``count`` workers starting or ready. New ones import ``modules`` meanwhile."""
    with _lock:
        _idle.extend(new_worker(modules) for _ in range(count - len(_idle)))


def _result(future: Future[Any], executor: Any) -> Any:
    """Wait for ``future``, even if its worker dies in the middle of sending the result.

    The executor would wait for the rest for ever, since it holds the pipe's other end too.
    """
    died = False
    while not wait([future], timeout=0.5).done:
        with suppress(AttributeError):  # It drops these when it shuts down.
            if died:
                executor._result_queue._writer.close()
            died = any(process.exitcode for process in list(executor._processes.values()))
    return future.result()


class Lease:
    """One job's use of the pool."""

    def __init__(self) -> None:
        self._surroundings = worker.Surroundings.here()
        self._busy: set[Any] = set()
        self._over = False

    def call(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call ``fn`` on a worker, and again on another if that one dies."""
        for attempt in range(ATTEMPTS):
            with _lock:
                if self._over:
                    break
                # Whatever killed one worker may have killed the idle ones too.
                executor = _idle.pop() if _idle and not attempt else new_worker()
                self._busy.add(executor)
            alive = True
            try:
                future = executor.submit(worker.call, self._surroundings, fn, *args, **kwargs)
                return _result(future, executor)
            except Carried as carried:
                error = carried.open()
                raise error from error.__cause__
            except BrokenExecutor:
                alive = False
            finally:
                with _lock:
                    if executor in self._busy and alive:
                        _idle.append(executor)
                    self._busy.discard(executor)
        raise WorkerDied

    def end(self) -> None:
        """Kill the workers that are still at this job's tasks."""
        with _lock:
            self._over = True
            busy, self._busy = self._busy, set()
        for executor in busy:
            executor.shutdown(kill_workers=True)
