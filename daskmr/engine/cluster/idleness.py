"""Telling the tasks on a cluster how many workers are idle, so that slow ones share their work."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from distributed import Client, Worker

from daskmr.core.parts import write_idle

#: No task could use the news sooner, and a quick stage is over before any is sent.
_PAUSE_SECONDS = 0.08


def idle_file(worker: Worker, lease: str) -> str:
    """Return where the tasks of a stage find the news on ``worker``."""
    return os.path.join(worker.local_directory, f"idle-{lease}")


def _write(lease: str, share: float, dask_worker: Worker) -> None:
    write_idle(idle_file(dask_worker, lease), share)


@contextmanager
def announcing(client: Client, lease: str, idle_share: Callable[[], float]) -> Iterator[None]:
    """Send ``idle_share()`` to all workers whenever it has changed, while the block runs."""
    over = threading.Event()

    def announce() -> None:
        sent, is_over = 0.0, False
        while not is_over:
            is_over = over.wait(_PAUSE_SECONDS)
            if (share := 0 if is_over else idle_share()) != sent:
                sent = share
                with suppress(Exception):  # The job itself reports a cluster that has gone.
                    client.run(_write, lease, share, on_error="ignore")

    threading.Thread(target=announce, name="daskmr idleness", daemon=True).start()
    try:
        yield
    finally:
        over.set()
