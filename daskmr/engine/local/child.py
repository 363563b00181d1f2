"""The main program of a process that the driver starts: it answers one call after another."""

from __future__ import annotations

import atexit
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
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


class Outcome(NamedTuple):
    """The last message about a call. Those before it come from ``tell``."""

    result: Any
    error: BaseException | None


class _Caller:
    """The pipe to the driver, for as long as the driver is waiting for an answer."""

    pipe: Any = None
    lock = threading.RLock()


def tell(fn: Callable[..., object], *args: Any) -> None:
    """Have the driver call ``fn``, in the thread that waits for the call that is running here.

    Any thread may do this. Between calls nobody listens, and nothing happens.
    """
    import cloudpickle

    message = cloudpickle.dumps((fn, args))
    with _Caller.lock:
        # A finalizer that runs in the middle of a message must not send one of its own.
        pipe, _Caller.pipe = _Caller.pipe, None
        try:
            if pipe is not None and not pipe.closed:
                pipe.send_bytes(message)
        finally:
            _Caller.pipe = pipe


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
            _answer(pipe)
    pipe.close()


def _prepare(start: Start) -> None:
    from multiprocessing import current_process, resource_tracker

    sys.argv = start.argv
    current_process().name = f"daskmr-{os.getpid()}"
    current_process().authkey = start.authkey
    if start.resource_tracker is not None:
        os.set_inheritable(start.resource_tracker, False)
        # A tracker of its own would delete the script's shared memory when this process ends.
        # Python has no public way to share one, so a test pins this.
        resource_tracker._resource_tracker._fd = start.resource_tracker  # type: ignore[attr-defined]
    # Importing makes many objects and no garbage, so the collector need never look at them.
    gc.disable()
    for name in start.modules:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _answer(pipe: Any) -> None:
    """Make the call that has arrived, and send back its outcome."""
    import cloudpickle

    request = pipe.recv_bytes()
    _Caller.pipe = pipe
    try:
        fn, args, kwargs = pickle.loads(request)
        del request
        outcome = Outcome(fn(*args, **kwargs), None)
    except BaseException as error:
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        outcome = Outcome(None, error)
    with _Caller.lock:
        _Caller.pipe = None
    pipe.send_bytes(cloudpickle.dumps(outcome))


def flush_output() -> None:
    """Write out what this process has printed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()


def _exit_quickly() -> None:
    flush_output()
    os._exit(0)
