"""Ending a worker together with the processes that its callbacks started.

Each worker leads a session, so those processes can be found even after the worker has died.
The terminal's signals do not reach another session. So one small process, the guardian, watches
the driver: it pauses the workers while the driver is stopped, and ends them when the driver is
gone. A thread in each worker could not, because a callback may hold the interpreter's lock.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import psutil

_WATCH_SECONDS = 0.25
#: How long a process has to clean up, once it has been asked to end.
_GRACE_SECONDS = 1


def with_descendants(leaders: Collection[int]) -> set[psutil.Process]:
    """Return these processes, their descendants, and the other members of their sessions."""
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid in leaders:
                found.add(leader := psutil.Process(pid))
                found.update(leader.children(recursive=True))
            elif sys.platform != "win32" and os.getsid(pid) in leaders:
                found.add(psutil.Process(pid))
    return found


def end(find: Callable[[], set[psutil.Process]]) -> None:
    """Terminate the processes that ``find`` returns, and kill those that do not end in time."""
    deadline = time.monotonic() + _GRACE_SECONDS
    asked: set[psutil.Process] = set()
    # It looks again each time, since a process may start another just before it ends.
    while (alive := set(filter(_is_alive, asked | find()))) and time.monotonic() < deadline:
        _apply(psutil.Process.terminate, alive - asked)
        asked = alive
        time.sleep(0.01)
    _apply(psutil.Process.kill, alive)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _apply(action: Callable[[psutil.Process], None], processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            action(process)


def _follow(workers: set[int]) -> None:
    """Read a worker's process id when it starts, and again when it has ended."""
    for line in sys.stdin:
        workers ^= {int(line)}


def main(driver: int) -> None:
    """Be the guardian of the process ``driver``, which holds standard input open."""
    workers: set[int] = set()
    reader = threading.Thread(target=_follow, args=(workers,))
    reader.start()
    paused = False
    while reader.is_alive():
        with suppress(psutil.Error):
            if paused != (psutil.Process(driver).status() == psutil.STATUS_STOPPED):
                paused = not paused
                action = psutil.Process.suspend if paused else psutil.Process.resume
                _apply(action, with_descendants(workers))
        reader.join(_WATCH_SECONDS)
    # An idle worker is exiting by itself, and may have files to flush.
    time.sleep(_WATCH_SECONDS)
    end(lambda: with_descendants(workers))
