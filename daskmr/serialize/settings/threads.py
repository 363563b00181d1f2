"""Which threads of a worker belong to the script's tasks, and which to Dask."""

from __future__ import annotations

import threading


class _ThisThread(threading.local):
    #: How many tasks it is running. A callback may run a job of its own.
    tasks = 0
    #: How many imports it is in the middle of.
    imports = 0
    #: Whether it is importing a library, and whether the script has done that import before.
    in_library = False
    repeating_import = False


this_thread = _ThisThread()


def is_the_workers_own() -> bool:
    """Tell whether this thread does other work, such as Dask's event loop or someone else's task.

    Any other thread is taken for one that a callback has started.
    """
    thread = threading.current_thread()
    return not this_thread.tasks and (thread is threading.main_thread() or "Dask-" in thread.name)
