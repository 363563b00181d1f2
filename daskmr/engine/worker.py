"""What runs in a process of the local pool. It does not import Dask, so it starts quickly."""

from __future__ import annotations

import atexit
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from daskmr.kernels.parcels import Output
from daskmr.kernels.space import calm_collector
from daskmr.kernels.task import run_task
from daskmr.portable import Carried, is_users

# Each core has a worker already, so numerical libraries should not start more threads.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Surroundings(NamedTuple):
    """What a worker must share with the driver, which may have changed since it started."""

    folder: str
    path: list[str]
    environment: dict[str, str]

    @classmethod
    def here(cls) -> Surroundings:
        return cls(os.getcwd(), list(sys.path), ONE_THREAD | dict(os.environ))


class _State:
    surroundings: Surroundings | None = None
    modules: dict[str, tuple[int, int] | None] | None = None


def start(driver: int) -> None:
    """Prepare a new worker."""
    # Ctrl-C reaches every process of the terminal, and it is the driver that ends the job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(driver,), daemon=True).start()
    # The driver waits for this process to end, and tearing its modules down takes 0.1 s.
    atexit.register(os._exit, 0)


def load(modules: Sequence[str]) -> None:
    """Import what the first task is likely to need."""
    with calm_collector():
        for name in modules:
            importlib.import_module(name)


def _exit_with(driver: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(driver)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _version(module: Any) -> tuple[int, int] | None:
    with suppress(OSError, AttributeError):
        status = os.stat(module.__file__)
        return status.st_mtime_ns, status.st_size
    return None


def _users_modules() -> dict[str, tuple[int, int] | None]:
    modules = list(sys.modules.items())
    return {name: _version(module) for name, module in modules if is_users(module)}


def _enter(wanted: Surroundings) -> None:
    known, modules = _State.surroundings, _users_modules()
    if known is not None and (known[:2] != wanted[:2] or modules != _State.modules):
        for name in modules:
            del sys.modules[name]
    os.chdir(wanted.folder)
    sys.path[:] = wanted.path
    importlib.invalidate_caches()
    if os.environ != wanted.environment:
        os.environ.clear()
        os.environ.update(wanted.environment)
        if hasattr(time, "tzset"):
            time.tzset()
    _State.surroundings = wanted


def call(surroundings: Surroundings, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call ``fn`` as the driver would."""
    _enter(surroundings)
    try:
        with Carried.errors():
            return fn(*args, **kwargs)
    finally:
        _State.modules = _users_modules()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()


def run_here(*arguments: Any) -> list[Output]:
    """Run a task in this process."""
    return run_task(*arguments, worker=f"process {os.getpid()}")
