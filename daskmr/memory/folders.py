"""Private temporary folders, which last as long as the objects that stand for them.

All of a process's folders lie under one root, which it keeps locked. The operating system drops
the lock however the process ends, so a later run can tell an abandoned root from one in use.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import locket

from daskmr.errors import OutputError

_PREFIX = "daskmr-run-"
_LOCK, _READY = "lock", "ready"

_roots: weakref.WeakValueDictionary[str, _Root] = weakref.WeakValueDictionary()
_roots_lock = threading.Lock()


def _remove(path: str, creator: int, lock: Any = None) -> None:
    # A forked child inherits the finalizers, but not the right to clean up.
    if os.getpid() == creator:
        if lock is not None:
            lock.release()
        shutil.rmtree(path, ignore_errors=True)


def _sweep(parent: str) -> None:
    for marker in Path(parent).glob(f"{_PREFIX}*/{_READY}"):
        with suppress(OSError, locket.LockError):
            with locket.lock_file(str(marker.with_name(_LOCK)), timeout=0):
                pass
            shutil.rmtree(marker.parent)


class _Root:
    def __init__(self, parent: str) -> None:
        os.makedirs(parent, exist_ok=True)
        _sweep(parent)
        self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        lock = locket.lock_file(os.path.join(self.path, _LOCK))
        lock.acquire()
        weakref.finalize(self, _remove, self.path, os.getpid(), lock)
        Path(self.path, _READY).touch()


class Folder:
    """A new folder under ``parent`` that only this user can open."""

    def __init__(self, parent: str | None) -> None:
        parent = os.path.abspath(parent or tempfile.gettempdir())
        try:
            with _roots_lock:
                root = _roots.get(parent)
                if root is None or not os.path.isdir(root.path):
                    root = _roots[parent] = _Root(parent)
            self.path = tempfile.mkdtemp(dir=root.path)
        except OSError as error:
            raise OutputError.no_temporary_space(parent, error) from error
        self._root: _Root | None = root
        self._finalizer = weakref.finalize(self, _remove, self.path, os.getpid())

    def remove(self) -> None:
        """Remove the folder now, rather than when this object goes."""
        self._finalizer()
        self._root = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy in another process reads the files, and has no say in how long they last.
        return str, (self.path,)
