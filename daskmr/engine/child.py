"""The main program of a process that the driver starts: it answers one call after another."""

from __future__ import annotations

import atexit
import faulthandler
import importlib
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any, NamedTuple


class Start(NamedTuple):
    """The first message that a new process gets."""

    #: What to import at once, since the first call is likely to need it.
    modules: list[str]
    #: How long to wait for a call before exiting, or None for as long as the driver lives.
    idle_seconds: float | None
    argv: list[str]
    #: With these two, a callback can use the script's ``Manager`` proxies and ``SharedMemory``.
    authkey: bytes
    resource_tracker: int | None


def main(handle: int) -> None:
    """Serve the driver, which is at the other end of the pipe ``handle``."""
    # The driver waits for this process to end, and tearing its modules down takes 0.1 s. Exit
    # handlers run in reverse order, so this one comes before the imports that register others.
    atexit.register(_exit_quickly)
    faulthandler.enable()
    from multiprocessing import connection

    if sys.platform == "win32":
        # Ctrl-C reaches every process of the console, and it is the driver that ends the job.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.set_handle_inheritable(handle, False)
        pipe = connection.PipeConnection(handle)
    else:
        # The driver sees this process die when the pipe closes, so no child may hold it open.
        os.set_inheritable(handle, False)
        pipe = connection.Connection(handle)
        os.register_at_fork(after_in_child=pipe.close)
    with suppress(EOFError, ConnectionError):
        start: Start = pipe.recv()
        _prepare(start)
        while pipe.poll(start.idle_seconds):
            pipe.send_bytes(_answer(pipe.recv_bytes()))
    pipe.close()


def _prepare(start: Start) -> None:
    from multiprocessing import current_process, resource_tracker

    from daskmr.kernels.space import calm_collector

    sys.argv = start.argv
    current_process().name = f"daskmr-{os.getpid()}"
    current_process().authkey = start.authkey
    if start.resource_tracker is not None:
        os.set_inheritable(start.resource_tracker, False)
        # A tracker of its own would delete the script's shared memory when this process ends.
        # Python has no public way to share one, so a test pins this.
        resource_tracker._resource_tracker._fd = start.resource_tracker  # type: ignore[attr-defined]
    with calm_collector():
        for name in start.modules:
            importlib.import_module(name)


def _answer(request: bytes) -> bytes:
    """Make the call that ``request`` describes. Return its result and its exception, pickled."""
    import cloudpickle

    outcome: tuple[Any, BaseException | None]
    try:
        fn, args, kwargs = pickle.loads(request)
        outcome = fn(*args, **kwargs), None
    except BaseException as error:
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        outcome = None, error
    return cloudpickle.dumps(outcome)  # type: ignore[no-any-return]


def flush_output() -> None:
    """Write out what this process has printed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()


def _exit_quickly() -> None:
    flush_output()
    os._exit(0)
