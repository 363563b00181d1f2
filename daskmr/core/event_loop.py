"""The one event loop of a process, on which ``async`` callbacks run.

It has a thread of its own, so a script or a notebook may be running another. It outlasts every
task, since a connection that a callback keeps belongs to the loop on which it was opened.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_THREAD = "daskmr event loop"
#: By process, since the child of a fork does not have the loop's thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def refuse_to_wait_here() -> None:
    """Raise if this is the loop's own thread, which would wait for the loop for ever."""
    if threading.current_thread().name == _THREAD:
        raise RuntimeError(
            "an async callback cannot wait for a job; try await asyncio.to_thread(job.run, source)"
        )


def event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        return _loops[os.getpid()]


def submit(work: Awaitable[T]) -> Future[T]:
    """Have the loop await ``work``, in a copy of this thread's context."""

    async def awaited() -> T:
        return await work

    return asyncio.run_coroutine_threadsafe(awaited(), event_loop())
