"""Processes that make calls for the driver, and never outlive it.

They are plain subprocesses with one pipe each. ``multiprocessing`` would run the user's script
again in each, and wait for them when the driver is itself one of its processes.
"""

from __future__ import annotations

import atexit
import functools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import cloudpickle

from daskmr.engine.local.child import Outcome, Start
from daskmr.errors import JobError
from daskmr.serialize import RemoteError

#: How long the processes have for their exit handlers and threads, when the driver exits.
_EXIT_SECONDS = 10
_GUARDIAN_MODULE = "daskmr.engine.local.guardian"
_PACKAGE_FOLDER = str(Path(__file__).parents[3])

_open: set[ChildProcess] = set()
_starting = threading.Lock()


class ProcessDied(Exception):
    """A process ended before it had answered a call."""


def _python(module: str, argument: int, **options: Any) -> subprocess.Popen[bytes]:
    """Call ``main(argument)`` of a module of ours in a new interpreter, with the driver's path."""
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main({argument})"
    # daskmr may have been found in the working folder, which may have changed since.
    path = sys.path if _PACKAGE_FOLDER in sys.path else [_PACKAGE_FOLDER, *sys.path]
    command = [sys.executable, "-c", program, *map(str, path)]
    return subprocess.Popen(command, start_new_session=True, **options)


@functools.cache
def _guardian() -> subprocess.Popen[bytes]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return _python(_GUARDIAN_MODULE, os.getpid(), stdin=subprocess.PIPE, bufsize=0, **quiet)


def _tell_guardian(pid: int) -> None:
    """Say that the process ``pid`` has started or, the second time, that it has ended."""
    pipe = _guardian().stdin
    assert pipe is not None
    with suppress(OSError):  # Jobs can run without the guardian, if someone has killed it.
        pipe.write(b"%d\n" % pid)


def _fill_standard_descriptors() -> None:
    """Open any of the first three descriptors that is closed, so that no pipe gets its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


class ChildProcess:
    """A new process with ``environment``. ``Start`` describes the other arguments."""

    def __init__(
        self,
        environment: Mapping[str, str],
        modules: Sequence[str],
        idle_seconds: float | None,
        shares_tracker: bool = True,
    ) -> None:
        #: Whether it uses this process's resource tracker, which is started if need be.
        self.shares_tracker = shares_tracker
        try:
            with _starting:
                tracker = self._start(environment)
        except OSError as error:
            raise JobError(
                f"cannot start another worker process after {len(_open)}: {error.strerror}. Ask "
                "for fewer with workers=, or raise the limit on open files or processes (ulimit)"
            ) from error
        authkey = bytes(multiprocessing.current_process().authkey)
        with suppress(ConnectionError):  # The first call reports that it died.
            self._pipe.send(Start(list(modules), idle_seconds, sys.argv, authkey, tracker))

    def _start(self, environment: Mapping[str, str]) -> int | None:
        """Start the process. Return the descriptor of the resource tracker that it inherits."""
        _fill_standard_descriptors()
        _guardian()
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            handle = theirs.fileno()
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "env": environment}
            # A service, or pythonw, may have been started without these.
            streams = {"stdout": sys.__stdout__, "stderr": sys.__stderr__}
            options |= {name: subprocess.DEVNULL for name in streams if streams[name] is None}
            if sys.platform == "win32":
                tracker, handles = None, {"handle_list": [handle]}
                os.set_handle_inheritable(handle, True)
                options["startupinfo"] = subprocess.STARTUPINFO(lpAttributeList=handles)
            else:
                tracker = resource_tracker.getfd() if self.shares_tracker else None
                options["pass_fds"] = (handle,) if tracker is None else (handle, tracker)
            self._popen = _python("daskmr.engine.local.child", handle, **options)
        _open.add(self)
        _tell_guardian(self._popen.pid)
        return tracker

    @property
    def exit_code(self) -> int:
        """How it has ended. A signal's number is negative."""
        return self._popen.returncode

    def is_ready(self) -> bool:
        """Tell whether a process that has no call to answer is still there to take one."""
        with suppress(OSError):
            # It says nothing unasked, so all that there can be to read is the end of the pipe.
            return not self._pipe.poll()
        return False

    def call(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call ``fn`` in the process. If that dies, or the wait is interrupted, it is closed."""
        request = cloudpickle.dumps((fn, args, kwargs))
        try:
            with suppress(ConnectionError):  # Receiving finds out that it died.
                self._pipe.send_bytes(request)
            while not isinstance(message := cloudpickle.loads(self._receive()), Outcome):
                callback, arguments = message
                callback(*arguments)
        except BaseException:
            close([self])
            raise
        result, error = message
        if isinstance(error, RemoteError):
            error = error.open()
        if error is not None:
            raise error from error.__cause__
        return result

    def _receive(self) -> bytes:
        with suppress(EOFError, OSError):
            # The pipe alone is not enough: a child that compiled code has forked keeps it open.
            while not self._pipe.poll(1):
                if self._popen.poll() is not None:
                    raise ProcessDied
            return self._pipe.recv_bytes()
        raise ProcessDied


def kill(processes: Collection[ChildProcess]) -> None:
    """End ``processes``, with all that they have started. Other threads may be calling them."""
    if pids := {process._popen.pid for process in processes if process in _open}:
        # Imported late, since it needs psutil, and the first workers should not wait for that.
        from daskmr.engine.local import guardian

        guardian.end(lambda: guardian.with_descendants(pids))


def close(processes: Collection[ChildProcess]) -> None:
    """End ``processes``, which no other thread is calling, and free what they hold."""
    kill(processes)
    for process in _open.intersection(processes):
        _open.remove(process)
        process._pipe.close()
        process._popen.wait()
        _tell_guardian(process._popen.pid)


def retire(processes: Collection[ChildProcess]) -> None:
    """Do as ``close``, but first give ``processes`` time for their exit handlers."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        process._pipe.close()
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process._popen.wait(deadline - time.monotonic())
    close(processes)


def _hang_up() -> list[subprocess.Popen[bytes]]:
    """Close the driver's end of each worker's pipe, which tells the worker to exit."""
    for process in list(_open):
        process._pipe.close()
    return [process._popen for process in list(_open)]


def _forget_guardian() -> subprocess.Popen[bytes] | None:
    popen = _guardian() if _guardian.cache_info().currsize else None
    _guardian.cache_clear()
    if popen and popen.stdin:
        popen.stdin.close()
    return popen


@atexit.register
def _close_all() -> None:
    retire(list(_open))
    if last := _forget_guardian():
        last.kill()
        last.wait()


def _disown() -> None:
    """Leave the processes to the driver, in a child that it has forked."""
    global _starting
    _starting = threading.Lock()
    for popen in filter(None, [*_hang_up(), _forget_guardian()]):
        popen.poll()  # This finds that it is no child of ours, and so need not be waited for.
    _open.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
