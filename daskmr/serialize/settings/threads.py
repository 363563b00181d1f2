"""What each thread of a worker is doing: a task of the script, an import, or Dask's own work."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Import(NamedTuple):
    """An import that a task is making."""

    is_of_library: bool
    #: Whether the script has made the same one.
    is_repeat: bool


class _ThisThread(threading.local):
    in_task = False
    #: The import that it is in the middle of, if any.
    importing: Import | None = None


this_thread = _ThisThread()


def is_the_workers_own() -> bool:
    """Tell whether this thread does other work, such as Dask's event loop or someone else's task.

    Any other thread is taken for one that a callback has started.
    """
    thread = threading.current_thread()
    is_dasks = thread is threading.main_thread() or "Dask-" in thread.name
    return is_dasks and not this_thread.in_task


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute ``value`` for the length of the block."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
